"""Reads one worker's Arrow batches once, checks them, and agrees on sizes and dictionaries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_gpu.arrays.bundles import pack_bundle, unpack_bundle
from sparkml_gpu.arrays.columns import different_sizes, read_numbers, single_array
from sparkml_gpu.arrays.matrices import Matrix, SparseMatrix
from sparkml_gpu.collective.group import Group, Message
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import InputError
from sparkml_gpu.training.features import (
    MAX_MAGNITUDE,
    OFFSET_FIELD,
    Features,
    find_codes,
    read_offsets,
    text_field,
)
from sparkml_gpu.training.fixed_point import total_magnitude
from sparkml_gpu.training.positive_class import Label
from sparkml_gpu.training.stores import Store
from sparkml_gpu.training.worker import ROW_BYTES, Worker

LABEL_FIELD, WEIGHT_FIELD, VALIDATION_FIELD, KEY_FIELD = "label", "weight", "validation", "key"

MAX_CLASSES = 1000
MAX_WORKER_ROWS = 2**31 - 1
MAX_FEATURES = 2**26
MAX_MEMBERS = 65_535  # of a set feature, which takes a bit for each in every row

# The margins of an initial model, which needs the rows as they come.
Score = Callable[[list[pa.RecordBatch]], Iterable[HostArray]]


class Initial(Protocol):
    """What the intake asks of a model to continue from."""

    @property
    def features(self) -> Features: ...
    @property
    def n_classes(self) -> int: ...
    @property
    def class_names(self) -> Sequence[str] | None: ...
    @property
    def base(self) -> HostArray: ...  # a margin for each output


@dataclass(frozen=True)
class Columns:
    """What the batches of a fit hold. The names are the user's, for messages."""

    features: Features
    classify: bool = False
    label: str | None = "label"
    text_labels: bool = False
    n_classes: int = 0  # where the label's metadata says so
    weight: str | None = None
    validation: str | None = None
    offset: str | None = None
    key: str | None = None  # all rows of one key come to one worker
    initial: Initial | None = None
    label_type: str = "string"  # of a class label, in Spark's SQL
    positive_label: Label | None = None
    in_memory: bool = False  # whether the caller holds the rows anyway, so that none need spill


