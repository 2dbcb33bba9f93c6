"""Numbers that tasks compute for each row, as columns of doubles and of vectors."""

import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import ArrayType, DoubleType, StructField, StructType

from sparkml_gpu.spark.columns import bridge
from sparkml_gpu.spark.columns.result_batches import Compute, as_list, as_struct, written
from sparkml_gpu.spark.columns.selections import Selection, Sent
from sparkml_gpu.spark.session import classic, compat, jvm_calls
from sparkml_gpu.training.features import Features


class Result(NamedTuple):
    name: str
    size: int | None = None  # of a vector
    attribute: Mapping[str, object] = {}  # for the `ml_attr` metadata


class Scoring(NamedTuple):
    """What `with_results` takes after the frame."""

    compute: Compute
    packed: list[Column]
    results: Sequence[Result]
    width: int
    features: Features | None = None


def with_results(
    frame: DataFrame,
    compute: Compute,
    packed: list[Column],
    results: Sequence[Result],
    width: int = 0,
    features: Features | None = None,
) -> DataFrame:
    """In one pass over the rows. A result with an empty name is left out.

    Given the `features` that `packed` starts with, it sees through an assembler.
    """
    wanted = [at for at, result in enumerate(results) if result.name]
    results = [results[at] for at in wanted]
    bridge.require_new_columns(frame, [result.name for result in results])
    if not results:
        return frame
    scratch = f"results_{uuid.uuid4().hex}"
    numbers = bridge.column(scratch)
    kind: StructType | ArrayType
    is_quick = classic.is_classic(frame) and jvm_calls.are_possible()
    if compat.has_arrow_udf() and not is_quick:  # `array_to_vector` is costly
        kinds = [VectorUDT() if result.size else DoubleType() for result in results]
        kind = StructType([StructField(f"r{at}", each) for at, each in enumerate(kinds)])
        write, columns = as_struct, [numbers[name] for name in kind.names]
    else:
        kind, write = ArrayType(DoubleType(), False), as_list
        starts = accumulate((result.size or 1 for result in results), initial=0)
        vector = jvm_calls.dense_vector if is_quick else array_to_vector
        columns = [
            vector(functions.slice(numbers, at + 1, size)) if size else numbers[at]
            for at, (_, size, _) in zip(starts, results, strict=False)
        ]
    sent = Sent(frame, packed)
    if features:
        sent = Selection.of_features(frame, features, packed).sent()
    field, task = StructField(scratch, kind), partial(written, sent.unpack, compute, wanted, write)
    scored = compat.with_batch_column(sent.frame, field, task, sent.packed, width, is_plain=True)
    added = (named(column, result) for column, result in zip(columns, results, strict=True))
    return scored.select("*", *added).drop(scratch, *sent.added)


def named(column: Column, result: Result) -> Column:
    attribute = {"num_attrs": result.size, **result.attribute} if result.size else result.attribute
    return column.alias(result.name, metadata={"ml_attr": attribute} if attribute else None)
