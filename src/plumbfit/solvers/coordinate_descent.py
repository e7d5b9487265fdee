"""Coordinate descent, for l1 and for coefficients that must not be negative."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.checks import check_count, check_number
from plumbfit.core.moments import TERM_LIMIT, Moments
from plumbfit.core.objective import LeastSquares, Objective, Penalty
from plumbfit.core.wide import WideLeastSquares
from plumbfit.errors import InputError
from plumbfit.solvers import driver, needs
from plumbfit.solvers.active_set import ActiveSet
from plumbfit.solvers.solution import Solution, Step


@dataclass(frozen=True)
class CoordinateDescent:
    """Minimise along one coefficient at a time, on the moments. An epoch is one sweep.

    It stops when no standardised coefficient moves by more than `tol` of the target's spread.
    Past the term limit it works on the few columns that matter, and checks the rest on the rows.

    Args:
        max_epochs: The most sweeps.
        tol: The largest move that counts as none, as above.
        callback: Sees each `Step`. Returning true stops the run.
    """

    name: ClassVar[str] = "coordinate descent"
    max_epochs: int = 100_000
    tol: float = 1e-14
    callback: driver.Callback | None = None

    def __post_init__(self) -> None:
        check_count("max_epochs", self.max_epochs)
        check_number("tol", self.tol)

    def solve(self, objective: Objective) -> Solution:
        if on_moments := needs.MOMENTS.of(objective):
            steps = self._on_moments(on_moments)
        else:
            refusal = "Coordinate descent solves only least squares. Use gradient descent."
            wide = needs.PRODUCTS.require(objective, refusal)
            steps = self.on_working_set(wide, np.zeros(wide.size - wide.intercept))
        driver.loss_ceiling(objective, np.zeros(objective.size))
        solution = driver.drive("Coordinate descent", steps, self.callback, "Raise max_epochs.")
        if solution.converged and on_moments and not on_moments.penalty.l1:
            return _polished(on_moments, solution)
        return solution

    def _on_moments(self, objective: LeastSquares) -> driver.Steps:
        problem = ActiveSet(objective)
        yield Step(0, 0, problem.coef, objective.mse(problem.coef))
        for _ in problem.rounds(objective.penalty, self.tol, self.max_epochs):
            yield Step(
                problem.sweeps,
                problem.sweeps * len(problem.u),
                problem.coef,
                objective.mse(problem.coef),
            )
        return "converged" if problem.converged else "max_epochs"

    def on_working_set(self, objective: WideLeastSquares, slopes: Floats) -> driver.Steps:
        penalty, sweeps = objective.penalty, 0
        spreads = np.sqrt(np.where(objective.spreads > 0, objective.spreads, np.inf))
        unpenalised, working = objective.with_penalty(Penalty()), np.zeros(len(slopes), bool)
        while True:
            coef = objective.with_intercept(slopes)
            yield Step(sweeps, sweeps, coef, objective.mse(coef))
            pulls = -unpenalised.gradient(coef)[objective.intercept :]
            excess = ((pulls if penalty.positive else np.abs(pulls)) - penalty.l1) / spreads
            wanting = np.flatnonzero((excess > 1e-10 * objective.target_spread) & ~working)
            if sweeps and not wanting.size:
                return "converged"
            if sweeps >= self.max_epochs:
                return "max_epochs"
            working = slopes != 0
            room = min(max(int(working.sum()), 100), TERM_LIMIT - int(working.sum()))
            if not room:
                raise InputError(
                    f"More than {TERM_LIMIT:,} coefficients are not zero, which is the limit. "
                    "Raise l1."
                )
            working[wanting[np.argsort(-excess[wanting])[:room]]] = True
            moments = Moments.of(objective.block_of(np.flatnonzero(working)))
            problem = ActiveSet(LeastSquares(moments, objective.intercept, penalty))
            problem.move_to(slopes[working])
            list(problem.rounds(penalty, self.tol, self.max_epochs - sweeps))
            slopes, sweeps = np.zeros(len(slopes)), sweeps + problem.sweeps
            slopes[working] = problem.coef[objective.intercept :]
            working &= problem.converged


def _polished(objective: LeastSquares, solution: Solution) -> Solution:
    """Without l1, the free coefficients solve plain normal equations, to all their digits."""
    intercept, free = objective.intercept, solution.coef != 0
    free[:intercept] = True
    smooth = objective.restricted(free[intercept:]).with_penalty(Penalty(objective.penalty.l2))
    negative = objective.penalty.positive and (smooth.optimum[intercept:] < 0).any()
    if negative or not smooth.is_strictly_convex:
        return solution
    coef = np.zeros(objective.size)
    coef[free] = smooth.optimum
    return replace(solution, coef=coef)
