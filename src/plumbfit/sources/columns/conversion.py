"""Cells in the one form that their reading gives them: numbers, labels or times."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple, TypeAlias, get_args

import numpy as np
import polars as pl

from plumbfit.arrays import Array, Flags
from plumbfit.core.data.doubles import split_integers
from plumbfit.core.data.labels import Labels, objects
from plumbfit.core.data.times import Times
from plumbfit.kernels.packing import readable
from plumbfit.sources.columns import dates, numbers, periods
from plumbfit.sources.columns.cells import (
    LONG_INTEGER,
    LONG_NUMBERS,
    Category,
    Cells,
    as_flags,
    long_codes,
    missing_words,
    present,
)
from plumbfit.sources.columns.instants import Instants
from plumbfit.sources.columns.kinds import TIMES, Kind, Level, Need, Reading, Style
from plumbfit.sources.options import Mark, option_hint

Column: TypeAlias = Array | Labels | Times
"""Numbers have NaN for missing, and are 2 × n where low parts follow the high ones."""

_READ_IN_PLACE = (pl.Int64, pl.Int32, pl.UInt64)
_FLAGS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}
_ALSO_FIT = {
    Kind.NUMBER: (Kind.FLAG,),
    Kind.FLAG: (Kind.NUMBER,),
    Kind.DURATION: (Kind.NUMBER,),
    Kind.PERIOD: (Kind.DATE,),
}
_SAY_THE_MARK = 'whose mark may be a decimal or a thousands mark. Say which: {} (or ".")'.format(
    option_hint("decimal", '","', '--decimal ","')
)
_SAY_THE_ORDER = (
    "which may be day first or month first. Say which: {} (or False, --month-first)".format(
        option_hint("day_first", "True", "--day-first")
    )
)


class Stray(NamedTuple):
    """Rows whose cells do not fit the reading. They are missing in the column."""

    rows: Flags
    problem: str
    is_doubt: bool = False  # whether an option would settle it


@dataclass
class Conversion:
    """Work is done on `cells.values`, and spread to the rows at the end."""

    cells: Cells
    reading: Reading
    style: Style
    na: tuple[str, ...] | None
    strays: list[Stray] = field(default_factory=list)

    def column(self, need: Need) -> Column:
        if need is Need.TIME:
            return self._times()
        return self._labels() if self.reading.category else self._by_row(self._numbers())

    def _by_row(self, values: Array) -> Array:
        """Missing rows make floats of integers, which then need their low parts."""
        return values if self.cells.codes is None else self.cells.by_row(split_integers(values))

    def cell(self, row: int) -> object:
        return self.cells.values[row if self.cells.codes is None else int(self.cells.codes[row])]

    def _reject(self, bad: pl.Series | Flags, problem: str, is_doubt: bool = False) -> None:
        if (bad := as_flags(bad)).any() and (rows := self.cells.by_row(bad, False)).any():
            self.strays.append(Stray(rows, problem, is_doubt))

    def _fits(self) -> bool:
        """Whether there are values of the reading's kind, or text that may spell them."""
        kind, wanted = self.cells.kind, self.reading.kind
        if kind in (wanted, Kind.TEXT, *_ALSO_FIT.get(wanted, ())):
            return True
        values = pl.Series(self.cells.values)
        values = values.fill_nan(None) if kind is Kind.NUMBER else values
        self._reject(values.is_not_null(), f"a {kind} where a {wanted} is needed")
        return False

    # Numbers

    def _numbers(self) -> Array:
        cells, kind = self.cells, self.reading.kind
        if not self._fits():
            return np.full(len(cells.values), np.nan)
        if cells.kind in (Kind.NUMBER, Kind.FLAG):
            return self._without_codes(self._known_codes())
        if kind is Kind.NUMBER:
            plain = self._plain_texts()
            return self._without_codes(self._parsed_numbers(plain), plain)
        return self._flags() if kind is Kind.FLAG else self._instants().in_days()

    def _known_codes(self) -> pl.Series | Array:
        """The values, less those whose labels `na` lists."""
        values, labels = self.cells.values, self.cells.value_labels
        if labels is None or not self.na:
            return values
        return np.where(as_flags(labels.is_in(self.na)), np.nan, values)

    def _without_codes(self, values: pl.Series | Array, texts: pl.Series | None = None) -> Array:
        """As kernels read them, with NaN for numbers such as -999 that `na` lists."""
        array, missing = _as_array(values)
        if self.na and array.dtype.kind != "b":
            codes = np.array(missing_codes(self.na))
            coded = np.isin(array, codes.astype(array.dtype) if array.dtype.kind == "f" else codes)
            if (long := long_codes(self.na)) and coded.any():
                digits = pl.Series(values if texts is None else texts).filter(coded).cast(pl.String)
                is_near = np.isin(array[coded], list(map(float, long)))
                is_other = as_flags(digits.str.contains(LONG_INTEGER) & ~digits.is_in(long))
                coded[coded] = ~(is_near & is_other)
            missing = coded if missing is None else coded | missing
        if missing is None or not missing.any():
            return array
        return np.where(missing, np.nan, split_integers(array))

    def _plain_texts(self) -> pl.Series:
        """Text numbers as a program would write them."""
        texts, mark, unit = present(self.cells, self.na), self.style.decimal, self.reading.unit
        if mark == "." and not unit and _are_floats(texts):
            return texts
        digits = texts
        if unit:
            digits = texts.str.strip_suffix(unit).str.strip_chars()
            digits = digits.set(~texts.str.ends_with(unit).fill_null(True), None)
        tidied = numbers.tidy(digits)
        plain = numbers.plain(tidied, mark or ".")
        in_unit = f" in {unit}" if unit else ""
        self._reject(plain.is_null() & texts.is_not_null(), f"which is not a number{in_unit}")
        if mark is None:
            self._reject(tidied.str.contains("[.,]") & plain.is_not_null(), _SAY_THE_MARK, True)
        return plain

    def _parsed_numbers(self, plain: pl.Series) -> pl.Series:
        values = plain.cast(pl.Float64, strict=False)
        if self.reading.unit == "%":  # moving the point rounds once, as a spreadsheet does
            return (plain + "e-2").cast(pl.Float64, strict=False).fill_null(values / 100)
        whole = plain.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == plain.null_count() else values

    def _flags(self) -> Array:
        texts = present(self.cells, self.na)
        flags = texts.str.to_lowercase().replace_strict(
            _FLAGS, default=None, return_dtype=pl.Float64
        )
        self._reject(flags.is_null() & texts.is_not_null(), "which is neither true nor false")
        return flags.to_numpy()

    # Dates, durations and periods

    def _instants(self) -> Instants:
        kind = self.reading.kind
        if self.cells.kind is not Kind.TEXT:
            instants = Instants.of_typed(pl.Series(self.cells.values))
        elif kind is Kind.DATE:
            instants = self._parsed_dates()
        elif kind is Kind.DURATION:
            instants = dates.parse_durations(present(self.cells, self.na))
            self._require_all(instants.missing, "which is not a duration like 1:30:00")
        else:
            starts = self._parsed_periods().starts
            instants = Instants(starts, np.zeros(len(starts), np.int64))
        if self.na and kind is Kind.DATE:
            return instants.without(dates.parse_dates(pl.Series(self.na), False))
        return instants

    def _require_all(self, failed: Flags, problem: str) -> None:
        if failed.any():
            self._reject(failed & present(self.cells, self.na).is_not_null().to_numpy(), problem)

    def _parsed_dates(self) -> Instants:
        texts, day_first = present(self.cells, self.na), self.style.day_first
        instants = dates.parse_dates(texts, bool(day_first))
        if day_first is None:
            first, second = dates.leading_pairs(texts)
            self._reject((first != second) & (first <= 12) & (second <= 12), _SAY_THE_ORDER, True)
        self._require_all(instants.missing, "which is not a date like 2024-12-31")
        return instants

    def _parsed_periods(self) -> periods.Parsed:
        parsed = periods.parse_periods(present(self.cells, self.na))
        self._require_all(np.isnan(parsed.steps), "which is not a period like 2024-12 or 2024-Q4")
        return parsed

    def _times(self) -> Times:
        cells, kind = self.cells, self.reading.kind
        if self.reading.category:
            ranks = np.arange(len(cells.values), dtype=float)
            return Times(np.where(self._labels().codes < 0, np.nan, cells.by_row(ranks)))
        if kind is Kind.PERIOD and (cells.periods or cells.kind is Kind.TEXT):
            return Times(cells.by_row((cells.periods or self._parsed_periods()).steps))
        if kind in TIMES and cells.kind in (kind, Kind.TEXT):
            instants = self._instants()
            low = cells.by_row(instants.fractions, 0.0) if instants.nanoseconds.any() else None
            return Times(cells.by_row(instants.days), low, countable=False)
        return Times.of(self._by_row(self._numbers()))

    # Labels

    def _labels(self) -> Labels:
        cells = self.cells = self.cells.coded
        assert cells.codes is not None
        levels = self._levels()
        listed = cells.category is not None and cells.category >= Category.LISTED
        listed |= cells.value_labels is not None and self.reading.kind is Kind.TEXT
        if isinstance(levels, np.ndarray):
            labels = Labels(cells.codes, levels, listed)
            return (
                labels.only(~np.isnan(high_part(self._without_codes(levels))))
                if self.na
                else labels
            )
        labels = Labels(cells.codes, objects(levels), listed)
        unchanged = cells.distinct and cells.kind is Kind.TEXT and levels == cells.words
        return labels if unchanged else labels.renamed(levels)

    def _levels(self) -> Array | Sequence[Level | None]:
        """For each value. An array holds numbers that are all there, and all different."""
        cells, kind = self.cells, self.reading.kind
        if cells.kind is None:
            return [None] * len(cells.values)
        if kind in (Kind.TEXT, Kind.PERIOD):
            return self._words()
        if not self._fits():
            return [None] * len(cells.values)
        if kind is Kind.NUMBER or cells.kind is Kind.NUMBER:
            return self._number_levels()
        if kind is Kind.FLAG:
            return [None if v != v else bool(v) for v in self._numbers().tolist()]
        instants = self._instants()
        return instants.as_dates() if kind is Kind.DATE else instants.as_durations()

    def _number_levels(self) -> Array | Sequence[Level | None]:
        values = self.cells.values
        if self.cells.kind is Kind.TEXT:
            values = self._plain_texts()
            whole = values.cast(pl.Int64, strict=False)
            if not whole.has_nulls() and whole.n_unique() == len(whole):
                return whole.to_numpy()
        elif isinstance(values, np.ndarray):
            return values
        elif values.dtype not in LONG_NUMBERS:
            if not values.has_nulls():
                return values.to_numpy()
            values = values.cast(pl.Int8) if values.dtype == pl.Boolean else values
        long = long_codes(self.na)
        codes = {*missing_codes(self.na or (), but=long), *map(int, long)}
        levels = (None if v is None else numbers.level_of(str(v)) for v in values)
        return [None if level in codes else level for level in levels]

    def _words(self) -> Sequence[Level | None]:
        cells = self.cells
        if cells.kind is Kind.TEXT:
            words = list(map(_tidy, cells.words)) if cells.written else cells.words
        elif cells.value_labels is not None:
            codes = self._without_codes(cells.values).tolist()
            pairs = zip(codes, cells.value_labels, strict=True)
            words = [None if math.isnan(code) else text or as_word(code) for code, text in pairs]
        else:
            assert cells.kind is not None
            typed = Conversion(cells, Reading(cells.kind, category=True), self.style, self.na)
            words = [None if level is None else as_word(level) for level in typed._levels()]
        missing = set(missing_words(self.na, cells.written))
        return [None if word in missing else word for word in words] if missing else words


