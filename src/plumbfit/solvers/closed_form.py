"""Solve the normal equations XᵀXθ = Xᵀy."""

from dataclasses import dataclass
from typing import ClassVar

from plumbfit.core.objectives.objective import Objective
from plumbfit.core.parallel.blas import serial_blas
from plumbfit.solvers import needs
from plumbfit.solvers.row_space import RowSpace
from plumbfit.solvers.solution import Solution


@dataclass(frozen=True)
class ClosedForm:
    """The exact minimiser, from the moments.

    Args:
        minimum_norm: A column that depends on earlier ones is left out, unless this is true. Then
            such columns share the fit so that the coefficients, but for the intercept, are
            shortest.
    """

    name: ClassVar[str] = "closed form"
    minimum_norm: bool = False

    def solve(self, objective: Objective) -> Solution:
        problem = needs.OPTIMUM.of(objective)
        if problem is None:
            with serial_blas():
                return RowSpace().solve(objective)
        line = problem.exact_line(self.minimum_norm)
        coef = problem.terms_of(line.coef)
        return Solution(coef, line=line, exact=True, minimum_norm=self.minimum_norm)
