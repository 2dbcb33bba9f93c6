"""The base of every estimator that trains on a group of workers. See docs/architecture.md."""

import json
import threading
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from pyspark.ml import Estimator, Model
from pyspark.ml.classification import Classifier
from pyspark.ml.param import Param
from pyspark.ml.param.shared import (
    HasCheckpointInterval,
    HasFeaturesCol,
    HasLabelCol,
    HasPredictionCol,
    HasWeightCol,
)
from pyspark.sql import Column, DataFrame, SparkSession

from sparkml_gpu.devices.selection import Trials
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.columns import inputs
from sparkml_gpu.spark.columns.results import Scoring
from sparkml_gpu.spark.columns.selections import Selection
from sparkml_gpu.spark.run import fitting
from sparkml_gpu.spark.run.row_sources import RowSource, over_rows
from sparkml_gpu.spark.run.worker_groups import run_group
from sparkml_gpu.spark.stages.params import HasDevice, StageParams, declared, getter, setter
from sparkml_gpu.spark.stages.persistence import Persistent
from sparkml_gpu.training import params
from sparkml_gpu.training.checkpoints import Checkpointing
from sparkml_gpu.training.features import OFFSET_FIELD, Features
from sparkml_gpu.training.intake import Columns
from sparkml_gpu.versions import Self

T = TypeVar("T")


class GroupParams(HasDevice, HasFeaturesCol, HasWeightCol):
    """What a group estimator and its model both have."""

    featuresCols = declared(params.FEATURES_COLS)
    categoricalCols = declared(params.CATEGORICAL_COLS)
    numWorkers = declared(params.NUM_WORKERS)
    minWorkers = declared(params.MIN_WORKERS)
    getFeaturesCols = getter(featuresCols)
    setFeaturesCols = setter(featuresCols)
    getCategoricalCols = getter(categoricalCols)
    setCategoricalCols = setter(categoricalCols)
    setFeaturesCol = setter(HasFeaturesCol.featuresCol)
    getNumWorkers = getter(numWorkers)
    getMinWorkers = getter(minWorkers)

    def _setting(self, name: str) -> Any:
        """None also for a Param that this kind of stage lacks."""
        return self._optional(self.getParam(name)) if self.hasParam(name) else None

    def _values(self) -> dict[str, Any]:
        return {param.name: value for param, value in self.extractParamMap().items()}

    def _raw_names(self) -> list[str] | None:
        """featuresCols, or None if the features are in one column."""
        names: list[str] | None = self._setting("featuresCols")
        if self.isSet(self.featuresCol) and not self.isSet(self.featuresCols):
            names = None  # an imported model's own are only a default
        if names is None and self._setting("categoricalCols"):
            raise InputError(
                "categoricalCols needs featuresCols. In a vector, mark categories with "
                "StringIndexer or VectorIndexer."
            )
        if names is not None and self.isSet(self.featuresCol):
            raise InputError("Both featuresCol and featuresCols are set. Set only one of them.")
        return names

    def _feature_columns(self, frame: DataFrame) -> tuple[Features, list[Column]]:
        """With the offset, if there is one."""
        if (names := self._raw_names()) is None:
            features, packed = inputs.vector_features(frame, self.getFeaturesCol())
        else:
            categorical = self._setting("categoricalCols") or []
            features, packed = inputs.raw_features(frame, names, categorical, self._trained())
        if offset := self._setting("offsetCol"):
            packed.append(inputs.number_column(frame, offset, "offsetCol").alias(OFFSET_FIELD))
        return features, packed

    def _trained(self) -> Features | None:
        """What a model's features were."""
        return None


class PredictorParams(GroupParams, HasLabelCol, HasFeaturesCol, HasPredictionCol, HasWeightCol):
    """With a label. This order of bases is the one that pyspark's classifiers can mix with."""


class CheckpointParams(StageParams, HasCheckpointInterval):
    checkpointDir = declared(params.CHECKPOINT_DIR)
    getCheckpointDir = getter(checkpointDir)


class GroupModel(Model, GroupParams, Persistent):
    """It adds `_transform`, and the `_…_data` methods of `Persistent`."""

    # Of its own fit.
    secondsByPhase: Mapping[str, float] = {}
    rowSource: str | None = None

    def _scoring(self, dataset: DataFrame) -> Scoring | None:
        """What tasks compute for `transform`. Tuning runs that of many models in one pass."""
        return None

    def _give_summary(self, stock: Model) -> None:
        """Gives the result of `to_mllib()` its training summary, on classic Spark."""


M = TypeVar("M", bound=GroupModel)


