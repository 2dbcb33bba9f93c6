"""Models that XGBoost trained, against XGBoost's own predictions."""

import json
from collections import Counter
from dataclasses import replace
from functools import reduce
from itertools import product
from operator import getitem

import numpy as np
import pytest

from sparkml_gpu import InputError
from sparkml_gpu.trees import LocalModel, from_xgboost_json
from sparkml_gpu.trees.formats.mllib_format import expressible
from sparkml_gpu.trees.model.scoring import Scorer
from sparkml_gpu.trees.model.soundness import check_ensemble
from sparkml_gpu.trees.model.storage import dump_ensemble, load_ensemble
from tests.support.random_models import KINDS, chain_model, random_model, random_rows
from tests.support.tables import Table, train
from tests.support.xgboost_models import (
    SIGNAL,
    X,
    booster_for,
    labels_for,
    matrix,
    reloaded,
    text_of,
)

xgboost = pytest.importorskip("xgboost")
sparse = pytest.importorskip("scipy.sparse")

CLOSE = {"rtol": 1e-5, "atol": 1e-5}


def predicted(model, rows):
    """What XGBoost calls the prediction."""
    if not model.labels:
        return model.predict_array(rows)
    chances = model.predict_array(rows, "probability")
    return chances[:, 1] if model._ensemble.loss == "logistic" else chances


def awkward_rows(booster, n_rows=1500):
    """float64 values around where rounding crosses each bound, odd codes, zeros and NaN."""
    rng = np.random.default_rng(1)
    trees = json.loads(text_of(booster))["learner"]["gradient_booster"]["model"]["trees"]
    bounds = np.float32([bound for tree in trees for bound in tree["split_conditions"]])
    middles = (np.nextafter(bounds, np.float32(-9)).astype(float) + bounds) / 2
    near = np.concatenate([bounds, middles, np.nextafter(middles, 9), np.nextafter(middles, -9)])
    rows = rng.choice(near, (n_rows, X.shape[1]))
    odd = [-1, -0.5, -1e-40, 0.5, 2.5, 3 - 1e-12, 500, 2**24, 1e30]
    rows[:, 1] = rng.choice([*range(6), *odd], n_rows)
    rows[:, 2] = rng.choice([*range(110), *odd], n_rows)
    rows[rng.random(rows.shape) < 0.3] = 0
    for value in (np.nan, 1e-50, 1e-45):
        rows[rng.random(rows.shape) < 0.05] = value
    return rows


