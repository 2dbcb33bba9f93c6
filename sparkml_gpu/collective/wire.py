"""Connections that prove a secret, and short JSON messages over them. Nothing is encrypted."""

import contextlib
import hmac
import json
import secrets
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

Address = tuple[str, int]

_NONCE_BYTES = _PROOF_BYTES = 32
_HANDSHAKE_SECONDS = 20.0


class Listener:
    """Calls `serve(connection)`, in a thread of its own, for each caller that proves the secret.

    `serve` owns the connection.
    """

    def __init__(self, host: str, secret: bytes, serve: Callable[[socket.socket], None]) -> None:
        family, *_, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        self._socket = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        self.port: int = self._socket.getsockname()[1]
        self._secret, self._serve = secret, serve
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self) -> None:
        hang_up(self._socket)
        self._thread.join(1)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # closed
            while True:
                connection, _ = self._socket.accept()
                threading.Thread(target=self._admit, args=(connection,), daemon=True).start()

    def _admit(self, connection: socket.socket) -> None:
        try:
            _shake_hands(connection, self._secret, b"listener", b"caller", _HANDSHAKE_SECONDS)
            self._serve(connection)
        except OSError:
            connection.close()


def call(address: Address, secret: bytes, seconds: float) -> socket.socket:
    connection = socket.create_connection(address, seconds)
    try:
        _shake_hands(connection, secret, b"caller", b"listener", seconds)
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
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


def _shake_hands(
    connection: socket.socket, secret: bytes, own_role: bytes, their_role: bytes, seconds: float
) -> None:
    """Each side signs both nonces and its role, so a proof cannot be replayed or reflected."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    own = secrets.token_bytes(_NONCE_BYTES)
    connection.sendall(own)
    theirs = _receive(connection, _NONCE_BYTES, seconds)
    connection.sendall(hmac.digest(secret, own_role + own + theirs, "sha256"))
    expected = hmac.digest(secret, their_role + theirs + own, "sha256")
    if not hmac.compare_digest(_receive(connection, _PROOF_BYTES, seconds), expected):
        raise ConnectionRefusedError("the other side does not hold this fit's secret")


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
