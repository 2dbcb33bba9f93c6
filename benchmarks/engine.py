"""`trees.train` beside XGBoost and LightGBM, at several shapes.

All have the same threads, rounds, depth and bins, and binning is included.
"""

import argparse
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse
import xgboost

from benchmarks import workloads
from benchmarks.harness import alternating
from sparkml_gpu.trees import LocalModel, train

LONG_SECONDS = 30  # if any fit takes longer, each side fits once
N_TABLES = 20


def categories(n_rows, seed):
    x, labels = workloads.categories(n_rows, seed)
    table = pd.DataFrame(x).add_prefix("x")
    for name, count in zip(table, workloads.N_LEVELS, strict=False):
        table[name] = pd.Categorical(table[name].astype(int), range(count))
    return table, labels


def sparse(n_rows, seed):
    parts, labels = [], []
    for batch in workloads.sparse_batches(n_rows, 100_000, seed):
        indices, values = (batch["features"].field(name) for name in ("indices", "values"))
        arrays = (each.to_numpy() for each in (values.values, indices.values, indices.offsets))
        parts.append(scipy.sparse.csr_matrix(tuple(arrays), (len(batch), 100_000)))
        labels.append(batch["label"].to_numpy())
    return scipy.sparse.vstack(parts), np.concatenate(labels)


# name: (rows, rounds, table of so many rows from a seed)
SHAPES = {
    "standard": (1_000_000, 100, workloads.standard),
    "small": (10_000, 100, workloads.standard),
    "classes": (100_000, 10, workloads.many_classes),
    "categories": (200_000, 100, categories),
    "tall": (10_000_000, 10, workloads.standard),
    "wide": (100_000, 10, workloads.wide),
    "sparse": (1_000_000, 10, sparse),
}


def ours(x, labels, rounds, threads, **params):
    params |= {"threads": threads, "maxIter": rounds, "device": "cpu"}
    return train(x, labels, task="classification", **params)


def with_longer_steps(x, labels, rounds, threads):
    """For k classes, LightGBM's hessian has the factor k/(k - 1), and ours and XGBoost's 2."""
    k = labels.max() + 1
    return ours(x, labels, rounds, threads, stepSize=0.1 * 2 * (k - 1) / k)


def with_xgboost(x, labels, rounds, threads):
    settings = {"max_depth": 6, "learning_rate": 0.1, "enable_categorical": True}
    if scipy.sparse.issparse(x):  # with 256 bins for each feature, its histograms outgrow 23 GB
        settings["max_bin"] = 16
    return xgboost.XGBClassifier(n_estimators=rounds, n_jobs=threads, **settings).fit(x, labels)


def with_lightgbm(x, labels, rounds, threads, **mode):
    settings = {"max_depth": 6, "num_leaves": 64, "n_jobs": threads, "verbose": -1}
    return lightgbm.LGBMClassifier(n_estimators=rounds, **settings, **mode).fit(x, labels)


TRAINERS = {
    "ours": ours,
    "XGBoost": with_xgboost,
    "LightGBM": with_lightgbm,
    "LightGBM quantized": partial(with_lightgbm, use_quantized_grad=True),
}


def log_loss(model, x, labels):
    is_ours = isinstance(model, LocalModel)
    chances = model.predict_array(x, "probability") if is_ours else model.predict_proba(x)
    return -np.log(chances[np.arange(len(labels)), labels.astype(int)]).mean()


def mean_loss(trainer, threads):
    """Of the small shape, where one table's loss moves by a hundredth with the seed."""
    n_rows, rounds, make = SHAPES["small"]
    tables = ((make(n_rows, seed), make(20_000, seed + 1)) for seed in range(0, 2 * N_TABLES, 2))
    return np.mean([log_loss(trainer(*own, rounds, threads), *test) for own, test in tables])


def show(work, seconds, notes=None):
    for name, own in seconds.items():
        note = notes[name] if notes else ""
        print(f"{work:14} {name:19} {own:7.2f} s {own / seconds['ours']:5.2f}x  {note}", flush=True)


def compare_scoring(models, x, repeats):
    booster, few = models["XGBoost"].get_booster(), x[:5000]
    scores = {
        "ours": partial(models["ours"].predict_array, x, "probability"),
        "XGBoost": partial(booster.inplace_predict, x),
    }
    contributions = {
        "ours": partial(models["ours"].predict_array, few, "contributions"),
        "XGBoost": partial(booster.predict, xgboost.DMatrix(few), pred_contribs=True),
    }
    for work, actions in (("scoring", scores), ("contributions", contributions)):
        show(work, alternating(actions, repeats)[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for shape in options.shapes:
        n_rows, rounds, make = SHAPES[shape]
        training, test = make(n_rows, seed=0), make(20_000, seed=1)
        # With 100,000 sparse features LightGBM takes minutes, and outgrows 20 GB even with 16 bins.
        names = ["ours", "XGBoost"] if shape == "sparse" else list(TRAINERS)
        trainers = {name: TRAINERS[name] for name in names}
        if shape == "classes":
            trainers["ours, its steps"] = with_longer_steps
        for threads in options.threads:
            fits = {
                name: partial(own, *training, rounds, threads) for name, own in trainers.items()
            }
            seconds, models = alternating(fits, options.repeats, LONG_SECONDS)
            notes = {
                name: f"test loss {log_loss(each, *test):.4f}" for name, each in models.items()
            }
            for name in names if shape == "small" else ():
                notes[name] += f", {mean_loss(TRAINERS[name], threads):.4f} over {N_TABLES} tables"
            phases = models["ours"].secondsByPhase.items()
            notes["ours"] += "".join(f", {phase} {spent:.2f}" for phase, spent in phases)
            show(f"{shape}, {threads}", seconds, notes)
        if shape == "standard":
            compare_scoring(models, training[0], options.repeats)


if __name__ == "__main__":
    main()
