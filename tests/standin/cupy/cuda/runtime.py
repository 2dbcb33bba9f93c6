from cupy import standin


class CUDARuntimeError(RuntimeError):
    pass


def getDeviceCount():
    if not standin.has_gpu():
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return 1
