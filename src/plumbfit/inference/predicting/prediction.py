"""What a model says of each row: predictions, intervals and diagnostics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, Self, TypeAlias, get_args

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.checks import check_choice
from plumbfit.core.constraints import Constraints
from plumbfit.core.data.rows import Block
from plumbfit.core.factor import Line
from plumbfit.core.moments import Moments
from plumbfit.core.projection import r2_of, score_moments
from plumbfit.core.whitening import Whitening
from plumbfit.design.inputs import Rows
from plumbfit.errors import InputError, warn
from plumbfit.inference.distributions import ratio, t_quantile
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.predicting.spread import Spread
from plumbfit.inference.robust.scores import NO_ROOM

if TYPE_CHECKING:
    from plumbfit.inference.predicting.original_scale import Original

IntervalKind: TypeAlias = Literal["prediction", "confidence"]
NoiseChoice: TypeAlias = Literal["auto", "even"]
Scale: TypeAlias = Literal["target", "original"]

_BELOW_1 = math.nextafter(1, 0)


def original_of(estimate: Estimate, scale: Scale) -> "Original | None":
    """None if there is nothing to undo."""
    check_choice("scale", scale, get_args(Scale))
    if scale == "target" or not estimate.inputs.transforms_target:
        return None
    from plumbfit.inference.predicting.original_scale import Original

    return Original.of(estimate)


def predicted_name(estimate: Estimate, original: "Original | None") -> str:
    """For a column of predictions."""
    return f"predicted_{original.name or 'original' if original else estimate.inputs.target}"


@dataclass(frozen=True)
class Predictor:
    """Each method gives results × rows, whose last flags rows that the fit cannot determine."""

    line: Line
    constraints: Constraints | None
    original: "Original | None" = None  # for `predicted`

    @classmethod
    def of(cls, estimate: Estimate, scale: Scale = "target") -> Self:
        return cls(estimate.line, estimate.sums.constraints, original_of(estimate, scale))

    def predicted(self, block: Block) -> Floats:
        results = self.fitted(block)
        if block.offset is not None:
            results[0] += block.offset
        if self.original:
            results[0] = self.original.mean(results[0])
        return results

    def fitted(self, block: Block) -> Floats:
        return self._flagged(self.line.predictions(block), block)

    def residuals(self, block: Block) -> Floats:
        return self._flagged(self.line.residuals(block), block)

    def _flagged(self, values: Floats, block: Block) -> Floats:
        if not self.constraints:
            return values[None]
        broken = self.constraints.broken(block)
        return np.array([np.where(broken, np.nan, values), broken])

    def finish(self, results: Floats, count: int) -> Floats:
        """The first `count` results, with a warning for undetermined rows unless they are lazy."""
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


def predict(
    estimate: Estimate, rows: Rows, residuals: bool = False, scale: Scale = "target"
) -> Floats:
    predictor = Predictor.of(estimate, scale)
    results = rows.map(predictor.residuals if residuals else predictor.predicted)
    values: Floats = predictor.finish(results, 1)[0]
    return values


def score(estimate: Estimate, rows: Rows) -> float:
    """R² on the rows that have a residual."""
    moments = rows.fold(partial(_score_moments, Predictor.of(estimate)), Moments.__add__)
    if not moments.n:
        raise InputError("There are no complete rows to score.")
    return r2_of(moments, estimate.is_centred)


def _score_moments(predictor: Predictor, block: Block) -> Moments:
    return score_moments(block, predictor.residuals(block)[0])


@dataclass(frozen=True)
class Interval:
    """A function from a block to its fit, lower and upper values, and `Predictor`'s flag."""

    predictor: Predictor
    errors: Whitening  # its lengths are the fitted values' standard errors
    unsupported: list[int]  # features without a robust error
    classical: Whitening | None  # stands in for `errors` on the rows that have those features
    level: float
    reach: float
    sigma: float  # zero for a confidence interval
    spread: Spread | None
    ordinary_error: float  # of a fitted value, at three times the mean leverage

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        kind: IntervalKind,
        level: float,
        noise: NoiseChoice = "auto",
        scale: Scale = "target",
    ) -> Self:
        check_choice("kind", kind, get_args(IntervalKind))
        check_choice("noise", noise, get_args(NoiseChoice))
        estimate.refuse_effects("An interval")
        if kind == "prediction":
            estimate.refuse_instruments(
                "A prediction interval", 'For the mean, use kind="confidence"'
            )
        # A new row's noise can be told after selection, if every column that was tried is paid for.
        spare = max(estimate.df_resid - estimate.passed_over, 0) if estimate.selected else 0
        is_paid_for = kind == "prediction" and spare > 0
        df = math.nan if estimate.refusal else spare or estimate.df_errors
        reach = t_quantile(level, df)
        projection = estimate.require("An interval", errors=not is_paid_for)
        whitening = projection.whitening
        unsupported = list(estimate.covariance.unsupported)
        sigma, spread, classical = 0.0, None, None
        if kind == "prediction":
            sigma = estimate.sigma
            if noise == "auto" and (estimate.covariance.is_robust or estimate.noise.uneven):
                spread = estimate.noise.spread
                sigma = spread.sigma_given(sigma) if spread else sigma
            if is_paid_for:
                sigma *= math.sqrt(estimate.df_resid / spare)
            if unsupported:  # the noise is most of such an interval, and is known
                classical = whitening.mixed(math.sqrt(estimate.mean_square))
        errors = whitening.mixed(estimate.whitened_root)
        ordinary = sigma * math.sqrt(3 * estimate.rank / projection.total_weight)
        predictor = Predictor.of(estimate, scale)
        return cls(predictor, errors, unsupported, classical, level, reach, sigma, spread, ordinary)

    @property
    def noise(self) -> Literal["even", "uneven"]:
        return "uneven" if self.spread else "even"

    def __call__(self, block: Block) -> Floats:
        results = self._on_target_scale(block)
        if block.offset is not None:
            results[:3] += block.offset
        if original := self.predictor.original:
            results[1:3] = original.ends(
                results[0], results[1:3], None if self.sigma else self.reach
            )
            results[0] = original.mean(results[0])
        return results

    def _on_target_scale(self, block: Block) -> Floats:
        fitted, *flags = self.predictor.fitted(block)
        errors = self.errors.lengths(block)
        if self.unsupported:
            stand_in = (
                np.maximum(self.classical.lengths(block), errors) if self.classical else np.nan
            )
            errors = np.where(self._rests_on_unsupported(block), stand_in, errors)
        sigmas = ratio(self.sigma, np.sqrt(block.float_weights())) if self.sigma else 0.0
        if not (spread := self.spread):
            half = self.reach * np.hypot(errors, sigmas)
            return np.array([fitted, fitted - half, fitted + half, *flags])
        local = spread.scale_at(fitted)
        # Where the noise is small, the residuals already show a fitted value's ordinary error.
        errors -= np.minimum(errors, self.ordinary_error) * np.maximum(1 - local, 0)
        scales = np.hypot(errors * (self.reach / t_quantile(self.level, math.inf)), sigmas * local)
        centres, tail = fitted + spread.centre_at(fitted), (1 - self.level) / 2
        ends = [
            centres + scales * spread.shape_at(fitted, p) for p in (tail, min(1 - tail, _BELOW_1))
        ]
        return np.array([fitted, *ends, *flags])

    def _rests_on_unsupported(self, block: Block) -> Flags:
        parts = self.errors.slices(block)
        return np.concatenate([part.matrix(self.unsupported).any(axis=0) for part in parts])


