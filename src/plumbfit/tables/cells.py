"""What a column of text holds, and its values."""

import secrets
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from plumbfit.arrays import Array
from plumbfit.core.labels import Labels
from plumbfit.errors import InputError
from plumbfit.tables import dates, numbers
from plumbfit.tables.batch import Kind, Need, high_part
from plumbfit.tables.options import option_hint

MISSING_TEXT = ("NA",)
MISSING_NUMBER = ("NA", "NaN", "null", "N/A", "#N/A", "nan", "NULL", "n/a")

_FLAGS = {"true": 1.0, "false": 0.0}
_FRACTION = r"^-?\d*\.\d+$"
_NOT_JUST_WORDS = r"^[^\p{L}]| \d{4}|^(?i:true|false|inf|infinity)$"
_MANY = 10  # distinct values with one unit: measurements rather than names like "4dr"


class StrayCellError(InputError):
    """A cell does not fit its column's kind. The reader adds the column's name and the row."""

    def __init__(self, row: int = 0, problem: str = "") -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem


@dataclass(frozen=True)
class Spelling:
    """How one file or table writes its cells."""

    untyped: bool  # a text file, where all that there is to go by is the cells
    na: tuple[str, ...] | None = None
    decimal: str | None = None  # the user's word
    usual_decimal: str | None = None  # what the other columns in use show
    semicolons: bool = False

    @property
    def plain_points(self) -> bool:
        """Whether 1.500 is one and a half."""
        mark = self.decimal or self.usual_decimal
        return mark == "." or (mark is None and not self.semicolons)

    @property
    def missing_numbers(self) -> list[str]:
        return ["", *(MISSING_NUMBER if self.na is None else self.na)]

    @property
    def missing_texts(self) -> list[str]:
        defaults = MISSING_TEXT if self.untyped else ()
        return [""] * self.untyped + list(defaults if self.na is None else self.na)

    def present(self, cells: pl.Series) -> pl.Series:
        """Trimmed, with null for each cell that would be missing in a column of numbers."""
        cells = cells.str.strip_chars()
        return cells.set(cells.is_in(self.missing_numbers).fill_null(False), None)


def census(cells: pl.Series, spelling: Spelling) -> Counter[str]:
    """Counts of what the cells look like. Those of two runs of cells add."""
    present = spelling.present(cells).drop_nulls()
    marked = len(cells) - cells.null_count() - len(present)
    result = Counter(cells=len(present), distinct=present.n_unique(), marked=marked)
    if not (values := present.cast(pl.Float64, strict=False)).has_nulls():
        result["code"] = int(loses_spellings(present, values))
        result["number"], result["distinct number"] = result["cells"], result["distinct"]
        result["fraction"] = 0 if spelling.untyped else int(present.str.contains(_FRACTION).sum())
    elif present.str.contains(_NOT_JUST_WORDS).any():
        result.update(_looks(present))
    return result


def loses_spellings(cells: pl.Series, values: pl.Series) -> bool:
    """Whether reading labels as numbers would lose a leading zero, or merge 3.1 with 3.10."""
    distinct = cells.drop_nulls().unique().str.replace(r"\.0*$", "").unique()
    long_ids = distinct.str.contains(r"^\d{16,}$").any()  # read as integers, which keep them apart
    merged = len(distinct) > values.drop_nulls().n_unique() and not long_ids
    return bool(merged or distinct.str.contains(r"^0\d").any())


def _looks(present: pl.Series) -> dict[str, int]:
    distinct, times = present.rename("cell").value_counts().get_columns()
    looks = {
        "number": numbers.looks_numeric(distinct),
        "date": dates.looks_like_date(distinct),
        "unit": numbers.has_unit(distinct),
        "percent": distinct.str.contains(r"^[-+]?[\d.,]+ ?%$"),
        "flag": distinct.str.to_lowercase().is_in(list(_FLAGS)),
        "fraction": distinct.str.contains(_FRACTION),
    }
    result = {name: int(times.filter(found).sum()) for name, found in looks.items()}
    result |= {f"distinct {name}": int(found.sum()) for name, found in looks.items()}
    if result["date"]:
        result |= zip(
            ("day first", "month first", "either"), dates.order_evidence(distinct), strict=True
        )
    return result


