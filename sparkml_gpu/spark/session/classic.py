"""What we ask of classic Spark's JVM, where Python has no public call for it."""

import math
from typing import Any

import pyspark
from pyspark.sql import DataFrame, SparkSession

from sparkml_gpu.spark.session.shipping import is_connect


def is_spark_3() -> bool:
    return pyspark.__version__.startswith("3.")


def is_classic(frame: DataFrame) -> bool:
    return not is_connect(frame.sparkSession)


def estimated_bytes(frame: DataFrame) -> int:
    return int(str(frame._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()))


def has_small_inputs(frame: DataFrame, most_bytes: int) -> bool:
    """By its files, caches and tables. Spark's estimate of a result counts a vector as 17 bytes."""
    leaves = frame._jdf.queryExecution().optimizedPlan().collectLeaves().iterator()
    while most_bytes >= 0 and leaves.hasNext():
        most_bytes -= int(str(leaves.next().stats().sizeInBytes()))
    return most_bytes >= 0


def count_partitions(frame: DataFrame) -> int:
    """This runs any shuffles in the plan. `planned` keeps them from running again."""
    return int(frame._jdf.queryExecution().toRdd().getNumPartitions())


def planned(frame: DataFrame) -> DataFrame:
    """The same rows with their plan fixed, and its shuffles run."""
    spark = frame.sparkSession
    rows = frame._jdf.queryExecution().toRdd()
    fixed = spark._jsparkSession.internalCreateDataFrame(rows, frame._jdf.schema(), False)
    return DataFrame(fixed, spark)


def count_slots(spark: SparkSession) -> int:
    """How many tasks can run at once, by cores and by GPUs."""
    context = spark.sparkContext._jsc.sc()
    profile = context.resourceProfileManager().resourceProfileFromId(0)
    return int(context.maxNumConcurrentTasks(profile))


def count_dynamic_slots(spark: SparkSession) -> int:
    """How many slots dynamic allocation may grow to; 0 where it is off."""
    context = spark.sparkContext._jsc.sc()
    settings = context.conf()
    if context.isLocal() or not settings.getBoolean("spark.dynamicAllocation.enabled", False):
        return 0
    each = context.resourceProfileManager().resourceProfileFromId(0).maxTasksPerExecutor(settings)
    return int(each * settings.getInt("spark.dynamicAllocation.maxExecutors", 2**31 - 1))


def count_task_cores(spark: SparkSession) -> int:
    return math.ceil(float(spark.sparkContext._jsc.sc().conf().get("spark.task.cpus", "1")))


def count_reading_cores(spark: SparkSession, n_tasks: int) -> int:
    """For each of so many tasks: its own cores, and its share of those that can run no task.

    Cores can run none where each task needs a GPU. On a local master all idle ones count.
    """
    context = spark.sparkContext._jsc.sc()
    settings = context.conf()
    own = count_task_cores(spark)
    if context.isLocal():
        return max(own, own * count_slots(spark) // n_tasks)
    if not (gpus := settings.getInt("spark.executor.resource.gpu.amount", 0)):
        return own
    slots = context.resourceProfileManager().resourceProfileFromId(0).maxTasksPerExecutor(settings)
    on_each = math.ceil(n_tasks * slots / max(1, count_slots(spark)))
    cores = settings.getInt("spark.executor.cores", own)
    return max(own, int(cores // min(slots, max(gpus, on_each))))


def of_plan(like: DataFrame, plan: Any, session: Any = None) -> DataFrame:
    """A logical plan as a frame of the same session, or of a copy of it in the JVM."""
    spark = like.sparkSession
    dataset = getattr(spark._jvm, like._jdf.getClass().getName())  # Spark 4 moved the class
    return DataFrame(dataset.ofRows(session or like._jdf.sparkSession(), plan), spark)


def is_local(spark: SparkSession) -> bool:
    return bool(spark.sparkContext._jsc.sc().isLocal())


def scratch_folder(spark: SparkSession) -> str:
    """The driver's own, in `spark.local.dir`. It goes when Spark does."""
    context: Any = spark.sparkContext
    return str(context._temp_dir)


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
