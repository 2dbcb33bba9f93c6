"""Builds histograms, as flat pairs. A segment is (start, stop) in `rows`, and its first pair."""

from typing import NamedTuple

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import add_pair, prefetch
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.lookups import fetch_sparse_rows, lower_bound

LANES = 4  # bins in a quad, which is read as one word; rows of bins are padded to whole quads

_BLOCK_QUADS = 16  # a cache line of a row's bins, and a histogram that stays in the L2 cache
_TILE_ROWS = 1024
_ROWS_AHEAD = 24
_RUN_ROWS = 32  # that are summed between two bursts of prefetches


class _Source(NamedTuple):
    """What is read of each row."""

    quads: HostArray
    block: range  # of those quads
    pairs: HostArray


class _Tile(NamedTuple):
    """Gathered rows."""

    quads: HostArray  # (quads of a block, rows)
    pairs: HostArray
    plane_starts: HostArray
    has_planes: bool


@helper
def _fetch(source: _Source, row: int) -> None:
    at = np.uint64(row)
    prefetch(source.quads, at * np.uint64(source.quads.shape[1]) + np.uint64(source.block.start))
    prefetch(source.pairs, at * np.uint64(2))


@helper
def _gather(source: _Source, rows: HostArray, fetched: bool, tile: _Tile) -> None:
    for i in range(len(rows)):
        if not fetched:
            _fetch(source, rows[np.uint64(min(i + _ROWS_AHEAD, len(rows) - 1))])
        row = rows[i]
        tile.pairs[i, 0], tile.pairs[i, 1] = source.pairs[row, 0], source.pairs[row, 1]
        for k in range(_BLOCK_QUADS):  # constant, so that it unrolls
            if source.block.start + k == source.block.stop:
                break
            tile.quads[k, i] = source.quads[row, np.uint64(source.block.start + k)]


@helper
def _add_quad(
    tile: _Tile,
    quads: HostArray,
    lanes: range,
    starts: HostArray,
    sums: HostArray,
    source: _Source,
    coming: HostArray,
) -> None:
    """Sums `lanes` of one quad, whose cells begin at `starts`, and fetches the `coming` rows."""
    bits = np.uint64(8 * quads.itemsize // LANES)
    mask, pairs = (np.uint64(1) << bits) - np.uint64(1), tile.pairs
    if lanes.stop - lanes.start < LANES:
        for lane in lanes:
            own, shift = sums[starts[lane - lanes.start] :], bits * np.uint64(lane)
            for i in range(len(quads)):
                if i < len(coming) and lane == lanes.start:
                    _fetch(source, coming[i])
                to = tile.plane_starts[i] if tile.has_planes else np.uint64(0)
                add_pair(own, to + (quads[i] >> shift & mask), pairs[i, 0], pairs[i, 1])
        return
    a, b, c, d = sums[starts[0] :], sums[starts[1] :], sums[starts[2] :], sums[starts[3] :]
    fetched, burst = 0, len(coming) * _RUN_ROWS // _TILE_ROWS + 1
    for top in range(0, len(quads), _RUN_ROWS):
        for later in range(fetched, min(fetched + burst, len(coming))):
            _fetch(source, coming[np.uint64(later)])
        fetched += burst
        for i in range(np.uint64(top), np.uint64(min(top + _RUN_ROWS, len(quads)))):
            quad, one, other = np.uint64(quads[i]), pairs[i, 0], pairs[i, 1]
            to = tile.plane_starts[i] if tile.has_planes else np.uint64(0)
            add_pair(a, to + (quad & mask), one, other)
            add_pair(b, to + (quad >> bits & mask), one, other)
            add_pair(c, to + (quad >> bits >> bits & mask), one, other)
            add_pair(d, to + (quad >> bits >> bits >> bits), one, other)


@helper
def _add_block(
    source: _Source,
    features: range,
    cell_starts: HostArray,
    row_planes: HostArray | None,
    rows: HostArray,
    tile: _Tile,
    sums: HostArray,
) -> None:
    """Each tile is summed while the rows of the next are fetched."""
    share = _TILE_ROWS // (source.block.stop - source.block.start) + 1
    for top in range(0, len(rows), _TILE_ROWS):
        own, coming = rows[top:][:_TILE_ROWS], rows[top + _TILE_ROWS :][:_TILE_ROWS]
        _gather(source, own, top > 0, tile)
        if row_planes is not None:
            for i in range(len(own)):
                tile.plane_starts[i] = row_planes[own[i]] * cell_starts[-1]
        for quad in source.block:
            edge, quads = LANES * quad, tile.quads[quad - source.block.start][: len(own)]
            lanes = range(max(features.start - edge, 0), min(features.stop - edge, LANES))
            starts = cell_starts[edge + lanes.start - features.start :]
            _add_quad(tile, quads, lanes, starts, sums, source, coming[:share])
            coming = coming[share:]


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
    """Gathers a tile of rows, and sums it a quad at a time, whose cells fit in the L1 cache.

    `quads` are the bins by row. `cell_starts` begins at `first_feature` and at 0, and has the last
    feature's end too.
    """
    features = range(first_feature, first_feature + len(cell_starts) - 1)
    first_quad, stop_quad = first_feature // LANES, (features.stop + LANES - 1) // LANES
    tile = _Tile(
        np.empty((_BLOCK_QUADS, _TILE_ROWS + 16), quads.dtype),  # or all would share a cache set
        np.empty((_TILE_ROWS, 2), np.int64),
        np.empty(_TILE_ROWS, np.uint64),
        row_planes is not None,
    )
    for segment in segments:
        own, own_sums = rows[segment[0] : segment[1]], sums[segment[2] :]
        for edge in range(first_quad & -_BLOCK_QUADS, stop_quad, _BLOCK_QUADS):
            block = range(max(edge, first_quad), min(edge + _BLOCK_QUADS, stop_quad))
            source = _Source(quads, block, pairs)
            _add_block(source, features, cell_starts, row_planes, own, tile, own_sums)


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
            fetch_sparse_rows(offsets, cells, rows, position, stop)
            prefetch(pairs, 2 * rows[np.uint64(min(position + 8, stop - 1))])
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
