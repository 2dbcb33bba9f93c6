"""On a local master, the driver itself fits on small files."""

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

from sparkml_gpu import InputError
from sparkml_gpu.regression import BoostedTreesRegressor, LinearRegression
from sparkml_gpu.spark.run import driver_fits, worker_groups
from sparkml_gpu.spark.session import jvm_classes
from tests.cluster import rig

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
    monkeypatch.setattr(driver_fits, "_MOST_BYTES", 1000)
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
    monkeypatch.setattr(driver_fits, "_MOST_BYTES", 1000)
    monkeypatch.setattr(driver_fits, "_MOST_FIRST_BYTES_TIMES_CORES", limit)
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


def test_a_jar_is_named_as_local_only_if_its_path_needs_no_escapes(spark):
    plain, odd = (
        jvm_classes._address(spark, each / "x.jar") for each in (Path("/a"), Path("/a b"))
    )
    assert (plain, odd) == ("local:/a/x.jar", "file:///a%20b/x.jar")
