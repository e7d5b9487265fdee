"""For the entry points that take a formula with its table, or else X with y."""

from typing import cast

from numpy.typing import ArrayLike

from plumbfit.core.moments import TERM_LIMIT
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.design.array_rows import MatrixLike
from plumbfit.design.formula_table import FormulaTable
from plumbfit.design.roles import Role, Roles
from plumbfit.errors import InputError
from plumbfit.fitting.from_arrays import array_problem
from plumbfit.fitting.from_formula import formula_problem
from plumbfit.fitting.problem import Problem
from plumbfit.sources.options import Data, Missing


def require_own_options(formula: str | MatrixLike, intercept: bool, na: Missing | None) -> None:
    """Refuse those that belong to the other form."""
    if isinstance(formula, str) and not intercept:
        raise InputError("intercept is for arrays. In a formula, write 0 + for no intercept.")
    if not isinstance(formula, str) and na is not None:
        raise InputError("na is for formulas. With arrays, pass only the complete rows.")


def problem_of(
    formula: str | MatrixLike,
    data: Data | ArrayLike,
    roles: Roles,
    intercept: bool,
    penalty: Penalty,
    na: Missing | None,
    rereads: str | None = None,
) -> tuple[Problem, LeastSquares]:
    """With its objective, which has moments. `rereads` names what must read the rows again."""
    require_own_options(formula, intercept, na)
    if isinstance(formula, str):
        table = FormulaTable.open(formula, cast(Data, data), roles, na)
        if rereads:
            table.reader.require_rereadable(rereads)
        problem = formula_problem(table, penalty)
    else:
        problem = array_problem(formula, cast(ArrayLike, data), roles, bool(intercept), penalty)
    if not isinstance(problem.objective, LeastSquares):
        raise InputError(f"X may have at most {TERM_LIMIT:,} columns here. Use fit_arrays.")
    return problem, problem.objective


def objective(
    formula: str | MatrixLike,
    data: Data | ArrayLike,
    *,
    weights: Role | None = None,
    where: str | None = None,
    order: str | None = None,
    panel: str | None = None,
    l2: float = 0.0,
    l1: float = 0.0,
    intercept: bool = True,
    na: Missing | None = None,
) -> LeastSquares:
    """The function that `fit` or `fit_arrays` would minimise, without minimising it.

    It refers to the data, for `example`.

    Args:
        formula: Such as "log(price) ~ mileage + make", or the array X.
        data: The table, in any form that `fit` takes, or the array y.
        weights: A column's name, an expression, or one value a row.
        where: With a formula, the rows to use.
        order: Each row's time, for lags.
        panel: Each row's unit, for lags.
        l2: The ridge penalty.
        l1: The lasso penalty.
        intercept: With arrays, whether to fit one.
        na: The cells that mean missing, in place of the defaults.
    """
    roles = Roles(weights, order=order, panel=panel, where=where)
    return problem_of(formula, data, roles, intercept, Penalty(l2, l1), na)[1]
