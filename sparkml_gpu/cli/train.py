"""Train a model on a Parquet or CSV table, and report its hold-out quality."""

import argparse
import time
from typing import Any

import numpy as np
from pyspark.ml import evaluation
from pyspark.sql import DataFrame, SparkSession, functions, types

from sparkml_gpu import classification, regression
from sparkml_gpu.cli import files, stages
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark import bridge
from sparkml_gpu.spark.tree_models import TreeClassificationModel, TreeModel

_ALGORITHMS = {
    "boosted": "BoostedTrees",
    "forest": "RandomForest",
    "tree": "DecisionTree",
    "gbt": "GBT",
}
_MOST_INFERRED_CLASSES = 20
_TOP_FEATURES = 10
_HELD_OUT = "sparkml_gpu_held_out"
_HASH_STEPS = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files.add_input_arguments(parser)
    parser.add_argument("--label", required=True, metavar="COLUMN", help="what to predict")
    parser.add_argument("--model", required=True, metavar="DIR", help="where to save the model")
    parser.add_argument(
        "--task", choices=("classification", "regression"), help="default: from the label"
    )
    parser.add_argument(
        "--algorithm", choices=_ALGORITHMS, default="boosted", help="default: boosted"
    )
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="COLUMN",
        help="leave this column out of the features; repeatable",
    )
    parser.add_argument(
        "--holdout", type=float, default=0.2, metavar="SHARE", help="rows to test on; default: 0.2"
    )
    stages.add_param_argument(parser, "maxDepth=8")
    parser.add_argument("--overwrite", action="store_true", help="replace the model at --model")


def run(spark: SparkSession, options: argparse.Namespace) -> None:
    if not 0 <= options.holdout < 1:
        raise InputError(f"--holdout is {options.holdout}; it must be at least 0 and below 1.")
    files.require_free(spark, options.model, options.overwrite, keep=[options.input])
    if files.exists(spark, options.model) and not stages.is_saved_stage(spark, options.model):
        raise InputError(f"{options.model} is not a model, so it is not replaced. Check --model.")
    frame = files.read_input(spark, options)
    label = bridge.find_field(frame, options.label, "--label").name
    frame, task = _with_task(frame, label, options.task)

    family = _ALGORITHMS[options.algorithm]
    if task == "classification":
        estimator = getattr(classification, f"{family}Classifier")(
            predictedLabelCol="predictedLabel"
        )
    else:
        estimator = getattr(regression, f"{family}Regressor")()
    stages.set_params(estimator.setLabelCol(label), options.param)
    inputs = _set_features(estimator, frame, options.exclude)
    training, held_out = _hold_out(estimator, frame, inputs, options.holdout)

    started = time.perf_counter()
    model = estimator.fit(training)
    print(f"Trained in {time.perf_counter() - started:.1f} s. Fingerprint: {model.fingerprint}")
    model.write().overwrite().save(options.model)
    print(f"Saved the model to {options.model}")
    _print_quality(model, held_out.select(*map(bridge.column, [*inputs, label])), label)
    _print_top_features(model)


def _hold_out(
    estimator: Any, frame: DataFrame, columns: list[str], share: float
) -> tuple[DataFrame, DataFrame]:
    """What to fit on, and what to judge on. Boosted trees also validate on the latter."""
    if marker := estimator._values().get("validationIndicatorCol"):
        return frame, frame.where(bridge.column(marker))
    # By the features, so that the split survives any order. With the label in the hash, rows that
    # differ only in it would fall on opposite sides, which makes a good model look bad.
    content = functions.xxhash64(*map(bridge.column, columns))
    drawn = functions.pmod(content, functions.lit(_HASH_STEPS)) < share * _HASH_STEPS
    if not estimator.hasParam("earlyStoppingRounds"):
        return frame.where(~drawn), frame.where(drawn)
    estimator.setValidationIndicatorCol(_HELD_OUT)
    return frame.withColumn(_HELD_OUT, drawn), frame.where(drawn)


