"""Saves and loads stages through Spark's own writers, so that any Hadoop path works.

A saved stage is a folder: `metadata/` has Spark's usual line of JSON with `formatVersion` added,
and a model's `data/` has its bytes in Parquet rows of (part, bytes).
"""

import hashlib
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException, PySparkException
from pyspark.ml import Model
from pyspark.ml.param import Params
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import SparkSession

from sparkml_gpu.arrays.saved import (
    FORMAT_VERSION,
    PART_BYTES,
    joined_parts,
    refusing_damage,
    require_known_version,
)
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.session.compat import local_frame, metadata_handle, write_metadata
from sparkml_gpu.spark.session.folders import first_line, removed_on_failure, replace_folder
from sparkml_gpu.versions import Self

_FOLDERS = ("data", "items", "metadata")
_FILE_PARTS = 4  # a task carries the rows that it writes, and Spark limits it to 128 MiB


class Persistent(Params, MLWritable, MLReadable[Any]):
    """A stage whose constructor needs no arguments. A model adds the `_…_data` methods."""

    def write(self) -> MLWriter:
        return StageWriter(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return _Reader(cls)

    @classmethod
    def load(cls, path: str) -> Self:
        return cls.read().load(path)

    def _dump_data(self) -> bytes | None:
        """What the stage holds beside its Params."""
        return None

    def _load_data(self, data: bytes) -> None:
        raise InputError(f"{type(self).__name__} holds no data, yet the saved stage has some.")

    def _check_data(self) -> None:
        """Uses `require_sound` on what `_load_data` took from a folder."""

    def _save_tables(self, spark: SparkSession, path: str) -> dict[str, Any]:
        """Writes the DataFrames that the stage holds, and returns what to add to the metadata."""
        return {}

    def _load_tables(self, spark: SparkSession, metadata: Mapping[str, Any], path: str) -> None:
        """Runs after `_check_data`."""

    def _load_foreign(self, spark: SparkSession, metadata: Mapping[str, Any], path: str) -> bool:
        """Takes its Params and data from a folder that MLlib saved, if it can."""
        return False

    def _set_saved(self, metadata: Mapping[str, Any]) -> None:
        """Takes those Params of MLlib's folder that this stage has."""
        defaults, given = (
            {name: value for name, value in metadata.get(key, {}).items() if self.hasParam(name)}
            for key in ("defaultParamMap", "paramMap")
        )
        self._setDefault(**defaults)._set(**given)


class StageWriter(MLWriter):
    def __init__(self, stage: Persistent) -> None:
        super().__init__()
        self._stage = stage

    def save(self, path: str) -> None:
        if self.shouldOverwrite:
            replace_folder(self.sparkSession, path, self.saveImpl)
        else:
            with removed_on_failure(self.sparkSession, path, _FOLDERS):
                self.saveImpl(path)

    def saveImpl(self, path: str) -> None:
        spark, data = self.sparkSession, self._stage._dump_data()
        extra: dict[str, Any] = {"formatVersion": FORMAT_VERSION}
        if data is not None:
            extra["dataSha256"] = hashlib.sha256(data).hexdigest()
            self._save_data(data, posixpath.join(path, "data"))
        extra |= self._stage._save_tables(spark, path)
        line = DefaultParamsWriter._get_metadata_to_save(self._stage, metadata_handle(spark), extra)
        write_metadata(spark, line, path)

    def _save_data(self, data: bytes, folder: str) -> None:
        starts = range(0, len(data), PART_BYTES)
        for first in range(0, len(starts), _FILE_PARTS):
            parts = [data[at : at + PART_BYTES] for at in starts[first : first + _FILE_PARTS]]
            numbers = pa.array(range(first, first + len(parts)), pa.int32())
            frame = local_frame(self.sparkSession, pa.table({"part": numbers, "bytes": parts}))
            frame.coalesce(1).write.parquet(folder, mode="append" if first else "error")


class _Reader(MLReader[Any]):
    def __init__(self, stage_class: type[Persistent]) -> None:
        super().__init__()
        self._class = stage_class

    def load(self, path: str) -> Persistent:
        spark, stage = self.sparkSession, self._class()
        with refusing_damage(path):
            # Where there is no stage at all, Spark's own error says so.
            with _naming_unreadable(path, passing=(AnalysisException,)):
                metadata = DefaultParamsReader.loadMetadata(path, metadata_handle(spark))
            stage._resetUid(metadata["uid"])
            with _naming_unreadable(path):
                if not stage._load_foreign(spark, metadata, path):
                    self._load_own(stage, metadata, path)
                stage._check_data()
                stage._load_tables(spark, metadata, path)
        return stage

    def _load_own(self, stage: Persistent, metadata: dict[str, Any], path: str) -> None:
        expected = f"{self._class.__module__}.{self._class.__name__}"
        if metadata["class"] != expected:
            raise InputError(
                f"{path} holds a {metadata['class']}, not a {expected}. Load it with that class."
            )
        require_known_version(metadata, path)
        known = {param.name for param in stage.params}
        if unknown := {*metadata["paramMap"], *metadata["defaultParamMap"]} - known:
            raise InputError(
                f"{path} has the Param '{min(unknown)}', which this release lacks. Upgrade "
                "sparkml_gpu."
            )
        DefaultParamsReader.getAndSetParams(stage, metadata)
        if isinstance(stage, Model) or "dataSha256" in metadata:
            parts = self.sparkSession.read.parquet(posixpath.join(path, "data")).collect()
            stage._load_data(joined_parts(parts, metadata))


@contextmanager
def _naming_unreadable(path: str, passing: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    try:
        yield
    except passing:
        raise
    except Exception as error:
        # Not by py4j's class, which a Connect client may lack.
        if not (isinstance(error, PySparkException) or hasattr(error, "java_exception")):
            raise
        raise InputError(
            f"The model at {path} is damaged, or its storage is failing: {first_line(error)}"
        ) from error
