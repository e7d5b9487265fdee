"""Whether residuals are correlated over time: the Durbin-Watson and Breusch-Godfrey tests."""

import math
import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.checks import check_count
from plumbfit.core.data.labels import inverse
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.core.whitening import Whitening
from plumbfit.design.encoder import FormulaRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.errors import InputError, UnavailableError, warn
from plumbfit.inference.distributions import chi_square_tail
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.timeline import Stamps, Timeline
from plumbfit.sources.source import LocalTable

MOST_LAGS = 1000
_FIRST_ROWS = 100_000  # that a fit looks at, for its summary
_MENTION_BEYOND = 2.576  # standard deviations: a p-value of 0.01


@dataclass(frozen=True)
class SerialTest:
    """Durbin and Watson's statistic, and Breusch and Godfrey's test: n·R² from regressing the
    residuals on the columns and on their own lags."""

    durbin_watson: float
    statistic: float
    df: int
    p: float

    def __str__(self) -> str:
        return (
            f"Durbin-Watson {self.durbin_watson:.4g}; Breusch-Godfrey {self.statistic:.5g} on "
            f"{self.df:,} degrees of freedom, p {self.p:.3g}"
        )


class _Part(NamedTuple):
    figures: Floats  # the residuals, 1 and any whitened columns, times the roots of the weights
    stamps: Stamps

    @classmethod
    def of(cls, whitening: Whitening, most: int | None, block: Block) -> list["_Part"]:
        """With `most`, of so many rows and without their columns."""
        block = next(block.counted().slices(most or block.rows))
        figures = np.ones((2 if most else 2 + whitening.rank, block.rows))
        figures[0] = whitening.residuals(block)
        if not most:
            figures[2:] = whitening.columns(block)
        figures *= np.sqrt(whitening.weights(block))
        return [cls(figures, Stamps.of(block))]


@dataclass(frozen=True)
class _Series:
    """Residuals, times the roots of their weights, in order of unit and time."""

    residuals: Floats
    places: Integers  # of each row as it came
    steps: Integers  # with a long gap between units
    pinned: bool  # whether so many units have their own level that their residuals must alternate

    @classmethod
    def of(cls, parts: list[_Part]) -> "_Series":
        residuals, roots = np.concatenate([part.figures[:2] for part in parts], axis=1)
        order, gaps, units, _ = Timeline.of([part.stamps for part in parts], MOST_LAGS + 1)
        totals = np.bincount(units.codes, residuals * roots)
        sizes = np.bincount(units.codes, np.abs(residuals) * roots)
        sum_to_zero = np.count_nonzero(np.abs(totals) < 1e-8 * sizes)
        pinned = bool(sum_to_zero > max(math.sqrt(len(order)) / 2, 1))
        return cls(residuals[order], inverse(order), np.append(0, np.cumsum(gaps)), pinned)

    @property
    def repeats(self) -> bool:
        return not np.diff(self.steps).all()

    def neighbours(self) -> Floats:
        """2 × pairs of residuals that are one step apart."""
        firsts = np.flatnonzero(np.diff(self.steps) == 1)
        return np.array([self.residuals[firsts], self.residuals[firsts + 1]])

    def lagged(self, places: Integers, lags: int) -> Floats:
        """(lags + 1) × rows, from a lag of 0. Zero where there is no such row."""
        wanted = self.steps[places] - np.arange(lags + 1)[:, None]
        found = np.searchsorted(self.steps, wanted)
        return np.where(self.steps[found] == wanted, self.residuals[found], 0.0)


