"""Finds the table in a CSV file, and reads its cells as text."""

import argparse
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession, functions, types

from sparkml_gpu.errors import InputError
from sparkml_gpu.spark import bridge

BROKEN = "sparkml_gpu_broken_line"
_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 50


class _Record(NamedTuple):
    line: int  # where it starts, from 1
    cells: list[str]

    @property
    def filled(self) -> int:
        """Its cells, without the empty ones at the end."""
        return max((at + 1 for at, cell in enumerate(self.cells) if cell), default=0)


class Layout(NamedTuple):
    separator: str
    line_end: str  # with \n, a \r before it is trimmed as space, so the two kinds may mix
    width: int
    n_title_rows: int  # that are not blank


def find_layout(head: str, options: argparse.Namespace) -> Layout:
    """From the start of the first file. Stops unless the header fits the lines below it."""
    path, skipped = options.input, options.skip_lines
    lines = io.StringIO(head, newline="").readlines()
    if re.search("[\x00\ufffd]", "".join(lines[:1])):
        raise InputError(f"{path} is not CSV in this encoding. Give --encoding or --format.")
    if skipped < 0:
        raise InputError(f"--skip-lines is {skipped}; it must be at least 0.")

    def evidence(candidate: str) -> tuple[int, bool, int]:
        width, count = _usual_width(_records(lines[skipped:], candidate))
        return count * (width > 1), width > 1 and candidate != ",", width  # commas are also decimal

    separator = (options.separator or max(_SEPARATORS, key=evidence)).replace("\\t", "\t")
    if len(separator) != 1:
        raise InputError(f"--separator is {separator!r}; give one character.")
    records = _records(lines[skipped:], separator)
    if not records:
        raise InputError(f"{path} is empty. Check --input{' and --skip-lines' * bool(skipped)}.")
    first, width = records[0], _usual_width(records)[0]
    place = (
        f"Line {skipped + first.line} of {path}, {lines[skipped + first.line - 1].strip()[:60]!r}"
    )
    filled = max(record.filled for record in records if len(record.cells) == width)

    def fits(record: _Record) -> bool:
        if options.header is False:
            return len(record.cells) == width
        named = sum(map(bool, record.cells))
        return filled <= record.filled <= width and 2 * named >= filled + (filled > 2)

    if not fits(first):
        above = skipped + next(filter(fits, records), records[-1]).line - 1
        raise InputError(
            f"{place}, does not name the {filled} columns below it. Remove any title above the "
            f"header or give --skip-lines {above}; else check --separator."
        )
    if options.header is None and _looks_like_data(first.cells, records[1:]):
        raise InputError(
            f"{place}, looks like data. Give --no-header, which names the columns _c0, _c1 and so "
            "on; or --header if it does name them."
        )
    line_end = "\r" if lines[0].endswith("\r") else "\n"
    return Layout(separator, line_end, width, len(_records(lines[:skipped], separator, None)))


def _records(lines: list[str], separator: str, most: int | None = _SAMPLE_ROWS) -> list[_Record]:
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in islice(reader, 10_000)]
    records = [_Record(end + 1, cells) for (end, _), (_, cells) in pairwise([(0, []), *rows])]
    return [record for record in records if record.filled][:most]


def _usual_width(records: Sequence[_Record]) -> tuple[int, int]:
    """The most common number of cells, and how many records have it. The last ones break a tie."""
    widths = Counter(len(record.cells) for record in reversed(records))
    return widths.most_common(1)[0] if widths else (0, 0)


def _looks_like_data(cells: list[str], below: Sequence[_Record]) -> bool:
    figures = [cell for cell in cells if re.fullmatch(r"[+-]?\d+([.,]\d+)?|\d{4}-\d\d-\d\d", cell)]
    if len(figures) > 2 and all(map(str.isdigit, figures)):  # years, or pandas' 0, 1, 2
        return any(int(after) != int(before) + 1 for before, after in pairwise(figures))
    seen = {each for record in below if record.cells != cells for each in enumerate(record.cells)}
    recurring = sum(each in seen for each in enumerate(cells) if each[1])
    return bool(figures) or 2 * recurring > len(cells)


