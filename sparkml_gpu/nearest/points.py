"""Reads and checks points, and brings them into the form that a metric's kernel takes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.columns import read_matrix
from sparkml_gpu.arrays.matrices import DenseMatrix, Matrix
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import InputError


def read_points(column: pa.Array, name: str) -> Matrix:
    matrix = read_matrix(column, name)
    if not (finite := np.isfinite(matrix.values)).all():
        raise InputError(
            f"Column '{name}' has the value {matrix.values[~finite][0]}, to which there is no "
            "distance (a null reads as nan). Fill such values, or drop their rows."
        )
    if not matrix.n_columns:
        raise InputError(f"Column '{name}' has rows of size 0. A point needs at least one value.")
    return matrix


def for_metric(matrix: Matrix, metric: str) -> tuple[Matrix, HostArray]:
    """The rows as float64, and the number of non-zero values in each."""
    values = matrix.values.astype(np.float64)
    if metric == "jaccard":
        values = (values != 0).astype(np.float64)
    if metric not in ("cosine", "jaccard"):  # the only ones that read the counts
        return replace(matrix, values=values), np.zeros(matrix.n_rows)
    flat = values.reshape(-1)
    lengths = matrix.n_columns if isinstance(matrix, DenseMatrix) else np.diff(matrix.offsets)
    rows = np.repeat(np.arange(matrix.n_rows), lengths)
    if metric == "cosine":
        largest = np.zeros(matrix.n_rows)
        np.maximum.at(largest, rows, np.abs(flat))
        flat /= np.where(largest, largest, 1)[rows]  # so that no square overflows
        # bincount adds in order, so stored zeros do not change the rounding.
        flat /= np.sqrt(np.bincount(rows, flat * flat, matrix.n_rows).clip(1))[rows]
    nonzeros = np.bincount(rows, flat != 0, matrix.n_rows).astype(np.float64)
    return replace(matrix, values=values), nonzeros
