import ctypes
import importlib.util
import logging
import os
import sys
from collections import Counter
from contextlib import closing, nullcontext
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite(
    *(f"tests.spark.{name}" for name in ("every_stage", "saving", "group_estimator"))
)

ROOT = Path(__file__).parent.parent
STANDIN = str(ROOT / "tests" / "standin")
# No query of a test runs long enough to repay the optimising compiler, or a parallel collector.
FRUGAL_JVM = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC -Xms1g"

# The stand-in compiles inside the first example, so no deadline; the same examples every run.
settings.register_profile(
    "quick",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


@pytest.fixture(params=range(3), ids=["plain", "avx2", "avx512"])
def instructions(request):
    """A processor that lacks a set runs the widest that it has."""
    from sparkml_gpu.devices.cpu.native import core

    core.limit_instructions(request.param)
    yield
    core.limit_instructions(2)


def _has_real_gpu():
    """Asks the driver, because a process can import only one of the two `cupy` packages."""
    if os.environ.get("SPARKML_GPU_STANDIN") == "1" or not importlib.util.find_spec("cupy"):
        return False
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


GPU = "cuda" if _has_real_gpu() else "standin"


def pytest_addoption(parser):
    parser.addoption("--gpu-only", action="store_true", help="run only GPU tests without Spark")
    parser.addoption("--cpu-only", action="store_true", help="run only CPU tests without Spark")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def on_gpu(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        return GPU in (params.get("gpu"), params.get("device")) and "spark" not in item.fixturenames

    if config.getoption("--gpu-only"):
        items[:] = filter(on_gpu, items)
    if config.getoption("--cpu-only"):
        elsewhere = {"spark", "gpu", "standin"}
        items[:] = (i for i in items if elsewhere.isdisjoint(i.fixturenames) and not on_gpu(i))
    for item in items:
        if "spark" in item.fixturenames:  # one process has the session; the other tests the core
            item.add_marker(pytest.mark.xdist_group("spark"))


class _FailuresAtOnce:
    """A deadline may end the run before pytest lists them."""

    def __init__(self, config):
        self._plugins = config.pluginmanager

    def pytest_runtest_logreport(self, report):
        if report.failed and (terminal := self._plugins.get_plugin("terminalreporter")):
            terminal.write(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n", flush=True)


def pytest_configure(config):
    os.environ.setdefault("SPARKML_GPU_CUBIN_DIR", str(ROOT / "build" / "cubins"))
    if config.getoption("--gpu-only"):
        config.pluginmanager.register(_FailuresAtOnce(config))
    # Not through PYTHONPATH: programs that the tests start must see the real CuPy.
    if GPU == "standin":
        sys.path.insert(0, STANDIN)


def pytest_unconfigure():
    if GPU == "standin":
        sys.path.remove(STANDIN)
        for name in [name for name in sys.modules if name.partition(".")[0] == "cupy"]:
            del sys.modules[name]


def _gpu_visible():
    return importlib.import_module("cupy.standin").plugged_in() if GPU != "cuda" else nullcontext()


def _open_device(kind):
    from sparkml_gpu.devices.selection import select_device

    requested, visible = ("cpu", nullcontext()) if kind == "cpu" else ("cuda", _gpu_visible())
    with visible, closing(select_device(requested, trial=None)[0]) as opened:
        yield opened


@pytest.fixture(params=["cpu", GPU])
def device(request):
    """The CPU, then the GPU or its stand-in."""
    yield from _open_device(request.param)


@pytest.fixture(params=[GPU])
def gpu(request):
    """The GPU or its stand-in. While it is open, `device="auto"` and `"cuda"` find it too."""
    yield from _open_device(request.param)


@pytest.fixture
def standin():
    """The stand-in's `launches`, `counts` and `GpuFault`. Skips the test on a real GPU."""
    if GPU == "cuda":
        pytest.skip("needs the stand-in")
    return importlib.import_module("cupy.standin")


@pytest.fixture
def _task_log(tmp_path_factory):
    log = tmp_path_factory.mktemp("launches") / "kernels.txt"
    log.touch()
    return log


@pytest.fixture
def spark_gpu(spark, _task_log):
    """The session, with a GPU or its stand-in visible to the driver and to every task."""
    if GPU == "cuda":
        yield spark
        return
    from cupy.standin import SPARK_PROPERTY

    spark.sparkContext.setLocalProperty(SPARK_PROPERTY, str(_task_log))
    with _gpu_visible():
        yield spark
    spark.sparkContext.setLocalProperty(SPARK_PROPERTY, None)


@pytest.fixture
def task_launches(request, _task_log):
    """A function that counts, by name, the kernels launched inside tasks of `spark_gpu`."""

    def count():
        request.getfixturevalue("standin")  # only the stand-in keeps the log
        return Counter(_task_log.read_text().splitlines())

    return count


@pytest.fixture
def trees_score_in_python(monkeypatch):
    """As large ones do."""
    monkeypatch.setattr("sparkml_gpu.spark.stages.trees.jvm_scoring._MAX_STEPS", -1)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One local session for all tests, with three slots."""
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ["PYTHONPATH"] = str(ROOT)
    logging.getLogger("py4j").setLevel(logging.WARNING)
    session = (
        SparkSession.builder.master("local[3]")
        .config("spark.driver.memory", "2g")
        .config("spark.driver.extraJavaOptions", FRUGAL_JVM)
        .config("spark.executorEnv.PYTHONPATH", STANDIN if GPU == "standin" else str(ROOT))
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "4")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("ERROR")
    yield session
    session.stop()
