"""Builds histograms. A segment is (start, stop) in `rows`, and the pair where its sums begin."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import add_pair, prefetch
from sparkml_gpu.devices.cpu.jit import kernel
from sparkml_gpu.devices.cpu.trees.lookups import lower_bound

BINS_A_WORD = 4

# A tile's rows are gathered once, and then summed four features at a time, whose cells stay in the
# L1 cache. On Zen 3 that took 0.65 ns a cell at the root, against 1.1 going row by row.
_TILE_ROWS, _TILE_WORDS = 520, 16  # not a power of two, or the tile's lines would share cache sets
_RUN_ROWS = 52  # between runs, a few rows of the next tile are fetched, so waiting overlaps summing


@kernel
def add_dense(
    words: HostArray,
    first_feature: int,
    cell_offsets: HostArray,
    pairs: HostArray,
    row_planes: HostArray | None,
    rows: HostArray,
    segments: HostArray,
    sums: HostArray,
) -> None:
    """`words` has each row's bins in fours: uint32 for uint8 bins, uint64 for uint16."""
    bits = np.uint64(2 * words.itemsize)
    mask = (np.uint64(1) << bits) - np.uint64(1)
    stop_feature = first_feature + len(cell_offsets)
    stop_word = (stop_feature + BINS_A_WORD - 1) // BINS_A_WORD
    row_words = np.uint64(words.shape[1])
    tile = np.empty((_TILE_WORDS, _TILE_ROWS), words.dtype)
    tile_pairs = np.empty((_TILE_ROWS, 2), np.int64)
    tile_shifts = np.empty(_TILE_ROWS, np.int64)
    for segment in range(len(segments)):
        start, stop, base = segments[segment, 0], segments[segment, 1], segments[segment, 2]
        for first_word in range(first_feature // BINS_A_WORD, stop_word, _TILE_WORDS):
            width = min(_TILE_WORDS, stop_word - first_word)
            for top in range(start, stop, _TILE_ROWS):
                height = min(_TILE_ROWS, stop - top)
                for i in range(height):
                    row = rows[np.uint64(top + i)]
                    tile_pairs[i, 0], tile_pairs[i, 1] = pairs[row, 0], pairs[row, 1]
                    if row_planes is not None:
                        tile_shifts[i] = row_planes[row] * sums.shape[2]
                    for w in range(width):
                        tile[w, i] = words[row, np.uint64(first_word + w)]
                ahead, ahead_stop = top + height, min(top + 2 * height, stop)
                for w in range(width):
                    at = (first_word + w) * BINS_A_WORD - first_feature
                    first_lane, stop_lane = max(0, -at), min(BINS_A_WORD, len(cell_offsets) - at)
                    for run in range(0, height, _RUN_ROWS):
                        for _ in range(min(_RUN_ROWS // width + 1, ahead_stop - ahead)):
                            coming = np.uint64(rows[np.uint64(ahead)])
                            prefetch(words, coming * row_words + np.uint64(first_word))
                            prefetch(words, coming * row_words + np.uint64(first_word + width - 1))
                            prefetch(pairs, coming * np.uint64(2))
                            ahead += 1
                        some = range(np.uint64(run), np.uint64(min(run + _RUN_ROWS, height)))
                        if stop_lane - first_lane < BINS_A_WORD:
                            for lane in range(first_lane, stop_lane):
                                a, shift = base + cell_offsets[at + lane], np.uint64(lane) * bits
                                for i in some:
                                    to = a if row_planes is None else a + tile_shifts[i]
                                    cell = to + np.int64((tile[w, i] >> shift) & mask)
                                    add_pair(sums, cell, tile_pairs[i, 0], tile_pairs[i, 1])
                            continue
                        a, b = base + cell_offsets[at], base + cell_offsets[at + 1]
                        c, d = base + cell_offsets[at + 2], base + cell_offsets[at + 3]
                        for i in some:
                            word, one, other = tile[w, i], tile_pairs[i, 0], tile_pairs[i, 1]
                            to = 0 if row_planes is None else tile_shifts[i]
                            add_pair(sums, to + a + np.int64(word & mask), one, other)
                            add_pair(sums, to + b + np.int64((word >> bits) & mask), one, other)
                            word = word >> bits >> bits
                            add_pair(sums, to + c + np.int64(word & mask), one, other)
                            add_pair(sums, to + d + np.int64(word >> bits), one, other)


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
    for node in range(len(built)):
        child, parent = built[node].reshape(-1), parents[parent_slots[node]].reshape(-1)
        copy, sibling = both[2 * node].reshape(-1), both[2 * node + 1].reshape(-1)
        for i in range(len(child)):
            copy[i], sibling[i] = child[i], parent[i] - child[i]
