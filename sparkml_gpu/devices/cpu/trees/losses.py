"""Each loss at one row. `cuda/trees/losses.cuh` has the same arithmetic in the same order."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.portable import exp, log
from sparkml_gpu.devices.tree_data import (
    ABSOLUTE,
    GAMMA,
    GBT_ABSOLUTE,
    GBT_LOGISTIC,
    GBT_SQUARED,
    HUBER,
    LOGISTIC,
    POISSON,
    QUANTILE,
    SQUARED,
    TWEEDIE,
)


@helper
def derivatives(
    code: int, parameter: float, label: float, margin: float
) -> tuple[float, float, float]:
    """The slope, the curvature, and a term that spares `row_loss` an exponential."""
    error = margin - label
    if code == LOGISTIC:
        odds = exp(-abs(margin))
        likelier = 1.0 / (1.0 + odds)
        chance = likelier if margin >= 0 else odds * likelier
        return chance - label, odds * likelier * likelier, odds
    if code == GBT_LOGISTIC:
        sign = 2.0 * label - 1.0
        return -4.0 * sign / (1.0 + exp(2.0 * sign * margin)), 1.0, exp(-abs(2.0 * margin))
    if code == POISSON:
        mean = exp(margin)
        return mean - label, mean, mean
    if code == GAMMA:
        ratio = label * exp(-margin)
        return 1.0 - ratio, ratio, ratio
    if code == TWEEDIE:
        below, above = parameter - 1.0, 2.0 - parameter
        pull, push = label * exp(-below * margin), exp(above * margin)
        return push - pull, below * pull + above * push, pull / below + push / above
    slope = error
    if code == GBT_SQUARED:
        slope = 2.0 * error
    elif code == GBT_ABSOLUTE:
        slope = 1.0 if error > 0 else -1.0
    elif code == ABSOLUTE:
        slope = 1.0 if error > 0 else -1.0 if error < 0 else 0.0
    elif code == QUANTILE:
        slope = 1.0 - parameter if error > 0 else -parameter if error < 0 else 0.0
    elif code == HUBER:
        slope = parameter if error > parameter else -parameter if error < -parameter else error
    return slope, 1.0, slope


@helper
def row_loss(code: int, parameter: float, label: float, margin: float, term: float) -> float:
    error = margin - label
    if code in (LOGISTIC, GBT_LOGISTIC):
        factor = 1.0 if code == LOGISTIC else 2.0
        against = factor * margin * (1.0 - 2.0 * label)
        return factor * ((against if against > 0 else 0.0) + log(1.0 + term))
    if code in (POISSON, GAMMA, TWEEDIE):
        log_label = log(label if label > 0 else 1.0)
        if code == POISSON:
            return 2.0 * (label * (log_label - margin) + (term - label))
        if code == GAMMA:
            return 2.0 * ((margin - log_label) + (term - 1.0))
        below, above = parameter - 1.0, 2.0 - parameter
        return 2.0 * (term - (exp(above * log_label) / (below * above) if label > 0 else 0.0))
    if code in (SQUARED, GBT_SQUARED):
        return error * error
    return term * (error - 0.5 * term if code == HUBER else error)


@kernel
def exponentials(values: HostArray) -> HostArray:
    """Where NumPy's last bit depends on the processor. It runs on the host for either device."""
    found = np.empty(len(values))
    for i in range(len(values)):
        found[i] = exp(values[i])
    return found
