"""Steps in a plan that keep Spark from moving or repeating work, and run no code of ours.

Each is an `unpivot` of one value, which becomes an Expand of one projection. Spark still pushes
filters on the other columns through it, and still skips a value that the query does not use.
"""

from uuid import uuid4

from pyspark.sql import Column, DataFrame, functions


def with_column_once(frame: DataFrame, name: str, value: Column) -> DataFrame:
    """As `withColumn`, after which a filter on the column would compute it a second time."""
    label = f"label_{uuid4().hex}"
    return frame.unpivot(["*"], [value.alias("value")], label, name).drop(label)


def as_rows(frame: DataFrame) -> DataFrame:
    """The same frame, which the next step cannot take as the columnar batches of a scan."""
    name = f"nothing_{uuid4().hex}"
    return with_column_once(frame, name, functions.lit(0)).drop(name)