@pytest.mark.parametrize(
    ("params", "loss", "parameter"),
    [
        ({"objective": "reg:squarederror"}, "squared", 0),
        ({"objective": "reg:absoluteerror"}, "absolute", 0),
        ({"objective": "reg:pseudohubererror", "huber_slope": 2.3}, "huber", 2.3),
        ({"objective": "reg:quantileerror", "quantile_alpha": 0.9}, "quantile", 0.9),
        ({"objective": "count:poisson"}, "poisson", 0),
        ({"objective": "reg:gamma"}, "gamma", 0),
        ({"objective": "reg:tweedie", "tweedie_variance_power": 1.2}, "tweedie", 1.2),
        ({"objective": "reg:tweedie", "tweedie_variance_power": 1}, "poisson", 0),
        ({"objective": "binary:logistic"}, "logistic", 0),
        ({"objective": "binary:logistic", "base_score": 1e-8}, "logistic", 0),
        ({"objective": "reg:logistic"}, "logistic", 0),
        ({"objective": "multi:softprob", "num_class": 2}, "softmax", 0),
        ({"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}, "softmax", 0),
        ({"booster": "dart", "rate_drop": 0.5}, "squared", 0),
        ({"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0}, "squared", 0),
        ({"tree_method": "exact", "gamma": 8, "max_depth": 7}, "squared", 0),  # prunes nodes
    ],
    ids=str,
)
def test_predictions_contributions_and_the_way_back(params, loss, parameter):
    categorical = "tree_method" not in params
    booster = booster_for(params, categorical=categorical)
    model = from_xgboost_json(text_of(booster), densified=False)
    assert (model._ensemble.loss, model._ensemble.loss_parameter) == (loss, parameter)
    back = reloaded(model)
    for rows in (X, sparse.csr_matrix(X)):
        data = matrix(rows, categorical=categorical)
        np.testing.assert_allclose(predicted(model, rows), booster.predict(data), **CLOSE)
        np.testing.assert_allclose(back.predict(data), booster.predict(data), **CLOSE)
        theirs = booster.predict(data, pred_contribs=True).reshape(len(X), -1)
        np.testing.assert_allclose(model.predict_array(rows, "contributions"), theirs, **CLOSE)


@pytest.mark.parametrize("release", ["3.2", "3.4"])
def test_dropouts_weights_are_found_where_each_release_puts_them(release):
    booster = booster_for({"booster": "dart", "rate_drop": 0.5}, categorical=True)
    saved = json.loads(text_of(booster))
    outer = saved["learner"]["gradient_booster"]
    model = outer.get("gbtree", outer)["model"]
    weights = {"weight_drop": model.pop("weight_drop", None) or outer["weight_drop"]}
    assert min(weights["weight_drop"]) < 1
    saved["learner"]["gradient_booster"] = {
        "3.2": {"name": "dart", "gbtree": {"name": "gbtree", "model": model}} | weights,
        "3.4": {"name": "gbtree", "model": model | weights},
    }[release]
    found = from_xgboost_json(json.dumps(saved)).predict_array(X)
    np.testing.assert_allclose(found, booster.predict(matrix(X, categorical=True)), **CLOSE)


@pytest.mark.parametrize(
    "params", [{"objective": "binary:logitraw"}, {"objective": "multi:softmax", "num_class": 3}]
)
def test_objectives_that_give_no_probability(params):
    booster = booster_for(params)
    raw = from_xgboost_json(text_of(booster)).predict_array(X, "rawPrediction")
    ours = raw.argmax(axis=1) if "num_class" in params else raw[:, 1]
    np.testing.assert_allclose(ours, booster.predict(matrix(X)), **CLOSE)


@pytest.mark.filterwarnings("ignore:.*missing=0")
@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize(
    "reading", [{"densified": False}, {"densified": True}, {"missing": 0}], ids=str
)
def test_awkward_dense_and_sparse_rows_on_each_device(device, reading, categorical):
    booster = booster_for({}, categorical=categorical, n_rounds=10)
    model = from_xgboost_json(text_of(booster), **reading)
    model = LocalModel(load_ensemble(dump_ensemble(model._ensemble)))
    dense = awkward_rows(booster)
    stored = sparse.csr_matrix(dense)
    stored.data[::7] = 0  # a stored zero is not absent
    for rows in (dense, dense.astype(np.float32), stored):
        seen = rows.toarray() if rows is stored and reading.get("densified") else rows
        data = matrix(seen, categorical=categorical, missing=reading.get("missing", np.nan))
        theirs, scorer = booster.predict(data), Scorer(model._ensemble, device)
        ours = model._predict_on(scorer, rows, None, "prediction")
        np.testing.assert_allclose(ours, theirs, **CLOSE)
        np.testing.assert_allclose(reloaded(model).predict(data), theirs, **CLOSE)
        why = model._predict_on(scorer, rows[:100], None, "contributions")
        np.testing.assert_allclose(why, booster.predict(data, pred_contribs=True)[:100], **CLOSE)


def test_dense_batches_keep_their_zeros_beside_sparse_ones(device):
    booster, table = booster_for({}), Table(X, SIGNAL)
    scorer = Scorer(from_xgboost_json(text_of(booster), densified=False)._ensemble, device)
    batches = [table.batch("sparse"), table.batch("dense")]
    theirs = [booster.predict(matrix(rows)) for rows in (sparse.csr_matrix(X), X)]
    assert not np.allclose(*theirs)
    ours = np.concatenate(list(scorer.stream(batches)))[:, 0]
    np.testing.assert_allclose(ours, np.concatenate(theirs), **CLOSE)


@pytest.mark.parametrize("kind", KINDS[:3], ids=str)
def test_our_own_export_comes_back(kind):
    names = {i: f"x<{i}" for i in range(5)}
    ours, x = random_model(kind), random_rows(500)
    x[:, 1:3] = x[:, 1:3].clip(0, 3)  # XGBoost has one way for NaN and unknown codes
    labels = ["a", "b", "c"][: kind[2]] or None
    ours = LocalModel(
        replace(ours, features=replace(ours.features, names=names), class_names=labels)
    )
    back = from_xgboost_json(ours.to_xgboost_json(sparse=False, float32=True))
    np.testing.assert_allclose(predicted(back, sparse.csr_matrix(x)), predicted(ours, x), **CLOSE)
    assert (back.labels, back.featureNames) == (ours.labels, ours.featureNames)
    np.testing.assert_allclose(predicted(back, x), predicted(ours, x), **CLOSE)


def named_table(kinds):
    pandas = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    table = pandas.DataFrame(
        {
            "kg": X[:, 0],
            "kind": pandas.Categorical(rng.choice([*kinds, None], len(X)), [*kinds, "unused"]),
            "shop": pandas.Categorical(rng.choice([70, -5, 9], len(X))),
        }
    )
    return table, SIGNAL + (table.kind == kinds[0]) - (table.kind == kinds[2]) + (table.shop == 9)


@pytest.mark.parametrize("missing", [np.nan, 0])
def test_named_columns_and_categories_of_pandas(missing):
    table, y = named_table(["yak", "cat", "dog"])
    data = xgboost.DMatrix(table, y, enable_categorical=True, missing=missing)
    booster = xgboost.train({"nthread": 1}, data, 5)
    model = from_xgboost_json(text_of(booster), missing=missing)
    assert model.featureCategories["kind"] == ["yak", "cat", "dog", "unused"]
    assert "kind in {" in model.toDebugString
    plain = {"shop": table.shop.astype(int), "kg": table.kg}
    plain["kind"] = table.kind.astype(object).fillna("unseen")
    for rows in (table, plain):
        np.testing.assert_allclose(model.predict_array(rows), booster.predict(data), **CLOSE)

    renamed = from_xgboost_json(text_of(booster), missing=missing, featuresCols=["a", "b", "c"])
    found = renamed.predict_array(table.set_axis(["a", "b", "c"], axis=1))
    assert (found == model.predict_array(table)).all()


def test_category_names_that_xgboost_cuts_short_must_be_given():
    table, y = named_table(["éa", "b", "猫"])
    data = xgboost.DMatrix(table, y, enable_categorical=True)
    booster = xgboost.train({"nthread": 1}, data, 5)
    with pytest.raises(InputError, match=r"not ASCII, as those of 'kind'"):
        from_xgboost_json(text_of(booster))
    model = from_xgboost_json(text_of(booster), categories={"kind": table.kind.cat.categories})
    np.testing.assert_allclose(model.predict_array(table), booster.predict(data), **CLOSE)
    codes = [table[name].cat.codes.replace(-1, np.nan) for name in ("kind", "shop")]
    by_code = from_xgboost_json(text_of(booster), featuresCol="v")
    found = by_code.predict_array(np.column_stack([table.kg, *codes]))
    np.testing.assert_allclose(found, booster.predict(data), **CLOSE)


def test_an_offset_is_base_margin():
    offset = np.linspace(-1, 1, len(X))
    booster = booster_for({"objective": "count:poisson"})
    model = from_xgboost_json(text_of(booster), offsetCol="exposure")
    theirs = booster.predict(matrix(X, base_margin=offset))
    np.testing.assert_allclose(model.predict_array(X, offset=offset), theirs, **CLOSE)


@pytest.mark.parametrize("params", [{}, {"num_parallel_tree": 2}, {"booster": "dart"}], ids=str)
def test_a_model_ends_at_its_best_round_as_xgboosts_estimators_do(params):
    y = labels_for({"num_class": 3})
    theirs = xgboost.XGBClassifier(n_jobs=1, learning_rate=1, early_stopping_rounds=2, **params)
    theirs.fit(X[:600], y[:600], eval_set=[(X[600:], y[600:])], verbose=False)
    booster = theirs.get_booster()
    best = from_xgboost_json(text_of(booster))
    whole = from_xgboost_json(text_of(booster), rounds=booster.num_boosted_rounds())
    np.testing.assert_allclose(predicted(best, X), theirs.predict_proba(X), **CLOSE)
    np.testing.assert_allclose(predicted(whole, X), booster.predict(matrix(X, False)), **CLOSE)
    assert len(best._ensemble.trees) < len(whole._ensemble.trees)


def test_sparse_rows_are_refused_until_their_reading_is_given():
    model = from_xgboost_json(text_of(booster_for({}, categorical=False)))
    table = Table(X, SIGNAL, initial=load_ensemble(dump_ensemble(model._ensemble)))
    continued = LocalModel(train(table, max_iter=1))
    for attempt in (
        lambda: model.predict_array(sparse.csr_matrix(X)),
        lambda: continued.predict_array(sparse.csr_matrix(X), "contributions"),
        lambda: train(table, encoding="mixed", max_iter=1),
    ):
        with pytest.raises(InputError, match=r"densified=True .* missing=0 .* densified=False"):
            attempt()


def test_a_model_of_numbers_goes_on_to_mllib():
    booster = booster_for({}, categorical=False)
    stock = expressible(from_xgboost_json(text_of(booster), densified=True)._ensemble)
    assert not any(tree.missing.any() for tree in stock.trees)  # so NaN goes right, as there
    rows = awkward_rows(booster)
    found = LocalModel(stock).predict_array(rows)
    np.testing.assert_allclose(found, booster.predict(matrix(rows, False)), **CLOSE)


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"booster": "gblinear"}, "booster is gblinear"),
        ({"objective": "survival:cox"}, "objective is survival:cox"),
        ({"objective": "reg:squaredlogerror"}, "objective is reg:squaredlogerror"),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, "2 targets"),
        (
            {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
            "multi_output_tree",
        ),
    ],
    ids=str,
)
def test_what_we_cannot_express_is_refused_by_name(params, named):
    with pytest.raises(InputError, match=named):
        from_xgboost_json(text_of(booster_for(params, categorical=False)))


