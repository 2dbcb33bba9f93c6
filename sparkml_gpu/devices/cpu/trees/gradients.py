"""Losses, their derivatives, and fixed point. Each kernel works on the rows [start, stop)."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import bits_of, float_of
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.portable import exp, log, mix
from sparkml_gpu.devices.tree_data import (
    GBT_ABSOLUTE,
    GBT_LOGISTIC,
    GBT_SQUARED,
    LOGISTIC,
    MOMENTS,
    SQUARED,
    TALLY_BITS,
)

_TILE_ROWS = 512  # the arithmetic of a tile vectorises; its tallying cannot
_MIN_CURVATURE = 1e-16


@helper
def _tally(tally: HostArray, value: float) -> None:
    bits = bits_of(value)
    mantissa = (bits & ((1 << 52) - 1)) | (1 << 52)
    tally[np.uint64((bits >> 52) & 0x7FF)] += mantissa >> (53 - TALLY_BITS)


@kernel
def tally_losses(
    loss: int,
    labels: HostArray,
    weights: HostArray,
    margins: HostArray,
    log_sums: HostArray,
    start: int,
    stop: int,
    tally: HostArray,
) -> None:
    losses = np.empty(_TILE_ROWS, np.float64)
    for top in range(start, stop, _TILE_ROWS):
        height = min(_TILE_ROWS, stop - top)
        label, margin = labels[top:], margins[0][top:]
        if loss in (SQUARED, GBT_SQUARED):
            for i in range(height):
                losses[i] = (margin[i] - label[i]) * (margin[i] - label[i])
        elif loss == GBT_ABSOLUTE:
            for i in range(height):
                losses[i] = abs(margin[i] - label[i])
        elif loss in (LOGISTIC, GBT_LOGISTIC):
            factor = 1.0 if loss == LOGISTIC else 2.0
            for i in range(height):
                against = factor * margin[i] * (1.0 - 2.0 * label[i])
                excess = against if against > 0 else 0.0
                losses[i] = factor * (excess + log(1.0 + exp(-abs(against))))
        else:
            largest = log_sums[top:]
            for i in range(height):
                largest[i], losses[i] = margin[i], 0.0
            for output in range(1, len(margins)):
                margin = margins[output][top:]
                for i in range(height):
                    largest[i] = margin[i] if margin[i] > largest[i] else largest[i]
            for output in range(len(margins)):
                margin = margins[output][top:]
                for i in range(height):
                    losses[i] += exp(margin[i] - largest[i])
            for i in range(height):
                largest[i] += log(losses[i])
                losses[i] = largest[i] - margins[int(label[i]), top + i]
        for i in range(height):
            _tally(tally, losses[i] * weights[np.uint64(top + i)])


@kernel
def gradients(
    loss: int,
    labels: HostArray,
    weights: HostArray,
    margins: HostArray,
    log_sums: HostArray,
    output: int,
    start: int,
    stop: int,
    pairs: HostArray,
    tallies: HostArray,
) -> None:
    slopes = np.empty(_TILE_ROWS, np.float64)
    curvatures = np.empty(_TILE_ROWS, np.float64)
    moments, loss = loss & MOMENTS, loss & ~MOMENTS
    gradient_tally, hessian_tally = tallies[0], tallies[1]
    for top in range(start, stop, _TILE_ROWS):
        height = min(_TILE_ROWS, stop - top)
        label, margin = labels[top:], margins[output][top:]
        if loss in (SQUARED, GBT_SQUARED):
            factor = 1.0 if loss == SQUARED else 2.0
            for i in range(height):
                slopes[i], curvatures[i] = factor * (margin[i] - label[i]), 1.0
        elif loss == GBT_ABSOLUTE:
            for i in range(height):
                slopes[i], curvatures[i] = 1.0 if label[i] < margin[i] else -1.0, 1.0
        elif loss == GBT_LOGISTIC:
            for i in range(height):
                sign = 2.0 * label[i] - 1.0
                slopes[i], curvatures[i] = -4.0 * sign / (1.0 + exp(2.0 * sign * margin[i])), 1.0
        elif loss == LOGISTIC:
            for i in range(height):
                chance = 1.0 / (1.0 + exp(-margin[i]))
                slopes[i], curvatures[i] = chance - label[i], chance * (1.0 - chance)
        else:
            log_sum = log_sums[top:]
            for i in range(height):
                chance = exp(margin[i] - log_sum[i])
                slopes[i] = chance - (1.0 if label[i] == output else 0.0)
                curvatures[i] = 2.0 * chance * (1.0 - chance)
        for i in range(height):
            row = np.uint64(top + i)
            curvature = curvatures[i] if curvatures[i] > _MIN_CURVATURE else _MIN_CURVATURE
            gradient, hessian = slopes[i] * weights[row], curvature * weights[row]
            if moments:
                gradient, hessian = 1.0, gradient * slopes[i]
            pairs[row, 0], pairs[row, 1] = bits_of(gradient), bits_of(hessian)
            _tally(gradient_tally, gradient)
            _tally(hessian_tally, hessian)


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
