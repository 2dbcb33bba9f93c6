"""`stat`, ArrayReducer and PairDistance, beside MLlib and NumPy."""

import numpy as np
import pyspark
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import stat as mllib
from pyspark.ml.linalg import Vectors
from pyspark.sql import DataFrame, functions
from sklearn import datasets

from sparkml_gpu import DeviceError, InputError, stat
from sparkml_gpu.feature import ArrayReducer, PairDistance
from sparkml_gpu.reductions.summaries import METRICS
from sparkml_gpu.spark.columns.selections import Selection
from sparkml_gpu.spark.run import exchange
from sparkml_gpu.spark.run.row_sources import over_rows
from sparkml_gpu.spark.session import classic
from tests.support.frames import collected, frame_of
from tests.support.tables import Table

CUBES = np.arange(7500.0).reshape(10, 5, 10, 15)


@pytest.fixture(scope="module", params=["tumours", "digits"])
def real(request, spark):
    load, encoding = {
        "tumours": (datasets.load_breast_cancer, "dense"),
        "digits": (datasets.load_digits, "sparse"),
    }[request.param]
    x, y = (each[:600] for each in load(return_X_y=True))
    weight = np.random.default_rng(0).choice([0, 0.5, 2], len(x))
    return x, frame_of(spark, Table(x, y * 1.0, weight=weight), encoding)


@pytest.fixture(scope="module")
def cubes(spark):
    rows = [(i, cube.tolist(), Vectors.dense(cube.ravel())) for i, cube in enumerate(CUBES)]
    return spark.createDataFrame(rows, ["id", "nested", "flat"]).localCheckpoint()


def assert_same_metrics(ours, theirs):
    for metric in METRICS:
        assert_allclose(ours[metric], theirs[metric], rtol=1e-9, err_msg=metric)


def test_summaries_agree_with_mllib(real):
    _, frame = real
    summary = mllib.Summarizer.metrics(*METRICS).summary(frame.features, frame.w)
    ours = stat.summarize(frame, "features", weightCol="w")
    assert ours.columns == list(METRICS)
    assert_same_metrics(ours.first(), frame.select(summary).first()[0])

    frame = frame.withColumn("odd.one", functions.when(frame.id % 2 == 1, "odd"))
    ours = stat.summarize(frame, "features", weightCol="w", groupBy=["label", "odd.one"]).collect()
    theirs = {row[:2]: row[2] for row in frame.groupBy("label", "`odd.one`").agg(summary).collect()}
    assert len(ours) == len(theirs)
    for row in ours:
        assert_same_metrics(row, theirs[row["label"], row["odd.one"]])


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_correlation_agrees_with_mllib(real, method):
    ours, theirs = (each.Correlation.corr(real[1], "features", method) for each in (stat, mllib))
    assert ours.dtypes == theirs.dtypes
    assert_allclose(ours.first()[0].toArray(), theirs.first()[0].toArray(), rtol=0, atol=1e-9)


@pytest.mark.parametrize("in_driver", [False, True])
def test_covariance_and_quantiles_agree_with_numpy(real, in_driver, request):
    x, frame = real
    if in_driver:  # a full cache tells how small it is
        frame = frame.select("features").cache()
        request.addfinalizer(frame.unpersist)
        frame.count()
    assert classic.has_small_inputs(frame, 2**20) == in_driver
    assert_allclose(stat.covariance(frame, "features"), np.cov(x.T), rtol=1e-9, atol=1e-12)
    wanted = np.quantile(x, [0, 0.3, 1], axis=0, method="inverted_cdf")
    assert_array_equal(stat.quantiles(frame, "features", [0, 0.3, 1], 0), wanted)


def test_the_driver_gets_few_partials_from_many_tasks(spark, monkeypatch):
    """As on a cluster, where partitions are not joined first."""
    monkeypatch.setattr(classic, "is_local", lambda spark: False)
    monkeypatch.setattr(exchange, "_FAN_IN", 3)
    monkeypatch.setattr(exchange, "_DRIVER_PARTIALS", 2)
    received, collect = [], exchange.Exchange.collect
    monkeypatch.setattr(
        exchange.Exchange, "collect", lambda e: received.extend(collect(e)) or received
    )
    frame = spark.range(0, 70, 1, 7).select(((functions.col("id") * 3 + 8) % 70).alias("x"))
    found = stat.reduce(frame, "x", ["sum", "var", "argmax", "argmin"])
    x = (np.arange(70) * 3 + 8) % 70
    assert found == pytest.approx({op: getattr(x, op)() for op in found})
    assert len(received) == 1


@pytest.mark.skipif(pyspark.__version__.startswith("3."), reason="it has no such setting")
def test_wide_rows_come_in_small_batches_unless_the_session_says_otherwise(spark):
    def largest_batch():
        def read(kernels, batches, partition):
            yield 0, {"rows": np.array([max(map(len, batches))])}

        def run(source):
            return exchange.Exchange.start(source, "cpu", [], read).collect()[0]["rows"][0]

        wide = spark.range(0, 2000, 1, 1).selectExpr("array_repeat(id * 1d, 1000) rows")
        return over_rows(Selection(wide), run)

    limit = "spark.sql.execution.arrow.maxBytesPerBatch"
    assert largest_batch() < 1100
    assert spark.sparkContext.getLocalProperty(limit) is None
    spark.conf.set(limit, "64m")
    try:
        assert largest_batch() == 2000
    finally:
        spark.conf.unset(limit)


def test_reduce_across_rows(cubes):
    found = stat.reduce(cubes, "nested", ["mean", "std"], (0, 2, 3), ddof=1)
    assert found["mean"].tolist() == [3449.5 + 150 * j for j in range(5)]
    assert_allclose(found["std"], [2155.3646980] * 5, rtol=1e-10)
    assert_array_equal(stat.reduce(cubes, "flat", "max", (0, -1), (5, 10, 15)), CUBES.max((0, 3)))


