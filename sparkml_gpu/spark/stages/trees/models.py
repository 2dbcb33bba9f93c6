"""What all tree models share: transform, single predictions, and saving."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pyspark.ml.classification import ProbabilisticClassificationModel
from pyspark.ml.linalg import DenseVector, SparseVector, Vector
from pyspark.ml.regression import RegressionModel
from pyspark.sql import DataFrame, Row

from sparkml_gpu.decisions.tallies import Tally
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.tree_data import RawRows
from sparkml_gpu.spark.columns import inputs, row_functions, twins
from sparkml_gpu.spark.columns.results import Result, Scoring, with_results
from sparkml_gpu.spark.columns.selections import Selection
from sparkml_gpu.spark.run.tasks import on_device
from sparkml_gpu.spark.stages.tallies import held_out_tallies
from sparkml_gpu.spark.stages.trees import driver_scoring, jvm_scoring
from sparkml_gpu.spark.stages.trees.exports import TreeExports
from sparkml_gpu.spark.stages.trees.params import TreeClassParams
from sparkml_gpu.spark.stages.trees.unseen import unseen_report
from sparkml_gpu.training.features import Features
from sparkml_gpu.training.thresholds import predicted_classes
from sparkml_gpu.trees import plans
from sparkml_gpu.trees.display.describe import describe_trees
from sparkml_gpu.trees.model import columns, scoring
from sparkml_gpu.trees.model.deciding import Deciding
from sparkml_gpu.trees.model.ensemble import Ensemble
from sparkml_gpu.trees.model.storage import dump_ensemble, load_ensemble
from sparkml_gpu.trees.trials import scoring_trial
from sparkml_gpu.versions import Self


class Output(NamedTuple):
    """Some columns that are computed together."""

    compute: columns.Computation  # travels to the tasks
    results: list[Result]


class TreeModel(TreeExports):
    @property
    def featureTypes(self) -> list[str]:
        """The Spark types that featuresCols had in training; empty for a vector column."""
        return list(self._ensemble.features.types)

    @property
    def featureImportances(self) -> Vector:
        """Each feature's share of the gain of all splits."""
        shares = self._ensemble.importances()
        return SparseVector(
            len(shares), np.flatnonzero(shares).tolist(), shares[shares > 0].tolist()
        )

    @property
    def toDebugString(self) -> str:
        return f"{self!r}\n{describe_trees(self._ensemble)}"

    def __repr__(self) -> str:
        if not hasattr(self, "_ensemble"):
            return self.uid
        model = self._ensemble
        classes = f", numClasses={model.n_classes}" if model.n_classes else ""
        size = f"numTrees={len(model.trees)}"
        if model.family.is_one_tree:
            size = f"depth={model.trees[0].depth}, numNodes={len(model.trees[0].features)}"
        name = type(self).__name__
        return f"{name}: uid={self.uid}, {size}{classes}, numFeatures={self.numFeatures}"

    def _trained(self) -> Features:
        return self._ensemble.features

    def _outputs(self) -> list[Output]:
        """Each class adds its own to those of `super()`."""
        return []

    def _transform(self, dataset: DataFrame) -> DataFrame:
        scored = self._in_jvm(dataset) or self._with_outputs(dataset)
        if name := self._optional(self.contributionsCol):
            rows = Selection.of_features(dataset, *self._feature_columns(dataset))
            return self._with_contributions(scored, name, rows.built())
        return scored

    def _in_jvm(self, dataset: DataFrame) -> DataFrame | None:
        """The outputs, if they need no trip to a Python worker."""
        (first, *others), model = self._outputs(), self._ensemble
        if others or self._setting("offsetCol") or not jvm_scoring.suits(model):
            return None
        if not twins.are_possible(dataset, self.getDevice()):
            return None
        features, packed = self._feature_columns(dataset)
        plans.require_same_features(model, features)
        rows, thresholds = (
            Selection.of_features(dataset, features, packed),
            self._setting("thresholds"),
        )
        if scored := driver_scoring.transform(rows, model, thresholds, first.results):
            return scored
        if not row_functions.is_possible(dataset, jvm_scoring.CLASS, self.getDevice()):
            return None
        function = jvm_scoring.function(model, thresholds)
        return row_functions.transform(dataset, features, packed, function, first.results)

    def _with_outputs(self, dataset: DataFrame, outputs: Sequence[Output] = ()) -> DataFrame:
        return with_results(dataset, *self._scoring(dataset, outputs))

    def _scoring(self, dataset: DataFrame, outputs: Sequence[Output] = ()) -> Scoring:
        outputs = outputs or self._outputs()
        features, packed = self._feature_columns(dataset)
        plans.require_same_features(self._ensemble, features)
        computations, offset = [each.compute for each in outputs], self._setting("offsetCol")
        report = unseen_report(dataset.sparkSession, self._ensemble)
        score = partial(columns.of_batches, self._dump_data(), offset, computations, report)
        task = on_device(self.getDevice(), scoring_trial, score)
        results = [result for each in outputs for result in each.results]
        return Scoring(task, packed, results, self.numFeatures, features)

    def _one_row(self, value: Any) -> tuple[scoring.Scorer, RawRows]:
        scorer, features = self._cpu_scorer(), self._ensemble.features
        if features.types:
            batch = inputs.one_raw_row(features, self.getFeaturesCols(), value)
            rows = next(scorer.blocks([batch]))
        else:
            rows = scorer.upload(inputs.one_vector(value))
        named = value.asDict() if isinstance(value, Row) else value
        cells = {name: [cell] for name, cell in named.items()} if isinstance(named, dict) else None
        return scorer, rows._replace(margin_offsets=self._offsets(cells, None))

    def _margins_of(self, value: Any) -> HostArray:
        return scoring.Scorer.margins(*self._one_row(value))

    def _dump_data(self) -> bytes:
        return dump_ensemble(self._ensemble)

    def _load_data(self, data: bytes) -> None:
        self._ensemble = load_ensemble(data)


