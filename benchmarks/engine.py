"""The boosting engine beside XGBoost and LightGBM without Spark, at several shapes.

All have the same threads, rounds, depth and bins, and binning is included.
"""

import argparse
from functools import partial

import lightgbm
import numpy as np
import xgboost

from benchmarks import workloads
from benchmarks.harness import alternating
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.trees.boosting import BoostingSettings
from sparkml_gpu.trees.features import Features
from sparkml_gpu.trees.fitting import fit
from sparkml_gpu.trees.intake import Columns
from sparkml_gpu.trees.loading import LocalModel
from sparkml_gpu.trees.scoring import Scorer
from sparkml_gpu.trees.worker import Worker, kernels_for

THREADS = 2
# name: (rows, rounds, table of so many rows from a seed)
SHAPES = {
    "standard": (1_000_000, 100, workloads.standard),
    "small": (10_000, 100, workloads.standard),
    "tall": (10_000_000, 10, workloads.standard),
    "wide": (100_000, 10, workloads.wide),
    "classes": (100_000, 10, workloads.many_classes),
}


def ours(x, labels, rounds):
    worker = Worker(kernels_for(CpuDevice(THREADS)))
    batches, settings = workloads.as_batches(x, labels), BoostingSettings(max_iter=rounds)
    model = LocalModel(fit(batches, Columns(Features(), True), settings, worker))
    model._scorer, model.seconds = Scorer(model._ensemble, worker.kernels.device), worker.seconds
    return model


def with_xgboost(x, labels, rounds):
    settings = {"max_depth": 6, "learning_rate": 0.1, "n_jobs": THREADS}
    return xgboost.XGBClassifier(n_estimators=rounds, **settings).fit(x, labels)


def with_lightgbm(x, labels, rounds, **mode):
    settings = {"max_depth": 6, "num_leaves": 64, "n_jobs": THREADS, "verbose": -1}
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
    return -np.log(chances[np.arange(len(x)), labels.astype(int)]).mean()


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
        actions["ours"]()  # compiles
        show(work, alternating(actions, repeats)[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for shape in options.shapes:
        n_rows, rounds, make = SHAPES[shape]
        training, test = make(n_rows, seed=0), make(20_000, seed=1)
        ours(*make(2000, seed=0), 1)  # compiles
        fits = {name: partial(train, *training, rounds) for name, train in TRAINERS.items()}
        seconds, models = alternating(fits, options.repeats)
        notes = {name: f"test loss {log_loss(model, *test):.4f}" for name, model in models.items()}
        notes["ours"] += "".join(f", {k} {v:.2f}" for k, v in models["ours"].seconds.items())
        show(shape, seconds, notes)
        if shape == "standard":
            compare_scoring(models, training[0], options.repeats)


if __name__ == "__main__":
    main()
