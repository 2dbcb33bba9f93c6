"""Shares each tree kernel's work among the CPU device's threads."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.device import CpuDevice, recycled
from sparkml_gpu.devices.cpu.trees import (
    binning,
    class_search,
    exact,
    gradients,
    histograms,
    partition,
    scoring,
    search,
    sets,
    small_trees,
)
from sparkml_gpu.devices.cpu.trees.contributions import add_contributions
from sparkml_gpu.devices.tree_data import (
    DIGIT_BITS,
    LEFT_SUMS,
    NEWTON,
    TALLY_SLOTS,
    Bins,
    Constraints,
    DenseBins,
    Forest,
    Layout,
    Loss,
    Partition,
    Paths,
    RawRows,
    SortedRows,
    SplitRule,
    Summand,
    Targets,
    better_records,
)
from sparkml_gpu.devices.tree_kernels import TreeKernels

_GRAIN = 16_384  # rows or cells: handing less to another thread costs more than it saves

_LINE_BYTES = 64
_RANKED_ROWS = 1024  # fewer are walked one by one

_NO_DRAWS = np.empty(0, np.uint8)


def frozen(array: HostArray) -> HostArray:
    """A read-only view. Arrow's buffers are read-only, and each sort would compile apart."""
    view = array.view()
    view.flags.writeable = False
    return view


def _members(members: HostArray | None) -> HostArray:
    return np.empty((0, 0), np.int64) if members is None else members


def _row_planes(summand: Summand) -> HostArray:
    return np.empty(0, np.uint16) if summand.row_planes is None else summand.row_planes


