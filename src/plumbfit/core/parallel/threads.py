"""Run tasks on several threads, and merge their results in a fixed order."""

import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import reduce
from typing import Generic, TypeVar

from plumbfit.checks import check_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_limit: int | None = None
_pool = ThreadPoolExecutor(256, "plumbfit")  # its threads start only as they are needed


def set_threads(count: int | None) -> None:
    """Cap the threads that a fit uses. None restores the default. Results do not depend on it."""
    global _limit
    if count is not None:
        check_count("The number of threads", count)
    _limit = count


def thread_count() -> int:
    """The cap from `set_threads` or PLUMBFIT_THREADS, or else the cores that we may run on."""
    if _limit is not None:
        return _limit
    if text := os.environ.get("PLUMBFIT_THREADS"):
        check_count("PLUMBFIT_THREADS", int(text) if text.isdecimal() else text)
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _replace_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(256, "plumbfit")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)  # a child inherits no threads


def fold(
    task: Callable[[Item], Result],
    items: Iterable[Item],
    merge: Callable[[Result, Result], Result],
    most_threads: int | None = None,
) -> Result:
    """merge(merge(task(a), task(b)), task(c))…, for one item or more.

    The caller works too, so folds may nest. If tasks fail, the earliest one's error is raised.
    """
    threads = thread_count() if most_threads is None else min(most_threads, thread_count())
    if threads == 1:
        return reduce(merge, map(task, items))
    job = _Fold(task, items, merge, 2 * threads)
    helpers = []
    with contextlib.suppress(RuntimeError):  # after the main thread's end, the caller works alone
        for _ in range(threads - 1):
            helpers.append(_pool.submit(job.work))
    try:
        job.work()
    finally:
        job.stop()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if job.errors:
        raise job.errors[min(job.errors)]
    return job.total[0]


def ahead(items: Generator[Item, None, None]) -> Iterator[Item]:
    """The same items, none of them None, each fetched while the one before is in use."""
    with contextlib.closing(items):
        item = next(items, None)
        while item is not None:
            coming = None
            with contextlib.suppress(RuntimeError):  # as in `fold`
                coming = _pool.submit(next, items, None) if thread_count() > 1 else None
            try:
                yield item
            finally:
                wait([coming] if coming else [])  # a running generator cannot be closed
            item = coming.result() if coming else next(items, None)


def for_each(task: Callable[[Item], None], items: list[Item]) -> None:
    if len(items) == 1:
        task(items[0])
    elif items:
        fold(task, items, lambda _a, _b: None, len(items))


class _Fold(Generic[Item, Result]):
    def __init__(
        self,
        task: Callable[[Item], Result],
        items: Iterable[Item],
        merge: Callable[[Result, Result], Result],
        lead: int,
    ) -> None:
        self.task, self.items, self.merge = task, iter(items), merge
        self.lead = lead  # how far tasks may run ahead of the merging, which bounds memory
        self.taking, self.merging = threading.Lock(), threading.Condition()
        self.taken = self.merged = 0
        self.waiting: dict[int, Result] = {}
        self.total: list[Result] = []
        self.errors: dict[int, BaseException] = {}
        self.stopped = False

    def work(self) -> None:
        position = 0
        try:
            while not self.stopped:
                with self.taking:
                    position, self.taken = self.taken, self.taken + 1
                    try:
                        item = next(self.items)
                    except StopIteration:
                        return
                self.waiting[position] = self.task(item)
                del item
                self._merge_ready(position)
        except BaseException as error:
            self.errors[position if isinstance(error, Exception) else -1] = error
            self.stop()

    def stop(self) -> None:
        with self.merging:
            self.stopped = True
            self.merging.notify_all()

    def _merge_ready(self, position: int) -> None:
        with self.merging:
            while self.merged in self.waiting:
                result = self.waiting.pop(self.merged)
                self.total = [self.merge(self.total[0], result) if self.total else result]
                self.merged += 1
            self.merging.notify_all()
            self.merging.wait_for(lambda: self.stopped or position - self.merged < self.lead)
