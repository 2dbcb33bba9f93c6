"""Losses, offsets, rare classes and validation metrics, against XGBoost and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkml_gpu import InputError
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees.boost.locations import locations
from sparkml_gpu.trees.model import scoring
from sparkml_gpu.trees.objectives import QUANTILE
from tests.support.tables import Table, awkward, margins, train
from tests.trees.boost.test_boosting import grid_table


def amounts(n_rows=2000):
    table = grid_table(n_rows=n_rows)
    return replace(table, y=np.exp(table.y / 2), offset=np.cos(np.arange(n_rows)))


def predictions(model, table):
    offset = 0 if table.offset is None else table.offset
    return scoring.predicted_numbers(model, margins(model, table.x)[:, 0] + offset)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"loss_type": "gamma"}, {"objective": "reg:gamma"}),
        (
            {"loss_type": "tweedie", "loss_parameter": 1.3},
            {"objective": "reg:tweedie", "tweedie_variance_power": 1.3},
        ),
        (
            {"loss_type": "poisson", "max_delta_step": 0},
            {"objective": "count:poisson", "max_delta_step": 0},
        ),
        ({"max_delta_step": 0.4}, {"max_delta_step": 0.4}),
        (
            {"scale_pos_weight": 7.0, "max_delta_step": 0.8},
            {"objective": "binary:logistic", "scale_pos_weight": 7, "max_delta_step": 0.8},
        ),
        ({"monotone_constraints": ((0, 1), (1, -1))}, {"monotone_constraints": "(1,-1,0,0)"}),
    ],
)
def test_margins_with_offsets_are_xgboosts(ours, theirs):
    xgboost = pytest.importorskip("xgboost")
    table = amounts()
    if "scale_pos_weight" in ours:
        table = replace(table, y=(table.y > 2) * 1.0, classify=True)
    model = train(table, max_iter=6, step_size=0.3, max_depth=3, **ours)
    start = model.base + table.offset
    rows = xgboost.DMatrix(table.x, table.y, weight=table.weight, base_margin=start)
    rival = xgboost.train({"eta": 0.3, "max_depth": 3, **theirs}, rows, 6)
    found = margins(model, table.x)[:, 0] + table.offset
    np.testing.assert_allclose(found, rival.predict(rows, output_margin=True), atol=1e-5)


def reference_loss(name, y, predicted, weights):
    metrics = pytest.importorskip("sklearn.metrics")
    if name == "huber":
        huber = pytest.importorskip("scipy.special").huber
        return np.average(huber(0.7, y - predicted), weights=weights)
    if name in ("absolute", "quantile"):
        alpha, factor = (0.5, 2) if name == "absolute" else (0.8, 1)
        return factor * metrics.mean_pinball_loss(y, predicted, sample_weight=weights, alpha=alpha)
    power = {"squared": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}[name]
    return metrics.mean_tweedie_deviance(y, predicted, sample_weight=weights, power=power)


LOSSES = ["squared", "absolute", "huber", "quantile", "poisson", "gamma", "tweedie"]
PARAMETERS = {"huber": 0.7, "quantile": 0.8}


@pytest.mark.parametrize("name", LOSSES)
def test_the_history_is_the_loss_and_the_base_minimises_it(name):
    table = amounts()
    if name != "gamma":
        table.y[::5] = 0
    model = train(table, max_iter=5, loss_type=name, loss_parameter=PARAMETERS.get(name))
    expected = reference_loss(name, table.y, predictions(model, table), table.weight)
    assert model.history.training[-1] == pytest.approx(expected, rel=1e-7)
    assert (np.diff(model.history.training) < 0).all()
    shifts = np.array([-1, 0, 1]) * (0.03 if name == "huber" else 0.001)  # Huber's stops short
    constants = [scoring.predicted_numbers(model, model.base + table.offset + by) for by in shifts]
    assert np.argmin([reference_loss(name, table.y, c, table.weight) for c in constants]) == 1


@given(
    rows=st.lists(
        st.tuples(
            st.floats(-1e50, 1e50) | st.sampled_from([0.0, 1.0]),
            st.integers(0, 9),
            st.integers(-1, 2),
        ),
        min_size=1,
        max_size=60,
    ),
    share=st.sampled_from([1 / 64, 0.25, 0.5, 0.875]),
)
def test_selection_finds_numpys_weighted_quantile(device, rows, share):
    values, weights, groups = map(np.array, zip(*rows, strict=True))
    given_rows = map(device.to_device, (values, weights, groups * 1.0))
    found = locations(Worker(device), QUANTILE.at(share), *given_rows, 3)
    for group in range(3):
        own = np.repeat(values[groups == group], weights[groups == group])
        assert found[group] == (np.quantile(own, share, method="inverted_cdf") if len(own) else 0)


@pytest.mark.parametrize("name", ["absolute", "quantile", "huber"])
def test_leaves_are_located_among_their_residuals(name):
    table = replace(amounts(), weight=None)
    model = train(
        table,
        max_iter=1,
        max_depth=3,
        step_size=1,
        loss_type=name,
        loss_parameter=PARAMETERS.get(name),
    )
    found, residuals = margins(model, table.x)[:, 0], table.y - table.offset
    assert len(np.unique(found)) == 8
    for value in np.unique(found):
        own = residuals[found == value]
        expected = np.quantile(own, 0.8 if name == "quantile" else 0.5, method="inverted_cdf")
        for _ in range(4 * (name == "huber")):
            expected += np.clip(own - expected, -0.7, 0.7).mean()
        assert value == pytest.approx(expected, abs=1e-9)


def test_a_quantile_model_covers_its_share_of_a_hold_out():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, (60_000, 3))
    y = 100 * (np.sin(2 * x[:, 0]) + rng.exponential(0.2 + x[:, 1]))
    model = train(Table(x[:20_000], y[:20_000]), loss_type="quantile", loss_parameter=0.9)
    covered = y[20_000:] <= margins(model, x[20_000:])[:, 0]
    assert 0.88 <= covered.mean() <= 0.92
    assert 0.87 <= covered[x[20_000:, 1] > 2].mean() <= 0.93


@pytest.mark.parametrize(
    ("name", "n_classes", "loss"),
    [
        *((name, 2, "squared") for name in ("areaunderroc", "areaunderpr", "accuracy")),
        ("accuracy", 3, "squared"),
        ("rmse", 0, "poisson"),
        ("mae", 0, "squared"),
    ],
)
def test_metrics_are_scikit_learns_and_decide_the_best_round(name, n_classes, loss):
    metrics = pytest.importorskip("sklearn.metrics")
    table = awkward(n_classes=n_classes)
    table.y = abs(table.y)
    chosen = {"validation_metric": name, "loss_type": loss, "early_stopping_rounds": 4}
    model = train(table, step_size=0.6, scale_pos_weight=3 if n_classes == 2 else 1, **chosen)
    scores, held_out = model.history.metric, table.take(table.validation & (table.weight > 0))
    best = np.argmax(scores) if n_classes else np.argmin(scores)
    assert model.history.best_round == best == len(scores) - 5
    found, y, weights = margins(model, held_out.x), held_out.y, {"sample_weight": held_out.weight}
    if name == "areaunderpr":
        precision, recall, _ = metrics.precision_recall_curve(y, found, **weights)
        expected = metrics.auc(recall, np.append(precision[:-1], precision[-2]))
    elif name == "areaunderroc":
        expected = metrics.roc_auc_score(y, found, **weights)
    elif name == "accuracy":
        expected = metrics.accuracy_score(
            y, scoring.probabilities(model, found).argmax(1), **weights
        )
    else:
        error = metrics.root_mean_squared_error if name == "rmse" else metrics.mean_absolute_error
        expected = error(y, predictions(model, held_out), **weights)
    assert scores[best] == pytest.approx(expected, rel=1e-7)


def spoiled(n_classes=0, **columns):
    table = awkward(n_classes=n_classes)
    return replace(table, **{name: np.resize(v, len(table.y)) for name, v in columns.items()})


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (spoiled(y=[1, -2.5]), {"loss_type": "poisson"}, "'label' has the value -2.5.*'poisson'"),
        (spoiled(y=[1, -1.0]), {"loss_type": "tweedie"}, "value -1.0.*at least 0"),
        (spoiled(y=[1, 0.0]), {"loss_type": "gamma"}, "value 0.0.*above 0.*use 'tweedie'"),
        (spoiled(offset=[0, -np.inf]), {}, "'exposure' has the value -inf"),
        (spoiled(offset=[0, np.nan]), {}, "'exposure' has the value nan"),
        (spoiled(3, offset=[1.0]), {}, "offsetCol is for two classes"),
        (spoiled(3), {"scale_pos_weight": 2}, "scalePosWeight is for two classes"),
        (spoiled(3), {"validation_metric": "areaunderroc"}, "the label has 3"),
        (spoiled(2, y=[0.0]), {"validation_metric": "areaunderpr"}, "validation rows have one"),
        (spoiled(validation=[False]), {"validation_metric": "mae"}, "no validation row"),
        (spoiled(), {"monotone_constraints": ((1, 1),)}, "'feature 1', whose categories"),
        (spoiled(), {"monotone_constraints": ((16, 1),)}, "position 16"),
    ],
)
def test_what_a_loss_cannot_take_is_refused(table, settings, message):
    with pytest.raises(InputError, match=message):
        train(table, max_iter=1, **settings)
