"""Random tensors, with what each should be worked out the slow way."""

import math
import struct
from itertools import product

from hypothesis import strategies as st

from sparkml_gpu.tensor import Dimension, TensorType

CELL_TYPES = ("double", "float", "bfloat16", "int8")

labels = st.one_of(
    st.text(max_size=4),
    st.text("ab\0'\"\\é", max_size=3),
    st.builds(str.__add__, st.sampled_from(["shared_", "é" * 70]), st.text("ab\0", max_size=9)),
)
numbers = st.one_of(
    st.floats(), st.floats(-300, 300), st.sampled_from([math.nan, math.inf, -math.inf, -0.0])
)


@st.composite
def types(draw):
    names = draw(st.permutations(["B", "a", "x10", "x2", "value", "n" * 130]))
    n_mapped, n_indexed = draw(st.integers(0, 2)), draw(st.integers(0, 2))
    sizes = draw(st.sampled_from([(1, 1), (2, 3), (3, 2), (130, 1)]))[:n_indexed]
    dimensions = [Dimension(name, is_mapped=True) for name in names[:n_mapped]]
    dimensions += map(Dimension, names[n_mapped:], sizes)
    return TensorType(dimensions, draw(st.sampled_from(CELL_TYPES)))


@st.composite
def cells_of(draw, kind):
    """Every cell of some blocks, in no order, by address."""
    keys = [()]
    if kind.mapped:
        keys = draw(st.lists(st.tuples(*[labels] * len(kind.mapped)), max_size=5, unique=True))
        if kind.block_size < 10 and draw(st.integers(0, 3)) == 0:
            keys += [(f"many {n % 3}", f"many {n}")[-len(kind.mapped) :] for n in range(140)]
    pool = draw(st.lists(numbers, min_size=1, max_size=7))
    stored = kind.mapped + kind.indexed
    addresses = [
        tuple((*key, *index)[stored.index(dimension)] for dimension in kind.dimensions)
        for key in keys
        for index in product(*map(range, kind.shape))
    ]
    draw(st.randoms(use_true_random=True)).shuffle(addresses)
    return {address: pool[at % len(pool)] for at, address in enumerate(addresses)}


@st.composite
def typed_rows(draw, max_rows=1):
    kind = draw(types())
    return kind, draw(st.lists(cells_of(kind), min_size=1, max_size=max_rows))


def reference_bytes(kind, cells):
    """The binary format, one `struct` call at a time."""

    def whole(value):
        return struct.pack("B", value) if value < 128 else struct.pack(">I", value + 2**31)

    def text(value):
        return whole(len(value.encode())) + value.encode()

    tag = 1 if kind.mapped and not kind.indexed else 3 if kind.mapped else 2
    cell_id = CELL_TYPES.index(kind.cell_type)
    data = whole(tag + 4) + whole(cell_id) if cell_id else whole(tag)
    if tag != 2:
        data += whole(len(kind.mapped)) + b"".join(text(d.name) for d in kind.mapped)
    if tag != 1:
        data += whole(len(kind.indexed))
        data += b"".join(text(d.name) + whole(d.size) for d in kind.indexed)
    blocks = {}
    for address in sorted(cells):
        key = tuple(label.encode() for label in address if isinstance(label, str))
        blocks[key] = blocks.get(key, b"") + _cell_bytes(cells[address], kind.cell_type)
    if kind.mapped:
        data += whole(len(blocks))
    for key in sorted(blocks):
        data += b"".join(text(label.decode()) for label in key) + blocks[key]
    return data


def _cell_bytes(value, cell_type):
    value = math.nan if math.isnan(value) else value
    if cell_type == "double":
        return struct.pack(">d", value)
    try:
        single = struct.pack(">f", value)
    except OverflowError:
        single = struct.pack(">f", math.copysign(math.inf, value))
    if cell_type != "int8":
        return single if cell_type == "float" else single[:2]
    [value] = struct.unpack(">f", single)
    return bytes([0 if math.isnan(value) else int(max(-(2**31), min(value, 2**31 - 1))) & 0xFF])
