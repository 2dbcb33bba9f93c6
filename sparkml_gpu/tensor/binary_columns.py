"""The binary format on whole Arrow buffers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.matrices import offsets_from_lengths
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.errors import InputError
from sparkml_gpu.tensor.assembly import from_blocks, string_buffers
from sparkml_gpu.tensor.batches import BadRows, TensorBatch
from sparkml_gpu.tensor.binary import header, read_binary
from sparkml_gpu.tensor.cells import CELL_BYTES, CELL_TYPES, from_wire, memory_dtype, to_wire
from sparkml_gpu.tensor.types import MAX_CELLS, Dimension, TensorType, TypeMismatch


def write_binary_column(batch: TensorBatch) -> pa.Array:
    kind = batch.type
    head = header(kind)
    wire = to_wire(batch.cells, kind.cell_type)
    label_offsets, label_bytes = string_buffers(batch.labels)
    n_rows = len(batch.offsets) - 1
    # Only a label of 128 bytes or more has a length of four bytes.
    label_total = int(label_offsets[-1] - label_offsets[0])
    label_room = label_total + len(label_offsets) + 3 * (label_total // 128)
    target = _new_bytes(n_rows * (len(head) + 4) + label_room + len(wire))
    block_bytes = kind.block_size * CELL_BYTES[kind.cell_type]
    labels, offsets = (label_offsets, label_bytes, len(kind.mapped)), np.empty(n_rows + 1, np.int64)
    core.write_tensors(head, batch.offsets, labels, wire, block_bytes, target, offsets)
    return _strings(pa.large_binary(), offsets, target)


def read_binary_column(column: pa.Array, kind: TensorType) -> TensorBatch:
    try:
        return _read(column.cast(pa.large_binary()), kind)
    except BadRows as bad:
        # The kernels only tell which rows are bad. The reader of single tensors says why.
        try:
            read_binary(column[bad.rows[0]].as_py(), kind)
        except TypeMismatch as error:
            raise BadRows(f"{error}, in the header at byte 0", bad.rows) from None
        except InputError as error:
            raise BadRows(str(error), bad.rows) from None
        raise AssertionError("The two binary readers disagree") from bad


def _read(column: pa.Array, kind: TensorType) -> TensorBatch:
    offsets, data = string_buffers([column])
    cell_ids, counts, starts = headers = np.empty((3, len(column)), np.int64)
    widest_id = CELL_TYPES.index(kind.cell_type)
    expected = _listed(kind.mapped), _listed(kind.indexed), kind.block_size, widest_id, MAX_CELLS
    core.read_tensor_headers(data, offsets, expected, headers)
    _require(counts >= 0)
    block_offsets = offsets_from_lengths(counts)
    n_blocks, is_sound = int(block_offsets[-1]), np.empty(len(column), bool)
    label_starts, label_lengths = np.empty((2, len(kind.mapped), n_blocks), np.int64)
    cell_starts = np.empty(n_blocks, np.int64)
    rows = starts, offsets[1:], block_offsets, kind.block_size * (8 >> cell_ids)
    core.find_tensor_blocks(data, *rows, is_sound, label_starts, label_lengths, cell_starts)
    _require(is_sound)
    labels = _labels(data, label_starts, label_lengths) if kind.mapped else []
    if (cell_ids == cell_ids[0]).all():
        values = _cells(data, cell_starts, kind.block_size, CELL_TYPES[cell_ids[0]])
    else:
        values = np.empty((n_blocks, kind.block_size), memory_dtype(kind.cell_type))
        for cell_id in np.unique(cell_ids):
            blocks = np.repeat(cell_ids == cell_id, counts)
            with np.errstate(invalid="ignore"):  # a signalling NaN
                values[blocks] = _cells(
                    data, cell_starts[blocks], kind.block_size, CELL_TYPES[cell_id]
                )
    if not kind.mapped and n_blocks < len(column):  # a scalar without a block is 0
        stored, values = values, np.zeros((len(column), 1), values.dtype)
        values[counts == 1], block_offsets = stored, np.arange(len(column) + 1)
    return from_blocks(kind, block_offsets, labels, values)


def _require(is_sound: HostArray) -> None:
    if not is_sound.all():
        raise BadRows("", np.flatnonzero(~is_sound))


def _listed(dimensions: Sequence[Dimension]) -> tuple[tuple[bytes, int], ...]:
    return tuple((dimension.name.encode(), dimension.size or 0) for dimension in dimensions)


def _labels(data: HostArray, starts: HostArray, lengths: HostArray) -> list[pa.Array]:
    (n_mapped, n_blocks), offsets = starts.shape, offsets_from_lengths(lengths.ravel())
    texts = _strings(pa.large_string(), offsets, _gather(data, starts.ravel(), offsets))
    return [texts.slice(axis * n_blocks, n_blocks) for axis in range(n_mapped)]


def _cells(data: HostArray, starts: HostArray, block_size: int, cell_type: str) -> HostArray:
    offsets = np.arange(len(starts) + 1) * (block_size * CELL_BYTES[cell_type])
    return from_wire(_gather(data, starts, offsets), cell_type).reshape(-1, block_size)


def _gather(data: HostArray, starts: HostArray, offsets: HostArray) -> HostArray:
    target = _new_bytes(int(offsets[-1]))
    core.gather_bytes(data, starts, offsets, target)
    return target


def _new_bytes(count: int) -> HostArray:
    return np.frombuffer(pa.allocate_buffer(count), np.uint8)


def _strings(kind: pa.DataType, offsets: HostArray, data: HostArray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data[: offsets[-1]])]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)