def _with_task(frame: DataFrame, label: str, task: str | None) -> tuple[DataFrame, str]:
    """Class labels other than 0, 1, 2 and so on become text, which names the classes."""
    values, kind = bridge.column(label), frame.schema[label].dataType
    seen: list[Any] = []
    inferred, reason = "classification", f"has type {kind.simpleString()}"
    if isinstance(kind, types.NumericType):
        distinct = frame.select(values.cast("double").alias("value")).distinct().dropna()
        seen = sorted(row[0] for row in distinct.head(_MOST_INFERRED_CLASSES + 1))
        if len(seen) <= _MOST_INFERRED_CLASSES and all(value.is_integer() for value in seen):
            reason = f"has only {len(seen)} different whole numbers"
        else:
            inferred, reason = "regression", "has many or fractional values"
    print(
        f"Task: {task}" if task else f"Task: {inferred}, as '{label}' {reason} (--task overrides)"
    )
    task = task or inferred
    if task == "classification" and (not seen or seen != list(range(len(seen)))):
        known = functions.when(~functions.isnan(values), values) if seen else values
        frame = frame.withColumn(label, known.cast("string"))
    return frame, task


def _set_features(estimator: Any, frame: DataFrame, excluded: list[str]) -> list[str]:
    """Unless a Param says otherwise, the features are all columns without another use."""
    if estimator.isSet("featuresCol"):
        return [bridge.find_field(frame, estimator.getFeaturesCol(), "featuresCol").name]
    if not estimator.isSet("featuresCols"):
        roles = ("labelCol", "weightCol", "validationIndicatorCol")
        used = {role: name for role, name in estimator._values().items() if role in roles and name}
        left_out = {bridge.find_field(frame, name, role).name for role, name in used.items()}
        left_out |= {field.name for field in bridge.find_fields(frame, excluded, "--exclude")}
        estimator.setFeaturesCols([name for name in frame.columns if name not in left_out])
    fields = bridge.find_fields(frame, estimator.getFeaturesCols(), "featuresCols")
    return [field.name for field in fields]


def _print_quality(model: TreeModel, held_out: DataFrame, label: str) -> None:
    outputs = ("predictionCol", "rawPredictionCol", "probabilityCol", "predictedLabelCol")
    renamed = {
        model.getParam(name): f"{_HELD_OUT}_{name}" for name in outputs if model.hasParam(name)
    }
    truth = bridge.column(label)
    columns = [functions.col(f"{_HELD_OUT}_predictionCol").alias("prediction")]
    judges: dict[str, evaluation.Evaluator] = {
        "RMSE": evaluation.RegressionEvaluator(),
        "R2": evaluation.RegressionEvaluator(metricName="r2"),
    }
    if isinstance(model, TreeClassificationModel):
        judges = {"accuracy": evaluation.MulticlassClassificationEvaluator(metricName="accuracy")}
        if model.numClasses == 2:
            judges = {"AUC": evaluation.BinaryClassificationEvaluator(), **judges}
            # A single tree's raw prediction is a count, which does not rank rows.
            columns.append(functions.col(f"{_HELD_OUT}_probabilityCol").alias("rawPrediction"))
        if isinstance(held_out.schema[label].dataType, types.StringType):
            truth = functions.array_position(functions.lit(model.labels), truth) - 1
    scored = model.transform(held_out, renamed).select(
        truth.cast("double").alias("label"), *columns
    )
    if n_rows := scored.cache().count():
        figures = ", ".join(
            f"{name} {judge.evaluate(scored):.4f}" for name, judge in judges.items()
        )
        print(f"Hold-out ({n_rows:,} rows): {figures}")
    else:
        print("No rows were held out, so quality is not measured.")
    scored.unpersist()


def _print_top_features(model: TreeModel) -> None:
    shares = model.featureImportances.toArray()
    print("Top features, by share of gain:")
    for feature in np.argsort(-shares, kind="stable")[:_TOP_FEATURES]:
        if shares[feature]:
            print(f"  {shares[feature]:6.1%}  {model.featureNames[feature]}")
