"""Gives the core's tree kernels their room, and the CPU device's threads."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sparkml_gpu.devices.base import HostArray, recycled
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.labels import Labelled
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.cpu.small_trees import RankedForest, rank_forest
from sparkml_gpu.devices.tree_data import (
    DIGIT_BITS,
    LEFT_SUMS,
    SQUARES_WORDS,
    TALLY_SLOTS,
    BinLayout,
    Bins,
    DenseBins,
    Forest,
    Layout,
    Level,
    Loss,
    NodeTable,
    Partition,
    Paths,
    RawRows,
    Search,
    SortedRows,
    SplitRule,
    Summand,
    Targets,
)
from sparkml_gpu.devices.tree_kernels import TreeKernels

_WORD_BYTES, _LINE_BYTES = 8, 64
_RANKED_ROWS = 1024  # fewer are walked one by one
_RANKS_A_BLOCK = 1 << 21  # that stay in the cache until they are scored


def _span(layout: Layout) -> tuple[BinLayout, int, int]:
    return layout.host, layout.features.start, layout.features.stop


class CpuTreeKernels(TreeKernels):
    device: CpuDevice
    block_values = 0
    cached_bytes = 4 << 20
    blind_nodes = 0
    skips_features = True

    def __init__(self, device: CpuDevice) -> None:
        self.device, self._threads = device, device.threads
        self._flags = np.empty(0, np.uint8)
        self._rulers: tuple[BinLayout, HostArray] | None = None
        self._ranked: tuple[HostArray, RankedForest | None] | None = None

    def new_dense_bins(self, n_rows: int, n_features: int, dtype: DTypeLike) -> DenseBins:
        # Rows that start on a cache line, or share one evenly, are gathered with fewer loads.
        size = n_features * np.dtype(dtype).itemsize
        size = 1 << (size - 1).bit_length() if size < _LINE_BYTES else size + -size % _WORD_BYTES
        memory = np.empty(n_rows * size + _LINE_BYTES, np.uint8)
        aligned = memory[-memory.ctypes.data % _LINE_BYTES :][: n_rows * size]
        by_row = aligned.reshape(n_rows, size).view(dtype)
        return DenseBins(by_row, np.empty((n_features, n_rows), dtype))

    def load_dense_bins(self, by_row: HostArray) -> DenseBins:
        bins = self.new_dense_bins(len(by_row), by_row.shape[1], by_row.dtype)
        bins.by_row[:, : by_row.shape[1]] = by_row
        for top in range(0, len(by_row), 4096):  # NumPy transposes faster within the cache
            bins.by_feature[:, top : top + 4096] = by_row[top : top + 4096].T
        return bins

    def bin_dense(self, raw: RawRows, layout: Layout, bins: DenseBins, first_row: int) -> None:
        rulers = self._rulers  # a model's kernels may be scoring on several threads
        if rulers is None or rulers[0] is not layout.host:
            rulers = layout.host, np.empty(core.rulers_size(layout.host), np.uint16)
            core.mark_rulers(*rulers)
            self._rulers = rulers
        core.bin_dense(self._threads, raw.for_kernels, *rulers, bins, first_row)

    def bin_sparse(self, raw: RawRows, layout: Layout, cells: HostArray) -> None:
        core.bin_sparse(self._threads, raw.values, raw.indices, layout.host, cells)

    def gradients(
        self,
        loss: Loss,
        targets: Targets,
        output: int,
        pairs: HostArray | None,
        moments: HostArray | None = None,
    ) -> HostArray:
        tallies = np.zeros((3 + (moments is not None), TALLY_SLOTS), np.int64)
        core.gradients(self._threads, *loss, targets, output, pairs, moments, tallies)
        return tallies

    def sum_digits(
        self,
        values: HostArray,
        weights: HostArray,
        groups: HostArray,
        prefixes: HostArray,
        shift: int,
    ) -> HostArray:
        sums = np.zeros((len(prefixes), 1 << DIGIT_BITS), np.int64)
        core.sum_digits(self._threads, values, weights, groups, prefixes, shift, sums)
        return sums

    def quantise(
        self,
        floats: HostArray,
        scales: tuple[float, float],
        draws: HostArray | None,
        pairs: HostArray,
        sums: HostArray,
    ) -> None:
        core.quantise(self._threads, floats, *scales, draws, pairs, sums)

    def draw_rows(self, row_keys: HostArray, tree_key: int, limits: HostArray) -> HostArray:
        draws = np.empty(len(row_keys), np.uint8)
        core.draw_rows(self._threads, row_keys, tree_key, limits, draws)
        return draws

    def new_partition(
        self, bins: Bins, layout: Layout, n_rows: int, n_nodes: int, max_depth: int | None
    ) -> Partition:
        rows = super().new_partition(bins, layout, n_rows, n_nodes, max_depth)
        return Labelled(*rows) if max_depth and Labelled.suits(bins, layout, max_depth) else rows

    def start_tree(self, rows: Partition, draws: HostArray | None, drawn: bool) -> None:
        if isinstance(rows, Labelled):
            rows.start(draws, drawn)
        else:
            core.start_tree(rows, draws, drawn)

    def plant(
        self, table: NodeTable, totals: HostArray, key: int, longest_step: float, rule: SplitRule
    ) -> None:
        core.plant(table, totals, key, longest_step, rule)

    def choose_features(
        self, table: NodeTable, nodes: HostArray, offered: HostArray, size: int, n_features: int
    ) -> HostArray:
        allowed = np.zeros((len(nodes), n_features), np.uint8)
        core.choose_features(self._threads, table, nodes, offered, size, allowed)
        return allowed

    def build_histograms(
        self,
        bins: Bins,
        layout: Layout,
        summands: Sequence[Summand],
        n_planes: int,
        rows: Partition,
        nodes: HostArray,
        allowed: HostArray | None = None,
    ) -> HostArray:
        sums = recycled(len(nodes), n_planes, len(layout.cells), 2)
        added = bins, _span(layout), tuple(summands)
        if not isinstance(rows, Labelled):
            core.build_histograms(self._threads, *added, rows, nodes, allowed, sums)
        elif sums.shape[1:3] == (1, 1) and len(summands) == 1:
            return rows.totals(self._threads, summands[0].pairs, nodes).reshape(sums.shape)
        else:
            core.build_by_labels(self._threads, *added, rows.labels, rows, nodes, allowed, sums)
        return sums

    def complete_zero_bins(
        self, sums: HostArray, layout: Layout, table: NodeTable, nodes: HostArray
    ) -> None:
        core.complete_zero_bins(self._threads, sums, _span(layout), table, nodes)

    def sum_squares(self, summand: Summand, rows: Partition, wanted: Search) -> HostArray:
        nodes = wanted.level.nodes
        squares = np.zeros((len(nodes), SQUARES_WORDS), np.int64)
        core.sum_squares(self._threads, summand, rows, wanted.table, nodes, wanted.rule, squares)
        return squares

    def search(
        self,
        built: HostArray,
        parents: Any,
        layout: Layout,
        wanted: Search,
        best: HostArray,
        keep: bool,
    ) -> Any:
        table, (nodes, parent_slots), *judged = wanted
        siblings = recycled(*built.shape) if keep and parents else None
        best.fill(0)
        given = built, parents, parent_slots, siblings
        core.search(self._threads, *given, _span(layout), table, nodes, *judged, best)
        return (built, siblings) if keep else None

    def advance(self, wanted: Search, best: HostArray, first_child: int) -> tuple[Level, HostArray]:
        nodes, counts = wanted.level.nodes, np.empty(2, np.int64)
        level = Level(np.empty(2 * len(nodes), np.int64), np.empty(len(nodes), np.int64))
        judged = wanted.directions, wanted.rule
        core.advance(wanted.table, nodes, best, first_child, *judged, *level, counts)
        return level, counts

    def split_rows(
        self, bins: Bins, layout: Layout, rows: Partition, table: NodeTable, nodes: HostArray
    ) -> None:
        if isinstance(rows, Labelled):
            assert isinstance(bins, DenseBins)
            core.relabel_rows(
                self._threads, bins.by_feature, layout.host, table, nodes, rows.labels
            )
            return
        core.split_rows(self._threads, bins, layout.host, rows, table, nodes, self._marks(rows))

    def grow_tree(
        self,
        bins: Bins,
        layout: Layout,
        summands: Sequence[Summand],
        rows: Partition,
        wanted: Search,
        max_depth: int,
        tests_chance: bool,
    ) -> tuple[int, list[HostArray]] | None:
        if not isinstance(bins, DenseBins):
            return None
        table, most_built = wanted.table, 1 << max(0, max_depth - 2)
        histograms = recycled(2, most_built, table.n_planes, len(layout.cells), 2)
        opened, sizes = np.empty(1 << max_depth, np.int64), np.zeros(max_depth, np.int64)
        added = bins, _span(layout), tuple(summands), rows, self._marks(rows)
        judged = table, wanted.rule, wanted.directions, tests_chance
        n_nodes = core.grow_tree(
            self._threads, *added, isinstance(rows, Labelled), *judged, histograms, opened, sizes
        )
        ends = accumulate(filter(None, sizes.tolist()), initial=0)
        return n_nodes, [opened[start:stop] for start, stop in pairwise(ends)]

    def _marks(self, rows: Partition) -> HostArray:
        """A byte for each row: its label, or room for a flag."""
        if isinstance(rows, Labelled):
            return rows.labels
        if len(self._flags) < rows.n_rows:
            self._flags = np.empty(rows.n_rows, np.uint8)
        return self._flags[: rows.n_rows]

    def sum_members(
        self,
        members: HostArray,
        words: range,
        masks: HostArray,
        summands: Sequence[Summand],
        n_planes: int,
        rows: Partition,
        nodes: HostArray,
    ) -> HostArray:
        sums = np.zeros((len(nodes), n_planes, 64 * len(words), 2), np.int64)
        added = tuple(summands), rows, nodes
        core.sum_members(self._threads, members, words.start, masks, *added, sums)
        return sums

    def start_sorted(self, lists: SortedRows, draws: HostArray | None) -> None:
        core.start_sorted(self._threads, lists, draws)

    def search_sorted(
        self, lists: SortedRows, summands: Sequence[Summand], rows: Partition, wanted: Search
    ) -> HostArray:
        table, (nodes, _), allowed, rule, *_ = wanted
        best = np.zeros((len(nodes), LEFT_SUMS + 2 * table.n_planes), np.int64)
        added = tuple(summands), rows
        core.search_sorted(self._threads, lists, *added, table, nodes, allowed, rule, best)
        return best

    def split_sorted(
        self, lists: SortedRows, rows: Partition, table: NodeTable, nodes: HostArray
    ) -> None:
        core.split_sorted(self._threads, lists, rows, table, nodes)

    def list_leaves(
        self, table: NodeTable, centre: float = 0.0, factor: float = 1.0
    ) -> tuple[HostArray, HostArray]:
        leaves, values = np.empty(len(table.rows), np.int64), np.empty(len(table.rows))
        core.list_leaves(table, centre, factor, leaves, values)
        return leaves, values

    def add_leaf_values(
        self, rows: Partition, leaves: HostArray, values: HostArray, margins: HostArray
    ) -> None:
        if isinstance(rows, Labelled):
            core.add_by_label(self._threads, rows.labels, leaves, values, margins)
        else:
            core.add_leaf_values(self._threads, rows, leaves, values, margins)

    def score(self, forest: Forest, raw: RawRows, base: HostArray) -> HostArray:
        margins = np.empty((raw.n_rows, len(base)))
        margins[:] = base
        if raw.offsets is None and raw.n_rows >= _RANKED_ROWS:
            if self._ranked is None or self._ranked[0] is not forest.thresholds:
                self._ranked = forest.thresholds, rank_forest(forest, raw.n_features)
            if ranked := self._ranked[1]:
                self._score_ranks(ranked, forest, raw, margins)
                return margins
        core.score(self._threads, forest, raw.for_kernels, margins)
        return margins

    def _score_ranks(
        self, ranked: RankedForest, forest: Forest, raw: RawRows, margins: HostArray
    ) -> None:
        layout, *splits = ranked
        step = self._threads * max(_RANKED_ROWS, _RANKS_A_BLOCK // raw.n_features)
        for top in range(0, raw.n_rows, step):
            part, dtype = raw.sliced(top, top + step), ranked.ranks.dtype
            ranks = np.empty((part.n_features, part.n_rows), dtype)
            self.bin_dense(part, layout, DenseBins(np.empty((part.n_rows, 0), dtype), ranks), 0)
            core.score_ranks(self._threads, (*splits, ranks), forest, margins[top : top + step])

    def contributions(
        self, forest: Forest, paths: Paths, raw: RawRows, n_outputs: int, n_slots: int
    ) -> HostArray:
        sums = np.zeros((n_outputs, n_slots, raw.n_rows))
        core.add_contributions(self._threads, forest, paths, raw.for_kernels, sums)
        return sums
