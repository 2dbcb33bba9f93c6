"""A transform for which the driver reads the files gives what one over the bridge does."""

import gc
import os
import socket
import threading
import weakref
from collections import Counter
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import Window
from pyspark.sql import functions as F

from sparkml_gpu.classification import BoostedTreesClassifier, RandomForestClassifier
from sparkml_gpu.regression import BoostedTreesRegressor
from sparkml_gpu.spark.session import callbacks, compat, row_places
from sparkml_gpu.spark.stages.trees import driver_scoring
from sparkml_gpu.training.direct import files
from tests.cluster import rig
from tests.support.frames import plan_of
from tests.support.parquet_plans import settings_of

pytest.importorskip("pyarrow", "15", "all rows go over the bridge")

NAMES = [f"x{at}" for at in range(12)]
N_ROWS = 3000


@pytest.fixture(autouse=True)
def _files_of_any_size(monkeypatch):
    monkeypatch.setattr(files, "_BATCH_VALUES", 1)
    monkeypatch.setattr(row_places, "_FEWEST_BYTES", 0)


def _write(path, first):
    rng = np.random.default_rng(first)
    x = rng.normal(size=(12, N_ROWS)) * (rng.random((12, N_ROWS)) < 0.6)
    columns = dict(zip(NAMES, x.astype(np.float32), strict=True)) | {
        "x1": (9 * x[1]).astype(np.int64),
        "id": range(first, first + N_ROWS),
        "label": (x.sum(axis=0) > 0) * 1.0,
        "kind": pa.array(rng.choice(["a", "é", None], N_ROWS)),
        "gappy": pa.array(x[0], mask=x[2] > 1),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"data_page_size": 256, "write_batch_size": 64, "write_page_index": True}
    pq.write_table(pa.table(columns), path, row_group_size=1100, **options)


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("places") / "a b+%41é#"
    for part, name in enumerate(["x%3Ay", "z z"]):
        _write(folder / f"part={name}" / "0.parquet", part * N_ROWS)
    return spark.read.parquet(str(folder))


def _assembled(frame, names=NAMES, **params):
    return VectorAssembler(inputCols=names, outputCol="features", **params).transform(frame)


@pytest.fixture(scope="module")
def model(table):
    return BoostedTreesClassifier(maxIter=5, device="cpu").fit(_assembled(table))


def _is_looked_up(model, frame):
    """Asserts that the result is that of the bridge."""
    scored = model.transform(frame)
    with settings_of(frame.sparkSession, {"spark.sparkml_gpu.rowSource": "bridge"}):
        wanted = model.transform(frame)
    assert scored.schema == wanted.schema
    shown = "id", *(name for name in scored.columns if name not in frame.columns)
    assert sorted(scored.select(*shown).collect()) == sorted(wanted.select(*shown).collect()) != []
    return "row_index" in plan_of(scored.select(*shown))


LOOKED_UP = {
    "all rows": _assembled,
    "some pages": lambda table: _assembled(table.where("id > 1500 and id < 3700 and id != 2000")),
    "one partition": lambda table: _assembled(table.where("part = 'x:y' and kind = 'é'")),
    "nulls": lambda table: _assembled(table, ["gappy", *NAMES[1:]], handleInvalid="keep"),
    "swapped names": lambda table: _assembled(
        table.select("id", *NAMES[2:], F.col("x0").alias("x1"), F.col("x1").alias("x0"))
    ).select("features", "id"),
    "a column named _metadata": lambda table: _assembled(
        table.withColumn("_metadata", F.struct(F.lit(0).alias("row_index")))
    ),
}
SENT = {
    "shuffled": lambda table: _assembled(table.repartition(3)),
    "window": lambda table: _assembled(table.withColumn("n", F.rank().over(Window.orderBy("x0")))),
    "skip": lambda table: _assembled(table, ["gappy", *NAMES[1:]], handleInvalid="skip"),
    "arithmetic": lambda table: _assembled(table.withColumn("x0", F.col("x0") * 2)),
}


@pytest.mark.parametrize("case", [*LOOKED_UP, *SENT])
def test_plans(model, table, case):
    assert _is_looked_up(model, (LOOKED_UP | SENT)[case](table)) == (case in LOOKED_UP)


@pytest.mark.parametrize(
    "settings",
    [
        {"spark.sql.files.maxPartitionBytes": "100000"},
        {"spark.sql.parquet.enableVectorizedReader": "false"},
    ],
)
def test_splits_and_readers(spark, model, table, settings):
    with settings_of(spark, settings):
        assert _is_looked_up(model, LOOKED_UP["some pages"](table))


