"""Boosted trees beside xgboost.spark on the standard workload, in one process."""

import argparse
import os
import tempfile
from functools import partial

from xgboost.spark import SparkXGBClassifier

from benchmarks.harness import alternating, auc, local_spark, score_all, standard_frame, timed
from sparkml_gpu.classification import BoostedTreesClassifier


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats

    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["SPARKML_GPU_CACHE_DIR"] = empty_cache
        with local_spark() as (spark, folder):
            training = standard_frame(spark, folder, 1_000_000, seed=0)
            test = standard_frame(spark, folder, 200_000, seed=1)
            compare(training, test, repeats)


def compare(training, test, repeats):
    estimators = {
        "ours": BoostedTreesClassifier(numWorkers=2, device="cpu"),
        "xgboost.spark": SparkXGBClassifier(
            num_workers=2,
            n_estimators=100,
            max_depth=6,
            learning_rate=0.1,
            max_bin=256,
            verbose=False,
        ),
    }
    first = {}
    for name in ("xgboost.spark", "ours"):  # the rival first, so that Spark's own warm-up is over
        fit_seconds, model = timed(partial(estimators[name].fit, training))
        first[name] = fit_seconds + timed(partial(score_all, model, training))[0]
    fits = {name: partial(estimator.fit, training) for name, estimator in estimators.items()}
    fit, models = alternating(fits, repeats)
    scores = {name: partial(score_all, model, training) for name, model in models.items()}
    score, _ = alternating(scores, repeats)

    print(f"{'':14} {'fit, s':>8} {'score 1M, s':>12} {'test AUC':>9}")
    for name, model in models.items():
        print(f"{name:14} {fit[name]:8.2f} {score[name]:12.2f} {auc(model, test):9.4f}")
    fit_ratio, score_ratio = (each["xgboost.spark"] / each["ours"] for each in (fit, score))
    print(
        f"Warm, median of {repeats}: we fit {fit_ratio:.2f}x and score {score_ratio:.2f}x as fast."
    )
    phases = ", ".join(
        f"{name} {spent:.2f}" for name, spent in models["ours"].secondsByPhase.items()
    )
    print(f"Seconds by phase in our last fit: {phases}.")
    compiling = first["ours"] - fit["ours"] - score["ours"]
    print(f"Our first fit and score, compiling from an empty cache, add {compiling:.1f} s.")


if __name__ == "__main__":
    main()
