"""Values to bins."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import pick, prefetch
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.lookups import category_bin, lower_bound
from sparkml_gpu.devices.tree_data import CATEGORICAL, BinLayout

# A tile's cuts stay in the L1 cache, and its rows in the L2.
_TILE_ROWS, _TILE_FEATURES = 1024, 16


@helper
def _bin_of(layout: BinLayout, feature: int, value: float) -> int:
    start, stop = layout.table_starts[feature], layout.table_starts[feature + 1]
    if layout.kinds[feature] != CATEGORICAL:
        found = lower_bound(layout.table, start, stop, value) - start if value == value else -1
    else:
        found = category_bin(layout.table, start, stop, value)
    missing = layout.cell_starts[feature + 1] - layout.cell_starts[feature] - 1
    return int(missing if found < 0 else found)


@helper
def _bin_four(cuts: HostArray, values: HostArray, bins: HostArray) -> None:
    """Searches for four values in step, so that the loads overlap. NaN gets bin 0."""
    size, a, b, c, d = len(cuts) + 1, 0, 0, 0, 0
    while size > 1:
        half = size >> 1
        a = pick(cuts[np.uint64(a + half - 1)] < values[0], a + half, a)
        b = pick(cuts[np.uint64(b + half - 1)] < values[1], b + half, b)
        c = pick(cuts[np.uint64(c + half - 1)] < values[2], c + half, c)
        d = pick(cuts[np.uint64(d + half - 1)] < values[3], d + half, d)
        size -= half
    bins[0], bins[1], bins[2], bins[3] = a, b, c, d


@helper
def _bin_column(layout: BinLayout, feature: int, values: HostArray, bins: HostArray) -> None:
    cuts = layout.table[layout.table_starts[feature] : layout.table_starts[feature + 1]]
    searched = len(values) & -4 if layout.kinds[feature] != CATEGORICAL else 0
    for i in range(0, searched, 4):
        _bin_four(cuts, values[i:], bins[i:])
    for i in range(len(values)):
        if i >= searched or values[i] != values[i]:
            bins[i] = _bin_of(layout, feature, values[i])


@kernel
def bin_dense(
    values: HostArray, layout: BinLayout, by_row: HostArray, by_feature: HostArray, first_row: int
) -> None:
    tile = np.zeros((_TILE_FEATURES, _TILE_ROWS + 8), np.float64)
    for top in range(0, len(values), _TILE_ROWS):
        height, row = min(_TILE_ROWS, len(values) - top), first_row + top
        for edge in range(0, values.shape[1], _TILE_FEATURES):
            width = min(_TILE_FEATURES, values.shape[1] - edge)
            for i in range(height):
                prefetch(values, min(top + i + 8, len(values) - 1) * values.shape[1] + edge)
                for k in range(width):
                    tile[k, i] = values[np.uint64(top + i), np.uint64(edge + k)]
            for feature in range(edge, edge + width):
                own = tile[feature - edge][:height]
                _bin_column(layout, feature, own, by_feature[feature][row:])
            for i in range(height):
                for k in range(width):
                    at, feature_at = np.uint64(row + i), np.uint64(edge + k)
                    by_row[at, feature_at] = by_feature[feature_at, at]


@kernel
def bin_sparse(values: HostArray, indices: HostArray, layout: BinLayout, cells: HostArray) -> None:
    for entry in range(len(values)):
        later, sooner = (
            indices[min(entry + 16, len(values) - 1)],
            indices[min(entry + 8, len(values) - 1)],
        )
        prefetch(layout.table_starts, later)
        prefetch(layout.cell_starts, later)
        prefetch(layout.table, layout.table_starts[sooner])
        feature = np.int64(indices[entry])
        cells[entry] = layout.cell_starts[feature] + _bin_of(layout, feature, values[entry])  # type: ignore[arg-type]
