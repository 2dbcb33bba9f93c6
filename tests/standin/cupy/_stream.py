"""The one stream. Work is done at once, but counts as pending until the host waits for it."""

import itertools
import threading
import time
import zlib
from collections import deque

from cupy import standin

_clock = itertools.count()
_pending_copies = deque()  # (tick, pinned bytes, their checksum)
_waited_until = -1
_lock = threading.Lock()
_thread = threading.local()


def unfinished():
    """This thread's collectives, each a function that finishes it if the peers are there."""
    return _thread.__dict__.setdefault("unfinished", deque())


def note_copy(pinned):
    with _lock:
        _pending_copies.append((next(_clock), pinned, zlib.crc32(pinned)))


def wait(until=None):
    """The host waits for the work queued before a tick, or for all of it."""
    global _waited_until
    if not Stream().done:
        raise standin.GpuFault("this wait for a collective has no time limit")
    standin.counts["synchronizations"] += 1
    with _lock:
        _waited_until = max(_waited_until, next(_clock) if until is None else until)
        intact = True
        while _pending_copies and _pending_copies[0][0] < _waited_until:
            _, pinned, checksum = _pending_copies.popleft()
            intact &= zlib.crc32(pinned) == checksum
    if not intact:
        raise standin.GpuFault("a pinned buffer was overwritten before its copy was waited for")


class Stream:
    ptr = 0

    @property
    def done(self):
        while unfinished() and unfinished()[0]():
            unfinished().popleft()
        return not unfinished()

    def synchronize(self):
        wait()


def get_current_stream():
    return Stream()


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._timed = not disable_timing
        self._tick = -1
        self._seconds = None

    def record(self):
        self._tick = next(_clock)
        self._seconds = time.perf_counter() if self._timed else None

    def synchronize(self):
        wait(self._tick)

    @property
    def done(self):
        return self._tick <= _waited_until


def get_elapsed_time(start_event, end_event):
    if not all(event.done and event._seconds is not None for event in (start_event, end_event)):
        raise standin.GpuFault("both events must be timed, recorded and waited for")
    return (end_event._seconds - start_event._seconds) * 1000
