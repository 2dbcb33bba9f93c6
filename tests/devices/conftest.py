from pathlib import Path

import pytest

from sparkml_gpu.devices.cuda.kernels import Kernel


@pytest.fixture
def sound():
    """Names a kernel of kernels/sound.cu."""
    return lambda name: Kernel(str(Path(__file__).parent / "kernels" / "sound.cu"), name)
