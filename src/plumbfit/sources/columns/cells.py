"""A run of one column, as its source holds it."""

import re
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl

from plumbfit.arrays import Array, Flags, Integers, Picks
from plumbfit.core.data.doubles import EXACT_INTEGERS
from plumbfit.core.data.labels import Labels, count
from plumbfit.sources.columns.kinds import Kind
from plumbfit.sources.columns.texts import coded_text

Form: TypeAlias = Literal["whole", ".", ",", "three places"]
"""How a column's numbers are written. A mark is one that some cell of the file has proved."""

LONG_NUMBERS = (pl.Decimal, pl.Int128, pl.UInt128)  # which NumPy cannot hold
LONG_INTEGER = r"^-?[1-9][0-9]{15,299}$"

_DECIMAL = re.compile(r" *-?\d*[.,]\d+ *")
_MISSING_TEXT = ("NA",)
_MISSING_NUMBER = ("NA", "NaN", "null", "N/A", "#N/A", "nan", "NULL", "n/a")


class Category(IntEnum):
    """What a categorical type says of its levels."""

    UNLISTED = 1
    LISTED = 2  # in an order that someone chose
    ORDERED = 3  # in an order that has a meaning


class Periods(NamedTuple):
    frequency: str
    steps: Array  # for each value, the periods since 1970


@dataclass(frozen=True)
class Cells:
    """With `codes`, row i holds values[codes[i]], or nothing for −1."""

    values: pl.Series | Array
    codes: Integers | None = None
    category: Category | None = None
    written: bool = False  # in a file of cells, where the text is all that there is to go by
    parsed: Form | None = None  # from text of this form
    periods: Periods | None = None  # whose starts the values are
    value_labels: pl.Series | None = None  # for each value, which is a code, its label or null
    distinct: bool = False  # whether the values are known to differ, with no null among them

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def __getitem__(self, rows: Picks) -> Self:
        if self.codes is not None:
            return replace(self, codes=self.codes[rows])
        return replace(self, values=self.values[rows])

    def compact(self) -> "Cells":
        """Text with each distinct cell once, unless it is decimals, which seldom repeat."""
        if self.kind is not Kind.TEXT or self.codes is not None:
            return self
        first = [cell for cell in self.values[:30] if cell] if len(self) > 1000 else []
        return self if first and all(map(_DECIMAL.fullmatch, first)) else self.coded

    @cached_property
    def kind(self) -> Kind | None:
        """By the type alone, so TEXT for any text; None for no type."""
        return kind_of(self.values.dtype)

    @cached_property
    def coded(self) -> "Cells":
        """With each distinct value once, so that it is interpreted once."""
        values = self.values
        if self.codes is not None:
            return self
        if isinstance(values, np.ndarray):
            labels = Labels.of(values)
            # Floats keep their width, in which `na` is matched.
            levels = (
                labels.levels.astype(values.dtype) if values.dtype.kind == "f" else labels.levels
            )
            return replace(self, values=levels, codes=labels.codes)
        if self.kind in (Kind.TEXT, None):
            codes, texts = coded_text(values)
            return replace(self, values=texts, codes=codes, distinct=True)
        if values.dtype in LONG_NUMBERS:
            codes, texts = coded_text(values)
            # DuckDB gives a HUGEINT as a decimal, though it may have a digit too many for one.
            dtype = pl.Int128 if getattr(values.dtype, "scale", None) == 0 else values.dtype
            return replace(self, values=texts.cast(dtype), codes=codes, distinct=True)
        physical = values.to_physical()
        labels = Labels.of((physical.drop_nulls() if values.has_nulls() else physical).to_numpy())
        codes = labels.codes
        if values.has_nulls():
            codes = np.full(len(values), -1)
            codes[values.is_not_null().to_numpy()] = labels.codes
        distinct = pl.Series(labels.levels).cast(physical.dtype, strict=False).cast(values.dtype)
        return replace(self, values=distinct, codes=codes)

    @cached_property
    def counts(self) -> Integers:
        """How many rows have each value."""
        if self.codes is None:
            return np.ones(len(self.values), np.int64)
        return count(self.codes, len(self.values))[0]

    @property
    def has_values(self) -> bool:
        nulls = self.values.null_count() if isinstance(self.values, pl.Series) else 0
        return len(self.values) > nulls

    @cached_property
    def words(self) -> list[str | None]:
        """The values, which are text."""
        assert isinstance(self.values, pl.Series)
        return self.values.to_list()

    @cached_property
    def texts(self) -> pl.Series:
        """The values, without the spaces around them."""
        return pl.Series(self.values).str.strip_chars()

    def by_row(self, results: Array, nothing: float | bool = np.nan) -> Array:
        """From a result for each value, along the last axis, to one for each row."""
        if self.codes is None:
            return results
        padding = np.full(
            (*results.shape[:-1], 1), nothing, results.dtype if results.dtype.kind == "f" else None
        )
        return np.concatenate([results, padding], axis=-1).take(self.codes, axis=-1)


def kind_of(dtype: pl.DataType | np.dtype[np.generic]) -> Kind | None:
    if isinstance(dtype, np.dtype):
        return Kind.FLAG if dtype.kind == "b" else Kind.NUMBER
    if dtype.is_numeric():
        return Kind.NUMBER
    return _KINDS.get(dtype.base_type())


_KINDS = {
    pl.Boolean: Kind.FLAG,
    pl.Date: Kind.DATE,
    pl.Datetime: Kind.DATE,
    pl.Duration: Kind.DURATION,
    pl.Time: Kind.DURATION,
    pl.String: Kind.TEXT,
    pl.Categorical: Kind.TEXT,
}


def as_flags(found: pl.Series | Flags) -> Flags:
    """False for null."""
    return found if isinstance(found, np.ndarray) else found.fill_null(False).to_numpy()


def missing_numbers(na: tuple[str, ...] | None) -> list[str]:
    """The cells that mean missing among numbers or dates."""
    return ["", *(_MISSING_NUMBER if na is None else na)]


def long_codes(na: tuple[str, ...] | None) -> list[str]:
    """The integers that mean missing, and whose neighbours round to the same float."""
    whole = filter(re.compile(LONG_INTEGER).match, na or ())
    return [text for text in whole if abs(int(text)) >= EXACT_INTEGERS]


def missing_words(na: tuple[str, ...] | None, written: bool) -> list[str]:
    if not written:
        return list(na or ())
    return ["", *(_MISSING_TEXT if na is None else na)]


def present(cells: Cells, na: tuple[str, ...] | None) -> pl.Series:
    """The values' text, with null for each that would be missing among numbers."""
    texts = cells.texts
    missing = texts.is_in(missing_numbers(na))
    return texts.set(missing.fill_null(False), None) if missing.any() else texts
