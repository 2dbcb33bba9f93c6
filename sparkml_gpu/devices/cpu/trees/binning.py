"""Values to bins."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.devices.cpu.trees.lookups import category_bin, lower_bound
from sparkml_gpu.devices.tree_data import CATEGORICAL, BinLayout

_TILE_ROWS = 64  # searched in step, so that their loads overlap


@helper
def _bin_of(layout: BinLayout, feature: int, value: float) -> int:
    start, stop = layout.table_starts[feature], layout.table_starts[feature + 1]
    if layout.kinds[feature] != CATEGORICAL:
        found = lower_bound(layout.table, start, stop, value) - start if value == value else -1
    else:
        found = category_bin(layout.table, start, stop, value)
    missing = layout.cell_starts[feature + 1] - layout.cell_starts[feature] - 1
    return int(missing if found < 0 else found)


@kernel
def bin_dense(
    values: HostArray, layout: BinLayout, by_row: HostArray, by_feature: HostArray, first_row: int
) -> None:
    tile = np.empty(_TILE_ROWS, np.float64)
    found = np.empty(_TILE_ROWS, np.int64)
    table = layout.table
    for top in range(0, len(values), _TILE_ROWS):
        height = min(_TILE_ROWS, len(values) - top)
        for feature in range(values.shape[1]):
            start = layout.table_starts[feature]
            size = layout.table_starts[feature + 1] - start
            searching = layout.kinds[feature] != CATEGORICAL and size > 0
            for i in range(height):
                tile[i] = values[np.uint64(top + i), feature]
                found[i] = start
            while searching and size > 0:
                half = max(1, size >> 1)
                for i in range(height):
                    found[i] += half * (table[np.uint64(found[i] + half - 1)] < tile[i])
                size -= half
            for i in range(height):
                value, row = tile[i], np.uint64(first_row + top + i)
                plain = searching and value == value
                bin_ = found[i] - start if plain else _bin_of(layout, feature, value)
                by_row[row, feature] = bin_
                by_feature[feature, row] = bin_


@kernel
def bin_sparse(values: HostArray, indices: HostArray, layout: BinLayout, cells: HostArray) -> None:
    for entry in range(len(values)):
        feature = np.int64(indices[entry])
        cells[entry] = layout.cell_starts[feature] + _bin_of(layout, feature, values[entry])  # type: ignore[arg-type]
