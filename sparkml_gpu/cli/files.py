"""The tables that commands read, through Spark's own readers."""

import argparse
import re
from collections.abc import Callable, Mapping

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession, functions, types

from sparkml_gpu.cli import csv_tables, job_files, names, paths, text_columns
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark import bridge

# By a file's name, then by its start. What matches none is CSV.
_SIGNS = {
    "parquet": r"PAR1",
    "orc": r"ORC[^ -~]|ORC.{0,20}[\x00-\x08\ufffd]",
    "json": r'\s*(\[\s*)?\{\s*"',
    "libsvm": r"(#.*\n)*[+-]?\d[\d.eE+-]*( +\d+:[\d.eE+-]+)+ *[\r\n]",
}
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
_HEAD_BYTES = 1 << 20
_INTERCHANGEABLE = (
    {"boolean", "byte", "short", "integer", "long", "float", "double", "decimal", "void"},
    {"vectorudt", "array"},
)
_MOST_PROBLEMS = 10


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    job_files.add_argument(parser)
    parser.add_argument(
        "--input", required=True, metavar="PATH", help="a file, a folder, a glob or a table's name"
    )
    parser.add_argument(
        "--format", choices=[*_SIGNS, "csv", "table"], help="default: from the input's first bytes"
    )
    parser.add_argument("--where", metavar="SQL", help="use only the rows that meet this condition")
    parser.add_argument(
        "--num-features", type=int, metavar="N", help="of LIBSVM; default: its highest index"
    )
    layout = parser.add_argument_group("CSV")
    layout.add_argument("--separator", metavar="CHAR", help="default: from the first lines")
    layout.add_argument(
        "--skip-lines", type=int, default=0, metavar="N", help="lines of a title above the header"
    )
    layout.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether a line names the columns"
    )
    add_repeatable(layout, "--drop-rows-with", "TEXT", "leave out rows with this cell, like Total")
    cells = parser.add_argument_group("CSV and JSON Lines")
    cells.add_argument("--encoding", default="UTF-8", help="default: UTF-8")
    cells.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help=", for 1.234,5 or . for 1,234.5"
    )
    add_repeatable(cells, "--date", "COLUMN=PATTERN", "such as day=dd/MM/yyyy, or day=serial")
    add_repeatable(cells, "--missing", "TEXT", "one more spelling of a missing value")
    add_repeatable(cells, "--text", "COLUMN", "read this column as categories, exactly as written")


def add_repeatable(parser: argparse._ActionsContainer, flag: str, metavar: str, does: str) -> None:
    parser.add_argument(
        flag, action="append", default=[], metavar=metavar, help=f"{does}; repeatable"
    )


def read_input(
    spark: SparkSession,
    options: argparse.Namespace,
    trained: Mapping[str, str] | None = None,
    is_used: Callable[[str], bool] = lambda name: True,
) -> DataFrame:
    """`trained` has the columns that a model needs, with their types, or "" for any.

    Of a text format, the columns that are neither in it nor used stay as they are written.
    """
    trained = trained or {}
    frame, points_are_sure = _open(spark, options, trained)
    known = {name.lower(): kind for name, kind in trained.items()}
    problems, wanted = _missing(frame, trained), {}
    for field in frame.schema:
        name, now, then = field.name, field.dataType.typeName(), known.get(field.name.lower())
        if points_are_sure is not None and now == "string":
            if then is not None or is_used(name) or names.mentions(options.where, name):
                wanted[name] = then or ""
        elif then and then != now and not any({then, now} <= kin for kin in _INTERCHANGEABLE):
            problems.append(f"Column '{name}' has type {now}, and had type {then} in training.")
    if points_are_sure is not None:
        frame, doubts = text_columns.with_types(frame, wanted, options, points_are_sure)
        problems += doubts
    if problems:
        more = [f"And {len(problems) - _MOST_PROBLEMS} more."] * (len(problems) > _MOST_PROBLEMS)
        raise InputError("\n".join(problems[:_MOST_PROBLEMS] + more))
    try:
        return frame.where(options.where) if options.where else frame
    except AnalysisException as error:
        raise InputError(f"--where: {str(error).strip().splitlines()[0]}") from None


def source_paths(spark: SparkSession, options: argparse.Namespace) -> list[str]:
    """Paths that an output must not replace."""
    is_table = options.format == "table"
    found = spark.read.table(options.input).inputFiles()[:1] if is_table else [options.input]
    return [*found, options.job]


def _missing(frame: DataFrame, trained: Mapping[str, str]) -> list[str]:
    present = {name.lower() for name in frame.columns}
    spare = [name for name in frame.columns if name not in trained]
    hints = {
        name: names.did_you_mean(name, spare) for name in trained if name.lower() not in present
    }
    return [
        f"Column '{name}', which the model needs, is missing. {hint}".strip()
        for name, hint in hints.items()
    ]


def _open(
    spark: SparkSession, options: argparse.Namespace, trained: Mapping[str, str]
) -> tuple[DataFrame, bool | None]:
    """The table and, for a text format, whether 1.234 is surely a fraction there."""
    if options.format == "table":
        return spark.read.table(options.input), None
    file = paths.first_file(spark, options.input)
    head = paths.read_text(spark, file, options.encoding, _HEAD_BYTES)
    signs = (name for name, sign in _SIGNS.items() if re.match(sign, head))
    form = options.format or next(signs, "json" if _JSON_NAME.search(file) else "csv")
    if form == "csv":
        layout = csv_tables.find_layout(head, options)
        return csv_tables.read_cells(spark, file, layout, options), layout.separator == ","
    if form == "json":
        return _read_json(spark, options, is_one_array=head.lstrip().startswith("[")), True
    if form == "libsvm":
        return _read_libsvm(spark, options), None
    return spark.read.format(form).load(options.input), None


def _read_json(spark: SparkSession, options: argparse.Namespace, is_one_array: bool) -> DataFrame:
    broken = csv_tables.BROKEN
    reader = spark.read.options(multiLine=is_one_array, columnNameOfCorruptRecord=broken)
    if options.encoding != "UTF-8":
        reader.option("encoding", options.encoding)
    frame = reader.json(options.input)
    if broken in frame.columns:
        line = ""
        if len(frame.columns) > 1:  # Spark will not give that column alone
            line = f": {frame.where(functions.col(broken).isNotNull()).head(1)[0][broken][:200]!r}"
        raise InputError(
            f"{options.input} has a line that is not a JSON object{line}. Write one object a line, "
            "and check --encoding."
        )
    texts = [*options.text, *names.pairs("--date", options.date)]
    as_text = {field.name for field in bridge.find_fields(frame, texts, "--text or --date")}
    fields = [
        types.StructField(field.name, types.StringType()) if field.name in as_text else field
        for field in frame.schema
    ]
    return reader.json(options.input, types.StructType(fields), mode="FAILFAST")


def _read_libsvm(spark: SparkSession, options: argparse.Namespace) -> DataFrame:
    reader = spark.read.format("libsvm")
    frame = reader.load(options.input)
    if options.num_features is None:
        return frame
    if (highest := frame.schema["features"].metadata["numFeatures"]) > options.num_features:
        raise InputError(
            f"{options.input} has the index {highest}, beyond the {options.num_features} features "
            f"of the model. Train with --num-features {highest} or more."
        )
    return reader.load(options.input, numFeatures=options.num_features)
