"""What a split gains. `cuda/trees/criteria.cuh` has the same arithmetic in the same order."""

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import bits_of, float_of
from sparkml_gpu.devices.cpu.jit import helper
from sparkml_gpu.devices.cpu.portable import log
from sparkml_gpu.devices.tree_data import (
    ENTROPY,
    GAIN,
    GINI,
    LEFT_SUMS,
    MISSING,
    MISSING_SEEN,
    NEWTON,
    SplitRule,
)

NOISE = 2.0**-48  # of the terms of a gain: a smaller gain is rounding, as in a pure node
BITS_A_NAT = 1.4426950408889634


@helper
def newton_score(gradient: float, hessian_fixed: int, rule: SplitRule) -> float:
    shrunk = abs(gradient) - rule.reg_alpha
    shrunk = shrunk if shrunk > 0 else 0.0
    return shrunk * shrunk / (hessian_fixed * rule.hessian_unit + rule.reg_lambda)


@helper
def bounded_step(
    gradient: float, hessian_fixed: int, low: float, high: float, rule: SplitRule
) -> tuple[float, float]:
    """The best Newton step within the bounds, and its score."""
    shrunk = abs(gradient) - rule.reg_alpha
    shrunk = shrunk if shrunk > 0 else 0.0
    curvature = hessian_fixed * rule.hessian_unit + rule.reg_lambda
    step = (shrunk if gradient < 0 else -shrunk) / curvature
    if low <= step <= high:
        return step, shrunk * shrunk / curvature
    step = low if step < low else high
    return step, -(2.0 * (gradient * step + rule.reg_alpha * abs(step)) + curvature * step * step)


@helper
def can_stand(hessian_fixed: int, count: int, rule: SplitRule) -> bool:
    heavy_enough = hessian_fixed > 0 and hessian_fixed * rule.hessian_unit >= rule.min_hessian
    return heavy_enough and count >= rule.min_count


@helper
def _term(weight_fixed: int, rule: SplitRule) -> float:
    weight = weight_fixed * rule.hessian_unit
    if rule.criterion == GINI:
        return weight * weight
    return weight * log(weight) if weight_fixed > 0 else 0.0


@helper
def _score(terms: float, weight_fixed: int, rule: SplitRule) -> float:
    if rule.criterion == NEWTON:
        return newton_score(terms, weight_fixed, rule)
    if rule.criterion == GINI:
        return terms / (weight_fixed * rule.hessian_unit)
    return (terms - _term(weight_fixed, rule)) * BITS_A_NAT


@helper
def pair_score(one: int, other: int, rule: SplitRule) -> float:
    """Of a side that has only two channels."""
    if rule.criterion == NEWTON:
        return newton_score(one * rule.gradient_unit, other, rule)
    return _score(_term(one, rule) + _term(other, rule), one + other, rule)


@helper
def parent_score(total: HostArray, rule: SplitRule) -> tuple[float, float]:
    """The score of a node with these channels, and the gain that a split must pass."""
    terms, weight = total[0] * rule.gradient_unit, total[1]
    if rule.criterion != NEWTON:
        terms, weight = 0.0, 0
        for channel in range(int(rule.n_classes)):
            terms += _term(total[channel], rule)
            weight += total[channel]
    score = _score(terms, weight, rule)
    if rule.criterion == ENTROPY:
        return score, (abs(terms) + abs(score) + weight * rule.hessian_unit) * (4 * NOISE)
    return score, score * NOISE


@helper
def split_gain(
    below: HostArray,
    missing: HostArray,
    to_left: int,
    total: HostArray,
    parent: float,
    rule: SplitRule,
) -> float:
    """Of the split with the channels `below + to_left * missing` on its left; 0 if not valid."""
    if rule.criterion == NEWTON:
        gradient, left_weight = below[0] + to_left * missing[0], below[1] + to_left * missing[1]
        left, right = gradient * rule.gradient_unit, (total[0] - gradient) * rule.gradient_unit
        right_weight = total[1] - left_weight
    else:
        left = right = 0.0
        left_weight = right_weight = 0
        for channel in range(int(rule.n_classes)):
            weight = below[channel] + to_left * missing[channel]
            left += _term(weight, rule)
            right += _term(total[channel] - weight, rule)
            left_weight += weight
            right_weight += total[channel] - weight
    at = len(total) - 2
    count = below[at] + to_left * missing[at] if rule.min_count else 0
    rest = total[at] - count if rule.min_count else 0
    if not (can_stand(left_weight, count, rule) and can_stand(right_weight, rest, rule)):
        return 0.0
    return _score(left, left_weight, rule) + _score(right, right_weight, rule) - parent


@helper
def any_channel(channels: HostArray) -> bool:
    bits = 0
    for channel in range(len(channels)):
        bits |= channels[channel]
    return bits != 0


@helper
def offer_split(
    record: HostArray,
    below: HostArray,
    missing: HostArray,
    seen: bool,
    total: HostArray,
    parent: tuple[float, float],
    rule: SplitRule,
) -> bool:
    """Tries the missing values on either side, and writes to `record` what beats it."""
    better = False
    for to_left in range(2 if seen else 1):
        gain = split_gain(below, missing, to_left, total, parent[0], rule)
        if gain > parent[1] and gain > float_of(record[GAIN]):
            better = True
            record[GAIN], record[MISSING] = bits_of(gain), MISSING_SEEN | to_left if seen else 0
            for channel in range(len(total)):
                record[LEFT_SUMS + channel] = below[channel] + to_left * missing[channel]
    return better
