"""Finds nearest centres inside classic Spark's JVM, for models that are not worth a trip."""

from functools import partial
from typing import Any

import numpy as np
from pyspark.sql.types import IntegerType

from sparkml_gpu.kmeans.model import Clusters
from sparkml_gpu.kmeans.space import no_length
from sparkml_gpu.spark.columns import checks
from sparkml_gpu.spark.columns.row_functions import RowFunction, Value, as_bytes
from sparkml_gpu.training.one_hot import MAX_VALUE

_CLASS = "Centres"

# The most centres, and numbers in them all. Past each of these, the trip to our kernels pays for
# itself. It costs more for wider rows too, but the widest are sparse, and slow to score here.
_LIMITS = (1_000, 3_000), (40, 100_000), (10, 1_000_000)


def function(fitted: Clusters, column: str) -> RowFunction | None:
    k, count = fitted.centres.k, fitted.encoding.count
    if not any(k <= most and k * count <= most_cells for most, most_cells in _LIMITS):
        return None
    fill = partial(_fill, fitted, column)
    return RowFunction(_CLASS, fitted, None, fill, count, Value(IntegerType()))


def _fill(fitted: Clusters, column: str, made: Any) -> None:
    made.setCentres(*as_bytes(np.float64, fitted.centres.to_rows(), fitted.centres.table.lengths))
    units = None if fitted.units is None else as_bytes(np.float64, fitted.units)[0]
    of_zeros = str(no_length(column)) if fitted.is_cosine else None
    made.setSpace(units, MAX_VALUE, checks.too_large(column), of_zeros)
