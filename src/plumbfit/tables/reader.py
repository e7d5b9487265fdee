"""Read the columns that a model uses from a source, in batches, each column as one kind."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from plumbfit.arrays import Floats
from plumbfit.checks import require_same_index
from plumbfit.core.labels import Labels
from plumbfit.core.progress import Progress
from plumbfit.core.threads import fold
from plumbfit.errors import InputError
from plumbfit.tables.batch import Batch, Column, Kind, Need, place
from plumbfit.tables.cells import StrayCellError, census, kind_of
from plumbfit.tables.columns import is_text, to_column, typed_kind
from plumbfit.tables.names import find_columns, loose
from plumbfit.tables.parts import (
    Cells,
    Chunk,
    InMemoryPart,
    Part,
    StartAgainError,
    chunk_rows,
    runs_of,
    to_cells,
)
from plumbfit.tables.source import Source

Result = TypeVar("Result")

_SAMPLE_ROWS = 1000


class _Raw(NamedTuple):
    chunk: Chunk
    part: Part
    first_row: int
    rows_before: int


class Reader:
    """`kinds` fixes the kinds that a model already knows; the others come from the data.

    `extras` are columns that the user passed beside the table, such as an array of weights.
    """

    def __init__(
        self,
        source: Source,
        needs: Mapping[str, Need],
        kinds: Mapping[str, Kind] | None = None,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        self.source, self.needs = source, needs
        self._extras = {name: to_cells(name, values) for name, values in (extras or {}).items()}
        self._names = [name for name in needs if name not in self._extras]
        for name, values in (extras or {}).items():
            require_same_index(name, values, getattr(source.first, "index", None))
        self.kinds = dict(kinds or {})
        self._settled = set(self.kinds)  # kinds that more rows cannot change
        self._day_first: dict[str, bool | None] = {}
        self._surveyed: set[str] = set()
        self._remote = False
        self.computed_columns = 0  # that each batch will grow by, which limits its rows
        for name, look in self.first_look().items():
            if isinstance(look, Kind):
                self.kinds.setdefault(name, look)
                self._settled.add(name)
                continue
            self._decide(name, look)
            if not look["cells"] or (look["either"] and self._day_first[name] is None):
                self._survey(name)

    def detached(self, source: Any = None) -> "Reader":
        """A plain reader that knows what this one does, for one partition on a worker."""
        reader = object.__new__(Reader)
        vars(reader).update(
            {name: copy.copy(value) for name, value in vars(self).items() if name != "source"}
        )
        reader.source, reader._remote = source, True
        return reader

    def require_rereadable(self, purpose: str) -> None:
        self.source.require_rereadable(purpose)

    def columns_of(self, part: Part) -> dict[str, str]:
        """The part's column for each name."""
        part.keeps_empty_rows = self.source.every_row
        return find_columns(self._names, part.columns, part.name, self.source.aliases)

    def first_look(self) -> dict[str, Kind | Counter[str]]:
        """Each column's kind by its type, or a census of its first cells where it is text."""
        part = self.source.first
        found = self.columns_of(part)
        sample = part.sample(list(dict.fromkeys(found.values())))
        looks: dict[str, Kind | Counter[str]] = {}
        for name in self.needs:
            cells = self._extras[name] if name in self._extras else sample[found[name]]
            if kind := typed_kind(name, cells):
                looks[name] = kind
            elif isinstance(cells, pl.Series) and self.kinds.get(name, Kind.DATE) is Kind.DATE:
                looks[name] = census(cells.head(_SAMPLE_ROWS).cast(pl.String), part.spelling)
        return looks

    def full_census(self, name: str) -> Counter[str]:
        counts = Counter[str]()
        for part in self.source.parts():
            column = self.columns_of(part)[name]
            for chunk in part.chunks([column]):
                if isinstance(cells := chunk[column], pl.Series) and is_text(cells):
                    counts.update(census(cells, part.spelling))
        return counts

    def _decide(self, name: str, counts: Counter[str]) -> None:
        if name not in self._settled:
            self.kinds[name] = kind_of(counts, self.needs[name], self.source.first.spelling)
        lead, given = counts["day first"] - counts["month first"], self.source.options.day_first
        self._day_first[name] = given if given is not None or not lead else lead > 0

    def _survey(self, name: str) -> bool:
        """Decide a column's kind from all of its rows. Returns whether that changed anything."""
        if name in self._surveyed or name in self._extras or not self.source.rereadable:
            return False
        before, counts = (self.kinds.get(name), self._day_first.get(name)), self.full_census(name)
        self._surveyed.add(name)
        if counts["cells"]:
            self._decide(name, counts)
        return before != (self.kinds.get(name), self._day_first.get(name))

    def retrying(self, attempt: Callable[[], Result]) -> Result:
        """Run a pass, and again whenever late rows show that the first ones misled."""
        while True:
            try:
                return attempt()
            except StartAgainError:
                if not self.source.rereadable:
                    raise
            except _MisreadError as error:
                changed = self._survey(error.column)
                if str(error) and not changed:  # without a message, it was only a doubt
                    raise InputError(str(error)) from None

    def fold(
        self, task: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self.retrying(partial(self.fold_once, task, merge))

    def fold_once(
        self, task: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        first = self.source.first
        small = self.source.is_one_table and isinstance(first, InMemoryPart) and first.rows < 50_000
        return fold(lambda raw: task(self._batch(raw)), self._raws(), merge, 1 if small else None)

    def map(self, task: Callable[[Batch], Floats]) -> Any:
        """The task's results, with one entry a row on their last axis, end to end."""
        parts = self.fold(lambda batch: [task(batch)], list.__iadd__)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def __iter__(self) -> Iterator[Batch]:
        return map(self._batch, self._raws())

    def _raws(self) -> Iterator[_Raw]:
        total = 0
        with Progress("rows") as progress:
            for part in self.source.parts():
                found, first_row = self.columns_of(part), 0
                labels = {found[name] for name in found if self._as_labels(name)}
                numbers = {
                    found[name] for name in found if self.kinds[name] is Kind.NUMBER
                } - labels
                chunks = part.chunks(
                    list(dict.fromkeys(found.values())) or part.columns[:1], numbers
                )
                most = chunk_rows(self.computed_columns, part.most_rows)
                for chunk in (run for whole in chunks for run in runs_of(whole, most)):
                    rows = len(next(iter(chunk.values())))
                    columns = {name: chunk[column] for name, column in found.items()}
                    for name, cells in self._extras.items():
                        self._check_length(name, total + rows, at_end=False)
                        columns[name] = cells[total : total + rows]
                    yield _Raw(
                        columns or {"": np.zeros(rows)},
                        part,
                        first_row if part.name else total,
                        total,
                    )
                    first_row, total = first_row + rows, total + rows
                    progress.advance(rows)
        for name in self._extras:
            self._check_length(name, total, at_end=True)

    def _check_length(self, name: str, rows: int, at_end: bool) -> None:
        length = len(self._extras[name])
        if length < rows or (at_end and length > rows):
            has = f"{rows:,} rows" if at_end else f"{rows:,} rows or more"
            raise InputError(
                f"{name} has {length:,} values, but the data has {has}. Give one a row."
            )

    def _as_labels(self, name: str) -> bool:
        return self.needs[name] is Need.LABEL or self.kinds[name] is Kind.TEXT

    def _batch(self, raw: _Raw) -> Batch:
        return replace(
            self.interpret(raw.chunk, raw.part, raw.first_row), rows_before=raw.rows_before
        )

    def interpret(self, chunk: Chunk, part: Part, first_row: int) -> Batch:
        columns = {name: self._column(name, chunk[name], part, first_row) for name in self.needs}
        dates = tuple(name for name, kind in self.kinds.items() if kind is Kind.DATE)
        rows = len(next(iter(chunk.values())))
        return Batch(columns, rows, first_row, part.name, self._remote, dates=dates)

    def _column(self, name: str, cells: Cells, part: Part, first_row: int) -> Column:
        kind, typed = self.kinds[name], typed_kind(name, cells)
        as_labels = self._as_labels(name)
        mismatch = (
            typed is not None and not as_labels and typed != kind and Kind.DATE in (typed, kind)
        )
        if mismatch or (typed is Kind.TEXT and not as_labels):
            raise InputError(
                f"Column {name!r} holds {typed} values in {part.name or 'this table'}, where "
                f"{kind} values are needed. Convert it."
            )
        try:
            day_first = self._day_first.get(name, self.source.options.day_first)
            column = to_column(cells, kind, as_labels, part.spelling, day_first)
        except StrayCellError as stray:
            where = place(first_row + stray.row, part.name)
            as_category = f" To use the column as a category, write C({name})." * (
                self.needs[name] is Need.ANY
            )
            raise _MisreadError(
                name, f"Column {name!r}, {where}, has {stray.problem}.{as_category}"
            ) from None
        if (
            isinstance(column, Labels)
            and typed is None
            and self._in_doubt(name, cells, column, part)
        ):
            raise _MisreadError(name, "")
        return column

    def _in_doubt(self, name: str, cells: Any, column: Labels, part: Part) -> bool:
        """Whether text has since filled with numbers, or numbered labels with codes like 01."""
        if name in self._settled or name in self._surveyed or not self.source.rereadable:
            return False
        if self.needs[name] is not Need.ANY:
            return self.kinds[name] is Kind.NUMBER and bool(
                census(cells.unique(), part.spelling)["code"]
            )
        levels = column.levels.tolist()
        if 2 * sum(loose(level)[:1].isdigit() for level in levels[-20:]) <= len(levels[-20:]):
            return False
        counts = census(pl.Series(levels), part.spelling)
        return kind_of(counts, Need.ANY, part.spelling) is not Kind.TEXT


class _MisreadError(InputError):
    """A column does not fit the kind that its first rows suggested."""

    def __init__(self, column: str, message: str = "") -> None:
        super().__init__(column, message)
        self.column = column

    def __str__(self) -> str:
        return str(self.args[1])
