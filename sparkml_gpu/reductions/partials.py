"""What tasks make of their rows and hand on: named arrays that can be merged."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.bundles import pack_bundle, unpack_bundle
from sparkml_gpu.arrays.columns import different_sizes, read_matrix
from sparkml_gpu.arrays.matrices import DenseMatrix, Matrix
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.reduction_kernels import ReductionKernels
from sparkml_gpu.devices.selection import Trials
from sparkml_gpu.errors import InputError

Partial: TypeAlias = dict[str, HostArray]
Keyed: TypeAlias = Iterator[tuple[int, Partial]]  # partials, and the key by which they meet
Batches: TypeAlias = Iterable[pa.RecordBatch]  # the values are in the column "rows"

BLOCK_VALUES = 1 << 22  # in a block that is sorted, or filled in from sparse rows
COLUMN_GROUPS = 256


@dataclass(frozen=True)
class Aggregation(ABC):
    name: str  # the user's name for the column

    @abstractmethod
    def trials(self) -> Trials:
        """What `device="auto"` tries first."""

    @abstractmethod
    def partials(
        self, kernels: ReductionKernels, batches: Batches, partition: int
    ) -> Iterator[Partial]: ...

    @abstractmethod
    def merge(self, held: Partial, other: Partial) -> None:
        """Adds `other` to `held`, in any order."""

    def total(self, partials: Iterable[Partial]) -> Partial | None:
        held = None
        for partial in partials:
            if held is None:
                held = {
                    name: np.require(array, None, ["C", "W"]) for name, array in partial.items()
                }
            else:
                self.merge(held, partial)
        return held


def pack(partial: Partial) -> bytes:
    shapes = {f"shape of {name}": np.array(each.shape, np.int64) for name, each in partial.items()}
    return pack_bundle({name: array.ravel() for name, array in partial.items()} | shapes)


def unpack(data: bytes | memoryview) -> Partial:
    """The arrays are read-only views of `data`."""
    arrays = {name: array.to_numpy() for name, array in unpack_bundle(data).items()}
    return {
        name: array.reshape(arrays[f"shape of {name}"])
        for name, array in arrays.items()
        if not name.startswith("shape of ")
    }


def joined(batches: Batches, min_values: int) -> Iterator[pa.RecordBatch]:
    """The same rows, in batches of about `min_values` doubles or more. None is empty."""
    waiting: list[pa.RecordBatch] = []
    size = 0
    for batch in filter(len, batches):
        waiting.append(batch)
        size += batch.get_total_buffer_size()
        if size >= 8 * min_values:
            yield _one_batch(waiting)
            waiting, size = [], 0
    if waiting:
        yield _one_batch(waiting)


def _one_batch(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.Table.from_batches(batches).combine_chunks().to_batches()[0]


def matrices(batches: Batches, name: str, min_values: int) -> Iterator[Matrix]:
    width = None
    for batch in joined(batches, min_values):
        matrix = read_matrix(batch["rows"], name)
        width = same_width(name, width, matrix.n_columns)
        yield matrix


def same_width(name: str, one: int | None, other: int) -> int:
    if one is not None and one != other:
        raise different_sizes(name, one, other)
    if other == 0:
        raise InputError(f"Column '{name}' has empty rows. Give every row at least one value.")
    return other


def dense_blocks(matrix: Matrix) -> Iterator[HostArray]:
    """Fills in sparse rows, a bounded number at a time."""
    if isinstance(matrix, DenseMatrix):
        yield matrix.values
        return
    step = max(1, BLOCK_VALUES // matrix.n_columns)
    for top in range(0, matrix.n_rows, step):
        yield matrix.take(np.arange(top, min(top + step, matrix.n_rows))).to_dense().values


def column_groups(width: int) -> list[slice]:
    """For work that needs whole columns: the columns that go to one task together."""
    step = -(-width // COLUMN_GROUPS)
    return [slice(left, min(left + step, width)) for left in range(0, width, step)]
