"""Each fold as a step and a merge. `cuda/reductions/folds.cuh` has the same ones.

A step gets x and y in the type of the state's first slot, and places in any order. Choose with
`a if c else b` and `|`, not with branches, so that loops over lanes become vector code.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from sparkml_gpu.devices.cpu.jit import helper
from sparkml_gpu.devices.cpu.portable import exp, log

State: TypeAlias = tuple[Any, ...]  # laid out as in `reduction_kernels.IDENTITIES`

_SMALLEST_NORMAL = 2.2250738585072014e-308
_LOG_2_TO_64 = 44.361419555836500


@helper
def _add(a: State, b: State) -> State:
    return (a[0] + b[0],)


@helper
def _sum(state: State, x: Any, y: Any, place: int) -> State:
    return (state[0] + x,)


@helper
def _multiply(a: State, b: State) -> State:
    return (a[0] * b[0],)


@helper
def _prod(state: State, x: Any, y: Any, place: int) -> State:
    return (state[0] * x,)


@helper
def _lower(a: State, b: State) -> State:
    low = b[0] if b[0] < a[0] else a[0]
    return (b[0] if b[0] != b[0] else low,)


@helper
def _higher(a: State, b: State) -> State:
    high = b[0] if b[0] > a[0] else a[0]
    return (b[0] if b[0] != b[0] else high,)


@helper
def _min(state: State, x: Any, y: Any, place: int) -> State:
    return _lower(state, (x,))


@helper
def _max(state: State, x: Any, y: Any, place: int) -> State:
    return _higher(state, (x,))


@helper
def _abs_min(state: State, x: Any, y: Any, place: int) -> State:
    return _lower(state, (abs(x),))


@helper
def _abs_max(state: State, x: Any, y: Any, place: int) -> State:
    return _higher(state, (abs(x),))


@helper
def _below(x: Any, best: Any) -> Any:
    """A NaN beats any number."""
    return (not x >= best) & (best == best)


@helper
def _above(x: Any, best: Any) -> Any:
    return (not x <= best) & (best == best)


@helper
def _first_lowest(a: State, b: State) -> State:
    return b if _below(b[0], a[0]) | ((not _below(a[0], b[0])) & (b[1] < a[1])) else a


@helper
def _first_highest(a: State, b: State) -> State:
    return b if _above(b[0], a[0]) | ((not _above(a[0], b[0])) & (b[1] < a[1])) else a


@helper
def _argmin(state: State, x: Any, y: Any, place: int) -> State:
    return _first_lowest(state, (x, np.int32(place)))


@helper
def _argmax(state: State, x: Any, y: Any, place: int) -> State:
    return _first_highest(state, (x, np.int32(place)))


@helper
def _abs_sum(state: State, x: Any, y: Any, place: int) -> State:
    return (state[0] + abs(x),)


@helper
def _square_sum(state: State, x: Any, y: Any, place: int) -> State:
    return (state[0] + x * x,)


@helper
def _nonzero(state: State, x: Any, y: Any, place: int) -> State:
    return (state[0] + (x != 0),)


@helper
def _moments(state: State, x: Any, y: Any, place: int) -> State:
    """The first value is the origin: no division, and a large mean costs no digits."""
    origin = x if state[0] == 0 else state[1]
    gap = x - origin
    return state[0] + 1, origin, state[2] + gap, state[3] + gap * gap


@helper
def _pool_moments(a: State, b: State) -> State:
    """Moves both origins to the joint mean, so that a first value far from the rest is dropped."""
    n = a[0] + b[0]
    origin = a[1] + (a[2] + b[2] + b[0] * (b[1] - a[1])) / n
    a_move, b_move = a[1] - origin, b[1] - origin
    a_sum, b_sum = a[2] + a[0] * a_move, b[2] + b[0] * b_move
    squares = (a[3] + a_move * (a[2] + a_sum)) + (b[3] + b_move * (b[2] + b_sum))
    pooled = (b[0], b[1], b[2], b[3]) if a[0] == 0 else (n, origin, a_sum + b_sum, squares)
    return (a[0], a[1], a[2], a[3]) if b[0] == 0 else pooled


@helper
def _pool_exps(a: State, b: State) -> State:
    ratio = exp(0.0 if a[0] == b[0] else -abs(a[0] - b[0]))  # equal infinities have no difference
    total = a[1] * ratio + b[1] if b[0] > a[0] else a[1] + b[1] * ratio
    return _higher(a, b)[0], total


@helper
def _exp_sum(state: State, x: Any, y: Any, place: int) -> State:
    return _pool_exps(state, (x, 1.0))


@helper
def _x_log_x(state: State, x: Any, y: Any, place: int) -> State:
    tiny = abs(x) < _SMALLEST_NORMAL
    logarithm = log(abs(x) * (2.0**64 if tiny else 1.0)) - (_LOG_2_TO_64 if tiny else 0.0)
    return (state[0] + x * logarithm,)  # this `log` is finite at 0


@helper
def _unequal(state: State, x: Any, y: Any, place: int) -> State:
    return (state[0] + (x != y),)


@helper
def _abs_gap(state: State, x: Any, y: Any, place: int) -> State:
    return (state[0] + abs(x - y),)


@helper
def _square_gap(state: State, x: Any, y: Any, place: int) -> State:
    return (state[0] + (x - y) * (x - y),)


@helper
def _dot(state: State, x: Any, y: Any, place: int) -> State:
    return (state[0] + x * y,)


@helper
def _add_three(a: State, b: State) -> State:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@helper
def _angle(state: State, x: Any, y: Any, place: int) -> State:
    return _add_three(state, (x * y, x * x, y * y))


@helper
def _add_two(a: State, b: State) -> State:
    return a[0] + b[0], a[1] + b[1]


@helper
def _overlap(state: State, x: Any, y: Any, place: int) -> State:
    return _add_two(state, ((x != 0) != (y != 0), (x != 0) | (y != 0)))


@helper
def _pool_summaries(a: State, b: State) -> State:
    weight, origin, gaps, squares = _pool_moments(a, b)
    low, high = b[8] if b[8] < a[8] else a[8], b[9] if b[9] > a[9] else a[9]
    total, absolute, square, nonzero = a[4] + b[4], a[5] + b[5], a[6] + b[6], a[7] + b[7]
    return weight, origin, gaps, squares, total, absolute, square, nonzero, low, high


@helper
def _summary(state: State, x: Any, y: Any, place: int) -> State:
    one = (y, x, x - x, x - x, y * x, y * abs(x), y * x * x, 1.0 * (x != 0), x, x)
    return _pool_summaries(state, one)


PLUG_INS: dict[str, tuple[Callable[..., State], Callable[..., State]]] = {
    "sum": (_sum, _add),
    "prod": (_prod, _multiply),
    "min": (_min, _lower),
    "max": (_max, _higher),
    "abs_min": (_abs_min, _lower),
    "abs_max": (_abs_max, _higher),
    "argmin": (_argmin, _first_lowest),
    "argmax": (_argmax, _first_highest),
    "abs_sum": (_abs_sum, _add),
    "square_sum": (_square_sum, _add),
    "nonzero": (_nonzero, _add),
    "moments": (_moments, _pool_moments),
    "exp_sum": (_exp_sum, _pool_exps),
    "x_log_x": (_x_log_x, _add),
    "unequal": (_unequal, _add),
    "abs_gap": (_abs_gap, _add),
    "square_gap": (_square_gap, _add),
    "dot": (_dot, _add),
    "angle": (_angle, _add_three),
    "overlap": (_overlap, _add_two),
    "summary": (_summary, _pool_summaries),
}

# These only compare values, so float32 stays float32 and a vector holds twice as many.
COMPARING = frozenset({"min", "max", "abs_min", "abs_max", "argmin", "argmax"})
