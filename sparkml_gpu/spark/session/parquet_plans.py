"""Finds out from Spark's own plan whether workers may read a DataFrame's files themselves."""

import re
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.spark.session import catalyst
from sparkml_gpu.spark.session.plan_steps import Translator, arrow_type, scalar
from sparkml_gpu.training.direct.files import File
from sparkml_gpu.training.direct.scans import Scan
from sparkml_gpu.training.direct.steps import Keep, Select, Step

_EXECUTION = "org.apache.spark.sql.execution."
_SOURCES = _EXECUTION + "datasources."
_LOCAL_FILE_SYSTEMS = (
    "org.apache.hadoop.fs.LocalFileSystem",
    "org.apache.hadoop.fs.RawLocalFileSystem",
    "org.apache.hadoop.hive.ql.io.ProxyLocalFileSystem",
)
# These decide only which files and columns there are, and Spark has already listed those.
_PLAIN_OPTIONS = {
    *("path", "paths", "basepath", "mergeschema", "pathglobfilter", "recursivefilelookup"),
    *("modifiedbefore", "modifiedafter"),
}
_OTHER_READINGS = (
    "spark.sql.files.ignoreCorruptFiles",
    "spark.sql.files.ignoreMissingFiles",
    "spark.sql.parquet.fieldId.read.enabled",
    "spark.sql.parquet.int96TimestampConversion",
)
_ROW_INDEX = "_tmp_metadata_row_index"
_MOST_FILES = 20_000  # their list travels with every task
# How Hadoop prints a local file's status. Asking for each field would cost five calls a file.
_STATUS = re.compile(
    r"[\w(]+\{path=file:(?P<path>/.*); isDirectory=false; length=(?P<size>\d+); "
    r"replication=\d+; blocksize=\d+; modification_time=(?P<modified_ms>-?\d+); ",
    re.DOTALL,
)


def direct_scan(frame: DataFrame, may_narrow: bool, most_files: int = _MOST_FILES) -> Scan:
    """The same rows as `frame`, on classic Spark. If there is any doubt, `NotPlainError`.

    `may_narrow` lets an assembler's vectors have float32 values.
    """
    try:
        execution = frame._jdf.queryExecution()
        _require_parquet(execution.withCachedData())  # most frames stop here, before optimising
        node, steps = execution.sparkPlan(), list[Step]()
        while (name := catalyst.class_of(node).removeprefix(_EXECUTION)) != "FileSourceScanExec":
            if _only_moves_rows(node, name):
                node = node.child()
                continue
            if name not in ("ProjectExec", "FilterExec"):
                raise NotPlainError(f"the plan has the step {node.nodeName()}")
            translator = Translator(child := node.child(), may_narrow)
            if name == "ProjectExec":
                steps.insert(0, Select(translator.all_of(node.projectList())))
            else:
                steps.insert(0, Keep(translator.one(node.condition())))
            node = child
        return _scan(frame, node, steps, most_files)
    except (Py4JError, PySparkException, pa.ArrowException) as error:
        raise NotPlainError(f"its plan could not be read ({error})".splitlines()[0]) from error


def listed_bytes(frame: DataFrame) -> int:
    """A bound on what `direct_scan` would read, which takes no planning and no look at a folder."""
    leaf = frame._jdf.queryExecution().withCachedData().collectLeaves().apply(0)
    is_relation = catalyst.class_of(leaf) == _SOURCES + "LogicalRelation"
    return int(leaf.relation().sizeInBytes()) if is_relation else 0


def _only_moves_rows(node: Any, name: str) -> bool:
    """Not by a column, since a caller may then count on equal values meeting."""
    if name == "exchange.ShuffleExchangeExec":
        return catalyst.short_name(node.outputPartitioning()) == "RoundRobinPartitioning"
    return name == "CoalesceExec"


def _require_parquet(plan: Any) -> None:
    leaves = plan.collectLeaves()
    if leaves.size() > 1:
        raise NotPlainError("the plan has several inputs")
    leaf = leaves.apply(0)
    if catalyst.short_name(leaf) == "InMemoryRelation":
        raise NotPlainError("the frame is cached")
    if catalyst.class_of(leaf) != _SOURCES + "LogicalRelation":
        raise NotPlainError(f"the input is a {leaf.nodeName()}, not plain Parquet files")
    if leaf.catalogTable().isDefined():
        raise NotPlainError("the input is a table, and its catalog may have access rules")
    _require_plain_files(leaf.relation())


