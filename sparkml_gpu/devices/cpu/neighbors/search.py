"""Three ways to the same neighbours. Two rule most items out by a lower bound of the distance."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.neighbors.heaps import offer, would_enter
from sparkml_gpu.devices.cpu.neighbors.metrics import finish, term
from sparkml_gpu.devices.neighbor_kernels import EUCLIDEAN, HAMMING, JACCARD, MANHATTAN

_QUERY_GROUP = 64  # queries that use a tile while it is in the cache
_LANES = 64  # items that one vectorised test can dismiss


@helper
def _add_terms(metric: int, query: HostArray, tile: HostArray, sums: HostArray) -> None:
    """`metric` is a constant at each call, so the loops over lanes have no branch."""
    sums[:] = 0.0
    whole = len(query) - len(query) % 4
    for column in range(0, whole, 4):  # four at a time, to load and store the sums less often
        a, b, c, d = query[column], query[column + 1], query[column + 2], query[column + 3]
        in_a, in_b, in_c, in_d = tile[column], tile[column + 1], tile[column + 2], tile[column + 3]
        for lane in range(len(sums)):
            total = sums[lane] + term(metric, a, in_a[lane]) + term(metric, b, in_b[lane])
            sums[lane] = total + term(metric, c, in_c[lane]) + term(metric, d, in_d[lane])
    for column in range(whole, len(query)):
        a, in_a = query[column], tile[column]
        for lane in range(len(sums)):
            sums[lane] += term(metric, a, in_a[lane])


@kernel
def search_tiles(
    metric: int,
    queries: HostArray,
    query_nonzeros: HostArray,
    tiles: HostArray,
    item_nonzeros: HostArray,
    rows: HostArray,
    distances: HostArray,
) -> None:
    """Measures every pair. For the metrics that are not sums of squares."""
    n_tiles, n_columns, lanes = tiles.shape
    sums = np.empty(lanes)
    for first_query in range(0, len(queries), _QUERY_GROUP):
        for tile in range(n_tiles):
            theirs = item_nonzeros[tile * lanes : (tile + 1) * lanes]
            found = sums[: len(theirs)]
            for query in range(first_query, min(first_query + _QUERY_GROUP, len(queries))):
                if metric == MANHATTAN:
                    _add_terms(MANHATTAN, queries[query], tiles[tile], found)
                else:
                    _add_terms(HAMMING, queries[query], tiles[tile], found)
                finish(metric, found, query_nonzeros[query], theirs, n_columns)
                worst, hopeful = distances[query, 0], 0
                for lane in range(len(found)):  # vectorised, and nearly always the end of it
                    hopeful += found[lane] <= worst
                for lane in range(len(found) if hopeful else 0):
                    offer(rows[query], distances[query], tile * lanes + lane, found[lane])


@kernel
def search_screened(
    metric: int,
    queries: HostArray,
    query_nonzeros: HostArray,
    query_floors: HostArray,
    products: HostArray,  # float32, (queries, items)
    first_row: int,
    items: HostArray,
    item_nonzeros: HostArray,
    item_floors: HostArray,
    rows: HostArray,
    distances: HostArray,
) -> None:
    """Measures a pair unless its floors less twice its product exceed the worst sum of squares.

    A NaN rules nothing out.
    """
    found = np.empty(1)
    for query in range(len(queries)):
        mine, floor = queries[query], query_floors[query]
        for first in range(0, len(items), _LANES):
            dots, floors = (
                products[query, first : first + _LANES],
                item_floors[first : first + _LANES],
            )
            worst = distances[query, 0]
            limit = (worst * worst if metric == EUCLIDEAN else 2 * worst) - floor
            ruled_out = 0
            for lane in range(len(dots)):
                ruled_out += floors[lane] - 2.0 * dots[lane] > limit
            for lane in range(len(dots) if ruled_out < len(dots) else 0):
                if floors[lane] - 2.0 * dots[lane] > limit:
                    continue
                item, total = first + lane, 0.0
                for column in range(len(mine)):
                    total += term(EUCLIDEAN, mine[column], items[item, column])
                found[0] = total
                finish(metric, found, query_nonzeros[query], item_nonzeros[item : item + 1], 0)
                offer(rows[query], distances[query], first_row + item, found[0])


@helper
def _merged_sum(
    metric: int, values: HostArray, indices: HostArray, others: HostArray, other_indices: HostArray
) -> float:
    mine, theirs, total = 0, 0, 0.0
    while mine < len(values) and theirs < len(others):
        in_mine = indices[mine] <= other_indices[theirs]
        in_theirs = other_indices[theirs] <= indices[mine]
        total += term(metric, values[mine] * in_mine, others[theirs] * in_theirs)
        mine += in_mine
        theirs += in_theirs
    for entry in range(mine, len(values)):
        total += term(metric, values[entry], 0.0)
    for entry in range(theirs, len(others)):
        total += term(metric, 0.0, others[entry])
    return total


@kernel
def sums_to_origin(metric: int, values: HostArray, offsets: HostArray) -> HostArray:
    sums = np.zeros(len(offsets) - 1)
    for row in range(len(sums)):
        for entry in range(offsets[row], offsets[row + 1]):
            sums[row] += term(metric, values[entry], 0.0)
    return sums


@kernel
def search_sparse(
    metric: int,
    queries: tuple[HostArray, HostArray, HostArray, HostArray],  # as in Points
    items: tuple[HostArray, HostArray, HostArray, HostArray, int],
    by_column: tuple[HostArray, HostArray, HostArray],  # the entries' columns, rows and values
    item_sums: HostArray,
    rows: HostArray,
    distances: HostArray,
) -> None:
    """A pair's sum is about both sums to the origin, corrected in the columns that they share."""
    query_values, query_offsets, query_indices, query_nonzeros = queries
    values, offsets, indices, nonzeros, n_columns = items
    entry_columns, entry_rows, entry_values = by_column
    query_sums = sums_to_origin(metric, query_values, query_offsets)
    shared, floors, found = np.empty(len(nonzeros)), np.empty(len(nonzeros)), np.empty(1)
    rounding = 0.0 if metric in (HAMMING, JACCARD) else 2.0**-49  # of a term, with room to spare
    for query in range(len(rows)):
        mine = query_values[query_offsets[query] : query_offsets[query + 1]]
        columns = query_indices[query_offsets[query] : query_offsets[query + 1]]
        shared[:] = 0.0
        for place in range(len(mine)):
            entry = np.searchsorted(entry_columns, columns[place])
            while entry < len(entry_columns) and entry_columns[entry] == columns[place]:
                x, y = mine[place], entry_values[entry]
                shared[entry_rows[entry]] += (
                    term(metric, x, y) - term(metric, x, 0.0) - term(metric, 0.0, y)
                )
                entry += 1
        for item in range(len(floors)):
            apart = query_sums[query] + item_sums[item]
            n_terms = len(mine) + offsets[item + 1] - offsets[item] + 4
            floor = apart + shared[item] - apart * rounding * n_terms
            floors[item] = floor if 0 < floor < np.inf else 0.0  # an overflow rules nothing out
        finish(metric, floors, query_nonzeros[query], nonzeros, n_columns)
        heap_rows, heap = rows[query], distances[query]
        for closer in (True, False):  # the likely winners first
            for item in range(len(floors)):
                if (shared[item] < 0) == closer and would_enter(
                    heap_rows, heap, item, floors[item]
                ):
                    start, stop = offsets[item], offsets[item + 1]
                    found[0] = _merged_sum(
                        metric, mine, columns, values[start:stop], indices[start:stop]
                    )
                    finish(
                        metric, found, query_nonzeros[query], nonzeros[item : item + 1], n_columns
                    )
                    offer(heap_rows, heap, item, found[0])
