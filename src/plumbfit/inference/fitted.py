"""The record of one fit, and how it is made from an objective and a solver."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.factor import Factorisation, Line
from plumbfit.core.objective import LeastSquares, Penalty
from plumbfit.core.wide import WideLeastSquares
from plumbfit.design.inputs import Inputs
from plumbfit.errors import UnavailableError, warn
from plumbfit.inference.dependencies import Constraints, dependence_notes
from plumbfit.solvers.choice import best_for
from plumbfit.solvers.driver import Solver
from plumbfit.solvers.solution import History, Status

WITHOUT_MOMENTS = (
    "the model has no moments: it has too many terms, or was saved without them. To keep them in "
    "a file, save with moments=True (--moments)"
)


@dataclass(frozen=True)
class Scores:
    """What stands in for the moments where there are none."""

    n: int
    mse: float
    r2: float
    rank: int | None = None
    constraints: Constraints | None = None


@dataclass(frozen=True)
class Errors:
    """How the coefficients' covariance is estimated."""

    label: str = "classical"
    meat: Floats | None = None  # Σ of products of whitened scores; None: classical
    df: int | None = None  # of t and F; None: the residual degrees of freedom
    withheld: str | None = None  # why there is none


@dataclass(slots=True)
class Fit:
    """Never changed once a `Model` holds it. Arrays have an entry a feature, the ones first."""

    inputs: Inputs
    objective: LeastSquares | None
    penalty: Penalty
    line: Line
    solver: str
    exact: bool  # solved in closed form
    minimum_norm: bool = False
    status: Status = "converged"
    history: History | None = None
    tried: Floats | None = None
    errors: Errors = Errors()
    scores: Scores | None = None
    variance: Any = None  # a test for uneven variance, or the sample of rows to make it from
    keep_moments: bool = False  # it came from a file that had them

    @property
    def n(self) -> int:
        return self.scores.n if self.scores else self.need_objective("n").moments.n

    def need_objective(self, what: str) -> LeastSquares:
        if self.objective is None:
            raise UnavailableError(f"{what} is not available, as {WITHOUT_MOMENTS}.")
        return self.objective

    @property
    def factor(self) -> Factorisation:
        return self.need_objective("The factorisation").factor

    @property
    def drops_dependent(self) -> bool:
        return not (self.penalty or self.minimum_norm)

    @property
    def aliased(self) -> Integers:
        """The features that have no coefficient."""
        if self.scores:
            return self.scores.constraints.columns if self.scores.constraints else np.empty(0, int)
        return self.factor.dependent if self.drops_dependent else np.empty(0, int)

    def constraints(self) -> Constraints | None:
        """What a row must satisfy for the fit to determine its prediction."""
        if self.scores:
            return self.scores.constraints
        return (
            Constraints.of(self.factor)
            if self.drops_dependent and not self.factor.full_rank
            else None
        )

    def terms_of(self, features: Floats) -> Floats:
        return features if self.inputs.intercept else features[..., 1:]

    def residual_sum(self) -> float:
        """Σ w·e² at the coefficients, in the frame's units."""
        objective = self.need_objective("The residual sum")
        if self.exact and not self.penalty:
            return self.factor.residual_sum()
        return objective.scaled_residual_sum(self.terms_of(self.line.coef))

    def dependence_notes(self) -> list[str]:
        if self.objective is None or self.penalty:
            return []
        return dependence_notes(self.factor, self.inputs, self.minimum_norm)


def solve(inputs: Inputs, objective: LeastSquares | WideLeastSquares, solver: Solver | None) -> Fit:
    """Minimise, and give the warnings that are due."""
    solver = solver or best_for(objective)
    solution = solver.solve(objective)
    solution.report()
    line = solution.line or objective.line(solution.coef)
    fit = Fit(inputs, None, objective.penalty, line, solver.name, solution.exact)
    fit.status, fit.history, fit.tried = solution.status, solution.history, solution.tried
    if isinstance(objective, WideLeastSquares):
        mse, spread = objective.mse(solution.coef), objective.target_spread
        fit.scores = Scores(
            objective.block.rows, mse, 1 - mse / spread / spread if spread else math.nan
        )
        return fit
    objective.rows = None  # a model holds no data
    fit.objective, fit.minimum_norm = objective, solution.minimum_norm
    if not fit.exact and fit.drops_dependent and not objective.factor.full_rank:
        coef = line.coef - objective.factor.null_space @ line.coef[fit.aliased]
        fit.line = objective.line(objective.terms_of(coef))
    if not fit.minimum_norm:
        for note in fit.dependence_notes():
            warn(note)
    return fit
