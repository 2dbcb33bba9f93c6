"""What all tree models share: transform, single predictions, and saving."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml import Model
from pyspark.ml.classification import ProbabilisticClassificationModel
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseVector, SparseVector, Vector
from pyspark.ml.regression import RegressionModel
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import ArrayType, DoubleType

from sparkml_gpu.arrays.columns import write_lists
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark import bridge, tree_columns
from sparkml_gpu.spark.compat import batch_udf
from sparkml_gpu.spark.persistence import Persistent
from sparkml_gpu.spark.tasks import task_device
from sparkml_gpu.spark.tree_params import ClassParams, TreeParams
from sparkml_gpu.trees import scoring
from sparkml_gpu.trees.describe import describe_trees
from sparkml_gpu.trees.features import Features
from sparkml_gpu.trees.model import Ensemble
from sparkml_gpu.trees.storage import dump_ensemble, load_ensemble
from sparkml_gpu.trees.trials import scoring_trial

# Turns a block's margins into the numbers that go back to Spark, (rows, width).
Finish = Callable[[Ensemble, HostArray], HostArray]


class TreeStage(TreeParams):
    def _feature_columns(self, frame: DataFrame) -> tuple[Features, list[Column]]:
        names = self._optional(self.featuresCols)
        if names is None:
            return tree_columns.vector_features(frame, self.getFeaturesCol())
        if self.isSet(self.featuresCol):
            raise InputError("Both featuresCol and featuresCols are set. Set only one of them.")
        return tree_columns.raw_features(frame, names)


class TreeModel(Model, TreeStage, Persistent):
    _ensemble: Ensemble
    _scorer: scoring.Scorer | None = None  # for single predictions, from the first one on

    @property
    def fingerprint(self) -> str:
        """A hash of the trees: equal for the same rows, Params and seed, however they were run."""
        return self._ensemble.fingerprint

    @property
    def numFeatures(self) -> int:
        return self._ensemble.features.count

    @property
    def featureNames(self) -> list[str]:
        """From featuresCols or the vector's metadata; else "feature 0" and so on."""
        return [self._ensemble.features.name(feature) for feature in range(self.numFeatures)]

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
        return (
            f"{type(self).__name__}: uid={self.uid}, numTrees={len(model.trees)}{classes}, "
            f"numFeatures={self.numFeatures}"
        )

    @abstractmethod
    def _outputs(self) -> tuple[Finish, Callable[[Column], dict[str, Column]]]:
        """What the tasks compute, and how the output columns follow from that."""

    def _transform(self, dataset: DataFrame) -> DataFrame:
        features, packed = self._feature_columns(dataset)
        tree_columns.require_same_features(self._ensemble.features, features)
        finish, unpack = self._outputs()
        score = partial(_score, self._dump_data(), self.getDevice(), finish)
        scratch = f"{self.uid}_scores"
        outputs = {name: each for name, each in unpack(bridge.column(scratch)).items() if name}
        bridge.require_new_columns(dataset, outputs)
        scores = batch_udf(score, ArrayType(DoubleType(), False), packed)
        return dataset.withColumn(scratch, scores).select("*", *outputs.values()).drop(scratch)

    def _margins_of(self, value: Any) -> HostArray:
        self._scorer = self._scorer or scoring.Scorer(self._ensemble, CpuDevice())
        features = self._ensemble.features
        if not features.types:
            return self._scorer.margins(self._scorer.upload(tree_columns.one_vector(value)))
        row = tree_columns.one_raw_row(features, self.getFeaturesCols(), value)
        return next(self._scorer.stream([row]))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_scorer"}

    def _dump_data(self) -> bytes:
        return dump_ensemble(self._ensemble)

    def _load_data(self, data: bytes) -> None:
        self._ensemble = load_ensemble(data)


class TreeRegressionModel(TreeModel, RegressionModel[Any]):
    def predict(self, value: Any) -> float:
        """For one vector or, with featuresCols, one Row, dict or list. Runs on the driver's CPU."""
        return float(self._margins_of(value)[0, 0])

    def _outputs(self) -> tuple[Finish, Callable[[Column], dict[str, Column]]]:
        name = self.getPredictionCol()
        return _as_they_are, lambda scores: {name: scores[0].alias(name)}


class TreeClassificationModel(TreeModel, ClassParams, ProbabilisticClassificationModel):
    @property
    def numClasses(self) -> int:
        return self._ensemble.n_classes

    @property
    def labels(self) -> list[str]:
        """The text of each class, by its number: sorted string labels, or "0", "1" and so on."""
        return list(self._ensemble.class_names or map(str, range(self.numClasses)))

    def predict(self, value: Any) -> float:
        """For one vector or, with featuresCols, one Row, dict or list. Runs on the driver's CPU."""
        chances = scoring.probabilities(self._ensemble, self._margins_of(value))
        return float(
            scoring.predicted_classes(chances, self._checked_thresholds(self.numClasses))[0]
        )

    def predictRaw(self, value: Any) -> Vector:
        return DenseVector(scoring.raw_predictions(self._ensemble, self._margins_of(value))[0])

    def predictProbability(self, value: Any) -> Vector:
        return DenseVector(scoring.probabilities(self._ensemble, self._margins_of(value))[0])

    def _outputs(self) -> tuple[Finish, Callable[[Column], dict[str, Column]]]:
        return partial(
            _class_scores, self._checked_thresholds(self.numClasses)
        ), self._class_columns

    def _class_columns(self, scores: Column) -> dict[str, Column]:
        size = self.numClasses
        outputs = {
            name: array_to_vector(functions.slice(scores, first, size)).alias(
                name, metadata={"ml_attr": {"num_attrs": size}}
            )
            for name, first in [
                (self.getRawPredictionCol(), 2),
                (self.getProbabilityCol(), 2 + size),
            ]
        }
        name, nominal = self.getPredictionCol(), {"type": "nominal", "num_vals": size}
        outputs[name] = scores[0].alias(name, metadata={"ml_attr": nominal})
        if text_name := self._optional(self.predictedLabelCol):
            texts = functions.array(*map(functions.lit, self.labels))
            outputs[text_name] = functions.get(texts, scores[0].cast("int")).alias(text_name)
        return outputs


def _as_they_are(model: Ensemble, margins: HostArray) -> HostArray:
    return margins


def _class_scores(
    thresholds: Sequence[float] | None, model: Ensemble, margins: HostArray
) -> HostArray:
    chances = scoring.probabilities(model, margins)
    classes = scoring.predicted_classes(chances, thresholds)
    return np.column_stack([classes, scoring.raw_predictions(model, margins), chances])


def _score(
    data: bytes, requested_device: str, finish: Finish, rows: Iterator[pa.StructArray]
) -> Iterator[pa.Array]:
    model = load_ensemble(data)
    with task_device(requested_device, scoring_trial) as (device, _):
        batches = map(pa.RecordBatch.from_struct_array, rows)
        for margins in scoring.Scorer(model, device).stream(batches):
            yield write_lists(finish(model, margins))
