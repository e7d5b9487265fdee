"""Choose a penalty by cross-validation, in one pass: a fold is a set of moments."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.checks import check_choice, check_count, check_number, finite_vector
from plumbfit.core.labels import Labels
from plumbfit.core.moments import TERM_LIMIT
from plumbfit.core.objective import LeastSquares, Penalty
from plumbfit.core.pile import Pile
from plumbfit.core.wide import moments_in
from plumbfit.design.design import Design
from plumbfit.design.formula_table import FormulaTable
from plumbfit.design.role_columns import RoleColumns
from plumbfit.design.roles import Role, Roles
from plumbfit.design.tally import Tally, piled_tally
from plumbfit.errors import InputError, warn
from plumbfit.fitting.from_arrays import array_problem
from plumbfit.fitting.from_formula import formula_problem
from plumbfit.fitting.problem import Problem
from plumbfit.model import Model, estimate_of
from plumbfit.solvers.paths import Fold, folds_of, largest_l1, moments_by_group, solve_path
from plumbfit.sources.batch import Batch
from plumbfit.sources.options import Data, Missing
from plumbfit.text.display import Text, frame_text

Folds: TypeAlias = int | Role

MOST_FOLDS = 1000


@dataclass(frozen=True, repr=False)
class PenaltyPath:
    """Fits along a range of one penalty, from the strongest, with their cross-validated errors."""

    penalty: str  # "l1" or "l2"
    strengths: Floats
    terms: list[str]
    coef: Floats  # strengths × terms, each fitted on all the rows
    fold_mse: Floats  # folds × strengths
    mse: Floats  # of all the held-out rows together
    best: float
    model: Model  # at the best strength

    @property
    def se(self) -> Floats:
        """The standard error of `mse`, from its spread over the folds."""
        return np.asarray(self.fold_mse.std(axis=0, ddof=1) / np.sqrt(len(self.fold_mse)))

    def table(self) -> pl.DataFrame:
        slopes = self.coef[:, estimate_of(self.model).inputs.intercept :]
        columns = {"mse": self.mse, "se": self.se, "nonzero": np.count_nonzero(slopes, axis=1)}
        return pl.DataFrame({self.penalty: self.strengths, **columns})

    def summary(self) -> Text:
        best = int(self.mse.argmin())
        shown = sorted({*range(0, len(self.mse), len(self.mse) // 10 + 1), best, len(self.mse) - 1})
        verdict = f"The best {self.penalty} over {len(self.fold_mse)} folds is {self.best:.6g}."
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
    weights: Role | None = None,
    where: str | None = None,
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
        weights: A column's name, an expression, or one value a row.
        where: With a formula, the rows to use.
        l2: The ridge penalty, while l1 varies.
        l1: The lasso penalty, while l2 varies.
        positive: Whether to allow no negative slope.
        intercept: With arrays, whether to fit one.
        na: The cells that mean missing, in place of the defaults.
        client: A Dask client, whose workers then read the paths.
    """
    check_choice("penalty", penalty, ("l1", "l2"))
    fixed = Penalty(l2, l1, positive)
    if getattr(fixed, penalty):
        raise InputError(f"{penalty} is the penalty that varies, so give its values as strengths.")
    if not isinstance(folds, str) and np.ndim(folds) == 0 and not hasattr(folds, "dask"):
        check_count("folds", folds, 2)
        _require_few(int(np.asarray(folds)))
    strengths = int(strengths) if isinstance(strengths, np.integer) else strengths
    if isinstance(formula, str):
        if not intercept:
            raise InputError("intercept is for arrays. In a formula, write 0 + for no intercept.")
        problem, parts = _formula_folds(
            formula, data, folds, Roles(weights, where=where), na, client
        )
    elif where is not None:
        raise InputError("where is for formulas. With arrays, pass the rows to use.")
    else:
        problem, parts = _array_folds(formula, data, folds, weights, intercept)
    assert isinstance(problem.objective, LeastSquares)
    grid = _grid(problem.objective, penalty, strengths, positive)
    penalties = [replace(fixed, **{penalty: strength}) for strength in grid.tolist()]
    fold_mse = np.array([part.errors(penalties) for part in parts])
    sizes = [moments_in(part.test).total_weight for part in parts]
    mse = np.average(fold_mse, axis=0, weights=sizes)
    best, coef = int(mse.argmin()), solve_path(problem.objective, penalties)
    if len(grid) > 1 and best in (0, len(grid) - 1) and not isinstance(strengths, int):
        warn(
            f"The best {penalty}, {grid[best]:g}, is at an end of the strengths. Try some beyond "
            "it."
        )
    problem.objective = problem.objective.with_penalty(penalties[best])
    return PenaltyPath(
        penalty,
        grid,
        problem.inputs.terms,
        coef,
        fold_mse,
        mse,
        float(grid[best]),
        problem.fit(None),
    )


