"""Logistic and linear regression beside MLlib's: warm fits of a cached frame, with equal Params.

Times are medians of three, but if a fit takes over 20 s, each side fits once. A logistic fit also
shows the objective that each side reached.
"""

import argparse
import warnings
from functools import cache, partial

import numpy as np
from pyspark.ml import classification as stock_classification
from pyspark.ml import regression as stock_regression

from benchmarks import frames, workloads
from benchmarks.harness import alternating, few_rows, local_spark, score_all, standard_frame
from sparkml_gpu import classification, regression

LOGISTIC = classification.LogisticRegression, stock_classification.LogisticRegression
LINEAR = regression.LinearRegression, stock_regression.LinearRegression
CASES = {  # table, estimators, Params
    "logistic": ("standard", LOGISTIC, {}),
    "logistic-wide": ("correlated", LOGISTIC, {}),
    "logistic-sparse": ("sparse", LOGISTIC, {"regParam": 0.01}),
    "linear-wide": ("correlated", LINEAR, {}),
}


def correlated(n_rows, seed):
    """The standard features and label, among 500 features that are mixtures of them and noise."""
    x, labels = workloads.standard(n_rows, seed)
    noise = np.random.default_rng([seed, 1]).standard_normal((n_rows, 472), dtype=np.float32)
    mixing = np.random.default_rng(0).standard_normal((28, 472), dtype=np.float32) / 5
    return np.hstack([x, x @ mixing + noise]), labels


def table(spark, folder, share, name):
    if name == "standard":
        return standard_frame(spark, folder, int(1_000_000 * share), 0)
    if name == "correlated":
        return frames.generated(spark, folder, correlated, int(200_000 * share)).training
    return frames.sparse(spark, folder, int(1_000_000 * share)).training


def compare(case, frame, repeats):
    _, kinds, params = CASES[case]
    sides = dict(zip(("ours", "MLlib"), (kind(**params) for kind in kinds), strict=True))
    sides["ours"].setDevice("cpu")
    few = few_rows(frame)
    for estimator in sides.values():
        estimator.fit(few, {estimator.maxIter: 10})
    fits = {side: partial(estimator.fit, frame) for side, estimator in sides.items()}
    seconds, models = alternating(fits, repeats, long_seconds=20)
    scores = {side: partial(score_all, model, frame) for side, model in models.items()}
    for work, (ours, theirs) in {
        "fit": seconds.values(),
        "transform": alternating(scores, repeats)[0].values(),
    }.items():
        print(
            f"{case:16} {work:9} ours {ours:6.2f} s; MLlib {theirs:6.2f} s; "
            f"{theirs / ours:.2f}x as fast",
            flush=True,
        )
    for side, model in models.items() if kinds == LOGISTIC else ():
        history = model.summary.objectiveHistory
        print(f"  {side:5} objective {history[-1]:.10f} after {len(history) - 1} iterations")
    phases = {name: round(each, 2) for name, each in models["ours"].secondsByPhase.items()}
    print("  our phases:", phases, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--share", type=float, default=1, help="of each table's rows")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*before it converged")
    with local_spark() as (spark, folder):
        tables = cache(partial(table, spark, folder, options.share))
        for case in options.case or CASES:
            compare(case, tables(CASES[case][0]), options.repeats)


if __name__ == "__main__":
    main()
