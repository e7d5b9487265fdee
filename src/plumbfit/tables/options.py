"""What the user may say about how files are read."""

from dataclasses import dataclass, field
from typing import Any

from plumbfit.checks import check_choice, check_count
from plumbfit.errors import InputError


@dataclass(frozen=True)
class Files:
    """Paths, with answers to whatever is ambiguous in them. Use it wherever `data` goes.

    `paths` is a path, a glob, a folder, a list of these, or "-" for standard input. `header_line`
    counts from 1. Each option that is left out is found from the file.
    """

    paths: Any
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    day_first: bool | None = None
    sheet: str | None = None
    # What was read from standard input or a pipe, so that these files can be read again.
    _spools: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.separator is not None and len(str(self.separator).encode()) != 1:
            raise InputError(f"separator must be one plain character, not {self.separator!r}.")
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.header_line is not None:
            check_count("header_line", self.header_line)


def option_hint(name: str, example: str, flag: str) -> str:
    return f"use plumbfit.Files(path, {name}={example}), or {flag} on the command line"
