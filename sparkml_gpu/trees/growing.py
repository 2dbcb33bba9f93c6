"""Grows one tree, level by level or best leaf first."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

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
from sparkml_gpu.trees.steps import for_children, newton_steps


@dataclass(frozen=True)
class Step:
    """Splits that were made together."""

    splits: HostArray  # int64, (splits, SPLIT_COLUMNS)
    masks: HostArray
    gains: HostArray
    thresholds: HostArray


@dataclass(frozen=True)
class Growth:
    """A tree over bins. Nodes are numbered in the order of their making."""

    steps: list[Step]
    totals: HostArray  # int64, (nodes, planes, 2)

    @classmethod
    def of_tree(cls, tree: Tree, layout: Layout) -> "Growth":
        """Undoes `to_tree`, as far as a `Router` needs."""
        table, starts = layout.host.table, layout.host.table_starts
        bins = np.zeros(len(tree.features), np.int64)
        numeric = (tree.features >= 0) & (tree.mask_starts < 0)
        for feature in np.unique(tree.features[numeric]):
            nodes, cuts = tree.features == feature, table[starts[feature] : starts[feature + 1]]
            bins[nodes] = np.searchsorted(cuts, tree.thresholds[nodes])
        splits = np.empty((len(bins), SPLIT_COLUMNS), np.int64)
        splits[:, NODE], splits[:, LEFT_CHILD] = np.arange(len(bins)), tree.left_children
        splits[:, FEATURE], splits[:, BIN] = tree.features, bins
        splits[:, MISSING], splits[:, MASK_START] = tree.missing, tree.mask_starts
        levels = (nodes[np.argsort(tree.left_children[nodes])] for nodes in tree.split_levels())
        steps = [Step(splits[at], tree.masks, tree.gains[at], tree.thresholds[at]) for at in levels]
        return cls(steps, np.empty((0, 0, 2), np.int64))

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
        self._features: HostArray | None = None

    def start(self, draws: DeviceArray | None, features: HostArray | None = None) -> None:
        """`features` are the only ones that this tree may split on."""
        self.router.start(draws)
        self._finder.tree_started(draws)
        self._features = features

    def grow(self, level: Level, sums: Statistics, divert: Divert | None = None) -> Growth:
        """From roots whose rows `router` has. Afterwards it has them in the leaves."""
        steps, totals, n_nodes = [], [level.totals], len(level.nodes)
        for depth in range(self._limits.max_depth):
            if depth and divert:
                level = divert(level, depth)
            if not len(level.nodes):
                break
            best, slots = self._find(level, sums)
            if not len(slots):
                break
            step, children = self._split(level, best, slots, n_nodes, sums)
            if depth + 1 < self._limits.max_depth:
                self._finder.rows_moved(self.router.rows, step.splits)
            steps.append(step)
            totals.append(children.totals)
            n_nodes += len(children.nodes)
            level = _next_level(children, sums)
        return Growth(steps, np.concatenate(totals))

    def grow_best_first(self, level: Level, sums: Statistics, max_leaves: int) -> Growth:
        """As `grow`, but it always splits the leaf of most gain; of equals, the oldest."""
        finder, depth = self._finder, 0
        steps: list[Step] = []
        totals = [level.totals]
        waiting: list[tuple[Any, ...]] = []
        while len(steps) + 1 < max_leaves:
            if depth < self._limits.max_depth:
                best, slots = self._find(level, sums)
                kept = finder.parents if 2 * len(waiting) < finder.batch_size else None
                for slot in slots:
                    rank = -best[slot, GAIN], level.nodes[slot]
                    heapq.heappush(waiting, (rank, depth + 1, level, best, slot, kept))
            if not waiting:
                break
            _, depth, level, best, slot, finder.parents = heapq.heappop(waiting)
            step, children = self._split(level, best, np.array([slot]), 2 * len(steps) + 1, sums)
            steps.append(step)
            totals.append(children.totals)
            level = _next_level(children, sums)
        return Growth(steps, np.concatenate(totals))

    def _find(self, level: Level, sums: Statistics) -> tuple[HostArray, HostArray]:
        """Each node's best split, and the places of those that gain enough."""
        limits = self._limits
        best = self._finder.find(level, self.router.rows, sums, self._choose_features)
        gains = best[:, GAIN].view(np.float64)
        weights = (
            sums.weights(level.totals) * sums.rule.hessian_unit if limits.gain_by_weight else 1
        )
        return best, np.flatnonzero((gains > 0) & (gains >= limits.min_gain * weights))

    def _split(
        self, level: Level, best: HostArray, slots: HostArray, n_nodes: int, sums: Statistics
    ) -> tuple[Step, Level]:
        """Moves the rows of some nodes. Their children come left, then right."""
        best, parents = best[slots], level.totals[slots]
        first_mask = LEFT_SUMS + parents[0].size
        children = n_nodes + np.arange(2 * len(slots))
        step = self._step(level.nodes[slots], children[::2], best, best[:, first_mask:])
        self.router.apply(step)
        left = best[:, LEFT_SUMS:first_mask].reshape(parents.shape)
        totals = np.stack([left, parents - left], axis=1).reshape(-1, *parents.shape[1:])
        keys = sampling.derived_keys(level.keys[slots, None], np.arange(2)).ravel()
        constraints = level.constraints and for_children(
            level.constraints.of(slots), best[:, FEATURE], newton_steps(totals, sums.rule)
        )
        return step, Level(children, totals, keys, slots, constraints)

    def _choose_features(self, node_keys: HostArray) -> HostArray | None:
        n_features, size = len(self._mask_words), self._limits.features_a_node
        if size == n_features:
            return None
        if self._features is None:
            return sampling.choose_features(node_keys, n_features, size)
        allowed = np.zeros((len(node_keys), n_features), np.uint8)
        allowed[:, self._features] = sampling.choose_features(node_keys, len(self._features), size)
        return allowed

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
    level = children.take(order, children.parent_slots)
    if not sums.rule.n_classes:
        return level
    mixed = sums.class_weights(children.totals).max(axis=1) < weights
    return level.siblings(mixed[::2] | mixed[1::2])