def serial_test(estimate: Estimate, rows: RowSource, lags: int) -> SerialTest:
    """One pass, which keeps a number for each term of each row."""
    check_count("lags", lags)
    projection = estimate.require("The serial test")
    if lags > (most := min(MOST_LAGS, estimate.df_resid - 1)):
        raise InputError(f"This model can test at most {max(most, 0):,} lags, not {lags:,}.")
    estimate.refuse_instruments("The serial test", "Use NeweyWest or Cluster, which need no test")
    if estimate.absorbed:
        raise UnavailableError(
            "The serial test does not allow for absorbed effects. Cluster the errors by unit, "
            "which needs no test."
        )
    if not projection.residual_sum:
        raise UnavailableError("A test needs residual variance, and this fit has none.")
    parts = rows.fold(partial(_Part.of, projection.whitening, None), operator.add)
    n = sum(part.stamps.rows for part in parts)
    total = float(sum(np.square(part.figures[0]).sum() for part in parts))
    if n != estimate.n or not projection.could_leave(total):
        raise InputError(f"The serial test needs the {estimate.n:,} rows that were fitted.")
    series = _Series.of(parts)
    if series.repeats:
        raise InputError(
            "The serial test needs one row for each time, but a time is repeated. If the rows "
            "follow several units, name their column with panel= (--panel)."
        )
    if not (pairs := series.neighbours()).size:
        raise InputError(
            "No two times are one step apart. Whole numbers in order count in steps of 1, so "
            "number the periods."
        )
    explained, df = _explained_by_lags(series, parts, lags)
    statistic = n * explained / total
    # Pairs that a gap or a unit's end breaks are made up for, so that 2 still means none.
    durbin_watson = np.square(pairs[1] - pairs[0]).mean() * (n - 1) / total
    if series.pinned:
        warn(
            "The serial test has no p-value, as each unit has its own level, which makes its few "
            "residuals alternate. Cluster the errors by unit, which needs no test."
        )
    p = math.nan if series.pinned else chi_square_tail(statistic, df)
    return SerialTest(float(durbin_watson), statistic, df, p)


def _explained_by_lags(series: _Series, parts: list[_Part], lags: int) -> tuple[float, int]:
    """The sum of squares that the lags explain beside the columns, and its degrees of freedom."""
    products = np.zeros((lags + 1, lags + 1))
    across = np.zeros((lags + 1, len(parts[0].figures) - 2))
    done, step = 0, (1 << 20) // lags
    for part in parts:
        for start in range(0, part.stamps.rows, step):
            columns = part.figures[2:, start : start + step]
            lagged = series.lagged(series.places[done : done + columns.shape[1]], lags)
            products += lagged @ lagged.T
            across += lagged @ columns.T
            done += columns.shape[1]
    left = (products - across @ across.T)[1:]
    slopes, _, df, _ = np.linalg.lstsq(left[:, 1:], left[:, 0], rcond=1e-10)
    return float(slopes @ left[:, 0]), int(df)


def with_serial_correlation(estimate: Estimate, rows: RowSource) -> Estimate:
    """With the correlation of neighbouring residuals in the first rows, if it is clear."""
    if estimate.refusal or not estimate.projection.residual_sum:
        return estimate
    if isinstance(rows, FormulaRows) and not rows.batches.source.rereadable:
        return estimate
    whitening = estimate.projection.whitening
    if estimate.structure:  # whose residuals are the model's own line's, on its own rows
        rows = cast(FormulaInputs, estimate.inputs).own(rows)
        whitening = replace(whitening, line=estimate.line)
    series = _Series.of(_first_parts(rows, whitening))
    earlier, later = series.neighbours()
    products = earlier * later
    # Divided by the products' own size, so that uneven noise does not pass for correlation.
    is_clear = abs(products.sum()) > _MENTION_BEYOND * math.sqrt(np.square(products).sum())
    if series.repeats or not is_clear or (series.pinned and products.sum() < 0):
        return estimate
    sizes = math.sqrt(np.square(earlier).sum()) * math.sqrt(np.square(later).sum())
    return replace(estimate, serial_correlation=round(float(products.sum()) / sizes, 2))


def _first_parts(rows: RowSource, whitening: Whitening) -> list[_Part]:
    """A file is read no further than they need."""
    task, parts = partial(_Part.of, whitening, _FIRST_ROWS), list[_Part]()
    if not (isinstance(rows, FormulaRows) and isinstance(rows.batches.source.first, LocalTable)):
        return rows.fold(task, _until_enough)
    for block in rows.blocks():
        if _are_enough(parts := parts + task(block)):
            break
    return parts


def _are_enough(parts: list[_Part]) -> bool:
    return sum(part.stamps.rows for part in parts) >= _FIRST_ROWS


def _until_enough(first: list[_Part], second: list[_Part]) -> list[_Part]:
    return first if _are_enough(first) else first + second
