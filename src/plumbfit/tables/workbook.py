"""A spreadsheet, written out as CSV so that it is read like any other file of cells."""

import csv
from collections.abc import Collection
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from plumbfit.errors import InputError
from plumbfit.tables.layout import HEADER_WITHIN, header_score
from plumbfit.tables.names import listing
from plumbfit.tables.options import option_hint


def write_sheet(
    path: Path, name: str, sheet: str | None, wanted: Collection[str], output: Path
) -> None:
    """Write the named sheet, or the only one that has the wanted columns."""
    try:
        with (
            path.open("rb") as file,
            CalamineWorkbook.from_filelike(file) as book,
        ):
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(
                    f"{name} has no sheet {sheet!r}, only {listing(book.sheet_names)}."
                )
            chosen = sheet or _sheet_with(book, name, wanted)
            rows = book.get_sheet_by_name(chosen, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
    except CalamineError as error:
        raise InputError(f"Cannot read {name} as a workbook: {error}. Save it again.") from error
    with output.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(map(_text, row) for row in rows)


def _sheet_with(book: CalamineWorkbook, name: str, wanted: Collection[str]) -> str:
    scores = {}
    for sheet in book.sheet_names:
        rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(nrows=HEADER_WITHIN)
        scores[sheet] = max(
            (header_score(list(map(_text, row)), wanted)[0] for row in rows), default=-1
        )
    best = [sheet for sheet, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]] == len(wanted):
        hint = option_hint("sheet", repr(best[0]), "--sheet")
        raise InputError(
            f"The sheets {listing(best)} of {name} all have the columns. Choose one: {hint}."
        )
    return best[0]


def _text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text  # 1.125 is no thousand
