"""What all tree estimators share."""

from typing import ClassVar, TypeVar

from pyspark.sql import SparkSession

from sparkml_gpu.spark.run.group_tasks import setting
from sparkml_gpu.spark.stages.group import GroupEstimator
from sparkml_gpu.spark.stages.trees.models import TreeModel
from sparkml_gpu.spark.stages.trees.params import TreeSetters
from sparkml_gpu.training.intake import Columns
from sparkml_gpu.trees import plans
from sparkml_gpu.trees.fitting import Settings, fit_and_dump
from sparkml_gpu.trees.trials import fit_trials

M = TypeVar("M", bound=TreeModel)


class TreeEstimator(GroupEstimator[M], TreeSetters):
    _algorithm: ClassVar[str]
    _train = staticmethod(fit_and_dump)
    _trials = staticmethod(fit_trials)
    _is_exact = True
    _shared_by_a_grid = (*GroupEstimator._shared_by_a_grid, "initialModel", "positiveLabel")

    def _engine_settings(self) -> Settings:
        given = [param.name for param in self.params if self.isSet(param)]
        return plans.engine_settings(self._algorithm, self._values(), given)

    def _settings(self, columns: Columns, spark: SparkSession) -> Settings:
        memory = int(setting(spark, "workerMemoryInMB"))
        return plans.on_features(self._engine_settings(), self._values(), columns.features, memory)
