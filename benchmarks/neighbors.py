"""Exact search beside scikit-learn's brute force: `python -m benchmarks.neighbors [--spark]`."""

import argparse

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn import neighbors
from threadpoolctl import threadpool_limits

from benchmarks import harness
from sparkml_gpu.arrays.matrices import DenseMatrix, SparseMatrix
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.nearest.index import Index, Search

K = 10


def as_matrix(x):
    if not sparse.issparse(x):
        return DenseMatrix(x)
    return SparseMatrix(x.indptr.astype(np.int64), x.indices, x.data, x.shape[1])


def compare(label, items, queries, metric):
    def ours():
        ids, search = pa.array(np.arange(items.shape[0])), Search(K, metric, "x")
        with Index(ids, as_matrix(items), search, CpuDevice()) as index:
            return index.nearest(as_matrix(queries))[1]

    def theirs():
        rival = neighbors.NearestNeighbors(n_neighbors=K, algorithm="brute", metric=metric)
        return rival.fit(items).kneighbors(queries)[0]

    with threadpool_limits(1):
        seconds, found = harness.alternating({"ours": ours, "theirs": theirs}, repeats=3)
    np.testing.assert_allclose(found["ours"], found["theirs"], atol=1e-9)
    print(
        f"{label}, {metric}: {seconds['ours']:.2f} s, scikit-learn {seconds['theirs']:.2f} s, "
        f"{seconds['theirs'] / seconds['ours']:.2f}x"
    )


def without_spark():
    rng = np.random.default_rng(0)
    for n_items, width, n_queries, metrics in [
        (100_000, 128, 10_000, ("euclidean",)),
        (100_000, 28, 1000, ("euclidean", "manhattan", "cosine")),
        (20_000, 384, 1000, ("euclidean", "cosine")),
    ]:
        queries, items = np.split(rng.standard_normal((n_items + n_queries, width)), [n_queries])
        for metric in metrics:
            compare(f"{n_items} x {width}, {n_queries} queries", items, queries, metric)
    x = sparse.random(21_000, 2**18, 30 / 2**18, "csr", random_state=rng)
    compare("20000 x 262144, 30 stored", x[1000:], x[:1000], "cosine")


def on_spark():
    from sparkml_gpu.neighbors import NearestNeighbors

    with harness.local_spark() as (spark, folder):
        items = harness.standard_frame(spark, folder, 100_000, 0)
        items = items.selectExpr("features", "monotonically_increasing_id() as id")
        queries = harness.standard_frame(spark, folder, 20_000, 1)
        models = [NearestNeighbors(K, maxShardSizeInMB=size).fit(items) for size in (64, 8)]
        actions = {m.numShards: lambda m=m: harness.score_all(m, queries) for m in models}
        for shards, seconds in harness.alternating(actions, repeats=3)[0].items():
            print(f"20000 queries among 100000 x 28, shards: {shards}, {seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spark", action="store_true", help="time one shard against several")
    on_spark() if parser.parse_args().spark else without_spark()
