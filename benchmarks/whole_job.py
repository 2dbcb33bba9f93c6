"""A whole job in a new process with an empty home, beside xgboost.spark.

It starts Spark, reads the standard workload from Parquet, assembles it, fits and scores. The
floor is what Spark takes for that job with no fit and no model, adding up each row's features.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import sparkml_gpu
from benchmarks.harness import alternating, write_standard

JOB = """
import sys, time
started = time.perf_counter()
def lap(name):
    global started
    print(f"{{name}} {{time.perf_counter() - started:.1f}}", end=" ")
    started = time.perf_counter()

from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession
{estimator}
lap("import")
settings = {{"spark.driver.memory": "8g", "spark.ui.enabled": "false"}}
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
table = spark.read.parquet(sys.argv[1])
assembler = VectorAssembler(inputCols=table.columns[:-1], outputCol="features")
frame = assembler.transform(table).select("features", "label")
lap("Spark")
model = make().fit(frame)
lap("fit")
for name, own in getattr(model, "secondsByPhase", {{}}).items():
    print(f"({{name}} {{own:.1f}})", end=" ")
"""
SCORING = """
model.transform(frame).drop(*frame.columns).write.format("noop").mode("overwrite").save()
lap("score")
"""
ESTIMATORS = {
    "ours": """
from sparkml_gpu.classification import BoostedTreesClassifier
make = lambda: BoostedTreesClassifier(numWorkers=2, device="cpu")
""",
    "xgboost.spark": """
from xgboost.spark import SparkXGBClassifier
make = lambda: SparkXGBClassifier(num_workers=2, n_estimators=100, max_depth=6, learning_rate=0.1)
""",
    "floor": """
class make:
    def fit(self, frame):
        return self
    def transform(self, frame):
        return table.selectExpr("+".join(table.columns[:-1]))
""",
}


def run(program, table):
    with tempfile.TemporaryDirectory() as home:
        variables = {"HOME": home, "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
        command = [sys.executable, "-c", program, table]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.splitlines()[-1]


def compare(table, repeats, scores=True):
    compileall.compile_dir(sparkml_gpu.__path__[0], quiet=1)  # as pip has, for the rival
    programs = {
        name: JOB.format(estimator=own) + SCORING * scores for name, own in ESTIMATORS.items()
    }
    seconds, laps = alternating(
        {name: partial(run, own, table) for name, own in programs.items()}, repeats
    )
    for name, own in seconds.items():
        print(f"{name:14} {own:6.1f} s {own / seconds['ours']:5.2f}x  {laps[name]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(write_standard(Path(folder), options.rows, seed=0), options.repeats)


if __name__ == "__main__":
    main()
