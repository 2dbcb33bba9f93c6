"""Finds the best split of every node of a level: build, reduce, search, agree.

Each worker sums its own rows over all features, receives the group's sums for its share of the
features, and searches those. Work goes in batches of nodes and blocks of features, within a
budget of bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import (
    LEFT_SUMS,
    DenseBins,
    Layout,
    NodeTable,
    Partition,
    Search,
    SplitRule,
    Summand,
    better_records,
)
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees.data.dataset import Dataset
from sparkml_gpu.trees.grow.chance import count_tested
from sparkml_gpu.trees.grow.growth import to_tree
from sparkml_gpu.trees.grow.set_splits import grow_masks
from sparkml_gpu.trees.model.ensemble import Tree

_PAIR_BYTES = 16

# What a histogram costs, in additions to a cell: to fetch a row, and to clear and subtract a cell.
_ROW_COST, _CELL_COST = 24, 2
_LIGHTER_SHARE = 0.33  # of a level's rows, as a rule


class Offer(NamedTuple):
    """Each node draws the features that it may split on: `size` of these."""

    features: DeviceArray
    size: int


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
        self._kernels, self._group, self._data = TreeKernels.on(worker.device), worker.group, data
        self._reduce_scatter, self._n_planes = worker.reduce_scatter, n_planes
        self._summed, self.n_tested = worker.summed, count_tested(data)
        self.bins, self.layout = data.training.bins, data.layout  # that splits refer to
        self.words_by_feature = data.layout.mask_words()
        self.mask_words = int(self.words_by_feature.max())
        self._record_size = LEFT_SUMS + 2 * n_planes + self.mask_words

        self._budget_cells = max(1, budget_bytes // (n_planes * _PAIR_BYTES))
        shares = _shares(data.layout, -(-2 * len(data.layout.cells) // self._budget_cells))
        self._blocks = [self._block(share) for share in shares if share.features]
        widest = max(len(block.whole.cells) for block in self._blocks)
        self.batch_size = 2 * max(1, self._budget_cells // (2 * widest))  # siblings stay together
        self._cached_nodes = 1 + self._kernels.cached_bytes // (widest * n_planes * _PAIR_BYTES)
        self.parents: Any = None  # the last level's histograms, if they fit
        self._on_device = len(self._blocks) == 1 == self._group.size and not data.features.sets
        # Up to so many, a level may have places without a node.
        self.blind_nodes = min(self._kernels.blind_nodes, self.batch_size) if self._on_device else 0

    def find(
        self, search: Search, rows: Partition, sums: Statistics, offer: Offer | None, keep: bool
    ) -> DeviceArray:
        """One record for each node, the same on every worker.

        With `keep`, the next call is for children of these nodes.
        """
        device, n_nodes = self._kernels.device, len(search.level.nodes)
        parents = None if search.level.parent_slots is None else self.parents
        self.parents, batch_size = None, self.batch_size
        share = self._built_share(offer)
        direct = self._group.size == 1 and self._is_direct_cheaper(n_nodes, share)
        if direct:
            parents, batch_size = None, min(batch_size, 2 * int(1 + self._cached_nodes / share / 2))
        keep = keep and not direct and len(self._blocks) == 1 and n_nodes <= batch_size
        if self.n_tested:
            squares = self._kernels.sum_squares(sums.summands[0], rows, search)
            search = search._replace(squares=self._summed(squares))
        found = device.empty((n_nodes, self._record_size), np.int64)
        best = None if self._on_device else self._no_splits(n_nodes)
        for start in range(0, n_nodes, batch_size):
            batch = slice(start, start + batch_size)
            part = self._part(search, batch, offer)
            nodes = part.level.nodes if parents is None else part.level.nodes[::2].copy()
            allowed = part.allowed if direct and share < 1 else None
            for block in self._blocks:
                built = self._sum(block, rows, sums.summands, search.table, nodes, allowed)
                if block.owned.features:
                    kept = self._kernels.search(
                        built, parents, block.owned, part, found[batch], keep
                    )
                    if best is not None:
                        best[batch] = better_records(best[batch], device.to_host(found[batch]))
                else:  # it has nothing to keep, but must build the same nodes as the others
                    kept = built if keep else None
                self.parents = kept
        if best is None:
            return found
        best = self._group.allreduce(best, better_records)
        for feature in self._data.features.sets:
            self._offer_masks(
                feature, self._part(search, slice(0, n_nodes), offer), rows, sums, best
            )
        return device.to_device(best)

    def grow_tree(
        self, root: Search, rows: Partition, sums: Statistics, max_depth: int
    ) -> tuple[int, list[DeviceArray]] | None:
        """As `TreeKernels.grow_tree`, if the host has no part in any level."""
        if not self._on_device or 1 << max_depth > 2 * self.batch_size:
            return None
        added = self.bins, self.layout, sums.summands, rows
        return self._kernels.grow_tree(*added, root, max_depth, self.n_tested > 0)

    def _part(self, search: Search, batch: slice, offer: Offer | None) -> Search:
        if not (offer or batch.start) and batch.stop >= len(search.level.nodes):
            return search
        level, allowed = search.level.part(batch.start, batch.stop), None
        if offer:
            n_features = len(self.layout.features)
            allowed = self._kernels.choose_features(search.table, level.nodes, *offer, n_features)
        squares = None if search.squares is None else search.squares[batch]
        return search._replace(level=level, allowed=allowed, squares=squares)

    def _offer_masks(
        self, feature: int, search: Search, rows: Partition, sums: Statistics, best: HostArray
    ) -> None:
        to_host, (table, level, allowed, *_) = self._kernels.device.to_host, search
        nodes = to_host(level.nodes)
        totals = table._replace(rows=to_host(table.rows[level.nodes])).totals
        slots = np.flatnonzero(
            np.ones(len(nodes)) if allowed is None else to_host(allowed)[:, feature]
        )
        squares = None if search.squares is None else to_host(search.squares)
        size = max(1, self._budget_cells // (64 * self.mask_words))
        for some in (slots[start : start + size] for start in range(0, len(slots), size)):
            found = self._no_splits(len(some))
            where = rows, nodes[some], totals[some], None if squares is None else squares[some]
            grow_masks(self._kernels, self._group, self._data, feature, *where, *sums, found)
            best[some] = better_records(best[some], found)

    def _built_share(self, offer: Offer | None) -> float:
        """Of the features, where each node's histogram is built for itself alone."""
        skips = offer and self._kernels.skips_features and not self._data.training.any_sparse
        return offer.size / len(self.layout.features) if offer and skips else 1.0

    def _is_direct_cheaper(self, n_nodes: int, share: float) -> bool:
        """Whether summing every row costs less than subtracting half of the histograms."""
        n_rows, n_values = self._n_rows_and_values
        n_cells = n_nodes * self._n_planes * len(self._data.layout.cells)
        direct = _ROW_COST * n_rows + share * (n_values + n_cells / 2)
        return bool(
            direct < _LIGHTER_SHARE * (_ROW_COST * n_rows + n_values) + _CELL_COST * n_cells
        )

    @cached_property
    def _n_rows_and_values(self) -> tuple[int, int]:
        bins = self._data.training.bins
        n_rows, dense = len(bins[0]), isinstance(bins, DenseBins)
        return n_rows, n_rows * len(self.layout.features) if dense else bins[1].size

    def _no_splits(self, n_nodes: int) -> HostArray:
        return np.zeros((n_nodes, self._record_size), np.int64)

    def _sum(
        self,
        block: _Block,
        rows: Partition,
        summands: Sequence[Summand],
        table: NodeTable,
        nodes: DeviceArray,
        allowed: DeviceArray | None,
    ) -> DeviceArray:
        """The whole group's histograms of `nodes`, over the features that this worker owns."""
        kernels, bins = self._kernels, self._data.training.bins
        where = rows, nodes, allowed
        sums = kernels.build_histograms(bins, block.whole, summands, self._n_planes, *where)
        if self._group.size > 1:
            sums = self._reduce_scatter(sums, block.bounds)
        if self._data.training.any_sparse:
            kernels.complete_zero_bins(sums, block.owned, table, nodes)
        return sums

    def _block(self, whole: Layout) -> _Block:
        shares = _shares(whole, self._group.size)
        bounds = [share.cells.start - whole.cells.start for share in shares]
        return _Block(whole, shares[self._group.rank], [*bounds, len(whole.cells)])

    def to_tree(
        self, table: NodeTable, values: HostArray, covers: HostArray, output: int = 0
    ) -> Tree:
        return to_tree(table, self.words_by_feature, self.thresholds, values, covers, output)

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

    def rows_moved(self, rows: Partition, table: NodeTable, nodes: DeviceArray) -> None:
        """Histograms need nothing but the partition."""


def _shares(layout: Layout, count: int) -> list[Layout]:
    """Runs of whole features with about as many cells each. Some may be empty."""
    cells = layout.cells
    targets = [cells.start + len(cells) * share // count for share in range(count + 1)]
    edges = np.searchsorted(layout.host.cell_starts, targets).tolist()
    return [layout.narrowed(range(first, stop)) for first, stop in pairwise(edges)]
