"""Blocks of rows in host memory, dense or sparse."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.native import core

_CACHED_VALUES = 1 << 15


@dataclass(frozen=True)
class DenseMatrix:
    values: HostArray  # float32 or float64, (n_rows, n_columns), C order

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def n_columns(self) -> int:
        return int(self.values.shape[1])

    def take(self, rows: HostArray) -> "DenseMatrix":
        return DenseMatrix(self.values.take(rows, axis=0))

    def to_sparse(self) -> "SparseMatrix":
        stored = self.values != 0
        offsets = offsets_from_lengths(stored.sum(axis=1))
        indices = np.nonzero(stored)[1].astype(np.int32)
        values = self.values[stored].astype(np.float64, copy=False)
        return SparseMatrix(offsets, indices, values, self.n_columns)

    def to_dense(self) -> "DenseMatrix":
        return self


@dataclass(frozen=True)
class SparseMatrix:
    """Compressed rows. An absent entry is zero; a stored one may be zero too."""

    offsets: HostArray  # int64, (n_rows + 1,), from 0
    indices: HostArray  # int32, ascending within a row
    values: HostArray  # float64
    n_columns: int

    @property
    def n_rows(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: HostArray) -> "SparseMatrix":
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        entries = concatenated_ranges(starts, lengths)
        return SparseMatrix(
            offsets_from_lengths(lengths),
            self.indices[entries],
            self.values[entries],
            self.n_columns,
        )

    def to_sparse(self) -> "SparseMatrix":
        return self

    def to_dense(self) -> DenseMatrix:
        values = np.zeros((self.n_rows, self.n_columns))
        values[np.repeat(np.arange(self.n_rows), np.diff(self.offsets)), self.indices] = self.values
        return DenseMatrix(values)


Matrix: TypeAlias = DenseMatrix | SparseMatrix


def offsets_from_lengths(lengths: HostArray) -> HostArray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def concatenated_ranges(starts: HostArray, lengths: HostArray) -> HostArray:
    """`arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_from_lengths(lengths)
    ranges: HostArray = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return ranges


def stack(blocks: Sequence[Matrix]) -> Matrix:
    """The rows of one or more blocks of equal width. Sparse if any block is."""
    if len(blocks) == 1:
        return blocks[0]
    if all(isinstance(block, DenseMatrix) for block in blocks):
        return DenseMatrix(np.concatenate([block.values for block in blocks]))
    sparse = [block.to_sparse() for block in blocks]
    return SparseMatrix(
        offsets_from_lengths(np.concatenate([np.diff(block.offsets) for block in sparse])),
        np.concatenate([block.indices for block in sparse]),
        np.concatenate([block.values for block in sparse]),
        sparse[0].n_columns,
    )


def merged(blocks: Iterable[Matrix], min_values: int) -> Iterator[Matrix]:
    """The same rows, in blocks that store at least `min_values` values, but for the last."""
    waiting: list[Matrix] = []
    n_values = 0
    for block in blocks:
        waiting.append(block)
        n_values += block.values.size
        if n_values >= min_values:
            yield stack(waiting)
            waiting, n_values = [], 0
    if waiting:
        yield stack(waiting)


def transposed(rows: HostArray, dtype: DTypeLike) -> HostArray:
    """A contiguous copy, made in blocks, since NumPy transposes faster within the cache."""
    columns = np.empty(rows.shape[::-1], dtype)
    height = max(64, _CACHED_VALUES // max(1, rows.shape[1]))
    for top in range(0, len(rows), height):
        columns[:, top : top + height] = rows[top : top + height].T
    return columns


def side_by_side(columns: Sequence[HostArray]) -> HostArray:
    """(rows, columns), of one or more columns of floats. It is float32 if all of them are."""
    dtype = np.float32 if all(column.dtype == np.float32 for column in columns) else np.float64
    rows = np.empty((len(columns[0]), len(columns)), dtype)
    core.side_by_side((tuple(np.require(column, dtype, ("C", "A")) for column in columns), rows))
    return rows


def narrowest(values: HostArray) -> HostArray:
    """As float32 if that loses nothing. Spark's vectors hold even floats and counts as doubles."""
    if values.dtype == np.float32:
        return values
    narrow = np.empty(values.shape, np.float32)
    doubles = np.require(values, np.float64, ("C", "A")).reshape(-1)
    return values if core.narrow_floats(doubles, narrow.reshape(-1)) else narrow
