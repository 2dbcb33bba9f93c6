"""Joins an initial model and the trees that were grown on top of it.

The two may have met different categories. Each tree sends those it never saw the missing way, or,
for members of a set, ignores them, just as it did alone.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import InputError
from sparkml_gpu.training.features import Features, find_codes
from sparkml_gpu.trees.data.dataset import Dataset
from sparkml_gpu.trees.model.ensemble import Ensemble, Tree
from sparkml_gpu.trees.objectives import Objective

_MISSING_WAY, _IGNORED = -1, -2  # in place of the old bit that a mask's new bit copies


def check_initial(initial: Ensemble, data: Dataset, loss: Objective) -> None:
    if initial.objective != loss:
        then, now = (
            f"'{each.name}'" + f" at {each.parameter}" * bool(each.param)
            for each in (initial.objective, loss)
        )
        raise InputError(f"initialModel has the loss {then}, and this fit {now}. Set the same.")
    if initial.has_offset and data.training.offsets is None:
        raise InputError("initialModel was trained with an offset. Set offsetCol again.")
    old, new = initial.features, data.features
    for feature in sorted(old.n_codes.keys() ^ new.n_codes.keys()):
        raise InputError(
            f"'{new.name(feature)}' is categorical in only one of initialModel and this input. "
            "Give the column the type and the ml_attr metadata that it had then."
        )
    for feature in _indexed(old, new):
        one, other = old.categories[feature], new.categories[feature]
        if one[: len(other)] != other[: len(one)]:
            raise InputError(
                f"The metadata of '{new.name(feature)}' numbers its categories otherwise than for "
                "initialModel. Keep the fitted indexer, or give the strings in featuresCols."
            )


def joined(old: Ensemble, new: Ensemble) -> Ensemble:
    """One model with the trees of both, and the rest of `new`."""
    categories = {**old.features.categories, **new.features.categories}
    for feature in _indexed(old.features, new.features):
        categories[feature] = max(old.features.categories[feature], categories[feature], key=len)
    by_text = new.features.strings + new.features.sets
    for feature in by_text:
        both = pa.concat_arrays([old.features.categories[feature], categories[feature]])
        categories[feature] = pc.unique(both).sort()

    def codes_in(model: Ensemble, feature: int) -> HostArray:
        if feature in by_text:
            return find_codes(categories[feature], model.features.categories[feature])
        return np.arange(max(len(each.category_bins[feature]) for each in (old, new)))

    category_bins, sources = {}, {}
    for feature in new.category_bins:
        pairs = np.column_stack(
            [_bins(each, feature, codes_in(each, feature)) for each in (old, new)]
        )
        seen = np.flatnonzero(pairs.max(axis=1) >= 0)
        distinct, bins = np.unique(pairs[seen], axis=0, return_inverse=True)
        category_bins[feature] = np.full(max(1, len(pairs)), -1, np.int32)
        category_bins[feature][seen] = bins.ravel()
        sources[feature] = np.vstack([distinct, [_MISSING_WAY, _MISSING_WAY]])
    for feature in new.features.sets:
        bits = np.column_stack([codes_in(each, feature) for each in (old, new)])
        nulls = [len(each.features.categories[feature]) for each in (old, new)]
        sources[feature] = np.vstack([np.where(bits < 0, _IGNORED, bits), nulls])

    trees = [
        _with_new_masks(tree, {feature: both[:, side] for feature, both in sources.items()})
        for side, model in enumerate((old, new))
        for tree in model.trees
    ]
    n_codes = {feature: len(bins) for feature, bins in category_bins.items()}
    features = replace(
        new.features,
        n_codes=n_codes,
        categories=categories,
        sparse=old.features.sparse or new.features.sparse,
        dense_only=old.features.dense_only,
        crowded=tuple(sorted({*old.features.crowded, *new.features.crowded})),
    )
    return replace(new, features=features, category_bins=category_bins, trees=trees)


def _indexed(old: Features, new: Features) -> set[int]:
    """The features whose categories both have from metadata."""
    return (old.categories.keys() & new.categories.keys()) - {*new.strings, *new.sets}


def _bins(model: Ensemble, feature: int, codes: HostArray) -> HostArray:
    table = np.append(model.category_bins[feature], [_MISSING_WAY])
    return np.asarray(table[np.minimum(codes, len(table) - 1)])


def _with_new_masks(tree: Tree, sources: Mapping[int, HostArray]) -> Tree:
    old_bits = np.unpackbits(tree.masks.view(np.uint8), bitorder="little")
    masks, starts, n_words = [tree.masks[:0]], tree.mask_starts.copy(), 0
    nodes = np.flatnonzero(starts >= 0)
    for node in nodes[np.argsort(starts[nodes])].tolist():
        source = sources[int(tree.features[node])]
        stand_in = (source == _MISSING_WAY) & tree.unknown_left(node)
        bits = np.where(source < 0, stand_in, old_bits[64 * int(starts[node]) + source.clip(0)])
        masks.append(
            np.packbits(np.pad(bits, (0, -len(bits) % 64)), bitorder="little").view(np.int64)
        )
        starts[node], n_words = n_words, n_words + len(masks[-1])
    return tree._replace(mask_starts=starts, masks=np.concatenate(masks))