def _tidy(word: str | None) -> str | None:
    if word is None or word.isascii():
        return word and word.strip()
    return unicodedata.normalize("NFC", word.strip().replace("\u00a0", " "))


def _are_floats(texts: pl.Series) -> bool:
    return texts.cast(pl.Float64, strict=False).null_count() == texts.null_count()


def as_word(level: Level | np.generic) -> str:
    """A level as a text file would hold it."""
    return str(level if isinstance(level, str | bool | np.bool_) else numbers.level_of(str(level)))


def _as_array(values: pl.Series | Array) -> tuple[Array, Flags | None]:
    """Numbers, uncopied where they can be, and which of any integers are missing."""
    if isinstance(values, np.ndarray):
        return readable(values), None
    if values.dtype in (pl.Float64, pl.Float32):
        return values.to_numpy(), None
    if values.dtype in _READ_IN_PLACE:
        missing = values.is_null().to_numpy() if values.has_nulls() else None
        return (values if missing is None else values.fill_null(0)).to_numpy(), missing
    if values.dtype == pl.Decimal:  # through its digits, which round once
        values = values.cast(pl.String)
    return values.cast(pl.Float64).to_numpy(), None


def missing_codes(na: Sequence[str], but: Sequence[str] = ()) -> list[float]:
    """The numbers among the cells that mean missing."""
    codes = []
    for text in na:
        try:
            codes += [] if text in but else [float(Decimal(text))]
        except (ArithmeticError, ValueError):
            continue
    return [code for code in codes if math.isfinite(code)]


def high_part(values: Array) -> Array:
    return values[0] if values.ndim == 2 else values


def level_for(text: str, reading: Reading) -> Level:
    """The level that this text means in a category; the text itself if it means none."""
    if reading.kind in (Kind.TEXT, Kind.PERIOD):
        return text
    for mark in get_args(Mark):
        conversion = Conversion(Cells(pl.Series([text])), reading, Style(mark), None)
        labels = conversion.column(Need.LABEL)
        assert isinstance(labels, Labels)
        if not conversion.strays and labels.codes[0] >= 0:
            level: Level = labels.levels.tolist()[0]
            return level
    return text
