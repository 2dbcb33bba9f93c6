"""Gets at the columns from which a `VectorAssembler` makes a vector, so that none is built."""

from typing import Any, NamedTuple
from uuid import uuid4

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.spark.session import catalyst, classic

_CELLS = f"cells_{uuid4().hex}"


class Cells(NamedTuple):
    frame: DataFrame  # with one more column
    name: str  # of that column, which has the cells of each vector as an array
    dense_from: int
    are_floats: bool


def find_cells(frame: DataFrame, vector: str, may_narrow: bool) -> Cells | None:
    """None unless only choices of columns and filters, and no cache, follow the assembler.

    With `may_narrow`, cells from float columns stay floats.
    """
    if not classic.is_classic(frame) or frame.is_cached or frame.isStreaming:
        return None
    try:
        return _Rewriting(frame).cells(frame.columns.index(vector), may_narrow)
    except (NotPlainError, Py4JError, PySparkException):
        return None


class _Rewriting:
    def __init__(self, frame: DataFrame) -> None:
        self._frame = frame
        context: Any = frame.sparkSession.sparkContext
        self._jvm = context._jvm
        self._none = self._jvm.scala.Option.empty()

    def cells(self, place: int, may_narrow: bool) -> Cells | None:
        node, above = self._frame._jdf.queryExecution().analyzed(), []
        wanted = node.output().apply(place)
        while True:
            kind = catalyst.class_of(node).removeprefix(catalyst.LOGICAL)
            if kind not in catalyst.ROW_BY_ROW:
                return None
            above.append((node, kind))
            if kind == "Project":
                outputs = list(map(catalyst.attribute_key, catalyst.texts(node.output())))
                place = outputs.index(catalyst.attribute_key(wanted.toString()))
                wanted = node.projectList().apply(place)
                if catalyst.short_name(wanted) == "Alias":
                    wanted = wanted.child()
                if catalyst.short_name(wanted) != "AttributeReference":
                    break
            node = node.child()
        if not (assembler := catalyst.as_assembler(wanted)) or self._meets_a_cache(above):
            return None
        fields = catalyst.as_json(wanted.children().apply(0).dataType())["fields"]
        if any(field["type"] != "double" for field in fields):  # a vector
            return None
        floats = _floats(wanted, assembler) if may_narrow else None
        cells = self._named(self._cells(wanted, assembler, floats), _CELLS)
        frame = classic.of_plan(self._frame, self._with_column(above, cells))
        return Cells(frame, _CELLS, assembler.dense_from, floats is not None)

    def _meets_a_cache(self, nodes: list[tuple[Any, str]]) -> bool:
        # Of a copy, since a frame looks for caches only once.
        cached = classic.of_plan(self._frame, nodes[0][0])._jdf.queryExecution().withCachedData()
        for _, kind in nodes:
            if catalyst.class_of(cached) != catalyst.LOGICAL + kind:
                return True
            cached = cached.child()
        return False

    def _cells(self, function: Any, assembler: catalyst.Assembler, floats: Any) -> Any:
        values = assembler.cells if floats is None else floats
        cells = self._new("CreateArray", values, False)
        if assembler.keeps_invalid:
            return cells
        # The assembler itself still gets any row with a null or NaN, and raises its own error.
        is_valid = self._new("AtLeastNNonNulls", values.size(), values)
        failing = self._new("GetStructField", self._new("UnwrapUDT", function), 3, self._none)
        if floats is not None:
            failing = self._new("Cast", failing, cells.dataType(), self._none)
        return self._new("If", is_valid, cells, failing)

    def _named(self, value: Any, name: str) -> Any:
        ids = getattr(self._jvm, catalyst.EXPRESSIONS + "NamedExpression")
        nothing = self._jvm.PythonUtils.toSeq([])
        return self._new("Alias", value, name, ids.newExprId(), nothing, self._none, nothing)

    def _with_column(self, nodes: list[tuple[Any, str]], column: Any) -> Any:
        """The last of `nodes` computes it, and the others hand it up."""
        plan = nodes[-1][0].child()
        for node, kind in reversed(nodes):
            if kind == "Project":
                columns = self._jvm.java.util.ArrayList(
                    self._jvm.scala.collection.JavaConverters.seqAsJavaList(node.projectList())
                )
                columns.add(column)
                plan = node.copy(self._jvm.PythonUtils.toSeq(columns), plan)
                plan.copyTagsFrom(node)
                column = column.toAttribute()
            else:
                plan = node.withNewChildren(self._jvm.PythonUtils.toSeq([plan]))
        return plan

    def _new(self, name: str, *arguments: Any) -> Any:
        return getattr(self._jvm, catalyst.EXPRESSIONS + name)(*arguments)


def _floats(function: Any, assembler: catalyst.Assembler) -> Any:
    """The assembler's columns before their casts, if they are distinct and all floats."""
    columns = function.references().iterator().toList()
    casts = [f"cast({text} as double)" for text in catalyst.texts(columns)]
    if casts != catalyst.texts(assembler.cells):
        return None
    fields = catalyst.as_json(catalyst.schema_of(columns))["fields"]
    return columns if all(field["type"] == "float" for field in fields) else None
