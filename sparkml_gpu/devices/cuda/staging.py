"""Copies to the GPU that run while the host goes on."""

from collections import deque

import cupy
import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray

BUFFER_BYTES = 8 << 20
BUFFER_COUNT = 4
_ALIGNMENT = 256


class _PinnedBuffer:
    def __init__(self) -> None:
        memory = cupy.cuda.alloc_pinned_memory(BUFFER_BYTES)
        self.bytes = np.frombuffer(memory, np.uint8, BUFFER_BYTES)
        self.used = 0
        self.drained = cupy.cuda.Event(disable_timing=True)


class Staging:
    """A ring of pinned buffers. Small uploads share a buffer, and large ones span several.

    The host waits only when it has gone round the ring and the oldest buffer is still being read.
    """

    def __init__(self) -> None:
        self._ring: deque[_PinnedBuffer] = deque()  # oldest first

    def upload(self, source: HostArray, target: DeviceArray) -> None:
        """Both are C-contiguous and of one size. `source` may change once this returns."""
        source_bytes = source.reshape(-1).view(np.uint8)
        sent = 0
        while sent < source_bytes.size:
            buffer = self._buffer_with_room()
            size = min(source_bytes.size - sent, BUFFER_BYTES - buffer.used)
            chunk = buffer.bytes[buffer.used : buffer.used + size]
            chunk[:] = source_bytes[sent : sent + size]
            (target.data + sent).copy_from_host_async(chunk.ctypes.data, size)
            buffer.used += size + -size % _ALIGNMENT
            sent += size

    def _buffer_with_room(self) -> _PinnedBuffer:
        if self._ring:
            if self._ring[-1].used < BUFFER_BYTES:
                return self._ring[-1]
            self._ring[-1].drained.record()
        if len(self._ring) < BUFFER_COUNT:
            self._ring.append(_PinnedBuffer())
        else:
            self._ring[0].drained.synchronize()
            self._ring[0].used = 0
            self._ring.rotate(-1)
        return self._ring[-1]
