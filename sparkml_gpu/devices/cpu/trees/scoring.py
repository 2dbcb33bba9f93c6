"""Walks rows down trees."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.lookups import category_bin, has_bit, lower_bound
from sparkml_gpu.devices.tree_data import Forest

_TILE_ROWS = 64  # take one level together, so that their loads overlap


@helper
def _category_side(forest: Forest, feature: int, route: int, code: float) -> int:
    starts = forest.table_starts
    bin_ = category_bin(forest.table, starts[feature], starts[feature + 1], code)
    return route & 1 if bin_ < 0 else 1 - has_bit(forest.masks, (route >> 1) - 1, bin_)


@kernel
def score(
    forest: Forest,
    values: HostArray,
    offsets: HostArray | None,
    indices: HostArray,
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
                    if offsets is None:
                        value = float(values[np.uint64((top + i) * n_features + feature)])
                    else:
                        end = offsets[top + i + 1]
                        entry = lower_bound(indices, offsets[top + i], end, feature)
                        value = values[entry] if entry < end and indices[entry] == feature else 0.0
                    if route > 1:
                        right = _category_side(forest, feature, route, value)
                    else:
                        right = int(value > thresholds[node]) | (int(value != value) & route)
                    nodes[i] = left_children[node] + right
            for k in range(leaf_values.shape[1]):
                output = np.uint64(forest.outputs[tree] + k)
                for i in range(height):
                    margins[np.uint64(top + i), output] += leaf_values[nodes[i], k]
