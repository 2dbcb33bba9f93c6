"""Prints what must be equal on every platform, for `make test-aarch64` and `test-compiler`."""

import hashlib

import numpy as np

from tests.kernels import workloads


def digest(results):
    return hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in results)).hexdigest()


if __name__ == "__main__":
    # The other scores and the contributions pass through NumPy's own `exp` and LAPACK.
    *of_models, scores, exps, logs = workloads.trees(threads=2)
    print(*(f"model {each}" for each in of_models if isinstance(each, str)), sep="\n")
    print("labelled", *workloads.labelled_trees(threads=2))
    print("scores", digest([scores, exps, logs]))
    print("neighbors", digest(workloads.neighbors(threads=2)))
    print("kmeans", digest(workloads.kmeans(threads=2)))
    print("tensors", digest(workloads.tensors()))
