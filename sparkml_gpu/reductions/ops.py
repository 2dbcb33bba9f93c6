"""Each op and metric: the folds that it needs, and how their states become its result."""

import difflib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sparkml_gpu.devices.base import DeviceArray
from sparkml_gpu.devices.reduction_kernels import States
from sparkml_gpu.errors import InputError

_CACHED_OUTPUTS = 1 << 15  # finished at a time, so that the steps between stay in the CPU's cache


@dataclass(frozen=True)
class Folded:
    """The states of `n` values for each output."""

    xp: Any
    states: States
    n: int
    ddof: float = 0

    def __getitem__(self, fold: str) -> DeviceArray:
        """A fold's only slot, or all of them."""
        state = self.states[fold]
        return state[0] if len(state) == 1 else state


@dataclass(frozen=True)
class Op:
    folds: tuple[str, ...]
    finish: Callable[[Folded], DeviceArray]
    result: Literal["float", "input", "widened", "int64", "bool"] = "float"
    exact: bool = False  # integers are folded as integers
    needs_values: bool = False

    def work_type(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        if dtype.kind == "f":
            return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
        if not self.exact:
            return np.dtype(np.float64)
        return np.dtype(np.uint64 if (dtype.kind, dtype.itemsize) == ("u", 8) else np.int64)

    def result_type(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        if self.result in ("int64", "bool"):
            return np.dtype(self.result)
        if dtype.kind == "f" or self.result == "input":
            return dtype.newbyteorder("=")
        if self.result == "widened":
            return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
        return np.dtype(np.float64)

    def value(self, folded: Folded, dtype: np.dtype[Any]) -> DeviceArray:
        """The result for input of type `dtype`."""
        with np.errstate(all="ignore"):
            first = folded.states[self.folds[0]][0]
            if folded.xp is not np or first.size <= _CACHED_OUTPUTS:
                return self.finish(folded).astype(self.result_type(dtype), copy=False)
            result = np.empty(first.size, self.result_type(dtype))
            flat = {fold: folded.states[fold].reshape(-1, first.size) for fold in self.folds}
            for start in range(0, first.size, _CACHED_OUTPUTS):
                some = slice(start, start + _CACHED_OUTPUTS)
                states = {fold: state[:, some] for fold, state in flat.items()}
                result[some] = self.finish(replace(folded, states=states))
            return result.reshape(first.shape)


def centred_squares(xp: Any, moments: DeviceArray) -> DeviceArray:
    """Σ(x - mean)², from the first four slots of a "moments" or "summary" state."""
    return xp.maximum(moments[3] - moments[2] * (moments[2] / moments[0]), 0.0)


def _variance(f: Folded) -> DeviceArray:
    return centred_squares(f.xp, f["moments"]) / float(max(f.n - f.ddof, 0))


def _entropy(f: Folded) -> DeviceArray:
    xp, total = f.xp, f["sum"]
    if f.n == 0:
        return total
    entropy = xp.maximum(xp.log(abs(total)) - f["x_log_x"] / total, 0.0)
    mixed_signs = (f["min"] < 0) & (f["max"] > 0) & (total != 0)
    return xp.where(xp.isfinite(total), xp.where(mixed_signs, -np.inf, entropy), np.nan)


def _cosine(f: Folded) -> DeviceArray:
    xp, sums = f.xp, f["angle"]
    # One root makes a vector's distance to itself exactly 0; two keep the product in range.
    product = sums[1] * sums[2]
    in_range = (product > 1e-300) & (product < 1e300)
    lengths = xp.where(in_range, xp.sqrt(product), xp.sqrt(sums[1]) * xp.sqrt(sums[2]))
    return xp.minimum(xp.maximum(1 - sums[0] / lengths, 0.0), 2.0)


def _extreme(fold: str) -> Op:
    return Op((fold,), lambda f: f[fold], "input", exact=True, needs_values=True)


def _place(fold: str) -> Op:
    return Op((fold,), lambda f: f[fold][1], "int64", exact=True, needs_values=True)


OPS = {
    "sum": Op(("sum",), lambda f: f["sum"], "widened", exact=True),
    "prod": Op(("prod",), lambda f: f["prod"], "widened", exact=True),
    "mean": Op(("sum",), lambda f: f["sum"] / f.n),
    "min": _extreme("min"),
    "max": _extreme("max"),
    "range": Op(
        ("min", "max"), lambda f: f["max"] - f["min"], "input", exact=True, needs_values=True
    ),
    "var": Op(("moments",), _variance),
    "std": Op(("moments",), lambda f: f.xp.sqrt(_variance(f))),
    "amean": Op(("abs_sum",), lambda f: f["abs_sum"] / f.n),
    "amin": _extreme("abs_min"),
    "amax": _extreme("abs_max"),
    "norm1": Op(("abs_sum",), lambda f: f["abs_sum"]),
    "norm2": Op(("square_sum",), lambda f: f.xp.sqrt(f["square_sum"])),
    "normmax": Op(("abs_max",), lambda f: f["abs_max"]),
    "count_nonzero": Op(("nonzero",), lambda f: f["nonzero"], "int64"),
    "argmin": _place("argmin"),
    "argmax": _place("argmax"),
    "logsumexp": Op(("exp_sum",), lambda f: f["exp_sum"][0] + f.xp.log(f["exp_sum"][1])),
    "entropy": Op(("sum", "x_log_x", "min", "max"), _entropy),
    "any": Op(("nonzero",), lambda f: f["nonzero"] > 0, "bool"),
    "all": Op(("nonzero",), lambda f: f["nonzero"] == f.n, "bool"),
}

METRICS = {
    "euclidean": Op(("square_gap",), lambda f: f.xp.sqrt(f["square_gap"])),
    "manhattan": Op(("abs_gap",), lambda f: f["abs_gap"]),
    "cosine": Op(("angle",), _cosine),
    "dot": Op(("dot",), lambda f: f["dot"]),
    "hamming": Op(("unequal",), lambda f: f["unequal"] / f.n, exact=True),
    "jaccard": Op(("overlap",), lambda f: f["overlap"][0] / f.xp.maximum(f["overlap"][1], 1.0)),
}


def require_known(what: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        nearest = difflib.get_close_matches(str(name), known, n=1)
        hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
        raise InputError(f"{what} is {name!r}; it must be one of {', '.join(known)}.{hint}")
