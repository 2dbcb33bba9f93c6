"""Saves and loads stages through Spark's own writers, so that any Hadoop path works.

A saved stage is a folder: `metadata/` has Spark's usual line of JSON with `formatVersion` added,
and a model's `data/` has its bytes in Parquet rows of (part, bytes).
"""

import hashlib
import posixpath
from collections.abc import Mapping
from typing import Any, Self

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

from sparkml_gpu.arrays.saved import FORMAT_VERSION, joined_parts, require_known_version
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.compat import metadata_handle

_PART_BYTES = 16 << 20


class Persistent(Params, MLWritable, MLReadable[Any]):
    """A stage whose constructor needs no arguments. A model adds the two `_…_data` methods."""

    def write(self) -> MLWriter:
        return _Writer(self)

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

    def _load_foreign(self, spark: SparkSession, metadata: Mapping[str, Any], path: str) -> bool:
        """Takes its Params and data from a folder that MLlib saved, if it can."""
        return False


class _Writer(MLWriter):
    def __init__(self, stage: Persistent) -> None:
        super().__init__()
        self._stage = stage

    def saveImpl(self, path: str) -> None:
        extra: dict[str, Any] = {"formatVersion": FORMAT_VERSION}
        data = self._stage._dump_data()
        if data is not None:
            extra["dataSha256"] = hashlib.sha256(data).hexdigest()
            starts = range(0, len(data), _PART_BYTES)
            parts = [(part, data[at : at + _PART_BYTES]) for part, at in enumerate(starts)]
            frame = self.sparkSession.createDataFrame(parts, "part int, bytes binary")
            frame.coalesce(1).write.parquet(posixpath.join(path, "data"))
        DefaultParamsWriter.saveMetadata(
            self._stage, path, metadata_handle(self.sparkSession), extra
        )


class _Reader(MLReader[Any]):
    def __init__(self, stage_class: type[Persistent]) -> None:
        super().__init__()
        self._class = stage_class

    def load(self, path: str) -> Persistent:
        metadata = DefaultParamsReader.loadMetadata(path, metadata_handle(self.sparkSession))
        stage = self._class()
        stage._resetUid(metadata["uid"])
        if stage._load_foreign(self.sparkSession, metadata, path):
            return stage
        self._check(metadata, path)
        DefaultParamsReader.getAndSetParams(stage, metadata)
        if "dataSha256" in metadata:
            parts = self.sparkSession.read.parquet(posixpath.join(path, "data")).collect()
            stage._load_data(joined_parts(parts, metadata, path))
        return stage

    def _check(self, metadata: dict[str, Any], path: str) -> None:
        expected = f"{self._class.__module__}.{self._class.__name__}"
        if metadata["class"] != expected:
            raise InputError(
                f"{path} holds a {metadata['class']}, not a {expected}. Load it with that class."
            )
        require_known_version(metadata, path)
