"""Replaces a folder on any Hadoop path, and keeps what was there if that fails."""

import posixpath
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import uuid4

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from sparkml_gpu.spark.shipping import is_connect


def replace_folder(spark: SparkSession, path: str, write: Callable[[str], None]) -> None:
    """`write` fills a new folder beside `path`, which then takes its place."""
    files = _ConnectFiles(spark) if is_connect(spark) else _HadoopFiles(spark)
    path, token = path.rstrip("/"), uuid4().hex[:8]
    new, old = f"{path}.new-{token}", f"{path}.old-{token}"
    try:
        write(new)
        files.set_aside(path, old)
        try:
            files.put(new, path)
        except BaseException as error:
            try:
                files.put(old, path)
                files.delete(old)
            except Exception:
                error.add_note(f"What was at {path} could not be put back. It is at {old}.")
            raise
        files.delete(old)
    finally:
        with suppress(Exception):  # the first error says more
            files.delete(new)


class _HadoopFiles:
    def __init__(self, spark: SparkSession) -> None:
        self._context: Any = spark.sparkContext

    def delete(self, path: str) -> None:
        self._system(path).delete(self._path(path), True)

    def put(self, source: str, target: str) -> None:
        self.delete(target)  # or a rename would move `source` into it
        system, origin = self._system(source), self._path(source)
        if system.exists(origin) and not system.rename(origin, self._path(target)):
            raise OSError(f"{source} could not be renamed to {target}.")

    def set_aside(self, source: str, target: str) -> None:
        self.put(source, target)

    def _path(self, path: str) -> Any:
        return self._context._jvm.org.apache.hadoop.fs.Path(path)

    def _system(self, path: str) -> Any:
        return self._path(path).getFileSystem(self._context._jsc.hadoopConfiguration())


class _ConnectFiles:
    """Connect cannot rename, so this copies the text and the Parquet that Spark ML saves."""

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark

    def delete(self, path: str) -> None:
        from pyspark.ml.connect.readwrite import RemoteMLWriter  # needs gRPC

        RemoteMLWriter.handleOverwrite(path, True)

    def put(self, source: str, target: str) -> None:
        self.delete(target)
        for table in self._tables(source):
            self._copy(table, source, target)

    def set_aside(self, source: str, target: str) -> None:
        """As much as can be read: a damaged model must not stand in the way of a new one."""
        for table in self._tables(source):
            with suppress(AnalysisException):  # none of the table's files is readable
                self._copy(table, source, target, ignoreCorruptFiles=True)

    def _tables(self, path: str) -> list[str]:
        """The folders of part files within a saved stage. Its metadata marks it whole: last."""
        reader = self._spark.read.format("binaryFile")
        try:
            files = reader.load(
                path, recursiveFileLookup=True, pathGlobFilter="part-*"
            ).inputFiles()
        except AnalysisException as error:
            if error.getCondition() != "PATH_NOT_FOUND":
                raise
            return []
        folders = set(map(posixpath.dirname, files))
        root = min(map(posixpath.dirname, folders), key=len, default="")
        tables = (folder.removeprefix(f"{root}/") for folder in folders)
        return sorted(tables, key=lambda table: (table == "metadata", table))

    def _copy(self, table: str, source: str, target: str, **options: Any) -> None:
        form = "text" if posixpath.basename(table) == "metadata" else "parquet"
        rows = self._spark.read.format(form).options(**options).load(posixpath.join(source, table))
        rows.write.format(form).save(posixpath.join(target, table))