def _require_plain_files(relation: Any) -> None:
    parts = [relation]
    if catalyst.class_of(relation) == _SOURCES + "HadoopFsRelation":
        parts = [relation.fileFormat(), relation.location()]
    for name in map(catalyst.class_of, parts):
        if name.removeprefix(_SOURCES) not in ("parquet.ParquetFileFormat", "InMemoryFileIndex"):
            raise NotPlainError(f"Spark reads the input with {name.rpartition('.')[2]}")


def _scan(frame: DataFrame, node: Any, steps: list[Step], most_files: int) -> Scan:
    relation, settings = node.relation(), frame.sparkSession.conf
    _require_plain_files(relation)  # again, since an extension may have rewritten the plan
    for option in catalyst.texts(relation.options().keys()):
        if option.lower() not in _PLAIN_OPTIONS:
            raise NotPlainError(f"the input has the option {option}")
    for name in _OTHER_READINGS:
        if _is_on(settings.get(name)):
            raise NotPlainError(f"{name} is on")
    if relation.dataSchema().getFieldIndex(_ROW_INDEX).isDefined():
        raise NotPlainError(f"Spark reads the rows' numbers for column '{_ROW_INDEX}'")
    stored, partitioned = _schema(node.requiredSchema()), _schema(relation.partitionSchema())
    if node.output().size() != len(stored) + len(partitioned):
        raise NotPlainError("the plan reads the files' metadata")
    files = _files(node, partitioned, most_files)
    return Scan(
        files, stored, steps, frame.columns, _is_on(settings.get("spark.sql.caseSensitive"))
    )


def _is_on(setting: str | None) -> bool:
    return str(setting).strip().lower() == "true"


def _schema(struct: Any) -> pa.Schema:
    fields = catalyst.as_json(struct)["fields"]
    for field in fields:
        # Spark marks collations, padded strings and the columns that it makes up with "__".
        if any(key.startswith(("__", "EXISTS_DEFAULT")) for key in field["metadata"]):
            raise NotPlainError(f"column '{field['name']}' is more than what the files hold")
    return pa.schema([(field["name"], arrow_type(field["type"])) for field in fields])


def _files(node: Any, partitioned: pa.Schema, most_files: int) -> list[File]:
    """From the listing that Spark made with the DataFrame, less the partitions that it skips."""
    relation, files = node.relation(), list[File]()
    index = relation.location()
    jvm_types = [field.dataType() for field in relation.partitionSchema().fields()]
    _require_local(relation, index)
    folders = index.listFiles(node.partitionFilters(), node.dataFilters()).iterator()
    while folders.hasNext():
        folder = folders.next()
        values = [
            scalar(folder.values().get(at, jvm_type), kind)
            for at, (jvm_type, kind) in enumerate(zip(jvm_types, partitioned.types, strict=True))
        ]
        statuses = folder.files()
        if len(files) + statuses.size() > most_files:
            raise NotPlainError(f"there are over {most_files:,} files")
        files += (_file(status, values) for status in catalyst.texts(statuses))
    if not any(file.size for file in files):
        raise NotPlainError("there are no files")
    return sorted(files, key=lambda file: file.path)


def _file(status: str, partition_values: list[pa.Scalar]) -> File:
    if not (found := _STATUS.match(status)):
        raise NotPlainError(f"Spark lists a file as {status}")
    return File(found["path"], int(found["size"]), int(found["modified_ms"]), partition_values)


def _require_local(relation: Any, index: Any) -> None:
    """Only there does a Python worker have just the access that its executor has."""
    if index.rootPaths().size() > _MOST_FILES:
        raise NotPlainError(f"there are over {_MOST_FILES:,} paths")
    roots = catalyst.texts(index.rootPaths())
    if others := [root for root in roots if not root.startswith("file:/")]:
        raise NotPlainError(f"the files are on {others[0].partition(':')[0]}, not on a local disk")
    settings = relation.sparkSession().sessionState().newHadoopConf()
    if not roots or (
        catalyst.class_of(index.rootPaths().apply(0).getFileSystem(settings))
        not in _LOCAL_FILE_SYSTEMS
    ):
        raise NotPlainError("Hadoop has another reader of local files")
