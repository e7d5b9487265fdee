"""How loops are compiled and cached."""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import config
from numba.core.caching import FunctionCache, NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.serialize import dumps
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they do without Numba's reference counting.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile an entry point on first use. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        dispatcher._cache = _DiskCache(function)
    except RuntimeError:  # no cache folder is writable
        dispatcher._cache = _NoCache()
    return cast(Function, dispatcher)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, register_jitable(pipeline_class=_Linking, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a small function into its callers, so that vectors stay in registers."""
    register = register_jitable(forceinline=True, pipeline_class=_Linking, **_OPTIONS)
    return cast(Function, register(function))


class _Linking(Compiler):
    """Compiles a routine only as far as is needed to link it into a kernel.

    Numba would optimise it and make machine code of it, and then do both again in each caller.
    """

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


class _Unoptimised(JITCodeLibrary):
    codegen = SimpleNamespace(set_env=lambda _name, _env: None)  # no machine code holds one

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _DiskCache(FunctionCache):
    """One file for each signature and processor, which starts with a checksum.

    Numba's own files have none, so damaged machine code would run, and their index can point to
    another signature's code when two processes compile at once.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        path = self._path(sig, target_context.codegen())
        with contextlib.suppress(OSError):
            checksum, _, code = path.read_bytes().partition(b"\n")
            if checksum == _checksum(path, code):
                return self._impl.rebuild(target_context, pickle.loads(code))
        _announce_compiling()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if not self._impl.check_cachable(data):
            return
        path, code = self._path(sig, data.codegen), dumps(self._impl.reduce(data))
        with contextlib.suppress(OSError):  # a full disk costs the cache, not the fit
            self._impl.locator.ensure_cache_path()
            with self._cache_file._open_for_write(path) as file:
                file.write(_checksum(path, code) + b"\n" + code)

    def _path(self, sig: Any, codegen: Any) -> Path:
        key = repr((sig, codegen.magic_tuple(), config.BOUNDSCHECK, numba.__version__))
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._impl.filename_base}.{digest}.nbc")


def _checksum(path: Path, code: bytes) -> bytes:
    """Of every kernel's source too, as Numba would miss an edit to a callee in another file."""
    return hashlib.sha256(f"{_source_digest()}{path.name}".encode() + code).hexdigest().encode()


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce_compiling(" (set NUMBA_CACHE_DIR to a writable folder to keep them)")


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@functools.cache
def _announce_compiling(detail: str = "; later runs load them from a cache") -> None:
    print(f"plumbfit: compiling loops for this machine{detail}.", file=sys.stderr, flush=True)
