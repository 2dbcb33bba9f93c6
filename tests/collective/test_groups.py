import errno
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import numpy as np
import pytest

from sparkml_gpu import InputError, WorkerGroupError
from sparkml_gpu.collective import coordinator as coordinating
from sparkml_gpu.collective import failures, wire
from sparkml_gpu.collective.coordinator import join
from sparkml_gpu.collective.credentials import Credentials, new_credentials
from sparkml_gpu.collective.failures import GatherError, RankTakenError, WorkerDiedError
from sparkml_gpu.collective.mesh import Mesh
from sparkml_gpu.training.worker import Worker
from tests.support.groups import coordinator, run_workers

either_way = pytest.mark.parametrize("encrypted", [False, True])


@either_way
@pytest.mark.parametrize("size", [1, 2, 3, 4, 7])
def test_operations_agree_with_numpy(size, encrypted):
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

    for rank, (total, share, parts) in enumerate(run_workers(size, work, encrypted=encrypted)):
        np.testing.assert_array_equal(total, sums.sum(axis=0))
        np.testing.assert_array_equal(share, total[:, :, bounds[rank] : bounds[rank + 1]])
        assert parts == [bytes([peer]) * rank for peer in range(size)]


@pytest.mark.parametrize("size", [2, 3, 7])
def test_floats_on_a_device_sum_to_the_same_bits_on_every_worker(size, device):
    rng = np.random.default_rng(size)
    values = rng.standard_normal((size, 40, 3)) * 10.0 ** rng.integers(-9, 9, (size, 40, 3))
    values[:2, 0, 0] = np.nan, -np.nan  # whose sum may keep the bits of either

    def work(group):
        return device.to_host(Worker(device, group).summed(device.to_device(values[group.rank])))

    totals = run_workers(size, work)
    assert len({total.tobytes() for total in totals}) == 1
    np.testing.assert_allclose(totals[0], values.sum(axis=0), rtol=1e-9)


@either_way
def test_large_messages_cross_without_deadlock(encrypted):
    def work(group):
        return group.allreduce(np.full(3_000_000, group.rank + 1))

    totals = run_workers(3, work, encrypted=encrypted)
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


@either_way
def test_a_lost_peer_is_noticed_at_once(encrypted):
    with pytest.raises(WorkerGroupError, match="Worker 0 lost worker 1"):
        run_workers(2, lambda group: group.rank or group.allreduce(np.ones(1)), encrypted=encrypted)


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


def test_a_lull_ends_the_wait_for_more_workers():
    with (
        coordinator(3, gather_seconds=10**6, lull_seconds=0.2) as meeting,
        pytest.raises(GatherError, match=r"Only 1 of 3 .* stopped growing") as raised,
        join(meeting.invitation, 1),
    ):
        pass
    assert raised.value.workers == 1


def _join_and_leave(invitation):
    with join(invitation, 0):
        pass


def test_a_copy_of_a_task_waits_while_the_first_one_lives_and_progress_arrives():
    reports = []
    with ThreadPoolExecutor(1) as pool, coordinator(1, reports.append) as meeting:
        with join(meeting.invitation, 0) as (_, report):
            copy = pool.submit(_join_and_leave, meeting.invitation)
            report("halfway")
            time.sleep(0.3)
        time.sleep(0.3)
        assert not copy.done()
    assert type(copy.exception()) is RankTakenError
    assert reports == ["halfway"]


def test_a_copy_fails_once_the_first_task_has():
    with ThreadPoolExecutor(1) as pool, coordinator(1) as meeting:
        with suppress(ZeroDivisionError), join(meeting.invitation, 0):
            copy = pool.submit(_join_and_leave, meeting.invitation)
            raise ZeroDivisionError
        with pytest.raises(WorkerDiedError, match="Worker 0 failed with ZeroDivisionError"):
            copy.result(20)


def test_a_retry_of_a_task_whose_result_was_lost_does_not_wait_for_ever(monkeypatch):
    monkeypatch.setattr(coordinating, "_COPY_SECONDS", 0.1)
    with coordinator(1) as meeting:
        _join_and_leave(meeting.invitation)
        with pytest.raises(RankTakenError):
            _join_and_leave(meeting.invitation)


@either_way
def test_a_worker_is_stopped_when_its_driver_goes_and_not_before(monkeypatch, encrypted):
    monkeypatch.setattr(coordinating, "_ORPHAN_SECONDS", 0.01)
    stopped = threading.Event()
    with ExitStack() as worker:
        with coordinator(1, encrypted=encrypted) as meeting:
            worker.enter_context(join(meeting.invitation, 0, stopped.set))
            assert not stopped.wait(0.3)
        assert stopped.wait(20)


def test_a_caller_without_the_secret_takes_no_place_and_nothing_is_left():
    threads = threading.active_count()
    with coordinator(1) as meeting:
        stranger = replace(meeting.invitation, size=2, credentials=Credentials(b"guess"))
        with pytest.raises(WorkerGroupError, match="secret"), join(stranger, 0):
            pass
        with join(meeting.invitation, 0) as (_, report):
            assert report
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
            with join(meeting.invitation, 0) as (_, report):
                assert report
        assert lines[-1].recv(1) == b""