def kind_of(counts: Counter[str], need: Need, spelling: Spelling) -> Kind:
    """Most cells decide, so that a stray one is an error rather than a level."""

    def mostly(look: str) -> bool:
        by_value = 2 * counts[f"distinct {look}"] > counts["distinct"]
        return by_value or (2 * counts[look] > counts["cells"] and counts[f"distinct {look}"] > 1)

    def only(look: str) -> bool:
        return counts[look] == counts["cells"]

    if not counts["cells"]:
        return Kind.TEXT if need is Need.LABEL else Kind.NUMBER
    flags = only("flag") or (need is not Need.LABEL and 10 * counts["flag"] > 9 * counts["cells"])
    if flags and (spelling.untyped or need is Need.NUMBER):
        return Kind.FLAG
    if need is Need.LABEL:
        is_number = spelling.untyped and only("number") and not counts["code"]
        return Kind.NUMBER if is_number else Kind.TEXT
    if mostly("date"):
        return Kind.DATE
    # In a typed table, whole numbers that were kept as text are codes.
    codes = only("number") and not (spelling.untyped or counts["marked"] or counts["fraction"])
    measured = mostly("percent") or (mostly("unit") and counts["distinct unit"] >= _MANY)
    return (
        Kind.NUMBER
        if need is Need.NUMBER or measured or (mostly("number") and not codes)
        else Kind.TEXT
    )


def to_numbers(cells: pl.Series, spelling: Spelling) -> Array:
    cells = spelling.present(cells)
    grouped = not spelling.decimal and numbers.looks_grouped(cells.head(200))
    if spelling.plain_points and not grouped:
        values = cells.cast(pl.Float64, strict=False)
        if values.null_count() == cells.null_count():
            return values.to_numpy()
    tidied, usual = numbers.tidy(cells), spelling.usual_decimal
    mark = (
        spelling.decimal
        or numbers.decimal_mark(tidied)
        or (None if grouped and usual == "." else usual)
    )
    values = numbers.parse(tidied, mark or ".")
    _reject(cells, values.is_null(), "which is not a number")
    if mark is None:
        doubtful = tidied.str.contains("[.,]" if spelling.semicolons or grouped else ",")
        hint = option_hint("decimal", '","', '--decimal ","')
        problem = f'whose mark may be a decimal or a thousands mark. Say which: {hint} (or ".")'
        _reject(cells, doubtful, problem, may_be_missing=False)
    return values.to_numpy()


def to_whole_numbers(cells: pl.Series, spelling: Spelling) -> Labels | None:
    """Labels that keep every digit of long identifiers; None unless all cells are integers."""
    cells = spelling.present(cells)
    values = cells.cast(pl.Int64, strict=False)
    return number_labels(values) if values.null_count() == cells.null_count() else None


def number_labels(values: pl.Series) -> Labels:
    labels = Labels.of(values.fill_null(strategy="min").fill_null(strategy="zero").to_numpy())
    if values.has_nulls():
        labels.codes[values.is_null().to_numpy()] = -1
    return labels


def to_flags(cells: pl.Series, spelling: Spelling) -> Array:
    cells = spelling.present(cells)
    meanings = _FLAGS | {"1": 1.0, "0": 0.0}
    values = cells.str.to_lowercase().replace_strict(
        meanings, default=None, return_dtype=pl.Float64
    )
    _reject(cells, values.is_null(), "which is neither true nor false")
    return values.to_numpy()


def to_dates(cells: pl.Series, spelling: Spelling, day_first: bool | None) -> Array:
    cells = spelling.present(cells)
    days = dates.parse(cells, bool(day_first))
    _reject(cells, pl.Series(np.isnan(high_part(days))), "which is not a date like 2024-12-31")
    if day_first is None and dates.order_evidence(cells)[2]:
        differs = pl.Series(high_part(days) != high_part(dates.parse(cells, True)))
        hint = option_hint("day_first", "True", "--day-first")
        problem = (
            f"which may be day first or month first. Say which: {hint} (or False, --month-first)"
        )
        _reject(cells, differs, problem, may_be_missing=False)
    return days


def to_labels(cells: pl.Series, spelling: Spelling) -> Labels:
    coded = cells.cast(pl.Categorical(pl.Categories(secrets.token_hex(), "plumbfit")))
    dtype: Any = coded.dtype
    codes = coded.to_physical()
    if codes.has_nulls():
        codes = codes.cast(pl.Int32).fill_null(-1)
    levels = dtype.categories.to_series()
    if spelling.untyped:
        levels = levels.str.strip_chars().str.replace_all("\u00a0", " ").str.normalize("NFC")
    labels = Labels(codes.to_numpy().view(np.int32), levels.to_numpy())
    missing = spelling.missing_texts
    return without_levels(labels, missing) if missing or levels.has_nulls() else labels


def without_levels(labels: Labels, missing: list[str]) -> Labels:
    return labels.renamed([None if level in missing else level for level in labels.levels.tolist()])


def _reject(cells: pl.Series, bad: pl.Series, problem: str, may_be_missing: bool = True) -> None:
    rows = (bad & cells.is_not_null()).arg_true()
    if len(rows):
        text = cells[rows[0]][:60]
        fix = f". Correct it or, if it means missing, pass na=[{text!r}] (--na on the command line)"
        raise StrayCellError(rows[0], f"{text!r}, {problem}{fix if may_be_missing else ''}")
