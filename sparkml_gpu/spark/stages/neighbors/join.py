"""Neighbour search where neither the items nor the queries fit in one place.

The items are cut into shards and the queries into groups. Each pair of a shard and a group is a
cell, which one task searches. A query's row goes whole to each shard, so the plan reads the queries
once. The JVM then merges the results of a row's copies, and keeps one.
"""

from collections.abc import Callable
from functools import partial
from uuid import uuid4

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, Window, functions, types

from sparkml_gpu.nearest import tasks
from sparkml_gpu.nearest.index import Search, trial
from sparkml_gpu.spark.columns import bridge
from sparkml_gpu.spark.run.tasks import on_device
from sparkml_gpu.spark.session import classic
from sparkml_gpu.spark.session.compat import default_parallelism, with_batch_column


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


def pinned(items: DataFrame) -> DataFrame:
    """Reads the items once, and keeps them on the executors for as long as the result lives."""
    if not classic.is_classic(items):
        return items.localCheckpoint()
    # Shuffle files, unlike a local checkpoint, outlast an executor or are made again.
    return classic.planned(items.repartition("id"))


def join_neighbors(
    dataset: DataFrame,
    field: types.StructField,
    output: str,
    items: DataFrame,
    n_shards: int,
    search: Search,
    device: str,
    width: int,
) -> DataFrame:
    token = uuid4().hex
    own = [f"{name}_{token}" for name in ("row", "id", "point", "group", "shard", "found")]
    row, item_id, item_point, group, shard, found = map(functions.col, own)
    # Items travel once for each group, so there are no more groups than fill the cluster.
    n_groups = -(-default_parallelism(dataset.sparkSession) // n_shards)
    query_point, is_query, nothing = point_column(field), row.isNotNull(), functions.lit(None)

    # A task that runs again may number its rows otherwise. The hash keeps such copies apart.
    number = functions.struct(functions.monotonically_increasing_id(), functions.hash(query_point))
    numbered = dataset.withColumn(own[0], number)
    added = [nothing, nothing, _one_of(n_groups, row), _each_of(n_shards)]
    queries = numbered.select("*", *(c.alias(n) for c, n in zip(added, own[1:-1], strict=True)))
    blanks = [nothing] * len(numbered.columns)
    rows = queries.union(
        items.select(*blanks, "id", "point", _each_of(n_groups), _one_of(n_shards, "id", "point"))
    )

    cell = group * n_shards + shard
    part = 2 * cell + is_query.cast("int")
    # Spare partitions make it less likely that two cells hash to one task.
    cells = rows.repartition(4 * n_groups * n_shards, cell).sortWithinPartitions(part)
    point = functions.when(is_query, query_point).otherwise(item_point)
    result = types.StructField(own[-1], neighbors_type(items.schema["id"].dataType))
    sent = [part.alias("part"), item_id.alias("id"), point.alias("point")]
    task = on_device(device, trial, partial(tasks.search_cells, search))
    searched = with_batch_column(cells, result, task, sent, width)

    copies = Window.partitionBy(row)
    by_distance = functions.transform(
        functions.flatten(functions.collect_list(found).over(copies)), _fields("distance", "id")
    )
    nearest = functions.slice(functions.sort_array(by_distance), 1, search.k)
    is_whole = functions.count(row).over(copies) == n_shards
    lost = functions.raise_error(
        "A task was run again and got other rows. Checkpoint the DataFrame before transform."
    )
    merged = functions.when(
        bridge.column(field.name).isNotNull(),
        functions.transform(nearest, _fields("id", "distance")),
    )
    # Spark would move a filter on `is_query` alone to before the search, and drop the items.
    answered = searched.where(is_query | found.isNotNull()).withColumns(
        {output: merged, own[-1]: is_whole}
    )
    return answered.where(functions.when(found, shard == 0).otherwise(lost)).drop(*own)


def _each_of(count: int) -> Column:
    return functions.explode(functions.sequence(functions.lit(0), functions.lit(count - 1)))


def _one_of(count: int, *columns: Column | str) -> Column:
    return functions.pmod(functions.xxhash64(*columns), functions.lit(count)).cast("int")


def _fields(*names: str) -> Callable[[Column], Column]:
    return lambda entry: functions.struct(*(entry[name].alias(name) for name in names))
