"""Neighbour search where neither the items nor the queries fit in one place.

The items are cut into shards and the distinct queries into groups. Each pair of a shard and a
group is a cell, which one task searches. The JVM merges a query's results over the shards, and
joins them to its rows by a hash of the point: a row number could differ between two readings.
"""

from collections.abc import Callable, Iterator
from functools import partial
from uuid import uuid4

import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, functions, types

from sparkml_gpu.nearest import tasks
from sparkml_gpu.nearest.index import Search, trial
from sparkml_gpu.spark import bridge
from sparkml_gpu.spark.compat import default_parallelism
from sparkml_gpu.spark.tasks import task_device


def point_column(field: types.StructField) -> Column:
    """Vectors and float arrays alike as the struct of a vector."""
    column = bridge.matrix_column(field, "inputCol")
    if isinstance(field.dataType, VectorUDT):
        return column
    return functions.struct(
        functions.lit(1).cast("tinyint").alias("type"),
        functions.lit(None).cast("int").alias("size"),
        functions.array().cast("array<int>").alias("indices"),
        column.cast("array<double>").alias("values"),
    )


def neighbors_type(id_type: types.DataType) -> types.ArrayType:
    return types.ArrayType(types.StructType().add("id", id_type).add("distance", "double"))


def join_neighbors(
    dataset: DataFrame,
    field: types.StructField,
    output: str,
    items: DataFrame,
    n_shards: int,
    search: Search,
    device: str,
) -> DataFrame:
    point, has_point = point_column(field), bridge.column(field.name).isNotNull()
    queries = dataset.where(has_point).select(_key(point).alias("key"), point.alias("point"))
    cells = _in_cells(items, queries.dropDuplicates(["key"]), n_shards)
    found_type = neighbors_type(items.schema["id"].dataType)
    schema = types.StructType().add("key", "string").add("found", found_type)
    by_shard = cells.mapInArrow(partial(_search_cells, search, device), schema)

    key_name = f"key_{uuid4().hex}"
    by_distance = functions.transform(
        functions.flatten(functions.collect_list("found")), _fields("distance", "id")
    )
    nearest = functions.slice(functions.sort_array(by_distance), 1, search.k)
    merged = by_shard.groupBy(functions.col("key").alias(key_name)).agg(
        functions.transform(nearest, _fields("id", "distance")).alias(output)
    )
    joined = dataset.join(merged, _key(point) == functions.col(key_name), "left")
    changed = functions.raise_error(
        f"Column '{field.name}' changed between two readings. Cache or checkpoint the DataFrame."
    )
    found = bridge.column(output)
    checked = functions.when(has_point & found.isNull(), changed).otherwise(found)
    return joined.withColumn(output, checked).drop(key_name)


def _in_cells(items: DataFrame, queries: DataFrame, n_shards: int) -> DataFrame:
    """Both kinds of row, as `tasks.search_cells` takes them."""
    # Items travel once for each group, so there are no more groups than fill the cluster.
    n_groups = -(-default_parallelism(queries.sparkSession) // n_shards)

    def each(count: int) -> Column:
        return functions.explode(functions.sequence(functions.lit(0), functions.lit(count - 1)))

    def one(count: int, *columns: str) -> Column:
        return functions.pmod(functions.xxhash64(*columns), functions.lit(count))

    items = items.withColumn("shard", one(n_shards, "id", "point")).withColumn(
        "group", each(n_groups)
    )
    queries = queries.withColumn("group", one(n_groups, "key")).withColumn("shard", each(n_shards))
    rows = items.unionByName(queries, allowMissingColumns=True)
    cell = functions.col("group") * n_shards + functions.col("shard")
    part = 2 * cell + functions.col("key").isNotNull().cast("int")
    # Spare partitions make it less likely that two cells hash to one task.
    spread = rows.repartition(4 * n_groups * n_shards, cell)
    return spread.select(part.alias("part"), "id", "key", "point").sortWithinPartitions("part")


def _key(point: Column) -> Column:
    """128 bits of hash. The size is there because a hash skips nulls."""
    size = functions.size(point["values"])
    halves = (functions.xxhash64(functions.lit(seed), size, point) for seed in (1, 2))
    return functions.concat_ws(":", *halves)


def _fields(*names: str) -> Callable[[Column], Column]:
    return lambda entry: functions.struct(*(entry[name].alias(name) for name in names))


def _search_cells(
    search: Search, requested: str, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    with task_device(requested, trial) as (device, _):
        yield from tasks.search_cells(search, batches, device)
