"""What the Spark benchmarks share: a session, the standard tables, and timing side by side."""

import math
import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import workloads


@contextmanager
def local_spark(cores=2, **settings):
    """A session, and a folder for its tables."""
    from pyspark.sql import SparkSession

    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    common = {
        "spark.driver.memory": "8g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    builder = SparkSession.builder.master(f"local[{cores}]").config(map=common | settings)
    with tempfile.TemporaryDirectory() as folder, builder.getOrCreate() as spark:
        spark.sparkContext.setLogLevel("ERROR")
        yield spark, Path(folder)


def write_standard(folder, n_rows, seed, n_files=4):
    """The standard workload, as Parquet files in a new folder."""
    x, labels = workloads.standard(n_rows, seed)
    names = [f"x{i}" for i in range(x.shape[1])]
    table = pa.table([*np.ascontiguousarray(x.T), labels], [*names, "label"])
    folder = folder / f"standard-{n_rows}-{seed}"
    folder.mkdir()
    for part in range(n_files):
        rows = table[part * n_rows // n_files : (part + 1) * n_rows // n_files]
        pq.write_table(rows, folder / f"{part}.parquet")
    return folder


def assembled(spark, path):
    from pyspark.ml.feature import VectorAssembler

    table = spark.read.parquet(str(path))
    assembler = VectorAssembler(inputCols=table.columns[:-1], outputCol="features")
    return assembler.transform(table).select("features", "label")


def standard_frame(spark, folder, n_rows, seed):
    """The standard workload, assembled into a cached vector column."""
    frame = assembled(spark, write_standard(folder, n_rows, seed)).cache()
    frame.count()
    return frame


def few_rows(frame, n_rows=2000):
    """To warm up with. Their size is hidden, or the driver would take them and start no worker."""
    from sparkml_gpu.spark.session.classic import planned

    return planned(frame.limit(n_rows).repartition(2).localCheckpoint())


class Timed(NamedTuple):
    seconds: float
    result: object


def timed(action):
    """An action that has work around what counts can time itself, and return a `Timed`."""
    started = time.perf_counter()
    result = action()
    return result if isinstance(result, Timed) else Timed(time.perf_counter() - started, result)


def phases(worker):
    return ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in worker.seconds.items())


def alternating(actions, repeats, long_seconds=math.inf):
    """The median seconds and the last result of each action, taken in turns.

    If one takes `long_seconds`, each is run once.
    """
    runs = []
    while len(runs) < repeats and all(
        each < long_seconds for run in runs for each, _ in run.values()
    ):
        runs.append({name: timed(action) for name, action in actions.items()})
    seconds = {name: statistics.median(run[name][0] for run in runs) for name in actions}
    return seconds, {name: result for name, (_, result) in runs[-1].items()}


def score_all(model, frame):
    """Computes every output column, and keeps none."""
    model.transform(frame).drop(*frame.columns).write.format("noop").mode("overwrite").save()


def auc(model, frame):
    from pyspark.ml.evaluation import BinaryClassificationEvaluator

    return BinaryClassificationEvaluator(numBins=0).evaluate(model.transform(frame))
