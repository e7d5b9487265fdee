"""What a model says of each row: predictions, intervals and diagnostics."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.checks import check_choice, check_number
from plumbfit.core.factor import Factorisation, Line
from plumbfit.core.moments import Moments
from plumbfit.core.rows import Block
from plumbfit.design.inputs import Rows
from plumbfit.errors import InputError, warn
from plumbfit.inference.dependencies import Constraints
from plumbfit.inference.fitted import Fit
from plumbfit.inference.statistics import Statistics, ratio, t_quantile
from plumbfit.inference.whitening import Whitening


@dataclass(frozen=True)
class Predictor:
    """Each method gives results × rows, whose last flags rows that the fit cannot determine."""

    line: Line
    constraints: Constraints | None

    @classmethod
    def of(cls, fit: Fit) -> Self:
        return cls(fit.line, fit.constraints())

    def _combined(self, block: Block, matrix: Floats, shift: Floats) -> Floats:
        results = np.empty((2 if self.constraints else 1, block.rows))
        block.combine(matrix[None], shift, np.ones(len(shift)), results[:1])
        if self.constraints:
            results[1] = broken = self.constraints.broken(block)
            results[0, broken] = np.nan
        return results

    def fitted(self, block: Block) -> Floats:
        extra = (0, block.size - len(self.line.coef))
        matrix = np.append(self.line.level, self.line.coef[1:])
        return self._combined(block, np.pad(matrix, extra), np.pad(self.line.shift, extra))

    def residuals(self, block: Block) -> Floats:
        # Taking the level from the target first keeps the digits of one that is far from zero.
        matrix = np.concatenate([[-self.line.level_low], -self.line.coef[1:], [1.0]])
        return self._combined(block, matrix, np.append(self.line.shift, self.line.level))

    def finish(self, results: Any, count: int) -> Any:
        """The first `count` results, with a warning for undetermined rows."""
        if self.constraints and isinstance(results, np.ndarray):
            warn_undetermined(int(np.nansum(results[count])))
        return results[:count]


def warn_undetermined(rows: int) -> None:
    if rows:
        warn(
            f"The fit cannot determine {rows:,} of these rows, which get NaN: they break a "
            "relation among the columns that held on all the fitted rows. Fit on rows that vary "
            "them apart."
        )


def predict(fit: Fit, rows: Rows, residuals: bool = False) -> Any:
    predictor = Predictor.of(fit)
    return predictor.finish(rows.map(predictor.residuals if residuals else predictor.fitted), 1)[0]


def score(fit: Fit, rows: Rows) -> float:
    """R² on the rows that have a residual."""
    moments = rows.fold(partial(_score_moments, Predictor.of(fit)), Moments.__add__)
    if not moments.n:
        raise InputError("There are no complete rows to score.")
    total, errors = (
        Factorisation(moments, fit.inputs.intercept, targets=2).spreads[2],
        Factorisation(moments, False, 2).spreads[1],
    )
    units = float(moments.scale[2]) / float(moments.scale[1])
    return 1 - float(errors / total) * units * units if total > 0 else math.nan


def _score_moments(predictor: Predictor, block: Block) -> Moments:
    size = block.size
    target = block.combine(np.eye(1, size, size - 1), np.zeros(size), np.ones(size))[0]
    residuals = predictor.residuals(block)[0]
    pair = Block(block.rows, 3, (residuals, target), block.weights)
    return Moments.of(pair.take(~np.isnan(residuals)) if np.isnan(residuals).any() else pair)


def interval_task(fit: Fit, statistics: Statistics, kind: str, level: float) -> Any:
    """A function from a block to its fit, lower and upper values."""
    check_choice("kind", kind, ("prediction", "confidence"))
    check_number("level", level, high=1, above=True)
    statistics.require("An interval", errors=True)
    whitening = Whitening.of(fit, statistics.mixed(fit.factor.whitener))
    reach = t_quantile(level, statistics.df_errors) / float(whitening.scale[-1])
    noise = statistics.variance if kind == "prediction" else None
    return partial(_interval, Predictor.of(fit), whitening, reach, noise)


def _interval(
    predictor: Predictor, whitening: Whitening, reach: float, noise: float | None, block: Block
) -> Floats:
    fitted, *flags = predictor.fitted(block)
    variance = whitening.squared_lengths(block)
    half = reach * np.sqrt(
        variance if noise is None else variance + ratio(noise, whitening.weights(block))
    )
    return np.array([fitted, fitted - half, fitted + half, *flags])


def diagnostics_task(fit: Fit, statistics: Statistics) -> Any:
    """A function from a block to its residuals, studentized ones, leverage and Cook's distance."""
    statistics.require("diagnostics")
    return partial(
        _diagnostics, Predictor.of(fit), Whitening.of(fit), statistics.variance, statistics.df_resid
    )


def _diagnostics(
    predictor: Predictor, whitening: Whitening, variance: float, df: int, block: Block
) -> Floats:
    residuals, *flags = predictor.residuals(block)
    weights = whitening.weights(block)
    leverage = np.where(np.isnan(residuals), np.nan, weights * whitening.squared_lengths(block))
    leverage[np.abs(leverage - 1) < 1e-10] = 1.0
    with np.errstate(divide="ignore", invalid="ignore"):
        room = np.where((leverage < 1) & (variance > 0), 1 - leverage, np.nan)
        standardised = np.sqrt(weights / (variance * room)) * (residuals * whitening.scale[-1])
        # With σ from the other rows, as R's rstudent.
        others = np.maximum(df - standardised**2, 0) / (df - 1 or np.nan)
        cooks = standardised**2 * leverage / (room * whitening.rank)
        return np.array([residuals, standardised / np.sqrt(others), leverage, cooks, *flags])
