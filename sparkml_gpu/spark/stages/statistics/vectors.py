"""Statistics of a vector column, as arrays. `stat` and the feature stages share them."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import MatrixUDT, VectorUDT
from pyspark.sql import DataFrame, SparkSession, functions, types
from pyspark.sql.pandas.types import to_arrow_type

from sparkml_gpu.arrays.writing import to_arrow
from sparkml_gpu.devices.base import Device, HostArray
from sparkml_gpu.devices.reduction_kernels import ReductionKernels
from sparkml_gpu.devices.selection import DEVICE_NAMES
from sparkml_gpu.errors import InputError
from sparkml_gpu.reductions import ranks
from sparkml_gpu.reductions.covariance import Covarying
from sparkml_gpu.reductions.ops import require_known
from sparkml_gpu.reductions.partials import COLUMN_GROUPS, Batches, Keyed, Partial
from sparkml_gpu.reductions.quantiles import Quantiles
from sparkml_gpu.reductions.summaries import Summarizing, metric_values
from sparkml_gpu.reductions.trials import sorting_trial
from sparkml_gpu.spark.columns import bridge, inputs
from sparkml_gpu.spark.columns.selections import Selection
from sparkml_gpu.spark.run.exchange import Exchange, aggregate, one_total, start_anywhere
from sparkml_gpu.spark.run.row_sources import RowSource, over_rows, reads_directly
from sparkml_gpu.spark.run.tasks import on_device
from sparkml_gpu.spark.session import classic, compat
from sparkml_gpu.spark.session.batch_limits import apply_bounded, declared_width
from sparkml_gpu.spark.session.shipping import within_plan_limit
from sparkml_gpu.spark.stages.statistics.jvm_summaries import summarize_in_jvm

_WORTH_READING_BYTES = 64 << 20  # below it, the JVM is done before Python workers have started


class VectorColumn:
    """A column of vectors or flat float arrays. `param` is how the caller named it."""

    def __init__(self, frame: DataFrame, name: str, param: str, device: str) -> None:
        require_known("device", device.lower(), DEVICE_NAMES)
        field = bridge.find_field(frame, name, param)
        self.name = field.name
        self._frame, self._device = frame, device
        self._sent = bridge.matrix_column(field, param)
        self._rows = Selection.of_column(frame, self.name, self._sent)
        self._is_vector = isinstance(field.dataType, VectorUDT)

    def metric_values(
        self, metrics: Sequence[str], weight_name: str | None = None
    ) -> dict[str, HostArray]:
        """Each with one row."""
        is_plain = self._is_vector and weight_name is None and self._device.lower() == "auto"
        in_jvm = is_plain and classic.is_classic(self._frame)
        in_jvm = in_jvm and not reads_directly(self._rows, _WORTH_READING_BYTES)
        values = summarize_in_jvm(self._frame, self.name, metrics) if in_jvm else None
        return values or metric_values(self._summary(weight_name))

    def _summary(self, weight_name: str | None) -> HostArray:
        rows = self._weighted(weight_name, [])
        total = aggregate(rows, Summarizing(self.name, weight_name), self._device)
        if total is None:
            raise no_rows(self.name, " of positive weight" if weight_name else "")
        return total["summary"]

    def metrics(self, metrics: Sequence[str], weight_name: str | None) -> DataFrame:
        values = self.metric_values(metrics, weight_name)
        table = pa.table({name: to_arrow(values[name]) for name in metrics})
        frame = compat.local_frame(self._frame.sparkSession, table)
        return frame.select(
            *(m if m == "count" else array_to_vector(frame[m]).alias(m) for m in metrics)
        )

    def metrics_by_group(
        self, metrics: Sequence[str], weight_name: str | None, key_names: Sequence[str]
    ) -> DataFrame:
        keys = bridge.find_fields(self._frame, key_names, "groupBy")
        for key in keys:
            if not isinstance(key.dataType, types.AtomicType):
                raise bridge.wrong_type(key, "groupBy", "a plain value, such as a string or number")
            if key.name.lower() in map(str.lower, metrics):
                raise InputError(f"Column '{key.name}' (groupBy) is named as a metric. Rename it.")
        sent = self._weighted(weight_name, keys).sent()
        rows, unpack = sent.frame.select(*sent.packed), sent.unpack
        inner = rows.schema.fields[-len(keys) :]
        summarizing = Summarizing(self.name, weight_name)

        def by_group(device: Device, batches: Batches) -> Iterator[pa.RecordBatch]:
            return summarizing.by_group(ReductionKernels.on(device), unpack(batches))

        task = on_device(self._device, summarizing.trials(), by_group)
        results = [
            types.StructField(name, types.LongType() if name == "count" else VectorUDT())
            for name in metrics
        ]
        summary = types.StructField("summary", types.ArrayType(types.DoubleType()))

        def summarize(rows: DataFrame) -> DataFrame:
            return rows.mapInArrow(task, types.StructType([*inner, summary]))

        return (
            apply_bounded(summarize, rows, declared_width(self._frame))
            .groupBy(*(key.name for key in inner))
            .agg(functions.collect_list("summary").alias("summary"))
            .mapInArrow(
                partial(summarizing.finish_groups, metrics),
                types.StructType([*inner, *results]),
            )
            .toDF(*(key.name for key in keys), *metrics)
        )

    def covariance(self) -> HostArray:
        covarying = Covarying(self.name)
        return covarying.finish(aggregate(self._rows, covarying, self._device, large=True))

    def rank_covariance(self) -> HostArray:
        covarying = Covarying(self.name)

        def covary(kernels: ReductionKernels, tiles: Keyed) -> Keyed:
            return one_total(covarying, covarying.of_matrices(kernels, ranks.join_tiles(tiles)))

        def total(source: RowSource) -> Partial | None:
            trials, cut = [sorting_trial, *covarying.trials()], partial(ranks.cut_tiles, self.name)
            tiles = Exchange.start(source, self._device, trials, cut)
            n_tasks = tiles.count_receivers()
            ranked = tiles.then(partial(ranks.rank_tiles, self.name), min(n_tasks, COLUMN_GROUPS))
            return ranked.then(covary, n_tasks).total(covarying, large=True)

        return covarying.finish(over_rows(self._rows, total))

    def quantiles(self, probabilities: Sequence[float], relative_error: float) -> HostArray:
        quantiles = Quantiles(self.name, tuple(probabilities), relative_error)

        def answer(source: RowSource) -> list[Partial]:
            sketches = start_anywhere(source, self._device, sorting_trial, quantiles.sketch)
            n_tasks = min(sketches.count_receivers(), COLUMN_GROUPS)
            return sketches.then(quantiles.answer, n_tasks).collect()

        if not (answers := over_rows(self._rows, answer)):
            raise no_rows(self.name)
        return np.concatenate([answer["quantiles"] for answer in answers], axis=1)

    def _weighted(self, weight_name: str | None, keys: list[types.StructField]) -> Selection:
        frame = self._frame
        others = [bridge.column(key.name).alias(f"key{i}") for i, key in enumerate(keys)]
        if weight_name is not None:
            weight = inputs.number_column(frame, weight_name, "weightCol")
            frame, others = frame.where(weight != 0), [weight.alias("weight"), *others]
        return Selection.of_column(frame, self.name, self._sent, *others)


def matrix_frame(spark: SparkSession, name: str, symmetric: HostArray) -> DataFrame:
    """One row, with a dense matrix."""
    size, schema = len(symmetric), types.StructType([types.StructField(name, MatrixUDT(), False)])
    cell = {"type": 1, "numRows": size, "numCols": size, "values": symmetric.ravel()}
    cells = pa.array([cell | {"isTransposed": False}], to_arrow_type(MatrixUDT()))
    batch = pa.record_batch([cells], [name])
    # createDataFrame takes no matrix from Arrow, and would pickle the values one by one.
    give = within_plan_limit(spark, lambda one_row: (batch for _ in one_row))
    # Spark kills a Python worker that leaves input unread, or whose output `first` cuts short,
    # and a new one takes seconds to start. The shuffle reads the output to its end.
    return spark.range(0, 1, 1, 1).mapInArrow(give, schema).repartition(1)


def no_rows(name: str, which: str = "") -> InputError:
    return InputError(f"Column '{name}' has no rows{which}. At least one is needed.")
