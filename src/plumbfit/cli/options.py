"""Arguments and options that several commands share."""

import csv
import os
from pathlib import Path
from typing import Annotated

from plumbfit.cli import choices
from plumbfit.cli.parsing import BuiltBy, argument, flag, option, spelling_of
from plumbfit.errors import InputError
from plumbfit.sources.options import Files, HeldQuery

_DATABASE_VARIABLE = "PLUMBFIT_DATABASE"

Formula = Annotated[
    str, argument("FORMULA", 'The target, then ~ and the terms: "log(price) ~ mileage + make".')
]
ModelPath = Annotated[Path, argument("MODEL", "A model's file, as fit --save writes it.")]

Json = Annotated[bool, flag("--json", "Print one JSON object.")]
Level = Annotated[float, option("SHARE", "The intervals' coverage.")]
Moments = Annotated[
    bool | None,
    flag(
        "--moments/--no-moments",
        "Whether to save the sums that updates and standard errors need; by default, unless they "
        "would reveal a row. The file remembers --moments.",
    ),
]
Order = Annotated[str | None, option("COLUMN", "The column of times, which orders the rows.")]
Panel = Annotated[str | None, option("COLUMN", "The column of units that each have a series.")]
Weights = Annotated[
    str | None, option("COLUMN", 'The column of weights, or an expression such as "1 / sd^2".')
]
Where = Annotated[
    str | None, option("CONDITION", """The rows to fit, such as "age < 5 & make != 'Alder'".""")
]
Missing = Annotated[
    list[str] | None,
    option("TEXT", "A cell text that means missing, in place of the defaults. Repeat for more."),
]
Scale = Annotated[
    choices.Scale,
    option("SCALE", "For a model of log(price): target, or original for the mean of price."),
]


def cells(line: str) -> list[str]:
    """As in a line of CSV, so that one in quotes may hold a comma."""
    return next(csv.reader([line], skipinitialspace=True), [])


def _data(
    files: Annotated[
        list[str] | None,
        argument(
            "FILE",
            "CSV, TSV, Parquet, Arrow, Excel, JSON Lines, Stata, SPSS or SAS files, globs or "
            "folders; - for standard input. Or use --query.",
        ),
    ] = None,
    separator: Annotated[
        str | None, option("CHARACTER", r"What stands between cells; \t for a tab.")
    ] = None,
    decimal: Annotated[choices.Mark | None, option("MARK", 'The decimal mark, "." or ",".')] = None,
    encoding: Annotated[str | None, option("NAME", "The text encoding, such as cp1250.")] = None,
    header_line: Annotated[
        int | None, option("N", "The line that names the columns, from 1.")
    ] = None,
    day_first: Annotated[
        bool | None, flag("--day-first/--month-first", "How to read 01/02/2024.")
    ] = None,
    sheet: Annotated[str | None, option("NAME", "The sheet of a workbook.")] = None,
    names: Annotated[
        list[str] | None,
        option("A,B", "Name the columns of a file with no header. Repeat for more."),
    ] = None,
    query: Annotated[str | None, option("SQL", "A SELECT, in place of files.")] = None,
    database: Annotated[
        str | None,
        option(
            "URL",
            "For --query: an SQLite or DuckDB file, or a URL such as postgresql://user@host/name. "
            f"By default, ${_DATABASE_VARIABLE}, which keeps a password out of the list of "
            "processes.",
        ),
    ] = None,
) -> Files | HeldQuery:
    given = [name for name, value in locals().items() if value not in (None, [])]
    if query is not None:
        if for_files := [name for name in given if name not in ("query", "database")]:
            stray = "FILE" if files else spelling_of(for_files[0])
            raise InputError(f"{stray} does not apply with --query. Leave one out.")
        if not (database := database or os.environ.get(_DATABASE_VARIABLE)):
            raise InputError(
                f"--query needs --database, or {_DATABASE_VARIABLE} in the environment."
            )
        return HeldQuery(query, database)
    if database is not None or not files:
        raise InputError("Give the data: either FILE, or --query with --database.")
    return Files(
        files,
        separator="\t" if separator == r"\t" else separator,
        decimal=decimal,
        encoding=encoding,
        header_line=header_line,
        day_first=day_first,
        sheet=sheet,
        names=[name for line in names for name in cells(line)] if names else None,
    )


Data = Annotated[Files | HeldQuery, BuiltBy(_data)]
