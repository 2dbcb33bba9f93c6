"""The scalers, Normalizer and PCA beside their MLlib twins."""

from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import feature as mllib
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.linalg import SparseVector, Vectors
from pyspark.sql import functions
from sklearn import datasets

from sparkml_gpu import InputError, feature
from sparkml_gpu.spark.session import compat
from sparkml_gpu.spark.stages.statistics import vectors as statistics
from tests.support.frames import collected, frame_of, plan_of
from tests.support.tables import Table

FITTED = {
    "StandardScaler": ["mean", "std"],
    "MinMaxScaler": ["originalMin", "originalMax"],
    "MaxAbsScaler": ["maxAbs"],
    "RobustScaler": ["median", "range"],
    "PCA": ["explainedVariance"],
}
TWINS = [*FITTED, *(f"{name}Model" for name in FITTED), "Normalizer"]
COLUMNS = {"inputCol": "features", "outputCol": "out"}


def table_frame(spark, x, encoding):
    return frame_of(spark, Table(x, np.zeros(len(x))), encoding).withMetadata("features", {})


@pytest.fixture(scope="module")
def frames(spark):
    digits = datasets.load_digits().data[:600]  # half zeros, and some constant columns
    digits[::2] *= digits[::2] > 11
    gaps = np.array([[1, np.nan, 0, 7], [2, 3, 0, 7], [3, -5, np.nan, 7], [4, 0, np.inf, 7]])
    return {
        "tumours": table_frame(spark, datasets.load_breast_cancer().data, "dense"),
        "digits": table_frame(spark, digits, "mixed"),
        "gaps": table_frame(spark, gaps, "mixed"),
    }


def stays_in_jvm(frame):
    plan = plan_of(frame)
    return "Python" not in plan and "Arrow" not in plan


def on_both_routes(stage, frame):
    """The result as it comes, and from our own kernels."""
    with patch.object(stage, "_stays_in_jvm", lambda: False):
        through_python = stage.transform(frame)
    result = stage.transform(frame)
    assert not stays_in_jvm(through_python)
    assert result.schema == through_python.schema
    assert stays_in_jvm(result)
    return [result, through_python]


