"""MLlib is the oracle: for the fits, the summaries, the saved folders and its own doctests."""

import doctest
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyspark
import pytest
from pyspark.ml import classification as stock_classification
from pyspark.ml import regression as stock_regression
from pyspark.ml.linalg import DenseMatrix, Matrices, Vectors

from sparkml_gpu import classification, regression
from sparkml_gpu.serving import load_model
from tests.support.frames import collected, frame_of
from tests.support.linear import (
    CONVERGED,
    fit,
    objective,
    objective_of,
    real_table,
    sweep_case,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*before it converged")

HOME = Path(pyspark.__file__).parent
MODULES = {
    "LogisticRegression": (classification, stock_classification),
    "LinearRegression": (regression, stock_regression),
}
slow = pytest.mark.sweep


def estimators(table, params):
    name = "LogisticRegression" if table.classify else "LinearRegression"
    given = {
        key: DenseMatrix(*value.shape, value.ravel("F")) if "Bounds" in key else value
        for key, value in params.items()
    }
    given |= {} if table.weight is None else {"weightCol": "w"}
    return [getattr(module, name)(**given) for module in MODULES[name]]


def numbers(model):
    if hasattr(model, "coefficientMatrix"):
        return model.coefficientMatrix.toArray(), model.interceptVector.toArray(), 1.0
    return model.coefficients.toArray()[None], np.array([model.intercept]), model.scale


def seeds(quick, count):
    return [pytest.param(seed, marks=[] if seed in quick else slow) for seed in range(count)]


@pytest.mark.parametrize("seed", seeds((1,), 40))
def test_run_to_convergence_the_coefficients_are_mllibs(spark, seed):
    table, encoding, params = sweep_case(seed)
    params |= CONVERGED
    ours = fit(table, encoding, **params)
    theirs = estimators(table, params)[1].fit(frame_of(spark, table, encoding, partitions=1))
    coefficients, intercepts, scale = numbers(theirs)
    tolerance = 1e-4
    if "loss" in params or "lowerBoundsOnCoefficients" in params:
        # Here MLlib's optimiser may stop short of the minimum, whatever `tol` is.
        gain = objective(table, params, *numbers(theirs)) / objective_of(table, params, ours) - 1
        assert gain > -1e-12
        tolerance = 5e-4 if gain > 1e-10 else tolerance
    # Also in standard units, in which a column of large values counts as much as any.
    for units in (1, ours.deviations):
        gaps = abs(ours.coefficients - coefficients) * units
        assert gaps.max() <= tolerance * abs(coefficients * units).max()
    assert ((ours.coefficients == 0) == (coefficients == 0)).all()
    np.testing.assert_allclose(ours.intercepts, intercepts, 1e-3, 1e-4)
    assert getattr(ours, "scale", 1.0) == pytest.approx(scale, rel=1e-4)
    if len(ours.history) > 1:
        assert ours.history[-1] == pytest.approx(theirs.summary.objectiveHistory[-1], rel=1e-7)


@pytest.mark.parametrize("seed", seeds((1, 2), 40))
def test_a_fit_that_is_cut_short_stops_where_mllibs_does(spark, seed):
    table, encoding, params = sweep_case(seed)
    params = {key: each for key, each in params.items() if key != "loss" and "Bounds" not in key}
    params["maxIter"] = (3, 10, 20)[seed % 3]
    if not (table.classify or params["regParam"]):  # we solve singular normal equations exactly
        params["solver"] = "l-bfgs"
    ours = fit(table, encoding, **params)
    theirs = estimators(table, params)[1].fit(frame_of(spark, table, encoding, partitions=1))
    expected = numbers(theirs)[0] * ours.deviations
    assert abs(ours.coefficients * ours.deviations - expected).max() <= 1e-4 * abs(expected).max()


@slow
@pytest.mark.parametrize("seed", range(15))
def test_by_default_the_objective_is_no_worse_than_mllibs(spark, seed):
    """To within `tol`, where both stop. Only the last ten have any Params, and none on stopping."""
    table, encoding, params = sweep_case(seed)
    params = params if seed >= 5 else {}
    ours = fit(table, encoding, **params)
    theirs = estimators(table, params)[1].fit(frame_of(spark, table, encoding, partitions=1))
    found, expected = objective_of(table, params, ours), objective(table, params, *numbers(theirs))
    assert found <= expected + 1e-6 * max(expected, 0.01)


@pytest.mark.parametrize("name", MODULES)
def test_every_param_default_and_member_is_here(spark, name):
    ours, theirs = (getattr(module, name)() for module in MODULES[name])
    defaults = {param.name: value for param, value in theirs.extractParamMap().items()}
    assert defaults == {key: ours.getOrDefault(key) for key in defaults}
    for kind in (each for each in MODULES[name][1].__all__ if re.search(f"^(Binary)?{name}", each)):
        own, stock = (getattr(module, kind) for module in MODULES[name])
        assert own is not stock
        assert not {each for each in dir(stock) if each[0] != "_"} - set(dir(own))


def assert_same_summary(ours, theirs):
    assert type(ours).__name__ == type(theirs).__name__
    for name in (each for each in dir(theirs) if each[0] != "_"):
        if name in ("predictions", "objectiveHistory", "totalIterations"):
            continue
        try:
            expected = getattr(theirs, name)
        except Exception:  # standard errors, for one
            with pytest.raises(ValueError, match="only in the training summary"):
                getattr(ours, name)
            continue
        found = getattr(ours, name)
        if callable(expected):
            found, expected = found(0.5), expected(0.5)
        if hasattr(expected, "collect"):
            assert found.columns == expected.columns
            found, expected = (np.array(each.collect()) for each in (found, expected))
        assert found == (expected if isinstance(expected, str) else pytest.approx(expected)), name


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("diabetes", {"regParam": 3.0}),
        ("breast_cancer", {"regParam": 0.05, "elasticNetParam": 0.9, "threshold": 0.8}),
        ("wine", {"regParam": 0.3, "elasticNetParam": 0.9, "thresholds": [0.2, 0.5, 0.3]}),
        pytest.param("diabetes", {"fitIntercept": False}, marks=slow),
        pytest.param("diabetes", {"loss": "huber"}, marks=slow),
    ],
)
def test_scores_summaries_and_folders_are_mllibs(spark, name, params, tmp_path):
    table = real_table(name)
    table = replace(table, weight=np.arange(len(table.y)) % 4 / 2)
    rows, (ours, theirs) = frame_of(spark, table, "mixed", 1), estimators(table, params)
    model = ours.fit(rows)
    twin = model.to_mllib()
    model._give_summary(twin)
    assert_same_summary(model.summary, twin.summary)
    assert twin.summary.objectiveHistory == model.summary.objectiveHistory
    if name == "diabetes" and "loss" not in params:  # whose standard errors `twin` got from us
        assert_same_summary(model.summary, theirs.fit(rows).summary)
    if "loss" in params:
        assert_same_summary(model.evaluate(rows), twin.evaluate(rows))

    twin.save(str(tmp_path / "stock"))
    loaded = type(model).load(str(tmp_path / "stock"))
    local = load_model(tmp_path / "stock")
    scored = twin.transform(rows)
    for output in model._fitted.outputs:
        expected = collected(scored, output)
        for each in (model, loaded, local):
            np.testing.assert_allclose(each.predict_array(table.x, output), expected, atol=1e-12)
    assert (loaded.getRegParam(), loaded.hasSummary) == (model.getRegParam(), False)


