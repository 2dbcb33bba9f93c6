"""Writes literals and JSON, a whole batch at a time, with Arrow's string functions."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.tensor.batches import BadRows, TensorBatch, rows_of
from sparkml_gpu.tensor.cells import CELL_BYTES, to_wire
from sparkml_gpu.tensor.types import Dimension, shown

_TEXT = pa.large_string()


def write_literals(batch: TensorBatch, use_hex: bool = False) -> pa.Array:
    """The short form where there is at most one mapped dimension, else the verbose one."""
    kind = batch.type
    for labels in batch.labels:
        _refuse_both_quotes(labels, batch.offsets)
    if len(kind.mapped) > 1:
        labels = [_literal_labels(column.cast(_TEXT)) for column in batch.addresses()]
        address = _address(kind.dimensions, labels, quote="")
        cells = _concat(address, ":", _numbers(batch, quote=""))
        return _concat(f"{kind}:{{", _join(cells, batch.offsets * kind.block_size), "}")
    blocks = _hex(batch) if use_hex and kind.indexed else _nested(batch, quote="")
    if kind.mapped:
        entries = _concat(_literal_labels(batch.labels[0]), ":", blocks)
        return _concat(f"{kind}:{{", _join(entries, batch.offsets), "}")
    return _concat(f"{kind}:", blocks) if kind.indexed else _concat(f"{kind}:{{", blocks, "}")


def write_json(batch: TensorBatch, use_hex: bool = False) -> pa.Array:
    """The shortest feed form, always with its wrapper."""
    kind = batch.type
    in_hex = use_hex and kind.indexed
    blocks = _concat('"', _hex(batch), '"') if in_hex else _nested(batch, quote='"')
    if kind.indexed and not kind.mapped:
        return _concat('{"values":', blocks, "}")
    wrapper, key = ("blocks", "values") if kind.indexed else ("cells", "value")
    labels = [_json_strings(column) for column in batch.labels]
    if len(labels) == 1:
        entries = _concat(labels[0], ":", blocks)
        return _concat(f'{{"{wrapper}":{{', _join(entries, batch.offsets), "}}")
    address = _address(kind.mapped, labels, quote='"')
    entries = _concat('{"address":', address, f',"{key}":', blocks, "}")
    return _concat(f'{{"{wrapper}":[', _join(entries, batch.offsets), "]}")


def _nested(batch: TensorBatch, quote: str) -> pa.Array:
    """Each block as nested lists, or as a number if it has no dimensions."""
    items = _numbers(batch, quote)
    for size in reversed(batch.type.shape):
        items = _concat("[", _join(items, np.arange(0, len(items) + 1, size)), "]")
    return items


def _numbers(batch: TensorBatch, quote: str) -> pa.Array:
    """The fewest digits that read back as the same cell. `quote` goes round non-finite ones."""
    cells = batch.cells.reshape(-1)
    if batch.type.cell_type == "int8":
        return pa.array(cells.astype(np.int8)).cast(_TEXT)
    texts = pa.array(cells).cast(_TEXT)
    if cells.dtype == np.float32:
        # Readers go by way of a double, and for 7.038531e-26 that second rounding goes astray.
        astray = texts.cast(pa.float64()).to_numpy().astype(np.float32) != cells
        if astray.any():
            texts = pc.if_else(astray, pa.array(cells.astype(np.float64)).cast(_TEXT), texts)
    if (whole := (cells == np.trunc(cells))).any():
        plain = pc.and_not(whole, pc.match_substring(texts, "e"))
        texts = pc.if_else(plain, _concat(texts, ".0"), texts)
    for word, test in (("NaN", np.isnan), ("Infinity", np.isposinf), ("-Infinity", np.isneginf)):
        if (found := test(cells)).any():
            texts = pc.if_else(found, pa.scalar(quote + word + quote, _TEXT), texts)
    return texts


def _hex(batch: TensorBatch) -> pa.Array:
    kind = batch.type
    digits = to_wire(batch.cells, kind.cell_type).data.hex().upper().encode()
    offsets = np.arange(0, len(digits) + 1, 2 * kind.block_size * CELL_BYTES[kind.cell_type])
    return pa.LargeStringArray.from_buffers(
        len(batch.cells), pa.py_buffer(offsets), pa.py_buffer(digits)
    )


def _address(
    dimensions: Sequence[Dimension], labels: Sequence[pa.Array], quote: str
) -> pa.Array | pa.Scalar:
    parts: list[pa.Array | str] = []
    for dimension, column in zip(dimensions, labels, strict=True):
        parts += [f"{',' if parts else ''}{quote}{dimension.name}{quote}:", column]
    return _concat("{", *parts, "}")


def _refuse_both_quotes(labels: pa.Array, offsets: HostArray) -> None:
    both = pc.and_(pc.match_substring(labels, "'"), pc.match_substring(labels, '"'))
    if len(blocks := np.flatnonzero(both)):
        raise BadRows(
            f"The label {shown(labels[blocks[0]].as_py())} has both kinds of quote, which a "
            "literal cannot hold; use the binary or the JSON form",
            rows_of(blocks, offsets),
        )


def _literal_labels(labels: pa.Array) -> pa.Array:
    is_bare = pc.match_substring_regex(labels, r"\A[\w@][\w@$]*\z")
    quote = pc.if_else(is_bare, "", pc.if_else(pc.match_substring(labels, "'"), '"', "'"))
    return _concat(quote.cast(_TEXT), labels, quote.cast(_TEXT))


def _json_strings(labels: pa.Array) -> pa.Array:
    if pc.any(pc.match_substring_regex(labels, r'[\x00-\x1f"\\]')).as_py():
        for character in ["\\", '"', *map(chr, range(0x20))]:
            labels = pc.replace_substring(labels, character, json.dumps(character)[1:-1])
    return _concat('"', labels, '"')


def _concat(*parts: pa.Array | str) -> pa.Array:
    texts = [pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*texts)


def _join(items: pa.Array, offsets: HostArray) -> pa.Array:
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, items), pa.scalar(",", _TEXT))
