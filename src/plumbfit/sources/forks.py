"""Polars' threads do not survive a fork, and work that is handed to them then waits for ever."""

import functools
import os
import threading

import polars as pl

from plumbfit.errors import InputError
from plumbfit.process import forked_beside_polars

_PATIENCE = 2.0  # seconds, for work that takes a millisecond

_used_in: set[int] = set()  # the processes in which we have used Polars


def require_working_polars() -> None:
    process = os.getpid()
    if process in _used_in:
        return
    if _used_in or (forked_beside_polars() and not _answers(process)):
        raise InputError(
            "This process was forked from one that had used Polars, whose threads do not survive "
            'a fork. Start processes with multiprocessing.get_context("spawn"), or load plumbfit '
            "only after the fork. fit_arrays works either way."
        )
    _used_in.add(process)


@functools.cache
def _answers(_process: int) -> bool:
    """Whether each of Polars' pools still takes work, as it does if the parent never started it."""

    def probe() -> None:
        table = pl.read_csv(b"a\n2\n1\n").sort("a")
        list(table.lazy().group_by("a").len().collect_batches())

    thread = threading.Thread(target=probe, daemon=True)
    thread.start()
    thread.join(_PATIENCE)
    return not thread.is_alive()
