"""The driver's side of fitting trees, and the task that it sends out."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import pyarrow as pa
from pyspark import TaskContext
from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from sparkml_gpu.collective.coordinator import Report
from sparkml_gpu.collective.group import Group
from sparkml_gpu.spark import tree_columns
from sparkml_gpu.spark.persistence import Persistent
from sparkml_gpu.spark.tasks import scratch_folder, task_device
from sparkml_gpu.spark.tree_models import TreeModel, TreeStage
from sparkml_gpu.spark.tree_params import ClassParams, RoundParams, TreeSetters
from sparkml_gpu.spark.worker_groups import run_group
from sparkml_gpu.trees.boosting import BoostingSettings
from sparkml_gpu.trees.fitting import fit
from sparkml_gpu.trees.intake import Columns
from sparkml_gpu.trees.storage import dump_ensemble
from sparkml_gpu.trees.trials import training_trial
from sparkml_gpu.trees.worker import Worker, kernels_for

M = TypeVar("M", bound=TreeModel)


class TreeEstimator(Estimator[M], TreeSetters, TreeStage, Persistent):
    _model_class: ClassVar[type[Any]]

    def __init__(self, **params: Any) -> None:
        """Takes any of the Params by keyword; `explainParams()` lists them."""
        super().__init__()
        self._set_keywords(params)

    def setParams(self, **params: Any) -> Self:
        return self._set_keywords(params)

    @abstractmethod
    def _engine_settings(self) -> BoostingSettings: ...

    def _fit(self, dataset: DataFrame) -> M:
        settings = self._engine_settings()
        if isinstance(self, ClassParams):
            self._checked_thresholds()
        features, packed = self._feature_columns(dataset)
        columns, targets = tree_columns.training_columns(
            dataset,
            features,
            classify=isinstance(self, ClassParams),
            label=self.getLabelCol(),
            weight=self._optional(self.weightCol),
            validation=self._optional(self.validationIndicatorCol)
            if isinstance(self, RoundParams)
            else None,
        )
        device = self.getDevice().lower()
        work = partial(_train, columns, settings, device)
        (data,) = run_group(
            dataset.select(*packed, *targets), work, self._optional(self.numWorkers), device
        )
        model: M = self._model_class()
        model._load_data(data)
        model._resetUid(self.uid)
        return self._copyValues(model)


def _train(
    columns: Columns,
    settings: BoostingSettings,
    requested_device: str,
    batches: Iterable[pa.RecordBatch],
    group: Group,
    report: Report,
) -> Iterator[bytes]:
    context = TaskContext.get()
    assert context is not None
    with task_device(requested_device, training_trial) as (device, choice):
        worker = Worker(kernels_for(device), group, scratch_folder=scratch_folder())
        if group.rank == 0:
            worker.report = report
        worker.report(f"Workers: {group.size}. Threads each: {context.cpus()}. Device: {choice}")
        model = fit(batches, columns, settings, worker)
    phases = ", ".join(f"{name} {seconds:.2f}" for name, seconds in worker.seconds.items())
    worker.report(f"Seconds by phase: {phases}")
    if group.rank == 0:
        yield dump_ensemble(model)
