"""`make gpu-check`: the tests of the core on `cuda`, then fingerprints and timings beside the CPU.

It needs no Spark, Java or network.
"""

import argparse
import os
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.gpu_reductions import check_reductions
from benchmarks.harness import timed
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.selection import select_device, why_no_gpu
from sparkml_gpu.trees.boosting import BoostingSettings
from sparkml_gpu.trees.cart import CartSettings
from sparkml_gpu.trees.features import Features
from sparkml_gpu.trees.fitting import fit
from sparkml_gpu.trees.intake import Columns
from sparkml_gpu.trees.scoring import Scorer
from sparkml_gpu.trees.trials import training_trial
from sparkml_gpu.trees.worker import Worker, kernels_for

ROOT = Path(__file__).parent.parent


def run_device_tests():
    """Every test that takes a GPU, but for those that need Spark."""
    ignored = [f"--ignore=tests/{name}" for name in ("spark", "cli", "cluster", "connect")]
    command = [sys.executable, "-m", "pytest", "-q", "--gpu-only", *ignored]
    return subprocess.run(command, cwd=ROOT).returncode == 0


def check_trees(name, batches, settings, cpu, gpu):
    """Runs what a Spark task runs, on both devices."""
    columns = Columns(Features(), classify=True)
    n_rows = sum(batch.num_rows for batch in batches)
    print(f"\n{name}, {n_rows:,} rows")

    def train(worker, some=batches):
        return fit(some, columns, settings, worker)

    def score(model, device, some=batches):
        return np.concatenate(list(Scorer(model, device).stream(some)))

    results = []
    for device in (cpu, gpu):
        warm_up = train(Worker(kernels_for(device)), batches[:1])
        score(warm_up, device, batches[:1])
        worker = Worker(kernels_for(device))
        fit_seconds, model = timed(partial(train, worker))
        score_seconds, margins = timed(partial(score, model, device))
        phases = ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in worker.seconds.items())
        print(
            f"  {device.name:4} fit {fit_seconds:.2f} s ({phases}); score "
            f"{n_rows / score_seconds / 1e6:.1f}M rows/s; fingerprint {model.fingerprint[:16]}"
        )
        results.append((model.fingerprint, margins.tobytes()))
    with gpu.profile() as seconds:
        score(train(Worker(kernels_for(gpu))), gpu)
    for kernel, total in sorted(seconds.items(), key=lambda each: -each[1]):
        print(f"    {kernel:28} {1000 * total:10.2f} ms")
    equal = results[0] == results[1]
    print("  Models and scores are", "equal." if equal else "DIFFERENT.")
    return equal


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args()
    if absence := why_no_gpu(0):
        sys.exit(f"gpu-check needs a GPU, but {absence}.")

    passed = [options.skip_tests or run_device_tests()]
    cpu = CpuDevice(os.cpu_count())
    with closing(cpu), closing(select_device("cuda", training_trial)[0]) as gpu:
        dense = workloads.as_batches(*workloads.standard(options.rows, seed=0))
        settings = BoostingSettings(max_iter=options.rounds)
        passed.append(check_trees("Boosting", dense, settings, cpu, gpu))
        fewer, trees = dense[: 1 + len(dense) // 4], max(1, options.rounds // 10)
        settings = CartSettings(
            "forest", num_trees=trees, bootstrap=True, max_depth=10, max_bins=128
        )
        passed.append(check_trees("Random forest", fewer, settings, cpu, gpu))
        settings = CartSettings(max_depth=6, split_method="exact")
        passed.append(check_trees("Exact tree", fewer, settings, cpu, gpu))
        n_rows = options.rows // 20
        sparse = list(workloads.sparse_batches(n_rows, n_features=max(1000, n_rows // 2), seed=0))
        settings = BoostingSettings(max_iter=trees)
        passed.append(check_trees("Sparse boosting", sparse, settings, cpu, gpu))
        passed.append(check_reductions(options.rows, gpu))
    sys.exit(0 if all(passed) else "gpu-check FAILED")


if __name__ == "__main__":
    main()
