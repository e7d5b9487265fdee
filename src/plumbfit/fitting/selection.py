"""Choose among a formula's terms. Every subset's fit follows from the moments of them all."""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, cast, get_args

import numpy as np
import polars as pl

from plumbfit.arrays import Floats, Integers
from plumbfit.checks import check_choice, check_count
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.parallel.blas import serial_blas_for
from plumbfit.core.projection import Projection
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.formula_table import FormulaTable
from plumbfit.design.narrowing import narrowed, parts_of
from plumbfit.design.roles import Role, Roles, Timing
from plumbfit.errors import InputError, warn
from plumbfit.fitting.folds import Folding, Folds, pooled
from plumbfit.fitting.from_formula import formula_problem
from plumbfit.formula.terms import name_of
from plumbfit.model import Model, estimate_of
from plumbfit.output import printable
from plumbfit.solvers import subsets
from plumbfit.solvers.paths import Fold
from plumbfit.solvers.subsets import Candidates, Subset
from plumbfit.sources.options import Data, Missing
from plumbfit.text.display import Text, aligned

Method: TypeAlias = Literal["best", "forward", "backward"]
Criterion: TypeAlias = Literal["bic", "aic", "cv"]

MOST_TERMS_FOR_BEST = 60
MOST_COLUMNS = 1000


@dataclass(frozen=True, repr=False)
class Selection:
    """`table` has a subset of each size from 1: size, terms, rss and the criterion.

    `model` has the subset with the least criterion, or no terms if that is less still.
    """

    table: pl.DataFrame
    model: Model

    @property
    def formula(self) -> str:
        """The chosen one, to fit to other rows."""
        return cast(FormulaInputs, estimate_of(self.model).inputs).design.formula.text

    def summary(self) -> Text:
        """The table, and the chosen formula."""
        criterion, rows = self.table.columns[-1], self.table.rows()
        figures = [[str(size), f"{rss:.7g}", f"{value:.7g}"] for size, _, rss, value in rows]
        terms = ["terms", *(printable(", ".join(row[1])) for row in rows)]
        lines = zip(aligned([["size", "rss", criterion], *figures]), terms, strict=True)
        verdict = f"Chosen by {criterion}: {printable(self.formula)}"
        return Text("\n".join([*map("  ".join, lines), "", verdict]))

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str | None:
        return self.summary()._repr_html_()


def select(
    formula: str,
    data: Data,
    method: Method = "best",
    criterion: Criterion = "bic",
    *,
    folds: Folds | None = None,
    weights: Role | None = None,
    where: str | None = None,
    order: Role | None = None,
    panel: Role | None = None,
    max_branches: int = 20_000,
    na: Missing | None = None,
    client: object = None,
) -> Selection:
    """Choose which of a formula's terms to keep.

    A category moves whole, and an interaction needs its parts. All the subsets are fitted to the
    same rows, those that are complete in every term. The chosen model withholds its standard
    errors and tests, as the choice has biased them. Its prediction intervals allow for the choice.

    Args:
        formula: With every term that may be chosen, such as "price ~ .".
        data: The table, in any form that `fit` takes.
        method: "best" finds the best subset of each size. "forward" and "backward" add or take out
            one term at a time.
        criterion: "bic", "aic", or "cv" for the held-out mean squared error, with the search made
            afresh in each fold.
        folds: For "cv", as for `cross_validate`; by default, 5.
        weights: As for `fit`.
        where: As for `fit`.
        order: As for `cross_validate`.
        panel: As for `fit`.
        max_branches: Past this many, "best" looks only for the subset with the least criterion,
            and warns of the sizes that it left unproven.
        na: As for `fit`.
        client: As for `fit`.
    """
    check_choice("method", method, get_args(Method))
    check_choice("criterion", criterion, get_args(Criterion))
    check_count("max_branches", max_branches)
    if folds is not None and criterion != "cv":
        raise InputError('folds goes with criterion="cv".')
    folding = Folding.of(5 if folds is None else folds, order)
    roles = folding.roles(Roles(weights, order=order, panel=panel, where=where))
    table = FormulaTable.open(formula, data, roles, na, client)
    _require_few_terms(len(terms := table.formula.terms), method)
    inputs, tally, held_out = folding.read(table) if criterion == "cv" else (*table.tallied(), [])
    objective = LeastSquares(tally.arranged(inputs.keys), inputs.intercept, Penalty())
    search = _Search.of(inputs, method, criterion, max_branches)
    spread = objective.target_spread
    if spread and not 1e-140 < spread < 1e140:
        raise InputError("The target's squares are beyond the range of float64. Change its units.")
    with serial_blas_for(objective.size):
        search.require_spare_rows(objective)
        path = search.path(objective)
        if held_out:
            values = pooled(np.array([search.errors(fold) for fold in held_out]), held_out)
            scores = values / (spread**2 or 1.0)
            path = [subset._replace(score=s) for subset, s in zip(path, scores, strict=True)]
        else:
            values = search.information(objective, path)
    chosen = subsets.winner(path)
    if search.unproven:
        warn(
            f"So many subsets fit about equally well that those of {min(search.unproven)} to "
            f"{max(search.unproven)} terms are only the best that were found. Raise max_branches "
            "(--max-branches) to prove them."
        )
    if not (chosen.terms or inputs.intercept):
        raise InputError("No term does better than predicting zero. Keep the intercept.")
    kept = narrowed(inputs, tally, [terms[k] for k in sorted(chosen.terms)])
    model = formula_problem(table, Penalty(), kept).fit(None, timing=Timing.of(order, panel))
    total = spread**2 * objective.moments.total_weight
    columns = {
        "size": np.arange(1, len(path)),
        "terms": [[name_of(terms[k]) for k in sorted(subset.terms)] for subset in path[1:]],
        "rss": [subset.unexplained * total for subset in path[1:]],
        criterion: values[1:],
    }
    passed_over = int(objective.factor.rank - model.rank)
    estimate = replace(estimate_of(model), selected=True, passed_over=passed_over)
    return Selection(pl.DataFrame(columns), Model(estimate))


