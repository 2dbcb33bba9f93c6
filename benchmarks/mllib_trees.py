"""The estimators with MLlib's names beside MLlib, and exact trees beside scikit-learn.

On the standard workload. Ours is the median of three fits; a rival, which takes minutes, fits once
after a warm-up on a few rows.
"""

import argparse
from functools import partial

from pyspark.ml import classification as stock
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from benchmarks import workloads
from benchmarks.harness import alternating, local_spark, standard_frame, timed
from sparkml_gpu import classification

CASES = {
    "tree": ("DecisionTreeClassifier", {"maxDepth": 10, "maxBins": 128}),
    "gbt": ("GBTClassifier", {"maxIter": 20, "maxDepth": 6, "maxBins": 128}),
    "forest": ("RandomForestClassifier", {"numTrees": 50, "maxDepth": 10, "maxBins": 128}),
    "exact": (
        "DecisionTreeClassifier",
        {"maxDepth": 10, "splitMethod": "exact", "pruneTree": False},
    ),
}


def auc(model, frame):
    """By probability: a single tree's raw prediction is a count, which does not rank rows."""
    rows = model.transform(frame).select("label", "probability").collect()
    return roc_auc_score([row[0] for row in rows], [row[1][1] for row in rows])


def scikit_learn():
    tree = DecisionTreeClassifier(max_depth=10, random_state=0)
    seconds, _ = timed(partial(tree.fit, *workloads.standard(1_000_000, seed=0)))
    x, labels = workloads.standard(200_000, seed=1)
    return seconds, roc_auc_score(labels, tree.predict_proba(x)[:, 1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    cases = parser.parse_args().case or CASES
    with local_spark() as (spark, folder):
        training = standard_frame(spark, folder, 1_000_000, seed=0)
        test = standard_frame(spark, folder, 200_000, seed=1)
        few = training.limit(2000).repartition(2).localCheckpoint()
        for case in cases:
            name, params = CASES[case]
            estimator = getattr(classification, name)(**params, numWorkers=2, device="cpu")
            estimator.fit(few)
            seconds, models = alternating({"ours": partial(estimator.fit, training)}, 3)
            if case == "exact":
                rival, (rival_seconds, rival_auc) = "scikit-learn", scikit_learn()
            else:
                getattr(stock, name)(maxDepth=3).fit(few)
                rival_seconds, model = timed(partial(getattr(stock, name)(**params).fit, training))
                rival, rival_auc = "MLlib", auc(model, test)
            print(
                f"{case:7} ours {seconds['ours']:6.2f} s, AUC {auc(models['ours'], test):.4f}; "
                f"{rival} {rival_seconds:6.1f} s, AUC {rival_auc:.4f}; "
                f"{rival_seconds / seconds['ours']:.1f}x as fast",
                flush=True,
            )


if __name__ == "__main__":
    main()
