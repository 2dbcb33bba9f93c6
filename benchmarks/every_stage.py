"""Fit and transform of each stage with an MLlib name, beside MLlib's, with the default Params.

By default on a cached vector column. Times are medians of warm runs in turns, and short work has
more of them. Where a fit takes over 4 s, each side fits once.
"""

import argparse
import importlib
from functools import partial

from benchmarks.harness import (
    alternating,
    assembled,
    few_rows,
    local_spark,
    score_all,
    write_standard,
)
from benchmarks.linear import table

LONG_SECONDS = 4
LEAST_SECONDS = 15  # of all the runs behind a figure
COLUMNS = {"inputCol": "features", "outputCol": "scaled"}
SCALERS = "StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer"
TREES = "DecisionTree", "RandomForest", "GBT"
STAGES = {  # module, Params
    **dict.fromkeys(SCALERS, ("feature", COLUMNS)),
    "PCA": ("feature", COLUMNS | {"k": 10}),
    **{f"{name}Classifier": ("classification", {}) for name in TREES},
    **{f"{name}Regressor": ("regression", {}) for name in TREES},
    "LogisticRegression": ("classification", {}),
    "LinearRegression": ("regression", {}),
    "KMeans": ("clustering", {}),
}


def shown(seconds):
    ours, theirs = seconds.values()
    return f"{ours:6.2f} {theirs:6.2f} {theirs / ours:6.2f}x"


def steady(actions, trial_seconds, repeats):
    return alternating(actions, max(repeats, round(LEAST_SECONDS / sum(trial_seconds.values()))))


def compare(name, frame, few, repeats, time_fits):
    module, params = STAGES[name]
    stages = {
        package: getattr(importlib.import_module(f"{package}.{module}"), name)(**params)
        for package in ("sparkml_gpu", "pyspark.ml")
    }
    models, fits = stages, ""
    if hasattr(stages["pyspark.ml"], "fit"):
        models = {side: stage.fit(few) for side, stage in stages.items()}
        if time_fits:
            actions = {side: partial(stage.fit, frame) for side, stage in stages.items()}
            seconds, models = alternating(actions, 1)
            if max(seconds.values()) < LONG_SECONDS:  # the first side has warmed Spark for both
                seconds, models = steady(actions, seconds, repeats)
            fits = shown(seconds)
    scores = {side: partial(score_all, model, frame) for side, model in models.items()}
    seconds, _ = steady(scores, alternating(scores, 3)[0], repeats)
    print(f"{name:24}{fits:24}{shown(seconds)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    rows = parser.add_mutually_exclusive_group()
    rows.add_argument("--table", choices=("standard", "correlated", "sparse"), default="standard")
    rows.add_argument("--files", type=int, help="of Parquet, with the standard table, not cached")
    parser.add_argument("--share", type=float, default=1, help="of the table's rows")
    parser.add_argument("--repeats", type=int, default=15, help="at least")
    parser.add_argument("--transforms-only", action="store_true", help="of models of 5,000 rows")
    options = parser.parse_args()
    with local_spark() as (spark, folder):
        if options.files:
            n_rows = int(options.share * 1_000_000)
            frame = assembled(spark, write_standard(folder, n_rows, 0, options.files))
        else:
            frame = table(spark, folder, options.share, options.table)
        few = few_rows(frame, 5000)
        print(f"{'':24}{'fit: ours, MLlib, s':24}transform: ours, MLlib, s")
        for name in options.stages:
            compare(name, frame, few, options.repeats, not options.transforms_only)


if __name__ == "__main__":
    main()
