"""Small runs that between them reach every kernel. Each returns arrays or text to compare."""

from functools import partial
from unittest import mock

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix

from sparkml_gpu.arrays.matrices import DenseMatrix, narrowest, side_by_side
from sparkml_gpu.devices.cpu import labels as cpu_labels
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.cpu.reductions import CpuReductionKernels, merge_states
from sparkml_gpu.devices.neighbor_kernels import METRICS as NEIGHBOR_METRICS
from sparkml_gpu.kmeans import fitting as kmeans_fitting
from sparkml_gpu.linear.fitting import fit_grid
from sparkml_gpu.linear.settings import LogisticSettings, RegressionSettings
from sparkml_gpu.nearest.index import Index, Search
from sparkml_gpu.reductions import distance, reduce
from sparkml_gpu.reductions.ops import METRICS, OPS
from sparkml_gpu.tensor import TensorType
from sparkml_gpu.tensor.columns import decoder, encoder
from sparkml_gpu.training import fixed_point
from sparkml_gpu.training.array_input import number_batches, record_batch
from sparkml_gpu.training.direct.hashing import xxhash64
from sparkml_gpu.training.features import Features
from sparkml_gpu.training.fitted import LocalFitted
from sparkml_gpu.training.intake import Columns
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees import train
from tests.support.tables import tiny_tasks


def _table(n_rows, n_columns, stored=1.0):
    """Whole numbers of 1,024ths, which every platform draws alike."""
    rng = np.random.default_rng(n_rows)
    values = rng.integers(-4096, 4096, (n_rows, n_columns)) / 1024
    return values * (rng.integers(0, 1000, values.shape) < 1000 * stored)


def reductions(threads=1):
    x = _table(300, 21)
    found = []
    for axis in (0, 1, None):
        found += [reduce(x.astype(kind), "max", axis) for kind in "fdq"]
    for axis in (0, 1, None):
        found += reduce(x.astype(np.float32), list(OPS), axis).values()
        found += [distance(x, x[::-1], metric, axis) for metric in METRICS]
    kernels, rows = (
        CpuReductionKernels(CpuDevice(threads)),
        DenseMatrix(_table(50, 9, 0.3)).to_sparse(),
    )
    states, sums = (
        kernels.fold_segments("moments", rows.values, None, rows.offsets),
        np.zeros((9, 9)),
    )
    merge_states("moments", states, states[:, ::2].copy(), np.arange(25)[::-1].copy())
    kernels.add_sparse_products(rows.offsets, rows.indices, rows.values, sums)
    return [*found, states, sums]


def neighbors(threads=1):
    found = []
    for points in (DenseMatrix(_table(300, 7)), DenseMatrix(_table(70, 90, 0.05)).to_sparse()):
        ids = pa.array(range(points.n_rows))
        for metric in NEIGHBOR_METRICS:
            with Index(ids, points, Search(3, metric, "x"), CpuDevice(threads)) as index:
                found += index.nearest(points.take(np.arange(69)))
    return found


def kmeans(threads=1):
    x, found = _table(70, 7, 0.9), []
    for rows, is_cosine in (x, False), (x.astype(np.float32), False), (csr_matrix(x), True):
        batches, columns = map(record_batch, number_batches(rows)), Columns(Features(), label=None)
        grid = [kmeans_fitting.Settings(k=9, is_cosine=is_cosine)]
        found += kmeans_fitting.train(Worker(CpuDevice(threads)), batches, columns, grid)
    return found


def tensors(threads=1):
    rows = [[(f"label {(7 * i) % 101}", float(i)) for i in range(n)] for n in (3, 0, 90)]
    column = pa.array(rows, pa.map_(pa.string(), pa.float32()))
    kind = TensorType.parse("tensor<float>(k{})")
    (encoded,) = encoder(column.type, kind).convert(column)
    (decoded,) = decoder(kind, output_type="map").convert(encoded)
    return [repr(encoded.to_pylist()), repr(decoded.to_pylist())]


def packing(threads=1):
    pairs = (1024 * _table(6, 140, 0.2)).astype(np.int64).reshape(6, 70, 2)
    packed, total = np.zeros(1000, np.int64), np.zeros(pairs.shape, np.uint64)
    size = core.pack_pairs(pairs, 0, 70, packed)
    core.add_packed_pairs(packed[:size].view(np.uint64), total)
    return [total]


