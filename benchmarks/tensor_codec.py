"""The column codec for Vespa's binary tensors, on one thread, against a plain `struct` loop."""

import struct
import sys
import time
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from sparkml_gpu.tensor import TensorType
from sparkml_gpu.tensor.columns import decoder, encoder

ROWS = 10_000  # one Arrow batch from Spark
DIMENSION = 384
RIVAL_ROWS = 1_000
DENSE_HEADER = b"\x06\x01\x01\x01x" + struct.pack(">I", 0x80000000 | DIMENSION)
SPARSE_HEADER = b"\x05\x01\x01\x01k"


def struct_encode_dense(row):
    return DENSE_HEADER + struct.pack(f">{DIMENSION}f", *row)


def struct_decode_dense(data):
    return list(struct.unpack_from(f">{DIMENSION}f", data, len(DENSE_HEADER)))


def struct_encode_sparse(row):
    parts = [SPARSE_HEADER, struct.pack("B", len(row))]
    for label, value in sorted(row):
        text = label.encode()
        parts.append(struct.pack(f">B{len(text)}sf", len(text), text, value))
    return b"".join(parts)


def struct_decode_sparse(data):
    cells, at = [], len(SPARSE_HEADER) + 1
    for _ in range(data[at - 1]):
        text, value = struct.unpack_from(f">{data[at]}sf", data, at + 1)
        cells.append((text.decode(), value))
        at += len(text) + 5
    return cells


def dense_column(rng, rows):
    values = pa.array(rng.standard_normal(rows * DIMENSION, np.float32))
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * DIMENSION, values)


def sparse_column(rng, rows, cells_a_row=50, vocabulary=100_000):
    """Maps whose labels come in no order, so the encoder has to sort them."""
    names = pa.array([f"feature_{number}" for number in range(vocabulary)])
    chosen = [rng.choice(vocabulary, cells_a_row, replace=False) for _ in range(rows)]
    values = pa.array(rng.standard_normal(rows * cells_a_row, np.float32))
    offsets = np.arange(rows + 1, dtype=np.int32) * cells_a_row
    return pa.MapArray.from_arrays(offsets, names.take(np.concatenate(chosen)), values)


def best_seconds(work, repeats=5):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


@dataclass
class Codec:
    """Our two directions on one column, compiled and ready to time."""

    type_text: str
    output_type: str
    column: pa.Array

    def __post_init__(self):
        kind = TensorType.parse(self.type_text)
        self.encoder = encoder(self.column.type, kind)
        self.decoder = decoder(kind, output_type=self.output_type)
        self.encoded = pa.concat_arrays(list(self.encoder.convert(self.column)))
        self.decoded = pa.concat_arrays(list(self.decoder.convert(self.encoded)))

    def seconds(self):
        """Each piece is dropped as it comes, as when Spark sends it on."""
        return {
            "encode": best_seconds(lambda: sum(map(len, self.encoder.convert(self.column)))),
            "decode": best_seconds(lambda: sum(map(len, self.decoder.convert(self.encoded)))),
        }


def rival_seconds(codec, encode_row, decode_row):
    """From and to Python lists, which spares the rival the cost of leaving Arrow."""
    rows = codec.column[:RIVAL_ROWS].to_pylist()
    encoded = codec.encoded[:RIVAL_ROWS].to_pylist()
    assert list(map(encode_row, rows)) == encoded
    assert list(map(decode_row, encoded)) == codec.decoded[:RIVAL_ROWS].to_pylist()
    scale = len(codec.column) / RIVAL_ROWS
    return {
        "encode": scale * best_seconds(lambda: list(map(encode_row, rows))),
        "decode": scale * best_seconds(lambda: list(map(decode_row, encoded))),
    }


def dense(rng):
    setting = f"tensor<float>(x[{DIMENSION}])", "array"
    codec = Codec(*setting, dense_column(rng, ROWS))
    rival = rival_seconds(codec, struct_encode_dense, struct_decode_dense)
    larger = Codec(*setting, dense_column(rng, 10 * ROWS))
    return report("dense", codec, rival, larger, codec.encoded.nbytes / 1e6, "MB/s", target=500)


def sparse(rng):
    setting = "tensor<float>(k{})", "map"
    codec = Codec(*setting, sparse_column(rng, ROWS))
    rival = rival_seconds(codec, struct_encode_sparse, struct_decode_sparse)
    larger = Codec(*setting, sparse_column(rng, 10 * ROWS))
    cells = len(codec.column.values) / 1e6
    yield from report("sparse", codec, rival, larger, cells, "M cells/s", target=10)
    short, long = (Codec(*setting, sparse_column(rng, 100, n)).seconds() for n in (1000, 10_000))
    growth = ", ".join(f"{way} {long[way] / short[way]:.1f}x" for way in short)
    print(f"sparse rows of 10,000 cells in place of 1,000: {growth} the time")


def report(name, codec, rival, larger, amount, unit, target):
    """Prints each direction, and yields whether it meets the target."""
    ours, tenfold = codec.seconds(), larger.seconds()
    for way, seconds in ours.items():
        rate, ratio = amount / seconds, rival[way] / seconds
        met = rate >= target or ratio >= 30
        print(
            f"{name} {way}: {rate:,.1f} {unit}, {ratio:.1f}x the struct loop; ten times the rows "
            f"take {tenfold[way] / seconds:.1f}x the time; target {'met' if met else 'MISSED'}"
        )
        yield met


def main():
    rng = np.random.default_rng(0)
    results = list(chain(dense(rng), sparse(rng)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
