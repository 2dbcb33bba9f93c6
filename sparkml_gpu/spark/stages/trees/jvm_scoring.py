"""Scores a small model inside classic Spark's JVM, sooner than its rows could get to Python.

MLlib's regression trees only find the leaves, so the numbers stay ours.
"""

import json
from dataclasses import replace

import numpy as np
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, functions
from pyspark.sql.types import ArrayType, DoubleType, StructType

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.tree_data import RawRows
from sparkml_gpu.spark.columns import bridge, checks, twins
from sparkml_gpu.spark.columns.results import of_log_odds
from sparkml_gpu.spark.columns.twins import Twin
from sparkml_gpu.spark.session import stock_models
from sparkml_gpu.spark.session.jvm_calls import as_object, call, constant
from sparkml_gpu.spark.stages.trees.models import Output
from sparkml_gpu.trees.algorithms import FOREST, TREE
from sparkml_gpu.trees.formats.mllib_missing import with_missing_right
from sparkml_gpu.trees.model.ensemble import Ensemble
from sparkml_gpu.trees.model.scoring import Scorer
from sparkml_gpu.trees.objectives import VARIANCE

_MAX_STEPS = 160  # of a row through all trees; from about 200, the trip to Python is shorter
_MAX_TREES = 32  # each adds to a method that Java compiles only while it is short
_MAX_DEPTH = 10  # leading NaN left can triple the nodes with each level
_MAX_NUMBERS = 5000  # in all nodes, which travel with every query


def suits(model: Ensemble, has_thresholds: bool) -> bool:
    """For a model of one of MLlib's algorithms."""
    is_adjusted = has_thresholds or model.calibration is not None
    if model.n_classes and (model.family.averages or (model.family.boosts and is_adjusted)):
        return False
    if sum(tree.values.size for tree in model.trees) > _MAX_NUMBERS:
        return False
    depths = [tree.depth for tree in model.trees]
    return len(depths) <= _MAX_TREES and sum(depths) <= _MAX_STEPS and max(depths) <= _MAX_DEPTH


def twin(name: str, model: Ensemble, output: Output) -> Twin:
    """`output` is the one that follows from the margins. `name` is a vector column's."""
    total, row = checks.first_term(0.0, name, model.features.count), as_object(bridge.column(name))
    kind = f"org.apache.spark.ml.{TREE.model_class('regression')}"
    for tree in stock_models.in_jvm(_adding(model)).trees():
        total += call(constant(tree, kind), "predict", "double", row)
    results = []
    if model.holds_class_weights:
        tables = output.compute(_AtLeaves(model, CpuDevice()), None)  # type: ignore[arg-type]
        results = [_looked_up(table, twins.value()) for table in tables]
    elif model.n_classes:
        vectors, (first, second) = of_log_odds(twins.value(), model.objective.log_odds)
        results = [*vectors, *[(second > first).cast("double")] * 2]
    # Moved into a branch of a later step, the sum would make the row's object for each tree.
    return Twin(total, results, needs_fence=len(model.trees) > 1)


def _adding(model: Ensemble) -> Ensemble:
    """Trees that predict their addends or, for a tree of classes, the number of the leaf."""
    trees = [
        tree._replace(
            values=tree.leaf_numbers()[:, None] * 1.0
            if model.holds_class_weights
            else model.addends(tree)
        )
        for tree in model.trees
    ]
    plain = replace(model, algorithm=FOREST.name, loss=VARIANCE.name, n_classes=0, trees=trees)
    return with_missing_right(plain)


class _AtLeaves(Scorer):
    """As if it were given one row for each leaf of its only tree, from the left."""

    def margins(self, rows: RawRows) -> HostArray:
        (tree,) = self.model.trees
        leaves = np.flatnonzero(tree.left_children < 0)
        return self.model.addends(tree)[leaves[np.argsort(tree.leaf_numbers()[leaves])]]


def _looked_up(table: HostArray, place: Column) -> Column:
    """Through JSON, since Spark has no literal of a vector. It is parsed once, in planning."""
    cells, kind = table.tolist(), DoubleType() if table.ndim == 1 else VectorUDT()
    if table.ndim > 1:
        cells = [{"type": 1, "values": row} for row in cells]
    schema = StructType().add("cells", ArrayType(kind))
    constant = functions.from_json(functions.lit(json.dumps({"cells": cells})), schema)
    return constant["cells"][place.cast("int")]
