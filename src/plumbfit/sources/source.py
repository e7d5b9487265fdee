"""Whatever the user passes as `data`, as tables of parts."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, reduce
from itertools import chain, islice
from typing import Any, TypeVar

import polars as pl

from plumbfit.checks import is_pandas
from plumbfit.core.parallel import threads
from plumbfit.core.parallel.progress import Progress
from plumbfit.errors import InputError
from plumbfit.sources.columns.cells import Cells
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.lazy import LazyPart
from plumbfit.sources.memory import InMemoryPart, as_record, part_in_memory
from plumbfit.sources.options import Files, Query
from plumbfit.sources.parts import Header, Part, Placed, Request
from plumbfit.sources.paths import Location, locate

Result = TypeVar("Result")

_WORTH_THREADS = 50_000  # rows in memory


class Table(ABC):
    """Rows that can be read again and again."""

    rows: int | None = None  # where it is known without reading
    index: object = None  # a pandas index, which values passed beside the table must share

    @property
    @abstractmethod
    def header(self) -> Header:
        """Of the first part."""

    @abstractmethod
    def sample(
        self, request: Request, work: Callable[[Origin, dict[str, Cells]], Result]
    ) -> Result:
        """The work on the first rows, wherever they are."""

    @abstractmethod
    def chunks(self, request: Request, rows_before: int = 0) -> Iterator[Placed]: ...

    @abstractmethod
    def fold(
        self,
        request: Request,
        work: Callable[[Placed], Result],
        merge: Callable[[Result, Result], Result],
        rows_before: int = 0,
    ) -> Result:
        """Do the work on each chunk, wherever it is, and merge the results in order."""

    def has_fixed_order(self) -> bool:
        return True


class LocalTable(Table):
    """Files and tables in memory, end to end. A file is opened when its turn comes."""

    def __init__(self, pieces: list[Part | Location], wanted: Collection[str]) -> None:
        self.pieces, self.wanted = pieces, wanted
        self.is_copy = all(isinstance(piece, Part) and piece.is_copy for piece in pieces)
        if len(pieces) == 1 and isinstance(pieces[0], Part):
            self.rows, self.index = pieces[0].rows, pieces[0].index

    def _open(self, piece: Part | Location) -> Part:
        if isinstance(piece, Part):
            return piece
        from plumbfit.sources.files import open_file

        return open_file(piece, self.wanted)

    @cached_property
    def _first(self) -> Part:
        return self._open(self.pieces[0])

    @property
    def header(self) -> Header:
        return self._first.header

    def sample(
        self, request: Request, work: Callable[[Origin, dict[str, Cells]], Result]
    ) -> Result:
        return work(self.header.origin, self._first.sample(request))

    def chunks(self, request: Request, rows_before: int = 0) -> Iterator[Placed]:
        with Progress("rows") as progress:
            for part in chain([self._first], map(self._open, self.pieces[1:])):
                start = rows_before if part.header.origin.name else 0
                for chunk in part.chunks(request):
                    least_rows = max(self.rows or 0, rows_before + chunk.span)
                    yield Placed(chunk, rows_before - start, rows_before, least_rows)
                    rows_before += chunk.span
                    progress.advance(chunk.span)

    def fold(
        self,
        request: Request,
        work: Callable[[Placed], Result],
        merge: Callable[[Result, Result], Result],
        rows_before: int = 0,
    ) -> Result:
        chunks = self.chunks(request, rows_before)
        if self.rows is not None and self.rows < _WORTH_THREADS:
            return reduce(merge, map(work, chunks))
        return threads.fold(work, chunks, merge)

    def has_fixed_order(self) -> bool:
        return all(piece.has_fixed_order() for piece in self.pieces if isinstance(piece, Part))


class Source:
    """One table or, from an iterator, one for each of its items."""

    def __init__(self, first: Table, rest: Iterator[Table] | None = None) -> None:
        self.first, self._rest, self._started = first, rest, False

    @property
    def rereadable(self) -> bool:
        return self._rest is None

    @property
    def in_memory(self) -> bool:
        """Whether another pass is possible, and reads nothing."""
        if not (self.rereadable and isinstance(self.first, LocalTable)):
            return False
        return all(isinstance(piece, InMemoryPart) for piece in self.first.pieces)

    def tables(self) -> Iterator[Table]:
        """The caller's own thread advances an iterator, and only once it is done with a table."""
        if self._started:
            self.require_rereadable("This")
        self._started = True
        return chain([self.first], self._rest or ())

    def require_rereadable(self, purpose: str) -> None:
        if not self.rereadable:
            raise InputError(
                f"{purpose} needs a second pass over the rows, but an iterator can be read only "
                "once. Pass a list of tables, a lazy frame or file paths."
            )