def assert_same_vectors(results, theirs, signs=1):
    *found, wanted = (
        [row.out for row in sorted(f.select("id", "out").collect())] for f in (*results, theirs)
    )
    for vectors in found:
        assert list(map(type, vectors)) == list(map(type, wanted))
        x, y = (np.array([vector.toArray() for vector in each]) for each in (vectors, wanted))
        assert_allclose(x * signs, y, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", TWINS)
def test_twins_have_the_same_params_and_members(spark, name):
    ours, theirs = getattr(feature, name), getattr(mllib, name)
    assert {member for member in dir(theirs) if member[0] != "_"} <= set(dir(ours))
    if not name.endswith("Model"):

        def defaults(stage):
            named = {p.name: value for p, value in stage.extractParamMap().items()}
            return named | {"outputCol": named["outputCol"].removeprefix(stage.uid)}

        assert {p.name for p in ours().params} == {p.name for p in theirs().params} | {"device"}
        assert defaults(ours()) == defaults(theirs()) | {"device": "auto"}


@pytest.mark.parametrize(
    ("name", "table", "params"),
    [
        ("StandardScaler", "tumours", {"withMean": True}),
        ("StandardScaler", "digits", {}),
        ("StandardScaler", "digits", {"withMean": True, "withStd": False}),
        ("MinMaxScaler", "tumours", {"min": -2.0, "max": 3.0}),
        ("MinMaxScaler", "digits", {}),
        ("MinMaxScaler", "gaps", {}),
        ("MaxAbsScaler", "tumours", {}),
        ("MaxAbsScaler", "digits", {}),
        ("MaxAbsScaler", "gaps", {}),
        ("RobustScaler", "tumours", {"lower": 0.1, "upper": 0.95, "withCentering": True}),
        ("RobustScaler", "digits", {}),
        ("RobustScaler", "gaps", {"withCentering": True, "withScaling": False}),
        ("PCA", "tumours", {"k": 3}),
        ("PCA", "digits", {"k": 5}),
    ],
)
def test_models_agree_with_mllib(frames, name, table, params):
    exact = {"relativeError": 0.0} if name == "RobustScaler" else {}
    frame, params = frames[table], COLUMNS | params | exact
    ours = getattr(feature, name)(**params, device="cpu").fit(frame)  # on our own kernels
    theirs = getattr(mllib, name)(**params).fit(frame)
    for member in FITTED[name]:
        assert_allclose(getattr(ours, member), getattr(theirs, member), rtol=1e-9)
    signs = 1
    if name == "PCA":
        signs = np.sign((ours.pc.toArray() * theirs.pc.toArray()).sum(axis=0))
        assert_allclose(ours.pc.toArray() * signs, theirs.pc.toArray(), atol=1e-9)
    ours, theirs = on_both_routes(ours, frame), theirs.transform(frame)
    assert ours[0].schema["out"].metadata == theirs.schema["out"].metadata
    assert_same_vectors(ours, theirs, signs)


@pytest.mark.parametrize(("table", "p"), [("tumours", 2), ("digits", 1.5), ("gaps", np.inf)])
def test_normalizer_agrees_with_mllib(frames, table, p):
    ours, theirs = (each.Normalizer(p=p, **COLUMNS) for each in (feature, mllib))
    assert_same_vectors(on_both_routes(ours, frames[table]), theirs.transform(frames[table]))


@pytest.mark.parametrize("name", ["StandardScaler", "MinMaxScaler", "MaxAbsScaler"])
def test_a_fit_of_one_pass_stays_in_the_jvm_unless_a_device_is_named(frames, name):
    stage = getattr(feature, name)(**COLUMNS)
    with patch.object(statistics, "aggregate", side_effect=AssertionError):
        found = stage.fit(frames["gaps"])
    wanted = stage.setDevice("cpu").fit(frames["gaps"])
    for member in FITTED[name]:
        assert_allclose(getattr(found, member), getattr(wanted, member), rtol=1e-9)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1.0], [1.0, 2.0]], "different sizes, 1 and 2"),
        ([], "has no rows"),
        ([[]], "size 0|empty|no "),
    ],
)
def test_a_fit_in_the_jvm_names_bad_rows(spark, rows, message):
    arrays = functions.explode(functions.lit(rows).cast("array<array<double>>")).alias("x")
    frame = spark.range(0, 1, 1, 1).select(arrays).select(array_to_vector("x").alias("features"))
    with pytest.raises(InputError, match=f"'features'.*({message})"):
        feature.StandardScaler(**COLUMNS).fit(frame)


def test_known_models(spark):
    frame = spark.createDataFrame(
        [(i, [i * 1.0] * 2) for i in (1, 2, 3, 4)], "id int, features array<float>"
    )
    robust = feature.RobustScaler(**COLUMNS).fit(frame)
    assert (list(robust.median), list(robust.range)) == ([2, 2], [2, 2])
    projected = feature.PCA(k=1, **COLUMNS).fit(frame).transform(frame)
    assert_allclose(collected(projected, "out").ravel(), 2**0.5 * np.arange(1, 5))


def test_a_pipeline_runs_on_the_gpu_and_survives_saving(spark_gpu, task_launches, frames, tmp_path):
    def pipeline(library, **device):
        names = [
            "Normalizer",
            "MaxAbsScaler",
            "StandardScaler",
            "RobustScaler",
            "MinMaxScaler",
            "PCA",
        ]
        stages = [getattr(library, n)(inputCol="features", outputCol=n, **device) for n in names]
        stages[-1].setK(2).setOutputCol("out")
        return Pipeline(stages=stages)

    frame = frames["digits"].where("id < 40").coalesce(1)
    model = pipeline(feature, device="cuda").fit(frame)
    model.save(str(tmp_path / "model"))
    loaded = PipelineModel.load(str(tmp_path / "model"))
    assert [type(stage) for stage in loaded.stages] == [type(stage) for stage in model.stages]
    ours, theirs = (
        each.transform(frame).drop(*frame.columns).collect()
        for each in (loaded, pipeline(mllib).fit(frame))
    )
    assert not any(stays_in_jvm(stage.transform(frame)) for stage in loaded.stages)
    for one, other in zip(ours, theirs, strict=True):
        for vector, twin in zip(one, other, strict=True):
            assert_allclose(abs(vector.toArray()), abs(twin.toArray()), atol=1e-9)  # PCA's signs
    assert {"fold<double,Weighted>", "fold<double,Pairs>"} <= set(task_launches())


