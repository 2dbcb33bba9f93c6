import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

from sparkml_gpu.devices.cuda import cubins
from sparkml_gpu.devices.cuda.kernels import Kernel, entry_points

SOURCE = "trees/scoring.cu"


def test_a_cubin_serves_its_own_source_and_gpu_only(tmp_path, monkeypatch, standin):
    from sparkml_gpu.devices.cuda import device

    monkeypatch.setenv("SPARKML_GPU_CUBIN_DIR", str(tmp_path))
    script = f"from {cubins.__name__} import *; compile_cubin({SOURCE!r}, '80')"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
    kernels = [Kernel(SOURCE, name) for name in entry_points(SOURCE)]
    found = [cubins.find_cubin(kernel, "80") for kernel in kernels]
    assert len({symbol for _, symbol in found}) == len(kernels) > 1
    for file, symbol in found:
        code = Path(file).read_bytes()
        assert code.startswith(b"\x7fELF")
        assert b".text." + os.fsencode(symbol) + b"\0" in code

    with mock.patch.object(device, "cupy") as cupy:
        cupy.cuda.Device().compute_capability = "80"
        device._CompiledKernel(kernels[0])
        cupy.RawModule.assert_called_once_with(path=found[0][0])
        cupy.RawModule().get_function.assert_called_once_with(found[0][1])
        cupy.cuda.Device().compute_capability = "90"
        device._CompiledKernel(kernels[0])
        assert "code" in cupy.RawModule.call_args.kwargs
    monkeypatch.setattr(cubins, "read_source", lambda path: "// a later release")
    assert cubins.find_cubin(kernels[0], "80") is None
