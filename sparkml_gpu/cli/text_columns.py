"""Gives columns of text their types, and speaks up where a column's meaning is in doubt.

Spark's own inference would turn a column of numbers into categories over one stray value.
"""

import argparse
import math
import re
import shlex
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NoReturn

from pyspark.sql import Column, DataFrame, Row, functions

from sparkml_gpu.cli.spellings import Spelling
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark import bridge

_NUMBERS = {"long", "thousandths", "double"}
_FIGURES = {*_NUMBERS, "date", "timestamp_ntz", "timestamp", "figures"}

# Each type, in the order tried, with the kinds of cell that it takes.
_TYPES = {
    "long": {"long"},
    "double": {*_NUMBERS, "nonfinite"},
    "boolean": {"boolean"},
    "date": {"date"},
    "timestamp_ntz": {"date", "timestamp_ntz"},
    "timestamp": {"date", "timestamp_ntz", "timestamp"},
}
_DATE_NAME = re.compile(r"date|datum|day|time|stamp|created|updated|_(at|on)$", re.IGNORECASE)
_MARKED_NUMBER = re.compile(r"[+-]?\d+([.,\s'\u2019]\d+)+(e[+-]?\d+)?", re.IGNORECASE)
_MOST_COMPARED_CATEGORIES = 5_000


def with_types(
    frame: DataFrame, wanted: Mapping[str, str], options: argparse.Namespace, points_are_sure: bool
) -> tuple[DataFrame, list[str]]:
    """The typed frame, and what stands in the way of using it.

    `wanted` has the columns to read, each with its type in training, or "" if its values decide.
    """
    spelling = Spelling(options)
    values = {name: spelling.value(name, bridge.column(name)) for name in wanted}
    verbatim = {field.name for field in bridge.find_fields(frame, options.text, "--text")}
    values |= {name: bridge.column(name) for name in verbatim & wanted.keys()}
    columns = _survey(frame, values, spelling)
    points_are_sure |= bool(options.decimal) or any("double" in each.kinds for each in columns)
    found, problems = {}, []
    for column in columns:
        try:
            kind = "string" if column.name in verbatim else wanted[column.name]
            found[column.name] = column.checked_type(kind, points_are_sure)
        except InputError as error:
            problems.append(str(error))
    if problems:
        return frame, problems
    categories = {
        column.name: column.value
        for column in columns
        if found[column.name] == "string"
        and column.name not in verbatim
        and column.count("distinct", column.kinds) <= _MOST_COMPARED_CATEGORIES
    }
    _warn_of_twin_spellings(frame, categories)
    typed = {name: spelling.converted(values[name], kind) for name, kind in found.items()}
    typed |= {name: values[name] for name in verbatim & wanted.keys()}
    return frame.select([typed.get(n, bridge.column(n)).alias(n) for n in frame.columns]), []