class TreeRegressionModel(TreeModel, RegressionModel[Any]):
    def predict(self, value: Any) -> float:
        """For one vector or, with featuresCols, one Row, dict or list. Runs on the driver's CPU."""
        return float(columns.predictions(*self._one_row(value))[0][0])

    def _outputs(self) -> list[Output]:
        return [Output(columns.predictions, [Result(self.getPredictionCol())]), *super()._outputs()]


class TreeClassificationModel(
    TreeModel, Deciding, TreeClassParams, ProbabilisticClassificationModel
):
    @property
    def numClasses(self) -> int:
        return self._ensemble.n_classes

    @property
    def labels(self) -> list[str]:
        """The text of each class, by its number: sorted string labels, or "0", "1" and so on."""
        return self._ensemble.labels

    @property
    def labelType(self) -> str:
        """The type that the label had in training, and that predictedLabelCol has."""
        return self._ensemble.label_type

    def predict(self, value: Any) -> float:
        """For one vector or, with featuresCols, one Row, dict or list. Runs on the driver's CPU."""
        chances = scoring.probabilities(self._ensemble, self._margins_of(value))
        return float(predicted_classes(chances, self._checked_thresholds(self.numClasses))[0])

    def predictRaw(self, value: Any) -> Vector:
        return DenseVector(scoring.raw_predictions(self._ensemble, self._margins_of(value))[0])

    def predictProbability(self, value: Any) -> Vector:
        return DenseVector(scoring.probabilities(self._ensemble, self._margins_of(value))[0])

    def _outputs(self) -> list[Output]:
        size = self.numClasses
        results = [
            Result(self.getRawPredictionCol(), size),
            Result(self.getProbabilityCol(), size),
            Result(self.getPredictionCol(), None, {"type": "nominal", "num_vals": size}),
            Result(self._optional(self.predictedLabelCol) or ""),  # a number, until `_transform`
        ]
        compute = partial(columns.class_scores, self._checked_thresholds(size))
        return [Output(compute, results), *super()._outputs()]

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self._with_labels(super()._transform(dataset), self.labels, self.labelType)

    def _changed(self, model: Ensemble, **params: Any) -> Self:
        changed = self.copy()._set(**params)
        changed._ensemble, changed.decision = model, None
        return changed

    def _tallies(self, X: Any, y: Any, weight: Any) -> list[Tally]:
        if not hasattr(type(X), "sparkSession"):
            return super()._tallies(X, y, weight)
        name, are_names = f"{self.uid}_probability", bool(self._ensemble.class_names)
        scored = self._with_outputs(
            X, [Output(columns.probabilities, [Result(name, self.numClasses)])]
        )
        return held_out_tallies(scored, name, y, weight, self.labels, are_names)
