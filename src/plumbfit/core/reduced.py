"""Absorbed and instrumented fits, as least squares on other columns than the user's."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.constraints import Constraints
from plumbfit.core.data.doubles import two_sum
from plumbfit.core.data.rows import Block
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.projection import Projection
from plumbfit.kernels.frames import SHIFT


class TargetSums(NamedTuple):
    """The sums of squares of the user's own target, in the moments' units."""

    whole: float
    within: float  # the absorbed effects


class Reduced(Projection):
    """Its residuals are the model's, but its target is not, so R² needs more."""

    def __init__(self, projection: Projection, target: TargetSums) -> None:
        vars(self).update(vars(projection))
        self.target = target

    def _explained(self, total: float) -> float:
        return 1 - self.residual_sum / total if total > 0 else math.nan

    @property
    def r2(self) -> float:
        return self._explained(self.target.whole)

    @property
    def r2_within(self) -> float:
        return self._explained(self.target.within)

    @property
    def residual_rounding(self) -> float:
        gross = self.factorisation.moments.gross
        of_effects = 0.0 if gross is None else 1e-12 * gross[0, -1] / math.sqrt(self.n)
        return super().residual_rounding + of_effects

    @cached_property
    def constraints(self) -> Constraints | None:
        """They allow for the rounding of what was taken out of the columns."""
        if not self.aliased.size:
            return None
        constraints, moments = Constraints.of(self.factorisation), self.factorisation.moments
        if moments.gross is None:
            return constraints
        slack = 1e-8 * moments.gross[0] + 64 * moments.own_tolerances * moments.gross[1]
        more = np.abs(constraints.relations[:, 1:]) @ slack[1:-1] / math.sqrt(moments.weight)
        return replace(constraints, tolerances=constraints.tolerances + more)


@dataclass(frozen=True)
class FirstStage:
    """The endogenous columns X and the target y, regressed on all the exogenous ones.

    The columns are the ones, the exogenous terms, the instruments, X, and y. With X̂ the fitted X,
    two-stage least squares is the plain fit of y − (X − X̂)·β on X̂ and the exogenous terms: it has
    the same coefficients β, residuals and scores.
    """

    solved: Factorisation
    exogenous: int  # the ones included

    @classmethod
    def of(cls, moments: Moments, intercept: bool, exogenous: int, endogenous: int) -> Self:
        return cls(Factorisation(moments, intercept, endogenous + 1), exogenous)

    @property
    def instruments(self) -> int:
        """Those that the other exogenous columns do not determine."""
        return int(np.count_nonzero(self.solved.pivots[self.exogenous :]))

    @property
    def second_columns(self) -> Integers:
        """The ones, X, the exogenous terms, y."""
        last = self.solved.moments.size - 1
        return np.array([0, *range(self.solved.features, last), *range(1, self.exogenous), last])

    @cached_property
    def remainders(self) -> Moments:
        """Of the ones, and what the first stage leaves of X and y."""
        solved = self.solved
        moments = solved.moments.selected([0, *range(solved.features, solved.moments.size)]).copy()
        moments.gross = np.array([moments.norms, moments.lengths])
        moments.sums[:, 1:, 0], moments.sums[:, 1:, 1:] = 0.0, solved.exact_scatter()
        moments.frame[SHIFT] = 0.0
        return moments

    @cached_property
    def projected(self) -> Moments:
        """The `second_columns`, with X and y as the first stage fits them."""
        moments = self.solved.moments.selected(self.second_columns).copy()
        moments.gross = np.array([moments.norms, moments.lengths])
        targets = np.r_[1 : self.remainders.size - 1, moments.size - 1]
        _add(moments.sums, np.ix_(targets, targets), -self.remainders.sums[:, 1:, 1:])
        return moments

    def second_stage(self, coef: Floats) -> Moments:
        """For the coefficients of X that `projected` gives."""
        beyond = LeastSquares(self.remainders, False, Penalty()).scaled_residual_sum(coef)
        moments = self.projected.copy()
        _add(moments.sums, np.ix_([-1], [-1]), np.array([max(beyond, 0.0), 0.0]))
        return moments

    @cached_property
    def _fits(self) -> Floats:
        """X − X̂, from the shifted and scaled columns."""
        solved = self.solved
        count = solved.moments.size - solved.features - 1
        return np.hstack(
            [-solved.target_projections[:-1] @ solved.whitener, np.eye(count, count + 1)]
        )

    def second_rows(self, coef: Floats, block: Block) -> Block:
        """The rows whose moments `second_stage` gives. Each change is a further stored column."""
        moments, count = self.solved.moments, len(coef)
        changes = block.combine(-self._fits, moments.shift, moments.scale)
        changes /= moments.scale[-1 - count : -1, None]
        places = np.full(block.size + 1, -1)
        places[self.second_columns] = np.arange(size := len(self.second_columns))
        added = np.r_[1 : count + 1, size - 1]
        block = block.extended((changes.T, coef @ changes), places[block.stored_places()], added)
        return replace(block, size=size)


def _add(sums: Floats, at: tuple[Integers, ...], values: Floats) -> None:
    """In double-double."""
    high, low = two_sum(sums[0][at], values[0])
    sums[0][at], sums[1][at] = two_sum(high, low + sums[1][at] + values[1])
