"""Fitting arrays."""

from numpy.typing import ArrayLike

from plumbfit.core.data.ones import column_of_ones
from plumbfit.core.moments import BadValueError
from plumbfit.core.objectives.objective import Penalty
from plumbfit.design.array_inputs import ArrayInputs, array_rows
from plumbfit.design.array_rows import ArrayRows, MatrixLike
from plumbfit.design.named_columns import column_names
from plumbfit.design.roles import NO_ROLES, Roles, Timing
from plumbfit.errors import InputError
from plumbfit.fitting.array_problems import ArrayProblems
from plumbfit.fitting.problem import Problem, checked_cov
from plumbfit.inference.covariance import Cov, cluster_ids
from plumbfit.model import Model
from plumbfit.solvers.choice import SolverOption, named


def fit_arrays(
    X: MatrixLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    intercept: bool = True,
    solver: SolverOption = "auto",
    l2: float = 0.0,
    l1: float = 0.0,
    positive: bool = False,
    cov: Cov = "classical",
    order: ArrayLike | None = None,
    panel: ArrayLike | None = None,
) -> Model:
    """Fit y ≈ Xθ, by minimising the weighted mean squared error + l2·‖w‖² + l1·‖w‖₁.

    Args:
        X: Rows × columns: dense in any layout or number type, SciPy sparse, a table of numbers,
            or a Dask array or frame. A table's columns name the terms, and later match by name.
        y: One value a row.
        weights: One value a row, each zero or more.
        intercept: Whether to fit one. It comes first, and the penalties' w leaves it out. A
            column of ones in a dense X is taken as it; with a penalty, only if it comes first.
        solver: A name, or an instance from `plumbfit.solvers`.
        l2: The ridge penalty.
        l1: The lasso penalty.
        positive: Whether w must not be negative.
        cov: "classical", "HC0" to "HC3", or a covariance such as `Cluster(ids)`.
        order: Each row's time, for a covariance across time. By default, the rows' own order.
        panel: Each row's unit, within which such a covariance stays.
    """
    penalty = Penalty(l2, l1, positive)
    chosen, cov = named(solver), checked_cov(cov, penalty)
    roles = NO_ROLES
    if cov != "classical" or weights is not None or order is not None or panel is not None:
        roles = Roles(weights, cluster_ids(cov), order=order, panel=panel)
    one_solve = chosen is None and penalty.smooth
    problem = array_problem(X, y, roles, bool(intercept), penalty, one_solve)
    return problem.fit(chosen, cov, Timing.of(order, panel))


def array_problem(
    X: MatrixLike,
    y: ArrayLike | None,
    roles: Roles,
    intercept: bool,
    penalty: Penalty,
    one_solve: bool = False,
    penalised_later: bool = False,
) -> Problem:
    """With `one_solve`, only the closed form at this penalty is wanted, which can be quicker."""
    if y is None:
        raise InputError("y is None. Pass the target, with one value for each row of X.")
    rows, names = array_rows(X, y, roles), column_names(X)
    if not (rows.width or intercept):
        raise InputError("X has no columns and there is no intercept, so there is nothing to fit.")
    ones = column_of_ones(rows.block) if intercept and isinstance(rows, ArrayRows) else None
    if ones and (penalty or penalised_later):
        ones = None  # the penalty makes it zero, and coef keeps in step with the columns
    if ones is not None:
        rows = rows.without_ones(ones)
    if names:
        others = [name for j, name in enumerate(names) if j != ones]
        if len(set(names)) < len(names) or (intercept and "Intercept" in others):
            raise InputError(
                "X has two columns with one name, or one named Intercept. Rename them."
            )
    problems = ArrayProblems.of(rows, rows.width, intercept)
    try:
        if one_solve:
            problems.expect_one_solve(penalty.l2)
        sample, objective = problems.sample(), problems.objective(penalty)
    except BadValueError:
        if isinstance(rows, ArrayRows) and rows.ones:
            rows.require_good_cells()  # which counts the columns as the user does
        raise
    ranges = None if problems.wide else problems.moments.feature_ranges
    inputs = ArrayInputs(rows.width, intercept, roles.weights is not None, names, ranges, ones)
    return Problem(inputs, objective, rows, sample)
