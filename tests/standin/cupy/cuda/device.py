from cupy.cuda import runtime

MAX_SHARED_BYTES = 64 << 10  # as on sm_75, the least of the GPUs that we compile for


class Device:
    def __init__(self, device=0):
        self.id = device

    def use(self):
        if not 0 <= self.id < runtime.getDeviceCount():
            raise runtime.CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        return self

    @property
    def attributes(self):
        return {
            "MultiProcessorCount": 4,
            "MaxSharedMemoryPerBlockOptin": MAX_SHARED_BYTES,
            "MemoryClockRate": 1_000_000,
            "GlobalMemoryBusWidth": 64,
        }

    __enter__ = use

    def __exit__(self, *exception):
        pass
