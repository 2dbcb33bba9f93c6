import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkml_gpu.tensor import Tensor, TensorType
from sparkml_gpu.tensor.feed import read_json_text
from tests.tensor.checks import SAMPLES, check_json

WRITTEN = [
    ("tensor():{3}", {"cells": [{"address": {}, "value": 3}]}),
    ("tensor(k{}):{a:1,'\"\n':NaN}", {"cells": {"a": 1, '"\n': "NaN"}}),
    ("tensor(j{},k{}):{p:{a:1}}", {"cells": [{"address": {"j": "p", "k": "a"}, "value": 1}]}),
    ("tensor(y[2],x[1]):[[1],[-Infinity]]", {"values": [[1, "-Infinity"]]}),
    ("tensor(k{},x[2]):{a:[1,2]}", {"blocks": {"a": [1, 2]}}),
    (
        "tensor(j{},k{},x[1]):{p:{a:[1]}}",
        {"blocks": [{"address": {"j": "p", "k": "a"}, "values": [1]}]},
    ),
]
ALSO_READ = [
    ("tensor(k{},x[2]):{a:[0,1]}", {"cells": [{"address": {"k": "a", "x": "1"}, "value": 1}]}),
    ("tensor(x[2]):[0,0]", {"cells": []}),
    ("tensor(x[2],y[1]):[1,2]", {"type": "anything", "values": [1, 2]}),
    ("tensor(x[4]):[NaN,Infinity,-Infinity,NaN]", ["nan", "INF", "-infinity", None]),
    ("tensor(k{}):{cells:1,type:2}", {"cells": 1, "type": 2}),
    ("tensor(k{},x[1]):{blocks:[1]}", {"blocks": [1]}),
    ("tensor(k{},x[1]):{values:[1]}", {"values": [1]}),
    ("tensor<int8>(x[3]):[-1,0,17]", {"values": "FF0011"}),
    ("tensor<float>(x[2]):[1,2]", "3f804000"),
    ("tensor<float>(k{},x[1]):{a:[-1]}", {"blocks": {"a": "FF"}}),
]


@pytest.mark.parametrize(("literal", "obj"), WRITTEN)
def test_written_forms(literal, obj):
    assert Tensor.parse(literal).to_json() == obj


@pytest.mark.parametrize(("literal", "obj"), WRITTEN + ALSO_READ)
def test_read_forms(literal, obj):
    tensor = Tensor.parse(literal)
    assert Tensor.from_json(obj, tensor.type) == tensor


def test_hex_is_written_on_request():
    tensor = Tensor.parse("tensor<int8>(k{},x[2]):{a:[1,-1]}")
    assert tensor.to_json(hex=True) == {"blocks": {"a": "01FF"}}


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("(x[2])", '{"values":[1]}', "do not fit"),
        ("(x[2])", '{"values":[]}', "does not fit"),
        ("(x[2])", "[]", "do not fit"),
        ("(x[2])", "[1,true]", "True is not a number"),
        ("(x[2])", "[[1,2]]", "nest deeper"),
        ("(x[1])", '"0G"', "not a string of hex"),
        ("<int8>(x[1])", '"3F80"', "takes 2 hex digits, not 4"),
        ("(k{})", "[1]", "not a JSON form"),
        ("(k{})", '{"a":1,"a":2}', "'a' occurs twice"),
        ("(k{})", '{"\\ud800":1}', "must be Unicode text"),
        ("(k{})", '{"cells":[{"address":{"k":"a"}}]}', "'value' or 'values'"),
        ("(k{})", '{"a":', "invalid: Expecting value, at character 5"),
        ("(j{},k{})", '{"a":1}', "not a JSON form"),
        pytest.param("(x[1])", "[" * 10**6, "nests deeper", id="deep"),
    ],
)
def test_bad_json_is_refused(kind, text, message):
    with pytest.raises(ValueError, match=message):
        read_json_text(text, TensorType.parse("tensor" + kind))


_keys = st.sampled_from(["cells", "blocks", "values", "value", "address", "type", "k", "j", "x"])
_any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("0Fa", max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_keys, inner, max_size=2),
)


@settings(max_examples=300)
@given(_any_json, st.sampled_from(SAMPLES))
def test_any_json_is_read_or_is_a_bad_row(obj, sample):
    check_json(json.dumps(obj), sample.type)
