import threading
from dataclasses import replace
from decimal import Decimal
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkml_gpu.arrays.columns import read_matrix
from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.training.direct import files, hashing, scans, steps
from sparkml_gpu.training.direct.scans import Scan

pytest.importorskip("pyarrow", "15", "all rows go over the bridge")


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BATCH_VALUES", 1)
    ids = np.split(np.arange(1.0, 3001), [0, 7, 1900])
    for number, own in enumerate(ids):
        table = pa.table({"a": own.astype(np.float32), "unused": own, "b": -own, "y": own})
        pq.write_table(
            table, tmp_path / f"{number}", 800, "2.6", False, "none", write_page_checksum=True
        )
    return [str(tmp_path / f"{number}") for number in range(len(ids))]


@pytest.mark.parametrize(("size", "threads"), [(1, 1), (1, 3), (2, 2), (7, 1), (50, 4)])
def test_each_row_goes_to_one_worker_in_a_fixed_order(paths, size, threads):
    scan = Scan.of_table(paths, ["b", "a"], "y")

    def read():
        return [list(scan.batches(rank, size, threads)) for rank in range(size)]

    shares = read()
    assert shares == read()
    assert max(sum(map(len, share)) for share in shares) < 1.1 * 3000 / size
    table = pa.Table.from_batches(batch for share in shares for batch in share)
    labels = table["label"].to_numpy()
    assert sorted(labels) == list(range(1, 3001))
    assert (read_matrix(table["features"], "").values == np.c_[-labels, labels]).all()


@pytest.mark.parametrize(("n_distinct", "is_by_column"), [(5000, True), (10, False)])
def test_large_dictionaries_are_read_one_at_a_time(tmp_path, monkeypatch, n_distinct, is_by_column):
    monkeypatch.setattr(files, "_BATCH_VALUES", 1)
    rng = np.random.default_rng(0)
    x = rng.random(n_distinct)[np.arange(15_000).reshape(5000, 3) % n_distinct]
    columns = {"a.b": pa.array(x[:, 0], mask=x[:, 1] > 0.9), "a": x[:, 1], "y": x[:, 2]}
    pq.write_table(pa.table(columns), path := tmp_path / "0", row_group_size=2000)
    x[x[:, 1] > 0.9, 0] = np.nan
    with patch.object(files, "_column_by_column", wraps=files._column_by_column) as by_column:
        scan = Scan.of_table([str(path)], ["a.b", "a"], "y")
        table = pa.Table.from_batches(each for rank in range(3) for each in scan.batches(rank, 3))
    assert by_column.called == is_by_column
    np.testing.assert_array_equal(
        np.c_[read_matrix(table["features"], "").values, table["label"]], x
    )


def test_a_damaged_page_is_left_to_spark(paths):
    with open(paths[2], "r+b") as file:
        file.seek(500)
        file.write(b"\x7f")
    with pytest.raises(NotPlainError, match="checksum"):
        list(Scan.of_table(paths, ["a"], "y").batches())


def test_an_arrow_that_verifies_no_page_reads_none(paths, monkeypatch):
    scan = Scan.of_table(paths, ["a"], "y")
    monkeypatch.setattr(pa, "__version__", "14.0.2")
    for on_worker_or_driver in (lambda: list(scan.batches()), lambda: replace(scan)):
        with pytest.raises(NotPlainError, match="PyArrow before 15"):
            on_worker_or_driver()


def test_no_thread_outlives_a_reader_that_stops_early(paths):
    before = set(threading.enumerate())
    batches = Scan.of_table(paths, ["a"], "y").batches(threads=3)
    next(batches)
    assert set(threading.enumerate()) > before
    batches.close()
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("precision", "scale"), [(9, 2), (18, 7), (38, 0), (38, 30)])
def test_a_decimal_becomes_the_nearest_double(precision, scale):
    digits = np.random.default_rng(scale).integers(0, 10, (500, precision))
    values = [Decimal(f"{''.join(map(str, row))}E-{scale}") for row in digits]
    values.append(Decimal(f"-1E-{scale}"))
    found = steps.cast(pa.float64(), pa.array(values, pa.decimal128(precision, scale)))
    assert found.to_pylist() == list(map(float, values))


@pytest.mark.parametrize("kind", [pa.int32(), pa.string()])
def test_equal_keys_meet_on_one_of_evenly_filled_workers(kind):
    keys = pa.array([None, *(4 * np.random.default_rng(0).integers(-500, 500, 8000))]).cast(kind)
    shares = [[] for _ in range(4)]
    for part in (keys[:0], keys[:1], keys[1:3000], keys[3000:]):
        for rank, share in enumerate(shares):
            share += part.filter(hashing.is_own(rank, 4, part)).to_pylist()
    assert sum(map(len, shares)) == len(keys)
    assert sum(len(set(share)) for share in shares) == len(keys.unique())
    assert min(map(len, shares)) > 1700


@pytest.mark.parametrize(
    ("limit", "lengths"), [(1, [3, 2, 100, 1, 4]), (500, [5, 100, 5]), (10_000, [110])]
)
def test_small_files_make_few_batches_in_their_order(tmp_path, monkeypatch, limit, lengths):
    monkeypatch.setattr(scans, "_JOINED_BYTES", limit)
    sizes = [3, 2, 100, 1, 4]
    for number, own in enumerate(np.split(np.arange(110.0), np.cumsum(sizes)[:-1])):
        pq.write_table(pa.table({"a": -own, "y": own}), tmp_path / f"{number}")
    batches = list(Scan.of_table(sorted(map(str, tmp_path.iterdir())), ["a"], "y").batches())
    assert list(map(len, batches)) == lengths
    table = pa.Table.from_batches(batches)
    assert table["label"].to_pylist() == list(range(110))
    assert (read_matrix(table["features"], "").values.ravel() == -np.arange(110)).all()
