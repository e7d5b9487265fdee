"""What the user may say about the data, and how files are read."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias, Union

from plumbfit.errors import InputError
from plumbfit.output import without_passwords

if TYPE_CHECKING:
    import polars as pl

    from plumbfit.sources.parts import Part

PathName: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Union[
    PathName,
    "Files",
    "Query",
    "pl.LazyFrame",
    "ArrowStream",
    "ArrowDataset",
    Iterable[object],
    Sized,
]
"""A table, a row, a stream, a path, `Files`, a `Query`, or a list or iterator of those."""

Missing: TypeAlias = str | float | Iterable[str | float]
"""The cell, or cells, that mean missing."""

Mark: TypeAlias = Literal[".", ","]


class ArrowStream(Protocol):
    def __arrow_c_stream__(self) -> object: ...


class ArrowDataset(Protocol):
    def count_rows(self) -> int: ...


@dataclass(frozen=True)
class Files:
    """Paths, with answers to whatever is ambiguous in them. Use it wherever `data` goes.

    Each option that is left out is found from the file.

    Args:
        paths: A path, a glob, a folder, a list of these, or "-" for standard input.
        separator: The character between cells. A space stands for any run of spaces and tabs.
        decimal: The decimal mark, "." or ",".
        encoding: The text encoding, such as "cp1250".
        header_line: The line that names the columns, counting from 1.
        day_first: Whether 01/02/2024 is the first of February.
        sheet: The sheet of a workbook.
        names: The columns' names, for a file with no header. With `header_line`, they replace it.
    """

    paths: PathName | Iterable[PathName]
    separator: str | None = None
    decimal: Mark | None = None
    encoding: str | None = None
    header_line: int | None = None
    day_first: bool | None = None
    sheet: str | None = None
    names: Sequence[str] | None = None
    # Copies of standard input and of pipes, so that these files can be read again.
    spools: dict[str, Path] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def listed(self) -> list[PathName]:
        return [self.paths] if isinstance(self.paths, str | os.PathLike) else list(self.paths)

    def __post_init__(self) -> None:
        from plumbfit.checks import check_choice, check_count  # NumPy would slow --help

        if isinstance(self.paths, Iterable) and not isinstance(self.paths, str | list):
            object.__setattr__(self, "paths", list(self.paths))  # it may be read several times
        separator = self.separator
        if separator is not None and not _is_separator(separator):
            raise InputError(f"separator must be one plain character, not {separator!r}.")
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.day_first not in (None, True, False):
            raise InputError(f"day_first must be True or False, not {self.day_first!r}.")
        if self.encoding:
            try:
                "".encode(self.encoding)
            except (LookupError, TypeError, ValueError):
                raise InputError(
                    f'{self.encoding!r} is an unknown encoding. Name one such as "cp1250".'
                ) from None
        if self.header_line is not None:
            check_count("header_line", self.header_line)
        if self.names is not None:
            names = tuple(self.names) if isinstance(self.names, Iterable) else ()
            if isinstance(self.names, str) or {type(name) for name in names} - {str} or not names:
                raise InputError(f'names must be a list such as ["y", "x"], not {self.names!r}.')
            object.__setattr__(self, "names", names)


def _is_separator(text: object) -> bool:
    return isinstance(text, str) and len(text) == 1 and text.isascii() and text not in '"\r\n\0'


@dataclass(repr=False, eq=False)
class Query:
    """A database's rows. Use it wherever `data` goes; each call that takes it runs it once.

    Args:
        sql: A SELECT, as text or as a SQLAlchemy statement. End it with ORDER BY a unique key
            where the rows' order matters, as for `predict`.
        connection: A DB-API, ADBC or DuckDB connection; a SQLAlchemy engine, connection or
            session; a SQLAlchemy URL; or the path of an SQLite or DuckDB file. A connection is
            left open, and nothing is committed.
        parameters: The values for the placeholders in `sql`, in the driver's own style.

    Example:
        >>> import sqlite3
        >>> query = Query("select 1 as x, 2 as y", sqlite3.connect(":memory:"))
    """

    sql: object
    connection: object
    parameters: Sequence[object] | Mapping[str, object] | None = None

    def __post_init__(self) -> None:
        if spell := getattr(type(self.connection), "render_as_string", None):  # SQLAlchemy's URL
            self.connection = spell(self.connection, hide_password=False)

    def __repr__(self) -> str:
        return f"Query({without_passwords(str(self.sql))!r}, ...)"

    @property
    def file(self) -> Path | None:
        """The database, if it was given as a file."""
        if not isinstance(self.connection, str | os.PathLike):
            return None
        path = re.sub("^(sqlite|duckdb):///", "", os.fspath(self.connection))
        return None if "://" in path else Path(os.path.expanduser(path))


class HeldQuery(Query):
    """The command's, which keeps its rows so that a fit and its report have the same ones."""

    part: "Part | None" = None

    @property
    def listed(self) -> list[PathName]:
        return [self.file] if self.file and os.path.isfile(self.file) else []


def option_hint(name: str, example: str, flag: str) -> str:
    return f"use plumbfit.Files(path, {name}={example}), or {flag} on the command line"


def missing_texts(na: Missing | None) -> tuple[str, ...] | None:
    if na is None:
        return None
    return tuple(map(str, na if isinstance(na, Iterable) and not isinstance(na, str) else [na]))