class Rows:
    """One worker's training rows, or its validation rows."""

    def __init__(self, columns: Columns, store: Store, score: Score | None) -> None:
        self._columns, self.store, self._score = columns, store, score
        self._offsets = [np.empty(0)]
        self._starts = [np.empty((0, len(columns.initial.base)))] if columns.initial else []
        self._numbers: dict[str, list[HostArray]] = {LABEL_FIELD: [], WEIGHT_FIELD: []}
        fields = [text_field(feature) for feature in columns.features.strings]
        fields += [LABEL_FIELD] * columns.text_labels
        self._texts: dict[str, list[pa.DictionaryArray]] = {name: [] for name in fields}
        self._sets: dict[int, list[pa.Array]] = {feature: [] for feature in columns.features.sets}
        self._keys: list[pa.Array] = []
        self.keys: pa.Array | None = None  # stays None on a worker without rows
        self.members: HostArray | None = None
        self.features = columns.features
        self.labels = self.weights = np.empty(0)
        self.offsets: HostArray | None = None
        self.starts: HostArray | None = None
        self.n_rows = self.n_stored = 0
        self.has_sparse = False
        self.widths: set[int] = set()

    def append(self, batch: pa.RecordBatch) -> None:
        if not batch.num_rows:
            return
        self.n_rows += batch.num_rows
        if self.n_rows > MAX_WORKER_ROWS:
            raise InputError(f"A worker got over {MAX_WORKER_ROWS:,} rows. Raise numWorkers.")
        columns = self._columns
        numbers = columns.features.read_numbers(batch)
        self.store.append(numbers)
        self.widths.add(numbers.n_columns + len(columns.features.strings) + len(self._sets))
        self.n_stored += numbers.values.size
        self.has_sparse |= isinstance(numbers, SparseMatrix)
        if columns.label:
            refuse_null(batch[LABEL_FIELD], columns.label, "label")
        if columns.label and not columns.text_labels:
            self._numbers[LABEL_FIELD].append(_read_labels(batch[LABEL_FIELD], columns))
        if columns.key:
            refuse_null(batch[KEY_FIELD], columns.key, "key")
            self._keys.append(pa.concat_arrays([batch[KEY_FIELD]]))
        if columns.weight:
            self._numbers[WEIGHT_FIELD].append(read_weights(batch[WEIGHT_FIELD], columns.weight))
        if columns.offset:
            self._offsets.append(read_offsets(batch[OFFSET_FIELD], columns.offset))
        if self._score:
            self._starts.extend(self._score([batch]))
        for feature in columns.features.strings:
            texts = columns.features.read_texts(batch, feature)
            if columns.initial:
                texts = _as_spelt_in(columns.initial.features, feature, texts)
            self._texts[text_field(feature)].append(texts.dictionary_encode())
        if columns.text_labels:
            labels = batch[LABEL_FIELD].cast(pa.large_string())
            self._texts[LABEL_FIELD].append(labels.dictionary_encode())
        for feature, lists in self._sets.items():  # copied, so that the batch can be freed
            lists.append(pa.concat_arrays([batch[text_field(feature)]]))

    def distinct_members(self, feature: int) -> pa.Array:
        members = [each.flatten().cast(pa.large_string()) for each in self._sets[feature]]
        return pc.unique(pa.chunked_array(members, pa.large_string())).drop_null()

    def distinct(self, name: str) -> pa.Array:
        dictionaries = [chunk.dictionary for chunk in self._texts[name]]
        return pc.unique(pa.chunked_array(dictionaries, pa.large_string()))

    def finish(self, features: Features, class_names: pa.Array | None) -> None:
        self.features = features
        codes = {
            i: self._encode(text_field(i), partial(features.codes, i)) for i in features.strings
        }
        self.store.complete(features, codes)
        if self._sets:
            batches = zip(*self._sets.values(), strict=True)
            parts = [
                features.read_members(dict(zip(self._sets, each, strict=True))) for each in batches
            ]
            none = np.empty((0, features.member_starts()[-1]), np.int64)
            self.members = np.concatenate([none, *(part for part in parts if part is not None)])
            self._sets.clear()
        if class_names is None:
            self.labels = np.concatenate([np.empty(0), *self._numbers.pop(LABEL_FIELD)])
        else:
            self.labels = (
                self._encode(LABEL_FIELD, partial(find_codes, categories=class_names)) * 1.0
            )
        weights = self._numbers.pop(WEIGHT_FIELD)
        self.weights = np.concatenate([np.empty(0), *weights]) if weights else np.ones(self.n_rows)
        self.offsets = np.concatenate(self._offsets) if self._columns.offset else None
        self.starts = np.concatenate(self._starts) if self._score else None
        self.keys = pa.concat_arrays(self._keys) if self._keys else None
        self._offsets, self._starts, self._keys = [], [], []

    def blocks(self) -> Iterator[Matrix]:
        return iter(self.store)

    def close(self) -> None:
        self.store.close()

    def _encode(self, name: str, find: Callable[[pa.Array], HostArray]) -> HostArray:
        kind = pa.dictionary(pa.int32(), pa.large_string())
        texts = single_array(pa.chunked_array(self._texts.pop(name), kind).unify_dictionaries())
        codes = np.append(find(texts.dictionary), np.int32(-1))
        return np.asarray(codes[texts.indices.fill_null(-1).to_numpy()])


class Intake(NamedTuple):
    """This worker's rows, and what holds for those of all."""

    training: Rows
    validation: Rows
    n_classes: int  # 0 unless the labels are classes
    class_names: list[str] | None  # if the labels are texts
    total_weight: float
    held_out_weight: float


