"""Classifiers, named as in `pyspark.ml.classification`."""

from pyspark.ml.classification import ProbabilisticClassifier

from sparkml_gpu.spark.boosted_trees import BoostedEstimator, BoostedModel
from sparkml_gpu.spark.tree_models import TreeClassificationModel
from sparkml_gpu.spark.tree_params import ClassParams

__all__ = ["BoostedTreesClassificationModel", "BoostedTreesClassifier"]


class BoostedTreesClassificationModel(BoostedModel, TreeClassificationModel):
    """The model of a `BoostedTreesClassifier`."""


class BoostedTreesClassifier(
    BoostedEstimator[BoostedTreesClassificationModel], ClassParams, ProbabilisticClassifier
):
    """Second-order boosting with logistic or softmax loss, for numbered or string classes."""

    _model_class = BoostedTreesClassificationModel
