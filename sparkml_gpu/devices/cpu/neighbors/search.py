"""Distances and selection in one pass: each query keeps a heap of its k best items."""

import math

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.neighbor_kernels import COSINE, EUCLIDEAN, HAMMING, JACCARD, MANHATTAN

_QUERY_GROUP = 64  # queries that use a tile while it is in the cache


@helper
def _term(metric: int, x: float, y: float) -> float:
    if metric in (EUCLIDEAN, COSINE):
        return (x - y) * (x - y)
    if metric == MANHATTAN:
        return abs(x - y)
    return 1.0 if x != y else 0.0


@helper
def _add_terms(metric: int, query: HostArray, tile: HostArray, sums: HostArray) -> None:
    """`metric` is a constant at each call, so the loops over lanes have no branch."""
    sums[:] = 0.0
    whole = len(query) - len(query) % 4
    for column in range(0, whole, 4):  # four at a time, to load and store the sums less often
        a, b, c, d = query[column], query[column + 1], query[column + 2], query[column + 3]
        in_a, in_b, in_c, in_d = tile[column], tile[column + 1], tile[column + 2], tile[column + 3]
        for lane in range(len(sums)):
            total = sums[lane] + _term(metric, a, in_a[lane]) + _term(metric, b, in_b[lane])
            sums[lane] = total + _term(metric, c, in_c[lane]) + _term(metric, d, in_d[lane])
    for column in range(whole, len(query)):
        a, in_a = query[column], tile[column]
        for lane in range(len(sums)):
            sums[lane] += _term(metric, a, in_a[lane])


@helper
def _finish(metric: int, sums: HostArray, mine: float, theirs: HostArray, n_columns: int) -> None:
    """Turns sums into distances. `mine` and `theirs` count non-zero values."""
    if metric == EUCLIDEAN:
        for lane in range(len(theirs)):
            sums[lane] = math.sqrt(sums[lane])
    elif metric == COSINE:
        for lane in range(len(theirs)):
            sums[lane] = 1.0 if (mine == 0) != (theirs[lane] == 0) else min(sums[lane] / 2, 2.0)
    elif metric == HAMMING:
        for lane in range(len(theirs)):
            sums[lane] /= n_columns
    elif metric == JACCARD:
        for lane in range(len(theirs)):
            sums[lane] /= max((mine + theirs[lane] + sums[lane]) / 2, 1.0)


@helper
def _is_before(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return distance < other_distance or (distance == other_distance and row < other_row)


@kernel
def _replace_worst(
    rows: HostArray, distances: HostArray, size: int, row: int, distance: float
) -> None:
    """In a heap of `size` entries, with the worst at the root."""
    place = 0
    while 2 * place + 1 < size:
        child, other = 2 * place + 1, 2 * place + 2
        if other < size and _is_before(
            distances[child], rows[child], distances[other], rows[other]
        ):
            child = other
        if not _is_before(distance, row, distances[child], rows[child]):
            break
        rows[place], distances[place] = rows[child], distances[child]
        place = child
    rows[place], distances[place] = row, distance


@helper
def _offer(rows: HostArray, distances: HostArray, first_row: int, found: HostArray) -> None:
    worst, hopeful = distances[0], 0
    for lane in range(len(found)):  # vectorised, and nearly always the end of it
        hopeful += found[lane] <= worst
    if hopeful:
        for lane in range(len(found)):
            if _is_before(found[lane], first_row + lane, distances[0], rows[0]):
                _replace_worst(rows, distances, len(rows), first_row + lane, found[lane])


@kernel
def sort_heaps(rows: HostArray, distances: HostArray) -> None:
    for query in range(len(rows)):
        heap_rows, heap = rows[query], distances[query]
        for last in range(len(heap) - 1, 0, -1):
            row, distance = np.int64(heap_rows[last]), heap[last]
            heap_rows[last], heap[last] = heap_rows[0], heap[0]
            _replace_worst(heap_rows, heap, last, row, distance)  # type: ignore[arg-type]


@kernel
def search_dense(
    metric: int,
    queries: HostArray,
    query_nonzeros: HostArray,
    tiles: HostArray,
    item_nonzeros: HostArray,
    rows: HostArray,
    distances: HostArray,
) -> None:
    n_tiles, n_columns, lanes = tiles.shape
    sums = np.empty(lanes)
    for first_query in range(0, len(queries), _QUERY_GROUP):
        for tile in range(n_tiles):
            theirs = item_nonzeros[tile * lanes : (tile + 1) * lanes]
            found = sums[: len(theirs)]
            for query in range(first_query, min(first_query + _QUERY_GROUP, len(queries))):
                if metric in (EUCLIDEAN, COSINE):
                    _add_terms(EUCLIDEAN, queries[query], tiles[tile], found)
                elif metric == MANHATTAN:
                    _add_terms(MANHATTAN, queries[query], tiles[tile], found)
                else:
                    _add_terms(HAMMING, queries[query], tiles[tile], found)
                _finish(metric, found, query_nonzeros[query], theirs, n_columns)
                _offer(rows[query], distances[query], tile * lanes, found)


@kernel
def search_sparse(
    metric: int,
    query_values: HostArray,
    query_offsets: HostArray,
    query_indices: HostArray,
    query_nonzeros: HostArray,
    values: HostArray,
    offsets: HostArray,
    indices: HostArray,
    item_nonzeros: HostArray,
    n_columns: int,
    rows: HostArray,
    distances: HostArray,
) -> None:
    sums = np.empty(len(item_nonzeros))
    for query in range(len(rows)):
        for item in range(len(sums)):
            mine, my_end = query_offsets[query], query_offsets[query + 1]
            theirs, their_end = offsets[item], offsets[item + 1]
            total = 0.0
            while mine < my_end and theirs < their_end:
                in_mine = query_indices[mine] <= indices[theirs]
                in_theirs = indices[theirs] <= query_indices[mine]
                total += _term(metric, query_values[mine] * in_mine, values[theirs] * in_theirs)
                mine += in_mine
                theirs += in_theirs
            for entry in range(mine, my_end):
                total += _term(metric, query_values[entry], 0.0)
            for entry in range(theirs, their_end):
                total += _term(metric, 0.0, values[entry])
            sums[item] = total
        _finish(metric, sums, query_nonzeros[query], item_nonzeros, n_columns)
        _offer(rows[query], distances[query], 0, sums)
