"""A model from XGBoost's JSON. See docs/export.md."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.tree_data import IMPORTED, IMPORTED_SPARSE, IMPORTED_ZERO
from sparkml_gpu.errors import InputError
from sparkml_gpu.training.features import Features
from sparkml_gpu.training.intake import MAX_CLASSES, MAX_FEATURES
from sparkml_gpu.trees import objectives
from sparkml_gpu.trees.formats.foreign_trees import Categories, implied_params, imported_features
from sparkml_gpu.trees.formats.xgboost_export import READING_ATTRIBUTE, READINGS
from sparkml_gpu.trees.formats.xgboost_trees import XGBOOST, read_tree, require
from sparkml_gpu.trees.model.ensemble import Ensemble, History
from sparkml_gpu.trees.model.local import LocalModel

_LOSSES = {name: loss for loss in objectives.BOOSTED.values() for name in loss.xgboost.names}
_READINGS: dict[bool | None, int] = {True: IMPORTED, False: IMPORTED_SPARSE}  # by `densified`
_EXPORTED_READINGS = {text: flags for flags, text in READINGS.items()}


def from_xgboost_json(
    text: str | bytes | bytearray,
    *,
    missing: float = math.nan,
    densified: bool | None = None,
    rounds: int | None = None,
    categories: Categories | None = None,
    featuresCol: str | None = None,
    featuresCols: Sequence[str] | None = None,
    offsetCol: str | None = None,
) -> LocalModel:
    """The model in XGBoost's JSON, such as `booster.save_raw("json")`.

    The text does not say what an entry that a sparse row lacks meant, so such rows are refused
    until you do: zero with `densified=True`, as in xgboost.spark by default, and missing with
    `densified=False`. With `missing=0`, it and all zeros are missing. The model ends after
    `rounds`: by default at best_iteration, as XGBoost's scikit-learn and Spark models do.

    The model reads the columns that the text names, or else a vector; `featuresCols` and
    `featuresCol` override that. `categories` gives a column's values in the order of their codes,
    where the text lacks them. `offsetCol` is XGBoost's base_margin, and so replaces base_score.
    """
    if missing != 0 and missing == missing:
        raise InputError(
            f"missing is {missing!r}; it must be NaN or 0. Turn that value into NaN in the rows."
        )
    with XGBOOST.refusing_other_text():
        learner = json.loads(text)["learner"]
        features = _features(learner, featuresCol, featuresCols, categories or {})
        flags = IMPORTED_ZERO if missing == 0 else _READINGS.get(densified)
        flags = flags or _EXPORTED_READINGS.get(
            learner.get("attributes", {}).get(READING_ATTRIBUTE)
        )
        features = replace(features, sparse=flags not in (None, IMPORTED), dense_only=not flags)
        model = _ensemble(learner, features, flags or IMPORTED, rounds)
    if offsetCol:
        model = replace(model, base=np.zeros_like(model.base), has_offset=True)
    return LocalModel(model, implied_params(model, featuresCol=featuresCol, offsetCol=offsetCol))


def _ensemble(learner: Any, features: Features, flags: int, rounds: int | None) -> Ensemble:
    sizes, objective = learner["learner_model_param"], learner["objective"]
    name, attributes = objective["name"], learner.get("attributes", {})
    require(name in _LOSSES, f"its objective is {name}, not one of {', '.join(sorted(_LOSSES))}")
    n_targets = int(sizes.get("num_target", 1))
    require(n_targets == 1, f"it has {n_targets} targets (num_target), and a model here has one")
    loss = _LOSSES[name]
    if loss.param:
        text = objective[loss.xgboost.group][loss.xgboost.key].strip("[]")
        # The shortest decimal of that float32, which is what its author typed.
        loss = objectives.imported(loss, float(str(np.float32(text))))
    n_outputs, n_classes = 1, 2 * bool(loss.log_odds)
    if loss.tree_a_class:
        n_outputs = n_classes = int(sizes["num_class"])
        require(2 <= n_classes <= MAX_CLASSES, f"its num_class is {n_classes}")

    booster = _tree_model(learner)
    require(booster["trees"], "it has no trees")
    width = max(int(tree["tree_param"].get("size_leaf_vector", 1)) for tree in booster["trees"])
    require(width <= 1, "its leaves are vectors (multi_strategy is multi_output_tree)")
    # XGBoost 3.2 keeps the weights of dropout beside the model, and 3.4 in it.
    weights = booster.get("weight_drop") or learner["gradient_booster"].get("weight_drop")
    weights = weights or [1.0] * len(booster["trees"])
    by_output: dict[int, list[tuple[Any, float, int]]] = {k: [] for k in range(n_outputs)}
    for tree, weight, output in zip(booster["trees"], weights, booster["tree_info"], strict=True):
        require(output in by_output, f"a tree adds to output {output} of {n_outputs}")
        by_output[output].append((tree, weight, output))
    # Rounds here have one tree for each class in turn, which num_parallel_tree does not.
    in_rounds = list(chain.from_iterable(zip(*by_output.values(), strict=True)))
    round_size = n_outputs * int(booster["gbtree_model_param"].get("num_parallel_tree", 1))
    n_rounds = len(in_rounds) // round_size
    if rounds is None:
        rounds = min(n_rounds, int(attributes.get("best_iteration", n_rounds)) + 1)
    require(1 <= rounds <= n_rounds, f"it has {n_rounds} rounds, and {rounds} are asked for")
    read = [
        read_tree(tree, weight, output, features.count, flags)
        for tree, weight, output in in_rounds[: rounds * round_size]
    ]
    trees, features, bins = XGBOOST.with_masks(read, features)
    labels = _attribute(learner, "labels", list)
    return Ensemble(
        features=features,
        category_bins=bins,
        trees=trees,
        base=np.full(n_outputs, _base_margins(name, loss, sizes["base_score"])),
        loss=loss.name,
        n_classes=n_classes,
        class_names=list(map(str, labels)) if labels and len(labels) == n_classes else None,
        history=History(),
        loss_parameter=loss.parameter,
    )


def _tree_model(learner: Any) -> Any:
    outer = learner["gradient_booster"]
    require(outer["name"] in ("gbtree", "dart"), f"its booster is {outer['name']}, without trees")
    return outer.get("gbtree", outer)["model"]


def _base_margins(objective: str, loss: objectives.Objective, base_score: str) -> HostArray:
    """`base_score` is one number, or a list of them, on the scale of the predictions."""
    with np.errstate(all="ignore"):
        base = np.array(base_score.strip("[]").split(","), np.float32).astype(np.float64)
        if loss.log_link:
            base = np.log(base)
        elif loss.log_odds and objective != "binary:logitraw":
            base = base.clip(np.float32(1e-6), np.float32(1 - 1e-6))  # as XGBoost does
            base = np.log(base / (1 - base))
    require(np.isfinite(base).all(), f"its base_score {base_score[:50]} gives no finite margin")
    return base


def _features(
    learner: Any,
    vector: str | None,
    columns: Sequence[str] | None,
    given: Categories,
) -> Features:
    count = int(learner["learner_model_param"]["num_feature"])
    require(0 < count <= MAX_FEATURES, f"its num_feature is {count}")
    own_names = learner.get("feature_names") or _attribute(learner, "feature_names", list)
    names = XGBOOST.feature_names(count, columns or own_names, given)
    exported = _attribute(learner, "categories", dict)
    raw = not vector and (columns or learner.get("feature_names"))
    encoded = raw and _tree_model(learner).get("cats", {}).get("enc")
    categories = {}
    for feature, name in names.items():
        texts = list(given.get(name, [])) or (own_names and exported.get(own_names[feature]))
        if texts := texts or (encoded and _category_names(encoded[feature], name)):
            categories[feature] = texts
    kinds = learner.get("feature_types", [])[:count]
    categorical = [feature for feature, kind in enumerate(kinds) if kind == "c"]
    vector = None if raw else vector or "features"
    return imported_features(vector, count, names, categorical, categories)


def _category_names(encoded: Any, feature: str) -> list[Any]:
    """What XGBoost keeps of a pandas column's categories: whole numbers, or text end to end."""
    if "offsets" not in encoded:
        return list(encoded["values"])
    if min(encoded["values"], default=0) < 0:
        raise InputError(
            f"XGBoost cuts category names short where they are not ASCII, as those of '{feature}' "
            f"are. Give them in the order of their codes, as categories={{'{feature}': [...]}}."
        )
    text = bytes(encoded["values"]).decode()
    return [text[start:stop] for start, stop in pairwise(encoded["offsets"])]


def _attribute(learner: Any, name: str, kind: type) -> Any:
    """What our export wrote. Others may use the same name in their own way."""
    try:
        value = json.loads(learner["attributes"][name])
    except (KeyError, ValueError):
        return kind()
    return value if isinstance(value, kind) else kind()
