"""The solvers on a user's own function."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.checks import finite_vector
from plumbfit.core.functions import UserFunction
from plumbfit.errors import InputError
from plumbfit.solvers.choice import best_for, named
from plumbfit.solvers.solution import Solution


def minimize(
    f: Callable[..., Any],
    start: ArrayLike,
    gradient: Callable[..., Any] | None = None,
    solver: Any = "auto",
    *,
    examples: Iterable[Any] | int | None = None,
) -> Solution:
    """Minimise f(point) from `start`, by gradient descent unless `solver` says otherwise.

    Without `gradient`, central differences stand in. With `examples` (any collection, or a count
    for 0, 1, 2…), f and `gradient` take (point, example) and their mean is minimised, as SGD needs.
    """
    listed = None if examples is None else _listed(examples)
    if listed is not None and not len(listed):
        raise InputError("examples is empty. Give at least one.")
    objective = UserFunction(f, gradient, finite_vector("start", start), listed)
    chosen = named(solver) or best_for(objective)
    if not hasattr(chosen, "bounds") and not math.isfinite(objective.value(objective.start)):
        raise InputError("The function is not finite at start. Start inside its domain.")
    solution = chosen.solve(objective)
    solution.report()
    return solution


def _listed(examples: Any) -> Sequence[Any]:
    if isinstance(examples, int | np.integer):
        return range(examples)
    return list(np.asarray(examples) if hasattr(examples, "__array__") else examples)
