"""The solvers on a user's own function."""

import math
from collections.abc import Callable, Sequence
from typing import Any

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
    examples: Sequence[Any] | int | None = None,
) -> Solution:
    """Minimise f(point) from `start`, by gradient descent unless `solver` says otherwise.

    Without `gradient`, central differences stand in. With `examples` (a sequence, or a count for
    0, 1, 2…), f and `gradient` take (point, example) and their mean is minimised, as SGD requires.
    """
    examples = range(examples) if isinstance(examples, int) else examples
    if examples is not None and not len(examples):
        raise InputError("examples is empty. Give at least one.")
    objective = UserFunction(f, gradient, finite_vector("start", start), examples)
    chosen = named(solver) or best_for(objective)
    if not hasattr(chosen, "bounds") and not math.isfinite(objective.value(objective.start)):
        raise InputError("The function is not finite at start. Start inside its domain.")
    solution = chosen.solve(objective)
    solution.report()
    return solution
