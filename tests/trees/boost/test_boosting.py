"""Boosting against XGBoost, a float64 reference, and what each setting promises."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from sparkml_gpu import InputError
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.small_trees import rank_forest
from sparkml_gpu.devices.tree_data import MISSING_LEFT, MISSING_SEEN
from sparkml_gpu.trees.display.describe import left_codes
from sparkml_gpu.trees.model import scoring
from sparkml_gpu.trees.model.storage import dump_ensemble, load_ensemble
from tests.support.tables import Table, awkward, margins, train
from tests.trees.reference import boost_squared


def grid_table(n_classes=0, n_rows=2000, seed=0):
    """Few distinct values, so that every library has the same thresholds to choose from."""
    rng = np.random.default_rng(seed)
    x = rng.integers(-10, 10, (n_rows, 4)).astype(float)
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 30 + rng.normal(0, 0.5, n_rows)
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / (n_classes + 1))) * 1.0
    return Table(x, y, bool(n_classes), rng.uniform(0.5, 2, n_rows))


@pytest.mark.parametrize(
    ("n_classes", "objective"),
    [(0, "reg:squarederror"), (2, "binary:logistic"), (4, "multi:softprob")],
)
def test_margins_are_xgboosts(n_classes, objective):
    xgboost = pytest.importorskip("xgboost")
    table = grid_table(n_classes)
    table.x[np.random.default_rng(1).random(table.x.shape) < 0.1] = np.nan
    chosen = {"reg_lambda": 2.0, "reg_alpha": 0.5, "min_child_weight": 6.0, "max_depth": 4}
    model = train(table, max_iter=8, step_size=0.3, **chosen)
    start = np.tile(model.base, (len(table.x), 1))
    rows = xgboost.DMatrix(table.x, table.y, weight=table.weight, base_margin=start)
    classes = {"num_class": n_classes} if n_classes > 2 else {}
    rival = xgboost.train({"objective": objective, "eta": 0.3, **chosen, **classes}, rows, 8)
    expected = rival.predict(rows, output_margin=True).reshape(start.shape)
    np.testing.assert_allclose(margins(model, table.x), expected, atol=1e-5)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_losses_are_those_of_the_scores(n_classes):
    table = awkward(n_classes=n_classes)
    model = train(table, max_iter=4, subsampling_rate=0.5)
    found = margins(model, table.x)
    if n_classes:
        chances = scoring.probabilities(model, found)
        losses = -np.log(chances[np.arange(len(found)), table.y.astype(int)])
    else:
        losses = (found[:, 0] - table.y) ** 2
    for history, rows in zip(model.history, (~table.validation, table.validation), strict=False):
        assert history[-1] == pytest.approx(
            np.average(losses[rows], weights=table.weight[rows]), rel=1e-7
        )


def test_validation_rows_take_no_part_in_training():
    table = awkward()
    alone = replace(table.take(~table.validation), validation=None)
    assert train(table, max_iter=3).fingerprint == train(alone, max_iter=3).fingerprint


def spoil_labels(table, rng):
    table.y += 1e9


def spoil_one_label(table, rng):
    table.y[0], table.x[0, 3] = 1e9, 99


def spoil_weights(table, rng):
    table.weight = 10.0 ** rng.uniform(-6, 6, len(table.y))


def spoil_light_group(table, rng):
    table.weight = np.where(table.x[:, 3] < 0, 1e-6, 1e6)


@pytest.mark.parametrize("spoil", [spoil_labels, spoil_one_label, spoil_weights, spoil_light_group])
def test_fixed_point_costs_no_accuracy(spoil):
    table = grid_table(n_rows=3000)
    spoil(table, np.random.default_rng(2))
    known, unseen = table.take(slice(2000)), table.take(slice(2000, None))
    loose = {"reg_lambda": 0.0, "min_child_weight": 0.0} if spoil is spoil_one_label else {}
    step = 1.0 if loose else 0.3
    model = train(known, max_iter=12, max_depth=3, step_size=step, **loose)
    expected = boost_squared(known.x, known.y, known.weight, unseen.x, 12, 3, step, **loose)

    def loss(predicted):
        return np.average((predicted - unseen.y) ** 2, weights=unseen.weight)

    assert loss(expected) < loss(np.median(known.y))
    assert loss(margins(model, unseen.x)[:, 0]) == pytest.approx(loss(expected), rel=0.01)


def stump(x, y, **more):
    table = Table(np.array(x, float).reshape(-1, 1), np.array(y, float), **more)
    model = train(table, max_iter=1, max_depth=1, step_size=1, reg_lambda=0)
    return (
        model,
        lambda *values: (
            margins(model, np.array(values, float).reshape(-1, 1))[:, 0].round(9).tolist()
        ),
    )


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (1.0, np.nextafter(1, 2)),
        (2.0**53 - 2, 2.0**53 - 1),
        (0, 5e-324),
        (1e308, np.inf),
        (-np.inf, -1e308),
        (-np.inf, np.inf),
    ],
)
def test_any_two_values_can_be_split(low, high):
    _, predict = stump([low, high], [0, 1])
    assert predict(low, high) == [0, 1]


def test_missing_values_learn_their_side():
    nan = np.nan
    assert stump([1, 2, nan], [0, 9, 0])[1](nan, 1, 2) == [0, 0, 9]
    assert stump([1, 2, nan], [0, 9, 9])[1](nan, 1, 2) == [9, 0, 9]
    assert stump([1, 2, nan], [0, 0, 9])[1](nan, 1, np.inf) == [9, 0, 0]
    assert stump([1, 1, 2], [0, 0, 9])[1](nan) == [0]  # never seen: the heavier side
    assert stump([1, 2, 2], [0, 9, 9])[1](nan) == [9]


@pytest.mark.parametrize("missing_label", [0, 9])
def test_an_unseen_category_goes_the_missing_way(missing_label):
    _, predict = stump([0, 1, 3, 4, np.nan], [0, 9, 0, 9, missing_label], n_codes={0: 6})
    assert predict(0, 1, 3, 4) == [0, 9, 0, 9]
    assert predict(np.nan, 2, 5, 6, -1, 0.5, np.inf) == [missing_label] * 7


@pytest.mark.parametrize("seed", range(5))
def test_a_categorical_split_is_the_best_subset(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 7, 3000)
    y = rng.normal(0, 1, 7)[codes] + rng.normal(0, 0.1, 3000)
    model, _ = stump(codes, y, n_codes={0: 7})

    def error(left):
        side = np.asarray(left)[codes]
        return sum(np.var(y[rows]) * rows.sum() for rows in (side, ~side) if rows.any())

    best = min(map(error, itertools.product([False, True], repeat=7)))
    assert error(left_codes(model, model.trees[0], 0)) == pytest.approx(best)


def test_rare_categories_are_smoothed_or_left_with_the_missing():
    codes = np.repeat([0.0, 1, 2, 3], [50, 50, 50, 2])
    table = Table(codes[:, None], np.array([-1.0, 0, 1, 1.5])[codes.astype(int)], n_codes={0: 4})

    def last_in_order(**chosen):
        """Only a category at an end of the order can be split off alone."""
        heavy = replace(table, y=np.where(codes == 3, 30, table.y))
        model = train(heavy, max_iter=1, max_depth=1, **chosen)
        return left_codes(model, model.trees[0], 0).tolist()

    assert last_in_order(category_smoothing=0) == [True, True, True, False]
    assert last_in_order(min_instances_per_category=2) == [True, True, True, False]
    table.y[:100] *= 3
    assert last_in_order(category_smoothing=1e6) != [True, True, True, False]
    model = train(table, max_iter=1, max_depth=1, min_instances_per_category=3)
    assert margins(model, np.array([[3.0]])) == margins(model, np.array([[np.nan]]))
    assert model.trees[0].missing[0] & MISSING_SEEN


def test_a_value_that_is_no_category_is_refused_in_training():
    with pytest.raises(InputError, match=r"value 2\.5 for feature 0.*from 0 to 3"):
        stump([0, 2.5], [0, 1], n_codes={0: 4})


def test_ties_go_to_the_lowest_feature_and_threshold(device):
    x = np.array([[0, 1, 1], [0, 2, 2], [0, 3, 3], [0, 4, 4]], float)
    (tree,) = train(Table(x, np.array([1.0, 0, 0, 1])), device, max_iter=1, max_depth=1).trees
    assert (tree.features[0], tree.thresholds[0], tree.missing[0] & MISSING_LEFT) == (1, 1.5, 0)


def leaf_sizes(model, table):
    trees = [replace(model, trees=[tree]) for tree in model.trees]
    return np.concatenate(
        [np.unique(margins(one, table.x), return_counts=True)[1] for one in trees]
    )


def test_limits_on_nodes():
    table = grid_table()

    def grown(**chosen):
        return train(table, max_iter=2, **{"min_child_weight": 0} | chosen)

    def least(model, name):
        return min(
            getattr(tree, name)[tree.features >= (name == "gains") - 1].min()
            for tree in model.trees
        )

    free = grown()
    assert (
        leaf_sizes(free, table).min()
        < 40
        <= leaf_sizes(grown(min_instances_per_node=40), table).min()
    )
    assert least(free, "covers") < 50 <= least(grown(min_child_weight=50), "covers")
    assert least(free, "gains") < 9 <= least(grown(min_info_gain=9), "gains")
    assert [max(tree.depth for tree in grown(max_depth=depth).trees) for depth in (0, 3)] == [0, 3]
    assert len(np.unique(grown(max_bins=2).trees[0].thresholds)) <= 4 + 1  # a leaf's is inf


def test_equal_rows_are_drawn_independently():
    table = Table(np.ones((20_000, 1)), np.ones(20_000))
    drawn = [tree.covers[0] for tree in train(table, max_iter=30, subsampling_rate=0.25).trees]
    spread = np.sqrt(20_000 * 0.25 * 0.75)
    assert np.mean(drawn) == pytest.approx(5000, abs=spread)
    assert 0.6 * spread < np.std(drawn) < 1.4 * spread


def test_each_node_draws_its_own_features():
    model = train(grid_table(), max_iter=60, max_depth=2, feature_subset_strategy="1")
    roots = np.array([tree.features[0] for tree in model.trees])
    assert np.bincount(roots, minlength=4).min() > 5
    assert sum(len(set(tree.features[:3])) > 1 for tree in model.trees) > 40


def test_degenerate_tables():
    _, predict = stump([3], [5.3])
    assert predict(3, np.nan) == [5.3, 5.3]
    one_class = train(Table(np.full((5, 2), np.nan), np.zeros(5), classify=True), max_iter=2)
    assert scoring.probabilities(one_class, margins(one_class, np.zeros((1, 2))))[0, 0] > 0.999
    nothing_drawn = train(grid_table(n_rows=3), max_iter=3, subsampling_rate=1e-9, reg_lambda=0)
    assert not any(tree.values.any() for tree in nothing_drawn.trees)


def test_early_stopping_needs_validation_rows():
    table = replace(grid_table(), validation=np.zeros(2000, bool))
    with pytest.raises(InputError, match="no validation row"):
        train(table, early_stopping_rounds=2)
    with pytest.raises(InputError, match="'held_out' is true in all 2000 rows"):
        train(replace(table, validation=~table.validation))


def test_a_model_survives_as_bytes():
    table = awkward(n_classes=3)
    model = train(table, max_iter=2)
    loaded = load_ensemble(dump_ensemble(model))
    assert (loaded.fingerprint, loaded.history) == (model.fingerprint, model.history)
    np.testing.assert_array_equal(loaded.importances(), model.importances())
    np.testing.assert_array_equal(margins(loaded, table.x), margins(model, table.x))


@pytest.mark.parametrize(("n_classes", "max_bins"), [(0, 2000), (3, 20)])
def test_scoring_by_ranks_is_the_walk_down_each_tree(instructions, n_classes, max_bins):
    table = replace(awkward(3000, n_classes), n_codes={})
    model = train(table, max_iter=150 if max_bins > 256 else 8, max_bins=max_bins)
    forest = scoring.Scorer(model, CpuDevice()).forest
    assert rank_forest(forest, 16).ranks.itemsize == 1 + (max_bins > 256)
    x = table.x.copy()
    on_a_threshold = np.flatnonzero(np.isfinite(forest.thresholds))[:1000]
    x[np.arange(len(on_a_threshold)), forest.features[on_a_threshold]] = forest.thresholds[
        on_a_threshold
    ]
    walked = np.concatenate([margins(model, some) for some in np.array_split(x, 8)])
    np.testing.assert_array_equal(margins(model, x), walked)
    np.testing.assert_array_equal(margins(model, x, CpuDevice(3)), walked)


def test_smoothing_pulls_a_rare_category_to_its_nodes_value_and_not_to_zero():
    """In the far node, category 2 is rare and the highest. Pulled to zero, it would be lowest."""
    far, code = np.repeat([0.0, 1], 205), np.tile(np.repeat([0.0, 1, 2], [100, 100, 5]), 2)
    table = Table(np.column_stack([far, code]), far * (1000 + code), n_codes={1: 3})
    model = train(table, max_iter=1, max_depth=2, step_size=1, reg_lambda=0)
    low, middle, high = margins(model, np.array([[1.0, 0], [1, 1], [1, 2]]))[:, 0]
    assert low < middle == high
