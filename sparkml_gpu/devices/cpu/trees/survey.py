"""The passes before binning. They run on the host for either device."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import bits_of
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.portable import mix

_NAN_BITS = 0x7FF8000000000000
_SALTS = (np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD1B54A32D192ED03))


@kernel
def survey_rows(
    values: HostArray,
    offsets: HostArray,
    indices: HostArray,
    code_starts: HostArray,
    hashes: HostArray,
    counts: HostArray,
    extremes: HostArray,
    code_counts: HostArray,
) -> int:
    """Looks at every value but zeros, so that dense and sparse rows give the same answers.

    Dense rows have empty `offsets`. Writes each row's two uint64 `hashes`. For each feature, adds
    to `counts` (non-zero, NaN), widens `extremes` (lowest, highest), and counts category codes.
    Returns the position of a value that is not a code of its feature, or -1.
    """
    n_features, dense = len(counts), len(offsets) == 0
    for row in range(len(hashes)):
        start = row * n_features if dense else offsets[row]
        stop = start + n_features if dense else offsets[row + 1]
        one = other = np.uint64(0)
        for entry in range(start, stop):
            value = float(values[np.uint64(entry)])
            if value == 0:
                continue
            feature = np.uint64(entry - start if dense else indices[entry])
            after = feature + np.uint64(1)
            bits = np.uint64(bits_of(value) if value == value else _NAN_BITS)
            one += mix(bits + after * _SALTS[0])
            other += mix(bits ^ (after * _SALTS[1]))
            counts[feature, 0] += 1
            if value != value:
                counts[feature, 1] += 1
                continue
            if value < extremes[feature, 0]:
                extremes[feature, 0] = value
            if value > extremes[feature, 1]:
                extremes[feature, 1] = value
            n_codes = code_starts[after] - code_starts[feature]
            if n_codes:
                if not (0 < value < n_codes and value == int(value)):
                    return entry
                code_counts[code_starts[feature] + int(value)] += 1
        hashes[row, 0], hashes[row, 1] = one, other
    return -1


@helper
def _between(low: float, high: float) -> float:
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@helper
def _light_stride(weights: HostArray, limit: int) -> float:
    """The weight of a bin, once each value of two strides or more has taken two bins."""
    stride = np.inf
    for _ in range(8):
        light_weight = n_heavy = 0
        for i in range(len(weights)):
            if weights[i] >= 2 * stride:
                n_heavy += 1
            else:
                light_weight += weights[i]
        if light_weight == 0 or 2 * n_heavy >= limit:
            break
        stride = light_weight / (limit - 2 * n_heavy)
    return stride


@kernel
def choose_cuts(
    starts: HostArray,
    values: HostArray,
    weights: HostArray,
    limits: HostArray,
    as_mllib: bool,
    cuts: HostArray,
    n_cuts: HostArray,
) -> None:
    """Cuts each feature's ascending values into at most its limit of bins of like weight.

    A heavy value gets a bin to itself, unless the rule is MLlib's. Writes the cuts end to end, and
    how many each feature has. Overwrites `values` and `weights`.
    """
    end = 0
    for feature in range(len(limits)):
        value = values[starts[feature] : starts[feature + 1]]
        weight = weights[starts[feature] : starts[feature + 1]]
        size = total = 0
        for i in range(len(value)):
            if value[i] != value[i]:  # missing values come last
                break
            total += weight[i]
            if size and value[i] == value[size - 1]:
                weight[size - 1] += weight[i]
            else:
                value[size], weight[size] = value[i], weight[i]
                size += 1
        limit, first = limits[feature], end
        stride, cap = 0.0, 0.0  # a value at the cap is heavy
        if size > limit and as_mllib:
            stride, cap = total / limit, np.inf
        elif size > limit:
            stride = _light_stride(weight[:size], limit)
            cap = 2 * stride
        below, target = 0.0, stride
        for i in range(size - 1):
            below += min(weight[i], cap)
            heavy = max(weight[i], weight[i + 1]) >= cap
            nearest = abs(below - target) < abs(below + weight[i + 1] - target)
            if (heavy or nearest) and end - first < limit - 1:
                cuts[end] = _between(value[i], value[i + 1])
                end += 1
                target = target + stride if as_mllib else max(target + stride, below + stride / 2)
        n_cuts[feature] = end - first
