"""The estimator and the model of the neighbour search."""

import math
import posixpath
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pyspark.ml import Estimator, Model
from pyspark.ml.param import TypeConverters
from pyspark.ml.param.shared import HasInputCol, HasOutputCol
from pyspark.ml.util import MLReader, MLWriter
from pyspark.sql import DataFrame, functions, types
from pyspark.sql.pandas.types import from_arrow_type

from sparkml_gpu.arrays.bundles import pack_bundle, unpack_bundle
from sparkml_gpu.arrays.columns import different_sizes
from sparkml_gpu.devices.neighbor_kernels import METRICS
from sparkml_gpu.errors import InputError
from sparkml_gpu.nearest import tasks
from sparkml_gpu.nearest.index import Search, trial
from sparkml_gpu.spark import bridge
from sparkml_gpu.spark.compat import batch_udf
from sparkml_gpu.spark.neighbor_join import join_neighbors, neighbors_type, point_column
from sparkml_gpu.spark.params import Declared, HasDevice, choice, getter, setter, whole_number
from sparkml_gpu.spark.persistence import Persistent
from sparkml_gpu.spark.tasks import task_device


class _SearchParams(HasDevice, HasInputCol, HasOutputCol):
    k = whole_number("k", "The number of neighbours of each row.", 5, low=1)
    metric = choice("metric", "The distance.", "euclidean", METRICS)
    getK, setK = getter(k), setter(k)
    getMetric, setMetric = getter(metric), setter(metric)
    setInputCol = setter(HasInputCol.inputCol)
    setOutputCol = setter(HasOutputCol.outputCol)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(inputCol="features", outputCol="neighbors")

    def setParams(self, **params: Any) -> Self:
        return self._set_keywords(params)


class NeighborsModelStage(_SearchParams, Model, Persistent):
    # `n_shards`, and if that is 1 the items' `id` and `point`. Else Spark holds them, in `_items`.
    _bundle: bytes
    _items: DataFrame | None = None

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return _Reader(cls)

    def _dump_data(self) -> bytes:
        return self._bundle

    def _load_data(self, data: bytes) -> None:
        self._bundle = data

    @property
    def numShards(self) -> int:
        """Into how many parts the items are cut. With one, `transform` needs no shuffle."""
        return int(unpack_bundle(self._bundle)["n_shards"][0].as_py())

    def _transform(self, dataset: DataFrame) -> DataFrame:
        field = bridge.find_field(dataset, self.getInputCol(), "inputCol")
        output = self.getOutputCol()
        bridge.require_new_columns(dataset, [output])
        search = Search(self.getK(), self.getMetric().lower(), field.name)
        if self._items is not None:
            items, shards = self._items, self.numShards
            return join_neighbors(dataset, field, output, items, shards, search, self.getDevice())
        result_type = neighbors_type(from_arrow_type(unpack_bundle(self._bundle)["id"].type))
        task = partial(_search_all, self._bundle, search, self.getDevice())
        queries = bridge.matrix_column(field, "inputCol").alias("point")
        return dataset.withColumn(output, batch_udf(dataset, task, result_type, [queries]))


class NeighborsStage(_SearchParams, Estimator[Any], Persistent):
    idCol = Declared(
        "idCol", "The column of the items' ids: integers or strings.", TypeConverters.toString, "id"
    )
    maxShardSizeInMB = Declared(
        "maxShardSizeInMB",
        "How much of the items a task searches at a time. If all fit, the model holds them.",
        TypeConverters.toFloat,
        64.0,
        valid=lambda size: 0 < size <= 1024,
        expected="above 0 and at most 1024",
    )
    getIdCol, setIdCol = getter(idCol), setter(idCol)
    getMaxShardSizeInMB = getter(maxShardSizeInMB)
    setMaxShardSizeInMB = setter(maxShardSizeInMB)

    _model_class: ClassVar[type[NeighborsModelStage]]

    def __init__(
        self,
        k: int | None = None,
        metric: str | None = None,
        inputCol: str | None = None,
        idCol: str | None = None,
        outputCol: str | None = None,
        **params: Any,
    ) -> None:
        super().__init__()
        columns = {"inputCol": inputCol, "idCol": idCol, "outputCol": outputCol}
        self.setParams(k=k, metric=metric, **columns, **params)

    def _fit(self, dataset: DataFrame) -> NeighborsModelStage:
        field = bridge.find_field(dataset, self.getInputCol(), "inputCol")
        id_field = bridge.find_field(dataset, self.getIdCol(), "idCol")
        ids = bridge.column(id_field.name)
        if isinstance(id_field.dataType, types.StringType):
            ids = ids.cast("string")  # without a collation, so that Spark and Arrow sort alike
        elif not isinstance(id_field.dataType, types.IntegralType):
            raise bridge.wrong_type(id_field, "idCol", "an integer or a string")
        items = dataset.select(ids.alias("id"), point_column(field).alias("point"))
        n_rows, n_bytes = _survey(items, field.name, id_field.name)
        n_shards = min(n_rows, math.ceil(n_bytes / (self.getMaxShardSizeInMB() * 2**20)))

        model = self._copyValues(self._model_class())
        held = {}
        if n_shards == 1:
            packed = items.mapInArrow(tasks.pack_items, "bundle binary").collect()
            parts = [unpack_bundle(bytes(row.bundle)) for row in packed]
            held = {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}
        else:
            model._items = items
        model._bundle = pack_bundle({"n_shards": np.array([n_shards]), **held})
        return model


def _survey(items: DataFrame, name: str, id_name: str) -> tuple[int, int]:
    """The number and the size of the items, once they have passed every check."""
    columns = "rows long, width long, bytes long, error string"
    batches = items.mapInArrow(partial(tasks.survey, name, id_name), columns)
    [(n_rows, n_bytes, narrowest, widest, error)] = batches.agg(
        *map(functions.sum, ("rows", "bytes")),
        functions.min("width"),
        *map(functions.max, ("width", "error")),
    ).collect()
    if error:
        raise InputError(error)
    if not n_rows:
        raise InputError("There are no items to search. Call fit with at least one row.")
    if narrowest != widest:
        raise different_sizes(name, narrowest, widest)
    return n_rows, n_bytes


def _search_all(
    bundle: bytes, search: Search, requested: str, batches: Iterator[pa.StructArray]
) -> Iterator[pa.Array]:
    with task_device(requested, trial) as (device, _):
        yield from tasks.search_all(bundle, search, (b.field("point") for b in batches), device)


class _Writer(MLWriter):
    def __init__(self, model: NeighborsModelStage) -> None:
        super().__init__()
        self._model = model

    def saveImpl(self, path: str) -> None:
        if self._model._items is not None:
            self._model._items.write.parquet(posixpath.join(path, "items"))
        Persistent.write(self._model).session(self.sparkSession).saveImpl(path)


class _Reader(MLReader[Any]):
    def __init__(self, model_class: type[NeighborsModelStage]) -> None:
        super().__init__()
        self._class = model_class

    def load(self, path: str) -> NeighborsModelStage:
        reader = super(NeighborsModelStage, self._class).read()
        model = reader.session(self.sparkSession).load(path)
        if model.numShards > 1:
            model._items = self.sparkSession.read.parquet(posixpath.join(path, "items"))
        return model
