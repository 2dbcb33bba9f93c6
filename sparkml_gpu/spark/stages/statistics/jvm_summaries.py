"""One pass over a vector column by MLlib's Summarizer, which beats the trip to Python."""

import re
from collections.abc import Sequence

import numpy as np
from pyspark.ml.stat import Summarizer
from pyspark.sql import DataFrame, functions

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.spark.columns import bridge

_NULL = "A vector to summarize is null"
_BAD_ROWS = re.compile(
    f"{_NULL}|Dimensions mismatch when|Nothing has been added to this summarizer"
    "|Vector should have dimension larger than zero"
)


def summarize_in_jvm(
    frame: DataFrame, name: str, metrics: Sequence[str]
) -> dict[str, HostArray] | None:
    """As `metric_values` of one summary. None for bad rows, which our own pass will name."""
    vector = functions.coalesce(bridge.column(name), functions.raise_error(_NULL))
    # With no rows, each other metric is an error. The count alone would be 0.
    asked = list(dict.fromkeys(metrics if set(metrics) - {"count"} else ["count", "mean"]))
    try:
        [[summary]] = frame.select(Summarizer.metrics(*asked).summary(vector)).collect()
    except Exception as error:
        if _BAD_ROWS.search(str(error)):
            return None
        raise
    return {m: np.array([summary[m] if m == "count" else summary[m].toArray()]) for m in metrics}
