"""Finds each node's best split by class weights. Arguments are as in `search`."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.categories import order_categories, write_mask
from sparkml_gpu.devices.cpu.trees.criteria import any_channel, offer_split, parent_score
from sparkml_gpu.devices.tree_data import (
    BIN,
    CATEGORICAL,
    FEATURE,
    LEFT_SUMS,
    MISSING,
    MISSING_LEFT,
    BinLayout,
    SplitRule,
)


@helper
def _add_cell(channels: HostArray, planes: HostArray, cell: int, sign: int) -> bool:
    """True if the cell has anything in it."""
    bits = 0
    for plane in range(len(planes)):
        one, other = planes[plane, np.uint64(cell), 0], planes[plane, np.uint64(cell), 1]
        channels[2 * plane] += sign * one
        channels[2 * plane + 1] += sign * other
        bits |= one | other
    return bits != 0


@kernel
def search_classes(
    histograms: HostArray,
    layout: BinLayout,
    first_feature: int,
    stop_feature: int,
    totals: HostArray,
    allowed: HostArray,
    rule: SplitRule,
    best: HostArray,
) -> None:
    n_channels = 2 * histograms.shape[1]
    first_mask = LEFT_SUMS + n_channels
    keys = np.empty(64 * (best.shape[1] - first_mask), np.float64)
    orders = np.empty((2, len(keys)), np.int64)
    below, missing = np.empty(n_channels, np.int64), np.empty(n_channels, np.int64)
    for node in range(len(histograms)):
        planes, total, record = histograms[node], totals[node].reshape(-1), best[node]
        parent = parent_score(total, rule)
        for feature in range(first_feature, stop_feature):
            if allowed.shape[1] and not allowed[node, feature]:
                continue
            first = layout.cell_starts[feature] - layout.cell_starts[first_feature]
            n_bins = layout.cell_starts[feature + 1] - layout.cell_starts[feature] - 1
            n_codes = layout.table_starts[feature + 1] - layout.table_starts[feature]
            categorical = layout.kinds[feature] == CATEGORICAL
            unordered = categorical and n_codes <= rule.max_unordered
            ordered = categorical and not unordered
            n_steps = 1 << (n_bins - 1) if unordered else n_bins
            for channel in range(n_channels):
                below[channel], missing[channel] = 0, total[channel] if ordered else 0
            if ordered:
                n_steps = order_categories(planes, first, n_bins, total, rule, keys, orders)
                for step in range(n_steps):
                    _add_cell(missing, planes, first + orders[0, step], -1)
            else:
                _add_cell(missing, planes, first + n_bins, 1)
            seen, better = any_channel(missing), False
            for step in range(n_steps):
                if unordered:  # the step's bits are the bins on the left
                    for bin_ in range(n_bins if step else 0):
                        change = (step >> bin_ & 1) - ((step - 1) >> bin_ & 1)
                        _add_cell(below, planes, first + bin_, change)
                elif (
                    not _add_cell(below, planes, first + (orders[0, step] if ordered else step), 1)
                    and step
                ):
                    continue
                if offer_split(record, below, missing, seen, total, parent, rule):
                    record[FEATURE], record[BIN], better = feature, step, True
            if not better:
                continue
            for word in range(first_mask, len(record)):
                record[word] = 0
            if unordered:
                record[first_mask] = record[BIN] | (record[MISSING] & MISSING_LEFT) << n_bins
            elif ordered:
                write_mask(record, first_mask, n_bins, orders[0], n_steps)
