"""The estimators with MLlib's names beside MLlib, and exact trees beside scikit-learn.

On the standard features, with the workers that we choose. After a first fit each, times are medians
of three in turns, but a rival that takes over 45 s fits only that once. Ours then fits
three times in a row, which spares it getting its memory anew from a virtual machine's host.
"""

import argparse
from functools import cache, partial

from pyspark.ml import classification as stock
from pyspark.ml.functions import vector_to_array
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from benchmarks import workloads
from benchmarks.harness import alternating, few_rows, local_spark, score_all, standard_frame, timed
from sparkml_gpu import classification

LONG_SECONDS = 45
TREE, GBT, FOREST = "DecisionTreeClassifier", "GBTClassifier", "RandomForestClassifier"
CASES = {  # rows, estimator, Params
    "tree": (1_000_000, TREE, {"maxDepth": 10, "maxBins": 128}),
    "gbt": (1_000_000, GBT, {"maxIter": 20, "maxDepth": 6, "maxBins": 128}),
    "forest": (1_000_000, FOREST, {"numTrees": 50, "maxDepth": 10, "maxBins": 128}),
    "exact": (1_000_000, TREE, {"maxDepth": 10, "splitMethod": "exact", "pruneTree": False}),
    "deep": (100_000, FOREST, {"numTrees": 10, "maxDepth": 20, "maxBins": 128}),
    "small-tree": (10_000, TREE, {}),
    "small-gbt": (10_000, GBT, {}),
    "small-forest": (10_000, FOREST, {}),
}


def auc(model, frame):
    """By probability: a single tree's raw prediction is a count, which does not rank rows."""
    scored = model.transform(frame).select("label", vector_to_array("probability")[1]).toArrow()
    return roc_auc_score(*scored.columns)


def scikit_learn():
    tree = DecisionTreeClassifier(max_depth=10, random_state=0)
    seconds, _ = timed(partial(tree.fit, *workloads.standard(1_000_000, seed=0)))
    x, labels = workloads.standard(200_000, seed=1)
    return seconds, roc_auc_score(labels, tree.predict_proba(x)[:, 1])


def compare(case, frames, test, few):
    n_rows, name, params = CASES[case]
    training, estimator = frames(n_rows), getattr(classification, name)(**params, device="cpu")
    estimator.fit(few)
    fits = {"ours": partial(estimator.fit, training)}
    if case == "exact":
        seconds, models = alternating(fits, 3)
        rival, (rival_seconds, rival_auc) = "scikit-learn", scikit_learn()
    else:
        getattr(stock, name)(maxDepth=3).fit(few)
        fits["MLlib"] = partial(getattr(stock, name)(**params).fit, training)
        seconds, models = alternating(fits, 1)
        if seconds["MLlib"] >= LONG_SECONDS:
            del fits["MLlib"]
        seconds |= alternating(fits, 3)[0]
        rival, rival_seconds, rival_auc = "MLlib", seconds["MLlib"], auc(models["MLlib"], test)
    in_a_row = alternating({"ours": fits["ours"]}, 3)[0]["ours"]
    print(
        f"{case:13} ours {seconds['ours']:6.2f} s, AUC {auc(models['ours'], test):.4f}; "
        f"{rival} {rival_seconds:6.1f} s, AUC {rival_auc:.4f}; "
        f"{rival_seconds / seconds['ours']:.1f}x as fast; "
        f"in a row {in_a_row:.2f} s, {rival_seconds / in_a_row:.1f}x",
        flush=True,
    )
    if case == "forest":
        scores = {side: partial(score_all, each, training) for side, each in models.items()}
        ours, theirs = alternating(scores, 3)[0].values()
        print(f"  scoring: ours {ours:.2f} s; MLlib {theirs:.1f} s; {theirs / ours:.1f}x as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    cases = parser.parse_args().case or CASES
    with local_spark() as (spark, folder):
        frames = cache(partial(standard_frame, spark, folder, seed=0))
        test = standard_frame(spark, folder, 200_000, seed=1)
        few = few_rows(test)
        for case in cases:
            compare(case, frames, test, few)


if __name__ == "__main__":
    main()
