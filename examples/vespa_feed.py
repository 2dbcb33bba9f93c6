"""Trains on logged Vespa tensors, then writes scores and embeddings as a Vespa feed.

    python examples/vespa_feed.py build/feed

The folder gets files of JSON Lines, one put a line, for documents with these fields:

    field score type double
    field embedding type tensor<bfloat16>(x[8])
"""

import sys

import numpy as np
from pyspark.ml import Pipeline
from pyspark.sql import SparkSession, functions

from sparkml_gpu.feature import TensorDecoder, TensorEncoder
from sparkml_gpu.regression import BoostedTreesRegressor
from sparkml_gpu.tensor import Tensor, encode

LOGGED_TYPE = "tensor<float>(x[8])"


def made_up_log(spark, n_rows=2000):
    """Stands in for a log of documents' embeddings, in the binary form, and their ratings."""
    embeddings = np.random.default_rng(0).standard_normal((n_rows, 8))
    rows = [
        (f"doc{number}", encode(Tensor.from_numpy(x, LOGGED_TYPE)), float(3 + x[0] - abs(x[1])))
        for number, x in enumerate(embeddings)
    ]
    return spark.createDataFrame(rows, "id string, logged binary, rating double")


def write_feed(log, folder):
    stages = [
        TensorDecoder(inputCol="logged", outputCol="features", tensorType=LOGGED_TYPE),
        BoostedTreesRegressor(labelCol="rating", predictionCol="score"),
        TensorEncoder(
            inputCol="features",
            outputCol="embedding",
            tensorType="tensor<bfloat16>(x[8])",
            format="json",
            useHex=True,
        ),
    ]
    scored = Pipeline(stages=stages).fit(log).transform(log)
    # Spark's JSON writer escapes the id; the tensor goes in as an object, not as a string.
    embedding = functions.from_json("embedding", "values string").alias("embedding")
    scored.select(
        functions.concat(functions.lit("id:shop:item::"), "id").alias("put"),
        functions.struct("score", embedding).alias("fields"),
    ).write.json(folder)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with SparkSession.builder.getOrCreate() as session:
        write_feed(made_up_log(session), sys.argv[1])
    print(f"Wrote the feed to {sys.argv[1]}")
