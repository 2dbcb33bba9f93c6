"""Reads the rows of which Spark sends only the places in their Parquet files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import InputError, NotPlainError
from sparkml_gpu.training.direct import steps
from sparkml_gpu.training.direct.files import File, Footer
from sparkml_gpu.training.direct.scans import Scan
from sparkml_gpu.training.direct.steps import Keep, Select, Table

PLACE_FIELDS = "file_path", "file_size", "row_index"  # of Spark's `_metadata`


@dataclass(frozen=True)
class Lookup:
    """A scan less its files and filters, which stay Spark's."""

    schema: pa.Schema
    selects: list[Select]
    names: list[str]
    is_case_sensitive: bool

    @classmethod
    def of(cls, scan: Scan) -> "Lookup":
        """A lazy result cannot start again over the bridge, so every doubt is raised now."""
        selects = [step for step in scan.steps if isinstance(step, Select)]
        filters = scan.steps[: len(scan.steps) - len(selects)]
        if not all(isinstance(step, Keep) for step in filters):
            raise NotPlainError("a filter follows a computed column")
        selects = selects or [Select(range(len(scan.names)))]
        wanted = selects[0].places
        if max(wanted, default=len(scan.schema)) >= len(scan.schema):
            raise NotPlainError("the rows are not all in the files")
        if 2 * len(wanted - set().union(*(step.places for step in filters))) < len(wanted):
            raise NotPlainError("Spark reads most of the columns anyway, for a filter")
        if any(pa.types.is_temporal(scan.schema.types[place]) for place in wanted):
            raise NotPlainError("calendars may differ on a time")
        if any(step.may_overflow for step in selects):
            raise NotPlainError("a cast may overflow")
        for file in scan.files:
            try:
                Footer(file, scan.schema, scan.is_case_sensitive).require_known_codecs()
            except (OSError, pa.ArrowException) as error:
                raise NotPlainError(f"Arrow could not open {file.path} ({error})") from error
        return cls(scan.schema, selects, list(scan.names), scan.is_case_sensitive)

    def rows_at(self, places: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """In the order given. It is quick where that is the order within each file."""
        cursor = None
        for run in (run for batch in filter(len, places) for run in _runs(batch)):
            try:
                if not cursor or cursor.path != run.path:
                    cursor = _Cursor(self, run.path, run.file_size)
                yield from map(self._result, cursor.take(run.rows))
            except (NotPlainError, OSError, pa.ArrowException) as error:
                raise InputError(
                    f"The rows of {run.path} could not be read: {error}. Make the DataFrame "
                    "anew, or set spark.sparkml_gpu.rowSource to bridge."
                ) from error

    def _result(self, stored: Table) -> pa.RecordBatch:
        table = stored
        try:
            for step in self.selects:
                table = step.apply(table)
        except steps.RefusedCellError:
            names = (
                f"'{self.schema.names[place]}'"
                for place in sorted(self.selects[0].places)
                if steps.has_values(1, stored.columns[place]).false_count
            )
            raise InputError(
                f"The VectorAssembler meets a null or NaN, from column {' or '.join(names)}. "
                "Drop or fill such rows, or set its handleInvalid to keep or skip."
            ) from None
        return pa.record_batch(list(table.columns), self.names)


class _Run(NamedTuple):
    path: str
    file_size: int
    rows: HostArray  # ascending


def _runs(batch: pa.RecordBatch) -> Iterator[_Run]:
    uris, sizes, rows = batch.columns[0], batch.columns[1], batch.columns[2].to_numpy()
    is_new = pc.not_equal(uris[1:], uris[:-1]).to_numpy(zero_copy_only=False)
    starts = 1 + np.flatnonzero(is_new | (rows[1:] <= rows[:-1]))
    for start, stop in pairwise([0, *starts.tolist(), len(rows)]):
        path = unquote(urlsplit(uris[start].as_py()).path)
        yield _Run(path, sizes[start].as_py(), rows[start:stop])


class _Cursor:
    """Moves through one file, and holds one batch of it."""

    def __init__(self, lookup: Lookup, path: str, listed_size: int) -> None:
        # Spark itself reads a file that has only a new time.
        self.path, file = path, File.at(path)._replace(size=listed_size)
        self._footer = Footer(file, lookup.schema, lookup.is_case_sensitive)
        self._wanted = lookup.selects[0].places
        self._coming: Iterator[Table] = iter(())
        self._table, self._top, self._group_stop = Table([], 0), 0, 0

    def take(self, rows: HostArray) -> Iterator[Table]:
        while len(rows):
            self._move_to(int(rows[0]))
            count = int(np.searchsorted(rows, self._top + self._table.n_rows))
            own, rows = rows[:count] - self._top, rows[count:]
            if own[-1] - own[0] == count - 1:
                yield Table([each.slice(own[0], count) for each in self._table.columns], count)
            else:
                yield Table([each.take(own) for each in self._table.columns], count)

    def _move_to(self, row: int) -> None:
        if not self._top <= row < self._group_stop:
            piece = self._footer.piece_from(row)
            self._coming = self._footer.read(piece, self._wanted)
            self._table, self._top = Table([], 0), row
            self._group_stop = row + piece.stop - piece.start
        while row >= self._top + self._table.n_rows:
            self._top += self._table.n_rows
            self._table = next(self._coming)
