"""From a chunk of cells to a batch, by a plan. It travels to Dask's workers."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.errors import InputError
from plumbfit.sources.batch import Batch, missing_cells
from plumbfit.sources.columns.cells import Cells
from plumbfit.sources.columns.conversion import Conversion, Stray
from plumbfit.sources.columns.evidence import NO_EVIDENCE, WRITTEN, Survey, observe
from plumbfit.sources.columns.kinds import Kind, Need, Origin, Reading, Style, Use
from plumbfit.sources.columns.plan import Plan
from plumbfit.sources.names import in_formula, loose
from plumbfit.sources.parts import MOST_ROWS, SAMPLE_ROWS, Chunk, Placed

_TYPED = Style()
_WORDS = Reading(Kind.TEXT, category=True)


class PlanContradictedError(Exception):
    """Some cells do not fit a plan that was only a guess. All the rows must decide."""


class Filter(NamedTuple):
    uses: Collection[Use]
    test: Callable[[Batch], Floats]  # one to keep a row, zero to leave it, and NaN if unknown


@dataclass(frozen=True)
class Wanted:
    """What is wanted of a table, whatever the plan."""

    uses: Collection[Use]
    na: tuple[str, ...] | None = None
    known: Mapping[Use, Reading] = field(default_factory=dict)  # as a model has fixed them
    aliases: Mapping[str, str] = field(default_factory=dict)
    extras: Mapping[str, Cells] = field(default_factory=dict)  # columns passed beside the table
    where: Filter | None = None
    vouched_for: Collection[str] | None = None  # whose "Total" is a level; None: every column's
    most_rows: int = MOST_ROWS
    stored: bool = False
    filtered: bool = True  # if not, `where` only says whose stray cells do no harm
    extend: Callable[[Batch], Batch] | None = None  # adds columns that come from other rows

    def cells(self, placed: Placed) -> dict[str, Cells]:
        chunk, start = placed.chunk, placed.rows_before
        cells = dict(chunk.load())
        for name, values in self.extras.items():
            if len(values) < start + chunk.span:
                raise wrong_length(name, values, f"{start + chunk.span:,} rows or more")
            run = values[start : start + chunk.span]
            cells[name] = run if chunk.positions is None else run[chunk.positions]
        return {name: column.compact() for name, column in cells.items()}

    def survey(self, origin: Origin, cells: Mapping[str, Cells]) -> Survey:
        """What text looks like does not matter where a model has fixed it as a category."""
        survey, labelled, in_doubt = Survey(), set(), set()
        for use in self.uses:
            if use.need is Need.LABEL:
                labelled.add(use.column)
            if use.need is Need.TIME or self.known.get(use) != _WORDS:
                in_doubt.add(use.column)
        for name, column in cells.items():
            if name in in_doubt:
                survey.add(origin, name, observe(column, self.na, name in labelled))
            else:
                survey.add(origin, name, WRITTEN if column.written else NO_EVIDENCE)
        return survey

    def first_look(self, origin: Origin, sample: dict[str, Cells]) -> Survey:
        cells = sample | {name: values[:SAMPLE_ROWS] for name, values in self.extras.items()}
        return self.survey(origin, {name: column.compact() for name, column in cells.items()})

    def survey_of(self, placed: Placed) -> Survey:
        return self.survey(placed.chunk.header.origin, self.cells(placed))


def wrong_length(name: str, values: Cells, rows: str) -> InputError:
    return InputError(
        f"{name} has {len(values):,} values, but the data has {rows}. Give one a row."
    )


@dataclass(frozen=True)
class Interpreter:
    wanted: Wanted
    plan: Plan

    def batch(self, placed: Placed, cells: Mapping[str, Cells] | None = None) -> Batch:
        chunk, wanted, readings = placed.chunk, self.wanted, self.plan.readings
        cells, origin = cells or wanted.cells(placed), chunk.header.origin
        batch = Batch({}, readings, chunk.span, chunk.positions, header=chunk.header)
        batch.first_row, batch.rows_before = placed.first_row, placed.rows_before
        batch.least_rows = placed.least_rows
        if wanted.stored and chunk.stored:
            batch.stored, batch.decimal_comma = chunk.stored(), self.plan.decimal_comma
        failed = {}
        for use in wanted.uses:
            column = cells[use.column]
            style = self.plan.style(origin, use.column) if column.kind is Kind.TEXT else _TYPED
            conversion = Conversion(column, readings[use], style, wanted.na)
            batch.columns[use] = conversion.column(use.need)
            if conversion.strays:
                failed[use] = conversion
        if failed and not self.plan.settled:
            raise PlanContradictedError
        if wanted.where or failed or chunk.totals:
            batch = self._checked(chunk, batch, failed)
        return wanted.extend(batch) if wanted.extend else batch

    def _checked(self, chunk: Chunk, batch: Batch, failed: Mapping[Use, Conversion]) -> Batch:
        """The rows that `where` keeps, of which none may be a total or have a stray cell."""
        where = self.wanted.where
        verdicts = where.test(batch) if where else np.ones(batch.rows)
        self._refuse_totals(chunk, batch, verdicts == 1)
        for use, conversion in failed.items():
            # A cell that `where` leaves out does no harm, unless `where` needed that cell.
            matters = verdicts != 0 if where and use in where.uses else verdicts == 1
            for stray in conversion.strays:
                if (rows := stray.rows & matters).any():
                    raise _stray_error(chunk, batch, use, conversion, stray, int(rows.argmax()))
        return _filtered(batch, where, verdicts) if where and self.wanted.filtered else batch

    def _refuse_totals(self, chunk: Chunk, batch: Batch, kept: Flags) -> None:
        if self.wanted.vouched_for is None:
            return
        vouched_for = set(map(loose, self.wanted.vouched_for))
        for total in chunk.totals:
            row = int(np.searchsorted(batch.input_rows(), total.row))
            if kept[row] and loose(total.column) not in vouched_for:
                name = in_formula(total.column)
                raise InputError(
                    f"{total.label!r}, at {batch.place(row)}, labels a total, but that row is not "
                    f'a sum of the rows above it. To leave such rows out, pass where="{name} not '
                    f'in [{total.label!r}]" (--where). If they are data, keep them with '
                    f'where="{name} not in []".'
                )


def _filtered(batch: Batch, where: Filter, verdicts: Floats) -> Batch:
    undecided = Counter[str]()
    if (unknown := np.isnan(verdicts)).any():
        for use in where.uses:  # each row counts once, so that the counts add up
            if (missing := missing_cells(batch.columns[use])) is not None:
                undecided[use.column] += int((unknown & missing).sum())
                unknown &= ~missing
        if unknown.any():
            raise InputError(f"where is undefined at {batch.place(unknown.argmax())}.")
    kept = verdicts == 1
    return replace(batch if kept.all() else batch.take(np.flatnonzero(kept)), undecided=undecided)


def _stray_error(
    chunk: Chunk, batch: Batch, use: Use, conversion: Conversion, stray: Stray, row: int
) -> InputError:
    if chunk.diagnose and (cause := chunk.diagnose(int(batch.input_rows()[row]))):
        return InputError(cause)
    cell, name = conversion.cell(row), use.column
    if conversion.cells.kind is not Kind.TEXT:
        shown, fix = str(cell), ". Convert the column"
    elif conversion.cells.category and use.need is Need.NUMBER:
        return InputError(f"Column {name!r} is a category, so it is not a number. Convert it.")
    else:
        shown = repr(str(cell).strip()[:60])
        fix = f". Correct it or, if it means missing, pass na=[{shown}] (--na on the command line)"
        fix = "" if stray.is_doubt else fix
    if use.need is Need.TERM and not conversion.reading.category:
        fix += f". To use the column as a category, write C({in_formula(use.column)})"
    return InputError(
        f"Column {use.column!r}, {batch.place(row)}, has {shown}, {stray.problem}{fix}."
    )
