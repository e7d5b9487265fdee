"""A Polars query as a part of a table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import polars as pl

from plumbfit.errors import InputError
from plumbfit.sources.columns.cells import Cells
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.containers import cells_of
from plumbfit.sources.forks import require_working_polars
from plumbfit.sources.memory import stored_indexes
from plumbfit.sources.parts import (
    SAMPLE_ROWS,
    Chunk,
    Header,
    Part,
    Request,
    even_runs,
    gathered,
    rows_for,
)

_SHUFFLING_EXPRESSION = re.compile(
    r"\.(shuffle|sample\w*)\(|(?m:^\s*SELECT .*\.(unique|mode|value_counts)\(\)(\.alias\(\))?[],])"
)


class LazyPart(Part):
    _errors: tuple[type[BaseException], ...] = (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
    )

    def __init__(self, query: pl.LazyFrame, origin: Origin | None = None) -> None:
        require_working_polars()
        self._query, self.header = query, Header([], origin or Origin())
        with self._named_errors():
            self._schema = query.collect_schema()
            columns = self._schema.names()
            self.header = Header(columns, self.header.origin, self._indexes(columns))

    def _indexes(self, columns: list[str]) -> list[str]:
        return stored_indexes(columns, None)

    def _column(self, name: str, values: pl.Series) -> Cells:
        return cells_of(name, values)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            name, cause = self.header.origin.name, str(error).partition("\n")[0]
            advice = " It may be damaged or cut short; write it again." if name else ""
            raise InputError(f"Cannot read {name or 'the lazy frame'}: {cause}.{advice}") from error

    def _columns(self, request: Request) -> dict[str, str]:
        return {name: self.header.columns[k] for name, k in self.header.find(request).items()}

    def _cells(self, columns: dict[str, str], frame: pl.DataFrame) -> dict[str, Cells]:
        return {name: self._column(name, frame[column]) for name, column in columns.items()}

    def chunks(self, request: Request) -> Iterator[Chunk]:
        columns = self._columns(request)
        used = list(dict.fromkeys(columns.values())) or self.header.columns[:1]
        query = self._query if request.stored else self._query.select(pl.selectors.by_name(used))
        with self._named_errors():
            for frame in _frames(query):
                for run in even_runs(len(frame), request.most_rows):
                    rows = frame[run]
                    load = partial(self._cells, columns, rows)
                    yield Chunk(self.header, len(rows), load, stored=rows.clone)

    def sample(self, request: Request) -> dict[str, Cells]:
        columns = self._columns(request)
        if all(self._schema[column] != pl.String for column in columns.values()):
            return self._cells(columns, self._schema.to_frame())
        with self._named_errors():
            query = self._query.select(pl.selectors.by_name(set(columns.values())))
            return self._cells(columns, query.head(SAMPLE_ROWS).collect())

    def has_fixed_order(self) -> bool:
        if self.header.origin.name:
            return True
        with self._named_errors():
            plan = re.sub(r'"[^"]*"', "", self._query.explain(optimized=False))
            if _SHUFFLING_EXPRESSION.search(plan):
                return False
            return self._keeps_order(self._query._ldf.visit())

    def _keeps_order(self, visitor: Any) -> bool:
        """Of the query's current step. Only Polars' private visitor shows how a join is set."""
        try:
            step = visitor.view_current_node()
        except NotImplementedError:  # a step that it cannot show, such as a user's function
            step = None
        kind, inputs = type(step).__name__, visitor.get_inputs()
        if kind == "GroupBy" and not step.maintain_order:
            return bool(step.options.dynamic or step.options.rolling or not step.keys)
        if kind == "Distinct" and not step.options[2]:
            return False
        if kind == "Join":
            side = "left" if "AsOf" in str(step.options[0]) else step.options[5]
            if side == "none":
                return False
            inputs = inputs[:1] if side.startswith("left") else inputs[1:]
        for earlier in inputs:
            visitor.set_node(earlier)
            if not self._keeps_order(visitor):
                return kind == "Sort" and not self._has_ties(
                    [key.output_name for key in step.by_column]
                )
        return True

    def _has_ties(self, keys: list[str]) -> bool:
        """False if the result lacks the keys, which leaves the user's sort to be trusted."""
        if not set(keys) <= set(self.header.columns):
            return False
        rows = pl.struct(pl.selectors.by_name(set(keys)))
        return bool(self._query.select(rows.is_duplicated().any()).collect().item())


def _frames(query: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """A query's result in flat memory: one frame or more.

    Frames come as the reader made them, to spare a copy, unless they are too short to be worth it.
    Polars may skip a failing batch and raise only later, so no result counts until the end.
    """
    schema = query.collect_schema()
    for frames in gathered(query.collect_batches(), rows_for(len(schema)) // 4):
        yield reduce(pl.DataFrame.vstack, frames or [schema.to_frame()])
