"""Several jobs on one reading of a table.

Each job is ordinary code, which opens the data and makes its own passes. It runs as a coroutine:
on a thread of its own, but only while all the others wait. When every job is waiting for a pass,
one pass serves them all. Rows are fetched on the caller's thread, as a database's connection may
insist on that, and as Ctrl-C arrives there.
"""

import contextvars
import inspect
import threading
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from plumbfit.sources.columns.cells import Cells
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.options import Mark
from plumbfit.sources.parts import Request
from plumbfit.sources.source import LocalTable, Opener, Placed, Source, Table, local_source

Result = TypeVar("Result")
Answer = TypeVar("Answer")


class _Failure(NamedTuple):
    error: BaseException


class _Abandoned(BaseException):
    """Unwinds a job that will get no answer."""


class _Pass(NamedTuple):
    """A question, whose answer is the pass's result."""

    table: Table
    request: Request
    work: Callable[[Placed], Any]
    merge: Callable[[Any, Any], Any]
    rows_before: int


class _Job(Opener, Generic[Result]):
    """It stands for the data.

    It asks with the columns that it wants, a `_Pass`, None for the next table, or a call to make.
    """

    def __init__(self, run: Callable[[Opener], Result]) -> None:
        self._questions, self._answers = SimpleQueue[object](), SimpleQueue[object]()
        self.question: Any = None
        self.outcome: list[Result | _Failure] = []
        self._is_abandoned = False
        start = partial(contextvars.copy_context().run, self._run, run)
        self._thread = threading.Thread(target=start, daemon=True)
        self._thread.start()

    def _run(self, run: Callable[[Opener], Result]) -> None:
        try:
            self._awaited()
            self.outcome.append(run(self))
        except BaseException as error:
            self.outcome.append(_Failure(error))
        self._questions.put(None)

    def _awaited(self) -> Any:
        if isinstance(answer := self._answers.get(), _Failure):
            raise answer.error
        return answer

    def ask(self, question: object) -> Any:
        """The only place where it lets the other jobs run."""
        if not self.may_wait():
            raise RuntimeError("A job cannot wait for the others here, as they might wait for it.")
        return self._asked(question)

    def _asked(self, question: object) -> Any:
        if self._is_abandoned:
            raise _Abandoned
        self._questions.put(question)
        return self._awaited()

    def call(self, task: Callable[[], Answer]) -> Answer:
        """On the caller's thread, and before any other job runs."""
        return self._asked(task) if threading.current_thread() is self._thread else task()

    def may_wait(self) -> bool:
        """Whether other jobs may run while this code waits.

        Not inside a cached_property, which in Python 3.11 holds one lock for all its instances.
        """
        frames = (frame.f_code for frame, _ in traceback.walk_stack(inspect.currentframe()))
        is_locked = cached_property.__get__.__code__ in frames
        return threading.current_thread() is self._thread and not is_locked

    def resume(self, answer: object) -> None:
        """Let it run until its next question, or its end."""
        self._answers.put(answer)
        while callable(question := self._questions.get()):
            self._answers.put(_tried(question))
        self.question = question
        if self.outcome and isinstance(self.outcome[0], _Failure):
            raise self.outcome[0].error

    def abandon(self) -> None:
        self._is_abandoned = True
        self._answers.put(_Failure(_Abandoned()))

    def open(self, wanted: Collection[str]) -> Source:
        source: Source = self.ask(wanted)
        rest = None if source.rereadable else map(self._shared, iter(partial(self.ask, None), None))
        return Source(self._shared(source.first), rest)

    def _shared(self, table: Table) -> Table:
        assert isinstance(table, LocalTable)
        return _SharedTable(table, self)


class _SharedTable(LocalTable):
    def __init__(self, table: LocalTable, job: _Job[Any]) -> None:
        _ = table.header  # opens the first file, once for all the jobs
        vars(self).update(vars(table))
        self._table, self._job = table, job

    def sample(self, request: Request) -> dict[str, Cells]:
        return self._job.call(partial(self._table.sample, request))

    def chunks(self, request: Request, rows_before: int = 0) -> Iterator[Placed]:
        fetch = partial(next, self._table.chunks(request, rows_before), None)
        while placed := self._job.call(fetch):
            yield placed

    def fold(
        self,
        request: Request,
        work: Callable[[Placed], Result],
        merge: Callable[[Result, Result], Result],
        rows_before: int = 0,
    ) -> Result:
        if not self._job.may_wait():
            return self._table.fold(request, work, merge, rows_before)
        result: Result = self._job.ask(_Pass(self._table, request, work, merge, rows_before))
        return result


def share(data: object, runs: Sequence[Callable[[Opener], Result]]) -> list[Result]:
    """Each run's result. It is handed what stands for the data, and must open that once."""
    jobs: list[_Job[Result]] = []
    try:
        for run in runs:
            jobs.append(_Job(run))
            jobs[-1].resume(None)
        source = local_source(data, list(dict.fromkeys(c for job in jobs for c in job.question)))
        later = source.tables()
        next(later)
        for job in jobs:
            job.resume(source)
        while waiting := [job for job in jobs if not job.outcome]:
            # An iterator moves on only when no job wants another pass over its last table.
            if passing := [job for job in waiting if job.question]:
                answers = _OnePass([job.question for job in passing]).results()
            else:
                answers = [next(later, None)] * len(waiting)
            for job, answer in zip(passing or waiting, answers, strict=True):
                job.resume(answer)
    finally:
        for job in jobs:
            job.abandon()
    return [result for job in jobs for result in job.outcome if not isinstance(result, _Failure)]


class _OnePass:
    """Several passes as one. A task that fails stops only its own job, which may start again."""

    def __init__(self, passes: list[_Pass]) -> None:
        self._passes, self._failures = passes, dict[int, _Failure]()

    def results(self) -> list[object]:
        first, requests = self._passes[0], [each.request for each in self._passes]
        request = replace(
            first.request,
            names=list(dict.fromkeys(name for own in requests for name in own.names)),
            most_rows=min(own.most_rows for own in requests),
            plain_mark=self._plain_mark,
        )
        try:
            return first.table.fold(request, self._work, self._merge, first.rows_before)
        except _Abandoned:
            return [self._failures[k] for k in range(len(requests))]

    def _plain_mark(self, origin: Origin, column: str) -> Mark | None:
        """Where the jobs differ, they all get the text."""
        requests = (each.request for each in self._passes if column in each.request.names)
        marks = {own.plain_mark(origin, column) if own.plain_mark else None for own in requests}
        return marks.pop() if len(marks) == 1 else None

    def _work(self, placed: Placed) -> list[object]:
        load, results = cache(placed.chunk.load), []
        for k, each in enumerate(self._passes):
            chunk = replace(placed.chunk, load=partial(_among, load, each.request.names))
            results.append(self._failures.get(k) or _tried(each.work, placed._replace(chunk=chunk)))
        return results

    def _merge(self, totals: list[object], parts: list[object]) -> list[object]:
        for k, pair in enumerate(zip(totals, parts, strict=True)):
            failures = [side for side in pair if isinstance(side, _Failure)]
            totals[k] = total = failures[0] if failures else _tried(self._passes[k].merge, *pair)
            if isinstance(total, _Failure):
                self._failures[k] = total
        if len(self._failures) == len(self._passes):
            raise _Abandoned
        return totals


def _among(load: Callable[[], dict[str, Cells]], names: Sequence[str]) -> dict[str, Cells]:
    return {name: load()[name] for name in names}


def _tried(task: Callable[..., object], *arguments: object) -> object:
    try:
        return task(*arguments)
    except Exception as error:
        return _Failure(error)
