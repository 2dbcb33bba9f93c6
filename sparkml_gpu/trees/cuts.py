"""Chooses each feature's bins, from the multiset of training rows alone.

Large inputs are sampled: the distinct rows of smallest hash, each with all its copies. Workers
send the sample's non-zero values to the owners of their features, who sort and cut them.
"""

import warnings
from typing import NamedTuple

import numpy as np

from sparkml_gpu.arrays.bundles import pack_bundle, unpack_bundle
from sparkml_gpu.arrays.matrices import (
    DenseMatrix,
    concatenated_ranges,
    offsets_from_lengths,
    stack,
)
from sparkml_gpu.collective.group import Group, Message
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.trees.survey import choose_cuts
from sparkml_gpu.devices.tree_data import CATEGORICAL, NUMERIC, SET, BinLayout
from sparkml_gpu.errors import InputError
from sparkml_gpu.trees.intake import Rows
from sparkml_gpu.trees.survey import Survey

MAX_CATEGORY_BINS = 65_534  # one more is shared by the rest, and one is for missing values

SAMPLE_ROWS = 2**17  # a cut's rank is then off by under 0.5%, 99 times in 100
_FEWEST_SAMPLE_ROWS = 2**14
_SAMPLE_VALUES = 2**23  # wide rows make for a smaller sample
# With few values in the sample a feature gets few bins, which keeps wide, sparse histograms small.
_SAMPLED_VALUES_A_BIN, _FEWEST_BINS = 16, 8


class _Entries(NamedTuple):
    features: HostArray  # int32
    values: HostArray  # float64
    weights: HostArray  # int64, fixed point


def choose_bins(
    group: Group,
    rows: Rows,
    survey: Survey,
    weights_fixed: HostArray,
    max_bins: int,
    as_mllib: bool,
) -> BinLayout:
    """With `as_mllib`, an input too small to be sampled gets MLlib's very thresholds."""
    n_features = rows.features.count
    kinds = np.zeros(n_features, np.uint8)
    kinds[list(survey.code_counts)] = CATEGORICAL
    kinds[rows.features.sets] = SET

    chosen, copies, is_sample = _sample(group, survey, max_bins)
    weights = weights_fixed[chosen] * copies
    sample_weight = group.allreduce(weights.sum(keepdims=True))[0]
    entries = _to_owners(group, _entries(rows, chosen, weights), kinds)
    owned = np.arange(group.rank, n_features, group.size)
    limits = max_bins - (survey.n_missing[owned] > 0)
    if is_sample:
        sampled = np.bincount(entries.features, minlength=n_features)[owned]
        limits = np.minimum(limits, np.maximum(_FEWEST_BINS, sampled // _SAMPLED_VALUES_A_BIN))
    limits[kinds[owned] != NUMERIC] = 1
    entries = _with_landmarks(entries, survey, owned, sample_weight)
    if as_mllib := as_mllib and not is_sample:  # it knows zero only by the weight that is left
        entries = _where(entries, (entries.values != 0) | (entries.weights > 0))
    parts = [_read(part) for part in group.all_gather(_cut(entries, owned, limits, as_mllib))]

    table_sizes = np.zeros(n_features, np.int64)
    for rank, part in enumerate(parts):
        table_sizes[rank :: group.size] = part["sizes"]
    n_bins = table_sizes + 1
    for feature, counts in survey.code_counts.items():
        table_sizes[feature] = len(counts)
    table_starts = offsets_from_lengths(table_sizes)
    table = np.empty(table_starts[-1])
    for rank, part in enumerate(parts):
        starts = table_starts[:-1][rank :: group.size]
        table[concatenated_ranges(starts, part["sizes"])] = part["cuts"]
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
    hashes = survey.hashes[:, 0]
    smallest = group.allreduce(
        _distinct(hashes)[: size + 1],
        lambda one, other: _distinct(np.concatenate([one, other]))[: size + 1],
    )
    candidates = np.flatnonzero(hashes <= smallest[:size][-1])
    _, first, copies = np.unique(hashes[candidates], return_index=True, return_counts=True)
    order = np.argsort(first)
    return candidates[first[order]], copies[order], len(smallest) > size


def _distinct(keys: HostArray) -> HostArray:
    """As `np.unique`, which hashes and is many times slower."""
    keys = np.sort(keys)
    return np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))


