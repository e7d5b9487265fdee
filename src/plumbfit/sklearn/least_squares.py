"""LinearRegression and Ridge."""

from collections.abc import Iterator
from numbers import Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from plumbfit.arrays import Array, Floats
from plumbfit.checks import finite_vector
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import TERM_LIMIT, Moments
from plumbfit.core.objectives.objective import Penalty, ridge_factor
from plumbfit.core.shortest import shortest_coefs
from plumbfit.design.array_rows import MatrixLike
from plumbfit.errors import InputError
from plumbfit.sklearn.base import LinearModel, epochs, solved
from plumbfit.sklearn.data import Data
from plumbfit.sklearn.types import RidgeSolver, Seed
from plumbfit.solvers.choice import best_for
from plumbfit.solvers.lsmr import LSMR

_TOL = {"tol": [Interval(Real, 0, None, closed="left"), None]}
_KEEPS_MOMENTS_BELOW = 500  # columns


def ridge_coefs(
    data: Data, alphas: Floats, positive: bool, iterative: LSMR
) -> tuple[Floats, ArrayLike]:
    """targets × terms, each at its alpha, and the iterations: of each, or one count for all."""
    first = next(iter(data.batches.values()))
    l2s = alphas / (data.total_weight if first.wide else first.moments.total_weight)
    if len(l2s) > 1 and (l2s == l2s[0]).all() and not (first.wide or positive):
        return np.vstack(list(_factoring_once(data, float(l2s[0])))), 1
    weakest, solutions = l2s.argmin(), []  # the one target, if any, whose fit may not be unique
    for target, l2 in enumerate(l2s.tolist()):
        problem = data.objective(Penalty(l2, positive=bool(positive)), target)
        solver = best_for(problem)
        solutions.append(solved(problem, iterative if isinstance(solver, LSMR) else solver))
        if target == weakest:
            data.warn_of_dependence(problem)
    return np.array([solution.coef for solution in solutions]), list(map(epochs, solutions))


def _factoring_once(data: Data, l2: float) -> Iterator[Floats]:
    for run, batch in data.batches.items():
        factor = ridge_factor(batch.moments, batch.intercept, len(run), l2)
        data.rank = None if l2 else factor.rank
        if not (l2 or run.start or factor.well_determined):
            data.warn_of_dependence(batch.objective(Penalty()))
        yield shortest_coefs(factor)[:, 1 - batch.intercept :]


class _Exact(LinearModel):
    """Keeps the moments, so that more rows can be added exactly."""

    _moments: list[Moments] | None  # of each batch of targets

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit these rows alone.

        Args:
            X: Rows × columns: dense, sparse, or a table.
            y: One value a row, or rows × targets.
            sample_weight: One value a row, each zero or more.
        """
        with self._reading(X, y, sample_weight) as data:
            alphas, keeps = self._alphas(data), data.problems.width < _KEEPS_MOMENTS_BELOW
            coefs = None if self.positive else data.rounded_coefs(alphas, self.tol or 0.0, keeps)
            if coefs is None:
                self._solve(data, alphas)
            else:
                self._finish(data, coefs, 1, rounded=True)
        self._moments = data.moments if keeps else None
        return self

    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows. The result is that of one `fit` on all the rows so far.

        Args:
            X: Rows × columns: dense, sparse, or a table.
            y: One value a row, or rows × targets.
            sample_weight: One value a row, each zero or more.
        """
        started = hasattr(self, "_moments")
        with self._reading(X, y, sample_weight, reset=not started) as data:
            if data.problems.width > TERM_LIMIT or (started and self._moments is None):
                raise InputError(
                    f"partial_fit needs moments: at most {TERM_LIMIT:,} features and, with "
                    f"{_KEEPS_MOMENTS_BELOW} or more, partial_fit for the first rows too, not fit."
                )
            moments = data.add_earlier(self._moments if started else None)
        self._solve(data, self._alphas(data))
        self._moments = moments
        return self

    def _solve(self, data: Data, alphas: Floats) -> None:
        limit = getattr(self, "max_iter", None) or LSMR.max_epochs
        iterative = LSMR(limit, LSMR.tol if self.tol is None else self.tol)
        self._finish(data, *ridge_coefs(data, alphas, self.positive, iterative), rounded=False)

    def _alphas(self, data: Data) -> Floats:
        """One for each target, once the parameters are checked."""
        raise NotImplementedError

    def _finish(self, data: Data, coefs: Floats, iterations: ArrayLike, rounded: bool) -> None:
        """Set the fitted attributes. With `rounded`, there was no exact factor."""
        raise NotImplementedError


