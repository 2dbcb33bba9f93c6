"""Routines that give the same bits everywhere. `cuda/portable.cuh` has the same steps in order.

The maths libraries of CPUs and GPUs may differ in the last bit, and one bit can change a split.
"""

from typing import Any

import numpy as np

from sparkml_gpu.devices.cpu.intrinsics import bits_of, float_of
from sparkml_gpu.devices.cpu.jit import helper

_LN2_HIGH = 0.6931471803691238  # 32 significant bits, so that a whole multiple is exact
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 6755399441055744.0  # 1.5 * 2**52: adding it leaves a whole number in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@helper
def exp(x: float) -> float:
    """Good to two units in the last place. Arguments beyond 700 either way count as 700."""
    x = -700.0 if x < -700.0 else x
    x = 700.0 if x > 700.0 else x
    shifted = x * 1.4426950408889634 + _ROUNDER
    power = shifted - _ROUNDER
    r = (x - power * _LN2_HIGH) - power * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    result: float = series * float_of((bits_of(shifted) + 1023) << 52)
    return result


@helper
def log(x: float) -> float:
    """For positive normal x. Good to a few units in the last place."""
    exponent = (bits_of(x) - _SQRT_HALF_BITS) >> 52
    mantissa = float_of(bits_of(x) - (exponent << 52))
    power = float_of(bits_of(_ROUNDER) + exponent) - _ROUNDER
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    z2 = z * z
    z4 = z2 * z2
    low = (2 / 3 + z * (2 / 5)) + z2 * (2 / 7 + z * (2 / 9))
    middle = (2 / 11 + z * (2 / 13)) + z2 * (2 / 15 + z * (2 / 17))
    series = s * (2.0 + z * (low + z4 * (middle + z4 * (2 / 19 + z * (2 / 21)))))
    result: float = power * _LN2_HIGH + (series + power * _LN2_LOW)
    return result


def mix_keys(key: Any) -> Any:
    """SplitMix64's finaliser, for uint64 arrays."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


mix = helper(mix_keys)  # the same for one key, inside a kernel
