"""What the user may say about the data, and how files are read."""

import os
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Literal, TypeAlias, Union

from plumbfit.checks import check_choice, check_count
from plumbfit.errors import InputError

if TYPE_CHECKING:
    import polars as pl

PathName: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Union[PathName, "Files", "pl.LazyFrame", Iterable[object], Sized]
"""A table in memory or on Dask, a path, `Files`, or a list or iterator of those."""

Missing: TypeAlias = str | float | Iterable[str | float]
"""The cell, or cells, that mean missing."""

Mark: TypeAlias = Literal[".", ","]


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
    spools: dict[str, IO[bytes]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def listed(self) -> list[PathName]:
        return [self.paths] if isinstance(self.paths, str | os.PathLike) else list(self.paths)

    def __post_init__(self) -> None:
        if isinstance(self.paths, Iterable) and not isinstance(self.paths, str | list):
            object.__setattr__(self, "paths", list(self.paths))  # it may be read several times
        separator = self.separator
        if separator is not None and (len(str(separator).encode()) != 1 or separator in '"\r\n\0'):
            raise InputError(f"separator must be one plain character, not {separator!r}.")
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.header_line is not None:
            check_count("header_line", self.header_line)
        if self.names is not None:
            names = tuple(self.names) if isinstance(self.names, Iterable) else ()
            if isinstance(self.names, str) or {type(name) for name in names} - {str} or not names:
                raise InputError(f'names must be a list such as ["y", "x"], not {self.names!r}.')
            object.__setattr__(self, "names", names)


def option_hint(name: str, example: str, flag: str) -> str:
    return f"use plumbfit.Files(path, {name}={example}), or {flag} on the command line"


def missing_texts(na: Missing | None) -> tuple[str, ...] | None:
    if na is None:
        return None
    is_list = isinstance(na, Iterable) and not isinstance(na, str)
    return tuple(map(str, na)) if is_list else (str(na),)  # type: ignore[arg-type]
