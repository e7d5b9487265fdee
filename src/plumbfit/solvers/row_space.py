"""More columns than rows: solve through XXᵀ, which is only rows × rows."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from plumbfit.core.factor import Factor
from plumbfit.core.moments import TERM_LIMIT, Moments
from plumbfit.core.objective import Objective, with_ridge
from plumbfit.core.rows import Block
from plumbfit.core.wide import WideLeastSquares
from plumbfit.errors import InputError
from plumbfit.solvers.driver import require_smooth
from plumbfit.solvers.solution import Solution

_REFINEMENTS = 3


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
        X, y = objective.weighted_rows()
        rows, l2 = len(y), objective.penalty.l2
        # The moments of Xᵀ are XXᵀ, in double-double.
        gram = Moments.of(Block(X.shape[1], rows + 1, (X.T,)))
        factor = Factor(gram, intercept=False, targets=0)
        relations = np.linalg.qr(factor.null_space[1:])[0]
        y -= relations @ (y @ relations)  # what no combination of the columns can fit
        if l2:
            factor = Factor(with_ridge(gram, l2 / gram.weight, False, targets=0), False, targets=0)
        root = factor.whitener[:, 1:] * factor.moments.scale[1:]
        slopes, slack = np.zeros(X.shape[1]), np.zeros(rows)
        for _ in range(_REFINEMENTS):
            step = root @ (y - X @ slopes - math.sqrt(l2) * slack) @ root
            slopes, slack = slopes + step @ X, slack + math.sqrt(l2) * step
        return Solution(objective.with_intercept(slopes))
