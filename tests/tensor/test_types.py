import pytest

from sparkml_gpu.tensor import TensorType


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("tensor()", "tensor()"),
        (" tensor < double > ( y [ 3 ] , x { } ) ", "tensor(x{},y[3])"),
        (
            "tensor<int8>(x2{},x10[],a[2147483647],B{})",
            "tensor<int8>(B{},a[2147483647],x10[],x2{})",
        ),
    ],
)
def test_types_print_sorted_and_read_back(text, printed):
    kind = TensorType.parse(text)
    assert str(kind) == printed
    assert kind == TensorType.parse(printed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vector(x[2])", "not a tensor type"),
        ("tensor<int>(x[2])", "'int' must be one of double"),
        ("tensor(x)", "not a dimension"),
        ("tensor(x{},)", "not a dimension"),
        ("tensor(é{})", "not a dimension"),
        ("tensor(x[0])", "has size 0"),
        ("tensor(x[2147483648])", "has size 2147483648"),
        ("tensor(x{},x[2])", "'x' twice"),
        (
            f"tensor({','.join(f'd{n}[1]' for n in range(33))})",
            "33 dimensions, and the limit is 32",
        ),
    ],
)
def test_bad_types_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        TensorType.parse(text)


@pytest.mark.parametrize(
    ("one", "other", "assignable"),
    [
        ("(x[2])", "(x[])", True),
        ("(x[])", "(x[2])", False),
        ("(x[2])", "(x[3])", False),
        ("(x{})", "(x[])", False),
        ("(x{})", "(y{})", False),
        ("(x{})", "(x{},y{})", False),
        ("<float>(x{})", "(x{})", True),
        ("<int8>(x{})", "<float>(x{})", True),
        ("(x{})", "<float>(x{})", False),
        ("<bfloat16>(x{})", "<int8>(x{})", False),
    ],
)
def test_assignment(one, other, assignable):
    one, other = (TensorType.parse("tensor" + text) for text in (one, other))
    assert one.is_assignable_to(other) == assignable
