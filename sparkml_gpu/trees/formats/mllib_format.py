"""A model as the metadata and the table of nodes that MLlib saves, and back. See docs/export.md."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_gpu.arrays.columns import single_array, write_lists
from sparkml_gpu.arrays.matrices import offsets_from_lengths
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.tree_data import IMPORTED, MAX_DEPTH, MISSING_LEFT, ORIGIN
from sparkml_gpu.errors import InputError
from sparkml_gpu.training.features import Features
from sparkml_gpu.trees.algorithms import ALGORITHMS, GBT, TREE, Algorithm
from sparkml_gpu.trees.display.describe import left_codes, refuse_set_splits
from sparkml_gpu.trees.formats.calibrated import in_trees_alone
from sparkml_gpu.trees.formats.mllib_missing import with_missing_right
from sparkml_gpu.trees.model.ensemble import Ensemble, History, Tree
from sparkml_gpu.trees.objectives import ABSOLUTE, VARIANCE

_MAX_CATEGORIES = 2**16  # the most bins that a feature has

MLLIB_CLASSES = {
    f"org.apache.spark.ml.{family.model_class(task)}": (family, task == "classification")
    for family in ALGORITHMS.values()
    for task in ("classification", "regression")
    if family.in_mllib
}


def expressible(model: Ensemble) -> Ensemble:
    """The model under one of MLlib's algorithms. Refuses what MLlib would score differently."""
    if model.objective.tree_a_class:
        raise InputError(
            f"MLlib has no softmax boosting, and the model has {model.n_classes} classes. "
            "Use to_xgboost_json(), or fit a RandomForestClassifier."
        )
    if model.objective.log_link or model.has_offset:
        what = "an offset" if model.has_offset else f"the logarithmic link of '{model.loss}'"
        raise InputError(f"MLlib's trees cannot apply {what}. Use to_xgboost_json().")
    refuse_set_splits(model, "MLlib")
    origins = np.concatenate([tree.missing & ORIGIN for tree in model.trees])
    on_codes = np.concatenate([tree.mask_starts >= 0 for tree in model.trees])
    if model.features.dense_only or (origins > IMPORTED).any() or origins[on_codes].any():
        raise InputError(
            "MLlib can route rows as imported trees do only if they split on no category codes, "
            "and take zero for a number (for XGBoost's, densified=True). Use to_xgboost_json()."
        )
    model = with_missing_right(in_trees_alone(model, "MLlib"))
    if model.family.in_mllib:
        return model
    scale = 0.5 if model.n_classes else 1.0  # GBT's log-odds are twice its margin
    trees = [
        tree._replace(values=scale * (tree.values + (0 if number else model.base)))
        for number, tree in enumerate(model.trees)
    ]
    loss = model.loss if model.loss in GBT.objectives else ABSOLUTE.name  # only a name there
    return replace(model, algorithm=GBT.name, loss=loss, trees=trees, base=np.zeros(1))


def fixed_params(model: Ensemble) -> dict[str, Any]:
    """The model decides these: MLlib reads statistics by `impurity`, and divides by `numTrees`."""
    if model.family.boosts:
        return {"impurity": VARIANCE.name, "lossType": model.loss}
    return {"impurity": model.loss} | (
        {"numTrees": len(model.trees)} if model.family.averages else {}
    )


def write_metadata(
    model: Ensemble, params: Mapping[str, Any], common: Mapping[str, Any]
) -> tuple[dict[str, Any], pa.Table | None]:
    """What goes in `metadata/` and `treesMetadata/`. `common` has the keys that any stage has."""

    def described(family: Algorithm, classify: bool, own: Mapping[str, Any]) -> dict[str, Any]:
        name = next(name for name, kind in MLLIB_CLASSES.items() if kind == (family, classify))
        return {**common, "class": name, "paramMap": own, "defaultParamMap": {}}

    family, n_trees, fixed = model.family, len(model.trees), fixed_params(model)
    metadata = described(family, bool(model.n_classes), {**params, **fixed})
    metadata["numFeatures"] = model.features.count
    if model.holds_class_weights:
        metadata["numClasses"] = model.n_classes
    if model.family.is_one_tree:
        return metadata, None
    member = described(TREE, model.holds_class_weights, {"impurity": fixed["impurity"]})
    members = {
        "treeID": np.arange(n_trees, dtype=np.int32),
        "metadata": [json.dumps(member | {"uid": f"{common['uid']}_{i}"}) for i in range(n_trees)],
        "weights": [float(tree.weight) for tree in model.trees],
    }
    return metadata | {"numTrees": n_trees}, pa.table(members)


