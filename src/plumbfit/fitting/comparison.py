"""Several solvers on one problem."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.design.array_rows import MatrixLike
from plumbfit.design.roles import Role, Roles
from plumbfit.errors import InputError
from plumbfit.fitting.either import problem_of
from plumbfit.solvers.choice import BY_NAME, SolverOption, best_for, named, solution_of
from plumbfit.solvers.driver import Solver
from plumbfit.solvers.solution import History, Solution, Step
from plumbfit.sources.options import Data, Missing
from plumbfit.text.display import frame_text

Solvers: TypeAlias = SolverOption | Sequence[SolverOption] | Mapping[str, SolverOption]


@dataclass(frozen=True)
class Comparison:
    """`table` has a row for each solver: excess loss, mse, epochs, updates, seconds and status."""

    table: pl.DataFrame
    histories: dict[str, History]
    solutions: dict[str, Solution]
    objective: LeastSquares
    terms: list[str]

    def __repr__(self) -> str:
        return str(frame_text(self.table.drop("message")))

    def _repr_html_(self) -> str | None:
        return frame_text(self.table.drop("message"))._repr_html_()


def compare(
    formula: str | MatrixLike,
    data: Data | ArrayLike,
    solvers: Solvers | None = None,
    *,
    weights: Role | None = None,
    where: str | None = None,
    order: str | None = None,
    panel: str | None = None,
    l2: float = 0.0,
    intercept: bool = True,
    na: Missing | None = None,
) -> Comparison:
    """Run several solvers on one problem.

    A run that diverges, stops short or is refused is a row with that status.

    Args:
        formula: As for `fit`, or the array X.
        data: As for `fit`, but it must be possible to read it again. Or the array y.
        solvers: Names or instances, in a list or in a dict by label. By default, all five.
        weights: As for `fit`.
        where: As for `fit`.
        order: Each row's time, for lags.
        panel: Each row's unit, for lags.
        l2: The ridge penalty.
        intercept: With arrays, whether to fit one.
        na: As for `fit`.
    """
    roles = Roles(weights, order=order, panel=panel, where=where)
    problem, objective = problem_of(
        formula, data, roles, intercept, Penalty(l2), na, "Comparing solvers"
    )
    return run_all(objective, problem.inputs.terms, list(BY_NAME) if solvers is None else solvers)


def run_all(objective: LeastSquares, terms: list[str], solvers: Solvers) -> Comparison:
    rows, solutions, histories = [], {}, {}
    for label, solver in _labelled(solvers, objective).items():
        started = time.perf_counter()
        try:
            solution = solutions[label] = solution_of(solver, objective)
        except InputError as error:
            rows.append((label, *[np.nan] * 5, "refused", str(error)))
            continue
        seconds, coef = time.perf_counter() - started, solution.coef
        history = histories[label] = solution.history or _one_step(objective, coef, seconds)
        ends = history.mse[-1], history.epoch[-1], history.updates[-1], seconds
        rows.append((label, objective.excess(coef), *ends, solution.status, solution.message))
    objective.rows = None
    numbers = dict.fromkeys(("excess", "mse", "epochs", "updates", "seconds"), pl.Float64)
    schema = {"solver": pl.String, **numbers, "status": pl.String, "message": pl.String}
    table = pl.DataFrame(rows, schema, orient="row")
    return Comparison(table, histories, solutions, objective, terms)


def _one_step(objective: LeastSquares, coef: Floats, seconds: float) -> History:
    """That of a solver which goes straight from zero to its answer."""
    steps = [Step(k, k, point, objective.mse(point)) for k, point in enumerate([0 * coef, coef])]
    return History.of(steps, [0.0, seconds])


def _labelled(solvers: Solvers, objective: LeastSquares) -> dict[str, Solver]:
    if isinstance(solvers, Mapping):
        return {str(label): named(given) or best_for(objective) for label, given in solvers.items()}
    if isinstance(solvers, str) or not isinstance(solvers, Sequence):
        solvers = [solvers]
    labelled: dict[str, Solver] = {}
    for given in solvers:
        solver = named(given) or best_for(objective)
        label = given if isinstance(given, str) else solver.name
        if rate := getattr(given, "learning_rate", None):
            label += f", rate {rate:g}"
        labelled[f"{label} ({len(labelled) + 1})" if label in labelled else label] = solver
    return labelled
