"""Numba decorators, with a disk cache that notices a change in any source of a kernel."""

import contextlib
import fcntl
import functools
import hashlib
import logging
import os
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_log = logging.getLogger(__name__)

# No fastmath: the CUDA kernels must round exactly as these do.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """A function that Python calls. It compiles at first use and releases the GIL."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    if _cache_folder(function.__module__.rpartition(".")[0]) is not None:
        dispatcher._cache = _Cache(function)
        dispatcher.compile = functools.partial(_compile_once, dispatcher, dispatcher.compile)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """A function that only kernels call; LLVM inlines it.

    It may not allocate or return an array: counting references to its arguments, with atomic
    instructions, would cost more than most helpers do.
    """
    decorate = numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)
    return cast(Function, decorate(function))


def _compile_once(dispatcher: Any, compile_: Callable[[Any], Any], signature: Any) -> Any:
    """Of the processes on a machine that need a kernel, one compiles it and the rest load it.

    Unlocked, two could also give one file name to different signatures.
    """
    path = Path(dispatcher._cache.cache_path, f"{dispatcher.__name__}.lock")
    with global_compiler_lock, contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            fcntl.flock(stack.enter_context(open(path, "w")), fcntl.LOCK_EX)
        return compile_(signature)


@functools.cache
def _cache_folder(package: str) -> Path | None:
    """A folder named after the sources of `package` and of the helpers beside this file."""
    digest = hashlib.sha256(numba.__version__.encode())
    for name in (package, __package__):
        for source in sorted(resources.files(name).iterdir(), key=lambda file: file.name):
            if source.name.endswith(".py"):
                digest.update(source.read_bytes())
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("SPARKML_GPU_CACHE_DIR") or os.path.join(user_cache, "sparkml_gpu")
    folder = Path(root, digest.hexdigest()[:20])
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        _log.warning(
            "CPU kernels will compile anew in every process (%s). "
            "Set SPARKML_GPU_CACHE_DIR to a writable folder.",
            error,
        )
        return None
    return folder


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], source_file: str) -> None:
        self._function = function
        self._py_file = source_file

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_file: str) -> "_Locator":
        return cls(function, source_file)

    def get_cache_path(self) -> str:
        return str(_cache_folder(self._function.__module__.rpartition(".")[0]))

    def get_source_stamp(self) -> int:
        return 0  # the folder's name already follows the sources

    def get_disambiguator(self) -> str:
        return str(self._function.__code__.co_firstlineno)


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImpl

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load all that it can compile, and SciPy, for 0.4 s a process.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # A read-only folder, as in an image with precompiled kernels, still serves what it holds.
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)
