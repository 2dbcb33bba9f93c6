"""Looks at the nodes of classic Spark's plans, with few calls to the JVM."""

import bisect
import functools
import json
import re
from typing import Any, NamedTuple

import pyspark

from sparkml_gpu.errors import NotPlainError

EXPRESSIONS = "org.apache.spark.sql.catalyst.expressions."
LOGICAL = "org.apache.spark.sql.catalyst.plans.logical."
ROW_BY_ROW = "Project", "Filter", "SubqueryAlias"  # logical steps that keep the order of rows
_ASSEMBLER = "org.apache.spark.ml.feature.VectorAssembler$$Lambda"
_ATTRIBUTE = re.compile(r"(?P<name>.*)#(?P<id>\d+)L?", re.DOTALL)


class Assembler(NamedTuple):
    cells: Any  # a sequence of expressions
    keeps_invalid: bool
    dense_from: int  # non-zero values in a row


def class_of(node: Any) -> str:
    return str(node.getClass().getName())


def short_name(node: Any) -> str:
    return class_of(node).rpartition(".")[2]


def items(sequence: Any) -> list[Any]:
    return [sequence.apply(at) for at in range(sequence.size())]


def texts(sequence: Any) -> list[str]:
    """How each item prints, in one call."""
    size = sequence.size()
    found: list[str] = sequence.mkString("\0").split("\0") if size else []
    if len(found) != size:
        raise NotPlainError("a name in the plan has a zero byte")
    return found


def attribute_key(text: str) -> tuple[str, str] | None:
    """The name and the id of an attribute that prints so. A reference may change the case."""
    found = _ATTRIBUTE.fullmatch(text)
    return (found["name"].lower(), found["id"]) if found else None


def as_json(data_type: Any) -> Any:
    return json.loads(data_type.json())


def schema_of(attributes: Any) -> Any:
    gateway: Any = pyspark.SparkContext._gateway
    return gateway.jvm.org.apache.spark.sql.catalyst.types.DataTypeUtils.fromAttributes(attributes)


def as_assembler(expression: Any) -> Assembler | None:
    """If it is the function that `VectorAssembler.transform` puts in a plan."""
    if class_of(expression) != EXPRESSIONS + "ScalaUDF":
        return None
    function = expression.function()
    if not class_of(function).startswith(_ASSEMBLER):
        return None
    # The plan does not show handleInvalid. The function holds it, beside the inputs' lengths.
    held = {each.getType().getName(): each for each in function.getClass().getDeclaredFields()}
    row = expression.children().apply(0)
    if set(held) != {"[I", "boolean"} or class_of(row) != EXPRESSIONS + "CreateNamedStruct":
        return None
    held["boolean"].setAccessible(True)
    cells, keeps_invalid = row.valExprs(), bool(held["boolean"].getBoolean(function))
    return Assembler(cells, keeps_invalid, _dense_from(cells.size()))


@functools.cache
def _dense_from(width: int) -> int:
    """MLlib takes the form of fewer bytes, which its releases count in different ways."""
    gateway: Any = pyspark.SparkContext._gateway
    vectors = getattr(gateway.jvm, "org.apache.spark.ml.linalg.Vectors")
    fill = getattr(gateway.jvm, "java.util.Arrays").fill

    def is_dense(n_nonzero: int) -> bool:
        fill(values := gateway.new_array(gateway.jvm.double, width), 0, n_nonzero, 1.0)
        return short_name(vectors.dense(values).compressed()) == "DenseVector"

    return bisect.bisect_left(range(width), True, key=is_dense)
