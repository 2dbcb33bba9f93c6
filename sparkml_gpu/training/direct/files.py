"""One Parquet file's columns, where Arrow is sure to read them as Spark does."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkml_gpu.arrays.reading import is_list
from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.training.direct.steps import Table, since_1970

_BATCH_VALUES = 1 << 20
_FEWEST_BATCH_ROWS = 256
_BUFFER_BYTES = 16 << 10  # for each column; without one, Arrow holds a whole row group's bytes
# Before 1582-10-15 and 1900-01-01, Spark may convert from the calendar of its old releases.
_FIRST_DAY, _FIRST_MICROSECOND = -141_427, -2_208_988_800_000_000
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}
_CODECS = "UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD"
_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64()}


class File(NamedTuple):
    """As Spark listed it."""

    path: str
    size: int
    modified_ms: int
    partition_values: Sequence[pa.Scalar] = ()

    @classmethod
    def at(cls, path: str) -> "File":
        return cls(path, *_stamp(os.stat(path)))


class Piece(NamedTuple):
    """Some rows of one row group."""

    footer: "Footer"
    group: int
    start: int
    stop: int


class Footer:
    """Where a file has the columns of `schema`. Those that it lacks are null."""

    def __init__(self, file: File, schema: pa.Schema, is_case_sensitive: bool) -> None:
        self._file, self._schema = file, schema
        with _opened(file) as opened:
            self._metadata, found = opened.metadata, opened.schema_arrow
            leaves = defaultdict(list)
            for leaf, path in enumerate(opened.reader.column_paths):
                leaves[path[0]].append(leaf)
        self.n_rows: int = self._metadata.num_rows
        key = str if is_case_sensitive else str.lower
        by_key = defaultdict(list)
        for field in found:
            by_key[key(field.name)].append(field)
        self._names: dict[int, str] = {}  # by place in `schema`
        self._leaves: list[int] = []
        for place, wanted in enumerate(schema):
            fields = by_key[key(wanted.name)]
            # Java and Python may differ on the lower case of other letters.
            if fields[1:] or not (fields or "".join([wanted.name, *found.names]).isascii()):
                raise NotPlainError(f"{file.path} has no single column '{wanted.name}'")
            for field in fields:
                own = leaves[field.name]
                if not self._reads_as(own[0], field.type, wanted.type):
                    raise NotPlainError(f"{file.path} has '{field.name}' as {field.type}")
                self._names[place] = field.name
                self._leaves += own

    def _reads_as(self, leaf: int, found: pa.DataType, wanted: pa.DataType) -> bool:
        if found == wanted and not pa.types.is_timestamp(found):
            return True
        is_int96 = self._metadata.schema.column(leaf).physical_type == "INT96"
        return bool(_as_spark_reads(found, is_int96) == _as_spark_reads(wanted))

    def pieces(self, start_byte: int, stop_byte: int) -> Iterator[Piece]:
        """The same share of the rows as the range has of the bytes, which evens out workers."""
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        counts = [group.num_rows for group in groups]
        start, stop = (sum(counts) * byte // self._file.size for byte in (start_byte, stop_byte))
        for group, count in enumerate(counts):
            if max(start, 0) < min(stop, count):
                yield Piece(self, group, max(start, 0), min(stop, count))
            start, stop = start - count, stop - count

    def piece_from(self, row: int) -> Piece:
        """From this row of the file to the end of its row group."""
        for piece in self.pieces(0, self._file.size):
            if row < piece.stop:
                return piece._replace(start=row)
            row -= piece.stop
        raise NotPlainError(f"{self._file.path} has fewer rows than Spark found")

    def require_known_codecs(self) -> None:
        """Arrow lacks LZO, and guesses at Hadoop's framing of LZ4."""
        for leaf in self._leaves if self._metadata.num_row_groups else ():
            if (codec := self._metadata.row_group(0).column(leaf).compression) not in _CODECS:
                raise NotPlainError(f"{self._file.path} is compressed with {codec}")

    def read(self, piece: Piece, only: Collection[int] | None = None) -> Iterator[Table]:
        """The schema's columns and then the partition values. Those not in `only` are null."""
        names = {at: name for at, name in self._names.items() if only is None or at in only}
        group = self._metadata.row_group(piece.group)
        n_values = sum(group.column(leaf).num_values for leaf in self._leaves) or group.num_rows
        height = max(_FEWEST_BATCH_ROWS, _BATCH_VALUES * group.num_rows // n_values)
        top = 0
        with _opened(self._file, self._metadata) as opened:
            columns = list(names.values())
            if columns and height < group.num_rows and self._is_mostly_dictionaries(group):
                batches = _column_by_column(opened, height, piece.group, columns)
            else:
                batches = opened.iter_batches(height, [piece.group], columns, use_threads=False)
            for batch in batches:
                start, top = max(0, piece.start - top), top + len(batch)
                if (n_rows := min(len(batch), len(batch) - top + piece.stop) - start) > 0:
                    yield self._table(batch.slice(start, n_rows), names)
                if top >= piece.stop:
                    return
        raise NotPlainError(f"{self._file.path} has fewer rows than its footer says")

    def _is_mostly_dictionaries(self, group: pq.RowGroupMetaData) -> bool:
        """Readers side by side hold each dictionary twice, which may be more than all values."""
        held = whole = 0
        for chunk in map(group.column, self._leaves):
            if chunk.physical_type not in _VALUE_BYTES:
                return False
            whole += chunk.num_values * _VALUE_BYTES[chunk.physical_type]
            if chunk.has_dictionary_page:
                size = chunk.data_page_offset - chunk.dictionary_page_offset
                held += 2 * min(size, chunk.total_compressed_size)
        return held > whole

    def _table(self, batch: pa.RecordBatch, names: dict[int, str]) -> Table:
        columns = [
            _converted(batch[names[at]], field) if at in names else pa.nulls(len(batch), field.type)
            for at, field in enumerate(self._schema)
        ]
        constants = (pa.repeat(value, len(batch)) for value in self._file.partition_values)
        return Table([*columns, *constants], len(batch))


def require_checksums() -> None:
    """Spark would notice a damaged file, so we must."""
    if int(pa.__version__.partition(".")[0]) < 15:
        raise NotPlainError("PyArrow before 15 cannot verify a Parquet page's checksum")


@contextmanager
def _opened(file: File, metadata: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    require_checksums()
    with pa.OSFile(file.path) as source:
        # By its path, since older releases of PyArrow do not give the descriptor.
        if _stamp(os.stat(file.path)) != (file.size, file.modified_ms):
            raise NotPlainError(f"{file.path} has changed since Spark listed it")
        yield pq.ParquetFile(
            source,
            metadata=metadata,
            pre_buffer=False,
            buffer_size=_BUFFER_BYTES,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )


def _column_by_column(
    opened: pq.ParquetFile, height: int, group: int, names: list[str]
) -> Iterator[pa.RecordBatch]:
    columns = [opened.read_row_group(group, [name], use_threads=False)[name] for name in names]
    yield from pa.table(columns, names).to_batches(height)


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns // 1_000_000


def _as_spark_reads(kind: pa.DataType, is_int96: bool = False) -> pa.DataType:
    """Without the differences that are only in Arrow's notes in the file."""
    types = pa.types
    if types.is_dictionary(kind):
        return _as_spark_reads(kind.value_type)
    if types.is_large_string(kind):
        return pa.string()
    if types.is_timestamp(kind) and kind.unit != "ns":
        return pa.timestamp("us", "UTC" if kind.tz or is_int96 else None)
    if is_list(kind):
        return pa.list_(_as_spark_reads(kind.value_type))
    if types.is_struct(kind):
        return pa.struct([(field.name, _as_spark_reads(field.type)) for field in kind])
    return _SIGNED.get(kind, kind)


def _converted(column: pa.Array, field: pa.Field) -> pa.Array:
    if column.type != field.type:
        column = column.cast(field.type)
    if pa.types.is_temporal(column.type):
        first = _FIRST_DAY if pa.types.is_date(column.type) else _FIRST_MICROSECOND
        if (pc.min(since_1970(column)).as_py() or 0) < first:
            raise NotPlainError(f"column '{field.name}' has a time that calendars differ on")
    return column