class CpuTreeKernels(TreeKernels):
    device: CpuDevice
    block_values = 0
    cached_bytes = 4 << 20

    def __init__(self, device: CpuDevice) -> None:
        self.device = device
        self._spread = device.spread
        self._every_row = np.empty(0, np.uint32)
        self._ranked: tuple[HostArray, small_trees.RankedForest | None] | None = None

    def new_dense_bins(self, n_rows: int, n_features: int, dtype: DTypeLike) -> DenseBins:
        # Rows that start on a cache line, or share one evenly, are gathered with fewer loads.
        row_bytes = (n_features + -n_features % histograms.LANES) * np.dtype(dtype).itemsize
        row_bytes = 1 << (row_bytes - 1).bit_length() if row_bytes < _LINE_BYTES else row_bytes
        memory = np.empty(n_rows * row_bytes + _LINE_BYTES, np.uint8)
        aligned = memory[-memory.ctypes.data % _LINE_BYTES :][: n_rows * row_bytes]
        by_row = aligned.reshape(n_rows, row_bytes).view(dtype)
        return DenseBins(by_row, np.empty((n_features, n_rows), dtype))

    def bin_dense(self, raw: RawRows, layout: Layout, bins: DenseBins, first_row: int) -> None:
        values = frozen(raw.values).reshape(raw.n_rows, raw.n_features)

        def work(_: int, start: int, stop: int) -> None:
            top = first_row + start
            binning.bin_dense(values[start:stop], layout.host, bins.by_row, bins.by_feature, top)

        self._spread(raw.n_rows, work, 1 + _GRAIN // raw.n_features)

    def bin_sparse(self, raw: RawRows, layout: Layout, cells: HostArray) -> None:
        values, indices = frozen(raw.values), frozen(np.asarray(raw.indices))

        def work(_: int, start: int, stop: int) -> None:
            span = slice(start, stop)
            binning.bin_sparse(values[span], indices[span], layout.host, cells[span])

        self._spread(len(values), work, _GRAIN)

    def gradients(
        self, loss: Loss, targets: Targets, output: int, pairs: HostArray | None, moments: bool
    ) -> HostArray:
        parts = np.zeros((self.device.threads, 3, TALLY_SLOTS), np.int64)
        kernel = gradients.gradients_of(loss.code)
        rows = targets if targets.offsets is not None else targets._replace(offsets=np.empty(0))
        written = np.empty((0, 2), np.int64) if pairs is None else pairs

        def work(part: int, start: int, stop: int) -> None:
            kernel(loss.parameter, *rows, output, start, stop, written, moments, parts[part])

        self._spread(len(targets.labels), work, _GRAIN)
        return np.asarray(parts.sum(axis=0))

    def sum_digits(
        self,
        values: HostArray,
        weights: HostArray,
        groups: HostArray,
        prefixes: HostArray,
        shift: int,
    ) -> HostArray:
        parts = np.zeros((self.device.threads, len(prefixes), 1 << DIGIT_BITS), np.int64)

        def work(part: int, start: int, stop: int) -> None:
            rows = values[start:stop], weights[start:stop], groups[start:stop]
            gradients.sum_digits(*rows, prefixes, shift, parts[part])

        self._spread(len(values), work, _GRAIN)
        return np.asarray(parts.sum(axis=0))

    def quantise(
        self, pairs: HostArray, scales: tuple[float, float], draws: HostArray | None
    ) -> HostArray:
        parts = np.zeros((self.device.threads, 2), np.int64)

        def work(part: int, start: int, stop: int) -> None:
            copies = _NO_DRAWS if draws is None else draws[start:stop]
            gradients.quantise(pairs[start:stop], *scales, copies, parts[part])

        self._spread(len(pairs), work, _GRAIN)
        return np.asarray(parts.sum(axis=0))

    def draw_rows(self, row_keys: HostArray, tree_key: int, limits: HostArray) -> HostArray:
        draws = np.empty(len(row_keys), np.uint8)

        def work(_: int, start: int, stop: int) -> None:
            gradients.draw_rows(
                row_keys[start:stop], np.uint64(tree_key), limits, draws[start:stop]
            )

        self._spread(len(draws), work, _GRAIN)
        return draws

    def start_tree(self, rows: Partition, draws: HostArray | None, drawn: bool) -> None:
        size = rows.n_rows
        if draws is None:
            if len(self._every_row) < size:
                self._every_row = np.arange(size, dtype=np.uint32)
            rows.rows[:size] = self._every_row[:size]
        else:
            size = partition.select_rows(draws, drawn, rows.rows)
        rows.ranges[0] = 0, size

    def build_histograms(
        self,
        bins: Bins,
        layout: Layout,
        summands: Sequence[Summand],
        n_planes: int,
        rows: Partition,
        nodes: HostArray,
    ) -> HostArray:
        cells, features = layout.cells, layout.features
        starts, stops = rows.ranges[nodes].T
        ends = np.cumsum(stops - starts)
        # Threads take equal runs of the nodes' rows. One that begins inside a node sums that
        # node's share into a spare histogram.
        sums = recycled(len(nodes) + self.device.threads - 1, n_planes, len(cells), 2)
        sums.fill(0)
        spares: dict[int, int] = {}
        cell_starts = layout.host.cell_starts[features.start : features.stop + 1] - cells.start

        def work(part: int, first: int, last: int) -> None:
            segments = np.empty((len(nodes), 3), np.int64)
            segments[:, 0] = np.maximum(starts, stops - ends + first)
            segments[:, 1] = np.minimum(stops, stops - ends + last).clip(0)
            slots = np.arange(len(nodes))
            if part:
                entered = int(np.searchsorted(ends, first, side="right"))
                slots[entered] = spare = len(nodes) + part - 1
                spares[spare] = entered
            for summand in summands:
                segments[:, 2] = (slots * n_planes + summand.plane) * len(cells)
                rest = summand.pairs, summand.row_planes, rows.rows, segments, sums.reshape(-1, 2)
                if isinstance(bins, DenseBins):
                    quads = bins.by_row.view(f"u{histograms.LANES * bins.by_row.itemsize}")
                    histograms.add_dense(quads, features.start, cell_starts, *rest)
                else:
                    histograms.add_sparse(bins.offsets, bins.cells, cells.start, cells.stop, *rest)

        self._spread(int(ends[-1]), work, _GRAIN // 8)
        for spare, slot in spares.items():
            sums[slot] += sums[spare]
        return sums[: len(nodes)]

    def complete_zero_bins(self, sums: HostArray, layout: Layout, totals: HostArray) -> None:
        first, stop = layout.features.start, layout.features.stop
        cell_starts = layout.host.cell_starts[first : stop + 1]
        histograms.complete_zero_bins(sums, cell_starts, layout.host.zero_bins[first:stop], totals)

    def with_siblings(
        self, built: HostArray, parents: HostArray, parent_slots: HostArray
    ) -> HostArray:
        both = recycled(2 * len(built), *built.shape[1:])
        flat = [each.reshape(len(each), built[0].size) for each in (built, parents, both)]
        histograms.with_siblings(flat[0], flat[1], parent_slots, flat[2])
        return both

    def search(
        self,
        sums: HostArray,
        layout: Layout,
        totals: HostArray,
        allowed: HostArray | None,
        rule: SplitRule,
        mask_words: int,
        constraints: Constraints | None,
    ) -> HostArray:
        best = np.zeros((len(sums), LEFT_SUMS + 2 * sums.shape[1] + mask_words), np.int64)
        chosen = np.empty((len(sums), 0), np.uint8) if allowed is None else allowed
        features = layout.features.start, layout.features.stop

        def work(_: int, start: int, stop: int) -> None:
            span = slice(start, stop)
            given = sums[span], layout.host, *features, totals[span], chosen[span], rule
            if rule.criterion == NEWTON:
                orders = np.empty((2, 64 * mask_words), np.int64) if mask_words else None
                limits = constraints and constraints.of(span)
                room = np.empty((2, sums.shape[2])), np.empty(64 * mask_words), orders
                search.search(*given, limits, *room, best[span])
            else:
                class_search.search_classes(*given, best[span])

        self._spread(len(sums), work, 1 + _GRAIN // max(1, sums.shape[2]))
        return best

    def split_rows(
        self, bins: Bins, layout: Layout, rows: Partition, splits: HostArray, masks: HostArray
    ) -> None:
        if isinstance(bins, DenseBins):
            flat, offsets = bins.by_feature.reshape(-1), None
        else:
            flat, offsets = bins.cells, bins.offsets

        def work(_: int, start: int, stop: int) -> None:
            some, members = splits[start:stop], _members(bins.members)
            partition.split_rows(
                flat, offsets, members, layout.host, some, masks, rows.rows, rows.ranges
            )

        self._spread(len(splits), work, 1 if rows.n_rows > _GRAIN else len(splits))

    def load_dense_bins(self, by_row: HostArray) -> DenseBins:
        bins = self.new_dense_bins(len(by_row), by_row.shape[1], by_row.dtype)
        bins.by_row[:, : by_row.shape[1]] = by_row
        for top in range(0, len(by_row), 4096):  # NumPy transposes faster within the cache
            bins.by_feature[:, top : top + 4096] = by_row[top : top + 4096].T
        return bins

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

        def work(_: int, start: int, stop: int) -> None:
            where = rows.rows, rows.ranges[nodes[start:stop]], sums[start:stop]
            for summand in summands:
                what = summand.pairs, summand.plane, _row_planes(summand)
                sets.sum_members(members, words.start, masks[start:stop], *what, *where)

        self._spread(len(nodes), work)
        return sums

    def start_sorted(self, lists: SortedRows, draws: HostArray | None) -> None:
        exact.start_sorted(lists.presorted, _NO_DRAWS if draws is None else draws, lists.entries)

    def search_sorted(
        self,
        lists: SortedRows,
        summands: Sequence[Summand],
        rows: Partition,
        nodes: HostArray,
        totals: HostArray,
        allowed: HostArray | None,
        rule: SplitRule,
    ) -> HostArray:
        channels = totals.reshape(len(nodes), -1)
        best = np.zeros((self.device.threads, len(nodes), LEFT_SUMS + channels.shape[1]), np.int64)
        chosen = np.empty((len(nodes), 0), np.uint8) if allowed is None else allowed
        counts = summands[1].pairs if len(summands) > 1 else np.empty((0, 2), np.int64)

        def work(part: int, start: int, stop: int) -> None:
            span = slice(start, stop)
            exact.search_sorted(
                *(lists.entries[span], lists.features[span], lists.missing_ranks[span]),
                *(
                    summands[0].pairs,
                    _row_planes(summands[0]),
                    counts,
                    rows.ranges[nodes],
                    channels,
                ),
                *(np.ascontiguousarray(chosen[:, span]), rule, best[part]),
            )

        self._spread(len(lists.entries), work)
        return reduce(better_records, list(best))

    def split_sorted(self, lists: SortedRows, rows: Partition, splits: HostArray) -> None:
        goes_left = np.empty(rows.n_rows, np.uint8)
        exact.mark_sides(splits, rows.rows, rows.ranges, goes_left)

        def work(_: int, start: int, stop: int) -> None:
            exact.split_sorted(lists.entries[start:stop], splits, rows.ranges, goes_left)

        self._spread(len(lists.entries), work)

    def add_leaf_values(
        self, rows: Partition, leaves: HostArray, values: HostArray, margins: HostArray
    ) -> None:
        # One thread: leaves interleave in `margins`, and two would fight over its cache lines.
        partition.add_leaf_values(rows.rows, rows.ranges, leaves, values, margins)

    def _score_ranks(
        self, ranked: small_trees.RankedForest, forest: Forest, raw: RawRows, margins: HostArray
    ) -> None:
        values = frozen(raw.values).reshape(raw.n_rows, raw.n_features)

        def work(_: int, start: int, stop: int) -> None:
            ranks = self.new_dense_bins(stop - start, raw.n_features, ranked.ranks.dtype)
            binning.bin_dense(values[start:stop], ranked.layout, ranks.by_row, ranks.by_feature, 0)
            small_trees.score_ranks(ranked, forest, ranks.by_feature, margins[start:stop])

        self._spread(raw.n_rows, work, _RANKED_ROWS)

    def score(self, forest: Forest, raw: RawRows, base: HostArray) -> HostArray:
        margins = np.tile(base, (raw.n_rows, 1))
        if raw.offsets is None and raw.n_rows >= _RANKED_ROWS:
            if self._ranked is None or self._ranked[0] is not forest.thresholds:
                self._ranked = forest.thresholds, small_trees.rank_forest(forest, raw.n_features)
            if ranked := self._ranked[1]:
                self._score_ranks(ranked, forest, raw, margins)
                return margins

        def work(_: int, start: int, stop: int) -> None:
            scoring.score(forest, *_unpacked(raw), start, stop, margins)

        self._spread(raw.n_rows, work, 1 + _GRAIN // max(1, len(forest.roots)))
        return margins

    def contributions(
        self, forest: Forest, paths: Paths, raw: RawRows, n_outputs: int, n_slots: int
    ) -> HostArray:
        sums = np.zeros((n_outputs, n_slots, raw.n_rows))

        def work(_: int, start: int, stop: int) -> None:
            add_contributions(forest, paths, *_unpacked(raw), start, stop, sums)

        self._spread(raw.n_rows, work, 1 + _GRAIN // len(paths.nodes))
        return sums


def _unpacked(raw: RawRows) -> tuple[HostArray, HostArray | None, HostArray, HostArray, int]:
    indices = frozen(np.empty(0, np.int32) if raw.indices is None else raw.indices)
    return frozen(raw.values), raw.offsets, indices, _members(raw.members), raw.n_features
