"""Spearman's ranks. Tiles go to the task that holds their columns, and come back as rows."""

import itertools
import operator
from collections.abc import Iterator

import numpy as np

from sparkml_gpu.arrays.matrices import DenseMatrix
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.reduction_kernels import ReductionKernels
from sparkml_gpu.reductions.covariance import require_narrow
from sparkml_gpu.reductions.partials import (
    BLOCK_VALUES,
    Batches,
    Keyed,
    column_groups,
    dense_blocks,
    matrices,
    same_width,
)


def cut_tiles(name: str, kernels: ReductionKernels, batches: Batches, partition: int) -> Keyed:
    """By group of columns. A tile is (columns, rows)."""
    numbers = itertools.count(partition << 32)
    for matrix in matrices(batches, name, BLOCK_VALUES // 2):
        require_narrow(name, matrix.n_columns)
        for block in dense_blocks(matrix):
            about = np.array([next(numbers), matrix.n_columns])
            for key, columns in enumerate(column_groups(matrix.n_columns)):
                yield key, {"tile": block[:, columns].T, "block and width": about}


def rank_tiles(name: str, kernels: ReductionKernels, tiles: Keyed) -> Keyed:
    """The same tiles with ranks for values, by block of rows."""
    for key, group in itertools.groupby(tiles, operator.itemgetter(0)):
        held = [tile for _, tile in group]
        blocks, widths = np.array([tile["block and width"] for tile in held]).T
        same_width(name, int(widths.min()), int(widths.max()))
        ends = np.cumsum([tile["tile"].shape[1] for tile in held])
        columns = np.concatenate([tile.pop("tile") for tile in held], axis=1, dtype=np.float64)
        for column in columns:
            column[:] = _ranks(kernels, column)
        for block, tile in zip(blocks.tolist(), np.split(columns, ends[:-1], axis=1), strict=True):
            yield block, {"tile": tile, "group": np.array([key])}


def join_tiles(tiles: Keyed) -> Iterator[DenseMatrix]:
    for _, group in itertools.groupby(tiles, operator.itemgetter(0)):
        in_order = sorted((tile for _, tile in group), key=lambda tile: int(tile["group"][0]))
        yield DenseMatrix(np.concatenate([tile["tile"] for tile in in_order]).T.copy())


def _ranks(kernels: ReductionKernels, column: HostArray) -> HostArray | float:
    """From 1; equal values share the mean of their ranks. A NaN leaves no value a rank."""
    if np.isnan(column).any():
        return np.nan
    values = kernels.device.to_device(column)
    order = kernels.device.to_host(kernels.xp.argsort(values))
    ascending = column[order]
    edges = np.flatnonzero(np.concatenate([[True], ascending[1:] != ascending[:-1], [True]]))
    ranks = np.empty(len(column))
    ranks[order] = np.repeat((edges[:-1] + edges[1:] + 1) / 2, np.diff(edges))
    return ranks
