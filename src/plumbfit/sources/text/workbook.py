"""A spreadsheet as CSV, so that it is read like any other file of cells."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from plumbfit.errors import InputError
from plumbfit.sources.names import listing, loose
from plumbfit.sources.options import option_hint
from plumbfit.sources.text.head import HEADER_WITHIN, names_among

_MARKED = re.compile(r"\W*\d[\d .']*[.,]\d+\W*\w{0,4}")


class Sheet(NamedTuple):
    text: bytes
    has_typed_numbers_only: bool  # so that each point is a decimal point


def sheet_as_text(path: Path, name: str, sheet: str | None, wanted: Collection[str]) -> Sheet:
    """The named sheet, or the only one that has the wanted columns."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(
                    f"{name} has no sheet {sheet!r}, only {listing(book.sheet_names)}."
                )
            chosen = sheet or _sheet_with(book, name, wanted)
            rows = _rows(book.get_sheet_by_name(chosen, load_merged_cells=not _is_ods(path)))
    except CalamineError as error:
        raise InputError(f"Cannot read {name} as a workbook: {error}. Save it again.") from error
    text = io.StringIO()
    is_plain = not any(isinstance(c, str) and _MARKED.fullmatch(c) for row in rows for c in row)
    csv.writer(text).writerows(map(_text if is_plain else _unmistakable, row) for row in rows)
    return Sheet(text.getvalue().encode(), is_plain)


def _is_ods(path: Path) -> bool:
    """Calamine cannot tell which cells of that format are merged."""
    with path.open("rb") as file:
        return b"opendocument" in file.read(200)


def _rows(sheet: CalamineSheet) -> list[list[Any]]:
    """A cell that is merged down several rows is the value of each."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _sheet_with(book: CalamineWorkbook, name: str, wanted: Collection[str]) -> str:
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    forms, scores = set(map(loose, wanted)), {}
    for sheet in book.sheet_names:
        rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(nrows=HEADER_WITHIN)
        scores[sheet] = max((names_among(list(map(_text, row)), forms) for row in rows), default=-1)
    best = [sheet for sheet, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]] == len(forms):
        hint = option_hint("sheet", repr(best[0]), "--sheet")
        raise InputError(
            f"The sheets {listing(best)} of {name} all have the columns. Choose one: {hint}."
        )
    return best[0]


def _text(cell: object) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _unmistakable(cell: object) -> str:
    """Beside numbers that were typed as text, 1.125 must not pass for a thousand."""
    text = _text(cell)
    return (
        f"{text}0" if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text else text
    )
