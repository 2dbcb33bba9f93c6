import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import numpy as np
import pytest

from sparkml_gpu import WorkerGroupError
from sparkml_gpu.collective import wire
from sparkml_gpu.collective.coordinator import join
from sparkml_gpu.collective.failures import RankTakenError
from sparkml_gpu.collective.mesh import Mesh
from tests.groups import coordinator, run_workers


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7])
def test_operations_agree_with_numpy(size):
    rng = np.random.default_rng(size)
    sums = rng.integers(-(2**50), 2**50, (size, 3, 2, 150, 2)) * (
        rng.random((size, 3, 2, 150, 2)) < 0.2
    )
    bounds = [0, *np.sort(rng.choice([0, 1, 64, 70, 150], size - 1)), 150]

    def work(group):
        own = sums[group.rank]
        return (
            group.allreduce(own),
            group.reduce_scatter(own, bounds),
            [
                bytes(part)
                for part in group.all_to_all([bytes([group.rank]) * i for i in range(size)])
            ],
        )

    for rank, (total, share, parts) in enumerate(run_workers(size, work)):
        np.testing.assert_array_equal(total, sums.sum(axis=0))
        np.testing.assert_array_equal(share, total[:, :, bounds[rank] : bounds[rank + 1]])
        assert parts == [bytes([peer]) * rank for peer in range(size)]


def test_large_messages_cross_without_deadlock():
    totals = run_workers(3, lambda group: group.allreduce(np.full(3_000_000, group.rank + 1)))
    assert all((total == 6).all() for total in totals)


def test_only_non_empty_cells_travel():
    def work(group):
        sent, exchange = [], group.exchange
        group.exchange = lambda out, sources: sent.extend(out.values()) or exchange(out, sources)
        sums = np.zeros((1, 12_800, 2), np.int64)
        sums[0, ::1280] = 1
        group.reduce_scatter(sums, [0, 6400, 12_800])
        return sum(message.nbytes for message in sent)

    assert run_workers(2, work) == [6400 // 8 + 5 * 16] * 2


def test_a_worker_that_owns_every_cell_hears_few_of_its_peers():
    def work(group):
        heard, exchange = [], group.exchange
        group.exchange = lambda out, sources: heard.extend(sources) or exchange(out, sources)
        return group.reduce_scatter(np.ones((1, 5, 2), np.int64), [0, *[5] * 8]), len(heard)

    (total, n_messages), *_ = run_workers(8, work)
    assert (total.tolist(), n_messages) == ([[[8, 8]] * 5], 3)


def test_a_lost_peer_is_noticed_at_once():
    with pytest.raises(WorkerGroupError, match="Worker 0 lost worker 1"):
        run_workers(2, lambda group: group.rank or group.allreduce(np.ones(1)))


def test_a_silent_peer_is_given_up_on():
    def work(group):
        return time.sleep(1) if group.rank else group.allreduce(np.ones(1))

    with pytest.raises(WorkerGroupError, match=r"heard nothing from worker 1 for 0\.2 s"):
        run_workers(2, work, peer_seconds=0.2)


def test_a_group_that_does_not_gather_says_how_many_came():
    with (
        coordinator(3, gather_seconds=0.5) as meeting,
        pytest.raises(WorkerGroupError, match="Only 1 of 3 workers"),
        join(meeting.invitation, 1),
    ):
        pass


def test_a_retried_task_cannot_join_and_progress_arrives():
    reports = []
    with coordinator(1, reports.append) as meeting, join(meeting.invitation, 0) as (_, report):
        with pytest.raises(RankTakenError), join(meeting.invitation, 0):
            pass
        report("halfway")
    assert reports == ["halfway"]


def test_a_caller_without_the_secret_takes_no_place_and_nothing_is_left():
    threads = threading.active_count()
    with coordinator(1) as meeting:
        stranger = replace(meeting.invitation, secret=b"guess")
        with pytest.raises(WorkerGroupError, match="secret"), join(stranger, 0):
            pass
        with join(meeting.invitation, 0) as (group, _):
            assert group.size == 1
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(meeting.invitation.address, 1)
    for thread in threading.enumerate()[threads:]:
        thread.join(2)
    assert threading.active_count() <= threads


@pytest.mark.parametrize("words", [b"GET / HTTP/1.1\r\n\r\n" * 9, bytes(64), b"\xff" * 64])
def test_a_stranger_hears_only_a_nonce(words):
    with coordinator(1) as meeting, socket.create_connection(meeting.invitation.address) as line:
        heard = line.recv(4096)
        line.sendall(words)
        with suppress(ConnectionResetError):
            heard += line.recv(4096)
        assert len(heard) == 32


def test_silent_strangers_delay_no_worker_and_are_not_kept(monkeypatch):
    monkeypatch.setattr(wire, "_MOST_UNPROVEN", 4)
    with ExitStack() as stack:
        with coordinator(1, gather_seconds=5) as meeting:
            lines = []
            for _ in range(10):
                line = stack.enter_context(socket.create_connection(meeting.invitation.address, 5))
                line.recv(32)
                lines.append(line)
            assert lines[0].recv(1) == b""
            with join(meeting.invitation, 0) as (group, _):
                assert group.size == 1
        assert lines[-1].recv(1) == b""


def test_a_stranger_takes_no_peers_place():
    meshes = [Mesh(rank, 2, "127.0.0.1", b"secret", 5) for rank in range(2)]
    addresses = [mesh.address for mesh in meshes]
    with closing(meshes[0]), closing(meshes[1]):
        with pytest.raises(ConnectionRefusedError, match="secret"):
            wire.call(addresses[0], b"guess", 5)
        for mesh in reversed(meshes):
            mesh.connect(addresses, 5)
        meshes[1].exchange({0: b"hello"}, [])
        assert bytes(meshes[0].exchange({}, [1])[1]) == b"hello"
