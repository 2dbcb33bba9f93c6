from types import SimpleNamespace

from cupy import _memory, standin


class CUDARuntimeError(RuntimeError):
    pass


def getDeviceCount():
    if not standin.has_gpu():
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return standin.gpu_count


def pointerGetAttributes(ptr):
    return SimpleNamespace(type=2 if _memory.is_on_device(ptr) else 0)
