"""Grows one tree, level by level."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import (
    BIN,
    FEATURE,
    GAIN,
    LEFT_CHILD,
    LEFT_SUMS,
    MASK_START,
    MISSING,
    NODE,
    SPLIT_COLUMNS,
    Bins,
    Layout,
    Partition,
)
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.trees import sampling
from sparkml_gpu.trees.model import Tree
from sparkml_gpu.trees.splitting import Level, SplitFinder, Statistics


@dataclass(frozen=True)
class Step:
    """The splits of one level."""

    splits: HostArray  # int64, (splits, SPLIT_COLUMNS)
    masks: HostArray
    gains: HostArray
    thresholds: HostArray


@dataclass(frozen=True)
class Growth:
    """A tree over bins. Nodes are numbered level by level."""

    steps: list[Step]
    totals: HostArray  # int64, (nodes, planes, 2)

    def to_tree(self, values: HostArray, covers: HostArray, output: int = 0) -> Tree:
        tree = Tree.of_leaves(values, covers, output)
        masks, n_words = [tree.masks], 0
        for step in self.steps:
            nodes, features, mask_starts = step.splits[:, [NODE, FEATURE, MASK_START]].T
            tree.features[nodes] = features
            tree.left_children[nodes] = step.splits[:, LEFT_CHILD]
            tree.missing[nodes] = step.splits[:, MISSING]
            tree.gains[nodes] = step.gains
            tree.mask_starts[nodes] = np.where(mask_starts < 0, -1, mask_starts + n_words)
            tree.thresholds[nodes] = step.thresholds
            masks.append(step.masks)
            n_words += len(step.masks)
        return tree._replace(masks=np.concatenate(masks))


class Router:
    """Keeps track of which node each of some rows is in."""

    def __init__(self, kernels: TreeKernels, bins: Bins, layout: Layout, n_rows: int) -> None:
        self._kernels, self._bins, self._layout = kernels, bins, layout
        device = kernels.device
        self.rows = Partition(device.empty(2 * n_rows, np.uint32), device.empty((128, 2), np.int64))

    def start(self, draws: DeviceArray | None = None, drawn: bool = True) -> None:
        self._kernels.start_tree(self.rows, draws, drawn)

    def start_in_roots(self, sizes: HostArray) -> None:
        """The rows are in order of their root, and `sizes` says how many each root has."""
        self.start()
        self._make_room(len(sizes))
        ranges = np.column_stack([np.cumsum(sizes) - sizes, np.cumsum(sizes)])
        self.rows.ranges[: len(sizes)] = self._kernels.device.to_device(ranges)

    def _make_room(self, n_nodes: int) -> None:
        if n_nodes > len(old := self.rows.ranges):
            self.rows.ranges = self._kernels.device.empty((2 * n_nodes, 2), np.int64)
            self.rows.ranges[: len(old)] = old

    def apply(self, step: Step) -> None:
        self._make_room(int(step.splits[-1, LEFT_CHILD]) + 2)
        self._kernels.split_rows(self._bins, self._layout, self.rows, step.splits, step.masks)

    def follow(self, growth: Growth, draws: DeviceArray | None = None) -> None:
        """Sends down a finished tree the rows that were not drawn for it, or all rows."""
        self.start(draws, drawn=False)
        for step in growth.steps:
            self.apply(step)

    def add_leaf_values(self, tree: Tree, margins: DeviceArray) -> None:
        leaves = np.flatnonzero(tree.left_children < 0)
        self._kernels.add_leaf_values(
            self.rows, leaves, tree.values[leaves, 0] * tree.weight, margins
        )


class Limits(NamedTuple):
    max_depth: int
    features_a_node: int
    min_gain: float
    gain_by_weight: bool = False  # whether `min_gain` is for each unit of weight, as in MLlib


# Takes some siblings out of a level at the given depth, to be grown elsewhere, and leaves the rest.
Divert = Callable[[Level, int], Level]


class Grower:
    def __init__(
        self, kernels: TreeKernels, finder: SplitFinder, n_rows: int, limits: Limits
    ) -> None:
        self._finder, self._limits = finder, limits
        self._mask_words = finder.layout.mask_words()
        self.router = Router(kernels, finder.bins, finder.layout, n_rows)

    def start(self, draws: DeviceArray | None) -> None:
        self.router.start(draws)
        self._finder.tree_started(draws)

    def grow(self, level: Level, sums: Statistics, divert: Divert | None = None) -> Growth:
        """From roots whose rows `router` has. Afterwards it has them in the leaves."""
        limits, rows = self._limits, self.router.rows
        steps, totals, n_nodes = [], [level.totals], len(level.nodes)
        for depth in range(limits.max_depth):
            if depth and divert:
                level = divert(level, depth)
            if not len(level.nodes):
                break
            best = self._finder.find(level, rows, sums, self._choose_features)
            gains = best[:, GAIN].view(np.float64)
            weights = (
                sums.weights(level.totals) * sums.rule.hessian_unit if limits.gain_by_weight else 1
            )
            slots = np.flatnonzero((gains > 0) & (gains >= limits.min_gain * weights))
            if not len(slots):
                break
            best, parents = best[slots], level.totals[slots]
            first_mask = LEFT_SUMS + parents[0].size
            children = n_nodes + np.arange(2 * len(slots))
            step = self._step(level.nodes[slots], children[::2], best, best[:, first_mask:])
            self.router.apply(step)
            if depth + 1 < limits.max_depth:
                self._finder.rows_moved(rows, step.splits)
            steps.append(step)
            n_nodes += len(children)

            left = best[:, LEFT_SUMS:first_mask].reshape(parents.shape)
            totals.append(np.stack([left, parents - left], axis=1).reshape(-1, *parents.shape[1:]))
            keys = sampling.derived_keys(level.keys[slots, None], np.arange(2)).ravel()
            level = _next_level(Level(children, totals[-1], keys, slots), sums)
        return Growth(steps, np.concatenate(totals))

    def _choose_features(self, node_keys: HostArray) -> HostArray | None:
        n_features, size = len(self._mask_words), self._limits.features_a_node
        return None if size == n_features else sampling.choose_features(node_keys, n_features, size)

    def _step(
        self, nodes: HostArray, left_children: HostArray, best: HostArray, masks: HostArray
    ) -> Step:
        splits = np.empty((len(nodes), SPLIT_COLUMNS), np.int64)
        splits[:, FEATURE : MISSING + 1] = best[:, FEATURE : MISSING + 1]
        splits[:, BIN] &= 0xFFFFFFFF  # an exact split has the next rank above
        splits[:, NODE], splits[:, LEFT_CHILD] = nodes, left_children
        n_words = self._mask_words[best[:, FEATURE]]
        splits[:, MASK_START] = np.where(n_words > 0, np.cumsum(n_words) - n_words, -1)
        used = np.arange(masks.shape[1]) < n_words[:, None]
        thresholds, numeric = np.full(len(nodes), np.inf), n_words == 0
        thresholds[numeric] = self._finder.thresholds(best[numeric, FEATURE], best[numeric, BIN])
        return Step(splits, masks[used], best[:, GAIN].view(np.float64), thresholds)


def _next_level(children: Level, sums: Statistics) -> Level:
    """Puts the lighter sibling first, and closes siblings that have one class each."""
    weights = sums.weights(children.totals)
    order = np.arange(len(weights)) ^ np.repeat(weights[::2] > weights[1::2], 2)
    nodes, totals, keys, slots = children
    level = Level(nodes[order], totals[order], keys[order], slots)
    if not sums.rule.n_classes:
        return level
    mixed = sums.class_weights(totals).max(axis=1) < weights
    return level.siblings(mixed[::2] | mixed[1::2])
