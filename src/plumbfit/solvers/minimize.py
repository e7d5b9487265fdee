"""The solvers on a user's own function."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Function
from plumbfit.checks import finite_vector
from plumbfit.core.objectives.functions import UserFunction
from plumbfit.errors import InputError
from plumbfit.solvers.choice import SolverOption, best_for, named, solution_of
from plumbfit.solvers.solution import Solution


def minimize(
    f: Function,
    start: ArrayLike,
    gradient: Function | None = None,
    solver: SolverOption = "auto",
    *,
    examples: Iterable[object] | int | None = None,
) -> Solution:
    """Find a local minimum of f(point). A saddle never counts as one.

    Args:
        f: Takes an array like `start`, and returns one number.
        start: The first point, where f must be finite.
        gradient: Takes the same, and returns one slope for each variable. Without it, central
            differences stand in.
        solver: By default, gradient descent with backtracking. A search needs `bounds`.
        examples: Any collection, or a count for 0, 1, 2… Then f and `gradient` take
            (point, example), and their mean is minimised, as SGD needs.
    """
    listed = None if examples is None else _listed(examples)
    if listed is not None and not len(listed):
        raise InputError("examples is empty. Give at least one.")
    objective = UserFunction(f, gradient, finite_vector("start", start), listed)
    chosen = named(solver) or best_for(objective)
    if not hasattr(chosen, "bounds") and not math.isfinite(objective.value(objective.start)):
        raise InputError("The function is not finite at start. Start inside its domain.")
    solution = solution_of(chosen, objective)
    solution.report()
    return solution


def _listed(examples: Iterable[object] | int) -> Sequence[object]:
    if isinstance(examples, int | np.integer):
        return range(examples)
    if not isinstance(examples, Iterable) and not hasattr(examples, "__len__"):
        raise InputError(f"examples must be a collection or a whole number, not {examples!r}.")
    return list(np.asarray(examples) if hasattr(examples, "__array__") else examples)