def write_nodes(model: Ensemble) -> pa.Table:
    """The rows of `data/`, for a model that is `expressible`."""
    nodes = [write_tree(model, tree) for tree in model.trees]
    if model.family.is_one_tree:
        return pa.table(pa.RecordBatch.from_struct_array(nodes[0]))
    numbers = np.repeat(np.arange(len(nodes), dtype=np.int32), [len(each) for each in nodes])
    return pa.table({"treeID": numbers, "nodeData": pa.concat_arrays(nodes)})


def write_tree(model: Ensemble, tree: Tree) -> pa.StructArray:
    lefts, covers = tree.left_children, tree.covers
    if model.holds_class_weights:
        predictions, statistics = tree.values.argmax(axis=1) * 1.0, tree.values
    else:
        predictions = tree.values[:, 0]
        moments = [np.ones(len(lefts)), predictions, tree.impurities + predictions**2]
        statistics = covers[:, None] * np.column_stack(moments)
    listed: list[Any] = [
        [threshold] if left >= 0 else []
        for threshold, left in zip(tree.thresholds.tolist(), lefts.tolist(), strict=True)
    ]
    arities = np.full(len(lefts), -1, np.int32)
    for node in np.flatnonzero(tree.mask_starts >= 0).tolist():
        missing_left = bool(tree.missing[node] & MISSING_LEFT)
        listed[node], arities[node] = _category_split(left_codes(model, tree, node), missing_left)
    split = {
        "featureIndex": tree.features,
        "leftCategoriesOrThreshold": pa.array(listed, pa.list_(pa.float64())),
        "numCategories": arities,
    }
    fields = {
        "id": np.arange(len(lefts), dtype=np.int32),
        "prediction": predictions,
        "impurity": tree.impurities,
        "impurityStats": write_lists(statistics),
        "rawCount": tree.counts,
        "gain": np.where(lefts < 0, -1, tree.gains / np.where(covers > 0, covers, 1)),
        "leftChild": lefts,
        "rightChild": np.where(lefts < 0, lefts, lefts + 1),
        "split": pa.RecordBatch.from_pydict(split).to_struct_array(),
    }
    return pa.RecordBatch.from_pydict(fields).to_struct_array()


def _category_split(goes_left: HostArray, missing_left: bool) -> tuple[list[float], int]:
    """The left categories and the arity.

    MLlib sends unknown values to the side with more categories, or right on a tie, so the side
    of the missing values gets as many spare codes as it takes.
    """
    n_left = int(goes_left.sum())
    lead = 2 * n_left - len(goes_left)
    spare = np.full(max(0, 1 - lead if missing_left else lead), missing_left)
    padded = np.append(goes_left, spare)
    return (np.flatnonzero(padded) * 1.0).tolist(), len(padded)


