"""What `BoostedTreesClassifier` and `BoostedTreesRegressor` share."""

import os
from dataclasses import replace

from pyspark.ml.util import MLWriter
from pyspark.sql import Column, DataFrame

from sparkml_gpu.devices.tree_data import MAX_DEPTH
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark import bridge, tree_columns
from sparkml_gpu.spark.boosted_params import BoostedParams, BoostedSetters
from sparkml_gpu.spark.params import Declared, getter, setter
from sparkml_gpu.spark.tree_estimators import M, TreeEstimator
from sparkml_gpu.spark.tree_exports import FromXGBoost
from sparkml_gpu.spark.tree_models import TreeModel
from sparkml_gpu.trees.boosting import BoostingSettings
from sparkml_gpu.trees.features import Features
from sparkml_gpu.trees.intake import Columns
from sparkml_gpu.trees.model import Ensemble
from sparkml_gpu.trees.model_methods import ModelMethods
from sparkml_gpu.trees.storage import dump_ensemble


class BoostedEstimator(TreeEstimator[M], BoostedSetters):
    initialModel = Declared(
        "initialModel",
        "A boosted model, or the path of a saved one, to continue for maxIter more rounds.",
        lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value,
        valid=lambda value: isinstance(value, str | ModelMethods),
        expected="a boosted model, or the path of a saved one",
    )
    getInitialModel = getter(initialModel)
    setInitialModel = setter(initialModel)

    _initial_as_data: bytes | None = None  # only in the copy that `write` saves

    def write(self) -> MLWriter:
        """A model cannot go in the metadata, so it is saved as the estimator's data."""
        initial = self._optional(self.initialModel)
        if not isinstance(initial, ModelMethods):
            return super().write()
        bare = self.copy()
        bare.clear(bare.initialModel)
        bare._initial_as_data = dump_ensemble(initial._ensemble)
        return bare.write()

    def _dump_data(self) -> bytes | None:
        return self._initial_as_data

    def _load_data(self, data: bytes) -> None:
        initial = self._model_class()
        initial._load_data(data)
        initial._check_data()
        self.setInitialModel(initial)

    def _engine_settings(self) -> BoostingSettings:
        strategy = self.getFeatureSubsetStrategy().lower().replace("auto", "all")
        settings = self._settings(BoostingSettings, feature_subset_strategy=strategy)
        if not self._optional(self.validationIndicatorCol) and (asked := settings.validation_param):
            raise InputError(
                f"{asked} is {self.getOrDefault(asked)}, but there are no validation rows. Set "
                "validationIndicatorCol to a boolean column that marks them."
            )
        if settings.max_leaves and not self.isSet(self.maxDepth):
            return replace(settings, max_depth=MAX_DEPTH)
        return settings

    def _checked_settings(self, dataset: DataFrame) -> BoostingSettings:
        settings = super()._checked_settings(dataset)
        assert isinstance(settings, BoostingSettings)
        given = self._optional(self.monotoneConstraints) or []
        if isinstance(given, list):
            return replace(settings, monotone_constraints=tuple(enumerate(given)))
        features = self._feature_columns(dataset)[0]
        pairs = ((_position(features, name), direction) for name, direction in given.items())
        return replace(settings, monotone_constraints=tuple(pairs))

    def _training_columns(self, dataset: DataFrame) -> tuple[Columns, list[Column]]:
        columns, packed = super()._training_columns(dataset)
        initial = self._optional(self.initialModel)
        if isinstance(initial, str):
            initial = self._model_class.load(initial)
        if initial is not None:
            _require_continuable(initial._ensemble, columns)
            columns = replace(columns, initial=initial._ensemble)
        return columns, packed


def _position(features: Features, name: str) -> int:
    """In any letter case, as Spark finds columns."""
    for spelling in (str, str.lower):
        for position, known in features.names.items():
            if spelling(known) == spelling(name):
                return position
    raise InputError(
        f"monotoneConstraints names '{name}', which is no feature of {features.column}. Use a name "
        "from featuresCols or the vector's metadata, or a position."
    )


def _require_continuable(initial: Ensemble, columns: Columns) -> None:
    if initial.algorithm != "boosted" or bool(initial.n_classes) != columns.classify:
        kind = "Classification" if columns.classify else "Regression"
        raise InputError(f"initialModel must be a BoostedTrees{kind}Model, and is another kind.")
    if (initial.class_names is not None) != columns.text_labels:
        then = "numbers" if columns.text_labels else "strings"
        raise InputError(f"Column '{columns.label}' had {then} for initialModel. Cast it to those.")
    old, new = initial.features, columns.features
    tree_columns.require_same_features(initial, new)
    for feature in range(len(new.types)):
        name = new.name(feature)
        if name != old.name(feature) and name in old.names.values():
            raise InputError(
                f"featuresCols has '{name}' where initialModel had '{old.name(feature)}'. Give "
                "them in the order of its featureNames."
            )


class BoostedModel(TreeModel, FromXGBoost, BoostedParams):
    @property
    def getNumTrees(self) -> int:
        """With more than two classes, a round adds one tree for each."""
        return len(self._ensemble.trees)

    @property
    def trainingLoss(self) -> list[float]:
        """The weighted mean loss after each round that this model's own fit ran."""
        return list(self._ensemble.history.training)

    @property
    def validationLoss(self) -> list[float]:
        """As `trainingLoss`; empty if there were no validation rows."""
        return list(self._ensemble.history.validation)

    @property
    def validationScores(self) -> list[float]:
        """The validationMetric after each round."""
        history = self._ensemble.history
        return list(history.metric or history.validation)

    @property
    def bestIteration(self) -> int | None:
        """With earlyStoppingRounds, the last round kept, from 0 and with those of initialModel."""
        model = self._ensemble
        return None if model.history.best_round is None else len(model.trees) // len(model.base) - 1


def with_indexed_label(frame: DataFrame, label: str, name: str, classes: list[str]) -> DataFrame:
    """A label that training never saw gets the next number, so it counts as a wrong prediction."""
    if label.lower() not in map(str.lower, frame.columns):
        return frame  # rows to be scored need no label
    field = bridge.find_field(frame, label, "labelCol")
    bridge.require_new_columns(frame, [name])
    return frame.select("*", tree_columns.class_numbers(field, classes, len(classes)).alias(name))
