"""More columns than rows: solve through XXᵀ, which is only rows × rows."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import TERM_LIMIT, Moments
from plumbfit.core.objective import Objective, with_ridge
from plumbfit.core.rows import Block
from plumbfit.core.threads import fold
from plumbfit.core.wide import WideLeastSquares
from plumbfit.errors import InputError
from plumbfit.solvers.driver import require_smooth
from plumbfit.solvers.solution import Solution

MOST_SPREAD = 1e6  # of one column beside the others
_REFINEMENTS = 3
_VALUES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class RowSpace:
    """w = Xᵀα with (XXᵀ + l2·I)α = y: the ridge solution or, without l2, the shortest one."""

    name: ClassVar[str] = "closed form in row space"

    @staticmethod
    def suits(objective: Objective) -> bool:
        if not isinstance(objective, WideLeastSquares):
            return False
        return not objective.block.sparse and objective.block.rows <= TERM_LIMIT

    def solve(self, objective: Objective) -> Solution:
        require_smooth("The closed form", objective)
        if not (self.suits(objective) and isinstance(objective, WideLeastSquares)):
            raise InputError(
                f"Past {TERM_LIMIT:,} terms, the closed form needs a dense X with at most "
                f'{TERM_LIMIT:,} rows. Use solver="auto", which iterates on the rows.'
            )
        caps, roots = objective.caps(MOST_SPREAD), np.sqrt(objective.shares)
        y, l2 = objective.y * roots, objective.penalty.l2
        rows, columns = objective.X.shape

        def moments_of(span: slice) -> Moments:
            """Those of a stretch of Xᵀ, centred and weighted. They sum to XXᵀ, in double-double."""
            part = objective.X[:, span] - objective.averages[span]
            part *= caps[span]
            part *= roots[:, None]
            return Moments.of(Block(part.shape[1], rows + 1, (part.T,)))

        step = max(_VALUES_AT_ONCE // rows, 4 * rows)
        gram = fold(
            moments_of, [slice(a, a + step) for a in range(0, columns, step)], Moments.__add__
        )
        factor = Factorisation(gram, intercept=False, targets=0)
        relations = np.linalg.qr(factor.null_space[1:])[0]
        y -= relations @ (y @ relations)  # what no combination of the columns can fit
        if l2:
            factor = Factorisation(
                with_ridge(gram, l2 / gram.weight, False, targets=0), False, targets=0
            )
        root = factor.whitener[:, 1:] * factor.moments.scale[1:]
        slopes, slack = np.zeros(columns), np.zeros(rows)
        for _ in range(_REFINEMENTS):
            fitted = roots * (objective.times(slopes) - objective.averages @ slopes)
            pulls = root @ (y - fitted - math.sqrt(l2) * slack) @ root
            centred = objective.transposed_times(pulls * roots) - objective.averages * (
                pulls @ roots
            )
            slopes, slack = slopes + caps**2 * centred, slack + math.sqrt(l2) * pulls
        coef = objective.with_intercept(slopes)
        if objective.easy_gain(coef) > 1e-12 * objective.target_spread**2:
            raise InputError(
                "The columns differ too much in size to be solved in row space. Standardise them, "
                "or pass solver=plumbfit.solvers.LSMR()."
            )
        return Solution(coef, exact=True, minimum_norm=not l2)