@slow
def test_long_curves_are_thinned_as_mllibs_are(spark):
    table = real_table("breast_cancer")
    noise = np.random.default_rng(0).standard_normal((5690, 12))
    table = replace(table, x=table.x.repeat(10, axis=0) + noise, y=table.y.repeat(10))
    rows = frame_of(spark, table, partitions=1)
    model = classification.LogisticRegression(regParam=1.0).fit(rows)
    ours, theirs = model.summary, model.to_mllib().evaluate(rows)
    assert 1000 < ours.roc.count() == pytest.approx(theirs.roc.count(), abs=4)
    assert ours.areaUnderROC == pytest.approx(theirs.areaUnderROC, abs=1e-5)


def test_estimators_with_bounds_are_saved_and_mllibs_are_loaded(spark, tmp_path):
    bounds = {
        "lowerBoundsOnCoefficients": Matrices.dense(2, 2, [1, 2, 3, 4]),
        "upperBoundsOnIntercepts": Vectors.dense(1, 5),
    }
    for at, module in enumerate(MODULES["LogisticRegression"]):
        module.LogisticRegression(maxIter=7, **bounds).save(str(tmp_path / str(at)))
        loaded = classification.LogisticRegression.load(str(tmp_path / str(at)))
        assert {name: loaded.getOrDefault(name) for name in bounds} == bounds
        assert loaded.getMaxIter() == 7


@pytest.mark.parametrize(
    "name", [pytest.param("LogisticRegression", marks=slow), "LinearRegression"]
)
def test_pysparks_doctest_passes(spark, name, tmp_path):
    ours, theirs = MODULES[name]
    names = {kind: getattr(ours, kind) for kind in (name, f"{name}Model")}
    names |= {"spark": spark, "sc": spark.sparkContext, "temp_path": str(tmp_path)}
    text = getattr(theirs, name).__doc__.replace('"data/', f'"{HOME}/data/')
    test = doctest.DocTestParser().get_doctest(text, names, name, "", 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert (failed, tried > 30) == (0, True)
