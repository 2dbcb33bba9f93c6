"""Reads CSV as people save it, and stops where a column's meaning is in doubt.

Spark's own inference would turn a column of numbers into categories over one stray value.
"""

import csv
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, Row, SparkSession, functions

from sparkml_gpu.errors import InputError
from sparkml_gpu.spark import bridge

_SEPARATORS = ",;\t|"
_MISSING = ("", "na", "n/a", "#n/a", "?", "null", "\\n")
_DAY = r"\d{4}-\d\d-\d\d"

# The spellings that are read, in the order tried. Spark's casts alone take more than they should.
_PATTERNS = {
    "long": r"[+-]?\d{1,18}",
    "double": r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)|nan",
    "boolean": "true|false",
    "date": _DAY,
    "timestamp": _DAY + r"([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?",
}
# Numbers and dates in any spelling: digits, with marks between, and perhaps a month or a currency.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FIGURES = rf"(?=.*\d)([\d\p{{Z}}\p{{Sc}}.,'’/:%()+−T-]|{_MONTH}|[ap]m)+"  # noqa: RUF001


def read_csv(
    spark: SparkSession,
    path: str,
    separator: str | None,
    encoding: str,
    text_columns: Sequence[str],
    types: Mapping[str, str] | None,
) -> DataFrame:
    common: dict[str, Any] = {"encoding": encoding, "multiLine": True, "escape": '"'}
    lines = spark.read.csv(path, "line string", sep="\x01", quote="", **common).head(30)
    separator = _check_layout(path, [line[0] or "" for line in lines], separator)
    frame = spark.read.csv(
        path,
        **common,
        sep=separator,
        header=True,
        enforceSchema=False,  # so that files with other headers are refused
        mode="FAILFAST",
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
    )
    frame = frame.where(functions.coalesce(*map(bridge.column, frame.columns)).isNotNull())
    verbatim = {field.name for field in bridge.find_fields(frame, text_columns, "--text")}
    if types is None:
        wanted = dict.fromkeys(frame.columns, "")
    else:
        fields = bridge.find_fields(frame, types, "The model")
        wanted = {field.name: kind for field, kind in zip(fields, types.values(), strict=True)}
    values = {name: bridge.column(name) if name in verbatim else _present(name) for name in wanted}
    wanted |= dict.fromkeys(verbatim & wanted.keys(), "string")
    found = _column_types(frame, path, values, wanted)
    return frame.select(
        [
            values[name].cast(found[name]).alias(name) if name in found else bridge.column(name)
            for name in frame.columns
        ]
    )


def _check_layout(path: str, lines: list[str], separator: str | None) -> str:
    """The separator, once the first line has proved to be a header for the lines below it."""
    lines = [line for line in lines if line.strip(_SEPARATORS + " ")]
    if not lines:
        raise InputError(f"{path} is empty. Check --input.")
    if "\x00" in lines[0] or "\ufffd" in lines[0]:
        raise InputError(f"{path} is not CSV in this encoding. Give --encoding or --format.")

    def usual_width(candidate: str) -> tuple[int, int]:
        rows = csv.reader(lines, delimiter=candidate, skipinitialspace=True)
        width, count = Counter(map(len, rows)).most_common(1)[0]
        return count * (width > 1), width

    separator = separator.replace("\\t", "\t") if separator else max(_SEPARATORS, key=usual_width)
    if len(separator) != 1:
        raise InputError(f"--separator is {separator!r}; give one character.")
    header = next(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    width = usual_width(separator)[1]
    if len(header) != width or 2 * sum(map(bool, header)) < width + (width > 2):
        raise InputError(
            f"The first line of {path}, {lines[0][:60]!r}, does not name the {width} columns below "
            "it. Remove any title above the header, or give --separator."
        )
    return separator


def _present(name: str) -> Column:
    text = functions.trim(bridge.column(name))
    return functions.when(~functions.lower(text).isin(*_MISSING), text)


def _matches(value: Column, pattern: str) -> Column:
    return value.rlike(f"(?i)^({pattern})$")


def _column_types(
    frame: DataFrame, path: str, values: Mapping[str, Column], wanted: Mapping[str, str]
) -> dict[str, str]:
    """`wanted` has each column's type, or "" where the values decide."""
    any_type = "|".join(_PATTERNS.values())
    facts = [
        functions.struct(
            functions.count_if(_matches(value, _FIGURES)).alias("figures"),
            functions.count(value).alias("present"),
            functions.max(functions.when(value.contains("\ufffd"), value)).alias("garbled"),
            *(
                functions.max(functions.when(~_matches(value, pattern), value)).alias(kind)
                for kind, pattern in (_PATTERNS | {"unreadable": any_type}).items()
            ),
        )
        for value in values.values()
    ]
    try:
        (row,) = frame.agg(*facts).collect()
    except (Py4JJavaError, PySparkException) as error:
        causes = [
            line for line in str(error).splitlines() if "MALFORMED" in line or "header" in line
        ]
        if not causes:
            raise
        raise InputError(
            f"{path} has a line that does not fit its header. Correct or remove it. "
            f"{causes[-1][:400]}"
        ) from None
    return {
        name: _column_type(name, wanted[name], fact) for name, fact in zip(values, row, strict=True)
    }


def _column_type(name: str, wanted: str, misfits: Row) -> str:
    """`misfits` has, for each type, a value that is not of it."""
    if misfits["garbled"]:
        raise InputError(
            f"Column '{name}' has the value {misfits['garbled']!r}, which is not in the file's "
            "encoding. Give --encoding, such as ISO-8859-1."
        )
    if wanted == "string":
        return wanted
    is_time = wanted.startswith(("date", "timestamp"))
    candidates = [wanted.removesuffix("_ntz")] if is_time else list(_PATTERNS)
    for kind in candidates:
        if misfits[kind] is None:
            return wanted if is_time else kind
    if wanted or 2 * misfits["figures"] > misfits["present"]:
        example = misfits["unreadable"] or misfits[candidates[0]]
        remedy = "" if wanted else f", or give --text {name!r} to use its values as categories"
        raise InputError(
            f"Column '{name}' holds numbers or dates, but {example!r} cannot be read as one. Write "
            f"numbers as 1234.5 and dates as 2024-12-31{remedy}."
        )
    return "string"