class GroupEstimator(Estimator[M], GroupParams, Persistent):
    """It reads a label, validation marks or an offset if the stage has a Param for them.

    The labels are classes if the stage is also one of pyspark's classifiers.
    """

    _model_class: ClassVar[type[Any]]
    _train: fitting.Train  # a staticmethod, as is the next
    _trials: Callable[[Columns, Sequence[Any]], Trials]  # for device="auto"
    _is_exact: ClassVar[bool] = False  # whatever the number of workers
    # Besides the names of columns, the Params on which the maps of one fit must agree.
    _shared_by_a_grid: ClassVar[tuple[str, ...]] = (
        *("device", "numWorkers", "minWorkers", "checkpointDir", "checkpointInterval"),
    )

    setNumWorkers = setter(GroupParams.numWorkers)
    setMinWorkers = setter(GroupParams.minWorkers)
    setWeightCol = setter(HasWeightCol.weightCol)

    def __init__(self, **params: Any) -> None:
        """Takes any of the Params by keyword; `explainParams()` lists them."""
        super().__init__()
        self._set_keywords(params)

    @abstractmethod
    def _settings(self, columns: Columns, spark: SparkSession) -> Any:
        """What `_train` needs of the Params."""

    def _kept_together(self) -> str | None:
        """A column whose equal values must meet on one worker."""
        return None

    def _fit(self, dataset: DataFrame) -> M:
        return self._fit_together(dataset, [self])[0]

    def fitMultiple(
        self, dataset: DataFrame, paramMaps: Sequence[dict[Param[Any], Any]]
    ) -> Iterator[tuple[int, M]]:
        """Moves the rows once for all maps that agree on the columns, device and workers.

        The iterator is thread-safe, and the first `next` fits the whole grid.
        """
        variants = [self.copy(extra) for extra in paramMaps]

        def fit_all() -> Iterator[tuple[int, M]]:
            alike = defaultdict(list)
            for index, variant in enumerate(variants):
                shared = {
                    name: getattr(value, "fingerprint", value)
                    for name, value in sorted(variant._values().items())
                    if name.endswith(("Col", "Cols")) or name in self._shared_by_a_grid
                }
                alike[repr(shared)].append(index)
            for indices in alike.values():
                models = self._fit_together(dataset, [variants[index] for index in indices])
                yield from zip(indices, models, strict=True)

        return _Shared(fit_all())

    @classmethod
    def _fit_together(cls, dataset: DataFrame, variants: Sequence[Self]) -> list[M]:
        first, spark = variants[0], dataset.sparkSession
        columns, packed = first._training_columns(dataset)
        grid = [variant._settings(columns, spark) for variant in variants]
        device, checkpointing = first.getDevice().lower(), Checkpointing.of(first._values())
        trials = first._trials(columns, grid)
        work = partial(fitting.work, first._train, columns, grid, checkpointing, device, trials)
        sizes = first._setting("numWorkers"), first.getMinWorkers()

        def run(source: RowSource) -> tuple[str, list[bytes]]:
            results = run_group(spark, source, work, *sizes, device, cls._is_exact)
            return source.description, results

        rows = Selection.of_features(dataset, columns.features, packed)
        way, (*results, seconds) = over_rows(rows, run, columns.features.count, bool(columns.key))
        models = [
            variant._model(data, dataset) for variant, data in zip(variants, results, strict=True)
        ]
        for model in models:
            model.rowSource, model.secondsByPhase = way, json.loads(seconds)
        return models

    def _training_columns(self, dataset: DataFrame) -> tuple[Columns, list[Column]]:
        features, packed = self._feature_columns(dataset)
        wanted = Columns(
            features,
            isinstance(self, Classifier),
            self._values().get("labelCol"),
            weight=self._setting("weightCol"),
            validation=self._setting("validationIndicatorCol"),
            offset=self._setting("offsetCol"),
            key=self._kept_together(),
            positive_label=self._setting("positiveLabel"),
        )
        columns, targets = inputs.training_columns(dataset, wanted)
        return columns, [*packed, *targets]

    def _model(self, data: bytes, dataset: DataFrame) -> M:
        model: M = self._model_class()
        model._load_data(data)
        model._resetUid(self.uid)
        return self._copyValues(model)


class _Shared(Iterator[T]):
    """An iterator for several threads. If it fails, it fails in the same way for each."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items, self._lock = items, threading.Lock()
        self._failure: Exception | None = None

    def __next__(self) -> T:
        with self._lock:
            if self._failure:
                raise self._failure
            try:
                return next(self._items)
            except Exception as error:
                self._failure = error
                raise
