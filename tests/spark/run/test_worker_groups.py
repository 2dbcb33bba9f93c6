"""How many workers a fit takes, how they stop, and what they keep private."""

import json
import os
import socket
import threading
import time
from functools import partial
from pathlib import Path

import pyspark
import pytest
from pyspark import SparkFiles

from sparkml_gpu import InputError
from sparkml_gpu.spark.run import classic_groups, fitting
from sparkml_gpu.spark.run.group_tasks import Task, alone, terms
from sparkml_gpu.spark.run.worker_groups import run_group
from sparkml_gpu.spark.session import classic, encryption, shipping
from tests.cluster import rig
from tests.support.frames import bridge_of


def _size(batches, member):
    list(batches)
    yield bytes([member.group.size])


def test_a_cluster_that_cannot_grow_is_waited_for_briefly_and_once(spark, monkeypatch, recwarn):
    monkeypatch.setattr(classic, "is_local", lambda _: False)
    monkeypatch.setattr(classic, "count_dynamic_slots", lambda _: 1000)
    monkeypatch.setattr(classic, "estimated_bytes", lambda _: 16 << 20)  # for four workers
    monkeypatch.setattr(classic_groups, "_LULL_SECONDS", 2)
    monkeypatch.setattr(classic_groups, "_shortfalls", {})
    fit = partial(run_group, spark, bridge_of(spark.range(0, 8, 1, 4)), _size, None, 1, "cpu")
    with rig.configured(spark, gatherTimeout=10**6):
        assert 1 <= len(fit()) <= 3
        assert "of 4 workers started, and the cluster has stopped" in str(
            recwarn.pop(UserWarning).message
        )
        recwarn.clear()
        assert fit() == [b"\x03"] * 3
    assert not [each for each in recwarn if each.category is UserWarning]


def test_a_group_keeps_to_its_ports_and_a_lone_worker_needs_none(spark):
    fit = partial(run_group, spark, bridge_of(spark.range(0, 8, 1, 2)), _size)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with rig.configured(spark, ports=f"{port}-{port}"):
            assert fit(1, 1, "cpu") == [b"\x01"]
            with pytest.raises(InputError, match=f"No port from {port} to {port} is free"):
                fit(2, 1, "cpu")
    # Now the driver has it, and the workers find none.
    with rig.configured(spark, ports=f"{port}-{port}"), pytest.raises(InputError, match="No port"):
        fit(2, 1, "cpu")
    for text in ("7100", "9-8", "0-5", "1-65536"):
        with rig.configured(spark, ports=text), pytest.raises(InputError, match="must be a range"):
            fit(2, 1, "cpu")


def _endless(folder, batches, member):
    list(batches)
    watchers = [each for each in threading.enumerate() if each.name.endswith("(watch)")]
    Path(folder, f"{os.getpid()}.{len(watchers)}").touch()
    time.sleep(600)
    yield b""


@pytest.mark.parametrize("has_line_to_driver", [True, False])
def test_a_cancelled_lone_worker_stops(spark, tmp_path, has_line_to_driver):
    rows, work = spark.range(0, 1, 1, 1), partial(_endless, tmp_path)
    fit = partial(run_group, spark, bridge_of(rows), work, 1, 1, "cpu")
    if not has_line_to_driver:  # as under Spark Connect
        fit = Task(work, terms(spark, 1)).on(bridge_of(rows).spread(1, False), alone).collect
    with rig.cancellable(spark, fit) as (future, cancel):
        rig.eventually(lambda: list(tmp_path.iterdir()), 60)
        cancel()
        assert "cancel" in str(future.exception(30)).lower()
    (worker,) = tmp_path.iterdir()
    rig.eventually(lambda: not rig.command_of(worker.stem))
    # Spark itself kills most such workers, so see that this one watched its executor and driver.
    assert worker.suffix == (".2" if has_line_to_driver else ".1")


def _turn_on(monkeypatch, spark, name):
    """Spark takes these settings only at its start."""
    real = type(spark.conf).get
    monkeypatch.setattr(
        type(spark.conf),
        "get",
        lambda self, key, *rest: "true" if key == name else real(self, key, *rest),
    )


def _noting_train(folder, *arguments):
    member, real = arguments[-1], fitting.Worker

    def worker(*given, **named):
        lines = [type(each).__name__ for each in member.group._peers.values()]
        facts = [lines, member.terms.nccl, named["scratch"].encrypted]
        Path(folder, str(member.group.rank)).write_text(json.dumps(facts))
        return real(*given, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "Worker", worker)
        yield from rig._TRAIN(*arguments)


@pytest.mark.parametrize(
    ("setting", "facts"),
    [
        ("spark.network.crypto.enabled", [["SSLSocket"], False, False]),
        ("spark.io.encryption.enabled", [["socket"], True, True]),
    ],
)
def test_a_fit_follows_sparks_encryption(spark, monkeypatch, tmp_path, setting, facts):
    _turn_on(monkeypatch, spark, setting)
    monkeypatch.setattr(fitting, "work", partial(_noting_train, tmp_path))
    assert rig.estimator(numWorkers=2).fit(rig.rows(spark)).fingerprint == rig.expected()
    assert [json.loads(each.read_text()) for each in tmp_path.iterdir()] == [facts] * 2


@pytest.mark.parametrize(
    "name", ["spark.authenticate.enableSaslEncryption", "spark.ssl.rpc.enabled"]
)
def test_each_kind_of_rpc_encryption_counts(spark, monkeypatch, name):
    assert not encryption.encrypts_network(spark)
    _turn_on(monkeypatch, spark, name)
    assert encryption.encrypts_network(spark)


def test_shipped_files_follow_io_encryption(spark, monkeypatch):
    _turn_on(monkeypatch, spark, "spark.io.encryption.enabled")
    read = shipping.ship(spark, b"private items")
    assert read() == b"private items"
    files = list(Path(SparkFiles.getRootDirectory()).glob("sparkml_gpu-*"))
    assert files
    assert not any(b"private" in each.read_bytes() for each in files)


def _largest_batch(batches, member):
    yield str(max(batch.nbytes for batch in batches)).encode()


@pytest.mark.skipif(not pyspark.__version__.startswith("3."), reason="Spark 4 bounds the bytes")
@pytest.mark.parametrize("width", [27_000, 0])
def test_a_fit_reads_wide_rows_in_batches_of_bounded_bytes(spark, width):
    wide = spark.range(0, 1400, 1, 1).selectExpr("array_repeat(1d, 27000) x")
    [most] = run_group(spark, bridge_of(wide, width), _largest_batch, 1, 1, "cpu")
    assert int(most) < 270 << 20
