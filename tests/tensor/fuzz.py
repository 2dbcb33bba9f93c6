"""Coverage-guided fuzzing: python -m tests.tensor.fuzz CORPUS_FOLDER [libFuzzer options]

The kernels are compiled with bounds checks. With NUMBA_DISABLE_JIT=1 they run as Python, where
NumPy checks the bounds and their own branches guide the search too.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import atheris

corpus = Path(sys.argv[1])
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["SPARKML_GPU_CACHE_DIR"] = f"{corpus}-kernels"  # never beside the unchecked ones

# Numba cannot compile instrumented functions.
compiled = [] if os.environ.get("NUMBA_DISABLE_JIT") == "1" else ["sparkml_gpu.tensor.kernels"]
with atheris.instrument_imports(include=["sparkml_gpu"], exclude=compiled):
    from sparkml_gpu.tensor import encode
    from tests.tensor.checks import SAMPLES, check_binary, check_json, check_literal


def check(data):
    """The first byte picks the form and the expected type."""
    if not data:
        return
    sample, form = divmod(data[0], 3)
    kind = SAMPLES[sample % len(SAMPLES)].type
    if form == 0:
        check_binary(data[1:], kind)
    else:
        (check_literal if form == 1 else check_json)(data[1:].decode(errors="ignore"), kind)


def main():
    corpus.mkdir(parents=True, exist_ok=True)
    for sample, tensor in enumerate(SAMPLES):
        forms = encode(tensor), str(tensor).encode(), json.dumps(tensor.to_json()).encode()
        for choice, data in enumerate(forms, 3 * sample):
            seed = bytes([choice]) + data
            (corpus / f"seed-{choice}").write_bytes(seed)
            check(seed)  # compiles before the clock starts
    warnings.simplefilter("error")
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
