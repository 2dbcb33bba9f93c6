"""The loops that every fold shares. `states` is (slots, outputs)."""

from typing import Any

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import prefetch
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.reductions.folds import State
from sparkml_gpu.devices.cpu.reductions.states import (
    MAX_LANES,
    load,
    merge,
    new_lanes,
    pointer,
    step,
    store,
)


@kernel
def fold_lanes(
    fold: str,
    identity: State,
    x: HostArray,
    y: HostArray,
    stack: int,
    run: int,
    states: HostArray,
) -> None:
    """x and y are (tables, pages, rows, columns), and a row is contiguous.

    Each column has a lane of its own, so that the inner loop is vector code. Narrow rows that
    follow one another in memory are read `stack` at a time, as one wide row. With `run` 1, each
    column of a table is an output; with `run` the number of columns, each table is one.
    """
    n_tables, n_pages, n_rows, n_columns = x.shape
    per_table = n_columns // run
    # Four distant rows at a time: the CPU prefetches all four streams, and reads a third faster.
    quarter = n_rows // (4 * stack) * stack
    gap = quarter * run
    small = (np.int32(0),)  # as wide as a float32
    lanes, lane_places = new_lanes(identity), new_lanes(small)
    for lane in range(min(stack * n_columns, MAX_LANES)):
        store(lane_places, lane, (np.int32(lane // per_table),))
    for table in range(n_tables):
        for left in range(0, n_columns, MAX_LANES):
            width = min(MAX_LANES, n_columns - left)
            for lane in range(stack * width):
                store(lanes, lane, identity)
            for page in range(n_pages):
                for row in range(0, quarter, stack):
                    x0, x1, x2, x3 = four_rows(x, (table, page, row, left), quarter)
                    y0, y1, y2, y3 = four_rows(y, (table, page, row, left), quarter)
                    for lane in range(stack * width):
                        at = (page * n_rows + row) * run + load(lane_places, lane, small)[0]
                        state = step(fold, load(lanes, lane, identity), x0[lane], y0[lane], at)
                        state = step(fold, state, x1[lane], y1[lane], at + gap)
                        state = step(fold, state, x2[lane], y2[lane], at + 2 * gap)
                        state = step(fold, state, x3[lane], y3[lane], at + 3 * gap)
                        store(lanes, lane, state)
                for row in range(4 * quarter, n_rows, stack):
                    x0 = pointer(x, (table, page, row, left))
                    y0 = pointer(y, (table, page, row, left))
                    for lane in range(min(stack, n_rows - row) * width):
                        at = (page * n_rows + row) * run + load(lane_places, lane, small)[0]
                        state = step(fold, load(lanes, lane, identity), x0[lane], y0[lane], at)
                        store(lanes, lane, state)
            n_outputs, n_groups = width // run, stack * run
            while n_groups > 1:
                half = (n_groups + 1) // 2
                for lane in range((n_groups - half) * n_outputs):
                    other = load(lanes, lane + half * n_outputs, identity)
                    store(lanes, lane, merge(fold, load(lanes, lane, identity), other))
                n_groups = half
            for lane in range(n_outputs):
                store(states, table * per_table + left + lane, load(lanes, lane, identity))


@helper
def four_rows(tables: HostArray, first: tuple[int, int, int, int], gap: int) -> tuple[Any, ...]:
    table, page, row, column = first
    return (
        pointer(tables, first),
        pointer(tables, (table, page, row + gap, column)),
        pointer(tables, (table, page, row + 2 * gap, column)),
        pointer(tables, (table, page, row + 3 * gap, column)),
    )


@kernel
def transpose(rows: HostArray, columns: HostArray) -> None:
    """Both are contiguous. Turned over, short rows are folded side by side, one in each lane."""
    n_rows, width = rows.shape
    for top in range(0, n_rows, 16):
        source = pointer(rows, (top, 0))
        for place in range(width):
            prefetch(rows, np.uint64((top + 64) * width + 16 * place))
            target = pointer(columns, (place, top))
            if top + 16 <= n_rows:  # a constant count, to unroll
                for row in range(16):
                    target[row] = source[row * width + place]
            else:
                for row in range(n_rows - top):
                    target[row] = source[row * width + place]


@kernel
def fold_segments(
    fold: str, identity: State, x: HostArray, y: HostArray, offsets: HostArray, states: HostArray
) -> None:
    """For runs of any lengths. x and y are contiguous."""
    for output in range(len(offsets) - 1):
        start = offsets[output]
        xs, ys, state = pointer(x, (start,)), pointer(y, (start,)), identity
        for place in range(offsets[output + 1] - start):
            state = step(fold, state, xs[place], ys[place], place)
        store(states, output, state)


@kernel
def merge_into(
    fold: str, identity: State, parts: HostArray, outputs: HostArray, states: HostArray
) -> None:
    for part in range(len(outputs)):
        held = load(states, outputs[part], identity)
        store(states, outputs[part], merge(fold, held, load(parts, part, identity)))


@kernel
def add_sparse_products(
    offsets: HostArray, indices: HostArray, values: HostArray, sums: HostArray
) -> None:
    for row in range(len(offsets) - 1):
        for one in range(offsets[row], offsets[row + 1]):
            for other in range(offsets[row], offsets[row + 1]):
                sums[indices[one], indices[other]] += values[one] * values[other]
