"""Connections that prove a secret, and short JSON messages over them. They may use TLS."""

import contextlib
import errno
import hmac
import json
import os
import secrets
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from sparkml_gpu.collective.credentials import Credentials
from sparkml_gpu.errors import InputError

Address = tuple[str, int]

ANY_PORT = range(1)

_NONCE_BYTES = 32
_HANDSHAKE_SECONDS = 20.0
_RETRY_SECONDS = 0.05
_MOST_UNPROVEN = 256  # past it the oldest is dropped, so strangers cannot use up our files
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
_HUNG_UP = getattr(select, "POLLRDHUP", select.POLLHUP)  # the first is Linux's


class Listener:
    """Calls `serve(connection)`, in a thread of its own, for each caller that proves the secret.

    `serve` owns the connection. Any other caller gets a random nonce or TLS's refusal, and no more.
    """

    def __init__(
        self,
        host: str,
        credentials: Credentials,
        serve: Callable[[socket.socket], None],
        ports: range = ANY_PORT,
    ) -> None:
        self._tls = credentials.tls(is_listener=True)
        self._socket = _listening(host, ports)
        self.port: int = self._socket.getsockname()[1]
        self._secret, self._serve = credentials.secret, serve
        self._unproven: dict[socket.socket, None] = {}  # oldest first
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closed.set()
        hang_up(self._socket)
        self._thread.join(1)
        for connection in list(self._unproven):
            hang_up(connection)

    def _accept(self) -> None:
        while not self._is_closed.is_set():
            try:
                connection, _ = self._socket.accept()
            except OSError:  # closed, or out of files for now
                self._is_closed.wait(_RETRY_SECONDS)
                continue
            try:
                connection = _wrapped(connection, self._tls, is_listener=True)
                self._unproven[connection] = None
                for oldest in list(self._unproven)[:-_MOST_UNPROVEN]:
                    hang_up(oldest)
                threading.Thread(target=self._admit, args=(connection,), daemon=True).start()
            except (OSError, RuntimeError):  # the caller has left, or there is no thread for it
                self._unproven.pop(connection, None)
                connection.close()

    def _admit(self, connection: socket.socket) -> None:
        try:
            try:
                reply = self._require_proof(connection)
            finally:
                del self._unproven[connection]
            connection.sendall(reply)
            self._serve(connection)
        except OSError:
            connection.close()

    def _require_proof(self, connection: socket.socket) -> bytes:
        """Returns our own."""
        proof, expected = _proofs(
            connection, self._secret, b"listener", b"caller", _HANDSHAKE_SECONDS
        )
        _require(connection, expected, _HANDSHAKE_SECONDS)
        return proof


class LoopbackListener(Listener):
    """Nobody can listen in, so callers give the secret itself: a JVM is slow to load HMAC."""

    HOST = "127.0.0.1"

    def __init__(self, secret: bytes, serve: Callable[[socket.socket], None]) -> None:
        super().__init__(self.HOST, Credentials(secret), serve)

    def _require_proof(self, connection: socket.socket) -> bytes:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _require(connection, self._secret, _HANDSHAKE_SECONDS)
        return b""


def call(address: Address, credentials: Credentials, seconds: float) -> socket.socket:
    tls = credentials.tls(is_listener=False)
    connection = socket.create_connection(address, seconds)
    try:
        connection = _wrapped(connection, tls, is_listener=False)
        proof, expected = _proofs(connection, credentials.secret, b"caller", b"listener", seconds)
        connection.sendall(proof)
        _require(connection, expected, seconds)
    except OSError:
        connection.close()
        raise
    return connection


def send_json(connection: socket.socket, message: Any) -> None:
    data = json.dumps(message).encode()
    connection.sendall(len(data).to_bytes(4, "little") + data)


def receive_json(connection: socket.socket, seconds: float | None) -> Any:
    size = int.from_bytes(_receive(connection, 4, seconds), "little")
    return json.loads(_receive(connection, size, seconds))


def hang_up(connection: socket.socket) -> None:
    """Closes a socket, and wakes any thread that waits on it."""
    with contextlib.suppress(OSError):
        # Not `SSLSocket.shutdown`, after which another thread would send in the clear.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
    connection.close()


def keep_alive(connection: socket.socket) -> None:
    """A host that vanishes then counts as hanging up."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


@contextlib.contextmanager
def watching(handle: int, on_hang_up: Callable[[], None], grace: float) -> Iterator[None]:
    """Calls `on_hang_up`, in a thread, if the block outlasts the socket's peer by `grace`."""
    poll, ended, (woken, wake) = select.poll(), threading.Event(), os.pipe()
    poll.register(handle, _HUNG_UP)
    poll.register(woken, select.POLLIN)

    def watch() -> None:
        poll.poll()
        if not ended.wait(grace):
            on_hang_up()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        os.write(wake, b".")
        watcher.join()
        os.close(wake)
        os.close(woken)


def _listening(host: str, ports: range) -> socket.socket:
    for port in ports:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        try:
            return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES) or ports == ANY_PORT:
                raise
    raise InputError(
        f"No port from {ports[0]} to {ports[-1]} is free on {socket.gethostname()}. Give "
        "spark.sparkml_gpu.ports one for each worker on a host, and one for the driver."
    )


def _wrapped(
    connection: socket.socket, tls: ssl.SSLContext | None, is_listener: bool
) -> socket.socket:
    if tls is None:
        return connection
    return tls.wrap_socket(connection, server_side=is_listener, do_handshake_on_connect=False)


def _proofs(
    connection: socket.socket, secret: bytes, own_role: bytes, their_role: bytes, seconds: float
) -> tuple[bytes, bytes]:
    """Ours and theirs. Each side signs both nonces and its role, against replay and reflection."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if isinstance(connection, ssl.SSLSocket):
        connection.settimeout(seconds)
        connection.do_handshake()
    own = secrets.token_bytes(_NONCE_BYTES)
    connection.sendall(own)
    theirs = _receive(connection, _NONCE_BYTES, seconds)
    return (
        hmac.digest(secret, own_role + own + theirs, "sha256"),
        hmac.digest(secret, their_role + theirs + own, "sha256"),
    )


def _require(connection: socket.socket, proof: bytes, seconds: float) -> None:
    with contextlib.suppress(ConnectionResetError):  # which is how a listener refuses
        if hmac.compare_digest(_receive(connection, len(proof), seconds), proof):
            return
    raise ConnectionRefusedError("the other side did not prove this fit's secret")


def _receive(connection: socket.socket, size: int, seconds: float | None) -> bytes:
    deadline = None if seconds is None else time.monotonic() + seconds
    data = b""
    while len(data) < size:
        connection.settimeout(None if deadline is None else max(deadline - time.monotonic(), 1e-3))
        part = connection.recv(size - len(data))
        if not part:
            raise ConnectionResetError("the other side hung up")
        data += part
    return data
