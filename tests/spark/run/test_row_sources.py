"""The files, the assembler's columns and Spark's own vectors all give the same rows."""

import logging
from collections import Counter
from contextlib import suppress
from unittest.mock import Mock, patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions as F

from sparkml_gpu import InputError, stat
from sparkml_gpu.clustering import KMeans
from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.feature import StandardScaler
from sparkml_gpu.ranking import BoostedTreesRanker
from sparkml_gpu.regression import BoostedTreesRegressor, LinearRegression
from sparkml_gpu.spark.columns.selections import Selection
from sparkml_gpu.spark.run import row_sources
from sparkml_gpu.spark.session import row_places
from sparkml_gpu.spark.session.parquet_plans import direct_scan
from sparkml_gpu.spark.stages.statistics import vectors
from sparkml_gpu.training.direct.files import File
from sparkml_gpu.training.direct.lookups import Cursor
from sparkml_gpu.training.features import NUMBERS_FIELD
from tests.support import parquet_plans
from tests.support.frames import plan_of
from tests.support.parquet_plans import HAZARDS, PLAIN, settings_of

pytest.importorskip("pyarrow", "15", "all rows go over the bridge")

BRIDGE = {"spark.sparkml_gpu.rowSource": "bridge"}


def _trees(**params):
    return BoostedTreesRegressor(**{"maxIter": 1, "maxDepth": 6, "device": "cpu"} | params)


def _counted(batches):
    """As text, in which NaN equals itself and the zeros differ. In a list, null is NaN."""
    rows = Counter()
    for row in (row for batch in batches for row in batch.to_pylist()):
        cells = row[NUMBERS_FIELD]
        if isinstance(cells, list):
            row[NUMBERS_FIELD] = [np.nan if cell is None else cell for cell in cells]
        elif cells["type"]:
            row[NUMBERS_FIELD] = cells["values"]
        rows[repr(row)] += 1
    return rows


def _assert_same_rows(estimator, frame, rng):
    """Returns the ways that there were to compare with Spark's."""
    columns, packed = estimator._training_columns(frame)
    selection = Selection.of_features(frame, columns.features, packed)
    wanted = _counted(selection.plain()._collect_as_arrow())
    ways = set()
    if (sent := selection.sent()).added:
        ways.add("cells")
        cells = sent.frame.select(*sent.packed)._collect_as_arrow()
        assert _counted(sent.unpack(cells)) == wanted
    with patch.object(row_places, "_FEWEST_BYTES", 0), suppress(NotPlainError):
        places = frame.select(*row_places.columns(frame))
        lookup = row_places.lookup(selection.plain(), may_narrow=True)
        found = (Cursor(lookup, uri, size).stretch(row) for uri, size, row in places.collect())
        assert _counted(batch[:1] for batch, is_sound in found if is_sound[0]) == wanted
    size, threads = map(int, rng.integers(1, 6, 2))
    try:
        scan = direct_scan(selection.plain(), may_narrow=True)
        batches = [each for rank in range(size) for each in scan.batches(rank, size, threads)]
    except NotPlainError:
        return ways
    assert _counted(batches) == wanted
    return ways | {"direct"}


@pytest.mark.parametrize("make", [*PLAIN, *HAZARDS])
def test_both_sources_give_one_model(spark, tmp_path, make):
    rng = np.random.default_rng([0, *make.__name__.encode()])
    frame, params, settings = make(spark, rng, tmp_path)
    estimator = _trees(**params, minWorkers=int(rng.integers(1, 3)))  # one is the driver
    with settings_of(spark, settings):
        _assert_same_rows(estimator, frame, rng)
        chosen = estimator.fit(frame)
        with settings_of(spark, BRIDGE):
            forced = estimator.fit(frame)
    spark.catalog.clearCache()
    assert HAZARDS.get(make, "read directly from").lower() in chosen.rowSource.lower()
    assert forced.rowSource == "sent by Spark, because spark.sparkml_gpu.rowSource is bridge"
    assert chosen.fingerprint == forced.fingerprint
    assert chosen._dump_data() == forced._dump_data()


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(1, 13))
@pytest.mark.parametrize("make", PLAIN[:3])
def test_many_plans_are_read_directly_as_spark_reads_them(spark, tmp_path, make, seed):
    rng = np.random.default_rng([seed, *make.__name__.encode()])
    frame, params, settings = make(spark, rng, tmp_path)
    with settings_of(spark, settings):
        assert "direct" in _assert_same_rows(_trees(**params), frame, rng)


