"""Prints, as JSON, what NVRTC makes of one kernel file. A script, so as to get the real CuPy."""

import json
import sys

from cupy_backends.cuda.libs import nvrtc

from sparkml_gpu.devices.cuda.cubins import ADDED_BY_CUPY
from sparkml_gpu.devices.cuda.kernels import COMPILE_OPTIONS, entry_points, read_source

ARCHITECTURES = ("sm_75", "sm_90", "sm_100")


def compile_file(path, architecture):
    program = nvrtc.createProgram(read_source(path), "kernel.cu", (), ())
    for name in entry_points(path):
        nvrtc.addNameExpression(program, name)
    options = *COMPILE_OPTIONS, *ADDED_BY_CUPY, f"-arch={architecture}", "--ptxas-options=-v"
    try:
        nvrtc.compileProgram(program, options)
    except nvrtc.NVRTCError:
        return {"error": nvrtc.getProgramLog(program)}
    return {
        "ptx": nvrtc.getPTX(program).decode(),
        "log": nvrtc.getProgramLog(program),
        "listed": [nvrtc.getLoweredName(program, name) for name in entry_points(path)],
    }


if __name__ == "__main__":
    print(json.dumps({name: compile_file(sys.argv[1], name) for name in ARCHITECTURES}))
