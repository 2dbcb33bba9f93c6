"""Builds histograms. A segment is (start, stop) in `rows`, and the pair where its sums begin."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import add_pair, prefetch
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.lookups import lower_bound

LANES = 4  # features that are summed in one step; rows of bins are padded to a multiple

_BLOCK_FEATURES = 64  # a cache line of a row's bins, and a histogram that stays in the L2 cache
_ROWS_AHEAD = 16
_STRIDE = 257  # not a power of two, or equal bins of all features would share a cache set
_MANY_ROWS = 1024  # enough to pay for folding a scratch histogram


@helper
def _row_at(
    position: int, stop: int, rows: HostArray, bins: HostArray, block: range, pairs: HostArray
) -> np.uint64:
    """Also starts to fetch a later row."""
    coming = np.uint64(rows[np.uint64(min(position + _ROWS_AHEAD, stop - 1))])
    prefetch(bins, coming * np.uint64(bins.shape[1]) + np.uint64(block.start))
    prefetch(pairs, coming * np.uint64(2))
    return np.uint64(rows[np.uint64(position)])


@kernel
def add_dense(
    bins: HostArray,
    first_feature: int,
    cell_starts: HostArray,
    pairs: HostArray,
    row_planes: HostArray | None,
    rows: HostArray,
    segments: HostArray,
    sums: HostArray,
) -> None:
    """`cell_starts` begins at `first_feature` and at 0, and has the last feature's end too.

    Many rows of one-byte bins go through a scratch histogram with a fixed stride, where a cell
    takes four instructions. On Zen 3 that is a quarter faster than looking up each feature's start.
    """
    stop_feature = first_feature + len(cell_starts) - 1
    scratch = np.empty((_BLOCK_FEATURES * _STRIDE, 2), np.int64)
    for segment in range(len(segments)):
        start, stop, base = segments[segment, 0], segments[segment, 1], segments[segment, 2]
        for edge in range(first_feature & -_BLOCK_FEATURES, stop_feature, _BLOCK_FEATURES):
            block = range(max(edge, first_feature), min(edge + _BLOCK_FEATURES, stop_feature))
            starts = cell_starts[block.start - first_feature :]
            if row_planes is not None or bins.itemsize > 1 or stop - start < _MANY_ROWS:
                for position in range(start, stop):
                    row = _row_at(position, stop, rows, bins, block, pairs)
                    one, other, own = pairs[row, 0], pairs[row, 1], bins[row][block.start :]
                    to = base if row_planes is None else base + row_planes[row] * sums.shape[2]
                    for i in range(block.stop - block.start):
                        add_pair(sums, to + starts[i] + own[i], one, other)
                continue
            first = block.start & -LANES
            n_steps = (block.stop - first + LANES - 1) // LANES
            for cell in range(n_steps * LANES * _STRIDE):
                scratch[cell, 0] = scratch[cell, 1] = 0
            for position in range(start, stop):
                row = _row_at(position, stop, rows, bins, block, pairs)
                one, other = pairs[row, 0], pairs[row, 1]
                for step in range(_BLOCK_FEATURES // LANES):  # constant, so that it unrolls
                    if step == n_steps:
                        break
                    for lane in range(LANES):
                        i = LANES * step + lane
                        add_pair(scratch, i * _STRIDE + bins[row, np.uint64(first + i)], one, other)
            for i in range(block.stop - block.start):
                summed = scratch[(block.start - first + i) * _STRIDE :]
                for bin_ in range(min(_STRIDE, starts[i + 1] - starts[i])):
                    add_pair(sums, base + starts[i] + bin_, summed[bin_, 0], summed[bin_, 1])


@kernel
def add_sparse(
    offsets: HostArray,
    cells: HostArray,
    first_cell: int,
    stop_cell: int,
    pairs: HostArray,
    row_planes: HostArray | None,
    rows: HostArray,
    segments: HostArray,
    sums: HostArray,
) -> None:
    for segment in range(len(segments)):
        start, stop = segments[segment, 0], segments[segment, 1]
        base = segments[segment, 2] - first_cell
        for position in range(start, stop):
            prefetch(cells, offsets[rows[min(position + 4, stop - 1)]])
            row = rows[position]
            gradient, hessian = pairs[row, 0], pairs[row, 1]
            to = base if row_planes is None else base + row_planes[row] * sums.shape[2]
            first, end = offsets[row], offsets[row + 1]
            if first_cell:
                first = lower_bound(cells, first, end, first_cell)
            for entry in range(first, end):
                cell = cells[np.uint64(entry)]
                if cell >= stop_cell:
                    break
                add_pair(sums, to + cell, gradient, hessian)


@kernel
def complete_zero_bins(
    histograms: HostArray, cell_starts: HostArray, zero_bins: HostArray, totals: HostArray
) -> None:
    for node in range(len(histograms)):
        for plane in range(histograms.shape[1]):
            sums = histograms[node, plane]
            for i in range(len(zero_bins)):
                first = cell_starts[i] - cell_starts[0]
                one, other = totals[node, plane, 0], totals[node, plane, 1]
                for cell in range(first, cell_starts[i + 1] - cell_starts[0]):
                    one -= sums[np.uint64(cell), 0]
                    other -= sums[np.uint64(cell), 1]
                add_pair(sums, first + zero_bins[i], one, other)


@kernel
def with_siblings(
    built: HostArray, parents: HostArray, parent_slots: HostArray, both: HostArray
) -> None:
    """Each histogram is one row."""
    for node in range(len(built)):
        child, parent = built[node], parents[parent_slots[node]]
        copy, sibling = both[2 * node], both[2 * node + 1]
        for i in range(len(child)):
            copy[i], sibling[i] = child[i], parent[i] - child[i]
