"""Statistics and feature stages beside MLlib's, in one Spark session. Spearman takes minutes."""

import argparse
import functools
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml import feature as mllib_feature
from pyspark.ml import stat as mllib_stat
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions

from benchmarks.harness import alternating, few_rows, local_spark, score_all, standard_frame, timed
from sparkml_gpu import feature, stat
from sparkml_gpu.arrays.columns import write_lists

COLUMNS = {"inputCol": "features", "outputCol": "scaled"}
METRICS = ["mean", "variance", "min", "max"]


def wide_frame(spark, folder):
    """100,000 x 1,000 normal values with ten common factors, as a cached vector column."""
    rng = np.random.default_rng(0)
    loadings, folder = rng.standard_normal((10, 1000)), folder / "wide"
    folder.mkdir()
    for part in range(4):
        x = rng.standard_normal((25_000, 1000)) + rng.standard_normal((25_000, 10)) @ loadings
        table = pa.table({"x": write_lists(x)})
        pq.write_table(table, folder / f"{part}.parquet", compression="none", use_dictionary=False)
    frame = spark.read.parquet(str(folder)).select(array_to_vector("x").alias("features")).cache()
    frame.count()
    return frame


def summarize(ours, frame):
    if ours:
        return np.array(stat.summarize(frame, "features", METRICS).first())
    summary = mllib_stat.Summarizer.metrics(*METRICS).summary(frame["features"])
    return np.array(frame.select(summary).first()[0])


def correlate(method, ours, frame):
    correlation = (stat if ours else mllib_stat).Correlation
    return correlation.corr(frame, "features", method).first()[0].toArray()


def stage(name, ours, **params):
    return getattr(feature if ours else mllib_feature, name)(**COLUMNS, **params)


def fit(name, member, ours, frame, **params):
    return getattr(stage(name, ours, **params).fit(frame), member).toArray()


@functools.cache
def transformer(name, ours, frame):
    made = stage(name, ours)
    return made.fit(frame) if hasattr(made, "fit") else made


def transform(name, ours, frame):
    score_all(transformer(name, ours, frame), frame)


CASES = {
    "RobustScaler": partial(fit, "RobustScaler", "range"),
    "summarize": summarize,
    "StandardScaler": partial(fit, "StandardScaler", "std"),
    "MinMaxScaler": partial(fit, "MinMaxScaler", "originalMax"),
    "MaxAbsScaler": partial(fit, "MaxAbsScaler", "maxAbs"),
    **{
        f"{name}.transform": partial(transform, name) for name in ("StandardScaler", "MinMaxScaler")
    },
    "spearman": partial(correlate, "spearman"),
    "pearson": partial(correlate, "pearson"),
    "PCA": partial(fit, "PCA", "explainedVariance", k=10),
}
WIDE = {"pearson", "PCA"}
SLOW_IN_MLLIB = {"spearman", "pearson", "PCA"}  # timed once


def compare(name, frame, repeats, with_mllib):
    actions = {"ours": partial(CASES[name], True, frame)}
    rival = partial(CASES[name], False, frame)
    if with_mllib and name not in SLOW_IN_MLLIB:
        actions["MLlib"] = rival
    if name in SLOW_IN_MLLIB:
        CASES[name](True, few_rows(frame, 100))
    else:
        alternating(actions, 1)
    seconds, results = alternating(actions, repeats)
    if with_mllib and name in SLOW_IN_MLLIB:
        seconds["MLlib"], results["MLlib"] = timed(rival)
    line = f"{name:26} {seconds['ours']:8.2f}"
    if with_mllib:
        line += f" {seconds['MLlib']:9.2f} {seconds['MLlib'] / seconds['ours']:8.2f}x"
        if results["ours"] is not None:
            line += f" {abs(results['ours'] - results['MLlib']).max():19.1e}"
    print(line, flush=True)


def show_floor(frame, repeats):
    """What any covariance through Arrow must do: move the rows, and multiply them."""

    def multiply(batches):
        for batch in batches:
            x = batch["x"].flatten().to_numpy().reshape(len(batch), -1)
            yield pa.RecordBatch.from_pydict({"trace": [(x.T @ x).trace()]})

    def count(batches):
        yield pa.RecordBatch.from_pydict({"trace": [float(sum(map(len, batches)))]})

    rows = frame.select(functions.unwrap_udt("features")["values"].alias("x")).coalesce(2)
    tasks = {"only moving the rows": count, "and multiplying them": multiply}
    actions = {name: rows.mapInArrow(task, "trace double").collect for name, task in tasks.items()}
    for name, seconds in alternating(actions, repeats)[0].items():
        print(f"{name:26} {seconds:8.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=2, help="warm runs, for a median")
    parser.add_argument("--ours-only", action="store_true")
    options = parser.parse_args()
    with local_spark() as (spark, folder):
        standard = functools.cache(partial(standard_frame, spark, folder, 1_000_000, seed=0))
        wide = functools.cache(partial(wide_frame, spark, folder))
        print(f"{'':26} {'ours, s':>8} {'MLlib, s':>9} {'speed-up':>9} {'largest difference':>19}")
        for name in options.cases:
            frame = wide() if name in WIDE else standard()
            compare(name, frame, options.repeats, not options.ours_only)
        if WIDE & set(options.cases):
            show_floor(wide(), options.repeats)


if __name__ == "__main__":
    main()