@contextmanager
def read_rows(
    worker: Worker,
    batches: Iterable[pa.RecordBatch],
    columns: Columns,
    cell_bytes: int = 8,
    entry_bytes: int = 12,
    score: Score | None = None,
    on_device: bool = False,
) -> Iterator[Intake]:
    """All workers call it. The fit will keep so many bytes for a dense and for a sparse value.

    With `on_device`, rows go to the worker's GPU as they come, if they can.
    """
    group = worker.group
    if worker.checkpointing and group.rank == 0:  # or the rows would be read for nothing
        worker.checkpointing.require_writable()
    store = partial(Store, worker.scratch, columns.in_memory, worker.device if on_device else None)
    with (
        closing(Rows(columns, store(), score)) as training,
        closing(Rows(columns, store(), score)) as validation,
    ):
        with worker.phase("read"):
            _receive(batches, columns, training, validation)
            pa.default_memory_pool().release_unused()  # for the bins to take its place
            n_classes, class_names = _agree(group, columns, training, validation)
            worker.require_room(
                sum(
                    rows.n_rows * ROW_BYTES
                    + rows.n_stored * (entry_bytes if rows.has_sparse else cell_bytes)
                    for rows in (training, validation)
                )
            )
            weights = [total_magnitude(group, rows.weights) for rows in (training, validation)]
        if weights[0] == 0:
            raise no_weight(columns)
        names = None if class_names is None else class_names.to_pylist()
        yield Intake(training, validation, n_classes, names, *weights)


def _receive(
    batches: Iterable[pa.RecordBatch], columns: Columns, training: Rows, validation: Rows
) -> None:
    for batch in batches:
        if columns.validation is None:
            training.append(batch)
            continue
        held_out = batch[VALIDATION_FIELD]
        refuse_null(held_out, columns.validation, "validation indicator")
        if held_out.true_count in (0, len(batch)):  # nothing to copy
            (validation if held_out.true_count else training).append(batch)
        else:
            training.append(batch.filter(pc.invert(held_out)))
            validation.append(batch.filter(held_out))


def _agree(
    group: Group, columns: Columns, training: Rows, validation: Rows
) -> tuple[int, pa.Array | None]:
    """Gives both sets of rows the group's features. Returns the number and names of the classes."""
    counts = training.n_rows, validation.n_rows, training.has_sparse or validation.has_sparse
    n_rows, n_held_out, n_sparse = group.allreduce(np.array(counts))
    if n_rows == 0 and n_held_out:
        raise InputError(
            f"Column '{columns.validation}' is true in all {n_held_out} rows, which leaves none "
            "to train on. Mark only some rows for validation."
        )
    if n_rows == 0:
        raise no_rows()
    features = columns.features
    count = _common_width(group, features, training.widths | validation.widths)
    found = {i: _merged(group, training.distinct(text_field(i))) for i in features.strings}
    members = {i: _merged(group, training.distinct_members(i)) for i in features.sets}
    for feature, texts in members.items():
        if len(texts) > MAX_MEMBERS:
            raise InputError(
                f"Column '{features.name(feature)}' has {len(texts):,} different members; the "
                f"limit is {MAX_MEMBERS:,}. Filter out the rare ones."
            )
    features = replace(
        features,
        count=count,
        sparse=bool(n_sparse),
        categories={**features.categories, **found, **members},
        n_codes={**features.n_codes, **{i: max(1, len(texts)) for i, texts in found.items()}},
    )
    class_names = None
    if columns.text_labels:
        own = [rows.distinct(LABEL_FIELD) for rows in (training, validation)]
        class_names = _merged(group, pa.concat_arrays(own))
        if len(class_names) > MAX_CLASSES:
            raise InputError(
                f"Label column '{columns.label}' has {len(class_names):,} different values, such "
                f"as {class_names[0].as_py()!r}; the limit is {MAX_CLASSES:,} classes. Group the "
                "rare ones, or cast the column to a number and use a regressor."
            )
        if columns.initial:
            class_names = _among_known(class_names, columns)
    training.finish(features, class_names)
    validation.finish(features, class_names)
    if not columns.classify:
        return 0, None
    largest = max(rows.labels.max(initial=1) for rows in (training, validation))
    n_classes = 1 + int(group.allreduce(np.array([largest]), np.maximum)[0])
    return max(
        n_classes, columns.initial.n_classes if columns.initial else columns.n_classes
    ), class_names


