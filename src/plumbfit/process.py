"""What this process inherited. It loads with the package, so that it sees every fork."""

import concurrent.futures.thread  # noqa: F401 (it cannot load once the main thread has ended)
import os
import sys

_FORKED_WITHOUT_EXEC = 0x40  # among Linux's flags for a process


def _is_forked() -> bool:
    try:
        with open("/proc/self/stat", encoding="utf-8", errors="replace") as status:
            return bool(int(status.read().rpartition(")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except OSError:
        return False


def _note_fork() -> None:
    global _beside_polars
    _beside_polars = "polars" in sys.modules


_beside_polars = "polars" in sys.modules and _is_forked()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def forked_beside_polars() -> bool:
    """Whether Polars may have been loaded by the process that this one was forked from."""
    return _beside_polars
