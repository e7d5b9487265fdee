"""A model for the window of rows that ends at each row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import numpy as np
import polars as pl

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.checks import check_count
from plumbfit.core.labels import Labels, inverse
from plumbfit.core.many import Wanted
from plumbfit.core.rows import Block, placed
from plumbfit.core.times import Times
from plumbfit.core.windows import Windows, solve_windows
from plumbfit.design.design import Design, groups_of
from plumbfit.design.role_columns import RoleColumns
from plumbfit.design.roles import Role, Roles
from plumbfit.design.tally import Census
from plumbfit.errors import InputError
from plumbfit.fitting.many import Columns, Many
from plumbfit.sources.batch import Batch, missing_cells
from plumbfit.sources.options import Data, Missing
from plumbfit.sources.parts import MOST_ROWS


def fit_rolling(
    formula: str,
    data: Data,
    window: int | Literal["expanding"] | None,
    *,
    by: str | Sequence[str] | None = None,
    order: Role | None = None,
    panel: str | None = None,
    where: str | None = None,
    min_rows: int | None = None,
    weights: Role | None = None,
    se: bool = False,
    r2: bool = False,
    na: Missing | None = None,
) -> pl.DataFrame:
    """One row for each input row, in input order, with the columns of `fit_groups`.

    Incomplete rows keep their place in a window but are not fitted.

    Args:
        formula: Such as "log(price) ~ mileage".
        data: The table, in any form that `fit` takes but Dask's.
        window: Each fit is of its row and this many, less one, before it. "expanding" or None
            reaches back to the first row.
        by: The column, or the columns, within whose groups the windows run.
        order: Each row's time, which sorts the rows; by default, they are taken as they come.
        panel: Each row's unit. No window spans two units, so it serves as one more key in `by`.
        where: The rows to use. The others are in no window, and have the status "left_out".
        min_rows: How many complete rows a window needs for a fit; by default, it must be full.
        weights: A column's name, an expression, or one value a row.
        se: Whether to add a column se_<term> for each term.
        r2: Whether to add the column fit_r2.
        na: The cells that mean missing, in place of the defaults.
    """
    length = _length(window, min_rows)
    if hasattr(type(data), "dask"):
        raise InputError(
            "A rolling fit needs its rows in one process. Compute the Dask DataFrame first."
        )
    if panel is not None:
        by = list(dict.fromkeys([*([by] if isinstance(by, str) else by or []), panel]))
    many = Many.open(
        formula, data, by, Roles(weights, order=order, where=where), na, None, MOST_ROWS
    )
    many.table.reader.require_fixed_order("A rolling fit")
    parts = many.scan(_Part.of, list.__iadd__)
    reduce(Census.__add__, (part.census for part in parts)).report()
    whole = _Part.joined(parts)
    sequence, runs = whole.sequence()
    starts, stops, unfilled = _row_windows(runs, length)
    if not whole.complete.all():
        before = np.append(0, np.cumsum(whole.complete[sequence]))
        starts, stops = before[starts], before[stops]
    windows = Windows(*whole.take_complete(sequence), starts, stops)
    solved = solve_windows(windows, Wanted(many.table.formula.intercept, se, r2), whole.float32)
    counts = stops - starts
    fits = many.frame(counts, solved, counts < min_rows if min_rows else unfilled)
    fits = fits if isinstance(sequence, slice) else fits[inverse(sequence)]
    return _for_each_input_row(pl.DataFrame([*whole.key_columns(many), *fits]), whole.used)


def _length(window: int | str | None, min_rows: int | None) -> int | None:
    if min_rows is not None:
        check_count("min_rows", min_rows)
    if window is None or window == "expanding":
        return None
    check_count('window, unless it is "expanding",', window)
    if min_rows is not None and min_rows > int(window):
        raise InputError(f"min_rows is {min_rows}, which a window of {window} rows never reaches.")
    return int(window)


def _row_windows(runs: Integers, length: int | None) -> tuple[Integers, Integers, Flags]:
    """Each row's window within its run of rows: the start, the stop, and whether it is unfilled."""
    sizes = runs[:, 1] - runs[:, 0]
    stops = np.arange(1, sizes.sum() + 1)
    if length is None:
        return np.repeat(runs[:, 0], sizes), stops, np.zeros(len(stops), bool)
    firsts = runs[0, 0] if len(runs) == 1 else np.repeat(runs[:, 0], sizes)
    starts = stops - length
    unfilled = starts < firsts
    return np.maximum(starts, firsts, out=starts), stops, unfilled


