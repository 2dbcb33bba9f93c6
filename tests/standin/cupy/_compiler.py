"""Builds the scheduler and single kernels with g++, into a cache that processes share."""

import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

_NATIVE = Path(__file__).resolve().parent / "native"
_CACHE = _NATIVE.parents[3] / "build" / "standin"

_COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-fno-exceptions", f"-I{_NATIVE}")
_KERNEL_FLAGS = (
    *(
        "-O1",
        "-gdwarf-4",
        "-g1",
        "-ffp-contract=off",
        "-fno-strict-aliasing",
        "-fno-extern-tls-init",
    ),
    "-fwhole-program",  # drops the other kernels, and their shared memory with them
    "-fno-gnu-unique",  # or kernels would share the shared memory of an inline function
    "-Werror=return-type",
    "-fsanitize=thread,alignment,bounds,shift-exponent,integer-divide-by-zero",
    "-fsanitize=signed-integer-overflow,float-cast-overflow",
    "--param=tsan-instrument-func-entry-exit=0",
    *("-nodefaultlibs", "-Wl,-z,defs"),  # runtime.cpp takes the place of the sanitizers' libraries
)

# A block has 65,536 registers and a thread may take 255, unless its kernel promises otherwise.
_THREADS_WITHOUT_BOUNDS = "256"


class CompileException(Exception):
    pass


@functools.cache
def runtime_library():
    return _build('#include "runtime.cpp"\n', ("-O2", "-fno-semantic-interposition"))


def kernel_library(source, name):
    program = f"""#include "cuda.h"
{source}
#line 1 "entry point"
constexpr auto standin_kernel = &{name};
constexpr int standin_launch_bound = {_launch_bound(source, name)};
#include "entry.h"
"""
    return _build(program, (*_KERNEL_FLAGS, str(runtime_library()), "-lm", "-lc", "-lgcc"))


def source_lines(library, offset):
    """Where an instruction came from, innermost first."""
    command = ["addr2line", "--inlines", "--basenames", "-e", str(library), hex(offset)]
    return re.findall(r"\S+:\d+", subprocess.run(command, capture_output=True, text=True).stdout)


def _launch_bound(source, name):
    """The first argument of the kernel's `__launch_bounds__`, which g++ has no way to keep."""
    function = re.escape(name.partition("<")[0].strip())
    pattern = rf"([^;{{}}]*)__launch_bounds__\(([^;{{}}]*?)\)[\w\s]*\b{function}\s*\("
    declaration = re.search(pattern, re.sub(r"(//|#).*", "", source))
    if not declaration:
        return _THREADS_WITHOUT_BOUNDS
    bound = declaration[2].partition(",")[0]
    from_template = set(re.findall(r"[A-Za-z_]\w*", bound)) & set(
        re.findall(r"\w+", declaration[1])
    )
    return "1024" if from_template else bound


@functools.cache
def _native_text():
    return [path.read_text() for path in sorted(_NATIVE.iterdir())]


def _build(program, flags):
    command = ["g++", *_COMMON_FLAGS, "-x", "c++", "-", "-x", "none", *flags]
    key = hashlib.sha256(repr((program, command, _native_text())).encode()).hexdigest()
    library = _CACHE / f"{key[:32]}.so"
    if not library.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            draft = Path(folder) / library.name
            run = subprocess.run(
                [*command, "-o", draft], input=program, capture_output=True, text=True
            )
            if run.returncode:
                raise CompileException(run.stderr)
            os.replace(draft, library)  # whole or absent, whoever else is building it
    return library
