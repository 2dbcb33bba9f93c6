"""Lets the tasks of a local master ask the driver's Python, as `DriverMargins.java` does.

PySpark's own callback server would answer every user of the host, since it asks for no secret.
"""

import functools
import secrets
import socket
import socketserver
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pyspark.sql import SparkSession

from sparkml_gpu.errors import InputError

Answer = Callable[[str], bytes]

_HOST = "127.0.0.1"  # as Py4J's
_SECRET_BYTES = 32
_GREETING_SECONDS = 60
_LENGTH = struct.Struct(">i")  # before a message; negative for that of an `InputError`
_ASK = b"?"  # after the secret; otherwise, the JVM has no more use for it

_served: dict[bytes, Callable[[], Answer]] = {}
_starting = threading.Lock()


def serve(spark: SparkSession, make_answer: Callable[[], Answer], made: Any) -> None:
    """Each task of that JVM object gets an answerer of its own, for as long as the object lives."""
    with _starting:
        port = _port()
    secret = secrets.token_bytes(_SECRET_BYTES)
    context: Any = spark.sparkContext
    made.setLine(context._jsc.sc(), _HOST, port, secret)
    _served[secret] = make_answer


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


class _Line(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    timeout = _GREETING_SECONDS

    def handle(self) -> None:
        with suppress(ConnectionError, TimeoutError):
            secret = self.rfile.read(_SECRET_BYTES)
            if secret not in _served:
                return
            if self.rfile.read(1) == _ASK:
                self.connection.settimeout(None)
                self._converse(_served[secret]())
            else:
                del _served[secret]

    def _converse(self, answer: Answer) -> None:
        while head := self.rfile.read(_LENGTH.size):
            question = self.rfile.read(*_LENGTH.unpack(head)).decode()
            try:
                sign, reply = 1, answer(question)
            except InputError as error:
                sign, reply = -1, str(error).encode()
            self.wfile.write(_LENGTH.pack(sign * len(reply)) + reply)


@functools.cache
def _port() -> int:
    server = _Server((_HOST, 0), _Line)
    threading.Thread(target=server.serve_forever, name="sparkml_gpu-callbacks", daemon=True).start()
    return server.server_address[1]
