"""The constant that suits a group of residuals best, for losses that Newton's step does not serve.

Quantiles are exact, by a radix selection in which workers exchange only sums of weights.
"""

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import DIGIT_BITS
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees.objectives import Location, Objective

_SHIFTS = range(64 - DIGIT_BITS, -1, -DIGIT_BITS)
_HUBER_STEPS = 4


def locations(
    worker: Worker,
    loss: Objective,
    residuals: DeviceArray,
    weights: DeviceArray,
    groups: DeviceArray,
    n_groups: int,
) -> HostArray:
    """The arguments are those of `sum_digits`. A group without weight gets 0."""
    device = worker.device
    prefixes = np.zeros(n_groups, np.uint64)

    def by_digit(amounts: DeviceArray, known: HostArray, shift: int) -> HostArray:
        sums = TreeKernels.on(worker.device).sum_digits(residuals, amounts, groups, known, shift)
        return worker.group.allreduce(device.to_host(sums))

    for shift in _SHIFTS:
        sums = by_digit(weights, prefixes, shift)
        if shift == _SHIFTS[0]:
            totals = sums.sum(axis=1)
            share = loss.parameter if loss.location is Location.QUANTILE else 0.5
            wanted = np.ceil(share * totals).astype(np.int64).clip(1, totals)
        passed = sums.cumsum(axis=1) < wanted[:, None]
        wanted = wanted - (sums * passed).sum(axis=1)
        prefixes = prefixes | passed.sum(axis=1).astype(np.uint64) << np.uint64(shift)
    bits = np.where(prefixes >> np.uint64(63), prefixes ^ np.uint64(1 << 63), ~prefixes)
    found = np.where(totals > 0, bits.view(np.float64), 0.0)
    if loss.location is not Location.CLIPPED_MEAN:
        return found
    # Steps of Friedman's M-regression. Each falls short by the share of rows that are clipped.
    places = groups.astype(np.int64)
    for _ in range(_HUBER_STEPS):
        beyond = residuals - device.to_device(found)[places]
        pulls = (beyond / loss.parameter).clip(-1.0, 1.0) * weights
        pulled = by_digit(pulls.astype(np.int64), np.zeros_like(prefixes), _SHIFTS[0]).sum(axis=1)
        found = found + loss.parameter * (pulled / np.maximum(totals, 1))
    return found
