"""What `predict_array` takes: arrays, SciPy's sparse matrices, and tables of raw columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.columns import read_numbers, single_array, write_lists
from sparkml_gpu.arrays.matrices import DenseMatrix, Matrix, SparseMatrix
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import InputError
from sparkml_gpu.trees.features import NUMBERS_FIELD, SET, STRING, Features, text_field

_BATCH_ROWS = 1 << 16


def is_table(rows: Any) -> bool:
    return isinstance(rows, dict) or hasattr(rows, "columns")


def column_names(table: Any) -> set[str]:
    return set(getattr(table, "column_names", table))


def column(table: Any, name: str) -> pa.Array:
    return single_array(pa.table({name: table[name]})[name])


def as_matrix(features: Features, rows: Any) -> Matrix:
    """Rows of numbers, in which a category is its code."""
    if features.sets:
        raise InputError(
            f"Feature '{features.name(features.sets[0])}' is a set, which an array cannot hold. "
            "Give a pandas or Arrow table, or a dict of columns."
        )
    if not hasattr(rows, "tocsr"):
        rows = np.asarray(rows)
    if rows.ndim != 2 or rows.shape[1] != features.count or rows.dtype.kind not in "biuf":
        raise InputError(
            f"X holds {rows.dtype} in shape {rows.shape}; the model needs numbers in shape "
            f"(rows, {features.count}), with NaN for a missing value."
        )
    if isinstance(rows, np.ndarray):
        exact = np.float32 if rows.dtype == np.float32 else np.float64
        return DenseMatrix(np.ascontiguousarray(rows, exact))
    rows = rows.tocsr(copy=True)
    rows.check_format()
    rows.sum_duplicates()  # and sorts the indices
    offsets, indices = rows.indptr.astype(np.int64), rows.indices.astype(np.int32)
    return SparseMatrix(offsets, indices, rows.data.astype(np.float64), features.count)


def as_batches(
    features: Features, names: Sequence[str], table: Any, categorical: Sequence[str] = ()
) -> list[pa.RecordBatch]:
    """The columns `names` of a table, packed as Spark would."""
    present, integers = column_names(table), set(map(str.lower, categorical))
    if absent := [name for name in names if name not in present]:
        raise InputError(f"X lacks the column '{absent[0]}'. Fill it with nulls if it is missing.")
    packed, numbers = {}, []
    for feature, (name, kind) in enumerate(zip(names, features.types, strict=True)):
        try:
            values = column(table, name)
            if name.lower() in integers and pa.types.is_dictionary(values.type):
                values = values.dictionary_decode()
            if name.lower() in integers and pa.types.is_primitive(values.type):
                values = values.cast(pa.int64()).cast(pa.string())  # pandas makes floats for a null
            if kind in (STRING, SET):
                packed[text_field(feature)] = _texts(values, kind)
            else:
                numbers.append(_numbers(values, kind))
        except (pa.ArrowException, TypeError) as error:
            raise InputError(
                f"Column '{name}' had type {kind} in training, and cannot be read as one: {error}."
            ) from None
    if len({len(each) for each in [*packed.values(), *numbers]}) > 1:
        raise InputError("The columns of X differ in length. Give each a value for every row.")
    if numbers:
        packed[NUMBERS_FIELD] = write_lists(np.column_stack(numbers))
    return list(pa.table(packed).to_batches(_BATCH_ROWS))


def _texts(column: pa.Array, kind: str) -> pa.Array:
    texts = pa.large_list(pa.large_string()) if kind == SET else pa.large_string()
    if column.null_count == len(column):
        return pa.nulls(len(column), texts)
    members = getattr(column.type, "value_type", column.type)
    if pa.types.is_primitive(members) and not pa.types.is_null(members):
        raise TypeError(f"it holds {column.type}")  # a cast would only make unseen categories
    return column.cast(texts)


def _numbers(column: pa.Array, kind: str) -> HostArray:
    """Dates are days, and timestamps microseconds, since 1970."""
    if kind == "date":
        column = column.cast(pa.date32()).cast(pa.int32())
    elif kind.startswith("timestamp"):
        column = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return read_numbers(column)
