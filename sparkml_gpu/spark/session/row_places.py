"""Lets a transform on a local master read Parquet itself, while Spark chooses the rows."""

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame

from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.spark.session import catalyst, classic
from sparkml_gpu.spark.session.parquet_plans import direct_scan
from sparkml_gpu.training.direct.lookups import Lookup

_FEWEST_BYTES = 16 << 20  # of the files; below it, planning costs more than it saves
_MOST_FILES = 500  # `transform` opens each


def columns(frame: DataFrame) -> list[Column]:
    """Each row's place, or `NotPlainError`."""
    if not classic.is_classic(frame) or not classic.is_local(frame.sparkSession):
        raise NotPlainError("the tasks are not in the driver's JVM")
    try:
        plan = node = frame._jdf.queryExecution().analyzed()
        while catalyst.class_of(node).removeprefix(catalyst.LOGICAL) in catalyst.ROW_BY_ROW:
            node = node.child()
        is_scan = catalyst.short_name(node) == "LogicalRelation"
        if not is_scan or node.relation().sizeInBytes() < _FEWEST_BYTES:
            raise NotPlainError("the rows do not come in their order from large files")
        if not plan.subqueriesAll().isEmpty():  # which may become a join
            raise NotPlainError("the plan has a subquery")
        metadata = Column(frame._jdf.metadataColumn("_metadata"))
        return [metadata[name] for name in ("file_path", "file_size", "row_index")]
    except (Py4JError, PySparkException) as error:
        raise NotPlainError("the plan hides the places of its rows") from error


def lookup(rows: DataFrame, may_narrow: bool) -> Lookup:
    """What finds these columns by those places, or `NotPlainError`."""
    return Lookup.of(direct_scan(rows, may_narrow, _MOST_FILES))
