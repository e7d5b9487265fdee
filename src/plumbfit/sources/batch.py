"""A run of rows from a table, with each column in the form that its use needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from plumbfit.arrays import Array, Flags, Floats, Integers, Picks
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.times import Times
from plumbfit.sources.columns.conversion import Column, high_part
from plumbfit.sources.columns.kinds import Reading, Use
from plumbfit.sources.parts import Header

_NO_HEADER = Header(())


@dataclass(slots=True)
class Batch:
    """It stands for `span` rows of the input, and holds those at `positions` among them."""

    columns: dict[Use, Column]
    readings: Mapping[Use, Reading]
    span: int
    positions: Integers | None = None  # None: all of them
    first_row: int = 0  # within its file or table
    rows_before: int = 0  # in all the files
    least_rows: int = 0  # that the whole input is known to have
    header: Header = _NO_HEADER  # of its part
    decimal_comma: bool = False  # with `stored`, whether the table's first text has that mark
    undecided: Mapping[str, int] = field(default_factory=dict)  # rows that `where` cannot judge
    stored: pl.DataFrame | None = None  # all the input's columns and rows, if they were asked for

    @property
    def rows(self) -> int:
        return self.span if self.positions is None else len(self.positions)

    @property
    def file(self) -> str | None:
        return self.header.origin.name

    def spread(self, results: Floats) -> Floats:
        """From an entry a row, along the last axis, to one for each of the span, or NaN."""
        if self.positions is None:
            return results
        filled = np.full((*results.shape[:-1], self.span), np.nan)
        filled[..., self.positions] = results
        return filled

    def take(self, positions: Integers) -> Self:
        columns = {use: _take(column, positions) for use, column in self.columns.items()}
        kept = positions if self.positions is None else self.positions[positions]
        return replace(self, columns=columns, positions=kept)

    def numbers(self, use: Use) -> Array:
        column = self.columns[use]
        assert isinstance(column, np.ndarray)
        return column

    def labels(self, use: Use) -> Labels:
        column = self.columns[use]
        assert isinstance(column, Labels)
        return column

    def times(self, use: Use) -> Times:
        column = self.columns[use]
        assert isinstance(column, Times)
        return column

    @property
    def picks(self) -> Picks:
        return slice(None) if self.positions is None else self.positions

    def input_rows(self) -> Integers:
        """Each row's position among the `span`."""
        return np.arange(self.span) if self.positions is None else self.positions

    def place(self, row: int | np.integer) -> str:
        """Where a row is, for messages."""
        number = self.first_row + int(self.input_rows()[row])
        return (
            f"data row {number + 1} of {self.file}"
            if self.file
            else f"row {number} (counting from 0)"
        )


def _take(column: Column, positions: Integers) -> Column:
    return column.take(positions, axis=-1) if isinstance(column, np.ndarray) else column[positions]


def missing_cells(column: Column) -> Flags | None:
    """Where a column is missing; None if nowhere."""
    if isinstance(column, Labels):
        return column.codes < 0 if len(column) and column.codes.min() < 0 else None
    values = column.high if isinstance(column, Times) else high_part(column)
    if values.dtype.kind != "f":
        return None
    missing: Flags = np.isnan(values)
    return missing if missing.any() else None