def test_silent_strangers_on_the_loopback_are_not_kept_either(monkeypatch):
    monkeypatch.setattr(wire, "_MOST_UNPROVEN", 4)

    def serve(connection):
        with connection:
            connection.sendall(b"!")

    listener = wire.LoopbackListener(b"secret", serve)
    with ExitStack() as stack:
        stack.callback(listener.close)
        address = listener.HOST, listener.port
        lines = [stack.enter_context(socket.create_connection(address, 5)) for _ in range(10)]
        lines[-2].sendall(b"secreT")
        lines[-1].sendall(b"secret")
        assert [lines[at].recv(1) for at in (0, -2, -1)] == [b"", b"", b"!"]


@pytest.mark.parametrize(
    ("kind", "method", "error"),
    [
        (socket.socket, "accept", OSError(errno.EMFILE, "Too many open files")),
        (threading.Thread, "start", RuntimeError("can't start new thread")),
    ],
    ids=["files", "threads"],
)
def test_a_listener_outlasts_a_shortage(monkeypatch, kind, method, error):
    def serve(connection):
        with connection:
            connection.sendall(b"!")

    def reply():
        with socket.create_connection((listener.HOST, listener.port), 5) as line:
            line.sendall(b"secret")
            with suppress(ConnectionResetError):
                return line.recv(1)

    def fail(_):
        has_failed.set()
        raise error

    has_failed = threading.Event()
    with closing(wire.LoopbackListener(b"secret", serve)) as listener:
        assert reply() == b"!"
        with monkeypatch.context() as patch:
            patch.setattr(kind, method, fail)
            with socket.create_connection((listener.HOST, listener.port), 5):
                assert has_failed.wait(5)
        assert reply() == b"!"
    assert not listener._thread.is_alive()


def test_a_lone_worker_does_without_a_driver_that_it_cannot_reach():
    with coordinator(1) as meeting:
        pass
    with join(meeting.invitation, 0) as (group, report):
        assert (group.size, report) == (1, None)


def test_a_group_that_does_not_gather_tells_of_a_worker_that_was_shut_out():
    with coordinator(2) as meeting:
        pass
    with pytest.raises(WorkerGroupError) as shut_out, join(meeting.invitation, 1):
        pass
    errors = GatherError("Only 1 came.", 1), shut_out.value
    cause = failures.root_cause(failures.decode(failures.encode(each)) for each in errors)
    assert cause.workers == 1
    assert str(cause).startswith("Only 1 came. Worker 1 could not join through the driver")


def test_a_stranger_takes_no_peers_place():
    meshes = [Mesh(rank, 2, "127.0.0.1", Credentials(b"secret"), 5) for rank in range(2)]
    addresses = [mesh.address for mesh in meshes]
    with closing(meshes[0]), closing(meshes[1]):
        with pytest.raises(ConnectionRefusedError, match="secret"):
            wire.call(addresses[0], Credentials(b"guess"), 5)
        for mesh in reversed(meshes):
            mesh.connect(addresses, 5)
        meshes[1].exchange({0: b"hello"}, [])
        assert bytes(meshes[0].exchange({}, [1])[1]) == b"hello"


def _relay(listener, address, seen):
    """Passes one connection on to `address`, and keeps what went by."""

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                seen.append(data)
                target.sendall(data)
        wire.hang_up(target)

    with listener.accept()[0] as near, socket.create_connection(address) as far:
        back = threading.Thread(target=pump, args=(far, near))
        back.start()
        pump(near, far)
        back.join()


@either_way
def test_what_is_on_the_wire(encrypted):
    credentials, seen, words = new_credentials(encrypted), [], b"a private category"
    meshes = [Mesh(rank, 2, "127.0.0.1", credentials, 20) for rank in range(2)]

    def work(mesh):
        with closing(mesh):
            mesh.connect([between.getsockname(), mesh.address], 20)
            return [bytes(each) for each in mesh.all_gather(words)]

    with socket.create_server(("127.0.0.1", 0)) as between, ThreadPoolExecutor(3) as pool:
        pool.submit(_relay, between, meshes[0].address, seen)
        assert list(pool.map(work, meshes)) == [[words] * 2] * 2
    assert b"".join(seen).count(words) == (0 if encrypted else 2)


def test_tls_takes_only_this_attempts_certificate():
    with coordinator(1, encrypted=True) as meeting:
        address, ours = meeting.invitation.address, meeting.invitation.credentials
        with pytest.raises(OSError, match="certificate verify failed"):
            wire.call(address, new_credentials(True), 5)
        with pytest.raises(OSError, match=r"hung up|reset|secret"):
            wire.call(address, Credentials(ours.secret), 5)  # without TLS
        _join_and_leave(meeting.invitation)


def test_only_encryption_needs_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography", None)
    assert run_workers(2, lambda group: group.size) == [2, 2]
    with pytest.raises(InputError, match="needs the package cryptography"):
        coordinator(2, encrypted=True)
