"""How loops are compiled and cached."""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import config
from numba.core.caching import FunctionCache, NullCache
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
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a small function into its callers, so that vectors stay in registers."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


class _DiskCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class first imports the whole compiler, which loading does not need.
        try:
            if (compiled := self._load_overload(sig, target_context)) is not None:
                return compiled
        except (OSError, EOFError, pickle.UnpicklingError):  # a damaged cache starts afresh
            with contextlib.suppress(OSError):
                self.flush()
        _announce_compiling()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the cache, not the fit
            super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # Numba alone would miss an edit to a callee in another file, or a change to bounds checks.
        return super()._index_key(sig, codegen), _source_digest(), config.BOUNDSCHECK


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
