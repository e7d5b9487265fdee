"""A part of a table, such as one file, and the chunks in which it gives its rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from typing import NamedTuple, TypeVar

import polars as pl

from plumbfit.arrays import Integers
from plumbfit.sources.columns.cells import Cells
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.names import find_columns
from plumbfit.sources.options import Mark

Rows = TypeVar("Rows", bound=Sized)

MOST_ROWS = 1 << 18
SAMPLE_ROWS = 1000

_MOST_CELLS = 1 << 23


def rows_for(columns: int, most: int = MOST_ROWS) -> int:
    """How many rows of this width to hold at once."""
    return max(min(most, _MOST_CELLS // max(columns, 1)), 1024)


def even_runs(rows: int, most: int) -> Iterator[slice]:
    """One run or more, about equal, of at most this many rows."""
    count = max(-(-rows // most), 1)
    return (slice(rows * run // count, rows * (run + 1) // count) for run in range(count))


def gathered(batches: Iterable[Rows], enough: int) -> Iterator[list[Rows]]:
    """Lists of batches, each but the last with enough rows. With no batch, one empty list."""
    waiting, rows, given = [], 0, False
    for batch in batches:
        waiting.append(batch)
        if (rows := rows + len(batch)) >= enough:
            yield waiting
            waiting, rows, given = [], 0, True
    if waiting or not given:
        yield waiting


class Request(NamedTuple):
    """What a pass wants of each part."""

    names: Sequence[str]
    aliases: Mapping[str, str]  # other names that they may have
    na: tuple[str, ...] | None
    most_rows: int
    stored: bool  # whether every column is wanted too, as it is stored
    # The decimal mark with which a column may be parsed as it is read; None if its text is needed.
    plain_mark: Callable[[Origin, str], Mark | None] | None = None


class Header(NamedTuple):
    """What is known of a part without its rows."""

    columns: Sequence[str]
    origin: Origin = Origin()
    indexes: Collection[str] = ()  # columns that only label the rows
    separator: str | None = None  # of a text file
    as_written: Sequence[str] = ()  # the columns' names, where they were tidied

    def find(self, request: Request) -> dict[str, int]:
        return find_columns(request.names, self.columns, self.origin.name, request.aliases)


class Total(NamedTuple):
    """A row that is labelled as a total, but is not the sum of rows above it."""

    row: int  # within its chunk's span
    column: str
    label: str


class Chunk(NamedTuple):
    """It stands for `span` rows, of which those at `positions` are data."""

    header: Header
    span: int
    load: Callable[[], dict[str, Cells]]  # the work, which any thread may do
    positions: Integers | None = None
    stored: Callable[[], pl.DataFrame] | None = None
    notes: tuple[str, ...] = ()
    totals: Sequence[Total] = ()
    diagnose: Callable[[int], str | None] | None = None  # the deeper cause of a row's stray cell


class Placed(NamedTuple):
    chunk: Chunk
    first_row: int  # within its file, or else among all the rows
    rows_before: int
    least_rows: int  # that the whole table is known to have


class Part(ABC):
    header: Header
    rows: int | None = None  # where it is known without reading
    index: object = None  # a pandas index, which values passed beside the table must share
    is_copy = False  # if so, every pass has the same order, whatever that is

    @abstractmethod
    def chunks(self, request: Request) -> Iterator[Chunk]:
        """One chunk or more."""

    @abstractmethod
    def sample(self, request: Request) -> dict[str, Cells]:
        """The first rows."""

    def has_fixed_order(self) -> bool:
        return True