def test_other_refusals():
    booster = booster_for({})
    text = text_of(booster)
    for given_text, arguments, message in [
        (booster.save_raw("ubj"), {}, r"not an XGBoost model in JSON.*save_raw\('json'\)"),
        ("model.json", {}, "not an XGBoost model"),
        (booster, {}, "not an XGBoost model.* not Booster"),
        ("[" * 10**6, {}, "not an XGBoost model"),
        (text[:-9], {}, "not an XGBoost model"),
        ("{}", {}, "lacks 'learner'"),
        (text_of(booster_for({}, n_rounds=0)), {}, "no trees"),
        (text, {"rounds": 5}, "has 4 rounds, and 5 are asked for"),
        (text, {"missing": -999}, "missing is -999"),
        (text, {"featuresCols": ["a"]}, "5 features, and 1 different"),
        (text, {"categories": {"a": ["b"]}}, "categories names 'a'"),
        (text, {"featuresCols": list("abcde"), "categories": {"c": ["x"]}}, "'c' has no name"),
    ]:
        with pytest.raises(InputError, match=message):
            from_xgboost_json(given_text, **arguments)
    with pytest.raises(InputError, match="as imported trees do"):
        expressible(from_xgboost_json(text)._ensemble)


def test_a_tree_deeper_than_the_kernels_take_is_refused():
    deepest, deeper = (LocalModel(chain_model([0] * n, 1)).to_xgboost_json() for n in (30, 31))
    assert from_xgboost_json(deepest)._ensemble.trees[0].depth == 30
    with pytest.raises(InputError, match="deeper than 30"):
        from_xgboost_json(deeper)