def read_cells(
    spark: SparkSession, first_file: str, layout: Layout, options: argparse.Namespace
) -> DataFrame:
    """The named columns of the rows that hold data."""
    places = [f"_c{at}" for at in range(layout.width)]
    cells = list(map(functions.col, places))
    line = functions.concat_ws(layout.separator, *cells)
    spark.conf.set("spark.sql.legacy.javaCharsets", "true")  # or windows-1252 is refused
    # Spark would restate the filters on whole rows for every subset of the renamed columns.
    spark.conf.set("spark.sql.constraintPropagation.enabled", "false")

    def rows_of(path: str) -> DataFrame:
        schema = [types.StructField(name, types.StringType()) for name in [*places, BROKEN]]
        return spark.read.csv(
            path,
            types.StructType(schema),
            sep=layout.separator,
            encoding=options.encoding,
            multiLine=True,
            lineSep=layout.line_end,
            escape='"',
            columnNameOfCorruptRecord=BROKEN,
            ignoreLeadingWhiteSpace=True,
            ignoreTrailingWhiteSpace=True,
        ).where(functions.concat_ws("", *cells).rlike(r"(?U)\S"))

    # Spark cannot skip lines by number, so those above the data are known by their content.
    has_header = options.header is not False
    top = rows_of(first_file).select(functions.lower(line), *cells)
    above = top.head(layout.n_title_rows + has_header)
    is_header = functions.lower(line) == above[-1][0] if has_header else functions.lit(True)
    is_data = ~functions.lower(line).isin([row[0] for row in above])
    for text in options.drop_rows_with:
        is_data &= ~functions.array_contains(functions.array(*cells), text).eqNullSafe(True)
    header = [(cell or "").strip() for cell in above[-1][1:]] if has_header else places

    frame = rows_of(options.input)
    filled = _check_rows(frame, layout, header, is_header, is_data)
    columns = [cells[at].alias(name) for at, name in _names(header, filled).items()]
    partitions = [bridge.column(name) for name in frame.columns if name not in (*places, BROKEN)]
    return frame.where(is_data).select(*columns, *partitions)


def _check_rows(
    frame: DataFrame, layout: Layout, header: list[str], is_header: Column, is_data: Column
) -> set[int]:
    """Stops at a file or a line that does not fit. Returns the unnamed columns that hold values."""
    cells = [functions.col(f"_c{at}") for at in range(layout.width)]
    line = functions.concat_ws(layout.separator, *cells)
    unnamed = [at for at, name in enumerate(header) if not name]
    last_named = max(at for at, name in enumerate(header) if name)
    beyond = functions.coalesce(functions.col(BROKEN), *cells[last_named + 1 :])
    mark = f"\\x{{{ord(layout.separator):x}}}"
    whole_row = rf"[\r\n]([^\r\n{mark}]*+{mark}){{{layout.width - 1}}}"
    swallows = functions.exists(functions.array(*cells), lambda cell: cell.rlike(whole_row))
    files = frame.groupBy(functions.input_file_name().alias("file")).agg(
        functions.count_if(is_header).alias("headers"),
        functions.min(functions.when(is_data & beyond.isNotNull(), line)).alias("misfit"),
        functions.min(functions.when(line.contains("\n") & swallows, line)).alias("swallowing"),
        functions.array(*(functions.count_if(is_data & cells[at].isNotNull()) for at in unnamed)),
    )
    filled: set[int] = set()
    for file, n_headers, misfit, swallowing, counts in files.collect():
        if not n_headers:
            raise InputError(f"{file} has another header than the first file. Narrow --input.")
        if misfit is not None:
            raise InputError(
                f"{file} has a line that does not fit its {last_named + 1} columns: "
                f"{misfit[:200]!r}. Correct it, or give --drop-rows-with and one of its cells."
            )
        if swallowing is not None and layout.width > 2:
            warnings.warn(
                f"In {file}, a quoted cell holds what looks like whole rows. Is a closing quote "
                f"missing in {swallowing[:200]!r}?",
                stacklevel=2,
            )
        filled |= {at for at, count in zip(unnamed, counts, strict=True) if count}
    return filled


def _names(header: list[str], filled: set[int]) -> dict[int, str]:
    """As Spark names them, but without the columns that have neither a name nor a value."""
    counts, names = Counter(name.lower() for name in header), {}
    for at, name in enumerate(header):
        if name and counts[name.lower()] == 1:
            names[at] = name
        elif name or at in filled:
            names[at] = f"{name or '_c'}{at}"
            warnings.warn(
                f"Column {at + 1} has no name of its own, so it is called '{names[at]}'. If it "
                "only numbers the rows, leave it out with --exclude.",
                stacklevel=2,
            )
    return names
