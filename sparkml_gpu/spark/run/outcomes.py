"""What a task hands on: numbered bytes. An error that Spark's retries cannot mend is one too."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql.types import BinaryType, LongType, StructType

from sparkml_gpu.collective import failures

SCHEMA = StructType().add("key", LongType()).add("data", BinaryType())
_FAILURE = -1

Outcome = tuple[int, bytes]  # a key from 0 up, and its data


def as_rows(
    outcomes: Iterable[Outcome], fatal: tuple[type[Exception], ...] = ()
) -> Iterator[pa.RecordBatch]:
    """An error of exactly one of the `fatal` types fails the task, as does any that is not ours."""
    try:
        yield from (_row(key, data) for key, data in outcomes)
    except failures.FAILURES as error:
        if type(error) in fatal:
            raise
        yield _row(_FAILURE, failures.encode(error).encode())


def opened(rows: Iterable[Outcome]) -> list[Outcome]:
    """Raises the error from which the others among them follow, if there are any."""
    rows = list(rows)
    if errors := [failures.decode(data.decode()) for key, data in rows if key == _FAILURE]:
        raise failures.root_cause(errors)
    return rows


def _row(key: int, data: bytes) -> pa.RecordBatch:
    return pa.RecordBatch.from_pydict({"key": [key], "data": pa.array([data], pa.binary())})
