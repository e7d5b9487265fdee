"""Decide once, then read.

A plan is guessed from the first rows, and a pass gathers the evidence of all the rows as it goes.
If that evidence bears the plan out, the pass stands. If not, all the rows decide for all the
columns, and the pass starts again. So the result never depends on which rows came first.
"""

from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np
import polars as pl

from plumbfit.arrays import Floats
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.times import Times
from plumbfit.errors import InputError, warn
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.evidence import Survey
from plumbfit.sources.columns.kinds import Kind, Need, Origin, Reading, Use
from plumbfit.sources.columns.plan import Plan
from plumbfit.sources.interpreter import Interpreter, PlanContradictedError, Wanted, wrong_length
from plumbfit.sources.memory import InMemoryPart
from plumbfit.sources.parts import SAMPLE_ROWS, Placed, Request
from plumbfit.sources.source import LocalTable, Source, Table

if TYPE_CHECKING:
    from plumbfit.sources.dask_table import DaskTable

Result = TypeVar("Result")
Readings = Mapping[Use, Reading]

_MOST_NOTES = 10


@dataclass
class _Outcome(Generic[Result]):
    result: Result
    rows: int
    survey: Survey
    notes: tuple[str, ...]  # on what was left out of files


class Reader:
    def __init__(self, source: Source, wanted: Wanted) -> None:
        self.source, self._wanted = source, wanted
        names = dict.fromkeys(use.column for use in wanted.uses if use.column not in wanted.extras)
        self._request = Request(
            list(names), wanted.aliases, wanted.na, wanted.most_rows, wanted.stored
        )
        self._told: tuple[str, ...] = ()
        self._any_order = False
        self._survey = source.first.sample(self._request, wanted.first_look)
        rows = source.first.rows if source.rereadable else None
        is_whole = rows is not None and rows <= SAMPLE_ROWS
        self._plan = Plan.of(self._survey, wanted.uses, wanted.known, settled=is_whole)

    @property
    def readings(self) -> Readings:
        """A guess, until a pass is complete."""
        return self._plan.readings

    def stored_type(self, column: str) -> pl.DataType | None:
        """The type of a column of dates or the like, if any of it had one."""
        types = {dtype for _, dtype in self._survey.columns[column].types if dtype is not None}
        return max(types, key=lambda dtype: ("ns" in str(dtype), str(dtype)), default=None)

    def is_written(self, column: str) -> bool:
        """Whether any of a column came from a file of cells, where people type."""
        return self._survey.columns[column].is_written

    def require_rereadable(self, purpose: str) -> None:
        self.source.require_rereadable(purpose)

    def require_fixed_order(self, purpose: str) -> None:
        if not self._any_order:
            _require_fixed_order(self.source.first, purpose)

    def accept_any_order(self) -> None:
        """For results that need line up only with each other, and not with the user's rows."""
        table = self.source.first
        self._any_order = isinstance(table, LocalTable) and table.is_copy

    def derive(self, learn: "Callable[[Reader], Callable[[Batch], Batch]]") -> None:
        """`learn` reads all the rows, whatever `where` says. Its result then extends each batch."""
        wanted = self._wanted
        self._wanted = replace(wanted, filtered=False, stored=False)
        self._wanted = replace(wanted, extend=learn(self))

    def scan(
        self,
        prepare: Callable[[Readings], Callable[[Batch], Result]],
        merge: Callable[[Result, Result], Result],
    ) -> Result:
        """One pass. `prepare` gives the task for each batch, and is called again on a new start."""
        tables = self.source.tables()
        total, self._plan = self._read(next(tables), self._plan, prepare, merge, None)
        if not self.source.rereadable:
            for table in tables:
                guess = replace(self._plan, settled=False)
                outcome, _ = self._read(table, guess, prepare, merge, total)
                total = _merged(merge, total, outcome)
            self._require_same_readings(total.survey)
        self._survey = total.survey if total.survey.columns else self._survey
        for name, values in self._wanted.extras.items():
            if len(values) != total.rows:
                raise wrong_length(name, values, f"{total.rows:,} rows")
        for note in (note for note in total.notes if note not in self._told):
            warn(note)
        self._told = total.notes
        return total.result

    def fold(
        self, task: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self.scan(lambda _: task, merge)

    def map(self, task: Callable[[Batch], Floats]) -> Any:
        """The task's results, with one entry a row on their last axis, end to end.

        On Dask they are a lazy array.
        """
        self.require_fixed_order("A result for each row")
        if isinstance(table := self.source.first, LocalTable):
            parts = self.fold(lambda batch: [task(batch)], list.__iadd__)
            return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        work = partial(_result_of, Interpreter(self._wanted, self._settled()), task)
        return cast("DaskTable", table).end_to_end(self._request, work)

    def __iter__(self) -> Iterator[Batch]:
        self.require_rereadable("This")
        interpreter = Interpreter(self._wanted, plan := self._settled())
        return map(interpreter.batch, self.source.first.chunks(self._quick_request(plan)))

    def _settled(self) -> Plan:
        """The plan, with a pass for it alone if the cells could change it."""
        if not self._plan.settled:
            uses, known, seen = self._wanted.uses, self._wanted.known, self._survey.columns
            if not all(
                use in known and (known[use].kind is Kind.TEXT or seen[use.column].types)
                for use in uses
            ):
                self._survey = self._surveyed(self.source.first, 0)
            self._plan = Plan.of(self._survey, uses, known, settled=True)
        return self._plan

    def _surveyed(self, table: Table, rows_before: int) -> Survey:
        request = self._request._replace(stored=False)
        return table.fold(request, self._wanted.survey_of, Survey.absorb, rows_before)

    def _quick_request(self, plan: Plan) -> Request:
        return self._request._replace(plain_mark=plan.plain_mark)

    def _read(
        self,
        table: Table,
        plan: Plan,
        prepare: Callable[[Readings], Callable[[Batch], Result]],
        merge: Callable[[Result, Result], Result],
        earlier: _Outcome[Result] | None,
    ) -> tuple[_Outcome[Result], Plan]:
        """One table. An iterator's `earlier` tables are gone, so their readings must stand."""
        known, start = (plan.readings, earlier.rows) if earlier else (self._wanted.known, 0)
        if self._wanted.extras:
            _require_fixed_order(table, "A value for each row, passed beside the table,")

        def attempt(plan: Plan) -> _Outcome[Result]:
            work = partial(_outcome, Interpreter(self._wanted, plan), prepare(plan.readings))
            return table.fold(self._quick_request(plan), work, partial(_merged, merge), start)

        def decided(survey: Survey) -> Plan:
            in_memory = earlier.survey.origins.get(Origin()) if earlier else None
            before = Survey(origins={Origin(): dict(in_memory)} if in_memory else {})
            return Plan.of(before.absorb(survey), self._wanted.uses, known, settled=True)

        if plan.settled:
            return attempt(plan), plan
        with suppress(PlanContradictedError):
            outcome = attempt(plan)
            if plan.agrees(final := decided(outcome.survey), outcome.survey):
                return outcome, final
        survey = self._surveyed(table, start)
        return replace(attempt(final := decided(survey)), survey=survey), final

    def _require_same_readings(self, survey: Survey) -> None:
        right = Plan.of(survey, self._wanted.uses, self._wanted.known, settled=True).readings
        for use, reading in self._plan.readings.items():
            if reading != right[use]:
                raise InputError(
                    f"Column {use.column!r} was read as {reading.kind} values, as the iterator's "
                    "first table suggested, but later ones show otherwise, and it cannot be read "
                    "again. Pass a list of tables, or give the column one type throughout."
                )


def column_of(name: str, values: Sized, need: Need) -> Any:
    """One column of labels or times on its own, read as it would be in a table."""
    use, part = Use(name, need), InMemoryPart({name: values})
    reader = Reader(Source(LocalTable([part], ())), Wanted([use]))
    parts: list[Any] = reader.fold(lambda batch: [batch.columns[use]], list.__iadd__)
    return Times.joined(parts) if need is Need.TIME else Labels.joined(parts)


def _require_fixed_order(table: Table, purpose: str) -> None:
    if not table.has_fixed_order():
        raise InputError(
            f"{purpose} needs the rows in a fixed order, but this query gives them in any, as it "
            "groups, joins or drops repeats. Sort it by a unique key (ORDER BY) or, for a lazy "
            "frame, call .collect() first."
        )


def _outcome(
    interpreter: Interpreter, task: Callable[[Batch], Result], placed: Placed
) -> _Outcome[Result]:
    wanted, plan, chunk = interpreter.wanted, interpreter.plan, placed.chunk
    cells, survey = wanted.cells(placed), Survey()
    if not plan.settled:
        survey = wanted.survey(chunk.header.origin, cells)
        # Numbers taken for levels could pass the limit on terms before the pass can end.
        terms = [u for u in wanted.uses if u.need is Need.TERM and plan.readings[u].category]
        doubtful = [u for u in terms if u not in wanted.known and survey.columns[u.column].orders]
        if not all(r.category for r in Plan.of(survey, doubtful, {}, False).readings.values()):
            raise PlanContradictedError
    return _Outcome(task(interpreter.batch(placed, cells)), chunk.span, survey, chunk.notes)


def _merged(
    merge: Callable[[Result, Result], Result], first: _Outcome[Result], second: _Outcome[Result]
) -> _Outcome[Result]:
    survey = first.survey.absorb(second.survey)
    notes = tuple(dict.fromkeys(first.notes + second.notes))[:_MOST_NOTES]
    return _Outcome(merge(first.result, second.result), first.rows + second.rows, survey, notes)


def _result_of(interpreter: Interpreter, task: Callable[[Batch], Floats], placed: Placed) -> Floats:
    return task(interpreter.batch(placed))
