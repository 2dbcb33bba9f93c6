"""Where the workers of one attempt meet, and where their progress goes."""

import contextlib
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

from sparkml_gpu.collective import failures, wire
from sparkml_gpu.collective.group import Alone, Group
from sparkml_gpu.collective.mesh import Mesh
from sparkml_gpu.errors import WorkerGroupError

Report = Callable[[str], None]


@dataclass(frozen=True)
class Invitation:
    """What a worker needs in order to join."""

    address: wire.Address
    size: int
    gather_seconds: float  # from the first worker's arrival to the last one's
    peer_seconds: float
    secret: bytes = field(repr=False)


class Coordinator:
    """Runs on the driver, for one attempt. Each rank may be claimed once."""

    def __init__(
        self,
        size: int,
        on_progress: Report,
        *,
        host: str,
        bind_host: str,
        gather_seconds: float,
        peer_seconds: float,
        on_failure: Callable[[Exception], None] = lambda error: None,
    ) -> None:
        self._on_progress, self._on_failure = on_progress, on_failure
        self._changed = threading.Condition()
        self._members: dict[int, tuple[socket.socket, wire.Address]] = {}
        self._deadline: float | None = None
        self._abandoned = False
        self._gone: dict[int, str] = {}  # ranks that hung up before they were done, and why
        self._serving = 0
        secret = secrets.token_bytes(32)
        self._listener = wire.Listener(bind_host, secret, self._serve)
        address = (host, self._listener.port)
        self.invitation = Invitation(address, size, gather_seconds, peer_seconds, secret)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()
            # Workers that ended well have hung up already; let their last reports through.
            self._changed.wait_for(lambda: self._serving == 0, 1)
            for connection, _address in self._members.values():
                wire.hang_up(connection)

    def _serve(self, connection: socket.socket) -> None:
        with self._changed:
            self._serving += 1
        try:
            with connection:
                rank, host, port = wire.receive_json(connection, self.invitation.gather_seconds)
                answer = self._gather(rank, connection, (host, port))
                wire.send_json(connection, answer)
                if "taken" not in answer:
                    self._follow(rank, connection)
        finally:
            with self._changed:
                self._serving -= 1
                self._changed.notify_all()

    def _follow(self, rank: int, connection: socket.socket) -> None:
        try:
            while news := wire.receive_json(connection, None):
                if "progress" in news:
                    self._on_progress(news["progress"])
                elif "crash" in news:
                    self._gone[rank] = f"Worker {rank} failed with {news['crash']}."
                else:
                    self._on_failure(failures.decode(news["failure"]))
        except OSError:  # the worker or `__exit__` hung up
            self._gone.setdefault(rank, f"Worker {rank} or its executor died.")

    def _gather(
        self, rank: int, connection: socket.socket, address: wire.Address
    ) -> dict[str, object]:
        size = self.invitation.size
        with self._changed:
            if rank in self._members:
                return {"taken": self._gone.get(rank)}
            if not self._abandoned:
                self._members[rank] = (connection, address)
                self._deadline = self._deadline or time.monotonic() + self.invitation.gather_seconds
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: self._abandoned or len(self._members) == size,
                    self._deadline - time.monotonic(),
                )
            if len(self._members) < size:
                self._abandoned = True
                return {"arrived": len(self._members)}
            return {"addresses": [self._members[member][1] for member in range(size)]}


@contextlib.contextmanager
def join(invitation: Invitation, rank: int) -> Iterator[tuple[Group, Report]]:
    """This worker's group, and a way to report progress to the driver."""
    with contextlib.ExitStack() as stack:
        with _joining(invitation, rank):
            driver = wire.call(invitation.address, invitation.secret, invitation.gather_seconds)
        stack.enter_context(driver)

        def tell(**news: str) -> None:
            with contextlib.suppress(OSError):  # news is not worth failing a fit for
                wire.send_json(driver, news)

        try:
            with _joining(invitation, rank):
                group = _meet(invitation, rank, driver, stack)
            yield group, lambda text: tell(progress=text)
        except failures.FAILURES as error:
            tell(failure=failures.encode(error))
            raise
        except Exception as error:  # Spark will run the task again, and forget this
            tell(crash=repr(error))
            raise
        tell()  # that this worker is done


@contextlib.contextmanager
def _joining(invitation: Invitation, rank: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkerGroupError(
            f"Worker {rank} could not join through the driver at {invitation.address[0]} "
            f"({error!r}). Executors must reach spark.driver.host over TCP."
        ) from error


def _meet(
    invitation: Invitation, rank: int, driver: socket.socket, stack: contextlib.ExitStack
) -> Group:
    if invitation.size == 1:
        wire.send_json(driver, [rank, "", 0])
        _await_addresses(invitation, rank, driver)
        return Alone()
    # The address by which this worker reached the driver is one that its peers can reach.
    host = driver.getsockname()[0]
    mesh = Mesh(rank, invitation.size, host, invitation.secret, invitation.peer_seconds)
    stack.callback(mesh.close)
    wire.send_json(driver, [rank, *mesh.address])
    mesh.connect(_await_addresses(invitation, rank, driver), invitation.gather_seconds)
    return mesh


def _await_addresses(
    invitation: Invitation, rank: int, driver: socket.socket
) -> list[wire.Address]:
    answer = wire.receive_json(driver, 2 * invitation.gather_seconds)
    if why_gone := answer.get("taken"):
        raise failures.WorkerDiedError(why_gone)
    if "taken" in answer:
        raise failures.RankTakenError(
            f"Worker {rank} was started again while its group was running."
        )
    if "arrived" in answer:
        raise failures.GatherError(
            f"Only {answer['arrived']} of {invitation.size} workers started within "
            f"{invitation.gather_seconds:g} s (spark.sparkml_gpu.gatherTimeout).",
            answer["arrived"],
        )
    return [(host, port) for host, port in answer["addresses"]]
