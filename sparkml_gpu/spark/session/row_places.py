"""Lets a transform's tasks read Parquet themselves, while Spark chooses the rows."""

import shutil
import sys
from pathlib import Path
from uuid import uuid4

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession

from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.spark.session import catalyst, classic
from sparkml_gpu.spark.session.parquet_plans import direct_scan
from sparkml_gpu.training.direct.lookups import PLACE_FIELDS, Lookup

_FEWEST_BYTES = 16 << 20  # of the files; below it, planning costs more than it saves
_MOST_FILES = 500  # `transform` opens each


def columns(frame: DataFrame) -> dict[str, Column]:
    """Each row's place, by new names, or `NotPlainError`."""
    if not classic.is_classic(frame) or not _tasks_are_like_the_driver(frame.sparkSession):
        raise NotPlainError("the driver cannot tell whether a task could read the files")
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
        return {f"{name}_{uuid4().hex}": metadata[name] for name in PLACE_FIELDS}
    except (Py4JError, PySparkException) as error:
        raise NotPlainError("the plan hides the places of its rows") from error


def lookup(rows: DataFrame, may_narrow: bool) -> Lookup:
    """What finds these columns by those places, or `NotPlainError`."""
    return Lookup.of(direct_scan(rows, may_narrow, _MOST_FILES))


def _tasks_are_like_the_driver(spark: SparkSession) -> bool:
    """With the same access to files, and the same PyArrow."""
    python = Path(shutil.which(spark.sparkContext.pythonExec) or "")
    return python.parent == Path(sys.executable).parent and classic.is_local(spark)
