"""The tables that commands read and write, through Spark's own readers and writers."""

import argparse
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkml_gpu.cli.csv_tables import read_csv
from sparkml_gpu.errors import InputError

FORMATS = ("parquet", "csv")


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", required=True, metavar="PATH", help="a file, a folder or a glob")
    parser.add_argument("--format", choices=FORMATS, help="default: from the input's first bytes")
    parser.add_argument("--separator", metavar="CHAR", help="of CSV; default: from its first lines")
    parser.add_argument("--encoding", default="UTF-8", help="of CSV; default: UTF-8")
    parser.add_argument(
        "--text",
        action="append",
        default=[],
        metavar="COLUMN",
        help="read this CSV column as text, though it looks like numbers or dates; repeatable",
    )


def read_input(
    spark: SparkSession, options: argparse.Namespace, types: Mapping[str, str] | None = None
) -> DataFrame:
    """With `types`, a CSV's named columns get those, and the others stay text."""
    if (options.format or _format_of(spark, options.input)) == "parquet":
        return spark.read.parquet(options.input)
    return read_csv(spark, options.input, options.separator, options.encoding, options.text, types)


def require_free(spark: SparkSession, path: str, overwrite: bool, *, keep: list[str]) -> None:
    """Checked before the work begins. `keep` has the paths that the command reads."""
    system, target = _locate(spark, path)
    folder = system.makeQualified(target).toString().rstrip("/") + "/"
    for other in keep:
        other_system, source = _locate(spark, other)
        if (other_system.makeQualified(source).toString() + "/").startswith(folder):
            raise InputError(f"Writing {path} would destroy {other}. Choose another path.")
    if system.exists(target) and not overwrite:
        raise InputError(f"{path} already exists. Choose another path, or add --overwrite.")


def exists(spark: SparkSession, path: str) -> bool:
    system, target = _locate(spark, path)
    return bool(system.exists(target))


def _locate(spark: SparkSession, path: str) -> tuple[Any, Any]:
    """Hadoop's file system and path."""
    context: Any = spark.sparkContext
    target = context._jvm.org.apache.hadoop.fs.Path(path)
    return target.getFileSystem(context._jsc.hadoopConfiguration()), target


def _format_of(spark: SparkSession, path: str) -> str:
    system, pattern = _locate(spark, path)
    for match in system.globStatus(pattern) or []:
        files = system.listFiles(match.getPath(), True)
        while files.hasNext():
            file = files.next().getPath()
            if not file.getName().startswith(("_", ".")):
                stream = system.open(file)
                magic = bytes(stream.readNBytes(4))
                stream.close()
                return "parquet" if magic == b"PAR1" else "csv"
    raise InputError(f"There is no file at {path}. Check --input.")
