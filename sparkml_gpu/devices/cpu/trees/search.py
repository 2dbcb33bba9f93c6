"""Finds each node's best split by gradients. `histograms` begin at the first feature's cells."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import bits_of
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.categories import order_categories, write_mask
from sparkml_gpu.devices.cpu.trees.criteria import NOISE, bounded_step, can_stand, newton_score
from sparkml_gpu.devices.tree_data import (
    BIN,
    CATEGORICAL,
    FEATURE,
    GAIN,
    LEFT_SUMS,
    MISSING,
    MISSING_SEEN,
    BinLayout,
    Constraints,
    SplitRule,
)

_SLACK = 2.0**-44  # more than all the rounding in `_may_reach` and in a gain


@helper
def _score(
    gradient_fixed: int, hessian_fixed: int, rule: SplitRule, limits: Constraints | None, node: int
) -> tuple[float, float]:
    """A side's step, where it is constrained, and its score."""
    gradient = gradient_fixed * rule.gradient_unit
    if limits is None:
        return 0.0, newton_score(gradient, hessian_fixed, rule)
    return bounded_step(
        gradient, hessian_fixed, limits.bounds[node, 0], limits.bounds[node, 1], rule
    )


@helper
def _in_order(left: float, right: float, limits: Constraints | None, feature: int) -> bool:
    if limits is None:
        return True
    return left != right and limits.directions[feature] * (right - left) >= 0


@helper
def _running_sums(pairs: HostArray, total_h: int, below: HostArray) -> None:
    """As floats. The hessian is 0 where nothing would be left on the right."""
    g = h = 0
    for i in range(len(pairs)):
        g, h = g + pairs[i, 0], h + pairs[i, 1]
        below[0, i], below[1, i] = g, h if h < total_h else 0


@helper
def _may_reach(
    score: float,
    below: HostArray,
    size: int,
    more: tuple[int, int],
    total: HostArray,
    rule: SplitRule,
) -> bool:
    """False only if no split with `below + more` on its left scores so much.

    Without divisions, branches or int64 it vectorises, and it rules out most features.
    """
    total_g, total_h = total[0] * rule.gradient_unit, total[1] * rule.hessian_unit
    more_g, more_h = more[0] * rule.gradient_unit, more[1] * rule.hessian_unit
    spared = rule.reg_alpha - _SLACK * (abs(total_g) + abs(more_g))
    hopeful = 0
    for i in range(size):
        g, h = below[0, i] * rule.gradient_unit + more_g, below[1, i] * rule.hessian_unit + more_h
        left, right = abs(g) * (1 + _SLACK) - spared, abs(total_g - g) * (1 + _SLACK) - spared
        left, right = max(left, 0.0), max(right, 0.0)
        left_h, right_h = (
            h + rule.reg_lambda,
            max(total_h * (1 - _SLACK) - h, 0.0) + rule.reg_lambda,
        )
        short = left * left * right_h + right * right * left_h < score * (left_h * right_h)
        hopeful += (below[1, i] > 0) & ~short
    return hopeful > 0


@kernel
def search(
    histograms: HostArray,
    layout: BinLayout,
    first_feature: int,
    stop_feature: int,
    totals: HostArray,
    allowed: HostArray,
    rule: SplitRule,
    limits: Constraints | None,
    below: HostArray,
    keys: HostArray,
    orders: HostArray | None,
    best: HostArray,
) -> None:
    """`allowed` has no columns where every feature is; `best` starts as zeros.

    `below` is room for two floats a bin. `keys` and `orders` are room for sorting categories, which
    is not compiled where there are none.
    """
    n_planes = histograms.shape[1]
    counted = np.int64(n_planes > 1)  # without a plane of counts, they all read as 0
    first_mask = LEFT_SUMS + 2 * n_planes
    for node in range(len(histograms)):
        sums, counts, record = histograms[node, 0], histograms[node, n_planes - 1], best[node]
        total_g, total_h = totals[node, 0, 0], totals[node, 0, 1]
        total_n = counted * totals[node, n_planes - 1, 0]
        parent = _score(total_g, total_h, rule, limits, node)[1]
        best_gain = abs(parent) * NOISE
        for feature in range(first_feature, stop_feature):
            if allowed.shape[1] and not allowed[node, feature]:
                continue
            first = layout.cell_starts[feature] - layout.cell_starts[first_feature]
            n_bins = layout.cell_starts[feature + 1] - layout.cell_starts[feature] - 1
            categorical = layout.kinds[feature] == CATEGORICAL
            size = n_bins
            missing_g, missing_h = sums[first + n_bins, 0], sums[first + n_bins, 1]
            missing_n = counted * counts[first + n_bins, 0]
            if orders is not None and categorical:
                planes, total = histograms[node], totals[node, 0]
                size = order_categories(planes, first, n_bins, total, rule, keys, orders)
                missing_g, missing_h, missing_n = total_g, total_h, total_n
                for step in range(size):
                    missing_g -= sums[first + orders[0, step], 0]
                    missing_h -= sums[first + orders[0, step], 1]
                    missing_n -= counted * counts[first + orders[0, step], 0]
            seen = (missing_h | missing_n) != 0

            if limits is None and not categorical:
                _running_sums(sums[first : first + size], total_h, below)
                score, total = (parent + best_gain) * (1 - _SLACK), totals[node, 0]
                hopeful = False
                for to_left in range(2 if seen else 1):
                    more = to_left * missing_g, to_left * missing_h
                    hopeful |= _may_reach(score, below, size, more, total, rule)
                if not hopeful:
                    continue

            below_g = below_h = below_n = 0
            best_step = -1
            for step in range(size):
                cell = np.uint64(first + step)
                if orders is not None and categorical:
                    cell = np.uint64(first + orders[0, step])
                count = counted * counts[cell, 0]
                if (sums[cell, 1] | count) == 0:
                    continue
                below_g += sums[cell, 0]
                below_h += sums[cell, 1]
                below_n += count
                for to_left in range(2 if seen else 1):
                    g, h = below_g + to_left * missing_g, below_h + to_left * missing_h
                    n = below_n + to_left * missing_n
                    left = _score(g, h, rule, limits, node)
                    right = _score(total_g - g, total_h - h, rule, limits, node)
                    gain = left[1] + right[1] - parent
                    if (
                        gain > best_gain
                        and can_stand(h, n, rule)
                        and can_stand(total_h - h, total_n - n, rule)
                        and _in_order(left[0], right[0], limits, feature)
                    ):
                        best_gain, best_step = gain, step
                        heavier_left = int(h > total_h - h and not rule.unseen_right)
                        record[MISSING] = MISSING_SEEN | to_left if seen else heavier_left
                        record[LEFT_SUMS], record[LEFT_SUMS + 1] = g, h
                        if counted:
                            record[first_mask - 2] = n
            if best_step < 0:
                continue
            record[GAIN], record[FEATURE], record[BIN] = bits_of(best_gain), feature, best_step
            for word in range(first_mask, len(record)):
                record[word] = 0
            if orders is not None and categorical:
                write_mask(record, first_mask, n_bins, orders[0], size)
