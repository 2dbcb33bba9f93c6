"""Bounds the bytes of an Arrow batch by the width of its rows.

Spark 3.5 counts only rows. That count is a setting of the session, so wide rows are sent from a
copy of the session. Later ones add up the bytes after each row, which narrow rows can do without.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from pyspark.sql import DataFrame

from sparkml_gpu.spark.session import catalyst, classic

_ROW_LIMIT = "spark.sql.execution.arrow.maxRecordsPerBatch"
_BYTE_LIMIT = "spark.sql.execution.arrow.maxBytesPerBatch"
_DEFAULT_BYTE_LIMIT, _NO_LIMIT = 64 << 20, 2**31 - 1
_ENTRY_BYTES = 12  # of a sparse vector
_BATCH_BYTES = 256 << 20
_SPARSE_WIDTH = 1 << 18  # from here on, a width tells nothing of a row's bytes
_ROWS_OF_UNKNOWN_SIZE = 1000
_LAZY_BATCH_BYTES = 1 << 30  # a bound costs a lazy result its pushed filters, so it starts later


def bounded(frame: DataFrame, width: int = 0) -> DataFrame:
    """For an action of ours on rows of `width` numbers; 0 if that is unknown."""
    is_known = 0 < width < _SPARSE_WIDTH
    rows = _BATCH_BYTES // (8 * width) if is_known else _ROWS_OF_UNKNOWN_SIZE
    if not _counts_only_rows(frame) or rows >= _row_limit(frame):
        return frame
    session = frame._jdf.sparkSession().cloneSession()
    session.conf().set(_ROW_LIMIT, str(rows))
    return classic.of_plan(frame, frame._jdf.queryExecution().analyzed(), session)


def apply_bounded(
    step: Callable[[DataFrame], DataFrame], frame: DataFrame, width: int
) -> DataFrame:
    """`step(frame)`, for the user's own actions."""
    width = width or declared_width(frame)
    if not _counts_only_rows(frame) or not 0 < width < _SPARSE_WIDTH:
        return step(frame)
    if 8 * width * _row_limit(frame) <= _LAZY_BATCH_BYTES:
        return step(frame)
    result = step(bounded(frame, width))._jdf
    plans = getattr(getattr(_sql_package(frame).execution, "LogicalRDD$"), "MODULE$")
    fixed = plans.fromDataset(result.queryExecution().toRdd(), result, False)
    return classic.of_plan(frame, fixed)


@contextmanager
def byte_limit(frame: DataFrame, n_bytes: int) -> Iterator[None]:
    """For this thread's jobs only. Spark puts a session's own setting before it."""
    if not classic.is_classic(frame):
        yield
        return
    context = frame.sparkSession.sparkContext
    before: Any = context.getLocalProperty(_BYTE_LIMIT)
    context.setLocalProperty(_BYTE_LIMIT, before or str(n_bytes))
    try:
        yield
    finally:
        context.setLocalProperty(_BYTE_LIMIT, before)


def uncounted_bytes(frame: DataFrame, width: int) -> AbstractContextManager[None]:
    """For an action on rows of `width` numbers. Counting is half of Spark's time to send few."""
    return byte_limit(frame, _NO_LIMIT) if _needs_no_byte_limit(frame, width) else nullcontext()


def _needs_no_byte_limit(frame: DataFrame, width: int) -> bool:
    """Text may be of any size, and so may the rows of a caller's UDF in the same job."""
    if classic.is_spark_3() or not classic.is_classic(frame):
        return False
    if not 0 < _ENTRY_BYTES * width * _row_limit(frame) <= _DEFAULT_BYTE_LIMIT:
        return False
    if "string" in frame.schema.simpleString():
        return False
    plan = frame._jdf.queryExecution().analyzed()
    if plan.containsPattern(_sql_package(frame).catalyst.trees.TreePattern.PYTHON_UDF()):
        return False
    return all(  # an RDD may hide one
        catalyst.short_name(leaf) != "LogicalRDD" or leaf.rdd().isCheckpointed()
        for leaf in catalyst.items(plan.collectLeaves())
    )


def declared_width(frame: DataFrame) -> int:
    """Of the widest vector column that has its size in its metadata."""
    sizes = (field.metadata.get("ml_attr", {}).get("num_attrs", 0) for field in frame.schema)
    return int(max(sizes, default=0))


def _counts_only_rows(frame: DataFrame) -> bool:
    return classic.is_spark_3() and classic.is_classic(frame) and not frame.isStreaming


def _row_limit(frame: DataFrame) -> int:
    limit = int(frame.sparkSession.conf.get(_ROW_LIMIT) or 0)
    return limit if limit > 0 else 2**31


def _sql_package(frame: DataFrame) -> Any:
    jvm: Any = frame.sparkSession.sparkContext._jvm
    return jvm.org.apache.spark.sql
