"""Clusters on loopback, rows to fit on them, and faults that strike in the middle of a fit."""

import errno
import logging
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_gpu.classification import BoostedTreesClassifier
from sparkml_gpu.spark.run import fitting
from sparkml_gpu.spark.session import classic
from tests.connect.server import ROOT, connect_server, connect_session
from tests.support.tables import Table, train

N_ROWS = 3000
_TRAIN = fitting.work


@contextmanager
def cluster(kind, master, folder, settings=None):
    """A session of either kind, whose executors are processes of their own."""
    settings = {
        "spark.sql.shuffle.partitions": 4,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": folder / "warehouse",
        "spark.locality.wait": 0,
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # starts sooner
        **(settings or {}),
    }
    if kind == "connect":
        settings["spark.connect.progress.reportInterval"] = "500ms"
        with connect_server(folder, master, settings) as url, connect_session(url) as session:
            yield session
        return
    import pyspark

    environment = {
        "SPARK_HOME": str(Path(pyspark.__file__).parent),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": str(ROOT),
    }
    logging.getLogger("py4j").setLevel(logging.WARNING)
    assert pyspark.SparkContext._active_spark_context is None, "run these with -m cluster"
    builder = SparkSession.builder.master(master).config(
        map={k: str(v) for k, v in settings.items()}
    )
    with mock.patch.dict(os.environ, environment), builder.getOrCreate() as session:
        session.sparkContext.setLogLevel("OFF")
        try:
            yield session
        finally:  # the JVM lives on, and would hand its first settings to the next session
            for key in settings:
                session.sparkContext._jvm.System.clearProperty(key)


def await_slots(session, count):
    if is_classic(session):
        eventually(lambda: classic.count_slots(session) >= count, 120)
    else:
        partitions = session.range(1000).select(F.spark_partition_id()).distinct
        eventually(lambda: partitions().count() >= count, 120)


def is_classic(session):
    return classic.is_classic(session.range(1))


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.2)


@contextmanager
def configured(session, **settings):
    for name, value in settings.items():
        session.conf.set(f"spark.sparkml_gpu.{name}", str(value))
    try:
        yield
    finally:
        for name in settings:
            session.conf.unset(f"spark.sparkml_gpu.{name}")


def with_features(ids):
    a, b = F.col("id") * 37 % 101, F.col("id") * 11 % 17
    label = ((a + 5 * b + F.col("id") % 7) > 90).cast("double")
    return ids.select(
        "id", F.array(a, b).cast("array<double>").alias("features"), label.alias("label")
    )


def rows(session, partitions=4):
    return with_features(session.range(0, N_ROWS, 1, partitions))


def estimator(**params):
    return BoostedTreesClassifier(**{"maxIter": 6, "subsamplingRate": 0.8, **params})


@cache
def expected(ids=range(N_ROWS), max_iter=6):
    """The fingerprint of one worker without Spark."""
    ids = np.array(ids)
    a, b = ids * 37 % 101, ids * 11 % 17
    table = Table(np.column_stack([a, b]) * 1.0, (a + 5 * b + ids % 7 > 90) * 1.0, classify=True)
    return train(table, max_iter=max_iter, subsampling_rate=0.8).fingerprint


@contextmanager
def sabotage(folder, fault, *, rank=1, times=1, at_exchange=60):
    """One worker calls `fault` in the middle of training. Yields a function that lists victims."""
    wrapped = partial(_train_with_fault, folder, fault, rank, times, at_exchange)
    with mock.patch.object(fitting, "work", wrapped):
        yield lambda: [int(path.suffix[1:]) for path in sorted(folder.glob("victim*"))]


def _train_with_fault(folder, fault, rank, times, at_exchange, *arguments):
    group, strikes = arguments[-1].group, len(list(folder.glob("victim*")))
    if group.rank == rank and strikes < times:
        exchange, calls = group.exchange, iter(range(sys.maxsize))

        def faulty(*messages):
            if next(calls) == at_exchange:
                (folder / f"victim{strikes}.{os.getpid()}").touch()
                fault()
            return exchange(*messages)

        group.exchange = faulty
    return _TRAIN(*arguments)


def kill_worker():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def freeze_worker():
    os.kill(os.getpid(), signal.SIGSTOP)


def kill_executor():
    executor = _parent(os.getppid())  # between us is PySpark's daemon
    assert "CoarseGrainedExecutorBackend" in command_of(executor)
    os.kill(executor, signal.SIGKILL)
    time.sleep(60)


def _parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def command_of(pid):
    """Empty once the process has ended."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text()
    return ""


def descendants():
    parents = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parents[int(path.name)] = _parent(path.name)
    found = [os.getpid()]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


def left_over():
    """Our threads in this process, and the ports on which it and the Python workers listen."""
    ours = ("(_watch)", "(_accept)", "(_admit)")
    found = {thread.name for thread in threading.enumerate() if thread.name.endswith(ours)}
    table = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = {f"socket:[{row[9]}]" for row in table if row[3] == "0A"}
    for pid in [os.getpid(), *descendants()]:
        with suppress(OSError):
            if pid == os.getpid() or "pyspark.daemon" in command_of(_parent(pid)):
                found |= listening & set(map(os.readlink, _open_files(pid)))
    return found


def _open_files(pid):
    return [path for path in list(Path(f"/proc/{pid}/fd").iterdir()) if path.exists()]


@contextmanager
def cancellable(session, action):
    """Runs `action` in a thread. Yields its future, and the way in which a user cancels it."""
    tag = f"test-{time.monotonic_ns()}"
    if is_classic(session):
        context = session.sparkContext
        mark, cancel = partial(context.setJobGroup, tag, ""), partial(context.cancelJobGroup, tag)
    else:
        mark, cancel = partial(session.addTag, tag), partial(session.interruptTag, tag)
    with ThreadPoolExecutor(1, initializer=mark) as pool:
        future = pool.submit(action)
        try:
            yield future, cancel
        finally:
            cancel()


@contextmanager
def slots_taken(session, count, folder):
    """Another job holds `count` slots meanwhile."""

    def hold(batches):
        (folder / f"holder{os.getpid()}").touch()
        while not (folder / "release").exists():
            time.sleep(0.1)
        yield from batches

    job = session.range(0, count, 1, count).mapInArrow(hold, "id long")
    with cancellable(session, job.collect) as (future, _):
        eventually(lambda: len(list(folder.glob("holder*"))) == count, 120)
        try:
            yield
        finally:
            (folder / "release").touch()
            future.result(60)
