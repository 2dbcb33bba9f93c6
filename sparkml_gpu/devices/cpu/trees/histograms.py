"""Builds histograms. A segment is (start, stop) in `rows`, and the pair where its sums begin."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import add_pair, prefetch
from sparkml_gpu.devices.cpu.jit import kernel
from sparkml_gpu.devices.cpu.trees.lookups import lower_bound

_ROWS_AHEAD = 16


@kernel
def add_dense(
    bins: HostArray,
    first_feature: int,
    cell_offsets: HostArray,
    pairs: HostArray,
    rows: HostArray,
    segments: HostArray,
    sums: HostArray,
) -> None:
    width = np.uint64(bins.shape[1])
    flat = bins.reshape(-1)
    n_features = len(cell_offsets)
    for segment in range(len(segments)):
        start, stop = segments[segment, 0], segments[segment, 1]
        base = np.uint64(segments[segment, 2])
        for position in range(start, stop):
            ahead = np.uint64(rows[np.uint64(min(position + _ROWS_AHEAD, stop - 1))])
            prefetch(flat, ahead * width + np.uint64(first_feature))
            prefetch(flat, ahead * width + np.uint64(first_feature + n_features - 1))
            prefetch(pairs, ahead * np.uint64(2))
            row = np.uint64(rows[np.uint64(position)])
            gradient, hessian = pairs[row, 0], pairs[row, 1]
            row_start = row * width + np.uint64(first_feature)
            for i in range(n_features):
                cell = cell_offsets[i] + flat[row_start + np.uint64(i)]
                add_pair(sums, base + cell, gradient, hessian)


@kernel
def add_sparse(
    offsets: HostArray,
    cells: HostArray,
    first_cell: int,
    stop_cell: int,
    pairs: HostArray,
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
            first, end = offsets[row], offsets[row + 1]
            if first_cell:
                first = lower_bound(cells, first, end, first_cell)
            for entry in range(first, end):
                cell = cells[np.uint64(entry)]
                if cell >= stop_cell:
                    break
                add_pair(sums, base + cell, gradient, hessian)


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
    for node in range(len(built)):
        child, parent = built[node].reshape(-1), parents[parent_slots[node]].reshape(-1)
        copy, sibling = both[2 * node].reshape(-1), both[2 * node + 1].reshape(-1)
        for i in range(len(child)):
            copy[i], sibling[i] = child[i], parent[i] - child[i]
