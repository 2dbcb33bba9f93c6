"""What differs between Spark versions."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import pandas as pd
import pyarrow as pa
import pyspark
from pyspark.sql import Column, SparkSession, functions
from pyspark.sql.pandas.functions import pandas_udf
from pyspark.sql.types import DataType

BatchFunction = Callable[[Iterator[pa.StructArray]], Iterator[pa.Array]]


def metadata_handle(spark: SparkSession) -> Any:
    """What `saveMetadata` and `loadMetadata` take: before Spark 4, only a SparkContext."""
    return spark.sparkContext if pyspark.__version__.startswith("3.") else spark


def batch_udf(function: BatchFunction, result_type: DataType, columns: list[Column]) -> Column:
    """Applies `function` to each task's Arrow batches. A batch has `columns` as its fields."""
    rows = functions.struct(*columns)
    if hasattr(functions, "arrow_udf"):  # Spark 4.1

        def on_arrow(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
            return function(batches)

        return cast(Column, functions.arrow_udf(on_arrow, result_type)(rows))

    def on_pandas(frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        batches = (
            pa.RecordBatch.from_pandas(frame, preserve_index=False).to_struct_array()
            for frame in frames
        )
        return (array.to_pandas() for array in function(batches))

    result: Column = pandas_udf(on_pandas, result_type)(rows)  # type: ignore[call-overload]
    return result
