"""Fitting a formula on a table."""

from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.design.encoder import FormulaRows, SampledRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.formula_table import FormulaTable
from plumbfit.design.roles import Role, Roles, Timing
from plumbfit.design.tally import Tally
from plumbfit.errors import InputError
from plumbfit.fitting.problem import Problem, checked_cov
from plumbfit.formula.terms import Formula
from plumbfit.inference.covariance import Cov, NeweyWest, cluster_ids
from plumbfit.inference.robust.sandwich import require_possible
from plumbfit.model import Model
from plumbfit.solvers.choice import SolverOption, named
from plumbfit.solvers.closed_form import ClosedForm
from plumbfit.solvers.driver import Solver
from plumbfit.solvers.sgd import SGD
from plumbfit.sources.options import Data, Missing


def fit(
    formula: str,
    data: Data,
    *,
    weights: Role | None = None,
    where: str | None = None,
    order: Role | None = None,
    panel: Role | None = None,
    cov: Cov = "classical",
    solver: SolverOption = "auto",
    l2: float = 0.0,
    l1: float = 0.0,
    positive: bool = False,
    na: Missing | None = None,
    client: object = None,
) -> Model:
    """Fit a formula to a table.

    Args:
        formula: Such as "log(price) ~ mileage + make". Absorbed effects follow a |, and so do
            instruments: "wage ~ union | worker + year | hours ~ children".
        data: A pandas, Polars, Arrow or Dask table, a dict of columns, a path, a glob, a folder,
            `Files`, or a list or iterator of those; also rows, a `Query` or an Arrow stream.
        weights: What multiplies each squared error: a column's name, an expression such as
            "1 / se**2", or one value a row.
        where: The rows to fit, such as "year >= 2000 & region != 'West'".
        order: Each row's time: a number, a date, a period or an ordered categorical.
        panel: Each row's unit, such as a person or a firm, within which time runs.
        cov: The standard errors: "classical", "HC0" to "HC3", `Cluster`, `NeweyWest` or
            `DriscollKraay`.
        solver: "auto", "closed-form", "gd", "sgd", "grid", "random", or one of `plumbfit.solvers`.
        l2: The ridge penalty, times the sum of the slopes' squares.
        l1: The lasso penalty, times the sum of the slopes' sizes.
        positive: Whether to allow no negative slope.
        na: The cells that mean missing, in place of the defaults.
        client: A Dask client, whose workers then read the paths.

    Example:
        >>> fit("y ~ x", {"x": [1, 2, 3], "y": [3, 5, 7]}).params
        {'Intercept': 1.0, 'x': 2.0}
    """
    penalty = Penalty(l2, l1, positive)
    chosen, cov = named(solver), checked_cov(cov, penalty)
    roles = Roles(weights, cluster_ids(cov), order=order, panel=panel, where=where)
    table = FormulaTable.open(formula, data, roles, na, client, reducible=True)
    require_reducible(table.formula, cov, penalty, chosen)
    if cov != "classical" or isinstance(chosen, SGD):
        table.reader.require_rereadable("SGD" if cov == "classical" else "A robust covariance")
    if isinstance(cov, NeweyWest) and order is None:
        table.reader.require_fixed_order("Without order=, a Newey-West covariance")
    return formula_problem(table, penalty).fit(chosen, cov, Timing.of(order, panel))


def require_reducible(formula: Formula, cov: Cov, penalty: Penalty, solver: Solver | None) -> None:
    """Refuse options that do not go with the formula's absorbed effects or instruments."""
    require_possible(cov, len(formula.effects), bool(formula.endogenous))
    if formula.endogenous and (penalty or solver not in (None, ClosedForm())):
        raise InputError(
            "With instruments there is only the closed form. Leave out solver, l2, l1 and positive."
        )


def formula_problem(
    table: FormulaTable, penalty: Penalty, tallied: tuple[FormulaInputs, Tally] | None = None
) -> Problem:
    """`tallied` spares the pass, where one has been made."""
    inputs, tally = tallied or table.tallied()
    encoder = inputs.encoder(table.roles)
    rows = FormulaRows(encoder, table.reader)
    sample = SampledRows(encoder, tally.sample) if tally.sample.rows else None
    if not inputs.design.formula.is_reduced:
        objective = LeastSquares(tally.arranged(inputs.keys), inputs.intercept, penalty, rows)
        return Problem(inputs, objective, rows, sample)
    from plumbfit.inference.reduction import Reduction

    reduction = Reduction.of(inputs)
    objective = LeastSquares(reduction.moments, inputs.intercept, penalty, reduction.rows(rows))
    return Problem(reduction.inputs, objective, rows, sample, reduction)
