"""Several jobs on one reading of a table.

Each job is ordinary code, which opens the data and makes its own passes. It runs as a coroutine on
the caller's thread, until it needs rows. When every job is waiting for a pass, one serves them all.
"""

from collections.abc import Callable, Collection, Sequence
from contextvars import copy_context
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from greenlet import getcurrent, greenlet

from plumbfit.sources.columns.cells import Cells
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.options import Mark
from plumbfit.sources.parts import Placed, Request
from plumbfit.sources.source import LocalTable, Opener, Source, Table, local_source

Result = TypeVar("Result")


class _Pass(NamedTuple):
    table: LocalTable
    request: Request
    work: Callable[[Placed], Any]
    merge: Callable[[Any, Any], Any]
    rows_before: int


class _Job(greenlet):  # type: ignore[misc]
    """It asks first for the source, by the columns that it wants, and then for passes.

    It asks for an iterator's next table with None.
    """

    def __init__(self, run: Callable[[Opener], object]) -> None:
        super().__init__(run)
        self.gr_context = copy_context()
        self.said: Any = None  # its last question or, once it has ended, its result

    def resume(self, answer: object) -> None:
        """Let it run until its next question, or its end. An error is raised within it."""
        self.said = self.throw(answer) if isinstance(answer, Exception) else self.switch(answer)


def _ask(question: object) -> Any:
    caller = getcurrent().parent
    assert caller is not None
    return caller.switch(question)


class _SharedData(Opener):
    def open(self, wanted: Collection[str]) -> Source:
        first, rereadable = _ask(wanted)
        return Source(first, None if rereadable else iter(partial(_ask, None), None))


class _SharedTable(LocalTable):
    def fold(
        self,
        request: Request,
        work: Callable[[Placed], Result],
        merge: Callable[[Result, Result], Result],
        rows_before: int = 0,
    ) -> Result:
        if not isinstance(getcurrent(), _Job):
            return super().fold(request, work, merge, rows_before)
        result: Result = _ask(_Pass(self, request, work, merge, rows_before))
        return result


def _shared(table: Table) -> Table:
    assert isinstance(table, LocalTable)
    return _SharedTable(table.pieces, table.wanted)


def share(data: object, runs: Sequence[Callable[[Opener], Result]]) -> list[Result]:
    """Each run's result. It is handed what stands for the data, and must open that once."""
    jobs = list(map(_Job, runs))
    try:
        for job in jobs:
            job.resume(_SharedData())
        source = local_source(data, list(dict.fromkeys(name for job in jobs for name in job.said)))
        tables = map(_shared, source.tables())
        opened = next(tables), source.rereadable
        for job in jobs:
            job.resume(opened)
        while waiting := [job for job in jobs if not job.dead]:
            # An iterator moves on only when no job wants another pass over its last table.
            if passing := [job for job in waiting if job.said]:
                answers = _OnePass([job.said for job in passing]).results()
            else:
                answers = [next(tables, None)] * len(waiting)
            for job, answer in zip(passing or waiting, answers, strict=True):
                job.resume(answer)
    finally:
        for job in jobs:
            job.throw()  # which unwinds any that is still waiting
    return [job.said for job in jobs]


class _AllFailedError(Exception):
    """Ends a pass that no job needs any more."""


class _OnePass:
    """Several passes as one. A task's error goes only to its own job, which may start again."""

    def __init__(self, passes: list[_Pass]) -> None:
        self._passes, self._errors = passes, dict[int, Exception]()

    def results(self) -> list[object]:
        first, requests = self._passes[0], [each.request for each in self._passes]
        request = first.request._replace(
            names=list(dict.fromkeys(name for own in requests for name in own.names)),
            most_rows=min(own.most_rows for own in requests),
            plain_mark=self._plain_mark,
        )
        try:
            return first.table.fold(request, self._work, self._merge, first.rows_before)
        except _AllFailedError:
            return [self._errors[k] for k in range(len(requests))]

    def _plain_mark(self, origin: Origin, column: str) -> Mark | None:
        """Where the jobs differ, they all get the text."""
        requests = (each.request for each in self._passes if column in each.request.names)
        marks = {own.plain_mark(origin, column) if own.plain_mark else None for own in requests}
        return marks.pop() if len(marks) == 1 else None

    def _work(self, placed: Placed) -> list[object]:
        load, results = cache(placed.chunk.load), []
        for k, each in enumerate(self._passes):
            chunk = placed.chunk._replace(load=partial(_among, load, each.request.names))
            results.append(self._errors.get(k) or _tried(each.work, placed._replace(chunk=chunk)))
        return results

    def _merge(self, totals: list[object], parts: list[object]) -> list[object]:
        for k, pair in enumerate(zip(totals, parts, strict=True)):
            errors = [side for side in pair if isinstance(side, Exception)]
            totals[k] = total = errors[0] if errors else _tried(self._passes[k].merge, *pair)
            if isinstance(total, Exception):
                self._errors[k] = total
        if len(self._errors) == len(self._passes):
            raise _AllFailedError
        return totals


def _among(load: Callable[[], dict[str, Cells]], names: Sequence[str]) -> dict[str, Cells]:
    return {name: load()[name] for name in names}


def _tried(task: Callable[..., object], *arguments: object) -> object:
    try:
        return task(*arguments)
    except Exception as error:
        return error
