"""What the estimators and models with MLlib's names share."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import DenseVector, Vector
from pyspark.sql import Column, DataFrame, functions

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.tree_data import RawRows
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.columns import bridge, inputs
from sparkml_gpu.spark.columns.results import Result
from sparkml_gpu.spark.stages.trees.estimators import M, TreeEstimator
from sparkml_gpu.spark.stages.trees.mllib_params import CartParams, CartSetters
from sparkml_gpu.spark.stages.trees.models import Output, TreeModel
from sparkml_gpu.trees.algorithms import TREE
from sparkml_gpu.trees.model.ensemble import History, Tree
from sparkml_gpu.trees.model.scoring import Scorer
from sparkml_gpu.trees.objectives import VARIANCE

Member = TypeVar("Member", bound="SingleTreeModel")


class CartEstimator(TreeEstimator[M], CartSetters):
    """One of MLlib's three algorithms."""


def by_tree_output(what: str, result: Result) -> Output:
    return Output(partial(_by_tree, what, result.size is None), [result])


def _by_tree(what: str, single: bool, scorer: Scorer, rows: RawRows) -> list[HostArray]:
    found = scorer.by_tree(rows, what)
    return [found[:, 0] if single else found]


def _leaf_attribute(tree: Tree) -> dict[str, object]:
    return {"num_vals": int((tree.left_children < 0).sum())}


class CartModel(TreeModel, CartParams):
    """The model of one of MLlib's three algorithms."""


class SingleTreeModel(CartModel):
    @property
    def depth(self) -> int:
        return self._ensemble.trees[0].depth

    @property
    def numNodes(self) -> int:
        return len(self._ensemble.trees[0].features)

    def predictLeaf(self, value: Any) -> float:
        """The number of the row's leaf, from the left."""
        return float(Scorer.by_tree(*self._one_row(value), "leaf")[0, 0])

    def _outputs(self) -> list[Output]:
        name = self.getLeafCol()
        attribute = {"type": "nominal", **_leaf_attribute(self._ensemble.trees[0])}
        own = by_tree_output("leaf", Result(name, None, attribute))
        return [*super()._outputs(), *[own] * bool(name)]


class TreeEnsembleModel(CartModel):
    @property
    def getNumTrees(self) -> int:
        return len(self._ensemble.trees)

    @property
    def totalNumNodes(self) -> int:
        return sum(len(tree.features) for tree in self._ensemble.trees)

    @property
    def treeWeights(self) -> list[float]:
        return [tree.weight for tree in self._ensemble.trees]

    def predictLeaf(self, value: Any) -> Vector:
        """The number of the row's leaf in each tree, from the left."""
        return DenseVector(Scorer.by_tree(*self._one_row(value), "leaf")[0])

    def _members(self, kind: type[Member]) -> list[Member]:
        whole = replace(self._ensemble, algorithm=TREE.name, history=History(), calibration=None)
        if self._ensemble.family.boosts:
            whole = replace(whole, loss=VARIANCE.name, n_classes=0, class_names=None, positive=None)
        members = [self._copyValues(kind()) for _ in whole.trees]
        for member, tree in zip(members, whole.trees, strict=True):
            member._ensemble = replace(whole, trees=[tree._replace(weight=1.0)])
        return members

    def _outputs(self) -> list[Output]:
        if not (name := self.getLeafCol()):
            return super()._outputs()
        slots = [{"idx": i, **_leaf_attribute(tree)} for i, tree in enumerate(self._ensemble.trees)]
        leaves = Result(name, len(slots), {"attrs": {"nominal": slots}})
        return [*super()._outputs(), by_tree_output("leaf", leaves)]


def numbered_labels(model: TreeModel, frame: DataFrame) -> Column:
    """The label as a double: for string labels, the class's number."""
    field = bridge.find_field(frame, model.getLabelCol(), "labelCol")
    return inputs.class_numbers(field, model._ensemble.class_names, unseen=None)


def mean_loss_by_round(model: TreeEnsembleModel, frame: DataFrame, loss: str) -> list[float]:
    """GBT's weighted mean loss after each tree."""
    weight_name = model._optional(model.weightCol)
    weight = (
        bridge.column(bridge.find_field(frame, weight_name, "weightCol").name)
        if weight_name
        else functions.lit(1.0)
    )
    name = f"{model.uid}_margins"
    scored = model._with_outputs(
        frame, [Output(_running_margins, [Result(name, model.getNumTrees)])]
    )
    label, margin = functions.col("label"), functions.col("col")
    against = -2 * (2 * label - 1) * margin
    losses = {
        "squared": (label - margin) ** 2,
        "absolute": functions.abs(label - margin),
        "logistic": 2
        * (
            functions.greatest(against, functions.lit(0.0))
            + functions.log1p(functions.exp(-functions.abs(against)))
        ),
    }
    rows = scored.select(
        numbered_labels(model, frame).alias("label"),
        weight.alias("weight"),
        functions.posexplode(vector_to_array(bridge.column(name))),
    )
    unusable = label.isNull() | functions.col("weight").isNull()
    mean = functions.try_divide(
        functions.sum(losses[loss] * functions.col("weight")), functions.sum("weight")
    )
    by_round = sorted(rows.groupBy("pos").agg(mean, functions.count_if(unusable)).collect())
    if not by_round or by_round[0][2] or by_round[0][1] is None:
        raise InputError(
            f"Give rows of some weight, with no null weight, and no null or unknown label in "
            f"'{model.getLabelCol()}'."
        )
    return [row[1] for row in by_round]


def _running_margins(scorer: Scorer, rows: RawRows) -> list[HostArray]:
    return [np.cumsum(scorer.by_tree(rows, "addend"), axis=1)]
