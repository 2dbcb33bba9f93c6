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

_SAFELY_UNDER = 1 - 2.0**-44  # more than the rounding of `_falls_short` and of a gain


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
def _falls_short(
    left_g: int, left_h: int, total_g: int, total_h: int, score: float, rule: SplitRule
) -> bool:
    """True only if both sides' `newton_score` add up to less. It takes no division or branch."""
    one = max(abs(left_g * rule.gradient_unit) - rule.reg_alpha, 0.0)
    other = max(abs((total_g - left_g) * rule.gradient_unit) - rule.reg_alpha, 0.0)
    one_h = left_h * rule.hessian_unit + rule.reg_lambda
    other_h = (total_h - left_h) * rule.hessian_unit + rule.reg_lambda
    return one * one * other_h + other * other * one_h < score * (one_h * other_h)


@helper
def _skip_worse(
    sums: HostArray,
    cells: range,
    below: tuple[int, int],
    missing: tuple[int, int],
    total: tuple[int, int],
    score: float,
    rule: SplitRule,
) -> tuple[int, int, int]:
    """The first cell after which a split may reach `score`, or the last; and the sums before it."""
    g, h = below
    for cell in range(cells.start, cells.stop - 1):
        next_g, next_h = g + sums[np.uint64(cell), 0], h + sums[np.uint64(cell), 1]
        short = _falls_short(next_g, next_h, total[0], total[1], score, rule)
        if missing[1]:
            with_g, with_h = next_g + missing[0], next_h + missing[1]
            short &= _falls_short(with_g, with_h, total[0], total[1], score, rule)
        if not short and next_h != h:
            return cell, g, h
        g, h = next_g, next_h
    return cells.stop - 1, g, h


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
    keys: HostArray,
    orders: HostArray | None,
    best: HostArray,
) -> None:
    """`allowed` has no columns where every feature is; `best` starts as zeros.

    `keys` and `orders` are room for sorting categories, which is not compiled where there are none.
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

            below_g = below_h = below_n = 0
            step = best_step = -1
            while (step := step + 1) < size:
                if limits is None and not (categorical or counted):
                    hopeful, below_g, below_h = _skip_worse(
                        sums,
                        range(first + step, first + size),
                        (below_g, below_h),
                        (missing_g, missing_h),
                        (total_g, total_h),
                        (parent + best_gain) * _SAFELY_UNDER,
                        rule,
                    )
                    step = hopeful - first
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
