"""A line beside the moments that it was fitted to, and all that follows from the two."""

import copy
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.constraints import Constraints
from plumbfit.core.data.rows import Block
from plumbfit.core.factor import Factorisation, Line, rescaled
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import LeastSquares
from plumbfit.core.parallel.blas import serial_blas_for
from plumbfit.core.whitening import Whitening

_NO_FEATURES = np.empty(0, int)


@dataclass(frozen=True)
class Totals:
    """The little that is known of a fit without its moments. `Projection` has the same names."""

    n: int
    mse: float
    r2: float
    rank: int | None = None
    constraints: Constraints | None = None
    aliased: Integers = field(default_factory=lambda: np.empty(0, int))

    @property
    def rmse(self) -> float:
        return math.sqrt(self.mse)


class Projection:
    """Arrays have an entry a feature, the ones first.

    Sums of squares are in the frame's units, so only their ratios have a meaning elsewhere. The
    rest is in the user's units.
    """

    def __init__(
        self,
        objective: LeastSquares,
        line: Line,
        exact: bool,
        minimum_norm: bool = False,
        order: Integers | None = None,
    ) -> None:
        """`order` is that in which the features claim their place; see `Factorisation`."""
        self.objective, self.line, self.order = objective, line, order
        self.exact, self.minimum_norm = exact, minimum_norm

    def without_dependent(self, order: Integers) -> "Projection":
        """The same predictions, with zero for each feature that those before it determine."""
        objective, factorisation = self.objective, self.factorisation.reordered(order)
        if self.exact:
            line = factorisation.line()
        else:
            excess = factorisation.null_space @ self.line.coef[factorisation.dependent]
            line = objective.line(objective.terms_of(self.line.coef - excess))
        projection = Projection(objective, line, self.exact, order=factorisation.order)
        projection._reordered = factorisation
        return projection

    @property
    def factorisation(self) -> Factorisation:
        return self.objective.factor if self.order is None else self._reordered

    @cached_property
    def _reordered(self) -> Factorisation:
        return Factorisation(self.objective.moments, self.objective.intercept, order=self.order)

    @property
    def n(self) -> int:
        return self.objective.moments.n

    @property
    def total_weight(self) -> float:
        return self.objective.moments.total_weight

    @property
    def rank(self) -> int:
        return self.factorisation.rank

    # Dependent columns

    @property
    def drops_dependent(self) -> bool:
        return not (self.objective.penalty or self.minimum_norm)

    @property
    def aliased(self) -> Integers:
        """The features that have no coefficient."""
        dropped = self.drops_dependent and not self.factorisation.full_rank
        return self.factorisation.dependent if dropped else _NO_FEATURES

    @cached_property
    def constraints(self) -> Constraints | None:
        """What a row must satisfy for the fit to determine its prediction."""
        return Constraints.of(self.factorisation) if self.aliased.size else None

    @property
    def estimable(self) -> Flags:
        """The features whose coefficient can have a standard error."""
        factorisation = self.factorisation
        if self.minimum_norm:
            return np.asarray(~factorisation.null_space.any(axis=1))
        return factorisation.pivots > 0

    def estimable_among(self, features: Integers) -> Floats:
        """Rows that span the combinations of these coefficients on which all solutions agree."""
        factorisation = self.factorisation
        lengths = (factorisation.lengths / factorisation.moments.scale)[features]
        lengths[lengths == 0] = 1.0
        ties = factorisation.null_space[features] * lengths[:, None]
        tied, basis = ties.any(axis=1), np.eye(len(features))
        free = np.ones(len(features), bool)
        if tied.any():
            ties = ties[tied][:, ties.any(axis=0)]
            vectors, values, _ = np.linalg.svd(ties / np.abs(ties).max(axis=0))
            basis[np.ix_(tied, tied)] = np.where(np.abs(vectors) > 1e-13, vectors, 0.0).T
            free[np.flatnonzero(tied)[: np.count_nonzero(values > 1e-9 * values[0])]] = False
        rows = np.zeros((np.count_nonzero(free), factorisation.features))
        rows[:, features] = basis[free] * lengths
        return rows

    def relations(self, features: Integers, tolerance: float) -> Floats:
        """A row for each of these features: its regression on those that claim before it."""
        scale = self.factorisation.moments.scale[:-1]
        rows = -self.factorisation.relations(features, tolerance) * scale / scale[features, None]
        rows[np.arange(len(features)), features] = 0.0
        return np.asarray(rows)

    # Sums of squares

    @property
    def _is_least(self) -> bool:
        return self.exact and not self.objective.penalty

    @property
    def _coef(self) -> Floats:
        return self.objective.terms_of(self.line.coef)

    @cached_property
    def residual_sum(self) -> float:
        if self._is_least:
            return self.factorisation.residual_sum()
        return self.objective.scaled_residual_sum(self._coef)

    @property
    def explained_sum(self) -> float:
        if self._is_least:  # a sum of squares, where a difference would cancel
            return float(np.square(self.factorisation.projections[1:]).sum())
        return self.total_sum - self.residual_sum

    @property
    def total_sum(self) -> float:
        return float(self.factorisation.spreads[-1])

    @property
    def residual_rounding(self) -> float:
        """A residual, times the root of its weight, that rounding could have made of zero."""
        return 1e-10 * math.sqrt(self.factorisation.moments.sums[0, -1, -1] / self.n)

    def could_leave(self, residual_sum: float) -> bool:
        """Whether rows with this sum could be the fitted ones, written to about seven digits."""
        gap = math.sqrt(residual_sum) - math.sqrt(self.factorisation.residual_sum())
        spread, moments = math.sqrt(max(self.total_sum, 0)), self.factorisation.moments
        # Terms that cancel, as the powers of a year do, leave their own rounding in each residual.
        slopes = np.abs(self.whitening.line.coef[1:]) / moments.scale[1:-1] * moments.scale[-1]
        terms = float(slopes @ moments.norms[1:-1] + moments.norms[-1])
        rounding = math.sqrt(self.n) * self.residual_rounding + 1e-15 * terms
        return abs(gap) <= 5e-7 * spread + rounding

    def in_units(self, sums: Floats) -> Floats:
        """Sums of squares of the target, as the user's."""
        moments = self.objective.moments
        return sums / moments.weight_scale / float(moments.scale[-1]) / float(moments.scale[-1])

    @property
    def rss(self) -> float:
        """`residual_sum`, in the user's units."""
        return float(self.in_units(np.array(self.residual_sum)))

    @property
    def mse(self) -> float:
        return self.objective.mean_square(self.residual_sum)

    @property
    def rmse(self) -> float:
        """It is within float64's range even where its square is not."""
        return self.objective.root_mean_square(self.residual_sum)

    @property
    def r2(self) -> float:
        total = self.explained_sum + self.residual_sum
        return self.explained_sum / total if self.total_sum > 0 and total > 0 else math.nan

    def sigma(self, df: float) -> float:
        moments = self.objective.moments
        root = math.sqrt(self.residual_sum / df)
        return root / math.sqrt(moments.weight_scale) / float(moments.scale[-1])

    @property
    def log_likelihood(self) -> float:
        moments = self.objective.moments
        if not self.residual_sum:
            return math.inf
        units = math.log(moments.weight_scale) + 2 * math.log(moments.scale[-1])
        log_mean = math.log(self.residual_sum / moments.n) - units
        return (moments.log_weights - moments.n * (math.log(2 * math.pi) + 1 + log_mean)) / 2

    # Accuracy

    def is_within(self, fraction: float) -> bool:
        """Whether the loss exceeds its minimum by at most this fraction."""
        objective = self.objective
        excess = objective.excess(self._coef) - objective.resolution
        return bool(excess <= fraction * objective.minimum)

    @property
    def digits(self) -> float:
        """A cautious estimate of the correct digits in the coefficients."""
        objective = self.objective
        objective.require_smooth("digits needs the exact optimum, which")
        solved = objective.penalised_factor if objective.penalty else self.factorisation
        digits = solved.digits()
        if not solved.full_rank and not self.drops_dependent:
            lost = np.linalg.cond(solved.null_space[1:]) * np.abs(solved.null_space[1:]).max()
            spread = solved.lengths[1:-1][solved.lengths[1:-1] > 0]
            lost *= spread.max(initial=1) / spread.min(initial=1)
            return max(min(digits, 14 - math.log10(lost)), 0.0)
        if self.exact:
            return digits
        lengths, optimum = (solved.lengths / solved.moments.scale)[:-1], solved.line().coef
        error = np.abs((self.line.coef - optimum) * lengths).max()
        size = np.abs(optimum * lengths).max()
        if not size:
            return 0.0 if error else 15.0
        return max(-math.log10(error / size + 10**-digits), 0.0)

    # For covariances

    @cached_property
    def whitening(self) -> Whitening:
        """Its residuals are those of the exact solution, so that the scores sum to zero."""
        factorisation = self.factorisation
        moments = factorisation.moments
        matrix = np.hstack([factorisation.whitener, np.zeros((self.rank, 1))])  # for the target
        line = self.line if self.exact else factorisation.line()
        return Whitening(line, matrix, moments.shift, moments.scale, moments.weight_scale)

    @cached_property
    def partialled(self) -> Floats:
        """features × rank: each with the others partialled out, as a whitened unit vector."""
        root = self.factorisation.inverse_root.T
        lengths = np.linalg.norm(root, axis=1, keepdims=True)
        return np.asarray(root / np.where(lengths > 0, lengths, 1.0))

    def span(self, features: Flags) -> Floats:
        """Orthonormal columns that span these features' `partialled` vectors."""
        return np.asarray(np.linalg.qr(self.partialled[features].T)[0], float)

    def turned(self, axes: Floats) -> Self:
        """With `whitening` and `partialled` along other orthonormal axes, one a row."""
        turned = copy.copy(self)
        turned.whitening, turned.partialled = self.whitening.mixed(axes), self.partialled @ axes.T
        return turned

    @property
    def whitened_coef(self) -> Floats:
        """The least-squares coefficients of the whitened columns, but for the target's shift."""
        return self.factorisation.projections[self.factorisation.independent]

    def root(self, whitened_root: Floats | float) -> Floats:
        """R with RᵀR the coefficients' covariance, from the same for the whitened coefficients."""
        scale = self.factorisation.moments.scale
        if isinstance(whitened_root, float):
            root = whitened_root * self.factorisation.inverse_root
        else:
            with serial_blas_for(self.rank):
                root = whitened_root @ self.factorisation.inverse_root
        return rescaled(root, scale[:-1], scale[-1])


def score_moments(block: Block, residuals: Floats) -> Moments:
    """What `r2_of` needs, from the rows that have a residual."""
    target = block.target_parts()
    places = np.array([0, 1, *[2] * len(target)])
    pair = Block(block.rows, 3, (residuals, *target), block.weights, places=places)
    return Moments.of(pair.take(~np.isnan(residuals)) if np.isnan(residuals).any() else pair)


def r2_of(moments: Moments, intercept: bool) -> float:
    total = Factorisation(moments, intercept, targets=2).spreads[2]
    errors = Factorisation(moments, False, targets=2).spreads[1]
    units = float(moments.scale[2]) / float(moments.scale[1])
    return 1 - float(errors / total) * units * units if total > 0 else math.nan
