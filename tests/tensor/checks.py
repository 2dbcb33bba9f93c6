"""What must hold for any input at all. The tests and the fuzzer share these."""

import functools
import json

import pyarrow as pa

from sparkml_gpu import InputError
from sparkml_gpu.tensor import Tensor, TensorType, decode, encode
from sparkml_gpu.tensor.binary_columns import write_binary_column
from sparkml_gpu.tensor.columns import Converter, decoder

SAMPLES = [
    Tensor.parse(literal)
    for literal in (
        "tensor():{3.5}",
        "tensor<float>(x[2],y[2]):[[1,NaN],[-Infinity,4e-3]]",
        "tensor(k{}):{a:1,'é b':2,a_long_shared_prefix_1:3,a_long_shared_prefix_2:4,'':5}",
        "tensor<bfloat16>(j{},k{}):{{j:p,k:a}:1,{j:p,k:b}:2,{j:q,k:a}:3}",
        "tensor<int8>(k{},x[2]):{a:0102,b:fffe}",
        "tensor<float>(a[2],j{},k{},z[1]):{p:{a:[[1],[2]],b:[3,4]}}",
    )
]


def run(converter, column, **options):
    return pa.chunked_array(converter.convert(column, **options), converter.result_type)


def or_none(read, *arguments):
    """InputError is our ValueError; one from a library below would have a poor message."""
    try:
        return read(*arguments)
    except InputError:
        return None


@functools.lru_cache(maxsize=64)
def _recoder(kind, form):
    return Converter(kind, decoder(kind, form).read, write_binary_column, pa.binary())


def check_binary(data, kind):
    """The single and the column reader accept the same bytes, and find the same tensor."""
    if tensor := or_none(decode, data):
        check_round_trips(tensor)
    for wanted in {kind, tensor.type if tensor else kind}:
        alone = or_none(decode, data, wanted)
        rows = run(_recoder(wanted, "binary"), pa.array([data, data]), bad_as_null=True)
        assert rows.to_pylist() == [alone and encode(alone)] * 2


def check_literal(text, kind):
    for wanted in (None, kind):
        if tensor := or_none(Tensor.parse, text, wanted):
            check_round_trips(tensor)


def check_json(text, kind):
    [[data]] = _recoder(kind, "json").convert(pa.array([text]), bad_as_null=True)
    if data.is_valid:
        check_round_trips(decode(data.as_py()))


def check_round_trips(tensor):
    if "cells>" in repr(tensor):  # a few bytes of literal can stand for millions of zeros
        return
    assert decode(encode(tensor)) == tensor
    for in_hex in (False, True):
        text = json.dumps(tensor.to_json(hex=in_hex), allow_nan=False)
        assert Tensor.from_json(json.loads(text), tensor.type) == tensor
    labels = [label for address in tensor.cells for label in address if isinstance(label, str)]
    if any("'" in label and '"' in label for label in labels):
        assert or_none(str, tensor) is None
    else:
        assert Tensor.parse(str(tensor)) == tensor
    assert TensorType.parse(str(tensor.type)) == tensor.type
