"""TreeSHAP, as `trees/explain.py` derives it. Every inner loop runs over a tile of rows."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.scoring import imported_side, masked_side, value_at
from sparkml_gpu.devices.tree_data import (
    IMPORTED_ZERO,
    MAX_DEPTH,
    MISSING_RIGHT,
    ORIGIN,
    Forest,
    Paths,
)

_TILE_ROWS = 64


@kernel
def add_contributions(
    forest: Forest,
    paths: Paths,
    values: HostArray,
    offsets: HostArray | None,
    indices: HostArray,
    members: HostArray,
    n_features: int,
    start: int,
    stop: int,
    sums: HostArray,
) -> None:
    """Adds to `sums[:, :, start:stop]`. Dense rows have no offsets."""
    n_points = len(paths.points)
    # By level, along the path to the current node.
    right = np.empty((MAX_DEPTH + 1, _TILE_ROWS), np.int64)
    met = np.empty((MAX_DEPTH + 1, _TILE_ROWS))
    places = np.empty(MAX_DEPTH + 1, np.int64)
    slopes = np.empty((MAX_DEPTH + 1, n_points, _TILE_ROWS))
    products, integrals = np.empty((n_points, _TILE_ROWS)), np.empty(_TILE_ROWS)
    for i in range(_TILE_ROWS):
        met[0, i] = 1.0
    for top in range(start, stop, _TILE_ROWS):
        height, tree = min(_TILE_ROWS, stop - top), -1
        for place in range(len(paths.nodes)):
            node, level = paths.nodes[place], paths.levels[place]
            if level == 0:
                tree += 1
            else:
                places[level] = place
                _enter(paths, place, height, right, met, slopes)
            if forest.left_children[node] != node:
                feature, route = int(forest.features[node]), int(forest.routes[node])
                for i in range(height):
                    value = value_at(values, offsets, indices, n_features, top + i, feature, route)
                    if route < IMPORTED_ZERO:
                        right[level, i] = value > forest.thresholds[node] or (
                            value != value and route & MISSING_RIGHT > 0
                        )
                    elif route & ORIGIN:
                        right[level, i] = imported_side(forest, node, value)
                    else:
                        right[level, i] = masked_side(forest, node, value, members, top + i)
                continue
            _multiply(paths, place, height, places, met, products)
            for edge in range(1, level + 1):
                if not paths.last_edges[place] >> edge & 1:
                    continue
                for i in range(height):
                    integrals[i] = 0.0
                for p in range(n_points):
                    for i in range(height):
                        integrals[i] += products[p, i] * slopes[edge, p, i]
                slot = paths.slots[places[edge]]
                for k in range(forest.values.shape[1]):
                    output, leaf_value = forest.outputs[tree] + k, forest.values[node, k]
                    for i in range(height):
                        sums[output, slot, np.uint64(top + i)] += integrals[i] * leaf_value


@helper
def _enter(
    paths: Paths, place: int, height: int, right: HostArray, met: HostArray, slopes: HostArray
) -> None:
    """Fills in `met` and `slopes` for the edge into a node."""
    level, earlier = paths.levels[place], paths.earlier[place]
    side, share = paths.sides[place], paths.shares[place]
    for i in range(height):
        met[level, i] = met[earlier, i] * (right[level - 1, i] == side)
    for p in range(len(paths.points)):
        point, weight = paths.points[p], paths.point_weights[p]
        if_met = weight * (1.0 - share) / (share + point * (1.0 - share))
        if_not = -weight / (1.0 - point)
        for i in range(height):
            slopes[level, p, i] = if_met if met[level, i] else if_not


@helper
def _multiply(
    paths: Paths, place: int, height: int, places: HostArray, met: HostArray, products: HostArray
) -> None:
    """At each point, the product of the factors of a leaf's features."""
    for p in range(len(paths.points)):
        point = paths.points[p]
        for i in range(height):
            products[p, i] = 1.0
        for edge in range(1, paths.levels[place] + 1):
            if paths.last_edges[place] >> edge & 1:
                share = paths.shares[places[edge]]
                for i in range(height):
                    products[p, i] *= share + point * (met[edge, i] - share)