def saved_params(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {**metadata.get("defaultParamMap", {}), **metadata["paramMap"]}


def read_model(metadata: Mapping[str, Any], read_table: Callable[[str], pa.Table]) -> Ensemble:
    """`read_table` reads the Parquet files in one of the model's folders."""
    family, classify = MLLIB_CLASSES[metadata["class"]]
    params, nodes = saved_params(metadata), read_table("data")
    n_classes = metadata.get("numClasses", 2) if classify else 0
    width = n_classes if classify and not family.boosts else 0
    if family.is_one_tree:
        nodes, weights = nodes.append_column("treeID", [np.zeros(len(nodes), np.int32)]), [1.0]
    else:
        nodes, members = nodes.flatten(), read_table("treesMetadata")
        nodes = nodes.rename_columns(
            [name.removeprefix("nodeData.") for name in nodes.column_names]
        )
        weights = members.sort_by(members.column_names[0])[2].to_pylist()  # names vary by release
    nodes = nodes.flatten().sort_by([("treeID", "ascending"), ("id", "ascending")])
    starts = np.searchsorted(nodes["treeID"].to_numpy(), np.arange(len(weights) + 1))
    _require(
        len(weights) == metadata.get("numTrees", 1) and starts[-1] - starts[0] == len(nodes),
        "its nodes and its metadata differ in the number of trees",
    )
    n_codes = _read_arities(nodes, metadata["numFeatures"])
    trees = [
        _read_tree(nodes[start:stop], n_codes, width, weight if family.boosts else 1.0)
        for (start, stop), weight in zip(pairwise(starts), weights, strict=True)
    ]
    return Ensemble(
        features=Features(params["featuresCol"], metadata["numFeatures"], n_codes=n_codes),
        category_bins={i: np.arange(count, dtype=np.int32) for i, count in n_codes.items()},
        trees=trees,
        base=np.zeros(max(1, width)),
        loss=params["lossType" if family.boosts else "impurity"].lower(),
        n_classes=n_classes,
        class_names=None,
        history=History(),
        algorithm=family.name,
    )


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise InputError(f"The MLlib model cannot be loaded: {fault}. Score it with MLlib.")


def _read_arities(nodes: pa.Table, n_features: int) -> dict[int, int]:
    splits = nodes.filter(pc.field("leftChild") >= 0)
    features, arities = (
        splits[f"split.{key}"].to_numpy() for key in ("featureIndex", "numCategories")
    )
    _require(((features >= 0) & (features < n_features)).all(), "a split's feature is out of range")
    _require(
        not np.intersect1d(features[arities < 0], features[arities >= 0]).size,
        "a feature has both numeric and categorical splits",
    )
    _require(
        (arities <= _MAX_CATEGORIES).all(), f"a feature has over {_MAX_CATEGORIES:,} categories"
    )
    pairs = np.unique(np.column_stack([features, arities])[arities >= 0], axis=0)
    return dict(pairs.tolist())  # sorted, so a feature's largest arity stays


def _level_order(ids: HostArray, children: HostArray) -> HostArray:
    """MLlib's ids, level by level. `children` is (nodes, 2)."""
    splits = children[:, 0] >= 0
    _require(
        np.array_equal(ids, np.arange(len(ids)))
        and np.array_equal(np.sort(np.append(children[splits], [0])), ids)
        and (children[splits] > ids[splits, None]).all(),
        "its nodes do not form a tree",
    )
    levels = [np.zeros(1, np.int32)]
    while len(below := children[levels[-1][splits[levels[-1]]]].ravel()):
        _require(len(levels) <= MAX_DEPTH, f"a tree is deeper than {MAX_DEPTH}")
        levels.append(below)
    return np.concatenate(levels)


def _read_tree(nodes: pa.Table, n_codes: Mapping[int, int], width: int, weight: float) -> Tree:
    """`width` is the number of class weights in a node, or 0."""
    children = np.column_stack([nodes["leftChild"], nodes["rightChild"]])
    nodes = nodes.take(_level_order(nodes["id"].to_numpy(), children))
    splits, arities = nodes["leftChild"].to_numpy() >= 0, nodes["split.numCategories"].to_numpy()
    statistics, starts = _read_lists(nodes["impurityStats"])
    _require((np.diff(starts) == (width or 3)).all(), "a node's statistics have the wrong size")
    statistics = statistics.reshape(len(nodes), -1)
    if width:
        tree = Tree.of_leaves(statistics, statistics.sum(axis=1), 0)
    else:
        tree = Tree.of_leaves(nodes["prediction"].to_numpy()[:, None], statistics[:, 0].copy(), 0)
    tree.features[splits] = nodes["split.featureIndex"].to_numpy()[splits]
    tree.left_children[splits] = 1 + 2 * np.arange(splits.sum())
    tree.gains[splits] = (nodes["gain"].to_numpy() * tree.covers)[splits]
    tree.impurities[:] = nodes["impurity"]
    if "rawCount" in nodes.column_names:  # since Spark 3
        tree.counts[:] = nodes["rawCount"]

    listed, starts = _read_lists(nodes["split.leftCategoriesOrThreshold"])
    numeric = np.flatnonzero(splits & (arities < 0))
    _require((np.diff(starts)[numeric] == 1).all(), "a numeric split lacks its threshold")
    tree.thresholds[numeric] = listed[starts[numeric]]
    masks, n_words = [tree.masks], 0
    for node in np.flatnonzero(splits & (arities >= 0)):
        left, arity = listed[starts[node] : starts[node + 1]], arities[node]
        missing_left = len(left) > arity // 2
        codes = np.arange((n_codes[tree.features[node]] // 64 + 1) * 64)
        goes_left = np.where(codes < arity, np.isin(codes, left), missing_left)
        masks.append(np.packbits(goes_left, bitorder="little").view(np.int64))
        tree.missing[node], tree.mask_starts[node] = MISSING_LEFT * missing_left, n_words
        n_words += len(masks[-1])
    return tree._replace(masks=np.concatenate(masks), weight=weight)


def _read_lists(column: pa.ChunkedArray) -> Sequence[HostArray]:
    """The values end to end, and where each list starts."""
    lists = single_array(column)
    lengths = pc.list_value_length(lists).to_numpy()
    return lists.flatten().to_numpy(), offsets_from_lengths(lengths)
