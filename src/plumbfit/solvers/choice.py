"""From what the user passed as `solver` to a solver."""

from collections.abc import Callable
from typing import Any

from plumbfit.core.objective import LeastSquares, Objective
from plumbfit.core.wide import WideLeastSquares
from plumbfit.errors import InputError
from plumbfit.solvers.closed_form import ClosedForm
from plumbfit.solvers.coordinate_descent import CoordinateDescent
from plumbfit.solvers.driver import Solver
from plumbfit.solvers.gradient_descent import GradientDescent
from plumbfit.solvers.lsmr import LSMR
from plumbfit.solvers.row_space import RowSpace
from plumbfit.solvers.search import GridSearch, RandomSearch
from plumbfit.solvers.sgd import SGD

BY_NAME: dict[str, Callable[..., Solver]] = {
    "closed-form": ClosedForm,
    "gd": GradientDescent,
    "sgd": SGD,
    "grid": GridSearch,
    "random": RandomSearch,
}


def named(solver: Any) -> Solver | None:
    """The solver that was asked for; None for "auto"."""
    if isinstance(solver, str):
        if solver == "auto":
            return None
        if solver in BY_NAME:
            return BY_NAME[solver]()
    elif not isinstance(solver, type) and hasattr(solver, "solve"):
        return solver  # type: ignore[no-any-return]
    raise InputError(
        f"solver must be 'auto', {', '.join(map(repr, BY_NAME))} or an instance such as "
        f"plumbfit.solvers.SGD(), not {solver!r}."
    )


def best_for(objective: Objective) -> Solver:
    if not isinstance(objective, LeastSquares | WideLeastSquares):
        return GradientDescent()
    if not objective.penalty.smooth:
        return CoordinateDescent()
    if isinstance(objective, LeastSquares):
        return ClosedForm()
    return RowSpace() if RowSpace.suits(objective) else LSMR()
