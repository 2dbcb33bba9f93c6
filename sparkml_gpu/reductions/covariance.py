"""Covariance, and what follows from it: correlation and principal components."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from sparkml_gpu.arrays.blocks import map_arrays
from sparkml_gpu.arrays.columns import read_matrix
from sparkml_gpu.arrays.matrices import Matrix, SparseMatrix
from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.reduction_kernels import ReductionKernels
from sparkml_gpu.devices.selection import Trial
from sparkml_gpu.errors import InputError
from sparkml_gpu.reductions.partials import (
    BLOCK_VALUES,
    Aggregation,
    Batches,
    Partial,
    dense_blocks,
    matrices,
    same_width,
)
from sparkml_gpu.reductions.trials import (
    arithmetic_trial,
    matrix_product_trial,
    sparse_product_trial,
)

MAX_COLUMNS = 10_000  # two triangles then have 800 MB, within Spark's default limit on a result

_SPARSE_SHARE = 0.05  # of stored values, above which a dense matrix product is faster
_VALUES_A_PRODUCT = 256  # in a block, to outweigh merging its products
_MILD_MEAN = 100  # mean² / variance, up to which uncentred sums lose two digits at most
_CONSTANT_VARIANCE = 1e-12  # MLlib's limit


@dataclass(frozen=True)
class Covarying(Aggregation):
    """A partial has the count, the mean as origin + offset, and the lower triangle of
    Σ(x - mean)(x - mean)ᵀ, row after row."""

    def trials(self) -> tuple[Trial, ...]:
        return arithmetic_trial, matrix_product_trial, sparse_product_trial

    def partials(
        self, kernels: ReductionKernels, batches: Batches, partition: int
    ) -> Iterator[Partial]:
        batches = filter(len, batches)
        if (first := next(batches, None)) is None:
            return iter(())
        # Narrow rows have little to merge, so their blocks may stay in the cache.
        width = read_matrix(first["rows"], self.name).n_columns
        size = min(BLOCK_VALUES, max(kernels.block_values, _VALUES_A_PRODUCT * width**2))
        return self.of_matrices(kernels, matrices(chain([first], batches), self.name, size))

    def of_matrices(self, kernels: ReductionKernels, blocks: Iterable[Matrix]) -> Iterator[Partial]:
        for matrix in blocks:
            require_narrow(self.name, matrix.n_columns)
            if isinstance(matrix, SparseMatrix) and _suits_sparse_products(matrix):
                yield _of_sparse(kernels, matrix)
            else:
                yield from (_of_dense(kernels, block) for block in dense_blocks(matrix))

    def merge(self, held: Partial, other: Partial) -> None:
        same_width(self.name, len(held["origin"]), len(other["origin"]))
        share = other["count"] / (held["count"] + other["count"])
        with np.errstate(invalid="ignore", over="ignore"):
            gap = (other["origin"] - held["origin"]) + (other["offset"] - held["offset"])
            held["products"] += other["products"]
            held["products"] += _triangle(np.outer(gap, gap * (held["count"] * share)))
            held["offset"] += gap * share
        held["count"] += other["count"]

    def finish(self, total: Partial | None) -> HostArray:
        count = 0 if total is None else int(total["count"][0])
        if total is None or count < 2:
            raise InputError(f"Column '{self.name}' needs at least 2 rows, and has {count}.")
        lower = np.tri(len(total["origin"]), dtype=bool)
        covariance = np.empty(lower.shape)
        covariance[lower] = covariance.T[lower] = total["products"] / (count - 1)
        return covariance


def require_narrow(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"Column '{name}' has {width} features, and a covariance matrix takes at most "
            f"{MAX_COLUMNS}. Select or hash them down to fewer."
        )


def correlation(covariance: HostArray) -> HostArray:
    variance = covariance.diagonal()
    spread = np.sqrt(np.where(variance > _CONSTANT_VARIANCE, variance, np.nan))
    with np.errstate(invalid="ignore"):
        matrix: HostArray = np.clip(covariance / np.outer(spread, spread), -1, 1)
    np.fill_diagonal(matrix, 1)
    return matrix


def principal_components(name: str, covariance: HostArray, k: int) -> tuple[HostArray, HostArray]:
    """(features, k), each with its largest entry positive; and their shares of the variance."""
    if k > len(covariance):
        raise InputError(f"k is {k}, and column '{name}' has {len(covariance)} features. Lower k.")
    if not (finite := np.isfinite(covariance.diagonal())).all():
        raise InputError(
            f"Feature {finite.argmin()} of column '{name}' has a NaN or an infinity, so there are "
            "no principal components. Drop or impute such values."
        )
    variances, vectors = np.linalg.eigh(covariance)
    variances, vectors = abs(variances[::-1]), vectors[:, ::-1][:, :k]
    signs = np.sign(vectors[abs(vectors).argmax(axis=0), np.arange(k)])
    with np.errstate(invalid="ignore"):
        return vectors * signs, variances[:k] / variances.sum()


def _of_dense(kernels: ReductionKernels, block: HostArray) -> Partial:
    with np.errstate(invalid="ignore", over="ignore"):
        x = kernels.device.to_device(block).astype(np.float64, copy=False)
        origin = x.mean(axis=0)
        centred = x - origin
        return _partial(kernels, len(x), origin, centred.mean(axis=0), centred.T @ centred)


def _suits_sparse_products(matrix: SparseMatrix) -> bool:
    if matrix.values.size > _SPARSE_SHARE * matrix.n_rows * matrix.n_columns:
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        sums, squares = (np.bincount(matrix.indices, matrix.values**power) for power in (1, 2))
        of_means = sums**2 / matrix.n_rows
        return not (of_means > _MILD_MEAN * (squares - of_means)).any()


def _of_sparse(kernels: ReductionKernels, matrix: SparseMatrix) -> Partial:
    device, width = kernels.device, matrix.n_columns
    products = device.zeros((width, width), np.float64)
    rows = map_arrays(device.to_device, matrix)
    kernels.add_sparse_products(rows.offsets, rows.indices, rows.values, products)
    mean = device.to_device(np.bincount(matrix.indices, matrix.values, width) / matrix.n_rows)
    return _partial(kernels, matrix.n_rows, device.zeros(width, np.float64), mean, products)


def _partial(
    kernels: ReductionKernels, n: int, origin: DeviceArray, offset: DeviceArray, sums: DeviceArray
) -> Partial:
    """`sums` are the products about the origin."""
    with np.errstate(invalid="ignore", over="ignore"):
        sums -= offset[:, None] * (n * offset)
    origin, offset, sums = map(kernels.device.to_host, (origin, offset, sums))
    return {"count": np.array([n]), "origin": origin, "offset": offset, "products": _triangle(sums)}


def _triangle(square: HostArray) -> HostArray:
    lower: HostArray = square[np.tri(len(square), dtype=bool)]
    return lower
