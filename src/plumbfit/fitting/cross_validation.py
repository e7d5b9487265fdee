"""Choose a penalty by cross-validation, in one pass: a fold is a set of moments."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, cast, get_args

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.checks import check_choice, check_count, check_number, finite_vector
from plumbfit.core.moments import TERM_LIMIT
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.design.formula_table import FormulaTable
from plumbfit.design.roles import Role, Roles, Timing
from plumbfit.errors import InputError, warn
from plumbfit.fitting.either import require_own_options
from plumbfit.fitting.folds import Folding, Folds, by_time, pooled, require_few
from plumbfit.fitting.from_arrays import array_problem
from plumbfit.fitting.from_formula import formula_problem
from plumbfit.fitting.problem import Problem
from plumbfit.model import Model, estimate_of
from plumbfit.solvers.paths import Fold, largest_l1, moments_by_group, solve_path
from plumbfit.sources.options import Data, Missing
from plumbfit.text.display import Text, frame_text

Rule: TypeAlias = Literal["least", "one-se"]


@dataclass(frozen=True, repr=False)
class PenaltyPath:
    """Fits along a range of one penalty, from the strongest, with their cross-validated errors."""

    penalty: str  # "l1" or "l2"
    strengths: Floats
    terms: list[str]
    coef: Floats  # strengths × terms, each fitted on all the rows
    fold_mse: Floats  # folds × strengths
    mse: Floats  # of all the held-out rows together
    best: float  # by the rule
    model: Model  # at the best strength
    rule: Rule = "least"

    @property
    def se(self) -> Floats:
        """The standard error of `mse`, from its spread over the folds."""
        return _standard_errors(self.fold_mse)

    def table(self) -> pl.DataFrame:
        """A row for each strength: its mse, that figure's se, and its nonzero slopes."""
        slopes = self.coef[:, estimate_of(self.model).inputs.intercept :]
        columns = {"mse": self.mse, "se": self.se, "nonzero": np.count_nonzero(slopes, axis=1)}
        return pl.DataFrame({self.penalty: self.strengths, **columns})

    def summary(self) -> Text:
        """About ten rows of the table, and the best strength."""
        best = self.strengths.tolist().index(self.best)
        shown = sorted({*range(0, len(self.mse), len(self.mse) // 10 + 1), best, len(self.mse) - 1})
        verdict = f"The best {self.penalty} over {len(self.fold_mse)} folds is {self.best:.6g}."
        if self.rule == "one-se":
            verdict += " It is the strongest within one standard error of the least mse."
        return Text(f"{frame_text(self.table()[shown])}\n\n{verdict}")

    def __repr__(self) -> str:
        return str(self.summary())


def cross_validate(
    formula: str | ArrayLike,
    data: Data | ArrayLike,
    *,
    penalty: Literal["l1", "l2"] = "l1",
    strengths: int | ArrayLike = 100,
    folds: Folds = 5,
    rule: Rule = "least",
    standardize: bool = False,
    weights: Role | None = None,
    where: str | None = None,
    order: Role | None = None,
    panel: Role | None = None,
    l2: float = 0.0,
    l1: float = 0.0,
    positive: bool = False,
    intercept: bool = True,
    na: Missing | None = None,
    client: object = None,
) -> PenaltyPath:
    """Choose the strength of one penalty by its error on held-out rows.

    Args:
        formula: Such as "log(price) ~ .", or the array X.
        data: The table, in any form that `fit` takes, or the array y.
        penalty: The one that varies. The other stays as it is given.
        strengths: A list of its values, or how many to choose.
        folds: A count (rows are dealt out in turn), a column's name, one id a row, or "file".
        rule: "least" takes the strength with the least error; "one-se" takes the strongest whose
            error is within one standard error of that.
        standardize: Whether to penalise each slope times its column's standard deviation, so
            that units do not matter. The coefficients are still in the columns' own units.
        weights: A column's name, an expression, or one value a row.
        where: With a formula, the rows to use.
        order: Each row's time. A count of folds then cuts time into that many runs and one more,
            and each run after the first is predicted from all those before it.
        panel: Each row's unit, for lags.
        l2: The ridge penalty, while l1 varies.
        l1: The lasso penalty, while l2 varies.
        positive: Whether to allow no negative slope.
        intercept: With arrays, whether to fit one.
        na: The cells that mean missing, in place of the defaults.
        client: A Dask client, whose workers then read the paths.
    """
    check_choice("penalty", penalty, ("l1", "l2"))
    check_choice("rule", rule, get_args(Rule))
    if standardize not in (True, False):
        raise InputError(f"standardize must be True or False, not {standardize!r}.")
    fixed = Penalty(l2, l1, positive, bool(standardize))
    if getattr(fixed, penalty):
        raise InputError(
            f"{penalty} is the penalty that varies, so give it no fixed value. In Python, "
            "strengths can list those to try."
        )
    folding = Folding.of(folds, order)
    roles = folding.roles(Roles(weights, order=order, panel=panel, where=where))
    strengths = int(strengths) if isinstance(strengths, np.integer) else strengths
    require_own_options(formula, intercept, na)
    if isinstance(formula, str):
        table = FormulaTable.open(formula, cast(Data, data), roles, na, client)
        inputs, tally, parts = folding.read(table)
        problem = formula_problem(table, Penalty(), (inputs, tally))
    else:
        problem, parts = _array_folds(formula, cast(ArrayLike, data), folding, roles, intercept)
    assert isinstance(problem.objective, LeastSquares)
    penalised = problem.objective.standardized()[0] if standardize else problem.objective
    grid = _grid(penalised, penalty, strengths, positive)
    penalties = [replace(fixed, **{penalty: strength}) for strength in grid.tolist()]
    fold_mse = np.array([part.errors(penalties) for part in parts])
    mse = pooled(fold_mse, parts)
    best, coef = int(mse.argmin()), solve_path(problem.objective, penalties)
    if len(grid) > 1 and best in (0, len(grid) - 1) and not isinstance(strengths, int):
        found = f"The best {penalty}, {grid[best]:g},"
        warn(f"{found} is at an end of the strengths. Try some beyond it.")
    if rule == "one-se":
        best = int(np.argmax(mse <= mse[best] + _standard_errors(fold_mse)[best]))
    problem.objective = problem.objective.with_penalty(penalties[best])
    model, terms = problem.fit(None, timing=Timing.of(order, panel)), problem.inputs.terms
    return PenaltyPath(penalty, grid, terms, coef, fold_mse, mse, float(grid[best]), model, rule)


def _standard_errors(fold_mse: Floats) -> Floats:
    return np.asarray(fold_mse.std(axis=0, ddof=1) / np.sqrt(len(fold_mse)))


def _grid(
    objective: LeastSquares, penalty: str, strengths: int | ArrayLike, positive: bool
) -> Floats:
    if not isinstance(strengths, int):
        grid = np.unique(finite_vector("strengths", strengths))[::-1]
        check_number("Each of strengths", float(grid[-1]))
        return grid
    check_count("strengths", strengths, 2)
    factor = objective.factor
    used = factor.independent[objective.intercept :]
    if not used.size:
        raise InputError("No column varies, so there is nothing to penalise.")
    # Penalties are in the user's units, so the range must span every column's own scale.
    scales = factor.moments.scale[used]
    if np.abs(np.log2(scales)).max() > 400:
        raise InputError("A column is too large or too small to penalise. Change its units.")
    variances = factor.spreads[used] / factor.moments.weight / scales**2
    if penalty == "l2":
        return np.geomspace(1e3 * variances.max(), 1e-6 * variances.min(), strengths)
    top = largest_l1(objective, positive) or 1.0
    return np.geomspace(top, 1e-4 * top * np.sqrt(variances.min() / variances.max()), strengths)


def _array_folds(
    X: ArrayLike, y: ArrayLike, folding: Folding, roles: Roles, intercept: bool
) -> tuple[Problem, list[Fold]]:
    if np.ndim(X) == 2 and np.shape(X)[1] > TERM_LIMIT:
        raise InputError(f"Past {TERM_LIMIT:,} terms, cross-validate with plumbfit.sklearn.")
    if hasattr(X, "dask"):
        raise InputError("To cross-validate on a cluster, use a formula and a Dask DataFrame.")
    if not folding.count and folding.ids is None:
        raise InputError("Arrays have no files. Give folds as a count, or as one id a row.")
    if folding.count and not folding.in_time:
        roles = replace(roles, groups=(np.arange(np.size(y)) % folding.count,))
    problem = array_problem(X, y, roles, intercept, Penalty(), penalised_later=True)
    (block,) = problem.rows.blocks()
    if folding.in_time and block.times is not None:
        times = block.times.sortable()
        cuts = folding.cuts(times if block.weights is None else times[block.weights > 0])
        block = replace(block, groups=by_time(cuts, times))
    require_few(len(block.groups.levels) if block.groups else 0)
    return problem, folding.folds(moments_by_group(block), intercept)
