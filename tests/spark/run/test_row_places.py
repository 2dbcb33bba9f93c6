"""A transform whose tasks read the files gives what one over the bridge does."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import Window
from pyspark.sql import functions as F

from sparkml_gpu.classification import BoostedTreesClassifier
from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.regression import LinearRegression
from sparkml_gpu.spark.session import row_places
from tests.support.parquet_plans import settings_of

pytest.importorskip("pyarrow", "15", "all rows go over the bridge")

NAMES = [f"x{at}" for at in range(12)]
N_ROWS = 3000


@pytest.fixture(autouse=True)
def _files_of_any_size(monkeypatch, trees_score_in_python):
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
    shown = "id", "rawPrediction" if "rawPrediction" in scored.columns else "prediction"
    assert sorted(scored.select(*shown).collect()) == sorted(wanted.select(*shown).collect()) != []
    return "row_index" in scored.select(*shown)._jdf.queryExecution().executedPlan().toString()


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


@pytest.mark.parametrize("kind", [BoostedTreesClassifier, LinearRegression])
def test_raw_columns(table, kind):
    frame = table.fillna("none", ["kind"])
    model = kind(featuresCols=[*NAMES, "kind"], maxIter=3, device="cpu").fit(frame)
    assert _is_looked_up(model, frame)


def test_the_result_can_meet_itself_and_its_input(model, table):
    scored = model.transform(_assembled(table))
    others = scored.select((F.col("id") + 1).alias("id"), F.col("prediction").alias("before"))
    joined = scored.join(others, "id").join(table.select("id", F.col("x0").alias("y")), "id")
    wanted = dict(scored.select("id", "prediction").collect())
    found = joined.where("x0 = y").select("id", "before", "prediction").collect()
    assert sorted(found) == [(at, wanted[at - 1], wanted[at]) for at in range(1, 2 * N_ROWS)]


def test_stored_vectors_and_caches(spark, model, table, tmp_path):
    _assembled(table).select("id", "features").write.parquet(path := str(tmp_path / "vectors"))
    stored = spark.read.parquet(path)
    assert _is_looked_up(model, stored)
    assert not _is_looked_up(model, stored.cache().select("*"))
    stored.unpersist()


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


def test_the_assembler_refuses_a_null(model, table):
    scored = model.transform(_assembled(table, ["gappy", *NAMES[1:]])).select("prediction")
    with pytest.raises(Exception, match="null or NaN, from column 'gappy'"):
        scored.collect()


def test_tasks_of_another_python_get_their_rows_from_spark(spark, table, monkeypatch):
    assert len(row_places.columns(table)) == 3
    monkeypatch.setattr(spark.sparkContext, "pythonExec", "/bin/sh")
    with pytest.raises(NotPlainError, match="cannot tell"):
        row_places.columns(table)
