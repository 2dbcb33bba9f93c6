"""On a local master, the driver itself does small fits and statistics."""

import os
import re
import threading
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.sql import functions

from sparkml_gpu import InputError, stat
from sparkml_gpu.regression import BoostedTreesRegressor, LinearRegression
from sparkml_gpu.spark.run import driver_work, row_sources, worker_groups
from sparkml_gpu.spark.session import classic, jvm_classes
from tests.cluster import rig
from tests.support.parquet_plans import settings_of

pytest.importorskip("pyarrow", "15", "all rows go over the bridge")

trees = partial(BoostedTreesRegressor, featuresCols=["a", "b"], maxIter=3, device="cpu")


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    a, b = np.random.default_rng(0).normal(size=(2, 2000))
    columns = {"a": a, "b": b, "label": a * b, "gappy": pa.array(a, mask=a > 2)}
    pq.write_table(pa.table(columns), path := tmp_path_factory.mktemp("rows") / "0.parquet")
    return spark.read.parquet(str(path))


def running_tasks(spark):
    tracker = spark.sparkContext.statusTracker()
    return sum(tracker.getStageInfo(stage).numActiveTasks for stage in tracker.getActiveStageIds())


def test_one_worker_with_all_threads_gives_the_model_of_tasks(table, caplog, monkeypatch):
    def fit(**params):
        caplog.clear()
        with caplog.at_level("INFO", "sparkml_gpu"):
            return trees(**params).fit(table).fingerprint, caplog.text

    wanted, log = fit(numWorkers=2)
    assert "Workers: 1. Threads each: 2." in log
    floored = fit(numWorkers=2, minWorkers=2)
    monkeypatch.setattr(driver_work, "_MOST_BYTES", 1000)
    for found, log in (floored, fit(numWorkers=2)):
        assert found == wanted
        assert "Workers: 2. Threads each: 1." in log


@pytest.mark.parametrize(
    ("estimator", "share", "wanted"),
    [
        (trees(), 1, [1, 2]),
        (trees(), 0.9, [2, 2]),
        (LinearRegression(featuresCols=["a", "b"], device="cpu"), 1, [2, 2]),
    ],
    ids=["trees", "too large", "linear"],
)
def test_only_a_first_fit_of_trees_may_be_larger(
    spark, table, caplog, monkeypatch, estimator, share, wanted
):
    (size,) = (os.path.getsize(urlsplit(each).path) for each in table.inputFiles())
    limit = share * size * spark.sparkContext.defaultParallelism
    monkeypatch.setattr(driver_work, "_MOST_BYTES", 1000)
    monkeypatch.setattr(driver_work, "_MOST_FIRST_BYTES_TIMES_CORES", limit)
    monkeypatch.setattr(worker_groups, "_have_fitted", set())
    with caplog.at_level("INFO", "sparkml_gpu"):
        first, second = (estimator.setNumWorkers(2).fit(table) for _ in range(2))
    assert list(map(int, re.findall(r"Workers: (\d)", caplog.text))) == wanted
    assert first.transform(table).collect() == second.transform(table).collect()


def test_it_holds_its_slots_and_can_be_cancelled(spark, table):
    endless = partial(trees(maxIter=10**6, numWorkers=2).fit, table)
    with rig.cancellable(spark, endless) as (future, cancel):
        rig.eventually(lambda: running_tasks(spark) == 2, 60)
        cancel()
        assert "cancel" in str(future.exception(30)).lower()
    rig.eventually(lambda: running_tasks(spark) == 0)


def test_bad_input_frees_the_slots_and_the_threads(spark, table):
    with pytest.raises(InputError, match="gappy"):
        trees(labelCol="gappy", numWorkers=3).fit(table)
    assert spark.range(0, 3, 1, 3).count() == 3
    assert not [each for each in threading.enumerate() if each.name.startswith("sparkml_gpu-read")]


def test_a_gpu_is_left_to_tasks(spark_gpu, table, task_launches):
    assert trees(device="auto").fit(table).fingerprint == trees().fit(table).fingerprint
    assert task_launches()


