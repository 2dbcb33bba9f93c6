import os
import resource
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkml_gpu import InputError
from sparkml_gpu.arrays import spool
from sparkml_gpu.arrays.columns import read_matrix, single_array, write_lists
from sparkml_gpu.arrays.matrices import (
    DenseMatrix,
    SparseMatrix,
    merged,
    narrowest,
    side_by_side,
    stack,
)
from tests.support.tables import awkward, vector_array

X = awkward(40).x


@given(
    st.sampled_from(["list", "dense", "sparse", "mixed"]), st.lists(st.integers(0, 50), min_size=2)
)
def test_sliced_chunked_and_empty_columns(encoding, edges):
    sparse = {"dense": False, "sparse": True, "mixed": np.arange(50) % 3 > 0}.get(encoding)
    whole = write_lists(X) if encoding == "list" else vector_array(X, sparse)
    edges = sorted(edges)
    chunks = [whole[start:stop] for start, stop in pairwise(edges)]
    matrix = read_matrix(pa.chunked_array(chunks), "f")
    assert matrix.n_rows == edges[-1] - edges[0]
    if matrix.n_rows:
        np.testing.assert_array_equal(matrix.to_dense().values, X[edges[0] : edges[-1]])
        assert encoding != "sparse" or isinstance(matrix, SparseMatrix)


def test_lists_are_not_copied_or_widened_and_null_is_nan():
    values = X.astype(np.float32)
    assert np.shares_memory(read_matrix(write_lists(values)[3:], "f").values, values)
    found = read_matrix(pa.array([[1.0, None]]), "f").values
    np.testing.assert_array_equal(found, [[1, np.nan]])


@pytest.mark.parametrize(
    ("indices", "message"),
    [([1, 0], "index 0 out of order"), ([0, 3], "index 3"), ([-1, 0], "index -1"), ([0], "differ")],
)
def test_malformed_sparse_vectors_are_refused(indices, message):
    kind = vector_array(X, True).type
    column = pa.array([{"type": 0, "size": 3, "indices": indices, "values": [1.0, 2.0]}], kind)
    with pytest.raises(InputError, match=f"'f' .*{message}"):
        read_matrix(column, "f")


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_spool_gives_its_blocks_back_and_names_no_file(monkeypatch, tmp_path, encrypted):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 2000)
    held = spool.Spool(spool.Scratch(str(tmp_path), encrypted))
    for top in range(0, 50, 10):
        block = DenseMatrix(X[top : top + 10])
        held.append(block.to_sparse() if top % 20 else block)
    assert held._spilled
    assert not list(tmp_path.iterdir())
    for min_values in (0, 300):
        np.testing.assert_array_equal(stack(list(merged(held, min_values))).to_dense().values, X)
    held.append(DenseMatrix(np.full((9, 9), 0.1)))
    on_disk = os.pread(held._file.fileno(), 1 << 20, 0)
    assert (np.float64(0.1).tobytes() in on_disk) != encrypted
    held.close()


def test_a_full_scratch_disk_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    held, limits = (
        spool.Spool(spool.Scratch(str(tmp_path))),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(InputError, match=rf"folder {tmp_path} \(File too.* spark\.local\.dir"):
            held.append(DenseMatrix(X[:10]))
        held.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        *[(each, np.float32) for each in (0.5, -0.0, np.nan, -np.inf, 2.0**24, 2.0**-149)],
        *[(each, np.float64) for each in (0.1, 2.0**24 + 1, 1e39, 1e-50)],
    ],
)
def test_a_spool_narrows_only_what_loses_nothing(value, dtype):
    held, given = spool.Spool(), np.array([[1.0, np.nan], [value, 3.0]])
    held.append(DenseMatrix(given))
    (block,) = held
    assert block.values.dtype == dtype
    assert block.values.astype(np.float64).tobytes() == given.tobytes()


def test_a_column_without_chunks_is_an_empty_array_of_its_type():
    for kind in (pa.dictionary(pa.int32(), pa.large_string()), pa.list_(pa.float32())):
        found = single_array(pa.chunked_array([], kind))
        assert (len(found), found.type) == (0, kind)


@pytest.mark.parametrize("kinds", ["f", "f" * 7, "fd", "d" * 70])
@pytest.mark.parametrize("n_rows", [0, 1, 65, 4100])
def test_columns_side_by_side_are_numpys_stack(kinds, n_rows):
    rng = np.random.default_rng(0)
    columns = [rng.normal(size=2 * n_rows).astype(kind)[::2] for kind in kinds]
    found, expected = side_by_side(columns), np.stack(columns, axis=1)
    assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize("odd", [0.1, 1e300, 5e-324, 2.0**24 + 1])
@pytest.mark.parametrize("place", [0, 4097, -1])
def test_doubles_are_narrowed_only_if_no_number_changes(odd, place):
    exact = np.resize([1.5, -0.0, np.nan, np.inf, 2.0**-149], (3000, 6))[:, ::2]
    narrow = narrowest(exact)
    assert narrow.dtype == np.float32
    assert narrow.astype(np.float64).tobytes() == exact.tobytes()
    exact.flat[place] = odd
    assert narrowest(exact) is exact
