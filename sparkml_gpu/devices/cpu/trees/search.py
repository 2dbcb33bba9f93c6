"""Finds each node's best split. `histograms` begin at the cell `first_cell`."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import bits_of
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.tree_data import (
    BIN,
    CATEGORICAL,
    FEATURE,
    GAIN,
    LEFT_SUMS,
    MISSING,
    MISSING_LEFT,
    MISSING_SEEN,
    BinLayout,
    SplitRule,
)

_NOISE = 2.0**-48  # of the parent's score: a smaller gain is rounding, as in a pure node


@helper
def _score(gradient_fixed: int, hessian_fixed: int, rule: SplitRule) -> float:
    shrunk = abs(gradient_fixed * rule.gradient_unit) - rule.reg_alpha
    shrunk = shrunk if shrunk > 0 else 0.0
    return shrunk * shrunk / (hessian_fixed * rule.hessian_unit + rule.reg_lambda)


@helper
def _can_stand(hessian_fixed: int, count: int, rule: SplitRule) -> bool:
    heavy_enough = hessian_fixed > 0 and hessian_fixed * rule.hessian_unit >= rule.min_hessian
    return heavy_enough and count >= rule.min_count


@helper
def _order_categories(
    sums: HostArray, first: int, n_bins: int, rule: SplitRule, keys: HostArray, orders: HostArray
) -> int:
    """Sorts the bins heavy enough into `orders[0]` by their leaf value, ties by bin."""
    size = 0
    for bin_ in range(n_bins):
        hessian = sums[first + bin_, 1] * rule.hessian_unit
        if hessian > 0 and hessian >= rule.min_category_hessian:
            gradient = sums[first + bin_, 0] * rule.gradient_unit
            keys[bin_] = -gradient / (hessian + rule.category_smoothing)
            orders[0, size] = bin_
            size += 1
    run, source = 1, 0
    while run < size or source == 1:  # a merge sort that ends in orders[0]
        for low in range(0, size, 2 * run):
            middle, high = min(low + run, size), min(low + 2 * run, size)
            i, j = low, middle
            for k in range(low, high):
                if j == high or (i < middle and keys[orders[source, i]] <= keys[orders[source, j]]):
                    orders[1 - source, k] = orders[source, i]
                    i += 1
                else:
                    orders[1 - source, k] = orders[source, j]
                    j += 1
        run, source = 2 * run, 1 - source
    return size


@kernel
def search(
    histograms: HostArray,
    layout: BinLayout,
    first_feature: int,
    stop_feature: int,
    totals: HostArray,
    allowed: HostArray,
    rule: SplitRule,
    best: HostArray,
) -> None:
    """`allowed` has no columns where every feature is; `best` starts as zeros."""
    n_planes = histograms.shape[1]
    counted = np.int64(n_planes > 1)  # without a plane of counts, they all read as 0
    first_mask = LEFT_SUMS + 2 * n_planes
    most_categories = 64 * (best.shape[1] - first_mask)
    keys = np.empty(most_categories, np.float64)
    orders = np.empty((2, most_categories), np.int64)
    for node in range(len(histograms)):
        sums, counts, record = histograms[node, 0], histograms[node, n_planes - 1], best[node]
        total_g, total_h = totals[node, 0, 0], totals[node, 0, 1]
        total_n = counted * totals[node, n_planes - 1, 0]
        parent = _score(total_g, total_h, rule)
        best_gain = parent * _NOISE
        for feature in range(first_feature, stop_feature):
            if allowed.shape[1] and not allowed[node, feature]:
                continue
            first = layout.cell_starts[feature] - layout.cell_starts[first_feature]
            n_bins = layout.cell_starts[feature + 1] - layout.cell_starts[feature] - 1
            categorical = layout.kinds[feature] == CATEGORICAL
            size = n_bins
            missing_g, missing_h = sums[first + n_bins, 0], sums[first + n_bins, 1]
            missing_n = counted * counts[first + n_bins, 0]
            if categorical:
                size = _order_categories(sums, first, n_bins, rule, keys, orders)
                missing_g, missing_h, missing_n = total_g, total_h, total_n
                for step in range(size):
                    missing_g -= sums[first + orders[0, step], 0]
                    missing_h -= sums[first + orders[0, step], 1]
                    missing_n -= counted * counts[first + orders[0, step], 0]
            seen = (missing_h | missing_n) != 0

            below_g = below_h = below_n = 0
            best_step = -1
            for step in range(size):
                cell = np.uint64(first + (orders[0, step] if categorical else step))
                count = counted * counts[cell, 0]
                if (sums[cell, 1] | count) == 0:
                    continue
                below_g += sums[cell, 0]
                below_h += sums[cell, 1]
                below_n += count
                for to_left in range(2 if seen else 1):
                    g, h = below_g + to_left * missing_g, below_h + to_left * missing_h
                    n = below_n + to_left * missing_n
                    gain = _score(g, h, rule) + _score(total_g - g, total_h - h, rule) - parent
                    if (
                        gain > best_gain
                        and _can_stand(h, n, rule)
                        and _can_stand(total_h - h, total_n - n, rule)
                    ):
                        best_gain, best_step = gain, step
                        heavier_left = int(h > total_h - h)
                        record[MISSING] = MISSING_SEEN | to_left if seen else heavier_left
                        record[LEFT_SUMS], record[LEFT_SUMS + 1] = g, h
                        if counted:
                            record[first_mask - 2] = n
            if best_step < 0:
                continue
            record[GAIN], record[FEATURE], record[BIN] = bits_of(best_gain), feature, best_step
            for word in range(first_mask, len(record)):
                record[word] = 0
            if categorical:
                # Bins outside the order go the missing way; those in it that go the other flip.
                missing_left = record[MISSING] & MISSING_LEFT
                for bin_ in range(missing_left * (n_bins + 1)):
                    record[first_mask + (bin_ >> 6)] |= 1 << (bin_ & 63)
                for step in range(size):
                    if (step <= best_step) != (missing_left == 1):
                        bin_ = orders[0, step]
                        record[first_mask + (bin_ >> 6)] ^= 1 << (bin_ & 63)
