"""Walks rows down trees."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.lookups import category_bin, has_bit, lower_bound, meets_mask
from sparkml_gpu.devices.tree_data import (
    IMPORTED_SPARSE,
    IMPORTED_ZERO,
    MASK_SHIFT,
    MISSING_RIGHT,
    ON_SET,
    ORIGIN,
    Forest,
)

_TILE_ROWS = 64  # take one level together, so that their loads overlap


@helper
def value_at(
    values: HostArray,
    offsets: HostArray | None,
    indices: HostArray,
    n_features: int,
    row: int,
    feature: int,
    route: int,
) -> float:
    """Dense rows have no offsets."""
    if offsets is None:
        return float(values[np.uint64(row * n_features + feature)])
    entry = lower_bound(indices, offsets[row], offsets[row + 1], feature)
    if entry < offsets[row + 1] and indices[entry] == feature:
        return float(values[entry])
    return np.nan if route & IMPORTED_SPARSE else 0.0


@helper
def masked_side(forest: Forest, node: int, value: float, members: HostArray, row: int) -> int:
    """1 if a row goes right at a split on categories or sets."""
    feature, route = forest.features[node], int(forest.routes[node])
    first_word = (route >> MASK_SHIFT) - 1
    if route & ON_SET:
        start, stop = forest.member_starts[feature], forest.member_starts[feature + 1]
        return meets_mask(members, row, start, stop, forest.masks, first_word)
    start, stop = forest.table_starts[feature], forest.table_starts[feature + 1]
    bin_ = category_bin(forest.table, start, stop, value)
    return route & MISSING_RIGHT if bin_ < 0 else 1 - has_bit(forest.masks, first_word, bin_)


@helper
def imported_side(forest: Forest, node: int, value: float) -> int:
    """1 if a row goes right at XGBoost's split on categories, or at one where zero is missing."""
    feature, route = forest.features[node], int(forest.routes[node])
    first_word, rounded = (route >> MASK_SHIFT) - 1, np.float32(value)
    if value != value or (route & ORIGIN == IMPORTED_ZERO and rounded == 0):
        return route & MISSING_RIGHT
    if first_word < 0:
        return int(value > forest.thresholds[node])
    start, stop = forest.table_starts[feature], forest.table_starts[feature + 1]
    bin_ = category_bin(forest.table, start, stop, float(np.floor(rounded)))
    return 0 if bin_ < 0 else 1 - has_bit(forest.masks, first_word, bin_)


@kernel
def score(
    forest: Forest,
    values: HostArray,
    offsets: HostArray | None,
    indices: HostArray,
    members: HostArray,
    n_features: int,
    start: int,
    stop: int,
    margins: HostArray,
) -> None:
    """Adds every tree's leaf to `margins[start:stop]`. Dense rows have no offsets."""
    nodes = np.empty(_TILE_ROWS, np.uint32)
    features, thresholds, routes = forest.features, forest.thresholds, forest.routes
    left_children, leaf_values = forest.left_children, forest.values
    for top in range(start, stop, _TILE_ROWS):
        height = min(_TILE_ROWS, stop - top)
        for tree in range(len(forest.roots)):
            for i in range(height):
                nodes[i] = forest.roots[tree]
            for _ in range(forest.depths[tree]):
                for i in range(height):
                    node = nodes[i]
                    feature, route = int(features[node]), int(routes[node])
                    value = value_at(values, offsets, indices, n_features, top + i, feature, route)
                    if route < IMPORTED_ZERO:
                        right = int(value > thresholds[node]) | (int(value != value) & route)
                    elif route & ORIGIN:
                        right = imported_side(forest, node, value)
                    else:
                        right = masked_side(forest, node, value, members, top + i)
                    nodes[i] = left_children[node] + right
            for k in range(leaf_values.shape[1]):
                output = np.uint64(forest.outputs[tree] + k)
                for i in range(height):
                    margins[np.uint64(top + i), output] += leaf_values[nodes[i], k]
