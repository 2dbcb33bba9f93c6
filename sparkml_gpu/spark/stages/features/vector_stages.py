"""What the stages that turn one vector column into another share."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, TypeVar

import pyarrow as pa
from pyspark.ml import Estimator, Model, Transformer
from pyspark.ml.linalg import DenseVector, VectorUDT
from pyspark.ml.param.shared import HasInputCol, HasOutputCol
from pyspark.sql import DataFrame
from pyspark.sql.types import StructField

from sparkml_gpu.devices.base import Device, HostArray
from sparkml_gpu.devices.reduction_kernels import ReductionKernels
from sparkml_gpu.reductions.fitted_maps import FittedMap
from sparkml_gpu.reductions.partials import Partial, pack, unpack
from sparkml_gpu.reductions.scaling import VectorMap
from sparkml_gpu.spark.columns import bridge, checks, twins
from sparkml_gpu.spark.columns.results import Result, named
from sparkml_gpu.spark.run.tasks import on_device
from sparkml_gpu.spark.session.compat import with_batch_column
from sparkml_gpu.spark.session.jvm_calls import (
    FUNCTION,
    VECTOR,
    as_column,
    as_object,
    call,
    constant,
)
from sparkml_gpu.spark.stages.params import HasDevice, setter
from sparkml_gpu.spark.stages.persistence import Persistent
from sparkml_gpu.spark.stages.statistics.vectors import VectorColumn

_log = logging.getLogger(__name__)


class VectorParams(HasDevice, HasInputCol, HasOutputCol, Persistent):
    setInputCol = setter(HasInputCol.inputCol)
    setOutputCol = setter(HasOutputCol.outputCol)

    def _values(self) -> dict[str, Any]:
        return {param.name: value for param, value in self.extractParamMap().items()}


class KeywordStage(VectorParams):
    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)


class VectorTransformer(VectorParams, Transformer):
    _kind: ClassVar[FittedMap]
    _fitted: Partial

    def _vector_map(self) -> VectorMap:
        return self._kind.make(self._fitted if self._kind.axes else {}, self._values())

    def _stays_in_jvm(self) -> bool:
        """Whether MLlib's function is faster than a trip to Python."""
        return True

    @abstractmethod
    def _jvm_function(self) -> Any:
        """MLlib's, with the same result."""

    def _input_width(self) -> int:
        """0 if rows may have any."""
        return 0

    def _transform(self, dataset: DataFrame) -> DataFrame:
        field = bridge.find_field(dataset, self._required(self.inputCol), "inputCol")
        output = self.getOutputCol()
        vector_map = self._vector_map()
        # As from MLlib's stages: VectorAssembler needs the size of a column that it cannot read.
        size = vector_map.size or field.metadata.get("ml_attr", {}).get("num_attrs")
        attribute = {"num_attrs": size} if size else {}
        if twins.may_stay_in_jvm(dataset, field, self.getDevice()) and self._stays_in_jvm():
            _log.info("Running %s in the JVM (a trip to Python would take longer)", self.uid)
            settings = field.name, *self._values().items()
            twin = twins.kept(self, settings, partial(self._twin, field.name))
            return twins.transform(dataset, twin, [Result(output, None, attribute)])
        bridge.require_new_columns(dataset, [output])
        result = self._through_python(dataset, field, vector_map)
        return result.withColumn(
            output, named(bridge.column(output), Result(output, None, attribute))
        )

    def _twin(self, name: str) -> twins.Twin:
        function = constant(self._jvm_function(), FUNCTION)
        given = as_object(checks.of_size(name, self._input_width()))
        return twins.Twin(as_column(call(function, "apply", VECTOR, given)))

    def _through_python(
        self, dataset: DataFrame, field: StructField, vector_map: VectorMap
    ) -> DataFrame:
        name = field.name

        def apply(device: Device, batches: Iterator[pa.StructArray]) -> Iterator[pa.Array]:
            for batch in batches:
                yield from vector_map.apply(ReductionKernels.on(device), batch.field("rows"), name)

        task = on_device(self.getDevice(), vector_map.trials(), apply)
        rows = bridge.matrix_column(field, "inputCol").alias("rows")
        output = StructField(self.getOutputCol(), VectorUDT())
        return with_batch_column(dataset, output, task, [rows], self._input_width())


class VectorModel(VectorTransformer, Model):
    def _vector(self, name: str) -> DenseVector:
        return DenseVector(self._fitted[name].copy())

    def _input_width(self) -> int:
        return len(self._fitted[next(iter(self._kind.axes))])

    def _dump_data(self) -> bytes:
        return pack(self._fitted)

    def _load_data(self, data: bytes) -> None:
        self._fitted = unpack(data)

    def _check_data(self) -> None:
        self._kind.check(self._fitted)


Fitted = TypeVar("Fitted", bound=VectorModel)


class VectorEstimator(KeywordStage, Estimator[Fitted]):
    _model_class: type[Fitted]

    @abstractmethod
    def _measure(self, column: VectorColumn) -> dict[str, HostArray]: ...

    def _fit(self, dataset: DataFrame) -> Fitted:
        column = VectorColumn(dataset, self._required(self.inputCol), "inputCol", self.getDevice())
        bridge.require_new_columns(dataset, [self.getOutputCol()])
        model = self._model_class()
        model._resetUid(self.uid)
        model._fitted = self._measure(column)
        return self._copyValues(model)
