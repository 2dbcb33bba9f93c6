"""The feature stages of a saved pipeline, as MLlib defines them, on columns in this process."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.columns import read_matrix, read_numbers, write_lists, wrong_size
from sparkml_gpu.arrays.reading import is_list, is_number
from sparkml_gpu.arrays.saved import joined_parts, require_known_version
from sparkml_gpu.decisions.answers import ANY, VECTOR, as_vectors
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.reduction_kernels import ReductionKernels
from sparkml_gpu.errors import InputError
from sparkml_gpu.reductions.fitted_maps import FITTED_MAPS, FittedMap
from sparkml_gpu.reductions.partials import unpack
from sparkml_gpu.training.array_input import as_arrow
from sparkml_gpu.training.features import MAX_WHOLE, find_codes
from sparkml_gpu.training.fitted import with_arrays
from sparkml_gpu.trees.formats.mllib_format import saved_params
from sparkml_gpu.trees.model.loading import read_table

MLLIB_FEATURE = "org.apache.spark.ml.feature."
_OUR_FEATURE = "sparkml_gpu.feature."
_OUR_ARRAYS = {"originalMin": "min", "originalMax": "max"}  # where MLlib's names differ


class Step(NamedTuple):
    """What a stage does for one of its output columns."""

    inputs: Sequence[str]
    input_type: str  # a saved stage knows only whether it needs vectors
    output: str
    compute: Callable[..., HostArray]  # from each input, to float64: (rows,) or (rows, size)
    labels: Sequence[str] = ()  # of a StringIndexer's codes


class Saved(NamedTuple):
    folder: Path
    metadata: Mapping[str, Any]

    @property
    def params(self) -> dict[str, Any]:
        return saved_params(self.metadata)

    @property
    def keeps_invalid(self) -> bool:
        return bool(self.params["handleInvalid"] == "keep")

    def data(self) -> dict[str, Any]:
        """Of an MLlib stage."""
        (row,) = with_arrays(read_table(self.folder / "data").to_pylist())
        return row

    def column_pairs(self) -> Iterator[tuple[str, str]]:
        params = self.params
        if "inputCols" in params:
            return zip(params["inputCols"], params["outputCols"], strict=True)
        return iter([(params["inputCol"], params["outputCol"])])

    def refusal(self, column: str, value: Any) -> InputError:
        """Also where the stage would skip the row, since each row gets an answer."""
        kind = self.metadata["class"].rpartition(".")[2]
        return InputError(
            f"Column '{column}' has the value {'null' if value is None else repr(value)}, which "
            f"the pipeline's {kind} does not take. Fit it with handleInvalid='keep'."
        )


def _string_indexer(stage: Saved) -> list[Step]:
    def codes(name: str, labels: pa.Array, column: Any) -> HostArray:
        given = _arrow(column, name)
        if pa.types.is_timestamp(given.type):
            raise InputError(f"Column '{name}' holds timestamps. Give the text that Spark indexed.")
        found = find_codes(given, labels)
        if (found < 0).any() and is_number(given.type) and given.type != pa.bool_():
            found = np.where(found < 0, _by_value(given, labels), found)
        if (found < 0).any() and not stage.keeps_invalid:
            raise stage.refusal(name, given[int(found.argmin())].as_py())
        return np.where(found < 0, len(labels), found) * 1.0

    data = stage.data()
    lists = data["labelsArray"] if "labelsArray" in data else [data["labels"]]
    return [
        Step(
            [name],
            ANY,
            output,
            partial(codes, name, pa.array(labels, pa.large_string())),
            [*labels, *["__unknown"] * stage.keeps_invalid],
        )
        for (name, output), labels in zip(stage.column_pairs(), lists, strict=True)
    ]


def _by_value(given: pa.Array, labels: pa.Array) -> HostArray:
    """Spark spelt numbers by their type in training, as "7" or "7.0", which JSON does not keep."""
    numerals = np.array([_number(label) for label in labels.to_pylist()])
    if pa.types.is_float32(given.type):
        numerals = numerals.astype(np.float32)
    elif pa.types.is_integer(given.type):
        numerals[np.abs(numerals) >= MAX_WHOLE] = np.nan  # or an id would pass for its neighbour
    return _positions(read_numbers(given), numerals)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _positions(values: HostArray, known: HostArray) -> HostArray:
    """Of each value among the known ones, or -1. NaN is none of them."""
    order = np.append(np.argsort(known), -1)
    found = order[np.searchsorted(known[order[:-1]], values)]
    return np.where(np.append(known, [np.nan])[found] == values, found, -1)


def _vector_indexer(stage: Saved) -> list[Step]:
    data, ((name, output),) = stage.data(), stage.column_pairs()
    by_code = {
        feature: np.array(sorted(dict(pairs), key=dict(pairs).__getitem__), np.float64)
        for feature, pairs in data["categoryMaps"]
    }

    def indexed(column: Any) -> HostArray:
        rows = as_vectors(column, name).copy()
        if rows.shape[1] != data["numFeatures"]:
            raise wrong_size(name, rows.shape[1], data["numFeatures"])
        for feature, known in by_code.items():
            found = _positions(rows[:, feature], known)
            if (found < 0).any() and not stage.keeps_invalid:
                raise stage.refusal(name, float(rows[found.argmin(), feature]))
            rows[:, feature] = np.where(found < 0, len(known), found)
        return rows

    return [Step([name], VECTOR, output, indexed)]


def _one_hot_encoder(stage: Saved) -> list[Step]:
    n_added = stage.keeps_invalid - stage.params["dropLast"]

    def indicators(name: str, size: int, column: Any) -> HostArray:
        codes = _numbers(column, name)
        is_known = (codes >= 0) & (codes < size)
        if not (is_known.all() or stage.keeps_invalid):
            raise stage.refusal(name, float(codes[is_known.argmin()]))
        places = np.where(is_known, np.floor(codes), size)
        return np.asarray(places[:, None] == np.arange(size + n_added), np.float64)

    sizes = stage.data()["categorySizes"]
    return [
        Step([name], ANY, output, partial(indicators, name, size))
        for (name, output), size in zip(stage.column_pairs(), sizes, strict=True)
    ]


def _vector_assembler(stage: Saved) -> list[Step]:
    names, keeps_invalid = stage.params["inputCols"], stage.keeps_invalid

    def part(name: str, column: Any) -> HostArray:
        if getattr(column, "ndim", 1) == 2 or is_list((column := _arrow(column, name)).type):
            return as_vectors(column, name)
        numbers = _numbers(column, name)
        if not keeps_invalid and np.isnan(numbers).any():
            raise stage.refusal(name, None)
        return numbers

    def assembled(*columns: Any) -> HostArray:
        return np.column_stack(list(map(part, names, columns)))

    return [Step(names, ANY, stage.params["outputCol"], assembled)]


def _arrow(column: Any, name: str) -> pa.Array:
    try:
        return as_arrow(column)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"Column '{name}' cannot be read: {error}.") from None


def _numbers(column: Any, name: str) -> HostArray:
    column = _arrow(column, name)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # only so does Arrow give the nearest double
    elif not (is_number(column.type) or pa.types.is_null(column.type)):
        raise InputError(f"Column '{name}' holds {column.type}; the pipeline needs numbers.")
    return read_numbers(column).astype(np.float64)


def _scaler(kind: FittedMap, stage: Saved) -> list[Step]:
    fitted = {}
    if stage.metadata["class"].startswith(_OUR_FEATURE):
        require_known_version(stage.metadata, stage.folder)
        if kind.axes:
            parts = read_table(stage.folder / "data").to_pylist()
            fitted = unpack(joined_parts(parts, stage.metadata))
    elif kind.axes:
        fitted = {_OUR_ARRAYS.get(name, name): array for name, array in stage.data().items()}
    kind.check(fitted)
    vector_map, ((name, output),) = kind.make(fitted, stage.params), stage.column_pairs()
    kernels = ReductionKernels.on(CpuDevice(1))

    def scaled(column: Any) -> HostArray:
        parts = vector_map.apply(kernels, write_lists(as_vectors(column, name)), name)
        return np.concatenate([read_matrix(part, name).to_dense().values for part in parts])

    return [Step([name], VECTOR, output, scaled)]


# By the class that a stage's folder names.
READERS: dict[str, Callable[[Saved], list[Step]]] = {
    f"{MLLIB_FEATURE}StringIndexerModel": _string_indexer,
    f"{MLLIB_FEATURE}VectorIndexerModel": _vector_indexer,
    f"{MLLIB_FEATURE}OneHotEncoderModel": _one_hot_encoder,
    f"{MLLIB_FEATURE}VectorAssembler": _vector_assembler,
    **{
        module + name: partial(_scaler, kind)
        for module in (_OUR_FEATURE, MLLIB_FEATURE)
        for name, kind in FITTED_MAPS.items()
    },
}
