"""Grows one tree, level by level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import (
    BIN,
    CATEGORICAL,
    FEATURE,
    GAIN,
    LEFT_CHILD,
    LEFT_SUMS,
    MASK_START,
    MISSING,
    NODE,
    SPLIT_COLUMNS,
    BinLayout,
    Bins,
    Layout,
    Partition,
    SplitRule,
    Summand,
)
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.trees import sampling
from sparkml_gpu.trees.dataset import Dataset
from sparkml_gpu.trees.model import Tree
from sparkml_gpu.trees.splitting import Level, SplitFinder
from sparkml_gpu.trees.worker import Worker


@dataclass(frozen=True)
class Step:
    """The splits of one level."""

    splits: HostArray  # int64, (splits, SPLIT_COLUMNS)
    masks: HostArray
    gains: HostArray


@dataclass(frozen=True)
class Growth:
    """A tree over bins. Nodes are numbered level by level."""

    steps: list[Step]
    totals: HostArray  # int64, (nodes, planes, 2)

    def to_tree(self, layout: BinLayout, values: HostArray, covers: HostArray, output: int) -> Tree:
        tree = Tree.of_leaves(values, covers, output)
        masks, n_words = [tree.masks], 0
        for step in self.steps:
            nodes, features, bins, mask_starts = step.splits[:, [NODE, FEATURE, BIN, MASK_START]].T
            tree.features[nodes] = features
            tree.left_children[nodes] = step.splits[:, LEFT_CHILD]
            tree.missing[nodes] = step.splits[:, MISSING]
            tree.gains[nodes] = step.gains
            tree.mask_starts[nodes] = np.where(mask_starts < 0, -1, mask_starts + n_words)
            # Past the last cut, every value goes left and only the missing ones go right.
            positions = layout.table_starts[features] + bins
            has_cut = (mask_starts < 0) & (positions < layout.table_starts[features + 1])
            tree.thresholds[nodes[has_cut]] = layout.table[positions[has_cut]]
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

    def apply(self, step: Step) -> None:
        n_nodes = int(step.splits[-1, LEFT_CHILD]) + 2
        if n_nodes > len(old := self.rows.ranges):
            self.rows.ranges = self._kernels.device.empty((2 * n_nodes, 2), np.int64)
            self.rows.ranges[: len(old)] = old
        self._kernels.split_rows(self._bins, self._layout, self.rows, step.splits, step.masks)

    def follow(self, growth: Growth, draws: DeviceArray | None = None) -> None:
        """Sends down a finished tree the rows that were not drawn for it, or all rows."""
        self.start(draws, drawn=False)
        for step in growth.steps:
            self.apply(step)

    def add_leaf_values(self, tree: Tree, margins: DeviceArray) -> None:
        leaves = np.flatnonzero(tree.left_children < 0)
        self._kernels.add_leaf_values(self.rows, leaves, tree.values[leaves, 0], margins)


class Grower:
    def __init__(
        self,
        worker: Worker,
        data: Dataset,
        *,
        n_planes: int,
        max_depth: int,
        min_gain: float,
        features_a_node: int,
        budget_bytes: int,
    ) -> None:
        self._layout = data.layout.host
        self._max_depth, self._min_gain = max_depth, min_gain
        self._features_a_node = features_a_node
        self._finder = SplitFinder(worker, data, n_planes, budget_bytes)
        self.router = Router(worker.kernels, data.training.bins, data.layout, data.training.n_rows)

    def grow(
        self,
        summands: Sequence[Summand],
        root_totals: HostArray,
        rule: SplitRule,
        draws: DeviceArray | None,
        feature_key: int,
    ) -> Growth:
        """Afterwards `router` has the drawn rows in the tree's leaves."""
        self.router.start(draws)
        level = Level(
            np.zeros(1, np.int64), root_totals[None], np.array([feature_key], np.uint64), None
        )
        steps, totals, n_nodes = [], [level.totals], 1
        for _ in range(self._max_depth):
            best = self._finder.find(level, self.router.rows, summands, rule, self._choose_features)
            gains = best[:, GAIN].view(np.float64)
            slots = np.flatnonzero((gains > 0) & (gains >= self._min_gain))
            if not len(slots):
                break
            best, parents = best[slots], level.totals[slots]
            first_mask = LEFT_SUMS + root_totals.size
            children = n_nodes + np.arange(2 * len(slots))
            step = self._step(level.nodes[slots], children[::2], best, best[:, first_mask:])
            self.router.apply(step)
            steps.append(step)
            n_nodes += len(children)

            left = best[:, LEFT_SUMS:first_mask].reshape(parents.shape)
            sums = np.stack([left, parents - left], axis=1).reshape(-1, *root_totals.shape)
            totals.append(sums)
            keys = sampling.derived_keys(level.keys[slots, None], np.arange(2)).ravel()
            order = np.arange(len(children)) ^ np.repeat(sums[::2, 0, 1] > sums[1::2, 0, 1], 2)
            level = Level(children[order], sums[order], keys[order], slots)
        return Growth(steps, np.concatenate(totals))

    def _choose_features(self, node_keys: HostArray) -> HostArray | None:
        n_features = len(self._layout.kinds)
        if self._features_a_node == n_features:
            return None
        return sampling.choose_features(node_keys, n_features, self._features_a_node)

    def _step(
        self, nodes: HostArray, left_children: HostArray, best: HostArray, masks: HostArray
    ) -> Step:
        splits = np.empty((len(nodes), SPLIT_COLUMNS), np.int64)
        splits[:, FEATURE : MISSING + 1] = best[:, FEATURE : MISSING + 1]
        splits[:, NODE], splits[:, LEFT_CHILD] = nodes, left_children
        features, cell_starts = best[:, FEATURE], self._layout.cell_starts
        n_cells = cell_starts[features + 1] - cell_starts[features]
        n_words = np.where(self._layout.kinds[features] == CATEGORICAL, (n_cells + 63) // 64, 0)
        splits[:, MASK_START] = np.where(n_words > 0, np.cumsum(n_words) - n_words, -1)
        used = np.arange(masks.shape[1]) < n_words[:, None]
        return Step(splits, masks[used], best[:, GAIN].view(np.float64))