class _TextColumn:
    def __init__(self, frame: DataFrame, name: str, value: Column, spelling: Spelling) -> None:
        self.name, self.value = name, value
        self.kinds: dict[str, Row] = {}  # the figures of each kind of cell that occurs
        self._frame, self._spelling = frame, spelling
        self._as_text = f"--text {shlex.quote(name)}"

    def count(self, figure: str, kinds: Iterable[str]) -> float:
        return float(sum(self.kinds[kind][figure] or 0 for kind in kinds if kind in self.kinds))

    def checked_type(self, wanted: str, points_are_sure: bool) -> str:
        if "garbled" in self.kinds:
            self._refuse(
                f"has the value {self._example({'garbled'})!r}, which is not in the file's "
                "encoding. Give --encoding, such as windows-1252."
            )
        if wanted == "string":
            return wanted
        candidates = list(_TYPES)
        if wanted in ("date", "timestamp", "timestamp_ntz"):
            candidates = [wanted]
        elif wanted:
            candidates = ["long", "double", "boolean"][wanted in ("float", "double") :]
        elif self.name.lower() in self._spelling.dates:
            candidates = ["date", "timestamp_ntz", "timestamp"]
        for kind in candidates:
            if self.kinds.keys() <= _TYPES[kind]:
                if kind in ("long", "double"):
                    self._check_numbers(points_are_sure, new=not wanted)
                return kind
        others = self.kinds.keys() - _FIGURES
        mostly = (self.count(by, _FIGURES) > self.count(by, others) for by in ("rows", "distinct"))
        if candidates != list(_TYPES) or any(mostly):
            self._refuse_misfit(wanted, candidates)
        self._check_categories()
        return "string"

    def _refuse_misfit(self, wanted: str, candidates: list[str]) -> NoReturn:
        best = max(candidates, key=lambda kind: self.count("rows", _TYPES[kind]))
        misfits = self.kinds.keys() - _TYPES[best]
        example = self._example(misfits - (_FIGURES - {"figures"}) or misfits)
        text, name = shlex.quote(example), shlex.quote(self.name)
        remedies = [
            f"--missing {text} if it stands for no value",
            f"--drop-rows-with {text} if its row is not data",
        ]
        if _MARKED_NUMBER.fullmatch(example) and not _is_like_date(example):
            remedies = ["--decimal , for numbers like 1.234,5", "--decimal . for 1,234.5"]
        elif _is_like_date(example) or best not in ("long", "double", "boolean"):
            remedies[:0] = [f"--date {name}=dd/MM/yyyy, with their pattern or 'serial', for dates"]
        remedies += [f"{self._as_text} to use its values as categories"] * (not wanted)
        holds = f"had type {wanted} in training" if wanted else "holds numbers or dates"
        self._refuse(
            f"{holds}, but {example!r} cannot be read as one. Write numbers as 1234.5 and dates "
            f"as 2024-12-31, or give {'; '.join(remedies)}."
        )

    def _check_numbers(self, points_are_sure: bool, new: bool) -> None:
        present = [self.kinds[kind] for kind in _NUMBERS & self.kinds.keys()]
        if not present:
            return
        low, high = min(row["low"] for row in present), max(row["high"] for row in present)
        if "thousandths" in self.kinds and not points_are_sure:
            self._refuse(
                f"has {self._example({'thousandths'})!r}, whose point may mark decimals or "
                "thousands. Give --decimal . or --decimal , to say which is the decimal mark."
            )
        total, squares, nonzero = (self.count(n, _NUMBERS) for n in ("sum", "squares", "nonzero"))
        # Two equal giants among dwarfs have that sum too, but not those squares.
        if nonzero > 10 and math.isclose(total, 2 * high) and squares < 1.9 * high * high:
            self._refuse(
                f"has the value {high:.15g}, which is the sum of all its others. Leave that row of "
                "totals out: give --drop-rows-with and the text of one of its cells."
            )
        if new and _may_be_serial_dates(self.name, low, high):
            self._warn(
                f"is read as numbers, but {high:.15g} looks like a spreadsheet's serial date. If "
                f"it is one, give --date {shlex.quote(self.name)}=serial."
            )

    def _check_categories(self) -> None:
        n_rows = self.count("rows", self.kinds)
        if 0 < self.count("rows", ["total"]) <= max(1, n_rows / 100):
            example = self._example({"total"})
            self._refuse(
                f"has {example!r}, which looks like a row of totals. Give --drop-rows-with "
                f"{shlex.quote(example)}, or {self._as_text} if it is a category."
            )
        if "measure" in self.kinds and 2 * self.count("rows", [*_NUMBERS, "measure"]) > n_rows:
            self._warn(
                f"is read as categories, but {self._example({'measure'})!r} looks like a number "
                f"with a unit. Remove the units, or confirm it with {self._as_text}."
            )
        elif 2 * self.count("rows", ["boolean"]) > n_rows:
            example = self._example(self.kinds.keys() - {"boolean"})
            self._warn(
                f"is read as categories, as it has {example!r} beside true and false. "
                f"Give --missing, or confirm it with {self._as_text}."
            )

    def _example(self, kinds: Iterable[str]) -> str:
        fitting = self._frame.select(self.value.alias("value")).dropna()
        fitting = fitting.where(self._spelling.kind(functions.col("value")).isin(list(kinds)))
        return str(fitting.agg(functions.max("value")).collect()[0][0])[:100]

    def _refuse(self, message: str) -> NoReturn:
        raise InputError(f"Column '{self.name}' {message}")

    def _warn(self, message: str) -> None:
        warnings.warn(f"Column '{self.name}' {message}", stacklevel=2)


def _may_be_serial_dates(name: str, low: float, high: float) -> bool:
    if _DATE_NAME.search(name):
        return 20_000 < low <= high < 60_000  # 1954 to 2064
    return 36_500 < low < high < 51_000  # 2000 to 2039


def _is_like_date(text: str) -> bool:
    return bool(
        re.search(r"^\d{1,4}([./-])\d\d?\1\d|\d.*[a-z]{3}.*\d|^[a-z]{3}.*\d{4}", text, re.I)
    )


def _cells(frame: DataFrame, values: Iterable[Column]) -> DataFrame:
    """A row for each cell that has a value, so that a plan does not grow with the columns."""
    cells = frame.select(functions.posexplode(functions.array(*values)).alias("at", "value"))
    return cells.where(functions.col("value").isNotNull())


def _survey(
    frame: DataFrame, values: Mapping[str, Column], spelling: Spelling
) -> list[_TextColumn]:
    columns = [_TextColumn(frame, name, value, spelling) for name, value in values.items()]
    if not columns:
        return []
    value, kind, number = map(functions.col, ("value", "kind", "number"))
    as_number = functions.when(kind.isin(list(_NUMBERS)), spelling.converted(value, "double"))
    cells = _cells(frame, values.values()).withColumn("kind", spelling.kind(value))
    figures = {
        "rows": functions.count("*"),
        "distinct": functions.approx_count_distinct(value),
        "nonzero": functions.count_if(number != 0),
        "sum": functions.sum(number),
        "squares": functions.sum(number * number),
        "low": functions.min(number),
        "high": functions.max(number),
    }
    groups = cells.withColumn("number", as_number).groupBy("at", "kind")
    for row in groups.agg(*(each.alias(name) for name, each in figures.items())).collect():
        columns[row["at"]].kinds[row["kind"]] = row
    return columns


def _warn_of_twin_spellings(frame: DataFrame, categories: Mapping[str, Column]) -> None:
    """Values that differ only in letter case, a final stop or the form of their characters."""
    if not categories:
        return
    names, alike = list(categories), defaultdict(list)
    for at, text in sorted(_cells(frame, categories.values()).distinct().collect()):
        plain = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        alike[names[at], *plain.replace("\u2019", "'").replace("\u2013", "-").split()].append(text)
    twins = {name: texts for (name, *_), texts in alike.items() if len(texts) > 1}
    for name, (one, other, *_) in twins.items():
        warnings.warn(
            f"Column '{name}' has both {one!a} and {other!a}, which are read as different values. "
            f"Write them alike, or confirm it with --text {shlex.quote(name)}.",
            stacklevel=2,
        )
