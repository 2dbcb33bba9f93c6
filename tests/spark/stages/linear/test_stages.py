"""What the linear stages do beyond MLlib's."""

from pathlib import Path

import numpy as np
import pytest
from pyspark import cloudpickle
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from sparkml_gpu import InputError
from sparkml_gpu.classification import LogisticRegression, LogisticRegressionModel
from sparkml_gpu.linear.model import RegressionFit
from sparkml_gpu.regression import LinearRegression, LinearRegressionModel
from sparkml_gpu.serving import load_model
from tests.support.frames import collected, frame_of
from tests.support.linear import fit, real_table

SAVED = Path(__file__).parents[2] / "saved" / "v3"

_rng = np.random.default_rng(0)
AGE, CITY = _rng.integers(20, 60, 200), _rng.choice(["Bergen", "Oslo"], 200)
PAY = 3.0 * AGE + 20 * (CITY == "Oslo") + _rng.standard_normal(200)
RAW = {"featuresCols": ["age", "city"]}


@pytest.fixture(scope="module")
def people(spark):
    band = np.where(PAY + 10 * _rng.logistic(size=200) > 150, "high", "low")
    cells = zip(range(200), AGE.tolist(), CITY.tolist(), PAY.tolist(), band.tolist(), strict=True)
    return spark.createDataFrame(cells, "id int, age int, city string, pay double, band string")


def test_raw_columns_have_named_coefficients_and_standard_errors(people):
    model = LinearRegression(labelCol="pay", **RAW).fit(people)
    assert model.featureNames == ["age", "city=Bergen", "city=Oslo"]
    design = np.c_[AGE, CITY == "Oslo", np.ones(200)]
    (age, oslo, intercept), [squares], *_ = np.linalg.lstsq(design, PAY, rcond=None)
    assert [*model.coefficients, model.intercept] == pytest.approx([age, 0, oslo, intercept])
    errors = np.sqrt(np.linalg.inv(design.T @ design).diagonal() * squares / 197)
    assert model.summary.coefficientStandardErrors == pytest.approx(np.insert(errors, 1, np.inf))
    assert model.predict({"age": 1, "city": "Bodø"}) == pytest.approx(age + intercept)
    assert cloudpickle.loads(cloudpickle.dumps(model)).intercept == model.intercept
    assert model.copy().hasSummary
    with pytest.raises(InputError, match="Column 'age' has NaN or a null"):
        LinearRegression(labelCol="pay", **RAW).fit(people.replace(30, None, "age"))


@pytest.mark.parametrize("weight", ["", "age"])
def test_a_summary_keeps_its_digits_far_from_zero(people, weight):
    far = people.withColumn("pay", people.pay + 1e9)
    model = LinearRegression(labelCol="pay", weightCol=weight, **RAW).fit(far)
    others = far.withColumn("pay", far.pay + 5)  # so that the errors have a mean
    scored, weights = model.transform(others), AGE if weight else np.ones(200)
    label, prediction = (collected(scored, name) - 1e9 for name in ("pay", "prediction"))
    total = np.cov(label, aweights=weights) * (weights.sum() - 1)
    explained = np.average((prediction - np.average(label, weights=weights)) ** 2, weights=weights)
    summary = model.evaluate(others)
    assert summary.r2 == pytest.approx(1 - weights @ (label - prediction) ** 2 / total)
    assert summary.explainedVariance == pytest.approx(explained)
    with pytest.raises(InputError, match="no rows"):
        print(model.evaluate(far.limit(0)).r2)
    if weight:
        with pytest.raises(InputError, match="'age' is 0 in every row"):
            print(model.evaluate(far.withColumn("age", far.age * 0)).r2)


def test_string_labels_are_named_and_a_short_fit_says_so(people):
    estimator = LogisticRegression(labelCol="band", predictedLabelCol="guess", maxIter=3, **RAW)
    with pytest.warns(UserWarning, match="stopped after 3 iterations"):
        model = estimator.fit(people)
    assert (model.labels, model.converged, model.positiveClass) == (["high", "low"], False, 0)
    right = collected(model.transform(people), "guess") == collected(people, "band")
    assert 0.8 < right.mean() == pytest.approx(model.summary.accuracy)
    assert model.setThreshold(1.0).summary.recallByLabel == [1, 0]
    assert model.summary is model.summary


def test_a_grid_on_two_workers_with_gpus(spark_gpu, task_launches):
    table = real_table("wine").take(np.s_[::4])
    estimator = LogisticRegression(numWorkers=2, maxIter=3, device="cuda")
    rows, strengths = frame_of(spark_gpu, table), (0.1, 1.0)
    with pytest.warns(UserWarning, match="before it converged"):
        models = estimator.fit(rows, [{estimator.regParam: each} for each in strengths])
    for model, strength in zip(models, strengths, strict=True):
        expected = fit(table, maxIter=3, regParam=strength).coefficients
        np.testing.assert_allclose(model.coefficientMatrix.toArray(), expected)
    found = collected(model.transform(rows), "probability")
    np.testing.assert_allclose(found, model.predict_array(table.x, "probability"))
    assert {"linear_gradient<double>", "linear_margins<double>"} <= set(task_launches())


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        (Vectors.dense(1, np.nan), "has NaN, an infinity"),
        (Vectors.sparse(2, {1: -np.inf}), "has NaN, an infinity"),
        (Vectors.sparse(3, {}), "has a row of size 3"),
        (None, "has a null"),
    ],
)
def test_the_jvm_refuses_what_python_would(spark, vector, message):
    model = LinearRegressionModel()
    model._fitted = RegressionFit.from_mllib([{"coefficients": np.eye(2)[0], "intercept": 0.0}], {})
    rows = spark.createDataFrame([(Vectors.sparse(2, {}),), (vector,)], ["features"]).coalesce(1)
    with pytest.raises(Exception, match=f"Column 'features' {message}"):
        model.transform(rows).select(F.sum("prediction")).collect()


def test_threshold_and_thresholds_follow_each_other():
    stage = LogisticRegression(thresholds=[3.0, 1.0])
    assert stage.getThreshold() == 0.25
    assert stage.setThreshold(0.75).getThresholds() == [0.25, 0.75]
    with pytest.raises(ValueError, match="Set only one"):
        stage.setParams(thresholds=[1.0, 1.0])


@pytest.mark.parametrize(
    ("kind", "folder", "expected"),
    [(LinearRegressionModel, "linear", 11.0), (LogisticRegressionModel, "logistic", 1.0)],
)
def test_a_model_of_format_3_opens(spark, kind, folder, expected):
    """Of 1 + 2x + 4(city = b), and of whether that is above 6."""
    row = {"x": 3.0, "city": "b"}
    assert kind.load(str(SAVED / folder)).predict(row) == pytest.approx(expected)
    local = load_model(SAVED / folder)
    assert local.predict_array(row) == pytest.approx([expected])
    assert local.predict(row)["label" if local.labels else "prediction"] == pytest.approx(expected)
