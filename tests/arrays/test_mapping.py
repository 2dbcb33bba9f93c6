import tracemalloc
from itertools import islice, repeat

import numpy as np
import pyarrow as pa
import pytest

from sparkml_gpu import InputError
from sparkml_gpu.arrays import VECTOR, Buffer, Ragged, SparseMatrix, to_arrow
from sparkml_gpu.arrays.mapping import BlockMapping, Setup

LISTS = pa.list_(pa.float64())


def mapping(function, result_type=LISTS, *, setup=None, layout="auto", max_rows=10**6):
    return BlockMapping(function, setup, layout, max_rows, result_type, "x")


def run(mapped, device, *columns):
    return pa.chunked_array(list(mapped.apply(columns, device))).to_pylist()


def test_blocks_are_device_arrays_that_the_function_may_change(device):
    def double(x):
        assert type(x) is type(device.empty(0, "f8"))
        x *= 2
        return x

    columns = pa.array([[1.0, 2], None, [3, 4]]), pa.nulls(2, LISTS), pa.array([[5.0]])
    found = run(mapping(double, max_rows=2), device, *columns)
    assert found == [[2, 4], None, [6, 8], None, None, [10]]


def test_ragged_rows_come_as_values_and_offsets(device):
    negate = mapping(lambda x: Ragged(-x.values, x.offsets), layout="ragged")
    assert run(negate, device, pa.array([[1.0, 2], []]), pa.array([[3.0]])) == [[-1, -2], [], [-3]]


def test_wide_sparse_vectors_are_filled_in_a_few_rows_at_a_time(device):
    column = to_arrow(SparseMatrix(np.arange(6), np.arange(5), np.arange(5.0), 3_000_000))
    shapes = []
    total = mapping(lambda x: shapes.append(x.shape) or x.sum(axis=1), pa.float64())
    assert run(total, device, column) == [0, 1, 2, 3, 4]
    assert shapes == [(2, 3_000_000), (2, 3_000_000), (1, 3_000_000)]
    assert run(mapping(lambda x: x, VECTOR, layout="sparse"), device, column) == column.to_pylist()


def test_setup_runs_once_for_each_device(device):
    calls = []
    for _ in range(2):  # as each task would, with its own copy of the hook
        hook = Setup("a test's hook", lambda name: calls.append(name) or 10)
        add = mapping(lambda x, amount: x + amount, setup=hook)
        assert run(add, device, pa.array([[1.0]])) == [[11]]
    assert calls == [device.name]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:1], "has 1 rows, for a block of 2"),
        (lambda x: x.sum(), "has no rows"),
        (lambda x: None, "A NoneType is not an array"),
        (lambda x: (x, x), "It is a tuple"),
        (lambda x: x[:, 0], r"does not match outputType. .* shape \(2,\)"),
        ("numpy:absent", "func is 'numpy:absent', which this worker cannot import"),
        ("numpy:pi", "name a function"),
    ],
)
def test_unusable_functions_and_results_are_refused(device, function, message):
    with pytest.raises(InputError, match=message):
        run(mapping(function), device, pa.array([[1.0], [2.0]]))


def ragged_batches():
    """Of 1 to 2 MiB, the largest first."""
    lengths = np.random.default_rng(0).integers(0, 64, 8000)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    whole = to_arrow(Ragged(np.ones(offsets[-1]), offsets))
    for batch in repeat(whole):
        yield from (batch, batch[3000:], batch[1000:])


def test_a_steady_stream_allocates_no_device_or_pinned_memory(gpu, standin):
    import cupy

    pool = cupy.get_default_memory_pool()
    before = pool.used_bytes()
    results = mapping(lambda x: x).apply(islice(ragged_batches(), 60), gpu)
    assert sum(1 for _ in islice(results, 30)) == 30  # goes once round the ring of pinned buffers
    warm = standin.counts.copy()
    assert warm["allocations"] == 2  # values and offsets
    assert pool.used_bytes() > before
    assert sum(1 for _ in results) == 30
    for kind in ("allocations", "pinned_allocations"):
        assert standin.counts[kind] == warm[kind]
    assert pool.used_bytes() == before


def test_a_failed_task_releases_its_buffer(gpu):
    import cupy

    before = cupy.get_default_memory_pool().used_bytes()
    with pytest.raises(InputError) as failure:  # whose traceback keeps the frames alive
        run(mapping(lambda x: None), gpu, pa.array([[1.0] * 1000]))
    assert "not an array" in str(failure.value)
    assert cupy.get_default_memory_pool().used_bytes() == before


def test_a_steady_stream_allocates_no_host_memory_for_values():
    batches = ragged_batches()
    with Buffer() as buffer:
        buffer.fill(next(batches))
        tracemalloc.start()
        try:
            for batch in islice(batches, 20):
                buffer.fill(batch)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert buffer.allocations == 2
        assert peak < buffer.nbytes / 10  # the rows' lengths and offsets
