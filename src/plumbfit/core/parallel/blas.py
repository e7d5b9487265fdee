"""BLAS and LAPACK with results that do not depend on their number of threads.

They split their sums by that number. So they get one thread, and we share out fixed pieces.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_FEW_TERMS, _SHORT_DOT = 48, 10_000
_AS_IT_IS = nullcontext()

_lock, _limit = threading.Lock(), ExitStack()
_users = 0


@cache
def _libraries() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    import_module("scipy.linalg")  # it has a BLAS of its own, which must be loaded to be found
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is the whole process's, so the last of several threads to leave lifts it."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


def serial_blas_for(terms: int, rows: int = 0) -> AbstractContextManager[None]:
    """The same for a problem of this size. With few terms, BLAS splits only a long dot product."""
    may_split = terms > _FEW_TERMS or (terms == 1 and rows > _SHORT_DOT)
    return serial_blas() if may_split else _AS_IT_IS


def pieces(length: int, most: int) -> list[slice]:
    """An even number of equal runs, each of at most about `most`."""
    count = 2 * -(-length // (2 * max(most, 1)))
    edges = sorted({length * part // count for part in range(count + 1)})
    return [slice(start, stop) for start, stop in pairwise(edges)]
