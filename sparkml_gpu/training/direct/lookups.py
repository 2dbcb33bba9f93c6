"""Reads the rows of which Spark sends only the places in their Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import InputError, NotPlainError
from sparkml_gpu.training.direct import steps
from sparkml_gpu.training.direct.files import File, Footer
from sparkml_gpu.training.direct.scans import Scan
from sparkml_gpu.training.direct.steps import Keep, Select, Table


@dataclass(frozen=True)
class Lookup:
    """A scan less its files and filters, which stay Spark's."""

    schema: pa.Schema
    selects: list[Select]
    names: list[str]
    is_case_sensitive: bool
    n_rows: int  # in all files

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
        # Rows that Spark skips are read too, and a stored vector may be bad in many ways.
        if any(pa.types.is_nested(scan.schema.types[place]) for place in wanted):
            raise NotPlainError("a column has vectors or lists")
        if any(step.may_overflow for step in selects):
            raise NotPlainError("a cast may overflow")
        n_rows = 0
        for file in scan.files:
            try:
                footer = Footer(file, scan.schema, scan.is_case_sensitive)
            except (OSError, pa.ArrowException) as error:
                raise NotPlainError(f"Arrow could not open {file.path} ({error})") from error
            footer.require_known_codecs()
            n_rows += footer.n_rows
        return cls(scan.schema, selects, list(scan.names), scan.is_case_sensitive, n_rows)

    def result(self, table: Table) -> pa.RecordBatch:
        for step in self.selects:
            table = step.apply(table)
        return pa.record_batch(list(table.columns), self.names)


class Cursor:
    """Moves through one file, and holds one batch of it. It is quick in the file's order."""

    def __init__(self, lookup: Lookup, uri: str, listed_size: int) -> None:
        self._lookup, self.uri, self._path = lookup, uri, unquote(urlsplit(uri).path)
        with self._reading():
            # Spark itself reads a file that has only a new time.
            file = File.at(self._path)._replace(size=listed_size)
            self._footer = Footer(file, lookup.schema, lookup.is_case_sensitive)
        self.n_rows = self._footer.n_rows
        self._wanted = lookup.selects[0].places
        self._coming: Iterator[Table] = iter(())
        self._table, self._top, self._group_stop = Table([], 0), 0, 0

    def stretch(self, row: int) -> tuple[pa.RecordBatch, HostArray]:
        """That row and some that follow, but for those that the assembler refuses; and a mask."""
        with self._reading():
            sound = stored = self._rest_from(row)
            is_sound = np.ones(stored.n_rows, bool)
            while True:
                try:
                    return self._lookup.result(sound), is_sound
                except steps.RefusedCellError as error:
                    is_sound[np.flatnonzero(is_sound)[error.is_refused]] = False
                    sound = stored.take(np.flatnonzero(is_sound))

    def require_sound(self, row: int) -> None:
        with self._reading():
            stored = self._rest_from(row).slice(0, 1)
            try:
                self._lookup.result(stored)
            except steps.RefusedCellError:
                names = (
                    f"'{self._lookup.schema.names[place]}'"
                    for place in sorted(self._wanted)
                    if steps.has_values(1, stored.columns[place]).false_count
                )
                raise InputError(
                    f"The VectorAssembler meets a null or NaN, from column {' or '.join(names)}. "
                    "Drop or fill such rows, or set its handleInvalid to keep or skip."
                ) from None

    def _rest_from(self, row: int) -> Table:
        """To the end of the batch that has it."""
        if not self._top <= row < self._group_stop:
            piece = self._footer.piece_from(row)
            self._coming = self._footer.read(piece, self._wanted)
            self._table, self._top = Table([], 0), row
            self._group_stop = row + piece.stop - piece.start
        while row >= self._top + self._table.n_rows:
            self._top += self._table.n_rows
            self._table = next(self._coming)
        return self._table.slice(row - self._top, self._top + self._table.n_rows - row)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (NotPlainError, OSError, pa.ArrowException) as error:
            raise InputError(
                f"The rows of {self._path} could not be read: {error}. Make the DataFrame anew, "
                "or set spark.sparkml_gpu.rowSource to bridge."
            ) from error
