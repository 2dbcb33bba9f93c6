"""Fills the cache of CPU kernels, by running the stages on each usual form of input."""

import os
import sys

import numpy as np
from pyspark.ml import Estimator
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession, functions

from sparkml_gpu import classification, feature, regression, stat
from sparkml_gpu.neighbors import NearestNeighbors

MATRICES = ("dense", "sparse", "floats")


def table(spark):
    rng = np.random.default_rng(0)
    rows = [
        (i, Vectors.dense(x), Vectors.sparse(50, {i % 50: x[0]}), x[0], f"k{i % 3}", i % 3)
        for i, x in enumerate(rng.standard_normal((2000, 4)).tolist())
    ]
    frame = spark.createDataFrame(rows, ["id", "dense", "sparse", "number", "text", "three"])
    floats = functions.array("number", "id").cast("array<float>")
    return frame.withColumns({"floats": floats, "label": frame.id % 2}).cache()


def stages():
    inputs = [{"featuresCol": name} for name in MATRICES] + [{"featuresCols": ["number", "text"]}]
    for columns in inputs:
        shared = {**columns, "device": "cpu", "numWorkers": 2, "contributionsCol": "why"}
        yield classification.BoostedTreesClassifier(maxIter=2, **shared)
        yield classification.BoostedTreesClassifier(maxIter=2, labelCol="three", **shared)
        yield classification.RandomForestClassifier(numTrees=2, maxDepth=12, **shared)
        yield regression.BoostedTreesRegressor(maxIter=2, subsamplingRate=0.5, **shared)
        yield regression.GBTRegressor(maxIter=2, **shared)
    for name in MATRICES:
        shared = {"inputCol": name, "outputCol": "out", "device": "cpu"}
        yield from (feature.StandardScaler(**shared), feature.Normalizer(**shared))
        yield from (feature.PCA(k=2, **shared), NearestNeighbors(**shared))


def main():
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    with builder.getOrCreate() as spark:
        rows = table(spark)
        stat.quantiles(rows, "dense", 0.5, device="cpu")
        for stage in stages():
            model = stage.fit(rows) if isinstance(stage, Estimator) else stage
            model.transform(rows).write.format("noop").mode("append").save()


if __name__ == "__main__":
    main()
