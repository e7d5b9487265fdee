"""What the pictures of an optimisation draw: an objective, and solvers' runs on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.objectives.objective import LeastSquares
from plumbfit.core.objectives.quadratic import Quadratic
from plumbfit.errors import InputError
from plumbfit.fitting.comparison import Comparison
from plumbfit.model import Model, estimate_of
from plumbfit.solvers.solution import DivergenceError, History, Solution, Status

Runs: TypeAlias = (
    "Model | Comparison | Solution | DivergenceError | Sequence[Runs] | Mapping[str, Runs]"
)


@dataclass(frozen=True)
class NamedRun:
    name: str
    history: History
    status: Status
    tried: Floats | None = None
    direct: bool = False  # solved in one step
    objective: Quadratic | None = None
    is_bare: bool = False  # of no model, so its loss may be any function

    @property
    def legend(self) -> str:
        return f"{self.name} (diverged)" if self.status == "diverged" else self.name


def runs_of(given: object, name: str | None = None) -> list[NamedRun]:
    """From `Runs`. A dict's keys name them."""
    if isinstance(given, Mapping):
        return [run for key, item in given.items() for run in runs_of(item, str(key))]
    if isinstance(given, list | tuple):
        return [run for item in given for run in runs_of(item)]
    if isinstance(given, Comparison):
        named = partial(NamedRun, objective=given.objective)
        return [
            named(key, given.histories[key], each.status, each.tried, each.history is None)
            for key, each in given.solutions.items()
        ]
    if isinstance(given, Model):
        run, objective = estimate_of(given).run, estimate_of(given).objective
        name = name or run.solver
        return [NamedRun(name, given.history, run.status, run.tried, run.exact, objective)]
    if isinstance(given, Solution | DivergenceError) and given.history:
        tried = given.tried if isinstance(given, Solution) else None
        return [NamedRun(name or "solver", given.history, given.status, tried, is_bare=True)]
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
