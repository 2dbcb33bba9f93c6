"""Chooses each feature's bins, from the multiset of training rows alone.

Large inputs are sampled: the distinct rows of smallest hash, each with all its copies. Workers
send the sample's non-zero values to the owners of their features, who sort and cut them.
"""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from sparkml_gpu.arrays.matrices import (
    DenseMatrix,
    Matrix,
    concatenated_ranges,
    narrowest,
    offsets_from_lengths,
    transposed,
)
from sparkml_gpu.collective.group import Group, Message
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.tree_data import CATEGORICAL, NUMERIC, SET, BinLayout
from sparkml_gpu.errors import InputError
from sparkml_gpu.training.fixed_point import fixed_weights
from sparkml_gpu.training.intake import Rows
from sparkml_gpu.training.survey import Survey

MAX_CATEGORY_BINS = 65_534  # one more is shared by the rest, and one is for missing values

SAMPLE_ROWS = 2**17  # a cut's rank is then off by under 0.5%, 99 times in 100
_FEWEST_SAMPLE_ROWS = 2**14
_SAMPLE_VALUES = 2**23  # wide rows make for a smaller sample
# With few values in the sample a feature gets few bins, which keeps wide, sparse histograms small.
_SAMPLED_VALUES_A_BIN, _FEWEST_BINS = 16, 8
_SPAN_VALUES, _MOST_SPANS = 2**19, 16
_FEW_VALUES = 1000  # of a feature, which the core sorts sooner than NumPy can be called


class _Entries(NamedTuple):
    """Weighted values of one worker's features, a feature at a time."""

    sizes: HostArray  # int64, for each feature
    values: HostArray  # floats
    weights: HostArray  # int64, fixed point; with a stride of 0 if all are the same


