"""A trained model, as plain arrays."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.trees.features import Features


class Tree(NamedTuple):
    """Arrays over nodes. The root is node 0, and a right child follows its left sibling."""

    features: HostArray  # int32; -1 in a leaf
    left_children: HostArray  # int32; -1 in a leaf
    thresholds: HostArray  # float64: x <= threshold goes left
    missing: HostArray  # uint8: MISSING_LEFT, and MISSING_SEEN if training had a say in that
    mask_starts: HostArray  # int32: where a categorical split's words start in `masks`, or -1
    gains: HostArray  # float64
    covers: HostArray  # float64: the sum of hessians
    values: HostArray  # float64, (nodes, 1): what a leaf adds to the margin
    masks: HostArray  # int64 words: a set bit sends that category's bin left
    output: int  # which margin the tree adds to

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
            values=values,
            masks=np.empty(0, np.int64),
            output=output,
        )

    @property
    def depth(self) -> int:
        nodes, depth = np.zeros(1, np.int32), 0
        while len(left := self.left_children[nodes][self.left_children[nodes] >= 0]):
            nodes, depth = np.concatenate([left, left + 1]), depth + 1
        return depth


class History(NamedTuple):
    """The weighted mean loss after each round that was run."""

    training: Sequence[float] = ()
    validation: Sequence[float] = ()
    best_round: int | None = None


@dataclass(frozen=True, eq=False)
class Ensemble:
    features: Features
    category_bins: Mapping[int, HostArray]  # int32: each code's bin, or -1 if training lacked it
    trees: Sequence[Tree]
    base: HostArray  # float64, (outputs,): the margins before any tree
    loss: str
    n_classes: int  # 0 for regression
    class_names: Sequence[str] | None
    history: History

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of all that decides a prediction. Column names are no part of it."""
        digest = hashlib.sha256()

        def add(*parts: HostArray | str) -> None:
            for part in parts:
                data = part.encode() if isinstance(part, str) else part.tobytes()
                digest.update(len(data).to_bytes(8, "little") + data)

        add(repr((self.loss, self.features.count, self.class_names)), self.base)
        for feature in self.features.strings:
            add(repr(self.features.categories[feature].to_pylist()))
        for feature, bins in sorted(self.category_bins.items()):
            add(str(feature), bins)
        for tree in self.trees:
            add(str(tree.output), tree.features, tree.left_children, tree.thresholds)
            add(tree.missing, tree.mask_starts, tree.masks, tree.values)
        return digest.hexdigest()

    def importances(self) -> HostArray:
        """Each feature's share of the total gain; all zeros if no tree has a split."""
        gains = np.zeros(self.features.count)
        for tree in self.trees:
            splits = tree.features >= 0
            np.add.at(gains, tree.features[splits], tree.gains[splits])
        return gains / gains.sum() if gains.any() else gains
