"""Checks a DataFrame's columns on the driver, and packs them as a fit and its model read them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import SparseVector, Vector
from pyspark.sql import Column, DataFrame, Row, functions, types

from sparkml_gpu.arrays.matrices import DenseMatrix, Matrix, SparseMatrix
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.columns import bridge
from sparkml_gpu.training import intake
from sparkml_gpu.training.array_input import lacking, record_batch, table_batches
from sparkml_gpu.training.features import (
    NUMBERS_FIELD,
    SET,
    STRING,
    Features,
    check_feature_names,
    text_field,
)

_NUMBERS = (types.NumericType, types.BooleanType)
_TIME_ZONE = "spark.sql.session.timeZone"
_EXACT_AS_FLOAT = {"boolean", "byte", "short", "float"}


def vector_features(frame: DataFrame, name: str) -> tuple[Features, list[Column]]:
    """A column of vectors is not packed yet, as its form depends on the way: see `Selection`."""
    field = bridge.find_field(frame, name, "featuresCol")
    if bridge.is_vector(field.dataType):
        return features_in(field), []
    return features_in(field), [bridge.matrix_column(field, "featuresCol").alias(NUMBERS_FIELD)]


def features_in(field: types.StructField) -> Features:
    """Of a column of vectors or arrays."""
    by_type = field.metadata.get("ml_attr", {}).get("attrs", {})
    names = {
        each["idx"]: each["name"] for group in by_type.values() for each in group if "name" in each
    }
    nominal = {each["idx"]: each for each in by_type.get("nominal", [])}
    count = field.metadata.get("ml_attr", {}).get("num_attrs", 0)
    return Features(field.name, count, (), names, *_categories(nominal, field.name))


def raw_features(
    frame: DataFrame,
    names: Sequence[str],
    categorical: Sequence[str] = (),
    trained: Features | None = None,
) -> tuple[Features, list[Column]]:
    """A `categorical` number counts as a string; workers turn it into one."""
    fields = bridge.find_fields(frame, names, "featuresCols")
    check_feature_names(names, categorical, None)
    marked = bridge.find_fields(frame, categorical, "categoricalCols")
    for field in marked:
        if not isinstance(field.dataType, (*_NUMBERS, types.StringType)):
            raise bridge.wrong_type(field, "categoricalCols", "a whole number or a string")
    marked += [
        field
        for feature, field in enumerate(fields)
        if isinstance(field.dataType, types.NumericType)
        and trained
        and trained.has_numerals(feature)
    ]
    kinds = tuple(STRING if field in marked else field.dataType.typeName() for field in fields)
    packed, numbers = [], []
    for feature, field in enumerate(fields):
        if kinds[feature] == STRING or _is_set(field.dataType):
            packed.append(bridge.column(field.name).alias(text_field(feature)))
        else:
            numbers.append(field)
    if numbers:
        precision = "float" if are_floats(kinds) else "double"
        packed.append(_as_array(frame, numbers, precision).alias(NUMBERS_FIELD))
    nominal = {
        feature: field.metadata["ml_attr"]
        for feature, field in enumerate(fields)
        if kinds[feature] != STRING and field.metadata.get("ml_attr", {}).get("type") == "nominal"
    }
    found = dict(enumerate(field.name for field in fields))
    features = Features(
        "featuresCols", len(fields), kinds, found, *_categories(nominal, "featuresCols")
    )
    if "timestamp" in kinds:
        features = replace(features, zone=str(frame.sparkSession.conf.get(_TIME_ZONE)))
    return features, packed


def are_floats(kinds: Sequence[str]) -> bool:
    """Whether the numbers among featuresCols of these types are packed as floats."""
    return set(kinds) <= {STRING, SET, *_EXACT_AS_FLOAT}


def training_columns(
    frame: DataFrame, wanted: intake.Columns
) -> tuple[intake.Columns, list[Column]]:
    """`wanted`, with what the schema says of the label, and its columns but features and offset."""
    columns, packed = _label(frame, wanted, wanted.label) if wanted.label else (wanted, [])
    if columns.weight:
        packed.append(number_column(frame, columns.weight, "weightCol").alias(intake.WEIGHT_FIELD))
    if columns.validation:
        field = bridge.find_field(frame, columns.validation, "validationIndicatorCol")
        if not isinstance(field.dataType, types.BooleanType):
            raise bridge.wrong_type(field, "validationIndicatorCol", "a boolean")
        packed.append(bridge.column(field.name).alias(intake.VALIDATION_FIELD))
    if columns.key:
        field = bridge.find_field(frame, columns.key, "the grouping column")
        if not isinstance(field.dataType, types.IntegralType | types.StringType):
            raise bridge.wrong_type(field, "the grouping column", "a whole number or a string")
        packed.append(bridge.column(field.name).alias(intake.KEY_FIELD))
    return columns, packed


def _label(
    frame: DataFrame, columns: intake.Columns, label: str
) -> tuple[intake.Columns, list[Column]]:
    features, classify = columns.features, columns.classify
    field = bridge.find_field(frame, label, "labelCol")
    if features.types:
        check_feature_names(list(features.names.values()), (), field.name)
    text_labels = classify and isinstance(field.dataType, types.StringType)
    if not text_labels and not isinstance(field.dataType, _NUMBERS):
        raise bridge.wrong_type(
            field, "labelCol", "a number" + classify * ", a boolean or a string"
        )
    labels, kind = bridge.column(field.name), field.dataType.simpleString()
    packed = [
        (labels if text_labels else labels.cast(types.DoubleType())).alias(intake.LABEL_FIELD)
    ]
    n_classes = 0 if text_labels or not classify else _n_values(field.metadata.get("ml_attr", {}))
    if n_classes > intake.MAX_CLASSES:
        raise InputError(
            f"Label column '{label}' has {n_classes:,} classes by its metadata; the limit is "
            f"{intake.MAX_CLASSES:,}. Group the rare ones."
        )
    kind = "string" if text_labels else kind
    return replace(columns, text_labels=text_labels, n_classes=n_classes, label_type=kind), packed


def number_column(frame: DataFrame, name: str, param: str) -> Column:
    field = bridge.find_field(frame, name, param)
    if not isinstance(field.dataType, types.NumericType):
        raise bridge.wrong_type(field, param, "a number")
    return bridge.column(field.name).cast(types.DoubleType())


def class_numbers(
    label: types.StructField, names: Sequence[str] | None, unseen: int | None
) -> Column:
    """A label as a double. A string gets its place among `names`, or else `unseen`."""
    number = bridge.column(label.name)
    if names and isinstance(label.dataType, types.StringType):
        # By name, as Spark 3.5's own array_position takes no column to look for.
        place = functions.call_function("array_position", functions.lit(list(names)), number)
        number = functions.when(place == 0, unseen).otherwise(place - 1)
    return number.cast("double")


def with_indexed_label(frame: DataFrame, label: str, name: str, classes: list[str]) -> DataFrame:
    """A label that training never saw gets the next number, so it counts as a wrong prediction."""
    if label.lower() not in map(str.lower, frame.columns):
        return frame  # rows to be scored need no label
    field = bridge.find_field(frame, label, "labelCol")
    bridge.require_new_columns(frame, [name])
    return frame.select("*", class_numbers(field, classes, len(classes)).alias(name))


def one_vector(value: Vector | Sequence[float]) -> Matrix:
    if isinstance(value, SparseVector):
        offsets = np.array([0, len(value.values)], np.int64)
        return SparseMatrix(offsets, value.indices, value.values, value.size)
    values = value.toArray() if isinstance(value, Vector) else value
    return DenseMatrix(np.array(values, np.float64).reshape(1, -1))


def one_raw_row(features: Features, names: Sequence[str], value: Any) -> pa.RecordBatch:
    """A Row or a mapping of raw columns, or their values in order, packed as Spark would."""
    if isinstance(value, Row | Mapping):
        by_name = value.asDict() if isinstance(value, Row) else value
        if absent := [name for name in names if name not in by_name]:
            raise lacking(absent, "The row", "Give None for a missing value.")
        value = [by_name[name] for name in names]
    if len(value) != features.count:
        raise InputError(f"The row has {len(value)} values; the model needs {features.count}.")
    columns = []
    for name, kind, cell in zip(names, features.types, value, strict=True):
        if kind == SET and isinstance(cell, str):
            raise InputError(f"'{name}' is a set. Give it as a list: [{cell!r}].")
        # A Row has its timestamps in Python's local time, whatever the session's zone.
        is_instant = kind == "timestamp"
        columns.append((name, [types.TimestampType().toInternal(cell) if is_instant else cell]))
    return record_batch(next(table_batches(features, columns, names)))


def _is_set(kind: types.DataType) -> bool:
    return isinstance(kind, types.ArrayType) and isinstance(kind.elementType, types.StringType)


def _as_array(frame: DataFrame, fields: list[types.StructField], precision: str) -> Column:
    """As SQL where that is safe: one call to the JVM, in place of several for each column."""
    are_numbers = all(isinstance(field.dataType, _NUMBERS) for field in fields)
    if are_numbers and bridge.suit_sql(frame, [field.name for field in fields]):
        cells = (f"cast({bridge.quoted(field.name)} as {precision})" for field in fields)
        return functions.expr(f"array({', '.join(cells)})")
    return functions.array(*(_as_number(field).cast(precision) for field in fields))


def _as_number(field: types.StructField) -> Column:
    """Dates are days, and timestamps microseconds, since 1970."""
    values, kind = bridge.column(field.name), field.dataType
    if isinstance(kind, types.DateType):
        return functions.unix_date(values)
    if isinstance(kind, types.TimestampType):
        return functions.unix_micros(values)
    if isinstance(kind, types.TimestampNTZType):
        since = values - functions.expr("TIMESTAMP_NTZ '1970-01-01 00:00:00'")
        return since.cast("decimal(20,6)") * 1_000_000
    if not isinstance(kind, (*_NUMBERS, types.NullType)):
        expected = "a number, boolean, date, timestamp, string or array<string>"
        expected += " (a vector goes in featuresCol)"
        raise bridge.wrong_type(field, "featuresCols", expected)
    return values


def _n_values(attribute: Mapping[str, Any]) -> int:
    if attribute.get("type") == "binary":
        return 2
    return int(attribute.get("num_vals", len(attribute.get("vals", []))))


def _categories(
    nominal: Mapping[int, Mapping[str, Any]], column: str
) -> tuple[dict[int, int], dict[int, pa.Array]]:
    """`Features.n_codes` and `.categories`, from nominal attributes."""
    n_codes = {feature: _n_values(attribute) for feature, attribute in nominal.items()}
    for feature, count in n_codes.items():
        if not 1 <= count <= intake.MAX_FEATURES:
            raise InputError(
                f"The metadata of '{column}' gives nominal feature {feature} {count:,} values. "
                f"Set its num_vals, from 1 to {intake.MAX_FEATURES:,}, or drop the metadata."
            )
    texts = {
        i: pa.array(each["vals"], pa.large_string())
        for i, each in nominal.items()
        if "vals" in each
    }
    return n_codes, texts