@pytest.fixture
def python_jobs(spark, monkeypatch):
    """Those of our fits and statistics."""
    jobs, kind = [], type(spark.range(0))
    mapped = kind.mapInArrow
    monkeypatch.setattr(kind, "mapInArrow", lambda *a, **k: jobs.append(1) or mapped(*a, **k))
    return jobs


def computed(table):
    """Which cannot be read directly."""
    return table.repartition(5).withColumn("b", table.b * 2)


def leftovers(spark):
    return list(Path(classic.scratch_folder(spark)).glob("tmp*/"))


def test_spark_hands_a_small_frame_to_the_driver(spark, table, python_jobs):
    before = leftovers(spark)
    model = trees().fit(computed(table))
    assert model.rowSource.startswith("sent by Spark")
    assert not python_jobs
    assert leftovers(spark) == before
    assert model.fingerprint == trees(numWorkers=2).fit(computed(table)).fingerprint
    assert python_jobs


@pytest.mark.parametrize(
    "reason", ["large input", "many rows", "encryption", "forced", "a function of Python"]
)
def test_other_frames_are_left_to_tasks(spark, table, python_jobs, monkeypatch, reason):
    frame = computed(table)
    wanted, before = trees().fit(frame).fingerprint, leftovers(spark)
    if reason == "large input":
        monkeypatch.setattr(row_sources, "_MOST_FETCHED_INPUT_BYTES", 1000)
    elif reason == "many rows":
        monkeypatch.setattr(row_sources, "_MOST_FETCHED_BYTES", 1000)
    elif reason == "encryption":
        monkeypatch.setattr(row_sources, "encrypts_files", lambda spark: True)
    elif reason == "a function of Python":
        frame = frame.withColumn("a", functions.udf(lambda a: a, "double")("a"))
    source = "bridge" if reason == "forced" else "auto"
    with settings_of(spark, {"spark.sparkml_gpu.rowSource": source}):
        assert trees().fit(frame).fingerprint == wanted
    assert python_jobs
    assert leftovers(spark) == before


def test_the_rows_follow_the_sessions_settings(spark, tmp_path, python_jobs):
    """Spark's CSV reader asks for this one inside its tasks."""
    (tmp_path / "0.csv").write_text("2020-01-01 tail\n")
    with settings_of(spark, {"spark.sql.legacy.timeParserPolicy": "LEGACY"}):
        days = spark.read.csv(str(tmp_path), "day date", dateFormat="yyyy-MM-dd")
        years = days.selectExpr("array(1d * coalesce(year(day), 0)) x")
        assert stat.quantiles(years, "x", [0.5], 0).tolist() == [[2020]]
    assert not python_jobs


def test_errors_and_empty_frames_leave_no_files(spark, table):
    frame, before = computed(table), leftovers(spark)
    with pytest.raises(Exception, match="a step before the fit"):
        trees().fit(frame.where("a < 2 or raise_error('a step before the fit') is null"))
    for nothing in ("a > 100", "false"):
        with pytest.raises(InputError, match="no rows"):
            trees().fit(frame.where(nothing))
    assert leftovers(spark) == before


@pytest.mark.parametrize("step", [lambda table: table, computed], ids=["direct", "sent"])
def test_statistics_start_no_python_task(table, python_jobs, step):
    frame = step(table).selectExpr("array(a, b) x")
    x = np.array([row.x for row in frame.collect()])
    assert_allclose(stat.covariance(frame, "x"), np.cov(x.T), rtol=1e-9)
    wanted = np.quantile(x, [0, 0.3, 1], axis=0, method="inverted_cdf")
    assert_array_equal(stat.quantiles(frame, "x", [0, 0.3, 1], 0), wanted)
    assert not python_jobs


def test_a_jar_is_named_as_local_only_if_its_path_needs_no_escapes(spark):
    plain, odd = (
        jvm_classes._address(spark, each / "x.jar") for each in (Path("/a"), Path("/a b"))
    )
    assert (plain, odd) == ("local:/a/x.jar", "file:///a%20b/x.jar")
