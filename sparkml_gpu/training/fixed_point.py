"""Sums of floats that do not depend on their order, by way of integers."""

import math
import operator
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sparkml_gpu.collective.group import Group
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.tree_data import TALLY_BITS, TALLY_SLOTS

# Magnitudes sum to under 2**61 in fixed point. What is left of int64 covers the tally's
# truncation and the hessians that are raised to 1.
_SUM_BITS = 61

# In narrow fixed point the mean magnitude has this many bits, so that a CPU adds a gradient and a
# hessian as one word for thousands of rows, and a GPU needs one atomic for each.
_NARROW_BITS = 18
_NARROW_ROWS = 50_000  # with fewer, adding is not where the time goes
_FAINT_BITS, _FAINT_PERCENT = 6, 1  # so few bits may be left to at most so many of the rows
_SPREAD = 256  # no value may exceed the mean by more, and no weight fall short of it


class Magnitude(NamedTuple):
    """Of some values, without their zeros. All but the first are powers of two, or infinite."""

    total: float  # low by at most a part in 2**27
    least: float
    most: float
    faint: float  # at most about _FAINT_PERCENT of the values lie below it

    @classmethod
    def of_tally(cls, tally: HostArray) -> "Magnitude":
        found = (tally[1:] != 0).nonzero()[0] + 1  # slot 0 has zeros and subnormals
        if tally[-1] or not len(found):
            return cls(math.inf if tally[-1] else 0.0, math.inf, 0.0, math.inf)
        slots, amounts = found.tolist(), tally[found].tolist()
        total, unit = sum(map(operator.lshift, amounts, slots)), 1 << (1022 + TALLY_BITS)
        # Within a factor of two, a slot's amount counts its values.
        share = sum(amounts) * _FAINT_PERCENT // 100
        faint = slots[bisect_right(list(accumulate(amounts)), share)]
        powers = (2.0 ** (slot - 1023) for slot in (slots[0], slots[-1], faint))
        return cls(total / unit if total < unit << 1023 else math.inf, *powers)

    @classmethod
    def of(cls, group: Group, values: HostArray) -> "Magnitude":
        tally = np.zeros(TALLY_SLOTS, np.int64)
        core.tally_values(values, tally)
        return cls.of_tally(group.allreduce(tally))


def total_magnitude(group: Group, values: HostArray) -> float:
    return Magnitude.of(group, values).total


def may_narrow(weights: Magnitude, n_rows: int) -> bool:
    """However few, much lighter rows would round away."""
    return n_rows >= _NARROW_ROWS and weights.least * _SPREAD * n_rows >= weights.total


def narrow_scales(magnitudes: Sequence[Magnitude], n_rows: int) -> list[float] | None:
    """None if a few values dwarf the rest, or many would be blurred."""
    if any(each.most * n_rows > _SPREAD * each.total for each in magnitudes):
        return None
    scales = [scale_for(each.total / n_rows, _NARROW_BITS) for each in magnitudes]
    faintest = min(each.faint * scale for each, scale in zip(magnitudes, scales, strict=True))
    return scales if faintest >= 2**_FAINT_BITS else None


def scale_for(magnitude: float, bits: int = _SUM_BITS) -> float:
    """The largest power of two by which values of this total magnitude can be safely summed."""
    return math.ldexp(1.0, min(1000, bits - math.frexp(magnitude)[1]))


def fixed_weights(weights: HostArray, total_weight: float) -> HostArray:
    """int64. A positive weight stays positive."""
    fixed = np.empty(weights.shape, np.int64)  # the only large array: fresh pages are the cost
    np.multiply(weights, scale_for(total_weight), out=fixed, casting="unsafe")
    np.maximum(fixed, weights > 0, out=fixed)
    return fixed


def weighted_mean(
    group: Group, values: HostArray, weights: HostArray, total_weight: float
) -> float:
    mean = 0.0
    for _ in range(2):  # the second pass sums what is left after centring, to finer steps
        terms = (values - mean) * weights
        scale = scale_for(total_magnitude(group, terms))
        total = group.allreduce((terms * scale).astype(np.int64).sum(keepdims=True))[0]
        mean += int(total) / scale / total_weight
    return mean
