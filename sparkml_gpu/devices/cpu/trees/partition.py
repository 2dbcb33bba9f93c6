"""Moves rows between the nodes of a `Partition`.

A row is written at both ends of the free space and one end advances, so no branch depends on
the data.
"""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.lookups import (
    fetch_sparse_rows,
    has_bit,
    lower_bound,
    meets_mask,
)
from sparkml_gpu.devices.tree_data import (
    BIN,
    FEATURE,
    LEFT_CHILD,
    MASK_START,
    MISSING,
    MISSING_LEFT,
    NODE,
    BinLayout,
)


@kernel
def select_rows(draws: HostArray, drawn: bool, rows: HostArray) -> int:
    size = 0
    for row in range(len(draws)):
        rows[size] = row
        size += (draws[row] > 0) == drawn
    return size


@helper
def _sparse_bin(
    offsets: HostArray, cells: HostArray, row: int, first: int, stop: int, zero_bin: int
) -> int:
    entry = lower_bound(cells, offsets[row], offsets[row + 1], first)
    stored = entry < offsets[row + 1] and cells[entry] < stop
    return int(cells[entry] - first if stored else zero_bin)


@kernel
def split_rows(
    bins: HostArray,
    offsets: HostArray | None,
    members: HostArray,
    layout: BinLayout,
    splits: HostArray,
    masks: HostArray,
    rows: HostArray,
    ranges: HostArray,
) -> None:
    """`bins` is flat: dense by feature if there are no offsets, else sparse cells."""
    n_rows = len(rows) // 2
    for split in splits:
        feature, last_left, mask_start = split[FEATURE], split[BIN], split[MASK_START]
        first, stop = layout.cell_starts[feature], layout.cell_starts[feature + 1]
        first_word, stop_word = layout.member_starts[feature], layout.member_starts[feature + 1]
        zero_bin = layout.zero_bins[feature]
        also_left = stop - first - 1 if split[MISSING] & MISSING_LEFT else -1
        start, end = ranges[split[NODE], 0], ranges[split[NODE], 1]
        shift = n_rows if start < n_rows else -n_rows
        low, high = start + shift, end + shift - 1
        for position in range(start, end):
            row = rows[np.uint64(position)]
            if offsets is None:
                bin_ = int(bins[np.uint64(feature * n_rows + row)])
            else:
                fetch_sparse_rows(offsets, bins, rows, position, end)
                bin_ = _sparse_bin(offsets, bins, row, first, stop, zero_bin)
            if mask_start < 0:
                left = int((bin_ <= last_left) | (bin_ == also_left))
            elif first_word < stop_word:
                left = 1 - meets_mask(members, row, first_word, stop_word, masks, mask_start)
            else:
                left = has_bit(masks, mask_start, bin_)
            rows[np.uint64(low)] = row
            rows[np.uint64(high)] = row
            low += left
            high += left - 1
        child = split[LEFT_CHILD]
        ranges[child, 0], ranges[child, 1] = start + shift, low
        ranges[child + 1, 0], ranges[child + 1, 1] = low, end + shift


@kernel
def add_leaf_values(
    rows: HostArray, ranges: HostArray, leaves: HostArray, values: HostArray, margins: HostArray
) -> None:
    for i in range(len(leaves)):
        value = values[i]
        for position in range(ranges[leaves[i], 0], ranges[leaves[i], 1]):
            margins[rows[np.uint64(position)]] += value
