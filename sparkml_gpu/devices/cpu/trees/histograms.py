"""Builds histograms, as flat pairs. A segment is (start, stop) in `rows`, and its first pair."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import add_pair, prefetch
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.lookups import lower_bound

LANES = 4  # features that are summed in one step; rows of bins are padded to a multiple

_BLOCK_QUADS = 16  # a cache line of a row's bins, and a histogram that stays in the L2 cache
_TILE_ROWS = 1024
_ROWS_AHEAD = 24
_RUN_ROWS = 32  # that are summed between two bursts of prefetches


@helper
def _fetch(row: int, quads: HostArray, first_quad: int, pairs: HostArray) -> None:
    prefetch(quads, np.uint64(row) * np.uint64(quads.shape[1]) + np.uint64(first_quad))
    prefetch(pairs, np.uint64(row) * np.uint64(2))


@helper
def _add_quads(
    sums: HostArray,
    starts: HostArray,
    lanes: range,
    quads: HostArray,
    pairs: HostArray,
    plane_starts: HostArray,
    planar: bool,
    run: range,
) -> None:
    """Adds some rows of a tile to the `lanes` of one quad, whose cells begin at `starts`."""
    bits = np.uint64(8 * quads.itemsize // LANES)
    mask = (np.uint64(1) << bits) - np.uint64(1)
    if lanes.stop - lanes.start < LANES:
        for lane in lanes:
            own, shift = sums[starts[lane - lanes.start] :], bits * np.uint64(lane)
            for i in range(np.uint64(run.start), np.uint64(run.stop)):
                to = plane_starts[i] if planar else np.uint64(0)
                add_pair(own, to + (quads[i] >> shift & mask), pairs[i, 0], pairs[i, 1])
        return
    a, b, c, d = sums[starts[0] :], sums[starts[1] :], sums[starts[2] :], sums[starts[3] :]
    for i in range(np.uint64(run.start), np.uint64(run.stop)):
        quad, one, other = np.uint64(quads[i]), pairs[i, 0], pairs[i, 1]
        to = plane_starts[i] if planar else np.uint64(0)
        add_pair(a, to + (quad & mask), one, other)
        add_pair(b, to + (quad >> bits & mask), one, other)
        add_pair(c, to + (quad >> bits >> bits & mask), one, other)
        add_pair(d, to + (quad >> bits >> bits >> bits), one, other)


@helper
def _add_tile(
    sums: HostArray,
    cell_starts: HostArray,
    features: range,
    block: range,
    tile: tuple[HostArray, ...],
    planar: bool,
    height: int,
    coming: HostArray,
    quads: HostArray,
    pairs: HostArray,
) -> None:
    """Meanwhile it fetches the `coming` rows."""
    fetched, burst = 0, _RUN_ROWS // (block.stop - block.start) + 1
    for quad in block:
        first, stop = max(features.start, LANES * quad), min(features.stop, LANES * quad + LANES)
        starts, lanes = (
            cell_starts[first - features.start :],
            range(first - LANES * quad, stop - LANES * quad),
        )
        for top in range(0, height, _RUN_ROWS):
            for i in range(fetched, min(fetched + burst, len(coming))):
                _fetch(coming[np.uint64(i)], quads, block.start, pairs)
            fetched += burst
            run = range(top, min(top + _RUN_ROWS, height))
            _add_quads(
                sums, starts, lanes, tile[0][quad - block.start], tile[1], tile[2], planar, run
            )


@kernel
def add_dense(
    quads: HostArray,
    first_feature: int,
    cell_starts: HostArray,
    pairs: HostArray,
    row_planes: HostArray | None,
    rows: HostArray,
    segments: HostArray,
    sums: HostArray,
) -> None:
    """`quads` are the bins by row, `LANES` to a word. `cell_starts` begins at `first_feature` and
    at 0, and has the last feature's end too.

    A tile of rows is gathered, and then summed a quad at a time, whose cells fit in the L1 cache.
    """
    features = range(first_feature, first_feature + len(cell_starts) - 1)
    stop_quad = (features.stop + LANES - 1) // LANES
    tile_quads = np.empty((_BLOCK_QUADS, _TILE_ROWS + 16), quads.dtype)  # or all share a cache set
    tile_pairs, plane_starts = np.empty((_TILE_ROWS, 2), np.int64), np.empty(_TILE_ROWS, np.uint64)
    for segment in range(len(segments)):
        own, own_cells = (
            rows[segments[segment, 0] : segments[segment, 1]],
            sums[segments[segment, 2] :],
        )
        for edge in range(first_feature // LANES & -_BLOCK_QUADS, stop_quad, _BLOCK_QUADS):
            block = range(max(edge, first_feature // LANES), min(edge + _BLOCK_QUADS, stop_quad))
            for top in range(0, len(own), _TILE_ROWS):
                height = min(_TILE_ROWS, len(own) - top)
                for i in range(height):
                    if top == 0:
                        _fetch(own[min(i + _ROWS_AHEAD, height - 1)], quads, block.start, pairs)
                    row = own[np.uint64(top + i)]
                    tile_pairs[i, 0], tile_pairs[i, 1] = pairs[row, 0], pairs[row, 1]
                    for k in range(_BLOCK_QUADS):  # constant, so that it unrolls
                        if block.start + k == block.stop:
                            break
                        tile_quads[k, i] = quads[row, np.uint64(block.start + k)]
                    if row_planes is not None:
                        plane_starts[i] = row_planes[row] * cell_starts[-1]
                tile, coming = (
                    (tile_quads, tile_pairs, plane_starts),
                    own[top + height :][:_TILE_ROWS],
                )
                _add_tile(
                    own_cells,
                    cell_starts,
                    features,
                    block,
                    tile,
                    row_planes is not None,
                    height,
                    coming,
                    quads,
                    pairs,
                )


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
            to = base if row_planes is None else base + row_planes[row] * (stop_cell - first_cell)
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
