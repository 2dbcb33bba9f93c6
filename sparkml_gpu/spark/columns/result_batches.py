"""A task's side of `results`, apart from what would make it import `pyspark.ml`."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.columns import write_lists
from sparkml_gpu.arrays.writing import VECTOR, to_arrow
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.spark.columns.selections import Unpack

# From batches to, for each block of rows, one array for each result: (rows,) or (rows, size).
Compute = Callable[[Iterator[pa.StructArray]], Iterator[Sequence[HostArray]]]


def written(
    unpack: Unpack,
    compute: Compute,
    wanted: list[int],
    write: Callable[[list[HostArray]], pa.Array],
    batches: Iterator[pa.StructArray],
) -> Iterator[pa.Array]:
    records = unpack(map(pa.RecordBatch.from_struct_array, batches))
    rows = (record.to_struct_array() for record in records)
    return (write([arrays[at] for at in wanted]) for arrays in compute(rows))


def as_struct(arrays: list[HostArray]) -> pa.Array:
    fields = [to_arrow(each, VECTOR) if each.ndim > 1 else pa.array(each) for each in arrays]
    return pa.StructArray.from_arrays(fields, [f"r{at}" for at in range(len(fields))])


def as_list(arrays: list[HostArray]) -> pa.Array:
    return write_lists(np.column_stack(arrays))