class LinearRegression(_Exact):
    """Ordinary least squares. Dependent columns get the shortest coefficients, and a warning.

    Args:
        fit_intercept: Whether to fit a constant.
        copy_X: Changes nothing, as X is never written to.
        tol: Of the iteration on sparse or very wide data. Scale never decides rank.
        n_jobs: Changes nothing. Cap threads with `plumbfit.set_threads`.
        positive: Whether the coefficients must not be negative.
    """

    _parameter_constraints: ClassVar = linear_model.LinearRegression._parameter_constraints | _TOL

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float | None = None,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def _alphas(self, data: Data) -> Floats:
        if (self.tol or 0) > 1e-6 and isinstance(data.X, np.ndarray):
            raise InputError(
                f"tol={self.tol} asks to cut the rank by the columns' sizes, which gives a wrong "
                "fit. Leave tol out; to shrink weak directions, use Ridge."
            )
        return np.zeros(data.targets)

    def _finish(self, data: Data, coefs: Floats, iterations: ArrayLike, rounded: bool) -> None:
        self._keep(coefs, data.y.ndim == 1)
        problems, self._rank = data.problems, None
        if problems.wide or problems.width < _KEEPS_MOMENTS_BELOW:
            return
        if rounded:  # which shows that the rank is full, unless it iterated on too few rows
            rank = min(problems.width, data.block.counted().rows - problems.intercept)
            self._rank = None if data.block.sparse and rank < problems.width else rank
        else:
            self._rank = (data.rank or self._factor_of(data.moments).rank) - problems.intercept

    def _factor_of(self, batches: list[Moments] | None) -> Factorisation:
        if batches is None:
            raise AttributeError(
                f"With {_KEEPS_MOMENTS_BELOW} columns or more, fit computes no singular_, and for "
                "wide data no rank_. partial_fit gives both."
            )
        targets = batches[0].size - 1 - self.n_features_in_
        return ridge_factor(batches[0], bool(self.fit_intercept), targets)

    @property
    def rank_(self) -> int:
        check_is_fitted(self)
        if self._rank is not None:
            return self._rank
        return self._factor_of(self._moments).rank - bool(self.fit_intercept)

    @property
    def singular_(self) -> Floats:
        check_is_fitted(self)
        factor = self._factor_of(self._moments)
        return factor.singular_values()[: factor.moments.n]


class Ridge(_Exact):
    """Minimises Σ w·error² + alpha·‖coef‖².

    Args:
        alpha: The penalty: one value, or one for each target.
        fit_intercept: Whether to fit a constant, which is not penalised.
        copy_X: Changes nothing, as X is never written to.
        max_iter: Of the iteration on very wide data.
        tol: Of the same, and of that on sparse data. By default, it gives 12 digits.
        solver: Only names `solver_`: each gives the same, exact, answer.
        positive: Whether the coefficients must not be negative.
        random_state: Changes nothing.
    """

    _parameter_constraints: ClassVar = linear_model.Ridge._parameter_constraints | _TOL

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float | None = None,
        solver: RidgeSolver = "auto",
        positive: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def _alphas(self, data: Data) -> Floats:
        alphas = finite_vector("alpha", self.alpha)
        if len(alphas) not in (1, data.targets):
            raise InputError(
                "Number of targets and number of penalties do not correspond: "
                f"{len(alphas)} != {data.targets}. Give one alpha, or one for each target."
            )
        if alphas.min() < 0:
            raise InputError(f"alpha must be zero or more, not {alphas.min():g}.")
        return np.full(data.targets, alphas)

    def _finish(self, data: Data, coefs: Floats, iterations: ArrayLike, rounded: bool) -> None:
        keep_ridge(self, coefs, data.y)
        self.n_iter_ = np.full(len(coefs), iterations)
        nearest = "lbfgs" if self.positive else "lsqr" if self.n_iter_.max() > 1 else "cholesky"
        self.solver_ = nearest if self.solver == "auto" else self.solver


def keep_ridge(estimator: LinearModel, coefs: Floats, y: Array) -> None:
    """As scikit-learn's ridge does: a single column of targets gives flat coefficients."""
    estimator._keep(coefs, y.ndim == 1)
    if len(coefs) == 1:
        estimator.coef_ = estimator.coef_.ravel()
