"""Gradients, their fixed point, and the passes over all rows that go with them."""

from collections.abc import Callable
from functools import cache

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import bits_of, float_of
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.portable import exp, log, mix
from sparkml_gpu.devices.cpu.trees.losses import derivatives, row_loss
from sparkml_gpu.devices.tree_data import DIGIT_BITS, SOFTMAX, TALLY_BITS

_TILE_ROWS = 512  # short loops over a tile vectorise, and keep many rows in flight
_TALLY_WINDOW = 24  # exponents: a tile's values within it sum in one int64
_MIN_CURVATURE = 1e-16


@helper
def _exponent(value: float) -> int:
    return int((bits_of(value) >> 52) & 0x7FF)


@helper
def _leading_bits(value: float) -> int:
    return int(((bits_of(value) & ((1 << 52) - 1)) | (1 << 52)) >> (53 - TALLY_BITS))


@helper
def _tally(tally: HostArray, values: HostArray, size: int) -> None:
    highest = 0
    for i in range(size):
        highest = max(highest, _exponent(values[i]))
    floor = max(highest - _TALLY_WINDOW, 1)
    total = n_below = 0
    for i in range(size):
        above = _exponent(values[i]) - floor
        total += _leading_bits(values[i]) << above if above >= 0 else 0
        n_below += (above < 0) & (above + floor > 0)
    tally[floor] += total & ((1 << _TALLY_WINDOW) - 1)
    tally[floor + _TALLY_WINDOW] += total >> _TALLY_WINDOW
    for i in range(size if n_below else 0):
        if _exponent(values[i]) < floor:
            tally[_exponent(values[i])] += _leading_bits(values[i])


@helper
def _log_sums(margins: HostArray, top: int, height: int, sums: HostArray, out: HostArray) -> None:
    for i in range(height):
        out[i], sums[i] = -np.inf, 0.0
    for output in range(len(margins)):
        margin = margins[output][top:]
        for i in range(height):
            out[i] = margin[i] if margin[i] > out[i] else out[i]
    for output in range(len(margins)):
        margin = margins[output][top:]
        for i in range(height):
            sums[i] += exp(margin[i] - out[i])
    for i in range(height):
        out[i] += log(sums[i])


@cache
def gradients_of(code: int) -> Callable[..., None]:
    """The kernel for one loss, over the rows [start, stop). Only that loss is compiled."""

    @kernel
    def gradients(
        parameter: float,
        labels: HostArray,
        weights: HostArray,
        margins: HostArray,
        offsets: HostArray,
        log_sums: HostArray,
        output: int,
        start: int,
        stop: int,
        pairs: HostArray,
        moments: bool,
        tallies: HostArray,
    ) -> None:
        """`offsets` and `pairs` are empty where there are none."""
        tile = np.empty((4, _TILE_ROWS), np.float64)
        slopes, curvatures, losses, margin = tile[0], tile[1], tile[2], tile[3]
        for top in range(start, stop, _TILE_ROWS):
            height = min(_TILE_ROWS, stop - top)
            label, weight, own = labels[top:], weights[top:], margins[output][top:]
            for i in range(height):
                margin[i] = own[i] + offsets[np.uint64(top + i)] if len(offsets) else own[i]
            if code == SOFTMAX:
                log_sum = log_sums[top:]
                if output == 0:
                    _log_sums(margins, top, height, losses, log_sum)
                    for i in range(height):
                        losses[i] = (log_sum[i] - margins[int(label[i]), top + i]) * weight[i]
                for i in range(height):
                    chance = exp(margin[i] - log_sum[i])
                    slopes[i] = chance - (1.0 if label[i] == output else 0.0)
                    curvatures[i] = 2.0 * chance * (1.0 - chance)
            else:
                for i in range(height):
                    slopes[i], curvatures[i], losses[i] = derivatives(
                        code, parameter, label[i], margin[i]
                    )
                for i in range(0 if moments else height):
                    value = row_loss(code, parameter, label[i], margin[i], losses[i])
                    losses[i] = value * weight[i]
            if output == 0 and not moments:
                _tally(tallies[2], losses, height)
            if not len(pairs):
                continue
            for i in range(height):
                curvature = curvatures[i] if curvatures[i] > _MIN_CURVATURE else _MIN_CURVATURE
                gradient = slopes[i] * weight[i]
                curvatures[i] = gradient * slopes[i] if moments else curvature * weight[i]
                slopes[i] = 1.0 if moments else gradient
            for i in range(height):
                row = np.uint64(top + i)
                pairs[row, 0], pairs[row, 1] = bits_of(slopes[i]), bits_of(curvatures[i])
            _tally(tallies[0], slopes, height)
            _tally(tallies[1], curvatures, height)

    return gradients


@kernel
def sum_digits(
    values: HostArray,
    weights: HostArray,
    groups: HostArray,
    prefixes: HostArray,
    shift: int,
    sums: HostArray,
) -> None:
    for row in range(len(values)):
        if groups[row] < 0:
            continue
        group, bits = np.uint64(int(groups[row])), bits_of(values[row])
        key = np.uint64(bits ^ (bits >> 63 | -(1 << 63)))
        digit = (key ^ prefixes[group]) >> np.uint64(shift)
        if digit < np.uint64(1 << DIGIT_BITS):
            sums[group, digit] += weights[row]


@kernel
def quantise(
    pairs: HostArray,
    gradient_scale: float,
    hessian_scale: float,
    draws: HostArray,
    sums: HostArray,
) -> None:
    """`draws` is empty where every row counts once."""
    gradient_sum = hessian_sum = 0
    for row in range(len(pairs)):
        hessian = float_of(pairs[row, 1])
        copies = int(draws[row]) if len(draws) else 1
        gradient_fixed = int(float_of(pairs[row, 0]) * gradient_scale) * copies
        hessian_fixed = max(int(hessian * hessian_scale), int(hessian > 0)) * copies
        pairs[row, 0], pairs[row, 1] = gradient_fixed, hessian_fixed
        gradient_sum += gradient_fixed
        hessian_sum += hessian_fixed
    sums[0], sums[1] = gradient_sum, hessian_sum


@kernel
def draw_rows(
    row_keys: HostArray, tree_key: np.uint64, limits: HostArray, draws: HostArray
) -> None:
    for row in range(len(row_keys)):
        key = mix(row_keys[row] ^ tree_key)
        copies = 0
        for i in range(len(limits)):
            copies += key < limits[i]
        draws[row] = copies
