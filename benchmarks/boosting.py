"""Boosted trees beside xgboost.spark, in one session: warm, and the median of runs in turns."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from pyspark.ml.evaluation import MulticlassClassificationEvaluator, RegressionEvaluator
from xgboost.spark import SparkXGBClassifier, SparkXGBRegressor

from benchmarks import frames, workloads
from benchmarks.harness import alternating, auc, few_rows, local_spark, score_all
from benchmarks.memory import in_pool
from sparkml_gpu.classification import BoostedTreesClassifier
from sparkml_gpu.regression import BoostedTreesRegressor

RIVAL = "xgboost.spark"
GENERATED = {
    "standard": partial(frames.standard, n_rows=1_000_000),
    "small": partial(frames.standard, n_rows=10_000),
    "categories": partial(
        frames.generated, make=workloads.categories, n_rows=200_000, n_levels=workloads.N_LEVELS
    ),
    "classes": partial(frames.generated, make=workloads.many_classes, n_rows=100_000, n_classes=26),
    "tall": partial(frames.standard, n_rows=10_000_000),
    "wide": partial(frames.generated, make=workloads.wide, n_rows=100_000),
    "sparse": frames.sparse,
}
TABLES = ("adult", "bank_marketing", "diamonds", "letter", "covertype", "diabetes")
LONG_SECONDS = 60  # if the rival's fit takes longer, each side fits once


def estimators_for(data, rounds):
    ours, theirs = BoostedTreesClassifier, SparkXGBClassifier
    if not data.n_classes:
        ours, theirs = BoostedTreesRegressor, SparkXGBRegressor
    settings = {"max_depth": 6, "learning_rate": 0.1, "max_bin": 256, "verbose": False}
    attributes = data.training.schema["features"].metadata.get("ml_attr", {})
    if nominal := {each["idx"] for each in attributes.get("attrs", {}).get("nominal", [])}:
        settings["feature_types"] = ["qc"[i in nominal] for i in range(attributes["num_attrs"])]
    if data.sparse:
        # With 256 bins for each feature, its histograms outgrow 23 GB.
        settings |= {"enable_sparse_data_optim": True, "missing": 0.0, "max_bin": 16}
    return {  # ours first, since Spark ends workers that idle through a rival's long fit
        "ours": ours(numWorkers=2, maxIter=rounds, device="cpu"),
        RIVAL: theirs(num_workers=2, n_estimators=rounds, **settings),
    }


def quality(model, data):
    if data.n_classes == 2:
        return f"AUC {auc(model, data.test):.4f}"
    judge = RegressionEvaluator()
    if data.n_classes:
        judge = MulticlassClassificationEvaluator(metricName="accuracy")
    return f"{judge.getMetricName()} {judge.evaluate(model.transform(data.test)):.4f}"


def compare(name, data, rounds, repeats):
    spark = data.training.sparkSession
    few = few_rows(data.test)
    brief = estimators_for(data, rounds=1)
    for side, estimator in brief.items():  # starts workers that no other workload has grown
        in_pool(spark, side + name, partial(estimator.fit, few))
    fits = {
        side: partial(in_pool, spark, side + name, partial(estimator.fit, data.training))
        for side, estimator in estimators_for(data, rounds).items()
    }
    seconds, results = alternating(fits, repeats, LONG_SECONDS)
    print(f"\n{name}, {rounds} rounds: we fit {seconds[RIVAL] / seconds['ours']:.2f}x as fast")
    for side, (model, peak) in results.items():
        print(f"  {side:14} {seconds[side]:7.2f} s {peak:6} MB  {quality(model, data)}")
    phases = results["ours"][0].secondsByPhase.items()
    print("  by phase:", ", ".join(f"{phase} {spent:.2f}" for phase, spent in phases), flush=True)
    if name == "standard":
        scores = {
            side: partial(in_pool, spark, side + name, partial(score_all, model, data.training))
            for side, (model, _) in results.items()
        }
        seconds, _ = alternating(scores, repeats)
        ours, theirs = seconds["ours"], seconds[RIVAL]
        print(f"  scoring: {ours:.2f} s, {RIVAL} {theirs:.2f} s, {theirs / ours:.2f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="*", choices=GENERATED, default=list(GENERATED))
    parser.add_argument("--tables", type=Path, help="the folder that benchmarks.quality takes")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    chosen = {name: GENERATED[name] for name in options.workloads}
    for case in TABLES if options.tables else ():
        chosen[case] = partial(frames.real, tables=options.tables, case=case)

    with local_spark() as (spark, folder):
        for name, make in chosen.items():
            data = make(spark, Path(tempfile.mkdtemp(dir=folder)))
            compare(name, data, options.rounds, options.repeats)
            spark.catalog.clearCache()


if __name__ == "__main__":
    main()
