"""CudaDevice, and correct kernels, on a GPU or its stand-in."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from sparkml_gpu.devices.cuda.kernels import c_type
from sparkml_gpu.errors import DeviceError

NUMBERS = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.floating_dtypes()
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0)


@given(values=arrays.arrays(NUMBERS, SHAPES))
def test_any_array_goes_there_and_back(device, values):
    values.flags.writeable = False
    for view in (values, values.T, values[..., ::2] if values.ndim else values):
        sent = device.to_device(view)
        assert sent.flags.c_contiguous
        assert sent.shape == view.shape
        assert sent.dtype.name == view.dtype.name
        np.testing.assert_array_equal(device.to_host(sent), view)


def test_uploads_of_all_sizes_survive_reuse_of_the_buffers_and_the_source(gpu):
    from sparkml_gpu.devices.cuda.staging import BUFFER_BYTES, BUFFER_COUNT

    ring = BUFFER_BYTES * BUFFER_COUNT
    sizes = [1, BUFFER_BYTES - 256, BUFFER_BYTES, 0, 255, BUFFER_BYTES + 1, ring + 3, 7]
    noise = np.frombuffer(np.random.default_rng(0).bytes(max(sizes) + len(sizes)), np.uint8)
    sent = []
    for start, size in enumerate(sizes):
        source = noise[start : start + size].copy()
        sent.append(gpu.to_device(source))
        source[:] = 0
    for start, size in enumerate(sizes):
        assert np.array_equal(gpu.to_host(sent[start]), noise[start : start + size])


def test_tiny_uploads_share_a_buffer_and_never_wait(gpu, standin):
    sent = [gpu.to_device(np.array([number])) for number in range(2000)]
    assert standin.counts["pinned_allocations"] == 1
    assert standin.counts["synchronizations"] == 0
    assert [gpu.to_host(array)[0] for array in sent] == list(range(2000))
    assert standin.counts["synchronizations"] == 2000


def test_close_empties_the_pools(gpu):
    import cupy

    pool = cupy.get_default_memory_pool()
    gpu.close()
    before = pool.total_bytes()
    gpu.to_device(np.ones(1 << 21))
    assert pool.total_bytes() > before
    gpu.close()
    assert pool.total_bytes() <= before
    assert cupy.get_default_pinned_memory_pool().n_free_blocks() == 0


def test_float32_subnormals_survive_both_conversions(gpu, sound):
    narrow = np.array([1e-45, -1e-40, 1.1754942e-38, 1.5, np.inf], np.float32)
    wide, back = gpu.empty(5, np.float64), gpu.empty(5, np.float32)
    gpu.launch(sound("convert<float,double>"), 1, 5, gpu.to_device(narrow), wide)
    gpu.launch(sound("convert<double, float>"), 1, 5, wide, back)
    assert gpu.to_host(wide).tolist() == narrow.tolist()
    assert gpu.to_host(back).tobytes() == narrow.tobytes()


def test_a_product_is_rounded_before_it_is_added(gpu, sound):
    out = gpu.empty(1, np.float64)
    a, b = np.float64(1 + 2**-30), np.float64(1 - 2**-30)
    gpu.launch(sound("multiply_add"), 1, 1, a, b, np.float64(-1), out)
    assert gpu.to_host(out)[0] == 0  # fused, it would be -2**-60


@pytest.mark.parametrize(("dtype", "bin_count"), [(np.uint8, 5), (np.uint16, 8000)])
def test_histogram_in_shared_memory_below_and_above_48_kib(gpu, sound, dtype, bin_count):
    rng = np.random.default_rng(1)
    bins, weights = rng.integers(bin_count, size=5000, dtype=dtype), rng.integers(-9, 9, 5000) << 40
    expected, sums = np.zeros(bin_count, np.int64), gpu.zeros(bin_count, np.int64)
    np.add.at(expected, bins, weights)
    args = gpu.to_device(bins), gpu.to_device(weights), np.int64(5000), np.int32(bin_count), sums
    kernel = sound(f"histogram<{c_type(dtype)}>")
    gpu.launch(kernel, gpu.multiprocessors, 256, *args, shared_bytes=8 * bin_count)
    np.testing.assert_array_equal(gpu.to_host(sums), expected)
    with pytest.raises(DeviceError, match="dynamic shared memory"):
        gpu.launch(kernel, 1, 256, *args, shared_bytes=gpu.max_shared_bytes + 1)


def test_block_sums_from_several_host_threads(gpu, sound):
    values = np.random.default_rng(2).integers(-(2**50), 2**50, 3 * 1024)
    sent = gpu.to_device(values)

    def block_sums(block):
        sums = gpu.empty(values.size // block, np.int64)
        gpu.launch(sound("block_sums"), sums.size, block, sent, sums)
        return gpu.to_host(sums).tolist()

    blocks = [32, 96, 256, 1024]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(block_sums, blocks))
    assert found == [values.reshape(-1, block).sum(axis=1).tolist() for block in blocks]


def test_every_thread_of_a_three_dimensional_launch_runs_once(gpu, sound):
    visits = gpu.zeros(24 * 30, np.int32)
    gpu.launch(sound("coordinates"), (2, np.int64(3), 4), (5, 3, 2), visits)
    gpu.launch(sound("coordinates"), (2, 0), 32, visits)
    assert gpu.to_host(visits).tolist() == [1] * 720


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float64])
def test_shuffles(gpu, sound, dtype):
    values = np.random.default_rng(3).uniform(-1, 1, 64) * 200.0 ** np.dtype(dtype).itemsize
    values, out = values.astype(dtype), gpu.empty((64, 5), dtype)
    gpu.launch(sound(f"warp_operations<{c_type(dtype)}>"), 1, 64, gpu.to_device(values), out)
    sources = [
        [i // 32 * 32 + 3, i // 8 * 8 + 3, i - 2 * (i % 32 >= 2), i + 3 * (i % 16 < 13), i ^ 5]
        for i in range(64)
    ]
    np.testing.assert_array_equal(gpu.to_host(out), values[sources])


@pytest.mark.parametrize("values", [[0] * 64, [2] * 64, [0] * 32 + [0, 1, 2, 1, 0] * 6 + [7, 7]])
def test_votes(gpu, sound, values):
    out = gpu.empty((64, 8), np.uint32)
    gpu.launch(sound("votes"), 1, 64, gpu.to_device(np.array(values, np.int32)), out)
    for thread, found in enumerate(gpu.to_host(out).tolist()):
        warp = values[thread // 32 * 32 :][:32]
        ballot = sum(bool(value) << lane for lane, value in enumerate(warp))
        equal = sum((value == values[thread]) << lane for lane, value in enumerate(warp))
        assert found[:3] == [np.count_nonzero(values), any(values), all(values)]
        assert found[3:] == [ballot, any(warp), all(warp), equal, ballot & 0x55555555 << thread % 2]


def test_bits_and_atomics(gpu, sound):
    values = [0, 1, 12, 2**30, *np.random.default_rng(4).integers(2**20, size=60).tolist()]
    bits, extremes = gpu.empty((64, 3), np.int32), gpu.to_device(np.array([9, 9, 0, 0], np.int32))
    sent = gpu.to_device(np.array(values, np.int32))
    gpu.launch(sound("bits_and_atomics"), 1, 64, sent, bits, extremes)
    expected = [[v.bit_count(), (v & -v).bit_length(), 32 - v.bit_length()] for v in values]
    assert gpu.to_host(bits).tolist() == expected
    either, parity = np.bitwise_or.reduce(values), np.bitwise_xor.reduce(values)
    assert gpu.to_host(extremes).tolist() == [0, 2**30, either, parity]


def test_a_slice_of_integers_serves_as_vectors(gpu, sound):
    pairs = gpu.to_device(np.arange(8).reshape(4, 2))
    gpu.launch(sound("swap_pairs"), 1, 2, pairs[1:3])
    assert gpu.to_host(pairs).tolist() == [[0, 1], [3, 2], [5, 4], [6, 7]]


def test_none_is_a_null_pointer(gpu, sound):
    out, given = gpu.empty(2, np.float32), gpu.to_device(np.array([7], np.float32))
    gpu.launch(sound("fill_or_default"), 1, 1, None, np.float32(1.5), np.True_, out[:1])
    gpu.launch(sound("fill_or_default"), 1, 1, given, np.float32(1.5), np.False_, out[1:])
    assert gpu.to_host(out).tolist() == [-1.5, 7]


def test_launch_refuses_what_cupy_would_get_wrong(gpu, sound):
    kernel, visits = sound("coordinates"), gpu.zeros(8, np.int32)
    for arg in (3, 1.5, True, np.zeros(1, np.int32)):
        with pytest.raises(TypeError, match="Argument 0 of coordinates"):
            gpu.launch(kernel, 1, 1, arg)
    with pytest.raises(ValueError, match="not C-contiguous"):
        gpu.launch(kernel, 1, 1, visits[::2])
    for grid, block in [(-1, 1), (1, 0), ((1, 1, 1, 1), 1)]:
        with pytest.raises(ValueError, match="one to three sizes"):
            gpu.launch(kernel, grid, block, visits)
    with pytest.raises(LookupError, match="// kernel: histogram<u32>"):
        gpu.launch(sound("histogram<u32>"), 1, 1)


def test_profile_times_only_the_kernels_inside_it(gpu, sound):
    visits, pairs = gpu.zeros(64, np.int32), gpu.zeros(2, np.int64)
    with gpu.profile() as seconds:
        gpu.launch(sound("coordinates"), 1, 64, visits)
        gpu.launch(sound("coordinates"), 1, 64, visits)
    gpu.launch(sound("swap_pairs"), 1, 1, pairs)
    assert list(seconds) == ["coordinates"]
    assert seconds["coordinates"] > 0