def test_a_null_row_gives_null_but_cannot_be_fitted(spark):
    rows = [(0, Vectors.sparse(3, [1], [4.0])), (1, None), (2, Vectors.dense(1, 2, 0))]
    frame = spark.createDataFrame(rows, ["id", "features"]).coalesce(1).localCheckpoint()
    scaler = feature.MaxAbsScaler(**COLUMNS)
    with pytest.raises(InputError, match="'features' has a null"):
        scaler.fit(frame)
    for result in on_both_routes(scaler.fit(frame.dropna()), frame):
        found = [row.out for row in result.collect()]
        assert found == [SparseVector(3, [1], [1.0]), None, Vectors.dense(1, 0.5, 0)]
    normalized = feature.Normalizer(p=np.inf, **COLUMNS).transform(frame)
    assert [row.out and max(row.out.values) for row in normalized.collect()] == [1, None, 1]


@pytest.mark.parametrize("older_spark", [False, True])
def test_the_jvm_names_a_row_of_another_size(spark, monkeypatch, older_spark):
    monkeypatch.setattr(compat, "copies_costly_steps_into_filters", lambda _: older_spark)
    name = "it's {} a.`b`"
    rows = [Vectors.dense(1, 2, 3), None, Vectors.dense(1, 2), Vectors.sparse(4, {0: 1})]
    frame = spark.createDataFrame(spark.sparkContext.parallelize(enumerate(rows), 1), ["id", name])
    frame = frame.localCheckpoint()
    model = feature.MaxAbsScaler(inputCol=name, outputCol="o.ut").fit(frame.where("id = 0"))
    result = model.transform(frame)
    assert [row["o.ut"] for row in result.where("id < 2").collect()] == [
        Vectors.dense(1, 1, 1),
        None,
    ]
    for row, size in ((2, 2), (3, 4)):
        with pytest.raises((PySparkException, Py4JJavaError)) as caught:
            result.where(result.id == row).collect()
        assert f"'{name}' has a row of size {size}, and the model was" in str(caught.value)


def test_min_max_does_not_fill_in_wide_rows(spark):
    frame = spark.range(0, 2, 1, 1).select(
        array_to_vector(functions.expr("array_repeat(id * 1d, 500)")).alias("features")
    )
    model = feature.MinMaxScaler(**COLUMNS).fit(frame)
    assert not stays_in_jvm(model.transform(frame))
    assert stays_in_jvm(model.setMin(-1).transform(frame))  # no zero stays zero


def test_a_filter_after_several_stages_has_a_small_plan(spark, frames):
    """Older Sparks copy a stage's input into the filter, once for each mention of it."""
    frame = frames["gaps"]
    model = feature.MaxAbsScaler(**COLUMNS).fit(frame)
    spark.conf.set(compat._SINGLE_EVALUATION, "false")
    try:
        for _ in range(3):
            frame = model.transform(frame).select(functions.col("out").alias("features"))
        kept = frame.where(vector_to_array("features")[0] > 0.02)
        assert kept._jdf.queryExecution().optimizedPlan().toString().count(".serialize") == 3
        assert kept.count() == 3
    finally:
        spark.conf.unset(compat._SINGLE_EVALUATION)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: feature.PCA(**COLUMNS), "PCA needs k"),
        (lambda: feature.PCA(k=2), "PCA needs inputCol"),
        (lambda: feature.MinMaxScaler(min=1, **COLUMNS), "min must be the smaller"),
        (lambda: feature.RobustScaler(lower=0.8, **COLUMNS), "lower is 0.8 and upper is 0.75"),
        (lambda: feature.Normalizer(p=0.5), "p is 0.5; it must be at least 1"),
        (lambda: feature.StandardScaler(inputCol="id"), r"'id' \(inputCol\) has type bigint"),
        (lambda: feature.StandardScaler(inputCol="features", outputCol="id"), "already exists"),
    ],
)
def test_bad_settings_are_named(frames, make, message):
    with pytest.raises(InputError, match=message):
        make().fit(frames["gaps"])
