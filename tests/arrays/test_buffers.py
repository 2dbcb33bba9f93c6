import gc
import weakref

import numpy as np
import pyarrow as pa
import pytest

from sparkml_gpu import DeviceError, InputError
from sparkml_gpu.arrays import Buffer, to_arrow


@pytest.fixture(params=["host", "pinned", "cuda"])
def memory(request, gpu):
    return request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


def lists(rows, dtype):
    return pa.array(rows, pa.list_(pa.from_numpy_dtype(dtype)))


def test_a_refill_shows_exactly_the_new_rows(memory, dtype):
    steps = [
        ([[1, 2, 3], [4], []], True),
        ([[7, 8, 9], [5], []], False),
        ([[1, 2, 3, 4], [5, 6], [7], [8]], True),
        ([[9]], False),
        ([], False),
        ([[1, 2], [3, 4, 5, 6], [7, 8]], False),
    ]
    with Buffer(memory, dtype) as buffer:
        for rows, grows in steps:
            before = buffer.allocations
            assert buffer.fill(lists(rows, dtype)) is buffer
            assert to_arrow(buffer.rows).equals(lists(rows, dtype))
            assert (buffer.allocations > before) == grows


def test_a_flat_row_is_overwritten_in_place(memory, dtype):
    with Buffer(memory) as buffer:
        for step, length in enumerate([3, 3, 5, 2, 0]):
            values = np.arange(length, dtype=dtype) + 10 * step
            assert to_arrow(buffer.fill(values).rows).to_pylist() == values.tolist()
        earlier = buffer.fill(np.zeros(4, dtype)).rows
        buffer.fill(np.arange(8, dtype=dtype)[::2])
        assert to_arrow(earlier).to_pylist() == [0, 2, 4, 6]
        assert buffer.allocations == 2


def test_slow_growth_seldom_allocates():
    with Buffer() as buffer:
        for length in range(1000, 2000):
            buffer.resize((length, 2), np.int32)
        assert buffer.allocations == 3


def test_the_other_float_type_is_refused_before_any_write(memory, dtype):
    other = np.dtype("f4" if dtype == "f8" else "f8")
    with Buffer(memory, dtype) as buffer:
        buffer.fill(lists([[1], [2, 3]], dtype))
        with pytest.raises(InputError, match=f"holds {dtype}, and the rows are {other}"):
            buffer.fill(lists([[4, 5], [6]], other))
        assert to_arrow(buffer.rows).to_pylist() == [[1], [2, 3]]


def test_release_frees_host_memory_without_the_collector():
    buffer = Buffer().fill(np.zeros(100))
    store = weakref.ref(buffer.rows.base)
    gc.disable()
    try:
        assert store() is not None
        buffer.release()
        assert store() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("memory", ["pinned", "cuda"])
def test_release_empties_the_pools(gpu, memory):
    import cupy

    pool = cupy.get_default_memory_pool()
    gpu.close()
    before = pool.total_bytes()
    buffer = Buffer(memory).fill(np.zeros(1 << 20))
    assert buffer.nbytes == 8 << 20
    buffer.release()
    assert (buffer.nbytes, pool.total_bytes()) == (0, before)
    assert cupy.get_default_pinned_memory_pool().n_free_blocks() == 0


def test_a_released_buffer_refuses_use_and_ignores_a_second_release(memory):
    with Buffer(memory) as buffer:
        buffer.fill(np.zeros(1))
    buffer.release()
    for use in (lambda: buffer.rows, lambda: buffer.fill(np.zeros(1))):
        with pytest.raises(InputError, match="was released"):
            use()


def test_gpu_memory_needs_a_gpu(standin):
    with pytest.raises(DeviceError, match="no GPU"):
        Buffer("pinned")
