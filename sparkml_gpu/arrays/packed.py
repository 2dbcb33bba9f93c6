"""Arrow batches from the blocks of rows that `kernels/jvm/Packer.java` makes.

A block has a binary cell for each buffer, so a column of blocks has each buffer in one piece. A
field's buffers are: a byte for each value that says if it is null, where it may be; its numbers
or its int32 lengths, unless it is a struct; and then its text, or its children's buffers.

In a file, each buffer follows its size as a big-endian int64, and is padded to a multiple of 8.
"""

import struct
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.matrices import offsets_from_lengths

_SIZE = struct.Struct(">q")


def count_buffers(fields: Iterable[pa.Field]) -> int:
    return sum(
        field.nullable
        + (not pa.types.is_struct(field.type))
        + pa.types.is_string(field.type)
        + count_buffers(_children(field.type))
        for field in fields
    )


def unpacked(schema: pa.Schema, blocks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in filter(len, blocks):
        yield _batch(schema, map(_joined, batch.columns))


def unpacked_files(schema: pa.Schema, files: Iterable[pa.Buffer]) -> Iterator[pa.RecordBatch]:
    for reader in map(pa.BufferReader, files):
        while reader.tell() < reader.size():
            yield _batch(schema, _buffers(reader))


def _buffers(reader: pa.BufferReader) -> Iterator[pa.Buffer]:
    while True:
        (size,) = _SIZE.unpack(reader.read(_SIZE.size))
        yield reader.read_buffer(size + -size % 8).slice(0, size)


def _batch(schema: pa.Schema, buffers: Iterator[pa.Buffer]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([_array(each, buffers) for each in schema], schema.names)


def _children(kind: pa.DataType) -> list[pa.Field]:
    return [kind.field(at) for at in range(kind.num_fields)]


def _joined(cells: pa.Array) -> pa.Buffer:
    _, offsets, data = cells.buffers()
    ends = np.frombuffer(offsets, np.int64 if pa.types.is_large_binary(cells.type) else np.int32)
    start, stop = ends[[cells.offset, cells.offset + len(cells)]].tolist()
    return data.slice(start, stop - start) if stop > start else pa.py_buffer(b"")


def _array(field: pa.Field, buffers: Iterator[pa.Buffer]) -> pa.Array:
    kind, valid = field.type, None
    if field.nullable and (nulls := np.frombuffer(next(buffers), bool)).any():
        valid = _bits(~nulls)
    if pa.types.is_struct(kind):
        children = [_array(each, buffers) for each in _children(kind)]
        return pa.Array.from_buffers(kind, len(children[0]), [valid], children=children)
    cells = next(buffers)
    if pa.types.is_boolean(kind):
        return pa.Array.from_buffers(kind, len(cells), [valid, _bits(np.frombuffer(cells, bool))])
    if pa.types.is_primitive(kind):
        return pa.Array.from_buffers(kind, len(cells) * 8 // kind.bit_width, [valid, cells])
    offsets = offsets_from_lengths(np.frombuffer(cells, np.int32)).astype(np.int32)
    size = len(offsets) - 1
    if pa.types.is_string(kind):
        return pa.Array.from_buffers(kind, size, [valid, pa.py_buffer(offsets), next(buffers)])
    values = _array(kind.value_field, buffers)
    return pa.Array.from_buffers(kind, size, [valid, pa.py_buffer(offsets)], children=[values])


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
