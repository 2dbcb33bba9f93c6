"""What a model's features are, and how an Arrow batch becomes a matrix of them.

A batch has the field `features`, with a vector or all numeric columns packed in one list, and a
field `text<i>` for each string or set feature i. In the matrix, a category is its code: the
position of a string among the sorted categories, or a nominal attribute's own number. A set is 0
there; its bitmask is in an array of members, with a bit for each category and a last one for null.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_gpu.arrays.columns import read_matrix, read_numbers
from sparkml_gpu.arrays.matrices import DenseMatrix, Matrix, offsets_from_lengths
from sparkml_gpu.devices.base import Device, HostArray
from sparkml_gpu.devices.tree_data import RawRows
from sparkml_gpu.errors import InputError
from sparkml_gpu.training.category_texts import Spelling, as_texts

NUMBERS_FIELD, OFFSET_FIELD = "features", "offset"
# A vector may come in three fields, which cross from the JVM faster than its struct: its values,
# its size if it is sparse or else -1, and its indices.
SIZE_FIELD, INDICES_FIELD = "size", "indices"
STRING, SET = "string", "array"
TIMES = "date", "timestamp", "timestamp_ntz"

MAX_MAGNITUDE = 1e50  # of a label, weight or offset: squares of their sums must stay finite
MAX_WHOLE = 2**53  # from here up, one double stands for several whole numbers


def text_field(feature: int) -> str:
    return f"text{feature}"


@dataclass(frozen=True)
class Features:
    column: str = "features"  # of vectors or arrays; for messages
    count: int = 0  # 0 until the data shows a vector's size
    types: tuple[str, ...] = ()  # of raw columns, as Spark names them; empty for a vector
    names: Mapping[int, str] = field(default_factory=dict)
    n_codes: Mapping[int, int] = field(default_factory=dict)  # of the categorical features
    categories: Mapping[int, pa.Array] = field(default_factory=dict)  # each code's text, if known
    sparse: bool | None = None  # whether training had sparse rows, if that is known
    dense_only: bool = False  # of an import, where nobody said what an absent entry meant
    crowded: tuple[int, ...] = ()  # whose values in training were too close for float32
    zone: str = "UTC"  # in which to read a timestamp that has none

    @property
    def strings(self) -> list[int]:
        return [feature for feature, kind in enumerate(self.types) if kind == STRING]

    @property
    def sets(self) -> list[int]:
        return [feature for feature, kind in enumerate(self.types) if kind == SET]

    def member_starts(self) -> HostArray:
        """int64, (features + 1,): where each set feature's words start in a row of members."""
        n_words = np.zeros(self.count, np.int64)
        n_words[self.sets] = [len(self.categories[feature]) // 64 + 1 for feature in self.sets]
        return offsets_from_lengths(n_words)

    def read_members(self, lists: Mapping[int, pa.Array]) -> HostArray | None:
        """int64, (rows, words), from each set feature's column. Unseen members are left out."""
        if not lists:
            return None
        starts = self.member_starts()
        members = np.zeros((len(next(iter(lists.values()))), starts[-1]), np.int64)
        for feature, column in lists.items():
            categories = self.categories[feature]
            rows = np.repeat(np.arange(len(column)), pc.list_value_length(column).fill_null(0))
            bits = find_codes(column.flatten(), categories).astype(np.int64)
            nulls = np.flatnonzero(column.is_null())
            rows = np.append(rows[bits >= 0], nulls)
            bits = np.append(bits[bits >= 0], np.full(len(nulls), len(categories)))
            np.bitwise_or.at(members, (rows, starts[feature] + (bits >> 6)), 1 << (bits & 63))
        return members

    def named_categories(self) -> dict[str, list[str]]:
        return {self.name(feature): texts.to_pylist() for feature, texts in self.categories.items()}

    def name(self, feature: int) -> str:
        return self.names.get(feature, f"feature {feature}")

    def within(self, extremes: HostArray) -> "Features":
        """Takes note of each feature's lowest and highest value in training, apart from zero."""
        for feature, kind in enumerate(self.types):
            if kind in ("long", "decimal"):
                lowest, highest = extremes[feature]
                require_exact(lowest, highest, f"Column '{self.name(feature)}'")
        with np.errstate(over="ignore"):
            low, high = extremes.astype(np.float32).T
        crowded = (low == high) & (extremes[:, 0] < extremes[:, 1])
        return replace(self, crowded=tuple(np.flatnonzero(crowded).tolist()))

    def require_same(self, given: "Features") -> None:
        """Of the columns that a model with these features is to score."""
        if len(given.types) != len(self.types):
            needed = f"{len(self.types)} featuresCols" if self.types else "a featuresCol"
            raise InputError(f"The model was trained on {needed}, and must be given the same.")
        for feature, (then, now) in enumerate(zip(self.types, given.types, strict=True)):
            if then != now and {then, now} & {STRING, SET, *TIMES}:
                raise InputError(
                    f"Column '{given.name(feature)}' has type {now}, and had type {then} in "
                    f"training. Cast it to {then}."
                )

    def require_readable(self, matrix: Matrix) -> None:
        if self.dense_only and not isinstance(matrix, DenseMatrix):
            raise InputError(
                f"Column '{self.column}' has a sparse row, and XGBoost's JSON does not say what an "
                "absent entry meant. Import it again with densified=True (zero, as in "
                "xgboost.spark), missing=0 (as with enable_sparse_data_optim) or densified=False "
                "(missing, as in a sparse DMatrix); or load the folder that xgboost.spark saved."
            )

    def read_numbers(self, batch: pa.RecordBatch) -> Matrix:
        if NUMBERS_FIELD not in batch.schema.names:
            return DenseMatrix(np.empty((batch.num_rows, 0), np.float32))
        rows = batch[NUMBERS_FIELD]
        if SIZE_FIELD in batch.schema.names:
            is_dense = pa.array(
                (batch[SIZE_FIELD].to_numpy(zero_copy_only=False) < 0).view(np.int8)
            )
            fields = is_dense, batch[SIZE_FIELD], batch[INDICES_FIELD], rows
            rows = pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])
        return read_matrix(rows, self.column)

    def read_texts(self, batch: pa.RecordBatch, feature: int) -> pa.Array:
        return as_texts(batch[text_field(feature)], self.name(feature))

    def codes(self, feature: int, texts: pa.Array) -> HostArray:
        """As `find_codes`, but "6.0" finds "6" too, unless the model tells such texts apart."""
        codes = find_codes(texts, self.categories[feature])
        if np.count_nonzero(codes < 0) > texts.null_count and (spelling := self._spelling(feature)):
            unseen, codes = np.flatnonzero(codes < 0), codes.copy()
            codes[unseen] = find_codes(spelling.keys_of(texts.take(unseen)), spelling.keys)
        return codes

    def has_numerals(self, feature: int) -> bool:
        """Whether it is a string feature for which a column of numbers will do."""
        is_known = feature in self.categories and self.types[feature : feature + 1] == (STRING,)
        return bool(is_known and (spelling := self._spelling(feature)) and spelling.all_numerals)

    def _spelling(self, feature: int) -> Spelling | None:
        if feature not in self._spellings:
            self._spellings[feature] = Spelling.of(self.categories[feature])
        return self._spellings[feature]

    @cached_property
    def _spellings(self) -> dict[int, Spelling | None]:
        return {}

    def read_rows(self, batch: pa.RecordBatch) -> Matrix:
        codes = {i: self.codes(i, self.read_texts(batch, i)) for i in self.strings}
        return self.with_codes(self.read_numbers(batch), codes)

    def with_codes(self, numbers: Matrix, codes: Mapping[int, HostArray]) -> Matrix:
        """Puts each string feature's codes, -1 for missing, in its place among the numbers."""
        if not codes and not self.sets:
            return numbers
        values = np.zeros((numbers.n_rows, self.count), np.float64)
        values[:, [kind not in (STRING, SET) for kind in self.types]] = numbers.values
        for feature, column in codes.items():
            values[:, feature] = np.where(column < 0, np.nan, column)
        return DenseMatrix(values)


