"""Scores Parquet files in a local master's driver, as Spark's tasks come to their rows.

Arrow and the core are quicker than Spark's reader and a walk in Java, above all in a new JVM.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.spark.columns import row_functions
from sparkml_gpu.spark.columns.results import Result
from sparkml_gpu.spark.columns.selections import Selection, is_bridge_forced
from sparkml_gpu.spark.session import callbacks, jvm_classes, row_places
from sparkml_gpu.spark.stages.trees import jvm_scoring
from sparkml_gpu.training.direct.lookups import Cursor, Lookup
from sparkml_gpu.trees.model.ensemble import Ensemble
from sparkml_gpu.trees.model.scoring import Scorer

_CLASS = "DriverMargins"
_FEWEST_FEATURES = 12  # Spark reads fewer as quickly as it gives their places
_MAX_OUTPUTS = 4  # of a row, all of which cross to the JVM
_MAX_MARGINS = 1 << 24  # of all rows, which the JVM may have to hold at once


def transform(
    rows: Selection, model: Ensemble, thresholds: Sequence[float] | None, results: Sequence[Result]
) -> DataFrame | None:
    """For a model that `jvm_scoring.suits`. None if Spark is to read the rows."""
    spark, n_outputs = rows.frame.sparkSession, len(model.base)
    if model.features.count < _FEWEST_FEATURES or n_outputs > _MAX_OUTPUTS:
        return None
    if rows.frame.is_cached or is_bridge_forced(spark):
        return None
    try:
        place = row_places.columns(rows.frame)
        lookup = row_places.lookup(rows.plain(), rows.may_narrow)
    except NotPlainError:
        return None
    if lookup.n_rows * n_outputs > _MAX_MARGINS or not jvm_classes.provide(spark, _CLASS):
        return None
    made = jvm_classes.new(_CLASS)
    callbacks.serve(spark, partial(_Source, lookup, Scorer(model, CpuDevice())), made)
    jvm_scoring.set_link(model, thresholds, made)
    return row_functions.of_places(rows.frame, place, made, jvm_scoring.value_of(model), results)


@dataclass
class _Source:
    """Of one task."""

    lookup: Lookup
    scorer: Scorer
    cursor: Cursor | None = None

    def __call__(self, asked: str) -> bytes:
        question, row, file_size, uri = asked.split(" ", 3)
        if not (cursor := self.cursor) or cursor.uri != uri:
            cursor = self.cursor = Cursor(self.lookup, uri, int(file_size))
        if question == "count":
            return np.int32(cursor.n_rows).tobytes()
        if question == "margins":
            return self._margins(*cursor.stretch(int(row)))
        cursor.require_sound(int(row))
        return b""

    def _margins(self, batch: pa.RecordBatch, is_sound: HostArray) -> bytes:
        margins = np.full((len(is_sound), len(self.scorer.model.base)), np.nan)
        if len(batch):
            margins[is_sound] = np.concatenate(list(self.scorer.stream([batch])))
        return margins.tobytes()
