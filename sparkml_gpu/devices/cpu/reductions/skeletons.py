"""The loops that every fold shares. `states` is (slots, outputs)."""

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import kernel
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
    first_place: int,
    states: HostArray,
) -> None:
    """x and y are (tables, pages, rows, columns). Each column of each table is an output.

    A row is contiguous, and each column has a lane of its own, so that the inner loop is vector
    code. Narrow rows that follow one another in memory are read `stack` at a time, a power of
    two, as one wide row. `states` is overwritten at place 0, and otherwise merged into.
    """
    n_tables, n_pages, n_rows, n_columns = x.shape
    lanes, lane_rows = new_lanes(identity), new_lanes((n_rows,))
    for lane in range(min(stack * n_columns, MAX_LANES)):
        store(lane_rows, lane, (lane // n_columns,))
    for table in range(n_tables):
        for left in range(0, n_columns, MAX_LANES):
            width = min(MAX_LANES, n_columns - left)
            for lane in range(stack * width):
                store(lanes, lane, identity)
            for page in range(n_pages):
                row, top = 0, first_place + page * n_rows
                while row + 4 * stack <= n_rows:  # four steps for each load and store of a state
                    at0, at1 = (table, page, row, left), (table, page, row + stack, left)
                    at2 = (table, page, row + 2 * stack, left)
                    at3 = (table, page, row + 3 * stack, left)
                    x0, y0, x1, y1 = (
                        pointer(x, at0),
                        pointer(y, at0),
                        pointer(x, at1),
                        pointer(y, at1),
                    )
                    x2, y2, x3, y3 = (
                        pointer(x, at2),
                        pointer(y, at2),
                        pointer(x, at3),
                        pointer(y, at3),
                    )
                    for lane in range(stack * width):
                        place = top + row + load(lane_rows, lane, (n_rows,))[0]
                        state = step(fold, load(lanes, lane, identity), x0[lane], y0[lane], place)
                        state = step(fold, state, x1[lane], y1[lane], place + stack)
                        state = step(fold, state, x2[lane], y2[lane], place + 2 * stack)
                        state = step(fold, state, x3[lane], y3[lane], place + 3 * stack)
                        store(lanes, lane, state)
                    row += 4 * stack
                while row < n_rows:
                    at0 = (table, page, row, left)
                    x0, y0 = pointer(x, at0), pointer(y, at0)
                    for lane in range(min(stack, n_rows - row) * width):
                        place = top + row + load(lane_rows, lane, (n_rows,))[0]
                        state = step(fold, load(lanes, lane, identity), x0[lane], y0[lane], place)
                        store(lanes, lane, state)
                    row += stack
            half = stack * width // 2
            while half >= width:
                for lane in range(half):
                    other = load(lanes, lane + half, identity)
                    store(lanes, lane, merge(fold, load(lanes, lane, identity), other))
                half //= 2
            for lane in range(width):
                output, state = table * n_columns + left + lane, load(lanes, lane, identity)
                if first_place:
                    state = merge(fold, load(states, output, identity), state)
                store(states, output, state)


@kernel
def fold_segments(
    fold: str, identity: State, x: HostArray, y: HostArray, offsets: HostArray, states: HostArray
) -> None:
    """For runs too short for lanes. x and y are contiguous."""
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
