"""Finds the best split of every node of a level: build, reduce, search, agree.

Each worker sums its own rows over all features, receives the group's sums for its share of the
features, and searches those. Work goes in batches of nodes and blocks of features, within a
budget of bytes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import (
    LEFT_SUMS,
    Constraints,
    DenseBins,
    Layout,
    Partition,
    SplitRule,
    Summand,
    better_records,
)
from sparkml_gpu.trees.dataset import Dataset
from sparkml_gpu.trees.set_splits import grow_masks
from sparkml_gpu.trees.worker import Worker

_PAIR_BYTES = 16


# From the keys of some nodes, uint8 (nodes, features): which may be split on. None for all.
FeatureChooser = Callable[[HostArray], HostArray | None]


class Level(NamedTuple):
    """The open nodes. Below the roots they come as siblings, the lighter one first."""

    nodes: HostArray
    totals: HostArray  # int64, (nodes, planes, 2)
    keys: HostArray  # uint64, from the path to each node
    parent_slots: HostArray | None  # for each two siblings, their parent's place in the last level
    constraints: Constraints | None = None

    @classmethod
    def root(cls, totals: HostArray, key: int) -> "Level":
        return cls(np.zeros(1, np.int64), totals[None], np.array([key], np.uint64), None)

    def siblings(self, wanted: HostArray) -> "Level":
        """`wanted` has one flag for each two siblings."""
        assert self.parent_slots is not None
        return self.take(np.repeat(wanted, 2), self.parent_slots[wanted])

    def take(self, slots: HostArray, parent_slots: HostArray | None) -> "Level":
        constraints = self.constraints and self.constraints.of(slots)
        return Level(
            self.nodes[slots], self.totals[slots], self.keys[slots], parent_slots, constraints
        )


class Statistics(NamedTuple):
    """What the rows add up for one tree, and how the sums are judged."""

    summands: Sequence[Summand]
    rule: SplitRule

    @property
    def n_planes(self) -> int:
        return max(1, (int(self.rule.n_classes) + 1) // 2) + (self.rule.min_count > 0)

    def weights(self, totals: HostArray) -> HostArray:
        """For each node, its hessian or the weight of all its classes, in fixed point."""
        if not self.rule.n_classes:
            return totals[:, 0, 1]
        return np.asarray(self.class_weights(totals).sum(axis=1))

    def class_weights(self, totals: HostArray) -> HostArray:
        return totals.reshape(len(totals), -1)[:, : int(self.rule.n_classes)]


@dataclass(frozen=True)
class _Block:
    whole: Layout
    owned: Layout
    bounds: list[int]  # where each worker's cells start in the block


class SplitFinder:
    """Splits between bins. `ExactFinder` overrides the hooks at the end."""

    def __init__(self, worker: Worker, data: Dataset, n_planes: int, budget_bytes: int) -> None:
        self._kernels, self._group, self._data = worker.kernels, worker.group, data
        self._reduce_scatter, self._n_planes = worker.reduce_scatter, n_planes
        self.bins, self.layout = data.training.bins, data.layout  # that splits refer to
        self._mask_words = int(data.layout.mask_words().max())

        self._budget_cells = max(1, budget_bytes // (n_planes * _PAIR_BYTES))
        shares = _shares(data.layout, -(-2 * len(data.layout.cells) // self._budget_cells))
        self._blocks = [self._block(share) for share in shares if share.features]
        widest = max(len(block.whole.cells) for block in self._blocks)
        self.batch_size = 2 * max(1, self._budget_cells // (2 * widest))  # siblings stay together
        self._cached_nodes = 1 + self._kernels.cached_bytes // (widest * n_planes * _PAIR_BYTES)
        self.parents: DeviceArray | None = None  # the last level's histograms, if they fit

    def find(
        self, level: Level, rows: Partition, sums: Statistics, choose: FeatureChooser
    ) -> HostArray:
        """One record for each node, the same on every worker. Call it level after level."""
        kernels, device = self._kernels, self._kernels.device
        n_nodes = len(level.nodes)
        best = self._no_splits(n_nodes)
        parents = None if level.parent_slots is None else self.parents
        self.parents, batch_size = None, self.batch_size
        if self._are_small(n_nodes):
            parents, batch_size = None, min(batch_size, self._cached_nodes)
        for start in range(0, n_nodes, batch_size):
            batch = slice(start, start + batch_size)
            built = slice(batch.start, batch.stop, 1 if parents is None else 2)
            allowed = choose(level.keys[batch])
            for block in self._blocks:
                cells = self._sum(
                    block, rows, sums.summands, level.nodes[built], level.totals[built]
                )
                if parents is not None and level.parent_slots is not None:
                    slots = level.parent_slots[batch.start // 2 : batch.stop // 2]
                    cells = kernels.with_siblings(cells, parents, slots)
                if block.owned.features:
                    limits = level.constraints and level.constraints.of(batch)
                    judged = level.totals[batch], allowed, sums.rule, self._mask_words, limits
                    found = kernels.search(cells, block.owned, *judged)
                    best[batch] = better_records(best[batch], device.to_host(found))
                if len(self._blocks) == 1 and n_nodes <= batch_size:
                    self.parents = cells
        best = self._group.allreduce(best, better_records)
        for feature in self._data.features.sets:
            allowed = choose(level.keys)
            slots = np.arange(n_nodes) if allowed is None else np.flatnonzero(allowed[:, feature])
            size = max(1, self._budget_cells // (64 * self._mask_words))
            for some in (slots[start : start + size] for start in range(0, len(slots), size)):
                found = self._no_splits(len(some))
                where = rows, level.nodes[some], level.totals[some]
                grow_masks(kernels, self._group, self._data, feature, *where, *sums, found)
                best[some] = better_records(best[some], found)
        return best

    def _are_small(self, n_nodes: int) -> bool:
        """Whether summing every row costs less than subtracting half of the histograms."""
        bins = self._data.training.bins
        n_values = bins.by_row.size if isinstance(bins, DenseBins) else bins.cells.size
        n_cells = n_nodes * self._n_planes * len(self._data.layout.cells)
        return self._group.size == 1 and 2 * n_cells > n_values

    def _no_splits(self, n_nodes: int) -> HostArray:
        return np.zeros((n_nodes, LEFT_SUMS + 2 * self._n_planes + self._mask_words), np.int64)

    def _sum(
        self,
        block: _Block,
        rows: Partition,
        summands: Sequence[Summand],
        nodes: HostArray,
        totals: HostArray,
    ) -> DeviceArray:
        """The whole group's histograms of `nodes`, over the features that this worker owns."""
        kernels, bins = self._kernels, self._data.training.bins
        nodes = np.ascontiguousarray(nodes)
        sums = kernels.build_histograms(bins, block.whole, summands, self._n_planes, rows, nodes)
        if self._group.size > 1:
            sums = self._reduce_scatter(sums, block.bounds)
        if self._data.training.any_sparse:
            kernels.complete_zero_bins(sums, block.owned, np.ascontiguousarray(totals))
        return sums

    def _block(self, whole: Layout) -> _Block:
        shares = _shares(whole, self._group.size)
        bounds = [share.cells.start - whole.cells.start for share in shares]
        return _Block(whole, shares[self._group.rank], [*bounds, len(whole.cells)])

    def thresholds(self, features: HostArray, bins: HostArray) -> HostArray:
        """Of numeric splits. Past the last cut, only missing values go right."""
        layout = self.layout.host
        positions = layout.table_starts[features] + bins
        has_cut = positions < layout.table_starts[features + 1]
        thresholds = np.full(len(features), np.inf)
        thresholds[has_cut] = layout.table[positions[has_cut]]
        return thresholds

    def tree_started(self, draws: DeviceArray | None) -> None:
        """Histograms need nothing but the partition."""

    def rows_moved(self, rows: Partition, splits: HostArray) -> None:
        """Histograms need nothing but the partition."""


def _shares(layout: Layout, count: int) -> list[Layout]:
    """Runs of whole features with about as many cells each. Some may be empty."""
    cells = layout.cells
    targets = [cells.start + len(cells) * share // count for share in range(count + 1)]
    edges = np.searchsorted(layout.host.cell_starts, targets).tolist()
    return [layout.narrowed(range(first, stop)) for first, stop in pairwise(edges)]