def _entries(rows: Rows, chosen: HostArray, weights: HostArray) -> _Entries:
    """The non-zero values of the chosen rows, which ascend."""
    blocks = [DenseMatrix(np.empty((0, rows.features.count))).to_sparse()]
    top = 0
    for block in rows.blocks():
        first, stop = np.searchsorted(chosen, [top, top + block.n_rows])
        blocks.append(block.take(chosen[first:stop] - top).to_sparse())
        top += block.n_rows
    sample = stack(blocks).to_sparse()
    entries = _Entries(sample.indices, sample.values, np.repeat(weights, np.diff(sample.offsets)))
    return _where(entries, sample.values != 0)


def _where(entries: _Entries, wanted: HostArray) -> _Entries:
    if wanted.all():
        return entries
    positions = np.flatnonzero(wanted)
    return _Entries(*(column.take(positions) for column in entries))


def _joined(parts: list[_Entries]) -> _Entries:
    return _Entries(*map(np.concatenate, zip(*parts, strict=True)))


def _read(message: Message) -> dict[str, HostArray]:
    return {name: array.to_numpy() for name, array in unpack_bundle(message).items()}


def _to_owners(group: Group, entries: _Entries, kinds: HostArray) -> _Entries:
    if kinds.any():
        entries = _where(entries, kinds[entries.features] == NUMERIC)
    if group.size == 1:
        return entries
    owners = entries.features % group.size
    parts = [pack_bundle(_where(entries, owners == rank)._asdict()) for rank in range(group.size)]
    return _joined([_Entries(**_read(part)) for part in group.all_to_all(parts)])


def _with_landmarks(
    entries: _Entries, survey: Survey, owned: HostArray, sample_weight: int
) -> _Entries:
    """Drops NaN, and adds zero and the extremes, so that a rare flag is cut even if unsampled."""
    zero_weights = np.full(len(survey.n_nonzero), sample_weight)
    np.subtract.at(zero_weights, entries.features, entries.weights)
    with_zero = owned[survey.n_nonzero[owned] < survey.n_rows]
    with_values = owned[survey.n_nonzero[owned] > survey.n_missing[owned]]
    weightless = np.zeros(2 * len(with_values), np.int64)
    return _joined(
        [
            _where(entries, ~np.isnan(entries.values)),
            _Entries(with_zero.astype(np.int32), np.zeros(len(with_zero)), zero_weights[with_zero]),
            _Entries(
                np.repeat(with_values, 2).astype(np.int32),
                survey.extremes[with_values].ravel(),
                weightless,
            ),
        ]
    )


def _cut(entries: _Entries, owned: HostArray, limits: HostArray, as_mllib: bool) -> bytes:
    last = int(owned.max(initial=0))
    narrow = entries.features.astype(np.min_scalar_type(last))  # NumPy radix-sorts up to 16 bits
    order = np.argsort(narrow, kind="stable")
    values, weights = entries.values[order], entries.weights[order]
    starts = offsets_from_lengths(np.bincount(entries.features, minlength=last + 1)[owned])
    for i in np.flatnonzero(np.diff(starts) > 1).tolist():
        span = slice(starts[i], starts[i + 1])
        order = np.argsort(values[span])
        values[span], weights[span] = values[span][order], weights[span][order]
    cuts, sizes = np.empty(len(values)), np.empty(len(limits), np.int64)
    choose_cuts(starts, values, weights, limits, as_mllib, cuts, sizes)
    return pack_bundle({"sizes": sizes, "cuts": cuts[: sizes.sum()]})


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
