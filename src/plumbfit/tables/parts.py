"""A part of a table: one file, or one table in memory. Each gives its rows as Polars series."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plumbfit.arrays import Array
from plumbfit.checks import is_pandas, require_same_index
from plumbfit.core.labels import Labels
from plumbfit.errors import InputError
from plumbfit.tables.cells import Spelling

Cells: TypeAlias = pl.Series | Labels | Array
Chunk: TypeAlias = Mapping[str, Cells]

_MOST_ROWS, _MOST_CELLS = 1 << 18, 1 << 23


class StartAgainError(InputError):
    """A part has changed its way of reading, so the rows that it gave are void."""


def chunk_rows(columns: int, most: int = _MOST_ROWS) -> int:
    return max(min(most, _MOST_CELLS // max(columns, 1)), 1024)


class Part(ABC):
    name: str | None = None  # a file's
    columns: Sequence[str]
    spelling: Spelling
    rows: int | None = None  # where known without reading
    separator = ","
    is_text_file = False
    keeps_empty_rows = False  # in a sheet of cells
    most_rows = _MOST_ROWS  # of a chunk in memory

    @property
    def header(self) -> Sequence[str]:
        """The columns' names exactly as they were written."""
        return self.columns

    def frames(self) -> Iterator[pl.DataFrame]:
        """Every column, as it is stored."""
        return map(pl.DataFrame, self.chunks(self.columns))

    @abstractmethod
    def chunks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Chunk]:
        """One chunk or more. `numbers` names columns that a text file may parse as it reads."""

    def sample(self, names: Sequence[str]) -> Chunk:
        """The first rows."""
        return next(self.chunks(names))


class InMemoryPart(Part):
    """Columns that can be sliced. Each is converted only if it is used."""

    rows: int

    def __init__(self, table: Any, na: tuple[str, ...] | None) -> None:
        self._table, self._converted = table, dict[str, Cells]()
        keys = list(table.columns if hasattr(table, "columns") else table)
        self._keys = {str(key): key for key in keys}
        self.columns, self.spelling = list(map(str, keys)), Spelling(False, na)
        frames = table.values() if isinstance(table, Mapping) else [table]
        self.index = next(
            (v.index for v in frames if is_pandas(v, "Series") or is_pandas(v, "DataFrame")), None
        )
        self.rows = _common_length(table) if isinstance(table, Mapping) else len(table)

    def _column(self, name: str) -> Cells:
        if name not in self._converted:
            self._converted[name] = to_cells(name, self._table[self._keys[name]])
        return self._converted[name]

    def chunks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Chunk]:
        columns = {name: self._column(name) for name in names}
        return runs_of(columns, chunk_rows(len(names), self.most_rows))


