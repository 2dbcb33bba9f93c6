"""DataFrames from the tables of the core's tests."""

import numpy as np
from pyspark.ml.linalg import DenseVector, SparseVector, VectorUDT
from pyspark.sql import types

from sparkml_gpu.spark.columns.selections import Selection
from sparkml_gpu.spark.run.row_sources import BridgeSource


def bridge_of(frame, width=0):
    return BridgeSource(Selection(frame), "a test wants it", width)


def plan_of(frame):
    return frame._jdf.queryExecution().executedPlan().toString()


def as_vector(row, sparse):
    if not sparse:
        return DenseVector(row)
    stored = np.flatnonzero(row)
    return SparseVector(len(row), stored, row[stored])


def frame_of(spark, table, encoding="dense", partitions=2):
    """Columns id, features, label, and w, held_out and exposure where the table has them."""
    nominal = [{"idx": feature, "num_vals": count} for feature, count in table.n_codes.items()]
    metadata = {
        "ml_attr": {"attrs": {"nominal": nominal} if nominal else {}, "num_attrs": table.x.shape[1]}
    }
    sparse = {"dense": [False], "sparse": [True], "mixed": [True, False, True]}[encoding]
    columns = {
        "id": (types.LongType(), range(len(table.x))),
        "features": (
            VectorUDT(),
            [as_vector(row, sparse[i % len(sparse)]) for i, row in enumerate(table.x)],
        ),
        "label": (
            types.StringType() if table.y.dtype.kind == "U" else types.DoubleType(),
            table.y.tolist(),
        ),
    }
    if table.weight is not None:
        columns["w"] = (types.DoubleType(), table.weight.tolist())
    if table.validation is not None:
        columns["held_out"] = (types.BooleanType(), table.validation.tolist())
    if table.offset is not None:
        columns["exposure"] = (types.DoubleType(), table.offset.tolist())
    schema = types.StructType(
        [
            types.StructField(name, kind, metadata=metadata if name == "features" else None)
            for name, (kind, _) in columns.items()
        ]
    )
    rows = list(zip(*(values for _, values in columns.values()), strict=True))
    frame = spark.createDataFrame(spark.sparkContext.parallelize(rows, 1), schema)
    # Checkpointed, so that later jobs on it start no Python workers of their own.
    return frame.repartition(partitions).localCheckpoint()


def collected(frame, name):
    """A column in the order of `id`, as an array."""
    values = [row[name] for row in sorted(frame.select("id", name).collect())]
    return np.array([value.toArray() if hasattr(value, "toArray") else value for value in values])
