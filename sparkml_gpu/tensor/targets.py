"""Writes tensors as columns of vectors, arrays, maps or cell structs."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_gpu.arrays.columns import write_lists
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import InputError
from sparkml_gpu.tensor.batches import BadRows, TensorBatch, rows_of
from sparkml_gpu.tensor.types import TensorType, shown

OUTPUT_TYPES = ("auto", "vector", "array", "map", "cells")

_VECTOR_FIELDS = [
    pa.field("type", pa.int8(), nullable=False),
    pa.field("size", pa.int32()),
    pa.field("indices", pa.list_(pa.int32())),
    pa.field("values", pa.list_(pa.float64())),
]


def target_writer(
    output_type: str, kind: TensorType, labels: pa.Array | None, vector_size: int | None
) -> Callable[[TensorBatch], pa.Array]:
    if labels is not None and vector_size not in (None, len(labels)):
        raise InputError(f"vectorSize is {vector_size}, yet there are {len(labels)} labels")
    size = vector_size if labels is None else len(labels)
    if size is not None:
        if (
            output_type not in ("auto", "vector")
            or not len(kind.mapped) == len(kind.dimensions) == 1
        ):
            raise InputError(
                "labels and vectorSize are only for vectors from a type with one dimension, "
                "a mapped one"
            )
        return partial(_sparse_vectors, labels, size)
    fitting: dict[str, Callable[[TensorBatch], pa.Array]]  # the first is what auto takes
    if len(kind.mapped) > 1:
        fitting = {}
    elif kind.mapped:
        fitting = {"map": _maps}
    elif len(kind.indexed) == 1:
        fitting = {"vector": _dense_vectors, "array": _arrays}
    else:
        fitting = {"array": _arrays, "vector": _dense_vectors}
    fitting["cells"] = _cell_lists
    if output_type not in ("auto", *fitting):
        hint = "; vector needs labels or vectorSize" if len(kind.dimensions) == 1 else ""
        raise InputError(
            f"outputType is '{output_type}', and {kind} can be {' or '.join(fitting)}"
            + (hint if output_type == "vector" else "")
        )
    return fitting.get(output_type) or next(iter(fitting.values()))


def _arrays(batch: TensorBatch) -> pa.Array:
    """Each block as nested lists, or as a number if it has no dimensions."""
    items = pa.array(batch.cells.reshape(-1))
    for size in reversed(batch.type.shape):
        items = _lists(np.arange(0, len(items) + 1, size), items)
    return items


def _maps(batch: TensorBatch) -> pa.Array:
    offsets = pa.array(batch.offsets, pa.int32())
    return pa.MapArray.from_arrays(offsets, batch.labels[0].cast(pa.string()), _arrays(batch))


def _cell_lists(batch: TensorBatch) -> pa.Array:
    kind = batch.type
    fields = {
        dimension.name: column.cast(pa.string()) if dimension.is_mapped else column
        for dimension, column in zip(kind.dimensions, batch.addresses(), strict=True)
    }
    value = "value"
    while value in map(str.lower, fields):
        value += "_"
    fields[value] = pa.array(batch.cells.reshape(-1))
    cells = pa.StructArray.from_arrays(fields.values(), list(fields))
    return _lists(batch.offsets * kind.block_size, cells)


def _dense_vectors(batch: TensorBatch) -> pa.Array:
    no_indices = write_lists(np.empty((len(batch.cells), 0), np.int32))
    values = write_lists(batch.cells.astype(np.float64, copy=False))
    return _vectors(1, batch.type.block_size, no_indices, values)


def _sparse_vectors(labels: pa.Array | None, size: int, batch: TensorBatch) -> pa.Array:
    names = batch.labels[0]
    if labels is None:
        # Only an index as the encoder writes it, so that two labels never mean the same one.
        is_index = pc.match_substring_regex(names, r"\A(0|[1-9][0-9]{0,9})\z")
        found = pc.if_else(is_index, names, None).cast(pa.int64())
    else:
        found = pc.index_in(names, labels)
    indexes = found.fill_null(size).to_numpy()
    if len(unknown := np.flatnonzero(indexes >= size)):
        known = f"an index below vectorSize, {size}" if labels is None else "among the labels"
        reason = f"The label {shown(names[unknown[0]].as_py())} is not {known}"
        raise BadRows(reason, rows_of(unknown, batch.offsets))
    rows = np.repeat(np.arange(len(batch.offsets) - 1), np.diff(batch.offsets))
    order = np.argsort(rows * size + indexes, kind="stable")
    indices = _lists(batch.offsets, pa.array(indexes[order].astype(np.int32)))
    values = _lists(batch.offsets, pa.array(batch.cells.reshape(-1)[order].astype(np.float64)))
    return _vectors(0, size, indices, values)


def _vectors(form: int, size: int, indices: pa.Array, values: pa.Array) -> pa.Array:
    """Spark's vector struct, in which `form` is 0 for sparse and 1 for dense."""
    forms, sizes = np.full(len(values), form, np.int8), np.full(len(values), size, np.int32)
    return pa.StructArray.from_arrays([forms, sizes, indices, values], fields=_VECTOR_FIELDS)


def _lists(offsets: HostArray, items: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items)