def choose_bins(
    group: Group,
    rows: Rows,
    survey: Survey,
    total_weight: float,
    max_bins: int,
    as_mllib: bool,
    threads: int = 1,
) -> BinLayout:
    """With `as_mllib`, an input too small to be sampled gets MLlib's very thresholds."""
    n_features = rows.features.count
    kinds = np.zeros(n_features, np.uint8)
    kinds[list(survey.code_counts)] = CATEGORICAL
    kinds[rows.features.sets] = SET

    chosen, copies, is_sample = _sample(group, survey, max_bins)
    weights = fixed_weights(rows.weights[chosen], total_weight) * copies
    sample_weight = group.allreduce(weights.sum(keepdims=True))[0]
    sample, as_mllib = rows.store.take(chosen), as_mllib and not is_sample

    def cut(span: range) -> tuple[HostArray, HostArray]:
        shares = _by_owner(sample, weights, kinds == NUMERIC, span, group.size)
        received = _exchanged(group, list(shares))
        owned = np.arange(span.start + group.rank, span.stop, group.size)
        limits = max_bins - (survey.n_missing[owned] > 0)
        if is_sample:
            sampled = sum(entries.sizes for entries in received)
            limits = np.minimum(limits, np.maximum(_FEWEST_BINS, sampled // _SAMPLED_VALUES_A_BIN))
        limits[kinds[owned] != NUMERIC] = 1
        landmarks = _landmarks(received, survey, owned, sample_weight, as_mllib)
        return _cut(_joined([*received, *landmarks]), limits, as_mllib)

    spans = _spans(group, sample.values.size, n_features)
    with ThreadPoolExecutor(threads) as pool:  # workers must exchange their spans in one order
        each = pool.map if group.size == 1 < min(threads, len(spans)) else map
        sizes, cuts = map(np.concatenate, zip(*each(cut, spans), strict=True))
    all_sizes = [np.frombuffer(part, np.int64) for part in group.all_gather(sizes)]
    all_cuts = [np.frombuffer(part, np.float64) for part in group.all_gather(cuts)]

    table_sizes = np.zeros(n_features, np.int64)
    for rank, sizes in enumerate(all_sizes):
        table_sizes[rank :: group.size] = sizes
    n_bins = table_sizes + 1
    for feature, counts in survey.code_counts.items():
        table_sizes[feature] = len(counts)
    table_starts = offsets_from_lengths(table_sizes)
    table = np.empty(table_starts[-1])
    for rank, (sizes, cuts) in enumerate(zip(all_sizes, all_cuts, strict=True)):
        starts = table_starts[:-1][rank :: group.size]
        table[concatenated_ranges(starts, sizes)] = cuts
    zero_bins = np.diff(offsets_from_lengths(table < 0)[table_starts])
    for feature, counts in survey.code_counts.items():
        bins = _category_bins(counts, rows.features.name(feature))
        table[table_starts[feature] : table_starts[feature + 1]] = bins
        n_bins[feature] = max(1, bins.max() + 1)
        zero_bins[feature] = bins[0] if bins[0] >= 0 else n_bins[feature]
    cell_starts = offsets_from_lengths(n_bins + 1)
    if cell_starts[-1] >= 2**31:
        raise InputError(
            f"The features have {cell_starts[-1]:,} bins in all; the limit is 2**31. Lower maxBins."
        )
    return BinLayout(
        kinds, cell_starts, zero_bins, table_starts, table, rows.features.member_starts()
    )


def _sample(group: Group, survey: Survey, max_bins: int) -> tuple[HostArray, HostArray, bool]:
    """This worker's sampled rows, how many copies each stands for, and whether any were left."""
    values_a_row = max(1, int(survey.n_nonzero.sum()) // survey.n_rows)
    size = min(SAMPLE_ROWS, max(_FEWEST_SAMPLE_ROWS, _SAMPLE_VALUES // values_a_row))
    size = max(size, 2 * _SAMPLED_VALUES_A_BIN * max_bins)
    rows, hashes, own = _smallest(survey.hashes[:, 0], size + 1)
    smallest = group.allreduce(
        own, lambda one, other: _distinct(np.concatenate([one, other]))[: size + 1]
    )
    candidates = np.flatnonzero(hashes <= smallest[:size][-1])
    order = candidates[np.argsort(hashes[candidates])]
    is_first, copies = np.ones(len(order), bool), np.zeros(len(rows), np.int64)
    is_first[1:] = np.diff(hashes[order]) > 0
    copies[order[is_first]] = np.diff(np.flatnonzero(is_first), append=len(order))
    return rows[copies > 0], copies[copies > 0], len(smallest) > size


def _smallest(hashes: HostArray, count: int) -> tuple[HostArray, HostArray, HostArray]:
    """Some rows and their hashes, among them all with the `count` smallest; and those, distinct.

    Hashes are even, so a low range of them is enough to sort unless many rows are copies.
    """
    expected = 1.25 * count
    while True:
        highest = np.uint64(min(2**64 - 1, int(2**64 * expected / max(1, len(hashes)))))
        rows = np.flatnonzero(hashes <= highest)
        distinct = _distinct(low := hashes[rows])
        if len(distinct) >= count or len(rows) == len(hashes):
            return rows, low, distinct[:count]
        expected *= max(4, 1.25 * count / (1 + len(distinct)))


def _distinct(keys: HostArray) -> HostArray:
    """As `np.unique`, which hashes and is many times slower."""
    keys = np.sort(keys)
    return np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))


def _spans(group: Group, n_values: int, n_features: int) -> list[range]:
    """Runs of features that are cut in turn, to save memory. Worker 0 owns the first of each."""
    n_spans = 1 + int(group.allreduce(np.array([n_values]), np.maximum)[0]) // _SPAN_VALUES
    width = group.size * -(-n_features // (group.size * min(n_spans, _MOST_SPANS)))
    return [range(first, min(first + width, n_features)) for first in range(0, n_features, width)]


def _by_owner(
    sample: Matrix, weights: HostArray, wanted: HostArray, span: range, n_workers: int
) -> Iterator[_Entries]:
    """The non-zero values of the wanted features of `span`. Workers own the features in turn."""
    shares = [slice(span.start + rank, span.stop, n_workers) for rank in range(n_workers)]
    if isinstance(sample, DenseMatrix):
        are_equal = len(weights) and weights.min() == weights.max()
        for share in shares:
            columns = transposed(sample.values[:, share], sample.values.dtype)
            kept = (columns != 0) & wanted[share, None]
            cells = slice(None) if kept.all() else kept.ravel()
            values = columns.ravel()[cells]
            by_cell = (
                np.broadcast_to(weights[0], len(values))
                if are_equal
                else np.tile(weights, len(kept))[cells]
            )
            yield _Entries(np.count_nonzero(kept, axis=1), values, by_cell)
        return
    stored = np.flatnonzero((sample.indices >= span.start) & (sample.indices < span.stop))
    stored = stored[(sample.values[stored] != 0) & wanted[sample.indices[stored]]]
    features = sample.indices[stored]
    order = np.sort(features.astype(np.int64) << 36 | stored) & (1 << 36) - 1  # beats argsort
    sizes = np.bincount(features, minlength=len(wanted))
    starts, by_entry = np.cumsum(sizes) - sizes, np.repeat(weights, np.diff(sample.offsets))
    for share in shares:
        own = order[concatenated_ranges(starts[share], sizes[share])]
        yield _Entries(sizes[share].copy(), sample.values[own], by_entry[own])


def _exchanged(group: Group, shares: list[_Entries]) -> list[_Entries]:
    """Values travel in the type that they have, and equal weights as one."""
    sizes, values, weights = zip(*shares, strict=True)
    weights = tuple(each if each.strides[0] else each[:1].copy() for each in weights)

    def received(sizes: Message, values: Message, weights: Message) -> _Entries:
        counts = np.frombuffer(sizes, np.int64)
        total = int(counts.sum())
        kind = np.float32 if len(np.frombuffer(values, np.uint8)) == 4 * total else np.float64
        each = np.broadcast_to(np.frombuffer(weights, np.int64), total)
        return _Entries(counts, np.frombuffer(values, kind), each)

    return list(map(received, *map(group.all_to_all, (sizes, values, weights))))


def _landmarks(
    sampled: list[_Entries], survey: Survey, owned: HostArray, sample_weight: int, as_mllib: bool
) -> tuple[_Entries, _Entries]:
    """Each feature's zero and extremes, so that a rare flag is cut even if unsampled."""
    zero_weights = np.full(len(owned), sample_weight)
    for entries in sampled:
        present = np.flatnonzero(entries.sizes)
        starts = offsets_from_lengths(entries.sizes)[present]
        zero_weights[present] -= np.add.reduceat(entries.weights, starts)
    has_zero = survey.n_nonzero[owned] < survey.n_rows
    if as_mllib:  # it knows zero only by the weight that is left
        has_zero &= zero_weights > 0
    has_values = survey.n_nonzero[owned] > survey.n_missing[owned]
    extremes = survey.extremes[owned[has_values]].ravel()
    return (
        _Entries(1 * has_zero, np.zeros(has_zero.sum()), zero_weights[has_zero]),
        _Entries(2 * has_values, extremes, np.zeros(len(extremes), np.int64)),
    )


def _joined(parts: list[_Entries]) -> _Entries:
    """All parts' entries. A feature with more than a few has them in order of value."""
    sizes = np.sum([part.sizes for part in parts], axis=0)
    values, weights = np.empty(sizes.sum()), np.empty(sizes.sum(), np.int64)
    starts, few = offsets_from_lengths(sizes), np.flatnonzero(sizes <= _FEW_VALUES)
    sources = [(part, offsets_from_lengths(part.sizes)) for part in parts]
    ends = starts[few]
    for part, at in sources:
        own, places = (concatenated_ranges(each, part.sizes[few]) for each in (at[few], ends))
        values[places], weights[places] = part.values[own], part.weights[own]
        ends += part.sizes[few]
    for i in np.flatnonzero(sizes > _FEW_VALUES).tolist():
        span = slice(starts[i], starts[i + 1])
        np.concatenate([part.values[at[i] : at[i + 1]] for part, at in sources], out=values[span])
        np.concatenate([part.weights[at[i] : at[i + 1]] for part, at in sources], out=weights[span])
        _sort_in_place(values[span], weights[span])
    return _Entries(sizes, values, weights)


def _sort_in_place(values: HostArray, weights: HostArray) -> None:
    """Equal values keep only the sum of their weights."""
    usual = weights[0]
    unusual = np.flatnonzero(weights != usual)
    if 8 * len(unusual) > len(values):
        order = np.argsort(values)
        values[:], weights[:] = values.take(order), weights.take(order)
        return
    odd_values, excess = values[unusual], weights[unusual] - usual
    ascending = narrowest(values)
    ascending.sort()  # several times faster than argsort
    values[:] = ascending
    weights[unusual] = usual
    np.add.at(weights, np.searchsorted(values, odd_values), excess)


def _cut(entries: _Entries, limits: HostArray, as_mllib: bool) -> tuple[HostArray, HostArray]:
    """How many cuts each feature has, and the cuts end to end."""
    starts, values, weights = offsets_from_lengths(entries.sizes), *entries[1:]
    cuts, sizes = np.empty(len(values)), np.empty(len(limits), np.int64)
    core.choose_cuts(starts, values, weights, limits, as_mllib, cuts, sizes)
    return sizes, cuts[: sizes.sum()]


def _category_bins(counts: HostArray, name: str) -> HostArray:
    """The bin of each code, or -1 for a code that no row has."""
    seen = np.flatnonzero(counts)
    bins = np.full(len(counts), -1)
    if len(seen) > MAX_CATEGORY_BINS:
        warnings.warn(
            f"'{name}' has {len(seen):,} categories. The commonest {MAX_CATEGORY_BINS:,} are "
            "told apart, and the rest are treated as one.",
            stacklevel=2,
        )
        bins[seen] = MAX_CATEGORY_BINS
        seen = np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORY_BINS])
    bins[seen] = np.arange(len(seen))
    return bins
