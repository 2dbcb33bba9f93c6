"""Lays out a model for the kernel that scores many small trees with vector instructions.

Values become ranks among the model's thresholds. Then every split of a tree is applied to a whole
tile of rows, 32 at a time, which costs less than walking each row down its own few splits.
"""

from typing import NamedTuple

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.tree_data import IMPORTED_ZERO, MISSING_RIGHT, BinLayout, Forest, Layout

_MOST_NODES = 256  # a row's node is one byte


class RankedForest(NamedTuple):
    layout: Layout  # its cuts are the thresholds
    starts: HostArray  # (trees + 1,): where each tree's splits begin
    # By split, parents first: its node and left child within the tree, its feature, the last rank
    # that goes left, and the missing rank if that goes left too, else 0.
    nodes: HostArray  # uint8, (splits, 2)
    features: HostArray
    ranks: HostArray  # uint8 or uint16, (splits, 2)


def rank_forest(forest: Forest, n_features: int) -> RankedForest | None:
    """None where this way does not apply, or would not pay."""
    sizes = np.diff(forest.roots, append=len(forest.features))
    splits = np.flatnonzero(forest.left_children != np.arange(len(forest.features)))
    if (
        sizes.max() > _MOST_NODES
        or forest.routes.max() >= IMPORTED_ZERO
        or 4 * n_features > forest.depths.sum()  # ranking a value costs about four steps of a walk
        or (forest.left_children[splits] < splits).any()
    ):
        return None
    features = forest.features[splits].astype(np.int64)
    pairs = np.column_stack([features, forest.thresholds[splits]])
    distinct, positions = np.unique(pairs, axis=0, return_inverse=True)
    table_starts = np.searchsorted(distinct[:, 0], np.arange(n_features + 1))
    missing = np.diff(table_starts) + 1
    if missing.max() >= 2**16:
        return None
    zeros = np.zeros(n_features + 1, np.int64)
    cell_starts = table_starts + 2 * np.arange(n_features + 1)
    layout = BinLayout(
        np.zeros(n_features, np.uint8),
        cell_starts,
        zeros,
        table_starts,
        distinct[:, 1].copy(),
        zeros,
    )
    roots = forest.roots.repeat(sizes)[splits]
    also_left = missing[features] * (forest.routes[splits] & MISSING_RIGHT == 0)
    ranks = np.column_stack([positions.ravel() - table_starts[features], also_left])
    return RankedForest(
        Layout(layout, layout, range(n_features)),
        np.searchsorted(splits, np.append(forest.roots, [len(forest.features)])),
        np.column_stack([splits - roots, forest.left_children[splits] - roots]).astype(np.uint8),
        features,
        ranks.astype(np.min_scalar_type(missing.max())),
    )