def _grid(objective: LeastSquares, penalty: str, strengths: Any, positive: bool) -> Floats:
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


def _require_few(count: int) -> None:
    if count > MOST_FOLDS:
        raise InputError(
            f"There are more than {MOST_FOLDS:,} folds, which is the limit. Use 5 or 10."
        )


def _require_several(count: int) -> None:
    if count < 2:
        raise InputError("Cross-validation needs rows in at least two folds.")


def _array_folds(
    X: Any, y: Any, folds: Any, weights: Any, intercept: bool
) -> tuple[Problem, list[Fold]]:
    if np.ndim(X) == 2 and np.shape(X)[1] > TERM_LIMIT:
        raise InputError(f"Past {TERM_LIMIT:,} terms, cross-validate with plumbfit.sklearn.")
    if hasattr(X, "dask"):
        raise InputError("To cross-validate on a cluster, use a formula and a Dask DataFrame.")
    ids = np.arange(np.size(y)) % folds if isinstance(folds, int | np.integer) else folds
    problem = array_problem(X, y, Roles(weights, groups=(ids,)), intercept, Penalty())
    (block,) = problem.rows.blocks()
    _require_few(len(block.groups.levels) if block.groups else 0)
    parts = moments_by_group(block)
    _require_several(len(parts))
    return problem, folds_of(parts, intercept)


def _formula_folds(
    formula: str, data: Any, folds: Folds, roles: Roles, na: Missing | None, client: object
) -> tuple[Problem, list[Fold]]:
    rule = int(folds) if isinstance(folds, int | np.integer) else None
    by_file = isinstance(folds, str) and folds == "file"
    roles = roles if rule or by_file else replace(roles, groups=(folds,))
    table = FormulaTable.open(formula, data, roles, na, client)
    if rule:
        table.reader.require_fixed_order("Dealing the rows into folds")
    design, piles = table.scan(partial(_fold_tallies, rule), _add_tallies)
    tallies = [pile.total() for pile in piles.values()]
    whole = reduce(Tally.__add__, tallies)
    inputs = table.inputs(design, whole)
    parts = [tally.arranged(inputs.keys) for tally in tallies if tally.moments.n]
    _require_several(len(parts))
    return formula_problem(table, Penalty(), (inputs, whole)), folds_of(parts, inputs.intercept)


_Tallies: TypeAlias = dict[object, Pile[Tally]]


def _fold_tallies(count: int | None, design: Design, roles: RoleColumns, batch: Batch) -> _Tallies:
    """The rows are dealt into `count` folds, or go by the roles' groups, or else by file."""
    if count:
        labels = Labels((batch.rows_before + batch.input_rows()) % count, np.arange(count))
    elif roles.groups:
        labels = batch.labels(roles.groups[0])
    else:
        return {batch.file: piled_tally(design, roles, batch)}
    present = np.flatnonzero(labels.counts()).tolist()
    _require_few(len(present))
    folds = zip(labels.levels[present].tolist(), present, strict=True)
    # Rows with no fold are dropped. Their tally also takes the batch's count of what it left out.
    tallies: _Tallies = {
        None: piled_tally(design, roles, batch.take(np.flatnonzero(labels.codes < 0)))
    }
    rest = replace(batch, undecided={})
    for name, code in folds:
        tallies[name] = piled_tally(design, roles, rest.take(np.flatnonzero(labels.codes == code)))
    return tallies


def _add_tallies(first: _Tallies, second: _Tallies) -> _Tallies:
    for name, pile in second.items():
        first[name] = first[name].absorb(pile) if name in first else pile
    _require_few(len(first) - (None in first))
    return first
