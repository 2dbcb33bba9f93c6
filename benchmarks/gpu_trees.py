"""The tree kernels' part of `make gpu-check`: models beside the CPU's, and speed."""

from functools import partial

import numpy as np

from benchmarks import workloads
from benchmarks.harness import alternating, phases, timed
from sparkml_gpu.arrays.matrices import DenseMatrix
from sparkml_gpu.trees.boosting import BoostingSettings, boost
from sparkml_gpu.trees.cart import CartSettings
from sparkml_gpu.trees.checkpoints import Checkpoints
from sparkml_gpu.trees.dataset import prepare
from sparkml_gpu.trees.features import Features
from sparkml_gpu.trees.fitting import fit
from sparkml_gpu.trees.intake import Columns
from sparkml_gpu.trees.scoring import Scorer
from sparkml_gpu.trees.worker import Worker, kernels_for

COLUMNS = Columns(Features(), classify=True)


def show_kernels(seconds):
    for kernel, total in sorted(seconds.items(), key=lambda each: -each[1]):
        print(f"    {kernel:28} {1000 * total:10.2f} ms")


def check_model(name, batches, settings, cpu, gpu):
    """Runs what a Spark task runs, on both devices."""
    n_rows = sum(batch.num_rows for batch in batches)
    print(f"\n{name}, {n_rows:,} rows")

    def train(worker, some=batches):
        return fit(some, COLUMNS, settings, worker)

    def score(model, device, some=batches):
        return np.concatenate(list(Scorer(model, device).stream(some)))

    results = []
    for device in (cpu, gpu):
        warm_up = train(Worker(kernels_for(device)), batches[:1])
        score(warm_up, device, batches[:1])
        worker = Worker(kernels_for(device))
        fit_seconds, model = timed(partial(train, worker))
        score_seconds, margins = timed(partial(score, model, device))
        print(
            f"  {device.name:4} fit {fit_seconds:.2f} s ({phases(worker)}); score "
            f"{n_rows / score_seconds / 1e6:.1f}M rows/s; fingerprint {model.fingerprint[:16]}"
        )
        results.append((model.fingerprint, margins.tobytes()))
    with gpu.profile() as seconds:
        score(train(Worker(kernels_for(gpu))), gpu)
    show_kernels(seconds)
    equal = results[0] == results[1]
    print("  Models and scores are", "equal." if equal else "DIFFERENT.")
    return equal


def check_trees(n_rows, rounds, cpu, gpu):
    dense, trees = workloads.as_batches(*workloads.standard(n_rows, seed=0)), max(1, rounds // 10)
    sparse = list(workloads.sparse_batches(n_rows // 5, max(1000, n_rows // 10), seed=0))
    forest = CartSettings("forest", num_trees=trees, bootstrap=True, max_depth=10, max_bins=128)
    classes = workloads.as_batches(*workloads.many_classes(n_rows // 5, seed=0))
    cases = [
        ("Boosting", dense, BoostingSettings(max_iter=rounds)),
        ("Random forest", dense, forest),
        ("Random forest, 26 classes", classes, forest),
        ("Exact tree", dense, CartSettings(max_depth=6, split_method="exact")),
        ("Sparse boosting", sparse, BoostingSettings(max_iter=trees)),
    ]
    verdicts = [check_model(*case, cpu, gpu) for case in cases]
    return all(verdicts)


def time_tall(n_rows, rounds, gpu):
    """Training from bins, and scoring from raw values, that are already on the GPU."""
    x, labels = workloads.standard(n_rows, seed=0)
    batches, settings = workloads.as_batches(x, labels), BoostingSettings(max_iter=rounds)
    worker = Worker(kernels_for(gpu))
    (data,) = prepare(batches, COLUMNS, worker, [settings.binning])
    train = partial(boost, worker, data, settings, COLUMNS, Checkpoints())
    scorer = Scorer(train(), gpu)
    resident = scorer.upload(DenseMatrix(x))

    def score_resident():
        scorer.kernels.score(scorer.forest, resident, scorer.model.base)
        gpu.synchronize()

    actions = {
        "train": train,
        "score": score_resident,
        "score from host batches": lambda: sum(map(len, scorer.stream(batches))),
    }
    print(f"\nBoosting, {n_rows:,} rows, {rounds} rounds; seconds to {phases(worker)}")
    for name, seconds in alternating(actions, repeats=3)[0].items():
        print(f"  {name:24} {seconds:7.3f} s {n_rows / seconds / 1e6:7.1f}M rows/s")
    with gpu.profile() as by_kernel:
        train()
    show_kernels(by_kernel)
