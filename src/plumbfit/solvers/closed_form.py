"""Solve the normal equations XᵀXθ = Xᵀy."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from plumbfit.core.doubles import two_sum
from plumbfit.core.factor import Factorisation, Line
from plumbfit.core.objective import LeastSquares, Objective
from plumbfit.core.wide import WideLeastSquares
from plumbfit.errors import InputError
from plumbfit.solvers.driver import require_smooth
from plumbfit.solvers.row_space import RowSpace
from plumbfit.solvers.solution import Solution


@dataclass(frozen=True)
class ClosedForm:
    """The exact minimiser, from the moments.

    A column that depends on earlier ones is left out. With `minimum_norm`, the fit is instead
    shared among such columns so that the coefficients, but for the intercept, are shortest.
    """

    name: ClassVar[str] = "closed form"
    minimum_norm: bool = False

    def solve(self, objective: Objective) -> Solution:
        require_smooth("The closed form", objective)
        if isinstance(objective, WideLeastSquares):
            return RowSpace().solve(objective)
        if not isinstance(objective, LeastSquares):
            raise InputError("The closed form solves only least squares. Use gradient descent.")
        factor = objective.penalised_factor
        line = factor.line()
        if self.minimum_norm or objective.penalty.l2:  # an l2 lost in rounding has this limit
            line = shortest(line, factor)
        coef = objective.terms_of(line.coef)
        return Solution(coef, line=line, exact=True, minimum_norm=self.minimum_norm)


def shortest(line: Line, factor: Factorisation) -> Line:
    """The same fit with the shortest slopes."""
    if factor.full_rank:
        return line
    basis = factor.null_space
    coef = line.coef
    for _refinement in range(2):
        coef = coef - basis @ np.linalg.lstsq(basis[1:], coef[1:], rcond=1e-300)[0]
    if not factor.intercept:
        return Line(coef, line.shift, line.level)
    # The fit at the means is the same for every solution.
    offsets = (factor.means / factor.moments.scale)[1 : factor.features]
    move = line.level_low + float((line.coef - coef)[1:] @ offsets)
    return Line(coef, line.shift, *two_sum(line.level, move))