@pytest.mark.parametrize(
    ("estimator", "label"),
    [
        (BoostedTreesClassifier(maxIter=3, thresholds=[0.1, 0.6, 0.3]), "pmod(x1, 3)"),
        (RandomForestClassifier(numTrees=3), "label"),
        (BoostedTreesRegressor(maxIter=3, lossType="poisson"), "abs(x1)"),
    ],
    ids=["classes", "shares", "log link"],
)
def test_raw_columns_and_every_kind_of_result(table, estimator, label):
    frame = table.withColumn("label", F.expr(label))
    assert _is_looked_up(estimator.setFeaturesCols([*NAMES, "gappy"]).fit(frame), table)


def test_too_many_margins_are_left_to_the_jvm(model, table, monkeypatch):
    monkeypatch.setattr(driver_scoring, "_MAX_MARGINS", 2 * N_ROWS - 1)
    assert not _is_looked_up(model, _assembled(table))


def noting(function, note):
    return lambda *given: note(*given) or function(*given)


@pytest.fixture
def questions(monkeypatch):
    asked = []
    answer = noting(driver_scoring._Source.__call__, lambda _, text: asked.append(text.split()[0]))
    monkeypatch.setattr(driver_scoring._Source, "__call__", answer)
    return asked


@pytest.mark.parametrize("key", ["hash(id)", "id", "-id"])
def test_rows_that_a_subquery_has_shuffled_take_one_pass(spark, model, table, questions, key):
    scored = model.transform(_assembled(table)).select("id", "x0", "probability")
    wanted = sorted(scored.where("id % 2 = 0").collect())
    one_pass = len(questions)
    spark.range(0, 2 * N_ROWS, 2).selectExpr(f"{key} as key").createOrReplaceTempView("evens")
    shuffled = {
        "spark.sql.autoBroadcastJoinThreshold": "-1",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.shuffle.partitions": "8",
    }
    with settings_of(spark, shuffled):
        assert sorted(scored.where(f"{key} in (select key from evens)").collect()) == wanted
    assert Counter(questions)["count"] == 2
    assert len(questions) < 4 * one_pass