def test_everything_runs_on_the_gpu(spark_gpu, task_launches, cubes, tmp_path):
    reducer = ArrayReducer("flat", "std", "std", [2, 3], [5, 10, 15], ddof=1, device="cuda")
    reducer.save(str(tmp_path / "reducer"))
    reduced = ArrayReducer.load(str(tmp_path / "reducer")).transform(cubes)
    reduced = ArrayReducer("nested", "place", "argmax", 2, device="auto").transform(reduced)
    reduced = PairDistance(["nested", "nested"], "dot", "dot", device="cuda").transform(reduced)
    assert [kind for _, kind in reduced.dtypes[3:]] == ["vector", "array<array<bigint>>", "double"]
    reduced = reduced.localCheckpoint()
    assert_allclose(collected(reduced, "std"), CUBES.std((2, 3), ddof=1))
    assert_array_equal(collected(reduced, "place"), CUBES.argmax(2))
    dots = (CUBES**2).sum((1, 2, 3))
    assert_array_equal(collected(reduced, "dot"), dots)

    pairs = reduced.select(functions.array("dot", -functions.col("id")).alias("x"))
    assert stat.reduce(reduced, "dot", "sum", device="cuda") == dots.sum()
    assert stat.summarize(pairs, "x", "min", device="cuda").first()[0][1] == -9
    assert stat.quantiles(pairs, "x", 0.5, device="cuda").tolist() == [dots[4], -5]
    assert_allclose(
        stat.Correlation.corr(pairs, "x", "spearman", device="cuda").first()[0][0, 1], -1
    )
    assert {"fold<double,Weighted>", "fold<double,Singles>", "fold<double,Pairs>"} <= set(
        task_launches()
    )


def test_null_and_ragged_rows_within_a_transform(spark):
    rows = [([3.0, 4.0], [0.0, 0.0]), (None, [1.0]), ([1.0], [3.0])]
    frame = spark.createDataFrame(rows, "a array<float>, b array<float>").coalesce(1)
    frame = PairDistance(["a", "b"], "gap").transform(
        ArrayReducer("a", "any", "any").transform(frame)
    )
    assert frame.dtypes[2:] == [("any", "boolean"), ("gap", "float")]
    assert [row[2:] for row in frame.collect()] == [(True, 5), (None, None), (True, 2)]


def test_results_are_the_same_without_arrow_tables(spark, monkeypatch):
    """Spark 3.5 makes no DataFrame from one."""
    monkeypatch.delattr(DataFrame, "toArrow", raising=False)
    frame = spark.range(0, 3, 1, 1).selectExpr("array(id * 1d, -id * 1d) x")
    assert stat.summarize(frame, "x", ["count", "max"]).first() == (3, Vectors.dense(2, 0))


def rows(frame, expression, n=4):
    return frame.sparkSession.range(0, n, 1, 2).selectExpr(f"{expression} x", "id - 1 w")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: stat.summarize(f, "flat", "meen"), "Did you mean 'mean'"),
        (lambda f: stat.summarize(f, "nested"), "must be a vector"),
        (lambda f: stat.summarize(f, "flat", groupBy="nested"), "plain value"),
        (lambda f: stat.summarize(f, "flat", device="gpu"), "device is 'gpu'"),
        (lambda f: stat.summarize(rows(f, "array(1d)", 0), "x"), "'x' has no rows"),
        (lambda f: stat.summarize(rows(f, "array(1d)"), "x", weightCol="w"), "the weight -1"),
        (lambda f: stat.covariance(rows(f, "array(1d)", 1), "x"), "at least 2 rows, and has 1"),
        (lambda f: stat.covariance(rows(f, "array_repeat(1d, 10001)"), "x"), "at most 10000"),
        (lambda f: stat.quantiles(rows(f, "array_repeat(1d, 1 + int(id / 2))"), "x", 0), "1 and 2"),
        (lambda f: stat.quantiles(f, "flat", [0.5, 50]), "probabilities is"),
        (lambda f: stat.Correlation.corr(f, "flat", "kendall"), "pearson, spearman"),
        (lambda f: stat.reduce(f, "nested", "sum", 4), "axis 4 is out of range: column 'nested'"),
        (lambda f: stat.reduce(f, "nested", "sum", 1), "use feature.ArrayReducer"),
        (lambda f: stat.reduce(f, "flat", "sum", shape=[7]), "holds 7 values"),
        (lambda f: ArrayReducer("nested", "r", axis=-4).transform(f), "use stat.reduce"),
        (lambda f: ArrayReducer("nested", "r", shape=[750]).transform(f), "flat array"),
        (lambda f: ArrayReducer(shape=[2, 0]), r"shape is \[2, 0\]"),
        (lambda f: PairDistance(["nested", "flat"], "r").transform(f), "3 axes"),
        (lambda f: PairDistance(["flat"]), "two column names"),
    ],
)
def test_bad_input_is_named_on_the_driver(cubes, call, message):
    with pytest.raises(InputError, match=message):
        call(cubes)


@pytest.mark.parametrize("metric", METRICS)
def test_no_metric_is_made_up_for_no_vectors(spark, metric):
    empty = spark.createDataFrame([(Vectors.dense(1),)], ["x"]).limit(0)
    with pytest.raises(InputError, match="'x' has no rows"):
        stat.summarize(empty, "x", metric)


def test_a_missing_gpu_is_named_on_the_driver(standin, cubes):
    with pytest.raises(DeviceError, match="no GPU was found"):
        stat.summarize(cubes, "flat", device="cuda")
