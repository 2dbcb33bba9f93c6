"""Regressors, named as in `pyspark.ml.regression`."""

from pyspark.ml.regression import Regressor

from sparkml_gpu.spark.boosted_trees import BoostedEstimator, BoostedModel
from sparkml_gpu.spark.tree_models import TreeRegressionModel

__all__ = ["BoostedTreesRegressionModel", "BoostedTreesRegressor"]


class BoostedTreesRegressionModel(BoostedModel, TreeRegressionModel):
    """The model of a `BoostedTreesRegressor`."""


class BoostedTreesRegressor(
    BoostedEstimator[BoostedTreesRegressionModel], Regressor[BoostedTreesRegressionModel]
):
    """Second-order boosting with squared loss."""

    _model_class = BoostedTreesRegressionModel
