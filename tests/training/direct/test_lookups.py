"""Rows found by their places are those that Arrow takes from the whole files."""

import os
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkml_gpu.errors import InputError, NotPlainError
from sparkml_gpu.training.direct import files, steps
from sparkml_gpu.training.direct.files import File
from sparkml_gpu.training.direct.lookups import PLACE_FIELDS, Lookup
from sparkml_gpu.training.direct.scans import Scan
from sparkml_gpu.training.direct.steps import Call, Keep, Select

pytest.importorskip("pyarrow", "15", "all rows go over the bridge")

N_ROWS = 2000


def _table(first):
    numbers = np.arange(first, first + N_ROWS)
    days = pa.array(numbers.astype(np.int32)).cast(pa.date32())
    return pa.table(
        {"a": numbers * 0.5, "b": pa.array(numbers, mask=numbers % 7 == 3), "day": days}
    )


@pytest.fixture
def paths(tmp_path):
    made = [tmp_path / name for name in ("0.parquet", "a b%20é?#.parquet")]
    for number, path in enumerate(made):
        pq.write_table(_table(number * N_ROWS), path, row_group_size=900)
    return made


def _scan(paths, *own_steps):
    listed = [File.at(str(path)) for path in paths]
    return Scan(listed, _table(0).schema, own_steps or [Select([0, 1])], ["a", "b"])


def _places(paths, numbers):
    own = [paths[number // N_ROWS] for number in numbers]
    cells = [path.as_uri() for path in own], [path.stat().st_size for path in own], numbers % N_ROWS
    return pa.table([*cells], PLACE_FIELDS)


@pytest.mark.parametrize("seed", range(12))
def test_any_places_in_any_batches(paths, monkeypatch, seed):
    monkeypatch.setattr(files, "_BATCH_VALUES", 1)
    rng = np.random.default_rng(seed)
    numbers = np.flatnonzero(rng.random(2 * N_ROWS) < [1, 0.5, 0.004][seed % 3])
    if seed > 8:
        numbers = np.append(numbers, rng.integers(0, 2 * N_ROWS, 30).repeat(2))
    batches = _places(paths, numbers).to_batches(int(rng.integers(1, 1500)))
    found = pa.Table.from_batches(Lookup.of(_scan(paths)).rows_at(batches))
    assert found == pa.concat_tables([_table(0), _table(N_ROWS)]).take(numbers).select(["a", "b"])


def test_a_file_may_have_a_new_time_but_no_new_size(paths):
    lookup, places = Lookup.of(_scan(paths)), _places(paths, np.arange(3)).to_batches()
    os.utime(paths[0], (1, 1))
    assert next(lookup.rows_at(places))["a"].to_pylist() == [0, 0.5, 1]
    pq.write_table(_table(5)[:100], paths[0])
    with pytest.raises(InputError, match=r"0.parquet has changed .* Make the DataFrame anew"):
        next(lookup.rows_at(places))


def test_the_assembler_refuses_only_rows_that_are_asked_for(paths):
    lookup = Lookup.of(_scan(paths, Select([Call(steps.assemble, [0, 1], (False, 0, True)), 0])))
    assert sum(map(len, lookup.rows_at(_places(paths, np.array([1, 2, 4])).to_batches()))) == 3
    with pytest.raises(InputError, match=r"null or NaN, from column 'b'\. Drop"):
        list(lookup.rows_at(_places(paths, np.arange(5)).to_batches()))


@pytest.mark.parametrize(
    ("own_steps", "reason"),
    [
        ([Select([0, 2])], "calendars"),
        ([Select([0, Call(steps.cast, [1], (pa.int8(),))])], "overflow"),
        ([Select([0, 1]), Keep(Call(steps.is_nan, [0]))], "a filter follows"),
        ([Keep(Call(steps.has_values, [0, 1], (2,))), Select([0, 1])], "anyway"),
    ],
)
def test_what_could_fail_later_is_left_to_spark(paths, own_steps, reason):
    with pytest.raises(NotPlainError, match=reason):
        Lookup.of(_scan(paths, *own_steps))


def test_every_file_is_tried_first(paths):
    pq.write_table(_table(0), paths[1], compression="lz4")
    with pytest.raises(NotPlainError, match="compressed with LZ4"):
        Lookup.of(_scan(paths))
    pq.write_table(_table(0).set_column(0, "a", [np.ones(N_ROWS, np.float32)]), paths[1])
    with pytest.raises(NotPlainError, match="has 'a' as float"):
        Lookup.of(_scan(paths))
    paths[1].write_bytes(b"no Parquet")
    with pytest.raises(NotPlainError, match="could not open"):
        Lookup.of(_scan(paths))
    partitioned = [File.at(str(paths[0]))._replace(partition_values=[pa.scalar(1)])]
    with pytest.raises(NotPlainError, match="not all in the files"):
        Lookup.of(replace(_scan(paths), files=partitioned, steps=[Select([0, 3])]))
