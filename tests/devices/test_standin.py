"""Each check of the stand-in fires on a faulty kernel or launcher."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sparkml_gpu.devices.cuda.kernels import Kernel

FAULTY = str(Path(__file__).parent / "kernels" / "faulty.cu")
DIRT = 0x7F7F7F7F
i32, i64 = np.int32, np.int64

pytestmark = pytest.mark.usefixtures("standin")


@pytest.fixture
def run(gpu):
    return lambda name, *args, **settings: gpu.launch(Kernel(FAULTY, name), *args, **settings)


@pytest.fixture
def fault(standin):
    return lambda message: pytest.raises(standin.GpuFault, match=message)


def test_global_memory_ends_where_the_argument_does(gpu, run, fault):
    values, out = gpu.to_device(np.arange(8, dtype=i32)), gpu.zeros(2, i32)
    with fault(r"read of 4 bytes out of bounds, at byte 16 of the 16 of argument 0.*faulty.cu:7"):
        run("copy_at", 1, 1, values[:4], i64(4), out, i64(0))
    with fault("write of 4 bytes out of bounds, at byte -4 of the 8 of argument 2"):
        run("copy_at", 1, 1, values, i64(0), out, i64(-1))
    with fault("read through a null pointer"):
        run("copy_at", 1, 1, None, i64(0), out, i64(0))
    run("copy_at", 1, 1, values, i64(7), out, i64(1))
    assert gpu.to_host(out).tolist() == [0, 7]


def test_shared_memory_has_bounds(gpu, run, fault):
    run("write_dynamic_shared", 1, 1, i32(3), shared_bytes=16)
    with fault("at byte 16 of the 16 of dynamic shared memory"):
        run("write_dynamic_shared", 1, 1, i32(4), shared_bytes=16)
    with fault("array index out of bounds at .*faulty.cu:17"):
        run("write_static_shared", 1, 1, i32(8), gpu.empty(1, i32))


def test_fresh_memory_is_dirty_in_every_block(gpu, run):
    assert gpu.to_host(gpu.empty(3, i32)).tolist() == [DIRT] * 3
    out = gpu.zeros(6, i32)
    run("read_fresh_shared", 3, 1, out, shared_bytes=4)
    assert gpu.to_host(out).tolist() == [DIRT] * 6


def test_vectors_must_be_aligned_and_of_the_right_element(gpu, run, fault):
    values = gpu.zeros(4, i64)
    with fault("misaligned address"):
        run("read_pair", 1, 1, values[1:], values)
    with fault("argument 0 must be int64 array, not float64 array"):
        run("read_pair", 1, 1, values.view(np.float64), values)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("barrier_in_branch", "only 16 of 32 threads reach line 31"),
        ("two_barriers", "threads wait at lines 3[68] and 3[68]"),
        ("shuffle_against_barrier", "deadlock: .* 0xffffffff .* line 42"),
        ("mask_without_caller", "leaves out its caller"),
    ],
)
def test_threads_that_cannot_meet(run, fault, kernel, message):
    with fault(message):
        run(kernel, 1, 32)


def test_races_give_wrong_results(gpu, run):
    out, count = gpu.zeros(64, i32), gpu.zeros(1, i32)
    run("missing_barrier", 1, 64, out)
    run("missing_atomic", 1, 256, count)
    assert set(gpu.to_host(out).tolist()) == {1, DIRT}
    assert 0 < gpu.to_host(count)[0] < 256


@pytest.mark.parametrize(("grid", "block"), [(101, 1), (1, 101)])
def test_the_order_of_blocks_and_threads_varies_but_repeats(gpu, run, standin, grid, block):
    def order():
        out = gpu.empty(101, i32)
        run("record_order", grid, block, gpu.zeros(1, i32), out)
        return gpu.to_host(out).tolist()

    first, second = order(), order()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(101))
    with standin.plugged_in():
        assert order() == first


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        ((2**16, 1, 0, 0), "signed overflow"),
        ((1, 0, 0, 0), "division by zero"),
        ((1, 1, 32, 0), "shift"),
        ((1, 1, 0, 1e10), "float too large"),
    ],
)
def test_undefined_arithmetic(gpu, run, fault, numbers, message):
    with fault(message):
        run("arithmetic", 1, 1, *map(i32, numbers[:3]), np.float64(numbers[3]), gpu.empty(1, i32))


def test_arguments_must_match_the_signature(gpu, run, fault):
    array, zero = gpu.zeros(2, i32), i64(0)
    for args, message in [
        ((array, zero, array), "takes 4 arguments, not 3"),
        ((array.view(np.uint32), zero, array, zero), "0 must be int32 array, not uint32 array"),
        ((array, i32(0), array, zero), "1 must be int64, not int32"),
        ((array, array, array, zero), "1 must be int64, not int32 array"),
        ((array, None, array, zero), "1 must be int64, not NoneType"),
        ((i32(0), zero, array, zero), "0 must be int32 array, not int32"),
    ]:
        with fault(message):
            run("copy_at", 1, 1, *args)


def test_launch_limits(gpu, run, fault):
    count = gpu.zeros(1, i32)
    for grid, block, message in [
        ((1, 65536), 1, "grid .* outside the limits"),
        (1, 1025, "block .* outside the limits"),
        (1, (32, 16), "more than 256 threads"),
    ]:
        with fault(message):
            run("missing_atomic", grid, block, count)
    run("write_dynamic_shared", 1, 512, i32(0), shared_bytes=4)
    with fault("more than 512 threads"):
        run("write_dynamic_shared", 1, 513, i32(0), shared_bytes=4)
    with fault("static shared memory exceed 48 KiB"):
        run("too_much_static_shared", 1, 1, i32(0), gpu.empty(1, np.uint8))


def test_shared_memory_past_48_kib_needs_opting_in(gpu, run, fault):
    import cupy

    from sparkml_gpu.devices.cuda.kernels import read_source

    name, static_bytes = "write_dynamic_shared", 1024
    kernel = cupy.RawModule(code=read_source(FAULTY), name_expressions=[name]).get_function(name)
    with fault("exceed the kernel's limit of 48128"):
        kernel((1,), (1,), (i32(0),), shared_mem=48 * 1024)
    with fault("cannot give"):
        kernel.max_dynamic_shared_size_bytes = gpu.max_shared_bytes
    run(name, 1, 1, i32(0), shared_bytes=gpu.max_shared_bytes - static_bytes)


def test_copies_need_pinned_memory_that_is_left_alone(gpu, fault):
    import cupy

    target, pageable = gpu.empty(8, np.uint8), np.zeros(8, np.uint8)
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(16), np.uint8)
    with fault("must read from pinned memory"):
        target.data.copy_from_host_async(pageable.ctypes.data, 8)
    with fault("runs off"):
        target.data.copy_from_host_async(pinned.ctypes.data, 9)
    target.data.copy_from_host_async(pinned.ctypes.data, 8)
    pinned[0] += 1
    with fault("overwritten before its copy"):
        gpu.synchronize()


def test_host_and_device_arrays_do_not_mix(gpu):
    import cupy

    array, host = gpu.zeros(3, i64), np.zeros(3, i64)
    for mistake in (
        lambda: np.asarray(array),
        lambda: array + host,
        lambda: host + array,
        lambda: cupy.sort(host),
        lambda: array.__setitem__(..., host),
        lambda: host.__setitem__(..., array),
        lambda: range(array[0]),
    ):
        with pytest.raises(TypeError):
            mistake()


def test_views_share_memory_and_results_stay_on_the_device(gpu, standin):
    import cupy

    array = gpu.zeros(6, i64)
    array.reshape(2, 3)[1].fill(2)
    array[:1].view(np.uint8)[0] = 5
    array += 1
    total = (cupy.sort(array) * 2).sum()
    assert standin.counts["synchronizations"] == 0
    assert int(total) == 34
    assert standin.counts["synchronizations"] == 1
    assert gpu.to_host(array).tolist() == [6, 1, 1, 3, 3, 3]


def test_a_script_runs_on_the_standin_only_when_told_to(standin):
    script = """
from sparkml_gpu.devices.selection import select_device
print(select_device("auto", lambda device: 0)[0].name)
"""
    path = os.pathsep.join([str(Path(standin.__file__).parents[1]), str(Path(FAULTY).parents[3])])
    for switch, expected in [("1", "cuda\n"), ("", "cpu\n")]:
        settings = {**os.environ, "PYTHONPATH": path, standin.ENVIRONMENT_SWITCH: switch}
        printed = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
        assert printed == expected
