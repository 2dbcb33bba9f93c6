"""The Params of the stages that have MLlib's names, with MLlib's defaults."""

from typing import Any, ClassVar

from pyspark.ml.param import TypeConverters
from pyspark.ml.param.shared import HasCheckpointInterval, HasVarianceCol

from sparkml_gpu.spark.params import Declared, choice, getter, non_negative, setter, whole_number
from sparkml_gpu.spark.tree_params import (
    EnsembleParams,
    EnsembleSetters,
    RoundParams,
    RoundSetters,
    TreeParams,
    TreeSetters,
)
from sparkml_gpu.trees.cart import CartSettings


class CartParams(TreeParams, HasCheckpointInterval):
    minWeightFractionPerNode = Declared(
        "minWeightFractionPerNode",
        "The least share of all weight that a split leaves in each child.",
        TypeConverters.toFloat,
        CartSettings.min_weight_fraction_per_node,
        valid=lambda value: 0 <= value < 0.5,
        expected="at least 0 and below 0.5",
    )
    cacheNodeIds = Declared(
        "cacheNodeIds",
        "No effect: each row's node is always kept.",
        TypeConverters.toBoolean,
        False,
    )
    leafCol = Declared(
        "leafCol",
        "If not empty, an output column with each tree's leaf, from the left.",
        TypeConverters.toString,
        "",
    )
    getMinWeightFractionPerNode = getter(minWeightFractionPerNode)
    getCacheNodeIds = getter(cacheNodeIds)
    getLeafCol = getter(leafCol)
    setLeafCol = setter(leafCol)

    def _family_defaults(self) -> dict[str, Any]:
        own = {"maxDepth": CartSettings.max_depth, "maxBins": CartSettings.max_bins}
        return super()._family_defaults() | own | {"checkpointInterval": 10}


class CartSetters(CartParams, TreeSetters):
    setMinWeightFractionPerNode = setter(CartParams.minWeightFractionPerNode)
    setCacheNodeIds = setter(CartParams.cacheNodeIds)
    setCheckpointInterval = setter(HasCheckpointInterval.checkpointInterval)


class VarianceParams(CartParams):
    supportedImpurities: ClassVar = ["variance"]
    impurity = choice("impurity", "What a split lowers.", "variance", ("variance",))
    getImpurity = getter(impurity)


class VarianceSetters(VarianceParams, CartSetters):
    setImpurity = setter(VarianceParams.impurity)


class ClassImpurityParams(CartParams):
    supportedImpurities: ClassVar = ["entropy", "gini"]
    impurity = choice(
        "impurity", "What a split lowers.", CartSettings.impurity, ("entropy", "gini")
    )
    pruneTree = Declared(
        "pruneTree",
        "Whether sibling leaves that predict one class are merged.",
        TypeConverters.toBoolean,
        True,
    )
    getImpurity = getter(impurity)
    getPruneTree = getter(pruneTree)


class ClassImpuritySetters(ClassImpurityParams, CartSetters):
    setImpurity = setter(ClassImpurityParams.impurity)
    setPruneTree = setter(ClassImpurityParams.pruneTree)


class VarianceColParams(VarianceParams, HasVarianceCol):
    setVarianceCol = setter(HasVarianceCol.varianceCol)


class SplitMethodParams(CartParams):
    splitMethod = choice(
        "splitMethod",
        "Whether thresholds lie between bins, or between any two values.",
        CartSettings.split_method,
        ("hist", "exact"),
    )
    getSplitMethod = getter(splitMethod)


class SplitMethodSetters(SplitMethodParams, CartSetters):
    setSplitMethod = setter(SplitMethodParams.splitMethod)


class _CartEnsembleParams(CartParams, EnsembleParams):
    supportedFeatureSubsetStrategies: ClassVar = ["auto", "all", "onethird", "sqrt", "log2"]


class ForestParams(SplitMethodParams, _CartEnsembleParams):
    numTrees = whole_number("numTrees", "How many trees to grow.", 20, low=1)
    bootstrap = Declared(
        "bootstrap", "Whether rows are drawn with replacement.", TypeConverters.toBoolean, True
    )
    getBootstrap = getter(bootstrap)

    def _family_defaults(self) -> dict[str, Any]:
        return super()._family_defaults() | {"featureSubsetStrategy": "auto"}


class ForestSetters(ForestParams, SplitMethodSetters, EnsembleSetters):
    getNumTrees = getter(ForestParams.numTrees)  # on a model it is a property, as in MLlib
    setNumTrees = setter(ForestParams.numTrees)
    setBootstrap = setter(ForestParams.bootstrap)


class GbtParams(VarianceParams, _CartEnsembleParams, RoundParams):
    validationTol = non_negative(
        "validationTol",
        "Boosting stops when a tree lowers the validation error by less than this share of it.",
        CartSettings.validation_tol,
    )
    getValidationTol = getter(validationTol)

    def _family_defaults(self) -> dict[str, Any]:
        return super()._family_defaults() | {"maxIter": CartSettings.max_iter}


class GbtSetters(GbtParams, VarianceSetters, RoundSetters):
    setValidationTol = setter(GbtParams.validationTol)


class GbtClassLoss(GbtParams):
    supportedLossTypes: ClassVar = ["logistic"]
    lossType = choice("lossType", "What boosting lowers.", "logistic", ("logistic",))
    getLossType = getter(lossType)


class GbtRegressionLoss(GbtParams):
    supportedLossTypes: ClassVar = ["squared", "absolute"]
    lossType = choice("lossType", "What boosting lowers.", "squared", ("squared", "absolute"))
    getLossType = getter(lossType)