def _places(value, path=()):
    for key in value if isinstance(value, dict) else range(min(3, len(value))):
        yield *path, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key], (*path, key))


def test_a_damaged_model_is_refused_or_scores_soundly():
    booster = booster_for({"objective": "binary:logistic", "max_depth": 2}, n_rounds=1)
    text, intact = text_of(booster), booster.predict(matrix(X[:20]))
    odd = [None, -2, -1, 0, 1, 2, 7, 2**31, 2**70, 1e300, np.nan, "", "0", "-1", "9" * 12, [], {}]
    unread = {"parents", "base_weights", "version", "iteration_indptr", "boost_from_average"}
    outcomes = Counter()
    for path, value in product(_places(json.loads(text)), [*odd, [[1]], "gone"]):
        document = json.loads(text)
        holder = reduce(getitem, path[:-1], document)
        holder[path[-1]] = value
        if value == "gone":
            del holder[path[-1]]
        try:
            model = from_xgboost_json(json.dumps(document))
        except InputError:
            assert unread.isdisjoint(path)
            outcomes["refused"] += 1
            continue
        check_ensemble(model._ensemble)
        found = predicted(model, X[:20, np.arange(model.numFeatures) % X.shape[1]])
        assert np.isfinite(found).all()
        outcomes["same" if np.allclose(found, intact, **CLOSE) else "other"] += 1
        assert unread.isdisjoint(path) or np.allclose(found, intact, **CLOSE)
    assert min(outcomes[each] for each in ("refused", "same", "other")) > 30
