"""Hold-out quality of random forests beside MLlib's, over seeds, on a folder of real tables."""

import sys

import numpy as np
from pyspark.ml import classification as stock_classification
from pyspark.ml import regression as stock_regression
from pyspark.ml.feature import VectorAssembler

from benchmarks.harness import local_spark
from benchmarks.quality import CASES, folder_argument, frames_of, judge, load, scores_of
from sparkml_gpu import classification, regression

SEEDS = (1, 2, 3)


def assembled(frame, features, n_codes):
    """MLlib needs categories as numbers with metadata; both libraries get the same vectors."""
    for name, count in n_codes.items():
        frame = frame.withMetadata(name, {"ml_attr": {"type": "nominal", "num_vals": count}})
    vectors = VectorAssembler(inputCols=list(features), outputCol="features").transform(frame)
    return vectors.select("features", "label", "row").repartition(2).localCheckpoint()


def main():
    folder = folder_argument(__doc__)
    all_close = True
    with local_spark() as (spark, scratch):
        for case in (
            name for name in CASES if name not in ("diabetes", "bank_marketing, no duration")
        ):
            features, labels, is_test, n_classes = load(folder, case)
            codes = {
                name: features[name].factorize(sort=True)[0] + 1
                for name in features.select_dtypes(object)
            }
            n_codes = {name: int(column.max()) + 1 for name, column in codes.items()}
            frames = frames_of(spark, scratch, features.assign(**codes), labels, is_test)
            training, test = (assembled(frame, features, n_codes) for frame in frames)
            kinds = [module.RandomForestRegressor for module in (regression, stock_regression)]
            if n_classes:
                kinds = [
                    module.RandomForestClassifier
                    for module in (classification, stock_classification)
                ]
            figures = []
            for kind in kinds:
                forest = kind(maxDepth=8, maxBins=max([32, *n_codes.values()]))
                models = forest.fit(training, [{forest.seed: seed} for seed in SEEDS])
                judged = [
                    judge(labels[is_test], scores_of(model, test, n_classes), n_classes)
                    for model in models
                ]
                metric = next(iter(judged[0]))
                figures.append(np.array([each[metric] for each in judged]))
            ours, theirs = figures
            shortfall = (ours.mean() - theirs.mean()) * (1 if metric == "RMSE" else -1)
            close = shortfall <= max(np.ptp(ours), np.ptp(theirs))
            all_close &= close
            ranges = (f"{each.min():.4f} to {each.max():.4f}" for each in figures)
            print(
                "{:20} {:9} ours {}  MLlib {}".format(case, metric, *ranges),
                "" if close else "WORSE",
                flush=True,
            )
    sys.exit(not all_close)


if __name__ == "__main__":
    main()
