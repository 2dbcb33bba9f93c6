"""A trained model, as plain arrays."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparkml_gpu.decisions.calibration import Calibration
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.tree_data import MISSING_LEFT, ORIGIN
from sparkml_gpu.training.features import Features
from sparkml_gpu.training.positive_class import Positive
from sparkml_gpu.trees.algorithms import ALGORITHMS, BOOSTED, Algorithm
from sparkml_gpu.trees.objectives import Objective
from sparkml_gpu.versions import Self


class Tree(NamedTuple):
    """Arrays over nodes. The root is node 0, and a right child follows its left sibling."""

    features: HostArray  # int32; -1 in a leaf
    left_children: HostArray  # int32; -1 in a leaf
    thresholds: HostArray  # float64: x <= threshold goes left
    missing: HostArray  # uint8: MISSING_LEFT, MISSING_SEEN if training had a say in that, ORIGIN
    mask_starts: HostArray  # int32: where a split on categories or sets starts in `masks`, or -1
    gains: HostArray  # float64; for MLlib's algorithms, its gain times the node's cover
    covers: HostArray  # float64: the sum of hessians or of weights
    impurities: HostArray  # float64; 0 in boosted trees
    counts: HostArray  # int64: rows, with their bootstrap copies; 0 in boosted trees
    values: HostArray  # float64, (nodes, 1) or, for class weights, (nodes, classes)
    # int64 words. A set bit sends that category's bin left, or a set with that member right.
    masks: HostArray
    output: int  # the first margin that the tree adds to
    weight: float = 1.0  # of a GBT's tree

    @classmethod
    def of_leaves(cls, values: HostArray, covers: HostArray, output: int) -> Self:
        """Nodes that are all leaves, until the caller fills in their splits."""
        size = len(values)
        return cls(
            features=np.full(size, -1, np.int32),
            left_children=np.full(size, -1, np.int32),
            thresholds=np.full(size, np.inf),
            missing=np.zeros(size, np.uint8),
            mask_starts=np.full(size, -1, np.int32),
            gains=np.zeros(size),
            covers=covers,
            impurities=np.zeros(size),
            counts=np.zeros(size, np.int64),
            values=values,
            masks=np.empty(0, np.int64),
            output=output,
        )

    def unknown_left(self, nodes: int | slice = slice(None)) -> HostArray:
        """Whether a category that training never saw goes left."""
        return np.asarray(self.missing[nodes] & (MISSING_LEFT | ORIGIN) > 0)

    def split_levels(self, n_roots: int = 1) -> list[HostArray]:
        """The nodes that have children, level by level and from left to right."""
        levels = []
        nodes: HostArray = np.arange(n_roots)
        while len(nodes := nodes[self.left_children[nodes] >= 0]):
            levels.append(nodes)
            nodes = (self.left_children[nodes, None] + np.arange(2)).ravel()
        return levels

    @property
    def depth(self) -> int:
        return len(self.split_levels())

    def leaf_numbers(self) -> HostArray:
        """For each node, how many leaves lie wholly to its left."""
        levels = self.split_levels()
        n_leaves = np.ones(len(self.features), np.int64)
        for nodes in reversed(levels):
            left = self.left_children[nodes]
            n_leaves[nodes] = n_leaves[left] + n_leaves[left + 1]
        numbers = np.zeros(len(self.features), np.int64)
        for nodes in levels:
            left = self.left_children[nodes]
            numbers[left], numbers[left + 1] = numbers[nodes], numbers[nodes] + n_leaves[left]
        return numbers


NODE_ARRAYS = Tree._fields[: Tree._fields.index("masks")]


class History(NamedTuple):
    """The weighted mean loss after each round of the fit that made a model."""

    training: Sequence[float] = ()
    validation: Sequence[float] = ()
    best_round: int | None = None
    # On the validation rows, where another than the loss was asked for.
    metric: Sequence[float] = ()


@dataclass(frozen=True, eq=False)
class Ensemble:
    features: Features
    category_bins: Mapping[int, HostArray]  # int32: each code's bin, or -1 if training lacked it
    trees: Sequence[Tree]
    base: HostArray  # float64, (outputs,): the margins before any tree
    loss: str  # the name of one of the algorithm's objectives
    n_classes: int  # 0 for regression
    class_names: Sequence[str] | None
    history: History
    algorithm: str = BOOSTED.name
    loss_parameter: float = 0.0  # the value of the loss's own Param
    has_offset: bool = False  # whether each row brings a number to add to its margin
    label_type: str = "string"  # of a class label, in Spark's SQL
    positive: Positive | None = None  # of two classes, where training found it
    calibration: Calibration | None = None  # of the probabilities, on held-out rows

    @property
    def family(self) -> Algorithm:
        return ALGORITHMS[self.algorithm]

    @property
    def objective(self) -> Objective:
        return self.family.objectives[self.loss].at(self.loss_parameter)

    @property
    def model_class(self) -> str:
        return self.family.model_class(self.objective.task)

    @property
    def holds_class_weights(self) -> bool:
        """In its nodes, and not margins or means."""
        return bool(self.n_classes) and not self.family.boosts

    @property
    def labels(self) -> list[str]:
        return list(self.class_names or map(str, range(self.n_classes)))

    @property
    def imported(self) -> bool:
        """Whether its first trees came from XGBoost or LightGBM."""
        return bool((self.trees[0].missing & ORIGIN).any())

    def addends(self, tree: Tree) -> HostArray:
        """What each node, as a leaf, adds to the margins, which are MLlib's raw predictions."""
        if not self.family.averages:
            return tree.values * tree.weight
        if not self.n_classes:
            return tree.values / len(self.trees)
        covers = tree.values.sum(axis=1, keepdims=True)
        return np.asarray(tree.values / np.where(covers > 0, covers, 1))

    @cached_property
    def depths(self) -> HostArray:
        return np.array([tree.depth for tree in self.trees], np.int32)

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of all that decides a prediction. Column names are no part of it."""
        digest = hashlib.sha256()

        def add(*parts: HostArray | str) -> None:
            for part in parts:
                data = part.encode() if isinstance(part, str) else part.tobytes()
                digest.update(len(data).to_bytes(8, "little") + data)

        add(repr((self.algorithm, self.loss, self.features.count, self.class_names)), self.base)
        if self.loss_parameter or self.has_offset:
            add(repr((self.loss_parameter, self.has_offset)))
        for feature in self.features.strings + self.features.sets:
            add(repr(self.features.categories[feature].to_pylist()))
        for feature, bins in sorted(self.category_bins.items()):
            add(str(feature), bins)
        for tree in self.trees:
            add(
                repr((tree.output, tree.weight)), tree.features, tree.left_children, tree.thresholds
            )
            add(tree.missing, tree.mask_starts, tree.masks, tree.values)
        if self.calibration:
            add(*self.calibration.curves)
        return digest.hexdigest()

    def importances(self) -> HostArray:
        """Each feature's share of the total gain; all zeros if no tree has a split."""
        gains = np.zeros(self.features.count)
        for tree in self.trees:
            splits = tree.features >= 0
            share = tree.gains[splits]
            if self.family.averages:
                share = share / share.sum()
            np.add.at(gains, tree.features[splits], share)
        return gains / gains.sum() if gains.any() else gains
