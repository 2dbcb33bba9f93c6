"""Lets the tasks of a local master ask the driver's Python, as `DriverMargins.java` does.

PySpark's own callback server would answer every user of the host, since it asks for no secret.
"""

import functools
import secrets
import socket
import struct
import threading
from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession

from sparkml_gpu.collective.wire import LoopbackListener
from sparkml_gpu.errors import InputError

Answer = Callable[[str], bytes]

_SECRET_BYTES, _KEY_BYTES = 32, 16  # a greeting has both; the key names the JVM's object
_LENGTH = struct.Struct(">i")  # before a message; negative for that of an `InputError`
_ASK = b"?"  # after the greeting; otherwise, the JVM has no more use for it

_served: dict[bytes, Callable[[], Answer]] = {}
_starting = threading.Lock()


def serve(spark: SparkSession, make_answer: Callable[[], Answer], made: Any) -> None:
    """Each task of that JVM object gets an answerer of its own, for as long as the object lives."""
    with _starting:
        port, secret = _line()
    key = secrets.token_bytes(_KEY_BYTES)
    context: Any = spark.sparkContext
    made.setLine(context._jsc.sc(), LoopbackListener.HOST, port, secret + key)
    _served[key] = make_answer


@functools.cache
def _line() -> tuple[int, bytes]:
    secret = secrets.token_bytes(_SECRET_BYTES)
    return LoopbackListener(secret, _converse).port, secret


def _converse(connection: socket.socket) -> None:
    connection.settimeout(None)
    with connection, connection.makefile("rb") as heard:
        key = heard.read(_KEY_BYTES)
        if heard.read(1) != _ASK:
            _served.pop(key, None)
            return
        answer = _served[key]()
        while head := heard.read(_LENGTH.size):
            question = heard.read(*_LENGTH.unpack(head)).decode()
            try:
                sign, reply = 1, answer(question)
            except InputError as error:
                sign, reply = -1, str(error).encode()
            connection.sendall(_LENGTH.pack(sign * len(reply)) + reply)
        del answer  # closes its file, for which the task waits until we hang up