def _require_few_terms(count: int, method: Method) -> None:
    if not count:
        raise InputError("The formula has no terms to choose among.")
    if count > MOST_TERMS_FOR_BEST and method == "best":
        raise InputError(
            f"The formula has {count:,} terms, and the limit for best subsets is "
            f'{MOST_TERMS_FOR_BEST}. Use method="forward" or "backward", or the lasso.'
        )


@dataclass(frozen=True)
class _Search:
    method: Method
    criterion: Criterion
    owners: Integers  # the term of each column
    parts: list[frozenset[int]]
    max_branches: int
    unproven: set[int]  # sizes, in any search so far

    @classmethod
    def of(
        cls, inputs: FormulaInputs, method: Method, criterion: Criterion, max_branches: int
    ) -> "_Search":
        if len(inputs.columns) > MOST_COLUMNS:
            raise InputError(
                f"The formula has {len(inputs.columns):,} columns, and the limit for choosing "
                f"terms is {MOST_COLUMNS:,}. Merge rare levels, or use the lasso."
            )
        places = {name_of(term): k for k, term in enumerate(inputs.design.formula.terms)}
        owners = np.array([places[column.term] for column in inputs.columns], int)
        return cls(method, criterion, owners, parts_of(inputs), max_branches, set())

    def require_spare_rows(self, objective: LeastSquares) -> None:
        objective.require_sound_weights()
        exact = objective.factor.rank >= objective.moments.n
        if exact and (self.method, self.criterion) != ("forward", "cv"):
            raise InputError(
                f"The terms fit the {objective.moments.n:,} rows exactly, so the fit cannot tell "
                'which matter. Use method="forward" with criterion="cv", or the lasso.'
            )

    def _price(self, n: int) -> float:
        """Of one more column. Within a size, cross-validation goes by AIC, which is its limit."""
        return math.log(n) if self.criterion == "bic" else 2.0

    def path(self, objective: LeastSquares) -> list[Subset]:
        """A subset of each size, from no terms."""
        n = objective.moments.n
        candidates = Candidates.of(
            objective.factor, self.owners, self.parts, math.exp(self._price(n) / n)
        )
        if self.method == "best":
            found, unproven = subsets.best(candidates, self.max_branches)
            self.unproven.update(unproven)
        else:
            found = (subsets.forward if self.method == "forward" else subsets.backward)(candidates)
        return [candidates.fitted(()), *found]

    def information(self, objective: LeastSquares, path: list[Subset]) -> Floats:
        """AIC or BIC, as a model gives it."""
        flat, n = objective.restricted(np.zeros(len(self.owners), bool)), objective.moments.n
        likelihood = Projection(flat, flat.exact_line(), exact=True).log_likelihood
        parameters = np.array([subset.rank for subset in path]) + objective.intercept + 1
        with np.errstate(divide="ignore"):
            gains = n * np.log([subset.unexplained for subset in path])
        return np.asarray(gains - 2 * likelihood + self._price(n) * parameters)

    def errors(self, fold: Fold) -> Floats:
        """On the held-out rows, of the subset of each size that the other rows choose."""
        train = fold.train
        assert isinstance(train, LeastSquares)
        path = self.path(train)
        coef = np.zeros((len(path), len(self.owners) + 1))
        for row, subset in zip(coef, path, strict=True):
            kept = np.isin(self.owners, list(subset.terms))
            row[np.append(True, kept)] = train.restricted(kept).exact_line().coef
        return np.asarray(fold.test.mse(coef[:, not train.intercept :]))
