"""Small operations on any path that Hadoop knows."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from pyspark.sql import SparkSession

from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.shipping import is_connect


def exists(spark: SparkSession, path: str) -> bool:
    system, target = _locate(spark, path)
    return bool(system.exists(target))


def require_free(spark: SparkSession, path: str, overwrite: bool) -> None:
    if exists(spark, path) and not overwrite:
        raise InputError(f"{path} already exists. Choose another path, or add --overwrite.")


def require_outside(spark: SparkSession, folder: str, kept: Iterable[str | None]) -> None:
    """`folder` is going to be replaced, with all that is in it."""

    def in_full(path: str) -> str:
        system, target = _locate(spark, path)
        return str(system.makeQualified(target).toString()).rstrip("/") + "/"

    for path in filter(None, kept):
        if in_full(path).startswith(in_full(folder)):
            raise InputError(f"Writing {folder} would destroy {path}. Choose another path.")


def first_file(spark: SparkSession, path: str) -> str:
    """A file that Spark would read from this file, folder or glob; not empty, if there is one."""
    system, pattern = _locate(spark, path)
    waiting, empty = list(system.globStatus(pattern) or []), None
    for status in waiting:  # grows, so that files come before the folders beside them
        name = status.getPath().getName()
        if status.isDirectory():
            if not name.startswith(("_", ".")) or status.getPath().depth() <= pattern.depth():
                waiting += system.listStatus(status.getPath())
        elif not name.startswith(("_", ".")):
            if status.getLen():
                return str(status.getPath().toString())
            empty = name
    if empty:
        raise InputError(f"{path} is empty. Check --input.")
    raise InputError(
        f"There is no file at {path}. Check --input; for a catalog table, add --format table."
    )


def read_text(spark: SparkSession, path: str, encoding: str = "UTF-8", most: int = 2**30) -> str:
    """The first `most` bytes of a file, which may be compressed."""
    system, file = _locate(spark, path)
    jvm: Any = spark.sparkContext._jvm
    hadoop = jvm.org.apache.hadoop
    if not jvm.java.nio.charset.Charset.isSupported(encoding):
        raise InputError(f"--encoding is {encoding!r}; give a name such as windows-1252.")
    codec = hadoop.io.compress.CompressionCodecFactory(system.getConf()).getCodec(file)
    raw = system.open(file)
    with closing(codec.createInputStream(raw) if codec else raw) as stream:
        start = hadoop.util.LimitInputStream(stream, most)
        text: str = jvm.org.apache.commons.io.IOUtils.toString(start, encoding)
    return text.removeprefix("\ufeff")


def write_text(spark: SparkSession, path: str, text: str) -> None:
    system, file = _locate(spark, path)
    with closing(system.create(file, True)) as stream:
        stream.write(text.encode(errors="replace"))


def _locate(spark: SparkSession, path: str) -> tuple[Any, Any]:
    """Hadoop's file system and path."""
    if is_connect(spark):
        raise InputError(
            "This command needs classic Spark. Unset SPARK_REMOTE, or use spark-submit."
        )
    if not path:
        raise InputError("A path is empty. Check the variable that it came from.")
    context: Any = spark.sparkContext
    target = context._jvm.org.apache.hadoop.fs.Path(path)
    return target.getFileSystem(context._jsc.hadoopConfiguration()), target
