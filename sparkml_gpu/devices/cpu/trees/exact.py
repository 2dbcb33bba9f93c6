"""Exact splits, over the lists of `SortedRows`."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import float_of, prefetch
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.criteria import (
    NOISE,
    any_channel,
    offer_split,
    pair_score,
    parent_score,
)
from sparkml_gpu.devices.cpu.trees.lookups import lower_bound
from sparkml_gpu.devices.tree_data import BIN, FEATURE, GAIN, LEFT_CHILD, NODE, SplitRule

_ROW = 0xFFFFFFFF
_ROWS_AHEAD = 32
_BLOCK_ROWS = 16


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
def _pair_at(own: HostArray, position: int, last: int, pairs: HostArray) -> tuple[int, int]:
    prefetch(pairs, 2 * (own[np.uint64(min(position + _ROWS_AHEAD, last))] & _ROW))
    row = np.uint64(own[np.uint64(position)] & _ROW)
    return pairs[row, 0], pairs[row, 1]


@helper
def _scores(one: int, other: int, total: HostArray, rule: SplitRule) -> float:
    return pair_score(one, other, rule) + pair_score(total[0] - one, total[1] - other, rule)


@helper
def _skip_worse(
    own: HostArray,
    span: range,
    pairs: HostArray,
    below: HostArray,
    total: HostArray,
    parent: tuple[float, float],
    best_gain: float,
    rule: SplitRule,
) -> int:
    """Adds rows to two channels, held in registers, up to one after which a split may be better.

    Returns that row's position, at the latest the last of `span`. A split's score is convex in its
    left sums, so the corners of the box that a block of rows stays in can rule all of them out.
    """
    one, other, position = below[0], below[1], span.start
    safe = parent[0] + best_gain * (1 - 16 * NOISE) - 16 * parent[1]  # less any rounding
    while True:
        for _ in range(_BLOCK_ROWS):
            more = _pair_at(own, position, span.stop, pairs)
            one, other = one + more[0], other + more[1]
            if (
                _scores(one, other, total, rule) - parent[0] > best_gain
                or position + 1 == span.stop
            ):
                below[0], below[1] = one, other
                return position
            position += 1
        while position + _BLOCK_ROWS < span.stop:
            lowest = highest = last_one = one
            last_other = other
            for at in range(position, position + _BLOCK_ROWS):
                more = _pair_at(own, at, span.stop, pairs)
                last_one, last_other = last_one + more[0], last_other + more[1]
                lowest, highest = min(lowest, last_one), max(highest, last_one)
            ruled_out = True
            for corner in range(4):
                sums = highest if corner & 1 else lowest, last_other if corner & 2 else other
                ruled_out &= _scores(sums[0], sums[1], total, rule) < safe
            if not ruled_out:
                break
            one, other, position = last_one, last_other, position + _BLOCK_ROWS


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
                    span, gain = range(position, end), float_of(record[GAIN])
                    position = _skip_worse(own, span, pairs, below, total, parent, gain, rule)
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
