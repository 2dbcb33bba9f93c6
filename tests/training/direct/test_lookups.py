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
from sparkml_gpu.training.direct.lookups import Cursor, Lookup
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


def _cursor(path, *own_steps):
    return Cursor(Lookup.of(_scan([path], *own_steps)), path.as_uri(), path.stat().st_size)


@pytest.mark.parametrize("seed", range(6))
def test_a_stretch_starts_at_any_row_in_any_order(paths, monkeypatch, seed):
    monkeypatch.setattr(files, "_BATCH_VALUES", 1)
    rng = np.random.default_rng(seed)
    rows = np.append(rng.integers(0, N_ROWS, 40).repeat(2), [0, 899, 900, N_ROWS - 1])
    cursor, wanted = _cursor(paths[1]), _table(N_ROWS).select(["a", "b"])
    for row in (np.sort(rows) if seed % 2 else rows).tolist():
        batch, is_sound = cursor.stretch(row)
        assert is_sound.tolist() == [True] * len(batch) != []
        assert pa.Table.from_batches([batch]) == wanted[row : row + len(batch)]


def test_the_rows_are_counted(paths):
    assert Lookup.of(_scan(paths)).n_rows == 2 * _cursor(paths[0]).n_rows == 2 * N_ROWS


def test_a_file_may_have_a_new_time_but_no_new_size(paths):
    place = Lookup.of(_scan(paths)), paths[0].as_uri(), paths[0].stat().st_size
    os.utime(paths[0], (1, 1))
    assert Cursor(*place).stretch(1)[0]["a"].to_pylist()[:2] == [0.5, 1]
    pq.write_table(_table(5)[:100], paths[0])
    with pytest.raises(InputError, match=r"0.parquet has changed .* Make the DataFrame anew"):
        Cursor(*place)


def test_the_assembler_refuses_only_rows_that_are_asked_for(paths):
    cursor = _cursor(paths[0], Select([Call(steps.assemble, [0, 1], (False, 0, True)), 1]))
    for row in (0, 3, 899):
        batch, is_sound = cursor.stretch(row)
        numbers = row + np.arange(len(is_sound))
        assert is_sound.tolist() == (numbers % 7 != 3).tolist() != []
        assert batch["b"].to_pylist() == numbers[is_sound].tolist()
    cursor.require_sound(2)
    with pytest.raises(InputError, match=r"null or NaN, from column 'b'\. Drop"):
        cursor.require_sound(3)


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