def runs_of(chunk: Chunk, most: int) -> Iterator[Chunk]:
    """One run of rows or more, about equal, of at most this many."""
    rows = len(next(iter(chunk.values()), ()))
    count = -(-rows // most)
    if count <= 1:
        return iter([chunk])
    spans = (slice(rows * part // count, rows * (part + 1) // count) for part in range(count))
    return ({name: cells[span] for name, cells in chunk.items()} for span in spans)


class LazyPart(Part):
    """A Polars query, such as a scan of a Parquet or Arrow file."""

    def __init__(
        self, query: pl.LazyFrame, na: tuple[str, ...] | None, name: str | None = None
    ) -> None:
        self._query, self.name, self.spelling = query, name, Spelling(False, na)
        try:
            self.columns = query.collect_schema().names()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: BaseException) -> InputError:
        cause = str(error).partition("\n")[0]
        advice = " It may be damaged or cut short; write it again." if self.name else ""
        return InputError(f"Cannot read {self.name or 'the lazy frame'}: {cause}.{advice}")

    def _run(self, query: pl.LazyFrame) -> Iterator[Chunk]:
        try:
            yield from (frame.to_dict() for frame in frames_of(query))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise self._unreadable(error) from error

    def chunks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Chunk]:
        return self._run(self._query.select(pl.selectors.by_name(names)))

    def sample(self, names: Sequence[str]) -> Chunk:
        query = self._query.select(pl.selectors.by_name(names))
        schema = query.collect_schema()
        if pl.String in schema.dtypes():
            return next(self._run(query.head(1000)))
        return schema.to_frame().to_dict()


def frames_of(query: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """A query's result in flat memory: one frame or more.

    Frames come as the reader made them, to spare a copy, unless they are too short to be worth it.
    """
    schema, waiting, given = query.collect_schema(), list[pl.DataFrame](), False
    enough = chunk_rows(len(schema)) // 4
    for frame in query.collect_batches():
        waiting.append(frame)
        if sum(map(len, waiting)) >= enough:
            yield reduce(pl.DataFrame.vstack, waiting)
            waiting, given = [], True
    if waiting or not given:
        yield reduce(pl.DataFrame.vstack, waiting or [schema.to_frame()])


def part_of(table: Any, na: tuple[str, ...] | None) -> Part | None:
    """The part for a table in memory; None if this is not one."""
    if isinstance(table, pl.LazyFrame):
        return LazyPart(table, na)
    if isinstance(table, pl.DataFrame | Mapping) or is_pandas(table, "DataFrame"):
        return InMemoryPart(table, na)
    if hasattr(table, "column_names") and hasattr(table, "schema"):
        return InMemoryPart(_ArrowColumns(table), na)
    if isinstance(table, np.ndarray) and table.dtype.names:
        return InMemoryPart({name: table[name] for name in table.dtype.names}, na)
    return None


class _ArrowColumns:
    def __init__(self, table: Any) -> None:
        self._table, self.columns = table, table.column_names

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, name: str) -> Any:
        column, from_pandas = self._table[name], self._table.schema.pandas_metadata
        # Otherwise a dictionary is only an encoding, in the order in which values first appear.
        chosen_order = hasattr(column.type, "ordered") and (column.type.ordered or from_pandas)
        return column.to_pandas() if chosen_order else pl.Series(column)


def _common_length(table: Mapping[Any, Any]) -> int:
    lengths, indexes = {}, {}
    for name, values in table.items():
        if isinstance(values, str) or not hasattr(values, "__len__"):
            raise InputError(f"Column {name!r} must be a list or an array of values, one a row.")
        lengths[len(values)] = name
        if is_pandas(values, "Series"):
            indexes[name] = values.index
            require_same_index(f"Column {name!r}", values, next(iter(indexes.values())))
    if len(lengths) > 1:
        counts = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise InputError(f"The columns must have the same length, but {counts}.")
    return next(iter(lengths), 0)


def to_cells(name: str, values: Any) -> Cells:
    """One column in any container. Arrays of numbers are not copied."""
    if isinstance(values, pl.Series):
        return values
    if is_pandas(values, "DataFrame"):
        raise InputError(f"The table has two columns named {name!r}. Rename one.")
    dtype = getattr(values, "dtype", None)
    if hasattr(dtype, "categories"):
        coded = getattr(values, "cat", values)
        codes = np.asarray(coded.codes, np.int32)  # pandas' own may be too narrow to add to
        return Labels(codes, np.asarray(coded.categories.astype(object)), True)
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise InputError(f"Column {name!r} must have one dimension, not the shape {values.shape}.")
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return (
            np.asarray(values)
            if not np.ma.isMaskedArray(values)
            else np.ma.filled(values.astype(float), np.nan)
        )
    if hasattr(values, "chunks") or hasattr(values, "__arrow_c_array__"):
        return pl.Series(values)
    return _from_pandas(name, values)


def _from_pandas(name: str, values: Any) -> Cells:
    """Anything else: pandas knows all of Python's ways to say missing."""
    import pandas as pd

    series = pd.Series(values, copy=False)
    if isinstance(series.dtype, pd.SparseDtype):
        return to_cells(name, series.sparse.to_dense())
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if series.dtype == object:
        series = series.infer_objects() if series.notna().all() else series.convert_dtypes()
    if series.dtype.kind in "Mm":
        if getattr(series.dtype, "tz", None):
            series = series.dt.tz_convert(None)
        stamps = series.to_numpy()
        if stamps.dtype.kind in "Mm":
            coarse = np.datetime_data(stamps.dtype)[0] == "s"
            return pl.Series(stamps.astype(f"{stamps.dtype.kind}8[ms]") if coarse else stamps)
    if isinstance(series.array, pd.arrays.ArrowExtensionArray):
        return pl.Series(series.array.__arrow_array__())
    if series.dtype.kind in "fiub":
        numbers = series.to_numpy(getattr(series.dtype, "numpy_dtype", series.dtype), na_value=0)
        return pl.Series(numbers).set(pl.Series(series.isna().to_numpy()), None)
    try:
        codes, levels = pd.factorize(series)
    except TypeError as error:
        raise InputError(f"Column {name!r} must hold one number, text or date a row.") from error
    mixed = len(set(map(type, levels))) > 1
    distinct = pl.Series([str(level) for level in levels] if mixed else list(levels))
    return distinct.extend_constant(None, 1).gather(codes)
