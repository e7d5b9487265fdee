"""Coordinate descent, for l1 and for coefficients that must not be negative."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.checks import check_count, check_number
from plumbfit.core.objectives.coordinates import StandardForm
from plumbfit.core.objectives.objective import LeastSquares, Objective, Penalty
from plumbfit.core.objectives.wide import AnyLeastSquares
from plumbfit.errors import InputError
from plumbfit.solvers import driver, needs
from plumbfit.solvers.active_set import ActiveSet
from plumbfit.solvers.solution import Solution, Step
from plumbfit.solvers.working_set import WorkingSet


@dataclass(frozen=True)
class CoordinateDescent:
    """Minimise along one coefficient at a time, on the moments. An epoch is one sweep.

    It stops when no standardised coefficient moves by more than `tol` of the target's spread.
    Past the term limit it works on the few columns that matter, and checks the rest on the rows.

    Args:
        max_epochs: The most sweeps.
        tol: The largest move that counts as none, as above.
        callback: Sees each `Step`. Returning true stops the run.
        start: One value a term. By default, the slopes start at zero.
    """

    name: ClassVar[str] = "coordinate descent"
    max_epochs: int = 100_000
    tol: float = 1e-14
    callback: driver.Callback | None = None
    start: ArrayLike | None = None

    def __post_init__(self) -> None:
        check_count("max_epochs", self.max_epochs)
        check_number("tol", self.tol)

    def solve(self, objective: Objective) -> Solution:
        on_moments = needs.MOMENTS.of(objective)
        if on_moments and on_moments.penalty.standardize:
            raise InputError("For a standardised penalty, solve objective.standardized()[0].")
        refusal = "Coordinate descent solves only least squares. Use gradient descent."
        steps = self._steps(on_moments or needs.PRODUCTS.require(objective, refusal))
        driver.loss_ceiling(objective, np.zeros(objective.size))
        solution = driver.drive("Coordinate descent", steps, self.callback, "Raise max_epochs.")
        if solution.converged and on_moments and not on_moments.penalty.l1:
            return _polished(on_moments, solution)
        return solution

    def _steps(self, objective: AnyLeastSquares) -> driver.Steps:
        state = descent_on(objective)
        if self.start is not None:
            state.move_to(driver.starting_point(self.start, objective)[objective.intercept :])
        moves = len(state.u) if isinstance(state, ActiveSet) else 1  # in a sweep
        yield Step(0, 0, state.coef, objective.mse(state.coef))
        for _ in state.rounds(objective.penalty, self.tol, self.max_epochs):
            yield Step(state.sweeps, state.sweeps * moves, state.coef, objective.mse(state.coef))
        return "converged" if state.converged else "max_epochs"


def descent_on(objective: AnyLeastSquares) -> ActiveSet | WorkingSet:
    """At zero slopes, and ready for any penalty."""
    if isinstance(objective, LeastSquares):
        return ActiveSet(StandardForm.of(objective))
    return WorkingSet(objective)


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
