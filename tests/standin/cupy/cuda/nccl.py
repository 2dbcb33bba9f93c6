"""NCCL between threads or processes of one host, through files in a folder that the id names."""

import itertools
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from cupy import _memory, _stream, standin
from cupy.cuda.device import Device

available = True
NCCL_INT64, NCCL_SUM = 4, 0

_ID_BYTES = 128
_thread = threading.local()


class NcclError(RuntimeError):
    pass


def get_unique_id():
    return tempfile.mkdtemp(prefix="nccl").encode().ljust(_ID_BYTES, b"\0")


def groupStart():
    _thread.calls = []


def groupEnd():
    for call in _thread.__dict__.pop("calls"):
        call()


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        if not isinstance(commId, bytes) or len(commId) != _ID_BYTES:
            raise TypeError("commId must come from get_unique_id")
        self._folder, self._size, self._rank = Path(commId.rstrip(b"\0").decode()), ndev, rank
        self._gpu, self._steps = Device().id, itertools.count()
        self._post("gpu", np.array([self._gpu]))
        while (gpus := self._gathered("gpu")) is None:
            time.sleep(0.001)
        if len(np.unique(gpus)) < ndev:
            raise NcclError("NCCL_ERROR_INVALID_USAGE: duplicate GPU detected")

    def reduce(self, sendbuf, recvbuf, count, datatype, op, root, stream):
        if (datatype, op) != (NCCL_INT64, NCCL_SUM) or Device().id != self._gpu:
            raise standin.GpuFault("only sums of int64, on the communicator's own GPU")
        source, target = (_memory.at(ptr, 8 * count).view(np.int64) for ptr in (sendbuf, recvbuf))
        step = f"step{next(self._steps)}-root{root}"

        def finish():
            if (parts := self._gathered(step)) is not None and self._rank == root:
                target[:] = np.sum(parts, axis=0)
            return parts is not None

        def start():
            standin.note_launch("nccl_reduce")
            self._post(step, source)
            _stream.unfinished().append(finish)

        _thread.calls.append(start)

    def check_async_error(self):
        if not self._folder.exists():
            raise NcclError("NCCL_ERROR_REMOTE_ERROR: a peer has left")

    def abort(self):
        _stream.unfinished().clear()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _post(self, step, values):
        path = self._folder / f"{step}-{self._rank}"
        try:
            path.with_suffix(".part").write_bytes(values.tobytes())
            os.rename(path.with_suffix(".part"), path)
        except FileNotFoundError:
            raise NcclError("NCCL_ERROR_REMOTE_ERROR: a peer has left") from None

    def _gathered(self, step):
        paths = (self._folder / f"{step}-{rank}" for rank in range(self._size))
        try:
            return [np.fromfile(path, np.int64) for path in paths]
        except FileNotFoundError:
            return None
