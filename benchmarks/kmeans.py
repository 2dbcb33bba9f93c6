"""`KMeans` beside MLlib's: a warm fit and its scoring or, on real tables, the cost over seeds."""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.ml import clustering as stock
from pyspark.ml.feature import VectorAssembler

from benchmarks.harness import alternating, few_rows, local_spark, score_all, standard_frame
from sparkml_gpu.clustering import KMeans

SEEDS = range(5)
MOST_EXCESS = 0.01  # of our median cost over MLlib's
MOST_ROWS = 20_000  # MLlib's fits take nearly all the time
MANY_PARTITIONS = 200  # Spark's default after a shuffle
# A table's name: its label, which is left out, and the Params.
CASES = {
    "letter": ("letter", {"k": 26}),
    "wine_quality_white": ("quality", {"k": 8}),
    "covertype": ("cover_type", {"k": 50}),
    "diamonds": ("price", {"k": 20, "weightCol": "price"}),
    "mnist_sample": ("label", {"k": 10, "distanceMeasure": "cosine"}),
    "higgs_sample": ("label", {"k": 20, "initMode": "random"}),
}


def compare_speed(spark, folder, n_rows, k):
    frame = standard_frame(spark, folder, n_rows, seed=0)
    few = few_rows(frame)
    seconds, models = {}, {}
    for side, estimator in {"ours": KMeans(k=k, device="cpu"), "MLlib": stock.KMeans(k=k)}.items():
        estimator.setSeed(0).fit(few)
        found = alternating({side: partial(estimator.fit, frame)}, 3, long_seconds=20)
        seconds, models = seconds | found[0], models | found[1]
    print(f"{n_rows:,} x 28, k={k}")
    for side, model in models.items():
        cost, n_rounds = model.summary.trainingCost, model.summary.numIter
        print(f"  fit, {side:5} {seconds[side]:6.2f} s, cost {cost:.6g} in {n_rounds} rounds")
    phases = ", ".join(f"{name} {each:.2f}" for name, each in models["ours"].secondsByPhase.items())
    print(f"  {seconds['MLlib'] / seconds['ours']:.1f}x as fast; our first worker: {phases}")
    compare_scoring(models, frame)
    compare_scoring(models, frame.repartition(MANY_PARTITIONS).localCheckpoint())


def compare_scoring(models, frame):
    scores = {side: partial(score_all, model, frame) for side, model in models.items()}
    ours, theirs = alternating(scores, 9)[0].values()
    print(
        f"  scoring {frame.rdd.getNumPartitions()} partitions: "
        f"ours {ours:.2f} s, MLlib {theirs:.2f} s, {theirs / ours:.2f}x as fast"
    )


def compare_cost(spark, folder, name):
    """Returns whether ours is low enough. Both libraries get the same vectors."""
    label, params = CASES[name]
    table = pd.read_parquet(folder / f"{name}.parquet")
    table = table.sample(min(len(table), MOST_ROWS), random_state=0).select_dtypes("number")
    assembler = VectorAssembler(inputCols=[c for c in table if c != label], outputCol="features")
    frame = assembler.transform(spark.createDataFrame(table))
    frame = frame.select("features", *[label] * ("weightCol" in params)).coalesce(2).cache()
    ours, theirs = (
        np.median([model.summary.trainingCost for model in models])
        for kmeans in (KMeans(**params), stock.KMeans(**params))
        for models in [kmeans.fit(frame, [{kmeans.seed: seed} for seed in SEEDS])]
    )
    frame.unpersist()
    print(f"{name:19} ours {ours:.6g}, MLlib {theirs:.6g}: {ours / theirs - 1:+.2%}", flush=True)
    return ours <= theirs * (1 + MOST_EXCESS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("-k", type=int, default=100)
    parser.add_argument("--tables", type=Path, help=f"a folder with {', '.join(CASES)} as Parquet")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "KMeans stopped")
    with local_spark(**{"spark.sql.execution.arrow.pyspark.enabled": "true"}) as (spark, folder):
        if not options.tables:
            compare_speed(spark, folder, options.rows, options.k)
        elif high := [name for name in CASES if not compare_cost(spark, options.tables, name)]:
            sys.exit(f"Our median cost is too high on {', '.join(high)}.")


if __name__ == "__main__":
    main()
