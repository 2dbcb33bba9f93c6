"""A job that stands for work in a local master's driver: it has slots, and can be cancelled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from pyspark.sql import SparkSession

from sparkml_gpu.spark.session import jvm_classes

_CLASS = "Slot"


def can_be_held(spark: SparkSession) -> bool:
    return jvm_classes.provide(spark, _CLASS)


@contextmanager
def held(spark: SparkSession, count: int) -> Iterator[Callable[[], None]]:
    """Gives a call that raises Spark's error once the job has been cancelled, as the end does."""
    context: Any = spark.sparkContext
    slot = jvm_classes.new(_CLASS, f"sparkml_gpu.slots.{uuid4().hex}")
    try:
        job = context._jsc.parallelize([0] * count, count).foreachAsync(slot)

        def require_wanted() -> None:
            if job.isDone():
                job.get()

        yield require_wanted
    finally:
        slot.release()
    job.get()
