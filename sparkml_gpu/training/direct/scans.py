"""Parquet files and the steps that follow, shared out among workers and their threads."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq

from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.training.direct.files import File, Footer, Piece, require_checksums
from sparkml_gpu.training.direct.hashing import is_own
from sparkml_gpu.training.direct.steps import Call, Keep, Select, Step, Table, assemble, cast
from sparkml_gpu.training.features import NUMBERS_FIELD
from sparkml_gpu.training.intake import LABEL_FIELD
from sparkml_gpu.training.read_ahead import read_ahead

_JOINED_BYTES = 512 << 10  # below it, a batch costs more in calls than in rows


@dataclass(frozen=True)
class Scan:
    files: Sequence[File]  # at least one
    schema: pa.Schema  # of the columns to read
    steps: Sequence[Step]  # on those, and then on the partition values
    names: Sequence[str]  # of the columns that result
    is_case_sensitive: bool = False

    def __post_init__(self) -> None:
        """Tries the steps on no rows, so that one which cannot take its types says so now."""
        require_checksums()
        constants = self.files[0].partition_values
        kinds = [*self.schema.types, *(value.type for value in constants)]
        self._result(Table([pa.nulls(0, kind) for kind in kinds], 0))

    @classmethod
    def of_table(cls, paths: Sequence[str], features: Sequence[str], label: str) -> "Scan":
        """For a fit without Spark, on columns of numbers."""
        found = pq.read_schema(paths[0])
        schema = pa.schema([found.field(name) for name in (*features, label)])
        vectors = Call(assemble, range(len(features)), (True, 0, True))
        labels = Call(cast, [len(features)], (pa.float64(),))
        files = list(map(File.at, paths))
        return cls(files, schema, [Select([vectors, labels])], [NUMBERS_FIELD, LABEL_FIELD], True)

    def of_own_keys(self, name: str, rank: int, size: int) -> "Scan":
        """The rows for one of `size` workers, where equal values of a column must meet."""
        own = Keep(Call(is_own, [self.names.index(name)], (rank, size)))
        return replace(self, steps=[*self.steps, own])

    def batches(
        self, rank: int = 0, size: int = 1, threads: int = 1
    ) -> Generator[pa.RecordBatch, None, None]:
        """One of `size` even shares. Whatever goes wrong is a `NotPlainError`."""
        try:
            with ThreadPoolExecutor(threads) as pool:
                by_file = pool.map(lambda span: self._pieces(*span), self._spans(rank, size))
                pieces = [piece for own in by_file for piece in own]
            shares = [pieces[turn::threads] for turn in range(min(threads, len(pieces)))]
            yield from read_ahead(list(map(self._read, shares)))
        except NotPlainError:
            raise
        except Exception as error:  # Spark may still read them, or else gives its own error
            raise NotPlainError(f"Arrow could not read them ({error})") from error

    def _spans(self, rank: int, size: int) -> Iterator[tuple[File, int, int]]:
        total = sum(file.size for file in self.files)
        start, stop = total * rank // size, total * (rank + 1) // size
        for file in self.files:
            if max(start, 0) < min(stop, file.size):
                yield file, max(start, 0), min(stop, file.size)
            start, stop = start - file.size, stop - file.size

    def _pieces(self, file: File, start: int, stop: int) -> list[Piece]:
        return list(Footer(file, self.schema, self.is_case_sensitive).pieces(start, stop))

    def _read(self, pieces: list[Piece]) -> Iterator[pa.RecordBatch]:
        wanted = filter(self._may_have_rows, pieces)
        tables = (table for piece in wanted for table in piece.footer.read(piece))
        yield from filter(len, map(self._result, _small_ones_joined(tables)))

    def _may_have_rows(self, piece: Piece) -> bool:
        """Looks at a filter's own columns first, as Spark would skip most of a sorted table."""
        first = self.steps[0] if self.steps else None
        if not isinstance(first, Keep) or 2 * len(first.places) > len(self.schema):
            return True
        return any(first.apply(table).n_rows for table in piece.footer.read(piece, first.places))

    def _result(self, table: Table) -> pa.RecordBatch:
        for step in self.steps:
            table = step.apply(table)
        return pa.record_batch(list(table.columns), list(self.names))


def _small_ones_joined(tables: Iterable[Table]) -> Iterator[Table]:
    held, held_bytes = list[Table](), 0
    for table in tables:
        # A byte a row as well, since a table may have no columns.
        n_bytes = table.n_rows + sum(column.get_total_buffer_size() for column in table.columns)
        if held and held_bytes + n_bytes > _JOINED_BYTES:
            yield Table.joined(held)
            held, held_bytes = [], 0
        if n_bytes > _JOINED_BYTES:
            yield table
        else:
            held.append(table)
            held_bytes += n_bytes
    if held:
        yield Table.joined(held)