def test_a_few_rows_take_one_stretch_and_leave_nothing_open(model, table, questions, monkeypatch):
    answering = set()
    monkeypatch.setattr(
        driver_scoring._Source,
        "__call__",
        noting(
            driver_scoring._Source.__call__, lambda *_: answering.add(threading.current_thread())
        ),
    )
    scored = model.transform(_assembled(table)).select("id", "prediction")
    assert not questions
    assert len(scored.take(3)) == 3
    assert questions == ["margins"]
    paths = [os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd")]
    assert not [path for path in paths if path.endswith(".parquet")]
    scored.collect()
    assert "count" not in questions
    rig.eventually(lambda: not any(thread.is_alive() for thread in answering))


def test_threads_of_one_task_keep_their_lines(model, table, monkeypatch):
    """Spark 3 feeds each side of a `zip` from a thread of its own."""
    lines = []
    serve = noting(driver_scoring._Source.__init__, lambda *_: lines.append(1))
    monkeypatch.setattr(driver_scoring._Source, "__init__", serve)
    scored = model.transform(_assembled(table)).select("prediction")
    pairs = scored.rdd.map(sum).zip(scored.rdd.map(sum)).collect()
    assert len(lines) <= 2 * scored.rdd.getNumPartitions()
    assert pairs == [2 * tuple(row) for row in scored.collect()]


def test_a_stored_column_may_have_the_name_of_sparks_row_index(spark, model, table, tmp_path):
    named = table.withColumn("_tmp_metadata_row_index", -F.col("id"))
    named.write.parquet(path := str(tmp_path / "named"))
    assert not _is_looked_up(model, _assembled(spark.read.parquet(path)))


def test_the_driver_keeps_a_model_as_long_as_its_result(spark, model, table, monkeypatch):
    given = []
    serve = noting(callbacks.serve, lambda _, callee, __: given.append(weakref.ref(callee)))
    monkeypatch.setattr(callbacks, "serve", serve)

    def is_gone():
        gc.collect()
        spark.sparkContext._jvm.System.gc()
        return given[0]() is None

    scored = model.copy().transform(_assembled(table)).select("prediction")
    assert not any(is_gone() for _ in range(2))
    assert len(scored.collect()) == 2 * N_ROWS
    given.clear()
    model.transform(_assembled(table))
    table.select("id").schema  # noqa: B018 - Spark remembers the last plan that it analysed
    rig.eventually(is_gone, 30)


def test_the_driver_answers_only_a_caller_with_the_secret(spark, model, table, questions):
    before = set(callbacks._served)
    scored = model.transform(_assembled(table))
    (key,), (port, secret) = set(callbacks._served) - before, callbacks._line()
    uri = table.inputFiles()[0]
    asked = f"count 0 {os.path.getsize(unquote(urlsplit(uri).path))} {uri}".encode()

    def reply_to(greeting):
        with socket.create_connection(("127.0.0.1", port)) as line:
            line.sendall(greeting + key + b"?" + len(asked).to_bytes(4, "big") + asked)
            with suppress(ConnectionResetError):
                return line.recv(8)
        return b""

    for wrong in bytes(32), secret[:-1] + bytes([secret[-1] ^ 1]), secret[1:], b"":
        assert reply_to(wrong) == b""
    assert not questions
    assert reply_to(secret)[4:] == np.int32(N_ROWS).tobytes()
    assert len(scored.select("prediction").collect()) == 2 * N_ROWS
    assert spark.sparkContext._gateway.get_callback_server() is None


def test_the_result_can_meet_itself_and_its_input(model, table):
    scored = model.transform(_assembled(table))
    others = scored.select((F.col("id") + 1).alias("id"), F.col("prediction").alias("before"))
    joined = scored.join(others, "id").join(table.select("id", F.col("x0").alias("y")), "id")
    wanted = dict(scored.select("id", "prediction").collect())
    found = joined.where("x0 = y").select("id", "before", "prediction").collect()
    assert sorted(found) == [(at, wanted[at - 1], wanted[at]) for at in range(1, 2 * N_ROWS)]


def test_stored_vectors_and_caches(spark, model, table, tmp_path):
    _assembled(table).select("id", "features").write.parquet(path := str(tmp_path / "vectors"))
    assert not _is_looked_up(model, spark.read.parquet(path))
    cached = _assembled(table).cache()
    assert not _is_looked_up(model, cached.select("*"))
    cached.unpersist()


def test_a_refreshed_listing_brings_its_new_files(spark, model, tmp_path):
    _write(tmp_path / "0.parquet", 0)
    scored = model.transform(_assembled(spark.read.parquet(str(tmp_path))))
    scored = scored.select("id", "rawPrediction").cache()
    _write(tmp_path / "1.parquet", N_ROWS)
    spark.catalog.refreshByPath(str(tmp_path))
    found = sorted(scored.select("*").collect())
    scored.unpersist()
    wanted = model.transform(_assembled(spark.read.parquet(str(tmp_path)).localCheckpoint()))
    assert found == sorted(wanted.select("id", "rawPrediction").collect())
    assert len(found) == 2 * N_ROWS


def test_the_assembler_refuses_a_null_only_in_a_row_that_the_query_has(model, table):
    gappy = _assembled(table, ["gappy", *NAMES[1:]])
    with pytest.raises(Exception, match="null or NaN, from column 'gappy'"):
        model.transform(gappy).select("prediction").collect()
    found, wanted = (
        sorted(model.transform(each).where("x2 <= 1").select("id", "probability").collect())
        for each in (gappy, _assembled(table))
    )
    assert found == wanted != []


@pytest.mark.parametrize("spares_filters", ["true", "false"])
def test_a_filter_on_results_never_meets_rows_that_another_drops(
    spark, model, table, spares_filters
):
    """Within one filter, Spark tests for nulls last."""
    gappy, is_whole = ["gappy", *NAMES[1:]], F.col("gappy").isNotNull()
    wanted = model.transform(_assembled(table.where("x2 <= 1"))).select("id", "prediction")
    wanted = sorted(row.id for row in wanted.collect() if row.prediction == 1)
    with settings_of(spark, {compat._SINGLE_EVALUATION: spares_filters}):
        for scored in (
            model.transform(_assembled(table.where(is_whole), gappy)),
            model.transform(_assembled(table, gappy)).where(is_whole),
        ):
            found = scored.where("prediction = 1").select("id")
            assert "row_index" in plan_of(found)
            assert sorted(row.id for row in found.collect()) == wanted != []


@pytest.mark.parametrize("shares_terms", ["true", "false"])
def test_results_can_be_sorted_and_grouped(spark, model, table, shares_terms):
    """Spark may merge the scoring into an aggregate, after a sort of the rows."""

    def summary(frame):
        groups = model.transform(frame).groupBy(F.hash("id") % 50, "prediction")
        picked = F.max_by("probability", "id"), F.min_by("rawPrediction", "id")
        return sorted(groups.agg(*picked).collect())

    with settings_of(spark, {"spark.sql.subexpressionElimination.enabled": shares_terms}):
        assert summary(_assembled(table)) == summary(_assembled(table.localCheckpoint()))


def test_a_file_that_arrow_can_no_longer_read_is_named(spark, model, tmp_path):
    _write(path := tmp_path / "0.parquet", 0)
    scored = model.transform(_assembled(spark.read.parquet(str(tmp_path))))
    start = pq.read_metadata(path).row_group(1).column(3).data_page_offset
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 40)
    with pytest.raises(Exception, match=r"0.parquet could not be read: .*"):
        scored.select("prediction").collect()
