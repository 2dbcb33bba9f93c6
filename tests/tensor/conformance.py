"""Checks the codec against Vespa's own cases: python -m tests.tensor.conformance SPEC_FILE

The file is eval/src/apps/make_tensor_binary_format_test_spec/test_spec.json in Vespa's source.
"""

import argparse
import json
import sys
from pathlib import Path

import pyarrow as pa

from sparkml_gpu.tensor import Tensor, TensorType, decode, encode
from sparkml_gpu.tensor.columns import decoder, encoder


def check_case(case):
    """Whether each encoding decodes, and whether ours is among them; alone and in a column."""
    spec = case["tensor"]
    kind = TensorType.parse("tensor()" if spec["type"] == "double" else spec["type"])
    names = [dimension.name for dimension in kind.dimensions]
    cells = {tuple(cell["address"][n] for n in names): cell["value"] for cell in spec["cells"]}
    encodings = [bytes.fromhex(text.removeprefix("0x")) for text in case["binary"]]
    to_cells = decoder(kind, output_type="cells")
    [column] = to_cells.convert(pa.array(encodings), bad_as_null=True)

    def decodes(data, row):
        if row is None:
            return False
        in_column = {tuple(cell[name] for name in names): cell["value"] for cell in row}
        alone = decode(data)
        return alone.type == kind and alone.cells == cells == in_column

    rows = [[{**cell["address"], "value": cell["value"]} for cell in spec["cells"]]]
    [[from_column]] = encoder(column.type, kind).convert(pa.array(rows, column.type))
    ours = encode(Tensor(kind, cells))
    decoded = list(map(decodes, encodings, column.to_pylist()))
    return decoded, ours in encodings and from_column.as_py() == ours


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path)
    *cases, footer = map(json.loads, parser.parse_args(arguments).spec.read_text().splitlines())
    decoded, encoded = [], []
    for number, case in enumerate(cases, 1):
        case_decoded, case_encoded = check_case(case)
        if not (all(case_decoded) and case_encoded):
            print(f"Line {number}, {case['tensor']['type']}, fails")
        decoded += case_decoded
        encoded.append(case_encoded)
    print(f"Decoded {sum(decoded)} of {len(decoded)} encodings.")
    print(f"Encoded {sum(encoded)} of {footer['num_tests']} cases.")
    return 0 if all(decoded) and sum(encoded) == footer["num_tests"] else 1


if __name__ == "__main__":
    sys.exit(main())