def check_feature_names(
    names: Sequence[str], categorical: Sequence[str], label: str | None
) -> None:
    if label in names:
        raise InputError(f"featuresCols has the label column '{label}'. Take it out.")
    known = set(map(str.lower, names))
    if others := [f"'{name}'" for name in categorical if name.lower() not in known]:
        raise InputError(f"categoricalCols names {', '.join(others)}. Add it to featuresCols too.")


def require_exact(lowest: float, highest: float, holder: str) -> None:
    """For whole numbers to train on. No threshold then lies where scoring would round a value."""
    if (largest := max(-float(lowest), float(highest))) >= MAX_WHOLE:
        raise InputError(
            f"{holder} has whole numbers as large as {largest:.3g}, and from 2**53 up a double "
            "cannot tell neighbours apart. Name it in categoricalCols if it holds ids, subtract "
            "an offset, or cast it to double if rounding does no harm."
        )


def find_codes(texts: pa.Array | pa.ChunkedArray, categories: pa.Array) -> HostArray:
    """int32: the position of each text among `categories`, or -1."""
    found = pc.index_in(texts.cast(pa.large_string()), categories)
    return np.asarray(found.fill_null(-1), np.int32)


def read_offsets(column: pa.Array, name: str) -> HostArray:
    offsets = read_numbers(column).astype(np.float64)
    if not (valid := np.abs(offsets) <= MAX_MAGNITUDE).all():
        value = column[int(valid.argmin())].as_py()
        raise InputError(
            f"Column '{name}' has the value {'null' if value is None else value}; an offset must "
            f"be a number within ±{MAX_MAGNITUDE:g}. Drop such rows, or fill in 0."
        )
    return np.asarray(offsets + 0.0)  # one zero, for the row hash


def to_device(device: Device, matrix: Matrix, members: HostArray | None = None) -> RawRows:
    sparse = (None, None) if isinstance(matrix, DenseMatrix) else (matrix.offsets, matrix.indices)
    values, offsets, indices, words = (
        None if array is None else device.to_device(array)
        for array in (matrix.values.reshape(-1), *sparse, members)
    )
    return RawRows(values, offsets, indices, words, matrix.n_rows, matrix.n_columns)