@pytest.fixture
def table(spark, tmp_path):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(4, 300)) * (rng.random((4, 300)) < 0.5)).astype(np.float32)
    columns = dict(zip("abcd", x, strict=True)) | {"label": rng.random(300), "id": range(300)}
    pq.write_table(pa.table(columns), tmp_path / "0.parquet", row_group_size=110)
    return spark.read.parquet(str(tmp_path))


def _assembled(frame, **params):
    return VectorAssembler(inputCols=list("abcd"), outputCol="features", **params).transform(frame)


@pytest.mark.parametrize("width", [2, 11, 12, 13])
def test_the_same_rows_are_sparse(spark, tmp_path, width):
    names = [f"x{i}" for i in range(width)]
    pq.write_table(pa.table([*np.tri(width, width + 1)], names), tmp_path / "0.parquet")
    assembler = VectorAssembler(inputCols=names, outputCol="features")
    frame = assembler.transform(spark.read.parquet(str(tmp_path)))
    ways = _assert_same_rows(_trees(labelCol="x0"), frame, np.random.default_rng(0))
    assert ways == {"cells", "direct"}


def test_hashes_and_remainders_are_those_of_spark(spark, tmp_path):
    columns = parquet_plans.draw_table(np.random.default_rng(0), 100)
    columns["long"] = pa.array(["aé\0z"[: at % 5] * (at // 5) for at in range(100)])
    columns["odd"] = pa.array(np.arange(-100, 0).view(np.float64))  # NaN in other bits
    pq.write_table(pa.table(columns), tmp_path / "0.parquet")
    names = [name for name in columns if name not in ("price", "huge", "a.b `c`")]
    hashes = [*map(F.xxhash64, names), F.xxhash64(*names)]
    remainders = [F.pmod(name, F.lit(7)) for name in ("i8", "i32", "i64")]
    frame = spark.read.parquet(str(tmp_path)).select(*hashes, *remainders)
    found = pa.Table.from_batches(direct_scan(frame, may_narrow=False).batches())
    assert found.to_pylist() == [row.asDict() for row in frame.collect()]


def test_the_assembler_still_raises_for_a_row_that_is_dropped_later(spark, table, tmp_path):
    model = _trees().fit(_assembled(table))
    spoilt = pq.read_table(tmp_path / "0.parquet").set_column(0, "a", [[np.nan] + [1.0] * 299])
    pq.write_table(spoilt, tmp_path / "_spoilt")
    (tmp_path / "_spoilt").rename(path := tmp_path / "1.parquet")
    frame = _assembled(spark.read.parquet(str(path))).where("id > 0")
    for action in (
        _trees().fit,
        lambda frame: model.transform(frame).select("prediction").collect(),
    ):
        with pytest.raises(Exception, match="Encountered NaN while assembling"):
            action(frame)


def test_transform_builds_a_vector_only_for_those_who_select_it(spark, table):
    frame = (
        _assembled(table, handleInvalid="keep").select("id", "features", "label").where("id > 9")
    )
    model = _trees().fit(frame)
    scored = model.transform(frame)
    with settings_of(spark, BRIDGE):
        wanted = model.transform(frame)
    assert scored.schema == wanted.schema
    assert sorted(scored.collect()) == sorted(wanted.collect())
    assert "UDF(struct" in plan_of(wanted.select("prediction"))
    assert "UDF(struct" not in plan_of(scored.select(frame["id"], "prediction"))
    # A cache after the assembler is not passed by.
    assert "InMemoryTableScan" in plan_of(model.transform(frame.cache()))
    frame.unpersist()


@pytest.mark.parametrize(("names", "kind"), [("ab", "float"), ("aba", "double"), ("ac", "double")])
def test_distinct_float_columns_travel_as_floats(spark, names, kind):
    rows = [(0.1, -0.0, 3), (None, 2.5, 0), (float("nan"), 0.0, 1), (0.0, 0.0, 0)]
    table = spark.createDataFrame(rows, "a float, b float, c int").localCheckpoint()

    def selection(invalid):
        assembler = VectorAssembler(inputCols=list(names), outputCol="features")
        frame = assembler.setHandleInvalid(invalid).transform(table)
        return Selection.of_features(frame, *_trees()._feature_columns(frame))

    sent = selection("keep").sent()
    cells = sent.frame.select(*sent.packed)
    assert cells.dtypes[0][1] == f"array<{kind}>"
    wanted = _counted(selection("keep").plain()._collect_as_arrow())
    assert _counted(sent.unpack(cells._collect_as_arrow())) == wanted
    strict = selection("error").sent()
    with pytest.raises(Exception, match=r"Encountered (null|NaN) while assembling"):
        strict.frame.select(*strict.packed).collect()


def test_a_ranker_finds_each_query_whole(spark, table):
    frame = table.withColumn("query", F.pmod("id", F.lit(37)).cast("string"))
    frame = _assembled(frame.withColumn("label", (F.col("label") > 0.7).cast("int")))
    ranker = BoostedTreesRanker(queryCol="query", maxIter=2, minWorkers=2, device="cpu")
    chosen = ranker.fit(frame)
    with settings_of(spark, BRIDGE):
        assert chosen.fingerprint == ranker.fit(frame).fingerprint
    assert chosen.rowSource == "read directly from 1 Parquet file"


@pytest.mark.parametrize(
    ("kind", "params", "result"),
    [
        (KMeans, {"k": 3}, lambda model: model.clusterCenters()),
        (LinearRegression, {}, lambda model: model.coefficients.toArray()),
    ],
)
def test_other_estimators_read_the_files_too(spark, table, kind, params, result):
    estimator, frame = kind(device="cpu", **params), _assembled(table)
    chosen = estimator.fit(frame)
    with settings_of(spark, BRIDGE):
        np.testing.assert_allclose(result(chosen), result(estimator.fit(frame)), rtol=1e-10)
    assert chosen.rowSource == "read directly from 1 Parquet file"


@pytest.mark.parametrize("settings", [{}, BRIDGE])
def test_a_wide_frame_takes_no_calls_to_the_jvm_for_each_column(
    spark, tmp_path, monkeypatch, settings
):
    names = [f"x{i}" for i in range(600)]
    cells = np.random.default_rng(0).integers(0, 9, (601, 20))
    pq.write_table(pa.table([*cells], [*names, "label"]), tmp_path / "0.parquet")
    frame, client = spark.read.parquet(str(tmp_path)), spark.sparkContext._gateway._gateway_client
    monkeypatch.setattr(client, "send_command", sending := Mock(wraps=client.send_command))
    with settings_of(spark, settings):
        model = _trees(featuresCols=names).fit(frame)
    assert model.rowSource.startswith("sent" if settings else "read directly")
    assert 0 < sum(call.args[0].startswith("c") for call in sending.call_args_list) < len(names)


def test_many_files_with_any_names_take_no_calls_to_the_jvm_for_each(spark, tmp_path, monkeypatch):
    odd = ["a b%20+#", "x; isDirectory=false; length=1; replication=1; blocksize=1; ", "a\nb\r}"]
    odd.append(f"{odd[1]}modification_time=5; ")
    paths = sorted(str(tmp_path / name) for name in (*odd, *map(str, range(400))))
    for number, path in enumerate(paths):
        pq.write_table(pa.table({"x": range(number % 3 + 1)}), path)
    frame, client = spark.read.parquet(str(tmp_path)), spark.sparkContext._gateway._gateway_client
    monkeypatch.setattr(client, "send_command", sending := Mock(wraps=client.send_command))
    files = direct_scan(frame, may_narrow=True).files
    assert [file[:3] for file in files] == [File.at(path)[:3] for path in paths]
    assert 0 < sum(call.args[0].startswith("c") for call in sending.call_args_list) < len(paths)


def test_a_summary_reads_only_large_files_itself(spark, tmp_path, monkeypatch, caplog):
    rows = spark.range(1000).selectExpr("id x", "id % 2 part").coalesce(1)
    rows.write.partitionBy("part").parquet(str(tmp_path / "rows"))
    whole = sum(file.stat().st_size for file in tmp_path.glob("rows/*/*.parquet"))
    assembler = VectorAssembler(inputCols=["x"], outputCol="features")
    frame = spark.read.parquet(str(tmp_path / "rows"))
    monkeypatch.setattr(row_sources, "direct_scan", planning := Mock(wraps=direct_scan))
    caplog.set_level(logging.INFO, "sparkml_gpu.fit")
    for rows, fewest, mean, is_planned, is_direct in (
        (frame, whole + 1, 499.5, False, False),
        (frame.where("part = 1"), whole, 500, True, False),
        (frame, whole, 499.5, True, True),
    ):
        monkeypatch.setattr(vectors, "_WORTH_READING_BYTES", fewest)
        model = StandardScaler(inputCol="features").fit(assembler.transform(rows))
        assert model.mean[0] == pytest.approx(mean)
        assert (planning.called, "read directly" in caplog.text) == (is_planned, is_direct)


@pytest.mark.parametrize("most_bytes", [2**20, 0], ids=["in the driver", "in tasks"])
def test_statistics_read_the_files_too(spark, table, caplog, monkeypatch, most_bytes):
    monkeypatch.setattr("sparkml_gpu.spark.run.driver_work._MOST_STATISTIC_BYTES", most_bytes)
    frame = _assembled(table)

    def figures():
        summary = stat.summarize(frame, "features", ["mean"], weightCol="label").first()
        return [
            summary["mean"].toArray(),
            stat.Correlation.corr(frame, "features", "spearman").first()[0].toArray(),
            stat.quantiles(frame, "features", [0.9], 0),
            stat.reduce(frame, "features", "argmax"),
        ]

    with caplog.at_level(logging.INFO, "sparkml_gpu.fit"):
        found = figures()
    assert caplog.text.count("Rows: read directly from 1 Parquet file\n") == 4
    assert caplog.text.count("the assembler's columns, because the result depends on Spark's") == 1
    with settings_of(spark, BRIDGE):
        for one, other in zip(found, figures(), strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-13)


def test_names_that_look_like_sql_stay_names(spark, table):
    names = ["${spark.app.name}", "a`, 1 as `b", "x.*"]
    frame = table.select(
        *(F.col(old).alias(new) for old, new in zip("abc", names, strict=True)), "label"
    )
    wanted = _trees(featuresCols=list("abc")).fit(table).featureImportances
    assert _trees(featuresCols=names).fit(frame).featureImportances == wanted
    safe = frame.withColumnRenamed(names[0], "a")
    assert _trees(featuresCols=["a", *names[1:]]).fit(safe).featureImportances == wanted


def test_an_unknown_source_is_refused(spark, table):
    with (
        settings_of(spark, {"spark.sparkml_gpu.rowSource": "direct"}),
        pytest.raises(InputError, match="must be auto or bridge"),
    ):
        _trees(featuresCols=["a"]).fit(table)