class Opener(ABC):
    """Stands for data that another opens, as when several fits share one reading."""

    @abstractmethod
    def open(self, wanted: Collection[str]) -> Source: ...


def local_source(data: object, wanted: Collection[str]) -> Source:
    """`wanted` names columns that must be there; they show which row of a file is its header."""
    if isinstance(data, Opener):
        return data.open(wanted)
    if not (isinstance(data, Iterable) and _is_stream(data)):
        return Source(LocalTable(pieces_of(data), wanted))
    items = iter(data)
    head = list(islice(items, 1))
    if head and as_record(head[0]) is not None:
        from plumbfit.sources.streams.records import streamed_records

        return Source(LocalTable([streamed_records(head[0], items)], wanted))
    tables = (LocalTable(pieces_of(item), wanted) for item in chain(head, items))
    first = None
    for first in tables:  # an empty table shows nothing of its columns
        if first.rows != 0:
            break
    if first is None:
        raise InputError("The iterator gave no tables. If it was read before, make a new one.")
    return Source(first, tables)


def _is_stream(data: Iterable[object]) -> bool:
    if isinstance(data, str | bytes | list | tuple | dict | pl.DataFrame | pl.LazyFrame):
        return False
    if isinstance(data, Iterator):
        return not (isinstance(data, io.IOBase) or hasattr(data, "__arrow_c_stream__"))
    return not any(hasattr(data, name) for name in ("shape", "keys", "__arrow_c_stream__"))


def pieces_of(data: object) -> list[Part | Location]:
    if isinstance(data, str | os.PathLike | Files):
        return list(locate(data if isinstance(data, Files) else Files(data)))
    if isinstance(data, io.IOBase):
        raise InputError("data is an open file. Pass its path, or read it into a table first.")
    if part := LazyPart(data) if isinstance(data, pl.LazyFrame) else part_in_memory(data):
        return [part]
    if not isinstance(data, list | tuple):
        return [_streamed(data)]
    if not data:
        raise InputError("The list of files, tables or rows is empty.")
    if as_record(data[0]) is not None:
        from plumbfit.sources.streams.records import records_in_memory

        return [records_in_memory(data)]
    return [piece for item in data for piece in pieces_of(item)]


def _streamed(data: Any) -> Part:
    from plumbfit.sources.streams import arrow, database, spool

    if isinstance(data, Query):
        return database.query_part(data)
    if hasattr(type(data), "scanner"):
        return arrow.DatasetPart(data)
    stream = data.to_reader() if hasattr(type(data), "projected_schema") else data  # a scanner
    if hasattr(type(stream), "sql_query"):
        return database.RelationPart(stream)
    if hasattr(stream, "__arrow_c_stream__") and not is_pandas(stream, "Series"):
        return spool.SpooledPart(arrow.stream_batches(stream))
    raise InputError(
        "data must be a table (pandas, Polars, Arrow, Dask or a dict of columns), a row, a path, "
        f"a Query, or a list or iterator of those, but it holds a {type(data).__name__}. For "
        "arrays, use fit_arrays."
    )
