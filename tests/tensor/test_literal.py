import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkml_gpu.tensor import Tensor
from tests.tensor.checks import SAMPLES, check_literal

SQUARE = {(0, 0): 1, (0, 1): 2, (1, 0): 3, (1, 1): 4}
MIXED = {("a", 0): 1, ("a", 1): 2}


@pytest.mark.parametrize(
    ("literal", "kind", "cells"),
    [
        ("tensor(k{},x[2]):{{k:a,x:0}:1,{x:1,k:a}:2}", "tensor(k{},x[2])", MIXED),
        ("tensor(k{},x[2]):{{k:a,x:1}:2}", "tensor(k{},x[2])", {("a", 0): 0, ("a", 1): 2}),
        ("{{k:a,j:0}:1}", "tensor(j{},k{})", {("0", "a"): 1}),
        ("tensor(k{}):{}", "tensor(k{})", {}),
        ("tensor(x[1]):{ }", "tensor(x[1])", {(0,): 0}),
        ("tensor():{3.5}", "tensor()", {(): 3.5}),
        ("{{}:3.5}", "tensor()", {(): 3.5}),
        ("-.35E+1", "tensor()", {(): -3.5}),
        ("tensor(k{}):{-1:1,@a$:-Infinity}", "tensor(k{})", {("-1",): 1, ("@a$",): -math.inf}),
        ("""tensor(k{}):{'a,"}\\':1,"it's":2}""", "tensor(k{})", {('a,"}\\',): 1, ("it's",): 2}),
        (" tensor(x[2],y[2]) :\n[ [1 , 2], [3,4] ] ", "tensor(x[2],y[2])", SQUARE),
        ("tensor(x[2],y[2]):[1,2,3,4]", "tensor(x[2],y[2])", SQUARE),
        ("tensor(y[2],x[2]):[[1,3],[2,4]]", "tensor(x[2],y[2])", SQUARE),
        ("tensor(y[2],x[2]):[1,3,2,4]", "tensor(x[2],y[2])", SQUARE),
        ("tensor(x[],y[]):[[1,2],[3,4]]", "tensor(x[2],y[2])", SQUARE),
        ("tensor(x[]):{{x:1}:2}", "tensor(x[2])", {(0,): 0, (1,): 2}),
        ("tensor(x[2],k{}):{a:[1,2]}", "tensor(k{},x[2])", MIXED),
        ("tensor(k{},j{},x[1]):{a:{p:[1]}}", "tensor(j{},k{},x[1])", {("p", "a", 0): 1}),
        ("tensor(j{},k{}):{p:{a:1},q:{}}", "tensor(j{},k{})", {("p", "a"): 1}),
        ("tensor<int8>(x[3]):0B22FF", "tensor<int8>(x[3])", {(0,): 11, (1,): 34, (2,): -1}),
        ("tensor<bfloat16>(k{},x[2]):{a:3f804000}", "tensor<bfloat16>(k{},x[2])", MIXED),
    ],
)
def test_every_form(literal, kind, cells):
    tensor = Tensor.parse(literal)
    assert (str(tensor.type), tensor.cells) == (kind, cells)


def test_three_dimensions_nest_as_written():
    tensor = Tensor.parse("tensor(b[2],c[3],a[1]):[[[1],[2],[3]],[[4],[5],[6]]]")
    assert tensor.to_numpy().tolist() == [[[1, 2, 3], [4, 5, 6]]]


def test_a_given_type_serves_or_must_accept():
    wanted = Tensor.parse("tensor<float>(x[2]):[1,2]")
    assert Tensor.parse("[1,2]", wanted.type) == wanted
    assert Tensor.parse("tensor<int8>(x[2]):0102", wanted.type) == wanted
    with pytest.raises(ValueError, match="Type/instance mismatch"):
        Tensor.parse("tensor(x[2]):[1,2]", wanted.type)


@pytest.mark.parametrize(
    "literal",
    [
        "tensor():{3.5}",
        "tensor<float>(x[2],y[2]):[[0.1,-0.0],[NaN,1e+30]]",
        "tensor<int8>(k{},x[2]):{a:[1,-2]}",
        """tensor(k{}):{'':1.0,'-1':2.0,'a\n':Infinity,"it's":4.0,'é':5.0}""",
        "tensor(a[1],j{},k{}):{{a:0,j:p,k:q}:1.0}",
    ],
)
def test_printed_forms(literal):
    assert str(Tensor.parse(literal)) == literal


def test_a_float_whose_shortest_digits_round_twice_reads_back():
    tensor = Tensor.parse("tensor<float>(x[1]):15AE43FD")
    assert Tensor.parse(str(tensor)) == tensor


def test_a_label_with_both_quotes_has_no_literal():
    tensor = Tensor("tensor(k{})", {"'\"": 1})
    with pytest.raises(ValueError, match="both kinds of quote"):
        str(tensor)
    assert "tensor(k{})" in repr(tensor)


@pytest.mark.parametrize(
    ("literal", "message"),
    [
        ("", "Expected a number"),
        ("{a:1}", "a type before this short form"),
        ("tensor(x[2])", "Expected ':'"),
        ("tensor(x[2]):[1,2] 3", "Expected the end but found '3', at character 19"),
        ("tensor(x[2]):[1]", r"shape \(1,\) do not fit"),
        ("tensor(x[2]):[1,2,]", "Expected a number"),
        ("tensor(x[1]):[1_0]", "Expected ',' or ']'"),
        ("tensor(x[2],y[2]):[[1,2],[3]]", "differ in length"),
        ("tensor(x[2],y[1]):[1,[2]]", "not a number"),
        ("tensor(x[2]):{{x:2}:1}", r"'2' is not an index of x\[2\]"),
        ("tensor(x[2]):{{x:0}:1,{x:00}:2}", "occurs twice"),
        ("tensor(k{},x[1]):{a:[1],'a':[2]}", "occurs twice"),
        ("tensor(k{},x[]):{a:[1],b:[1,2]}", "do not fit"),
        ("tensor(x[]):{}", "needs a size"),
        ("{{k:a,k:b}:1}", "names 'k' twice"),
        ("{{k:a}:1,{j:a}:1}", "must name exactly"),
        ("tensor(k{}):{'a:1}", "Expected a label"),
        ("tensor(k{}):{'\ud800':1}", "must be Unicode text"),
        ("tensor(x[1]):12", "takes 16 hex digits, not 2"),
        ("tensor(x[2000000000]):{}", "the limit is 67108864"),
        ("tensor(x[]):{{x:2000000000}:1}", "the limit is 67108864"),
        ("tensor(k{},x[40000000]):{{k:a,x:0}:1,{k:b,x:0}:1}", "the limit is 67108864"),
        pytest.param("tensor(x[1],y[1]):" + "[" * 10**6, "Expected a number", id="deep lists"),
        pytest.param("tensor(k{}):" + "{a:" * 10**6, "Expected a number", id="deep maps"),
        pytest.param("tensor(x[" + " " * 10**6 + "):1", "not a dimension", id="long space"),
    ],
)
def test_bad_literals_are_refused(literal, message):
    with pytest.raises(ValueError, match=message):
        Tensor.parse(literal)


@settings(max_examples=400)
@given(
    st.sampled_from(SAMPLES),
    st.integers(0, 199),
    st.integers(0, 3),
    st.text("{}[]():,'\" -.e09xké", max_size=3),
)
def test_mutated_literals_parse_or_are_a_value_error(tensor, at, removed, inserted):
    text = str(tensor)
    at %= len(text)
    check_literal(text[:at] + inserted + text[at + removed :], tensor.type)
