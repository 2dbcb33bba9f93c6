"""What tasks are to get of a DataFrame, in the form that suits each way of getting it there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, functions

from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.columns import bridge
from sparkml_gpu.spark.session.assemblers import find_cells
from sparkml_gpu.spark.session.shipping import is_connect
from sparkml_gpu.training.assembling import with_vectors
from sparkml_gpu.training.features import INDICES_FIELD, NUMBERS_FIELD, SIZE_FIELD, Features

SOURCE_SETTING = "spark.sparkml_gpu.rowSource"

Unpack = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]


class Sent(NamedTuple):
    """How Spark sends a selection to Python."""

    frame: DataFrame
    packed: list[Any]
    added: Sequence[str] = ()  # columns that the frame has gained, to travel in place of features
    unpack: Unpack = iter


@dataclass(frozen=True)
class Selection:
    frame: DataFrame
    others: Sequence[Column | str] = ("*",)
    source: str | None = None  # a column of vectors, which comes before the others
    rows: Callable[[], Sequence[Column]] = tuple  # its form for the bridge, which is slow to make
    field: str = "rows"  # under which tasks find it
    may_narrow: bool = False  # whether vectors may come with float32 values, if that is exact

    @classmethod
    def of_features(
        cls, frame: DataFrame, features: Features, packed: Sequence[Column]
    ) -> "Selection":
        """`packed` starts with what `inputs` gave for the features."""
        if features.types or not _is_vector(frame, features.column):
            return cls(frame, packed)
        parts = partial(_vector_parts, features.column, is_connect(frame.sparkSession))
        return cls(frame, packed, features.column, parts, NUMBERS_FIELD, may_narrow=True)

    @classmethod
    def of_column(cls, frame: DataFrame, name: str, sent: Column, *others: Column) -> "Selection":
        """`sent` is the column in the form for the bridge."""
        rows = [sent.alias("rows")]
        return (
            cls(frame, others, name, rows.copy)
            if _is_vector(frame, name)
            else cls(frame, [*rows, *others])
        )

    def plain(self) -> DataFrame:
        """With a vector as it is."""
        rows = [bridge.column(self.source).alias(self.field)] if self.source else []
        return self.frame.select(*rows, *self.others)

    def built(self) -> list[Any]:
        """For the bridge, with any vector as Spark builds it."""
        return [*self.rows(), *self.others]

    def sent(self) -> Sent:
        """If an assembler makes the vector, its cells travel, and tasks make the same vector."""
        cells = None
        if self.source and not is_bridge_forced(self.frame.sparkSession):
            cells = find_cells(self.frame, self.source, self.may_narrow)
        if not cells:
            return Sent(self.frame, self.built())
        packed = [bridge.column(cells.name).alias(self.field), *self.others]
        return Sent(
            cells.frame, packed, [cells.name], partial(with_vectors, self.field, cells.dense_from)
        )


def is_bridge_forced(spark: SparkSession) -> bool:
    wanted = spark.conf.get(SOURCE_SETTING, None) or "auto"
    if wanted.lower() not in ("auto", "bridge"):
        raise InputError(f"{SOURCE_SETTING} is {wanted!r}; it must be auto or bridge.")
    return wanted.lower() == "bridge"


@lru_cache(256)
def _vector_parts(name: str, on_connect: bool) -> list[Column]:
    """Kept, since a grid asks for each model. Classic Spark and Connect each have their own."""
    rows = bridge.vector_struct(name, on_connect)
    size = functions.greatest(rows["size"], functions.lit(0))
    return [
        rows["values"].alias(NUMBERS_FIELD),
        functions.when(rows["type"] == 0, size).otherwise(-1).alias(SIZE_FIELD),
        rows["indices"].alias(INDICES_FIELD),
    ]


def _is_vector(frame: DataFrame, name: str) -> bool:
    return bridge.is_vector(frame.schema[name].dataType)