def trees(threads=1):
    x = _table(600, 5)
    score = x[:, 0] + x[:, 1] * x[:, 2]
    two, three = score > 0, np.digitize(score, [-1, 1])
    holes = np.where(x > 3, np.nan, x)
    table = {
        "number": holes[:, 0],
        "text": [f"k{int(3 * value)}" for value in x[:, 1]],
        "tags": [[f"t{at}" for at in np.flatnonzero(row > 1)] for row in x],
    }
    sparse = csr_matrix(np.hstack([x[:, :1], _table(600, 60, 0.04)]))
    boosted, held_out = {"maxIter": 3, "maxDepth": 4}, np.arange(600) % 5 == 0
    forest = {"algorithm": "forest", "numTrees": 2, "maxDepth": 12}
    fits = [
        (holes.astype(np.float32), two, "classification", boosted),
        (
            holes,
            three,
            "classification",
            boosted | {"validationIndicatorCol": held_out, "validationMetric": "accuracy"},
        ),
        (x, score, "regression", boosted | {"subsamplingRate": 0.7, "weightCol": 5 + x[:, 4]}),
        (x, score, "regression", boosted | {"maxBins": 500}),
        (table, two, "classification", boosted),
        (sparse, score, "regression", boosted),
        (x, three, "classification", forest),
        (sparse, two, "classification", forest),
        ({"number": x[:, 0], "text": table["text"]}, three, "classification", forest),
        (x, score, "regression", forest),
        (x, score, "regression", {"algorithm": "gbt", "maxIter": 2}),
        (x, two, "classification", {"algorithm": "tree"}),
        (x, three, "classification", forest | {"splitMethod": "exact", "maxDepth": 4}),
        (
            x,
            score,
            "regression",
            boosted | {"lossType": "quantile", "maxLeaves": 5, "maxDeltaStep": 1.0},
        ),
        (x, abs(score), "regression", boosted | {"lossType": "poisson", "offsetCol": x[:, 4] / 8}),
    ]
    by_query = {"queryCol": (np.arange(600) // 20).clip(14), "maxIter": 2}
    fits += [(x, three, "ranking", by_query | {"lossType": loss}) for loss in ("ndcg", "map")]
    found = []
    for rows, labels, task, params in fits:
        model = train(rows, labels, task=task, threads=threads, device="cpu", seed=1, **params)
        scored = partial(model.predict_array, rows, offset=params.get("offsetCol"))
        found += [model.fingerprint, scored(), scored("contributions")]
    many = _table(1100, 5)  # which are scored by their ranks
    model = train(x, score, task="regression", threads=threads, device="cpu", maxIter=8, maxDepth=4)
    core.exponentials(exps := score.copy())
    core.logarithms(logs := exps.copy())
    return [*found, model.predict_array(many), exps, logs]


def labelled_trees(threads=1):
    x = _table(700, 3)
    fit = partial(train, x, x[:, 0] * x[:, 1], task="regression", threads=threads, device="cpu")
    with mock.patch.multiple(cpu_labels, _FEWEST_ROWS=0, _AVX2=0):
        models = [fit(maxIter=2, subsamplingRate=0.8, seed=1), fit(algorithm="gbt", maxIter=2)]
        models.append(fit(maxIter=2, featureSubsetStrategy="2", seed=1))  # step by step
        with tiny_tasks(), mock.patch.object(fixed_point, "_NARROW_ROWS", 0):
            models.append(fit(maxIter=3))  # all nodes in one sweep
    return [model.fingerprint for model in models]


def hashes(threads=1):
    return [xxhash64(42, pa.array(["", None, "x" * 47]), pa.array([1, 2, None])).to_numpy()]


def transposing(threads=1):
    tables = [side_by_side(_table(7, 70).astype(kind)) for kind in "fd"]
    return [*tables, *(narrowest(each.astype(np.float64)) for each in tables)]


def linear(threads=1):
    """Its sums depend on the number of threads, by rounding, so it takes one."""
    x, found = _table(70, 6, 0.6), []
    labels = np.digitize(x[:, 0] + x[:, 1], [-1, 1]) * 1.0
    fits = [
        (x.astype(np.float32), labels, RegressionSettings(3, loss="huber")),
        (x, labels, LogisticSettings(3, reg_param=0.1, elastic_net_param=0.5)),
        (csr_matrix(x), labels.clip(0, 1), LogisticSettings(3)),
        (csr_matrix(x), labels, LogisticSettings(3)),
    ]
    for rows, y, settings in fits:
        batches = [record_batch(each | {"label": pa.array(y)}) for each in number_batches(rows)]
        columns = Columns(Features(), isinstance(settings, LogisticSettings))
        [model] = fit_grid(Worker(CpuDevice()), batches, columns, [settings])
        found += [model.coefficients, LocalFitted(model, {}).predict_array(rows)]
    return found


WORKLOADS = (
    hashes,
    transposing,
    reductions,
    neighbors,
    kmeans,
    linear,
    tensors,
    packing,
    trees,
    labelled_trees,
)
