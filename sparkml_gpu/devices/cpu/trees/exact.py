"""Exact splits, over the lists of `SortedRows`."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import float_of, prefetch
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.criteria import (
    any_channel,
    offer_split,
    pair_score,
    parent_score,
)
from sparkml_gpu.devices.cpu.trees.lookups import lower_bound
from sparkml_gpu.devices.tree_data import BIN, FEATURE, GAIN, LEFT_CHILD, NODE, SplitRule

_ROW = 0xFFFFFFFF
_ROWS_AHEAD = 32


@kernel
def start_sorted(presorted: HostArray, draws: HostArray, entries: HostArray) -> None:
    """`draws` is empty where every row is drawn."""
    for i in range(len(presorted)):
        size = 0
        for entry in presorted[i]:
            entries[i, size] = entry
            size += len(draws) == 0 or draws[entry & _ROW] > 0


@helper
def _add_row(
    channels: HostArray, row: int, pairs: HostArray, row_planes: HostArray, counts: HostArray
) -> None:
    at = 2 * int(row_planes[row]) if len(row_planes) else 0
    channels[np.uint64(at)] += pairs[np.uint64(row), 0]
    channels[np.uint64(at + 1)] += pairs[np.uint64(row), 1]
    if len(counts):
        channels[len(channels) - 2] += counts[row, 0]
        channels[len(channels) - 1] += counts[row, 1]


@helper
def _skip_worse(
    own: HostArray,
    span: range,
    pairs: HostArray,
    below: HostArray,
    total: HostArray,
    to_beat: tuple[float, float],
    rule: SplitRule,
) -> int:
    """Adds rows to two channels, held in registers, up to one after which a split may be better.

    `to_beat` is the parent's score and the best gain. Returns that row's position, at the latest
    the last of `span`.
    """
    one, other, all_one, all_other = below[0], below[1], total[0], total[1]
    position = span.start
    while True:
        prefetch(pairs, 2 * (own[np.uint64(min(position + _ROWS_AHEAD, span.stop))] & _ROW))
        row = np.uint64(own[np.uint64(position)] & _ROW)
        one, other = one + pairs[row, 0], other + pairs[row, 1]
        scores = pair_score(one, other, rule) + pair_score(all_one - one, all_other - other, rule)
        if scores - to_beat[0] > to_beat[1] or position + 1 == span.stop:
            below[0], below[1] = one, other
            return position
        position += 1


@kernel
def search_sorted(
    entries: HostArray,
    features: HostArray,
    missing_ranks: HostArray,
    pairs: HostArray,
    row_planes: HostArray,
    counts: HostArray,
    ranges: HostArray,
    totals: HostArray,
    allowed: HostArray,
    rule: SplitRule,
    best: HostArray,
) -> None:
    """`row_planes`, `counts` and `allowed` are empty where they do not apply."""
    below, missing = np.empty(totals.shape[1], np.int64), np.empty(totals.shape[1], np.int64)
    for node in range(len(ranges)):
        start, stop, total, record = ranges[node, 0], ranges[node, 1], totals[node], best[node]
        parent = parent_score(total, rule)
        for i in range(len(entries)):
            if allowed.shape[1] and not allowed[node, i]:
                continue
            own = entries[i]
            present = lower_bound(own, start, stop, missing_ranks[i] << 32)
            for channel in range(len(total)):
                below[channel] = missing[channel] = 0
            for position in range(present, stop):
                _add_row(missing, own[position] & _ROW, pairs, row_planes, counts)
            seen = any_channel(missing)
            position, end = start - 1, min(present, stop - 1)
            while (position := position + 1) < end:
                if len(total) == 2 and not seen:
                    to_beat = parent[0], float_of(record[GAIN])
                    span = range(position, end)
                    position = _skip_worse(own, span, pairs, below, total, to_beat, rule)
                else:
                    prefetch(pairs, 2 * (own[np.uint64(min(position + _ROWS_AHEAD, end))] & _ROW))
                    _add_row(below, own[np.uint64(position)] & _ROW, pairs, row_planes, counts)
                entry, following = own[np.uint64(position)], own[np.uint64(position + 1)]
                if entry >> 32 != following >> 32 and offer_split(
                    record, below, missing, seen, total, parent, rule
                ):
                    record[FEATURE], record[BIN] = features[i], entry >> 32 | following & ~_ROW


@kernel
def mark_sides(splits: HostArray, rows: HostArray, ranges: HostArray, goes_left: HostArray) -> None:
    for split in splits:
        for side in range(2):
            child = split[LEFT_CHILD] + side
            for position in range(ranges[child, 0], ranges[child, 1]):
                goes_left[rows[position]] = 1 - side


@kernel
def split_sorted(
    entries: HostArray, splits: HostArray, ranges: HostArray, goes_left: HostArray
) -> None:
    for own in entries:
        for split in splits:
            low, high = ranges[split[LEFT_CHILD], 0], ranges[split[LEFT_CHILD] + 1, 0]
            for position in range(ranges[split[NODE], 0], ranges[split[NODE], 1]):
                entry = own[np.uint64(position)]
                left = int(goes_left[np.uint64(entry & _ROW)] > 0)
                own[np.uint64(high + ((low - high) & -left))] = entry
                low += left
                high += 1 - left