def diagnostics_task(estimate: Estimate) -> Callable[[Block], Floats]:
    """A function from a block to its residuals, studentized ones, leverage and Cook's distance."""
    estimate.refuse_effects("diagnostics", "each row's leverage")
    estimate.refuse_instruments("diagnostics", "Use residuals, or fit without them")
    whitening = estimate.require("diagnostics").whitening
    return partial(
        _diagnostics, Predictor.of(estimate), whitening, estimate.sigma, estimate.df_resid
    )


def _diagnostics(
    predictor: Predictor, whitening: Whitening, sigma: float, df: int, block: Block
) -> Floats:
    residuals, *flags = predictor.residuals(block)
    leverage = np.where(np.isnan(residuals), np.nan, whitening.leverages(block))
    leverage[np.abs(leverage - 1) < NO_ROOM] = 1.0
    with np.errstate(divide="ignore", invalid="ignore"):
        room = np.where((leverage < 1) & (sigma > 0), 1 - leverage, np.nan)
        standardised = np.sqrt(block.float_weights()) * residuals / sigma / np.sqrt(room)
        # With σ from the other rows, as R's rstudent.
        others = np.maximum(df - standardised**2, 0) / (df - 1 or np.nan)
        cooks = standardised**2 * leverage / (room * whitening.rank)
        return np.array([residuals, standardised / np.sqrt(others), leverage, cooks, *flags])