def no_rows() -> InputError:
    return InputError("The input has no rows. Check its path and its filters.")


def no_weight(columns: Columns) -> InputError:
    return InputError(
        f"Column '{columns.weight}' is 0 in every training row. Give some rows weight."
    )


def _as_spelt_in(known: Features, feature: int, texts: pa.Array) -> pa.Array:
    codes = known.codes(feature, texts)
    return pc.coalesce(known.categories[feature].take(pa.array(codes, mask=codes < 0)), texts)


def _among_known(class_names: pa.Array, columns: Columns) -> pa.Array:
    assert columns.initial is not None
    known = pa.array(columns.initial.class_names, pa.large_string())
    if len(new := pc.filter(class_names, find_codes(class_names, known) < 0)):
        raise InputError(
            f"Label column '{columns.label}' has the class {new[0].as_py()!r}, which initialModel "
            "does not know. Drop such rows, or train a new model."
        )
    return known


def _common_width(group: Group, features: Features, widths: set[int]) -> int:
    known = widths | ({features.count} if features.count else set())
    narrowest, *others = group.allreduce(np.array(sorted(known), np.int64), np.union1d).tolist()
    if others:
        raise different_sizes(features.column, narrowest, others[-1])
    if not 1 <= narrowest <= MAX_FEATURES:
        raise InputError(
            f"Column '{features.column}' has rows of size {narrowest:,}; give it from 1 to "
            f"{MAX_FEATURES:,} features."
        )
    return int(narrowest)


def _merged(group: Group, texts: pa.Array) -> pa.Array:
    """The distinct texts of all workers, ordered by their UTF-8 bytes."""

    def union(*messages: Message) -> Message:
        both = pa.concat_arrays([unpack_bundle(message)["texts"] for message in messages])
        return pack_bundle({"texts": pc.unique(both)})

    return unpack_bundle(group.merge(pack_bundle({"texts": pc.unique(texts)}), union))[
        "texts"
    ].sort()


def refuse_null(column: pa.Array, name: str, role: str) -> None:
    if column.null_count:
        raise InputError(f"Column '{name}' has a null {role}. Drop those rows, or fill them.")


def refuse_invalid(values: HostArray, valid: HostArray, name: str | None, rule: str) -> None:
    if not valid.all():
        value = float(values[np.argmin(valid)])
        raise InputError(
            f"Column '{name}' has the value {'NaN' if value != value else value}; {rule}"
        )


def _read_labels(column: pa.Array, columns: Columns) -> HostArray:
    labels = read_numbers(column).astype(np.float64)
    rule = f"a label must be a number within ±{MAX_MAGNITUDE:g}. Drop or rescale such rows."
    refuse_invalid(labels, np.abs(labels) <= MAX_MAGNITUDE, columns.label, rule)
    if columns.classify:
        n_classes = columns.n_classes or MAX_CLASSES
        rule = (
            f"a class label must be a whole number from 0 to {n_classes - 1}. Cast the column to "
            "string to use its values as class names, or use a regressor."
        )
        if columns.initial:
            n_classes = columns.initial.n_classes
            rule = f"initialModel has the classes 0 to {n_classes - 1}. Train a new model for more."
        valid = (labels >= 0) & (labels < n_classes) & (labels == np.floor(labels))
        refuse_invalid(labels, valid, columns.label, rule)
    return np.asarray(labels + 0.0)  # one zero, for the row hash


def read_weights(column: pa.Array, name: str) -> HostArray:
    refuse_null(column, name, "weight")
    weights = read_numbers(column).astype(np.float64)
    rule = f"a weight must be from 0 to {MAX_MAGNITUDE:g}. Drop or correct such rows."
    refuse_invalid(weights, (weights >= 0) & (weights <= MAX_MAGNITUDE), name, rule)
    return np.asarray(weights + 0.0)