def _for_each_input_row(fits: pl.DataFrame, used: Flags) -> pl.DataFrame:
    if used.all():
        return fits
    figures = fits.columns[fits.columns.index("fit_n") + 1 :]
    left_out = fits.clear(1).with_columns(
        [pl.lit(np.nan).alias(name) for name in figures],
        fit_status=pl.lit("left_out"),
        fit_n=pl.lit(0, fits.schema["fit_n"]),
    )
    return pl.concat([fits, left_out])[np.where(used, np.cumsum(used) - 1, len(fits))]


@dataclass
class _Part:
    """Input rows: the numbers of the complete ones, and the keys of all that are used."""

    used: Flags  # for each input row
    complete: Flags  # for each that is used
    rows: Floats
    weights: Floats  # or empty
    groups: Labels | None
    times: Times | None
    census: Census
    float32: frozenset[int]

    @classmethod
    def of(
        cls, columns: Columns, design: Design, roles: RoleColumns, batch: Batch
    ) -> "list[_Part]":
        for use in filter(None, (*roles.groups, roles.order)):
            if (missing := missing_cells(batch.columns[use])) is not None:
                raise InputError(
                    f"{use.column} is missing at {batch.place(missing.argmax())}, so that row has "
                    "no place in any window. Remove such rows."
                )
        encoded = columns.encode(design, replace(roles, groups=()), batch, checked=True)
        block, (used, complete) = encoded.block, np.zeros((2, batch.span), bool)
        used[batch.picks], complete[encoded.batch.picks] = True, True
        part = cls(
            used,
            complete[batch.picks],
            _matrix(block),
            np.empty(0) if block.weights is None else block.weights.astype(float),
            groups_of(batch, roles),
            batch.times(roles.order).copy() if roles.order else None,
            Census.of_left_out(encoded),
            placed(block.float32_columns(), block.stored_places()),
        )
        return [part]

    @staticmethod
    def joined(parts: "list[_Part]") -> "_Part":
        depth, size = max(len(part.rows) for part in parts), parts[0].rows.shape[-1]
        rows, start = np.zeros((depth, sum(part.rows.shape[1] for part in parts), size)), 0
        for part in parts:
            rows[: len(part.rows), start : (start := start + part.rows.shape[1])] = part.rows
        groups = [part.groups for part in parts if part.groups is not None]
        times = [part.times for part in parts if part.times is not None]
        return _Part(
            np.concatenate([part.used for part in parts]),
            np.concatenate([part.complete for part in parts]),
            rows,
            np.concatenate([part.weights for part in parts]),
            Labels.joined(groups) if groups else None,
            Times.joined(times) if times else None,
            parts[0].census,
            frozenset[int]().union(*(part.float32 for part in parts)),
        )

    def sequence(self) -> tuple[Integers | slice, Integers]:
        """The rows by group and then by time, and each group's (start, stop) among them."""
        by_time = None if self.times is None else np.argsort(self.times.sortable(), kind="stable")
        sequence: Integers | slice = slice(None) if by_time is None else by_time
        if self.groups is None:
            return sequence, np.array([[0, len(self.complete)]])
        destinations, runs = self.groups[sequence].runs()
        if destinations is not None:
            sequence = inverse(destinations) if by_time is None else by_time[inverse(destinations)]
        return sequence, runs

    def take_complete(self, sequence: Integers | slice) -> tuple[Floats, Floats]:
        if isinstance(sequence, slice):
            return self.rows, self.weights
        picks = (np.cumsum(self.complete) - 1)[sequence[self.complete[sequence]]]
        return self.rows.take(picks, axis=1), self.weights[picks] if len(
            self.weights
        ) else self.weights

    def key_columns(self, many: Many) -> list[pl.Series]:
        if self.groups is None:
            return []
        return [key.gather(self.groups.codes) for key in many.key_columns(self.groups.levels)]


def _matrix(block: Block) -> Floats:
    """Parts × rows × columns: the values and, if any column has them, their low parts."""
    blocks = [block := block.with_low_parts()]
    if block.places is not None:
        later = np.ones(len(block.places), bool)
        later[np.unique(block.places, return_index=True)[1]] = False
        if (later & (block.places >= 0)).any():
            blocks = [
                replace(block, places=np.where(side, block.places, -1)) for side in (~later, later)
            ]
    matrix = np.empty((len(blocks), block.rows, block.size))
    for part, values in zip(blocks, matrix, strict=True):
        part.matrix(out=values.T)
    return matrix
