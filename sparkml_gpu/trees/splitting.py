"""Finds the best split of every node of a level: build, reduce, search, agree.

Each worker sums its own rows over all features, receives the group's sums for its share of the
features, and searches those. Work goes in batches of nodes and blocks of features, within a
budget of bytes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import (
    CATEGORICAL,
    FEATURE,
    GAIN,
    LEFT_SUMS,
    Layout,
    Partition,
    SplitRule,
    Summand,
)
from sparkml_gpu.trees.dataset import Dataset
from sparkml_gpu.trees.worker import Worker

_PAIR_BYTES = 16


@dataclass(frozen=True)
class Level:
    """The open nodes. Below the root they come as siblings, the lighter one first."""

    nodes: HostArray
    totals: HostArray  # int64, (nodes, planes, 2)
    keys: HostArray  # uint64, from the path to each node
    parent_slots: HostArray | None  # for each two siblings, their parent's place in the last level


@dataclass(frozen=True)
class _Block:
    whole: Layout
    owned: Layout
    bounds: list[int]  # where each worker's cells start in the block


class SplitFinder:
    def __init__(self, worker: Worker, data: Dataset, n_planes: int, budget_bytes: int) -> None:
        self._kernels, self._group, self._data = worker.kernels, worker.group, data
        self._n_planes = n_planes
        layout = data.layout
        n_cells = np.diff(layout.host.cell_starts)
        self._mask_words = -(-int(n_cells[layout.of_kind(CATEGORICAL)].max(initial=0)) // 64)

        budget_cells = max(1, budget_bytes // (n_planes * _PAIR_BYTES))
        shares = _shares(layout, -(-2 * len(layout.cells) // budget_cells))
        self._blocks = [self._block(share) for share in shares if share.features]
        widest = max(len(block.whole.cells) for block in self._blocks)
        self._batch_size = 2 * max(1, budget_cells // (2 * widest))  # siblings stay together
        self._parents: DeviceArray | None = None

    def find(
        self,
        level: Level,
        rows: Partition,
        summands: Sequence[Summand],
        rule: SplitRule,
        choose_features: Callable[[HostArray], HostArray | None],
    ) -> HostArray:
        """One record for each node, the same on every worker. Call it level after level."""
        kernels, device = self._kernels, self._kernels.device
        n_nodes = len(level.nodes)
        best = np.zeros((n_nodes, LEFT_SUMS + 2 * self._n_planes + self._mask_words), np.int64)
        parents = None if level.parent_slots is None else self._parents
        self._parents = None
        for start in range(0, n_nodes, self._batch_size):
            batch = slice(start, start + self._batch_size)
            built = slice(batch.start, batch.stop, 1 if parents is None else 2)
            allowed = choose_features(level.keys[batch])
            for block in self._blocks:
                sums = self._sum(block, rows, summands, level.nodes[built], level.totals[built])
                if parents is not None and level.parent_slots is not None:
                    slots = level.parent_slots[batch.start // 2 : batch.stop // 2]
                    sums = kernels.with_siblings(sums, parents, slots)
                if block.owned.features:
                    totals = level.totals[batch]
                    found = kernels.search(
                        sums, block.owned, totals, allowed, rule, self._mask_words
                    )
                    best[batch] = _better(best[batch], device.to_host(found))
                if len(self._blocks) == 1 and n_nodes <= self._batch_size:
                    self._parents = sums
        return self._group.allreduce(best, _better)

    def _sum(
        self,
        block: _Block,
        rows: Partition,
        summands: Sequence[Summand],
        nodes: HostArray,
        totals: HostArray,
    ) -> DeviceArray:
        """The whole group's histograms of `nodes`, over the features that this worker owns."""
        kernels, device = self._kernels, self._kernels.device
        bins = self._data.training.bins
        nodes = np.ascontiguousarray(nodes)
        sums = kernels.build_histograms(bins, block.whole, summands, self._n_planes, rows, nodes)
        if self._group.size > 1:
            sums = device.to_device(self._group.reduce_scatter(device.to_host(sums), block.bounds))
        if self._data.any_sparse:
            kernels.complete_zero_bins(sums, block.owned, np.ascontiguousarray(totals))
        return sums

    def _block(self, whole: Layout) -> _Block:
        shares = _shares(whole, self._group.size)
        bounds = [share.cells.start - whole.cells.start for share in shares]
        return _Block(whole, shares[self._group.rank], [*bounds, len(whole.cells)])


def _shares(layout: Layout, count: int) -> list[Layout]:
    """Runs of whole features with about as many cells each. Some may be empty."""
    cells = layout.cells
    targets = [cells.start + len(cells) * share // count for share in range(count + 1)]
    edges = np.searchsorted(layout.host.cell_starts, targets).tolist()
    return [layout.narrowed(range(first, stop)) for first, stop in pairwise(edges)]


def _better(one: HostArray, other: HostArray) -> HostArray:
    ties = (one[:, GAIN] == other[:, GAIN]) & (one[:, FEATURE] < other[:, FEATURE])
    return np.where(((one[:, GAIN] > other[:, GAIN]) | ties)[:, None], one, other)
