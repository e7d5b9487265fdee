"""What the pictures of an optimisation draw: an objective, and solvers' runs on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.objectives.objective import LeastSquares
from plumbfit.core.objectives.quadratic import Quadratic
from plumbfit.errors import InputError
from plumbfit.fitting.comparison import Comparison
from plumbfit.model import Model, estimate_of
from plumbfit.solvers.solution import DivergenceError, History, Solution


@dataclass(frozen=True)
class Run:
    name: str
    history: History
    status: str
    tried: Floats | None = None
    direct: bool = False  # solved in one step
    objective: Quadratic | None = field(default=None, repr=False)
    terms: list[str] | None = None

    @property
    def legend(self) -> str:
        return f"{self.name} (diverged)" if self.status == "diverged" else self.name


def runs_of(given: Any, name: str | None = None) -> list[Run]:
    """From a model, a solution, a comparison, or a list or a dict by label of those."""
    if isinstance(given, Mapping):
        return [run for key, item in given.items() for run in runs_of(item, str(key))]
    if isinstance(given, list | tuple):
        return [run for item in given for run in runs_of(item)]
    if isinstance(given, Comparison):
        return [
            Run(
                key,
                given.histories[key],
                s.status,
                s.tried,
                s.history is None,
                given.objective,
                given.terms,
            )
            for key, s in given.solutions.items()
        ]
    if isinstance(given, Model):
        run, objective = estimate_of(given).run, estimate_of(given).objective
        return [
            Run(
                name or run.solver,
                given.history,
                run.status,
                run.tried,
                run.exact,
                objective,
                given.terms,
            )
        ]
    if isinstance(given, DivergenceError) and given.history:
        return [Run(name or "solver", given.history, given.status)]
    if isinstance(given, Solution) and given.history:
        return [Run(name or "solver", given.history, given.status, given.tried)]
    raise InputError(
        "A run must be a model, the result of plumbfit.compare, a Solution or a DivergenceError, "
        f"not this {type(given).__name__}."
    )


def has_minimum(objective: Quadratic | None) -> bool:
    """Whether the exact minimum is known, so that there is an excess loss."""
    return isinstance(objective, LeastSquares) and objective.penalty.smooth


def require_drawable(objective: LeastSquares) -> None:
    if not objective.mse(np.zeros(objective.size)) < 1e280:
        raise InputError("The squared errors are too large to draw. Change the target's units.")


def excess_of(objective: LeastSquares, coef: Floats) -> Floats:
    """Never below what float64 resolves, so that it has a place on a logarithmic axis."""
    require_drawable(objective)
    return np.asarray(np.maximum(objective.excess(coef), objective.resolution or 1e-300))
