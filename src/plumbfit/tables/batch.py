"""A run of rows from a table, with each column in the form that formulas compute on."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self, TypeAlias

import numpy as np

from plumbfit.arrays import Array, Flags, Integers
from plumbfit.core.labels import Labels

Column: TypeAlias = Array | Labels
"""Labels; numbers, with NaN for missing; or a 2 × n array of the high and low parts of numbers."""


class Kind(StrEnum):
    NUMBER = "number"
    FLAG = "true/false"
    DATE = "date"  # as days since 1970-01-01 UTC
    DURATION = "duration"  # in days
    TEXT = "text"


class Need(StrEnum):
    """How a column is used, from the weakest claim to the strongest."""

    LABEL = "label"  # only to tell rows apart: any kind will do
    ANY = "any"  # as a term of its own: text is a category
    NUMBER = "number"  # in arithmetic


@dataclass(slots=True)
class Batch:
    columns: dict[str, Column]
    rows: int
    first_row: int = 0  # within its file or table
    origin: str | None = None  # the file's name
    remote: bool = False  # on a cluster's worker, which its rows must not leave
    rows_before: int = 0  # in all the files
    positions: Integers | None = None  # of the rows, where some were taken out
    dates: tuple[str, ...] = ()

    def take(self, positions: Integers) -> Self:
        columns = {name: _take(column, positions) for name, column in self.columns.items()}
        kept = positions if self.positions is None else self.positions[positions]
        return replace(self, columns=columns, rows=len(positions), positions=kept)

    def where(self, row: Any) -> str:
        """A row's place, for messages."""
        return place(
            self.first_row + int(row if self.positions is None else self.positions[row]),
            self.origin,
        )


def place(row: int, origin: str | None) -> str:
    return f"data row {row + 1} of {origin}" if origin else f"row {row} (counting from 0)"


def _take(column: Column, positions: Integers) -> Column:
    return column[positions] if isinstance(column, Labels) else column.take(positions, axis=-1)


def high_part(values: Array) -> Array:
    return values[0] if values.ndim == 2 else values


def missing_cells(column: Column) -> Flags | None:
    """Where a column is missing; None if nowhere."""
    if isinstance(column, Labels):
        return column.codes < 0 if len(column) and column.codes.min() < 0 else None
    if column.dtype.kind != "f":
        return None
    missing: Flags = np.isnan(high_part(column))
    return missing if missing.any() else None


def days_from_ticks(ticks: Integers, per_day: int, missing: Flags) -> Array:
    """Days, with low parts: the time of day keeps its digits however late the date."""
    whole, rest = np.divmod(ticks, per_day)
    return days_and_fraction(np.where(missing, np.nan, whole), rest / per_day)


def days_and_fraction(whole: Array, fraction: Array) -> Array:
    high = whole + fraction
    return np.array([high, fraction - (high - whole)]) if fraction.any() else whole
