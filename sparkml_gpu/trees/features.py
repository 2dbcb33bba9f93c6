"""What a model's features are, and how an Arrow batch becomes a matrix of them.

A batch has the field `features`, with a vector or all numeric columns packed in one list, and a
field `text<i>` for each string feature i. In the matrix, a category is its code: the position of
a string among the sorted categories, or a nominal attribute's own number.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_gpu.arrays.columns import read_matrix
from sparkml_gpu.arrays.matrices import DenseMatrix, Matrix
from sparkml_gpu.devices.base import Device, HostArray
from sparkml_gpu.devices.tree_data import RawRows

NUMBERS_FIELD = "features"
STRING = "string"


def text_field(feature: int) -> str:
    return f"text{feature}"


@dataclass(frozen=True)
class Features:
    column: str = "features"  # of vectors or arrays; for messages
    count: int = 0  # 0 until the data shows a vector's size
    types: tuple[str, ...] = ()  # of raw columns, as Spark names them; empty for a vector
    names: Mapping[int, str] = field(default_factory=dict)
    n_codes: Mapping[int, int] = field(default_factory=dict)  # of the categorical features
    categories: Mapping[int, pa.Array] = field(default_factory=dict)  # each code's text, if known

    @property
    def strings(self) -> list[int]:
        return [feature for feature, kind in enumerate(self.types) if kind == STRING]

    def name(self, feature: int) -> str:
        return self.names.get(feature, f"feature {feature}")

    def read_numbers(self, batch: pa.RecordBatch) -> Matrix:
        if NUMBERS_FIELD not in batch.schema.names:
            return DenseMatrix(np.empty((batch.num_rows, 0), np.float32))
        return read_matrix(batch[NUMBERS_FIELD], self.column)

    def with_codes(self, numbers: Matrix, codes: Mapping[int, HostArray]) -> Matrix:
        """Puts each string feature's codes, -1 for missing, in its place among the numbers."""
        if not codes:
            return numbers
        values = np.empty((numbers.n_rows, self.count), np.float64)
        values[:, [feature not in codes for feature in range(self.count)]] = numbers.values
        for feature, column in codes.items():
            values[:, feature] = np.where(column < 0, np.nan, column)
        return DenseMatrix(values)


def find_codes(texts: pa.Array | pa.ChunkedArray, categories: pa.Array) -> HostArray:
    """int32: the position of each text among `categories`, or -1."""
    found = pc.index_in(texts.cast(pa.large_string()), categories)
    return np.asarray(found.fill_null(-1), np.int32)


def to_device(device: Device, matrix: Matrix) -> RawRows:
    values = device.to_device(matrix.values.reshape(-1))
    if isinstance(matrix, DenseMatrix):
        return RawRows(values, None, None, matrix.n_rows, matrix.n_columns)
    offsets, indices = device.to_device(matrix.offsets), device.to_device(matrix.indices)
    return RawRows(values, offsets, indices, matrix.n_rows, matrix.n_columns)
