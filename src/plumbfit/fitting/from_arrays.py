"""Fitting arrays."""

from typing import Any

import numpy as np

from plumbfit.core.moments import TERM_LIMIT, BadValueError, Moments
from plumbfit.core.objective import LeastSquares, Penalty
from plumbfit.core.refinement import quickest_moments
from plumbfit.core.rows import Block, InMemory
from plumbfit.core.wide import WideLeastSquares
from plumbfit.design.array_inputs import (
    ArrayInputs,
    array_rows,
    column_names,
    moments_of,
    require_good_values,
)
from plumbfit.design.roles import Roles
from plumbfit.errors import InputError
from plumbfit.fitting.problem import Problem, checked_cov
from plumbfit.inference.covariance import Cov, cluster_ids
from plumbfit.model import Model
from plumbfit.solvers.choice import named

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 1024, 100


def fit_arrays(
    X: Any,
    y: Any,
    weights: Any = None,
    *,
    intercept: bool = True,
    solver: Any = "auto",
    l2: float = 0.0,
    l1: float = 0.0,
    positive: bool = False,
    cov: Cov = "classical",
) -> Model:
    """Fit y ≈ Xθ, for X dense (any layout or number type), SciPy sparse, or a Dask array.

    It minimises the weighted mean squared error + l2·‖w‖² + l1·‖w‖₁, where w leaves out the
    intercept. `cov` is "classical", "HC0" to "HC3", `Cluster(ids)` or `NeweyWest(lags)`.
    """
    penalty = Penalty(l2, l1, positive)
    chosen, cov = named(solver), checked_cov(cov, penalty)
    return array_problem(
        X,
        y,
        Roles(weights, cluster_ids(cov)),
        bool(intercept),
        penalty,
        chosen is None and penalty.smooth,
    ).fit(chosen, cov)


def array_problem(
    X: Any,
    y: Any,
    roles: Roles,
    intercept: bool,
    penalty: Penalty,
    one_solve: bool = False,
) -> Problem:
    """With `one_solve`, only the closed form at this penalty is wanted, which can be quicker."""
    if y is None:
        raise InputError("y is None. Pass the target, with one value for each row of X.")
    rows, names, weights = array_rows(X, y, roles), column_names(X), roles.weights
    if not (rows.width or intercept):
        raise InputError("X has no columns and there is no intercept, so there is nothing to fit.")
    if names and len({*names, "Intercept" if intercept else None}) <= len(names):
        raise InputError("X has two columns with one name, or one named Intercept. Rename them.")
    block = rows.block if isinstance(rows, InMemory) else None
    if rows.width > TERM_LIMIT:
        inputs = ArrayInputs(rows.width, intercept, weights is not None, names)
        return Problem(inputs, wide_objective(block, intercept, penalty), rows)
    if block and one_solve:
        moments = moments_of(block, lambda block: quickest_moments(block, intercept, penalty.l2))
    else:
        moments = rows.fold(moments_of, Moments.__add__)
    require_rows(moments.n, weights)
    inputs = ArrayInputs(rows.width, intercept, weights is not None, names, moments.ranges[:, 1:-1])
    return Problem(
        inputs,
        LeastSquares(moments, intercept, penalty, rows),
        rows,
        _sample(block) if block else None,
    )


def require_rows(n: int, weights: Any) -> None:
    if not n:
        raise InputError(
            "There are no rows to fit: X is empty"
            + ", or every weight is zero" * (weights is not None)
            + "."
        )


def wide_objective(block: Block | None, intercept: bool, penalty: Penalty) -> WideLeastSquares:
    if block is None:
        raise InputError(f"A Dask array may have at most {TERM_LIMIT:,} columns. Compute it first.")
    try:
        objective = WideLeastSquares.of(block, intercept, penalty)
    except BadValueError:
        require_good_values(block)
        raise
    require_rows(objective.block.rows, block.weights)
    return objective


def _sample(block: Block) -> InMemory | None:
    """A copy, as the user may change or free the arrays."""
    if block.sparse or block.size > _SAMPLE_COLUMNS:
        return None
    step = (block.rows - 1) // _SAMPLE_ROWS + 1
    X, y = block.dense
    weights = None if block.weights is None else np.array(block.weights[::step])
    y = np.array(y[::step])
    return InMemory(Block(len(y), block.size, (np.array(X[::step]), y), weights))
