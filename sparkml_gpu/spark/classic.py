"""What we ask of classic Spark's JVM, where Python has no public call for it."""

from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkml_gpu.errors import InputError

_UNKNOWN_BYTES = 2**50  # for an unknown size Spark starts from Long.MaxValue, and scales it


def is_classic(frame: DataFrame) -> bool:
    return ".connect." not in type(frame).__module__


def estimated_bytes(frame: DataFrame) -> int | None:
    if not is_classic(frame):
        raise InputError("Tree estimators need classic Spark to fit; this is Spark Connect.")
    size = int(str(frame._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()))
    return size if size < _UNKNOWN_BYTES else None


def planned(frame: DataFrame) -> tuple[DataFrame, int]:
    """The same rows with their plan fixed, and its number of partitions.

    Counting partitions runs any shuffles in the plan. Going on from that very plan keeps them
    from running again, so the input is still evaluated once.
    """
    spark = frame.sparkSession
    rows = frame._jdf.queryExecution().toRdd()
    fixed = spark._jsparkSession.internalCreateDataFrame(rows, frame._jdf.schema(), False)
    return DataFrame(fixed, spark), int(rows.getNumPartitions())


def count_slots(spark: SparkSession) -> int:
    """How many tasks can run at once, by cores and by GPUs."""
    context = spark.sparkContext._jsc.sc()
    profile = context.resourceProfileManager().resourceProfileFromId(0)
    return int(context.maxNumConcurrentTasks(profile))


def is_local(spark: SparkSession) -> bool:
    return bool(spark.sparkContext._jsc.sc().isLocal())


def driver_hosts(spark: SparkSession) -> tuple[str, str]:
    """The name by which executors reach the driver, and the address that it binds."""
    settings = spark.sparkContext._jsc.sc().conf()
    host = settings.get("spark.driver.host")
    return host.strip("[]"), settings.get("spark.driver.bindAddress", host).strip("[]")


def new_summary(name: str, predictions: DataFrame, columns: list[str], training: bool) -> Any:
    """The JVM object behind one of `pyspark.ml.classification`'s summaries."""
    context: Any = predictions.sparkSession.sparkContext
    objective_history = [context._gateway.new_array(context._jvm.double, 1)] * training
    kind = getattr(context._jvm.org.apache.spark.ml.classification, f"{name}Impl")
    return kind(predictions._jdf, *columns, *objective_history)
