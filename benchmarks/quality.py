"""Hold-out quality beside XGBoost at the same settings, on real tables in a folder of Parquet."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import roc_auc_score

from benchmarks.harness import local_spark
from sparkml_gpu.classification import BoostedTreesClassifier
from sparkml_gpu.regression import BoostedTreesRegressor

PATIENT_IDS = ["encounter_id", "patient_nbr"]
# name: (file, label, positive class, columns left out)
CASES = {
    "adult": ("adult", "income", ">50K", ["split"]),
    "bank_marketing": ("bank_marketing", "y", "yes", []),
    "bank_marketing, no duration": ("bank_marketing", "y", "yes", ["duration"]),
    "diamonds": ("diamonds", "price", None, []),
    "letter": ("letter", "letter", None, []),
    "covertype": ("covertype", "cover_type", None, []),
    "diabetes": ("diabetes_readmission", "readmitted", "<30", PATIENT_IDS),
    "diabetes, no diag": (
        *("diabetes_readmission", "readmitted", "<30"),
        [*PATIENT_IDS, "diag_1", "diag_2", "diag_3"],
    ),
}


def load(folder, case):
    """Features, labels, which rows are for testing, and the number of classes or 0."""
    file, label, positive, left_out = CASES[case]
    table = pd.read_parquet(folder / f"{file}.parquet")
    is_test = table["split"] == "test" if "split" in table else np.arange(len(table)) % 5 == 4
    labels, n_classes = table[label], 0
    if file != "diamonds":
        labels = (labels == positive if positive else labels).astype("category").cat.codes
        n_classes = int(labels.max()) + 1
    features = table.drop(columns=[label, *left_out])
    return features, labels.to_numpy(float), np.asarray(is_test), n_classes


def judge(labels, scores, n_classes):
    """`scores` are predictions, or a probability for each class."""
    if not n_classes:
        return {"RMSE": np.sqrt(np.mean((scores - labels) ** 2))}
    figures = {"AUC": roc_auc_score(labels, scores[:, 1])} if n_classes == 2 else {}
    return figures | {"accuracy": np.mean(scores.argmax(axis=1) == labels)}


def scores_of(model, frame, n_classes):
    rows = model.transform(frame).select("row", "probability" if n_classes else "prediction")
    return np.array([row[1].toArray() if n_classes else row[1] for row in sorted(rows.collect())])


def frames_of(spark, scratch, features, labels, is_test):
    table = features.assign(label=labels, row=np.arange(len(labels)), is_test=is_test)
    table.to_parquet(scratch / "table.parquet")
    frame = spark.read.parquet(str(scratch / "table.parquet"))
    return frame.where("not is_test"), frame.where("is_test")


def xgboost_scores(features, labels, is_test, n_classes):
    kind = xgboost.XGBClassifier if n_classes else xgboost.XGBRegressor
    rival = kind(n_estimators=100, max_depth=6, learning_rate=0.1, enable_categorical=True)
    features = features.astype(dict.fromkeys(features.select_dtypes(object), "category"))
    rival.fit(features[~is_test], labels[~is_test])
    return (rival.predict_proba if n_classes else rival.predict)(features[is_test])


def folder_argument(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    return parser.parse_args().folder


def main():
    folder = folder_argument(__doc__)
    all_close = True
    with local_spark() as (spark, scratch):
        for case in CASES:
            features, labels, is_test, n_classes = load(folder, case)
            training, test = frames_of(spark, scratch, features, labels, is_test)
            kind = BoostedTreesClassifier if n_classes else BoostedTreesRegressor
            model = kind(featuresCols=list(features), numWorkers=2).fit(training)
            ours = judge(labels[is_test], scores_of(model, test, n_classes), n_classes)
            scores = xgboost_scores(features, labels, is_test, n_classes)
            for metric, theirs in judge(labels[is_test], scores, n_classes).items():
                close = (
                    ours[metric] <= 1.02 * theirs
                    if metric == "RMSE"
                    else ours[metric] >= theirs - 0.003
                )
                all_close &= close
                print(
                    f"{case:28} {metric:9} ours {ours[metric]:9.4f}  XGBoost {theirs:9.4f}",
                    "" if close else "WORSE",
                )
    sys.exit(not all_close)


if __name__ == "__main__":
    main()
