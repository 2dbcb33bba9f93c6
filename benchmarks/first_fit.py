"""A new process's first fit and transform of a small cached frame, beside MLlib's.

The time includes the stage's import, and leaves out the start of Spark and the caching.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.every_stage import STAGES, shown
from benchmarks.harness import Timed, alternating, write_standard
from benchmarks.whole_job import run

NAMES = "RobustScaler", "PCA", "LinearRegression", "DecisionTreeClassifier"
JOB = """
import sys, time
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
table = spark.read.parquet(sys.argv[1])
assembler = VectorAssembler(inputCols=table.columns[:-1], outputCol="features")
frame = assembler.transform(table).select("features", "label").cache()
frame.count()

started = time.perf_counter()
from {package}.{module} import {name}
model = {name}(**{params}).fit(frame)
model.transform(frame).drop(*frame.columns).write.format("noop").mode("overwrite").save()
print(time.perf_counter() - started)
"""


def in_new_process(package, name, table):
    module, params = STAGES[name]
    program = JOB.format(package=package, module=module, name=name, params=params)
    return Timed(float(run(program, table)), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=set(STAGES) - {"Normalizer"}, default=NAMES)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{'':24}ours, MLlib, s")
    with tempfile.TemporaryDirectory() as folder:
        table = write_standard(Path(folder), options.rows, seed=0)
        for name in options.stages:
            sides = {
                package: partial(in_new_process, package, name, table)
                for package in ("sparkml_gpu", "pyspark.ml")
            }
            print(f"{name:24}{shown(alternating(sides, options.repeats)[0])}", flush=True)


if __name__ == "__main__":
    main()
