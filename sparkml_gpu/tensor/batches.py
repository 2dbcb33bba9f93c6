"""Many tensors of one type, held as columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.matrices import offsets_from_lengths
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import InputError
from sparkml_gpu.tensor.blocks import Blocks
from sparkml_gpu.tensor.cells import memory_dtype
from sparkml_gpu.tensor.types import TensorType


class BadRows(InputError):
    """Some rows of a column fail one check. The message is about the first of them."""

    def __init__(self, reason: str, rows: HostArray) -> None:
        super().__init__(reason, rows)
        self.rows = rows  # ascending

    def __str__(self) -> str:
        return str(self.args[0])


def rows_of(items: HostArray, offsets: HostArray) -> HostArray:
    """The rows that hold `items`, where row i has those from offsets[i] to offsets[i + 1]."""
    return np.unique(np.searchsorted(offsets, items, side="right") - 1)


@dataclass(frozen=True)
class TensorBatch:
    """Each row as in `Blocks`: sorted and narrowed. No row is null."""

    type: TensorType
    offsets: HostArray  # int64, (n_rows + 1,), from 0: the blocks of each row
    labels: list[pa.Array]  # large_string, (n_blocks,), for each mapped dimension
    cells: HostArray  # (n_blocks, type.block_size), C order

    @classmethod
    def of(cls, kind: TensorType, tensors: Sequence[Blocks]) -> "TensorBatch":
        labels = [
            pa.array([key[axis] for tensor in tensors for key in tensor.labels], pa.large_string())
            for axis in range(len(kind.mapped))
        ]
        counts = np.array([len(tensor.labels) for tensor in tensors], np.int64)
        no_cells = np.empty((0, kind.block_size), memory_dtype(kind.cell_type))
        cells = np.concatenate([no_cells, *(tensor.cells for tensor in tensors)])
        return cls(kind, offsets_from_lengths(counts), labels, cells)

    def addresses(self) -> list[pa.Array]:
        """For each dimension, the label or the int32 index of every cell."""
        kind = self.type
        places = np.arange(self.cells.size)
        columns = {}
        for dimension, size in zip(kind.indexed[::-1], kind.shape[::-1], strict=True):
            places, index = np.divmod(places, size)
            columns[dimension] = pa.array(index.astype(np.int32))
        for dimension, labels in zip(kind.mapped, self.labels, strict=True):
            columns[dimension] = labels.take(places) if kind.indexed else labels
        return [columns[dimension] for dimension in kind.dimensions]
