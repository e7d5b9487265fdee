"""From what the user passed as `solver` to a solver, and to its solution."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from plumbfit.core.objectives.objective import LeastSquares, Objective
from plumbfit.core.parallel.blas import serial_blas_for
from plumbfit.errors import InputError
from plumbfit.solvers import needs
from plumbfit.solvers.closed_form import ClosedForm
from plumbfit.solvers.coordinate_descent import CoordinateDescent
from plumbfit.solvers.driver import Solver
from plumbfit.solvers.gradient_descent import GradientDescent
from plumbfit.solvers.lsmr import LSMR
from plumbfit.solvers.row_space import RowSpace
from plumbfit.solvers.search import GridSearch, RandomSearch
from plumbfit.solvers.sgd import SGD
from plumbfit.solvers.solution import Solution

SolverName: TypeAlias = Literal["auto", "closed-form", "gd", "sgd", "grid", "random"]
SolverOption: TypeAlias = SolverName | Solver
"""What `solver=` takes: a name, or an instance such as `SGD(learning_rate=0.01)`."""

BY_NAME: dict[SolverName, Callable[..., Solver]] = {
    "closed-form": ClosedForm,
    "gd": GradientDescent,
    "sgd": SGD,
    "grid": GridSearch,
    "random": RandomSearch,
}


def named(solver: str | Solver) -> Solver | None:
    """The solver that was asked for; None for "auto"."""
    if isinstance(solver, str):
        if solver == "auto":
            return None
        for name, kind in BY_NAME.items():
            if name == solver:
                return kind()
    elif not isinstance(solver, type) and hasattr(solver, "solve") and hasattr(solver, "name"):
        return solver
    raise InputError(
        f"solver must be 'auto', {', '.join(map(repr, BY_NAME))} or an instance with a name and a "
        f"solve method, such as plumbfit.solvers.SGD(), not {solver!r}."
    )


def best_for(objective: Objective, shortest: bool = False) -> Solver:
    """With `shortest`, dependent columns share the fit, where otherwise some are left out."""
    if needs.OPTIMUM.of(objective):
        return ClosedForm(minimum_norm=shortest)
    if not needs.SMOOTH.of(objective):
        return CoordinateDescent()
    if needs.PRODUCTS.of(objective):
        return RowSpace() if RowSpace.suits(objective) else LSMR()
    return GradientDescent()


def solution_of(solver: Solver, objective: Objective) -> Solution:
    """Solve, with the checks that hold whichever the solver, the user's own included."""
    if isinstance(objective, LeastSquares) and objective.penalty.standardize:
        return _standardized_solution(solver, objective)
    if problem := needs.LEAST_SQUARES.of(objective):
        problem.require_sound_weights()
    if isinstance(solver, ClosedForm):  # finding BLAS would slow a fit that does not use it
        solution = solver.solve(objective)
    else:
        with serial_blas_for(objective.size):
            solution = solver.solve(objective)
    if not isinstance(solution, Solution):
        raise InputError(
            f"The solver {solver.name!r} must return a plumbfit.solvers.Solution, not "
            f"{solution!r:.60}."
        )
    if solution.line is None:  # a line comes from a factorisation, and is sound
        solution.coef = np.asarray(solution.coef, float)
        finite = solution.status == "diverged" or np.isfinite(solution.coef).all()
        if solution.coef.shape != (objective.size,) or not finite:
            raise InputError(
                f"The solver {solver.name!r} must give {objective.size} finite coefficients, but "
                f"gave {solution.coef!r:.60}."
            )
    return solution


def _standardized_solution(solver: Solver, objective: LeastSquares) -> Solution:
    """Solvers know only plain penalties, so they get the problem in standardised features."""
    scaled, units = objective.standardized()
    solution = solution_of(solver, scaled)
    solution.coef = solution.coef / units
    if line := solution.line:
        units_of_all = units if objective.intercept else np.append(1.0, units)
        shift = objective.moments.shift[:-1] * objective.intercept
        solution.line = replace(line, coef=line.coef / units_of_all, shift=shift)
    if solution.history:
        solution.history = replace(solution.history, coef=solution.history.coef / units)
    if solution.tried is not None:
        solution.tried = solution.tried / units
    return solution
