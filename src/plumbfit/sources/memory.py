"""Tables in memory: pandas, Polars, Arrow, a dict of columns, a structured array or one row."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from plumbfit.checks import is_pandas, require_same_index
from plumbfit.errors import InputError
from plumbfit.sources.columns.cells import Cells
from plumbfit.sources.containers import cells_of
from plumbfit.sources.parts import SAMPLE_ROWS, Chunk, Header, Part, Request, even_runs, rows_for

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")

_NOT_COLUMNS = (Mapping, set, Iterator)


class InMemoryPart(Part):
    """Each column is converted only if it is used."""

    rows: int

    def __init__(self, table: Any) -> None:
        self._table, self._converted = table, dict[int, Cells]()
        self._from_pandas, self._levels = None, []
        if isinstance(table, Mapping):
            self._keys = list(table)
            self.rows, self.index = _length_and_index(table)
        elif _is_arrow(table):
            self._keys, self.rows = list(table.column_names), len(table)
            self._from_pandas = getattr(table.schema, "pandas_metadata", None)
        else:
            self._keys, self.rows = list(table.columns), len(table)
        columns = list(map(str, self._keys))
        if is_pandas(table, "DataFrame"):
            self.index = table.index
            # Each named level of its index is a column, unless there is one of that name.
            self._levels = [n for n in table.index.names if n is not None and str(n) not in columns]
        levels = list(map(str, self._levels))
        indexes = stored_indexes(columns, self._from_pandas) + levels
        self.header = Header(columns + levels, indexes=indexes)

    def _values(self, position: int) -> Any:
        if position < len(self._keys):
            return self._table[self._keys[position]]
        index = self._table.index
        return index.get_level_values(self._levels[position - len(self._keys)])

    def _cells(self, request: Request) -> dict[str, Cells]:
        found = self.header.find(request)
        for name, position in found.items():
            if position not in self._converted:
                values = self._values(position)
                self._converted[position] = cells_of(name, values, bool(self._from_pandas))
        return {name: self._converted[position] for name, position in found.items()}

    def chunks(self, request: Request) -> Iterator[Chunk]:
        cells = self._cells(request)
        for run in even_runs(self.rows, rows_for(len(cells), request.most_rows)):
            yield Chunk(self.header, run.stop - run.start, partial(self._taken, cells, run))

    def sample(self, request: Request) -> dict[str, Cells]:
        return self._taken(self._cells(request), slice(0, SAMPLE_ROWS))

    def _taken(self, cells: dict[str, Cells], run: slice) -> dict[str, Cells]:
        if run.stop - run.start >= self.rows:
            return cells
        return {name: column[run] for name, column in cells.items()}


def part_in_memory(table: Any) -> InMemoryPart | None:
    """None if this is not a table in memory."""
    if isinstance(table, np.ndarray) and table.dtype.names:
        return InMemoryPart({name: table[name] for name in table.dtype.names})
    is_frame = isinstance(table, pl.DataFrame) or is_pandas(table, "DataFrame") or _is_arrow(table)
    if is_frame:
        return InMemoryPart(table)
    if (record := as_record(table)) is not None:
        return InMemoryPart({name: _one_cell(value) for name, value in record.items()})
    return InMemoryPart(table) if isinstance(table, Mapping) else None


def as_record(row: Any) -> Mapping[Any, Any] | None:
    """One row by its names: a dict of single values, a pandas Series or a named tuple."""
    if isinstance(row, Mapping):
        is_row = False
        for value in row.values():
            if getattr(value, "ndim", 0):  # an array shows that columns were meant
                return None
            is_row = is_row or _is_single(value)  # a row may have lists that no model uses
        return row if is_row else None
    if is_pandas(row, "Series"):
        names = row.index.tolist()
        is_row = len(set(names)) == len(names) and any(isinstance(name, str) for name in names)
        return dict(zip(names, row.tolist(), strict=True)) if is_row else None
    return row._asdict() if hasattr(type(row), "_asdict") else None


def _is_single(value: object) -> bool:
    if isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0:
        return True
    return not (hasattr(value, "__len__") or isinstance(value, Iterator))


def _one_cell(value: object) -> object:
    if isinstance(value, np.ndarray):  # with no dimension
        return value.reshape(1)
    is_plain = type(value) in (float, bool) or (type(value) is int and abs(value) < 2**63)
    return np.array([value]) if is_plain else [value]


def stored_indexes(columns: list[str], from_pandas: Mapping[str, Any] | None) -> list[str]:
    """The columns that were a pandas index. `from_pandas` is what pandas notes in Arrow."""
    named = from_pandas.get("index_columns", ()) if from_pandas else ()
    return [name for name in columns if name in named or _UNNAMED_INDEX.fullmatch(name)]


def _is_arrow(table: object) -> bool:
    return hasattr(type(table), "column_names") and hasattr(table, "schema")


def _length_and_index(table: Mapping[Any, Any]) -> tuple[int, object]:
    """Those that all the columns share. Only pandas' series have an index."""
    lengths, index = {}, None
    for name, values in table.items():
        if _is_single(values) or isinstance(values, _NOT_COLUMNS):
            raise InputError(
                f"Column {name!r} must be a list or an array of values, one a row, as the others "
                "are. For one row, give every column a single value."
            )
        lengths[len(values)] = name
        if is_pandas(values, "Series"):
            index = values.index if index is None else index
            require_same_index(f"Column {name!r}", values, index)
    if len(lengths) > 1:
        counts = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise InputError(f"The columns must have the same length, but {counts}.")
    return next(iter(lengths), 0), index
