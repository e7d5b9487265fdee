"""LinearRegression and Ridge."""

from numbers import Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model
from sklearn.utils._param_validation import Interval

from plumbfit.arrays import Array, Floats
from plumbfit.checks import finite_vector
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import TERM_LIMIT, Moments
from plumbfit.core.objective import Penalty
from plumbfit.core.several_targets import SeveralTargets
from plumbfit.core.shortest import is_well_determined
from plumbfit.design.array_rows import MatrixLike
from plumbfit.errors import InputError
from plumbfit.sklearn.base import LinearModel, epochs, solved
from plumbfit.sklearn.data import Data
from plumbfit.sklearn.types import (
    RidgeSolver,
    Seed,
)
from plumbfit.solvers.choice import best_for
from plumbfit.solvers.lsmr import LSMR

_TOL = {"tol": [Interval(Real, 0, None, closed="left"), None]}


def ridge_coefs(
    data: Data, alphas: Floats, positive: bool, iterative: LSMR
) -> tuple[list[Floats], int]:
    """Each target's coefficients at its alpha, and the most iterations that any took."""
    problems = data.problems
    weight = data.total_weight if problems.wide else problems.moments.total_weight
    l2s = [alpha / weight for alpha in alphas.tolist()]
    weakest = l2s.index(min(l2s))  # the one target, if any, whose fit may not be unique
    if len(l2s) > 1 and len(set(l2s)) == 1 and not (problems.wide or positive):
        fits = SeveralTargets(problems.moments, problems.intercept, data.targets, l2s[0])
        if not (l2s[0] or is_well_determined(fits.factor)):
            data.warn_of_dependence(problems.objective(Penalty()))
        return fits.coefs(), 1
    solutions = []
    for target, l2 in enumerate(l2s):
        problem = problems.objective(Penalty(l2, positive=bool(positive)), target)
        solver = best_for(problem)
        solutions.append(solved(problem, iterative if isinstance(solver, LSMR) else solver))
        if target == weakest:
            data.warn_of_dependence(problem)
    return [solution.coef for solution in solutions], max(map(epochs, solutions))


class _Exact(LinearModel):
    """Keeps the moments, so that more rows can be added exactly."""

    _moments: Moments | None

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit these rows alone.

        Args:
            X: Rows × columns: dense, sparse, or a table.
            y: One value a row, or rows × targets.
            sample_weight: One value a row, each zero or more.
        """
        with self._reading(X, y, sample_weight) as data:
            problems, alpha = data.problems, getattr(self, "alpha", 0.0)
            if isinstance(alpha, Real) and not self.positive:
                problems.expect_one_solve(float(alpha) / data.total_weight)
            self._solve(data)
        self._moments = None if problems.wide else problems.moments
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
                    f"partial_fit needs moments: at most {TERM_LIMIT:,} features, and with far "
                    "more features than rows, partial_fit from the first rows on rather than fit."
                )
            moments = data.add_earlier(self._moments if started else None)
        self._solve(data)
        self._moments = moments
        return self

    def _solve(self, data: Data) -> None:
        raise NotImplementedError

    def _iterative(self, max_iter: int | None = None) -> LSMR:
        return LSMR(max_iter or LSMR.max_epochs, LSMR.tol if self.tol is None else self.tol)


class LinearRegression(_Exact):
    """Ordinary least squares. Dependent columns get the shortest coefficients, and a warning.

    Args:
        fit_intercept: Whether to fit a constant.
        copy_X: Changes nothing, as X is never written to.
        tol: Of the iteration on very wide data. Scale never decides rank.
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

    def _solve(self, data: Data) -> None:
        if (self.tol or 0) > 1e-6 and isinstance(data.X, np.ndarray):
            raise InputError(
                f"tol={self.tol} asks to cut the rank by the columns' sizes, which gives a wrong "
                "fit. Leave tol out; to shrink weak directions, use Ridge."
            )
        coefs, _ = ridge_coefs(data, np.zeros(data.targets), self.positive, self._iterative())
        self._keep(coefs, data.y.ndim == 1)

    @property
    def _factor(self) -> Factorisation:
        if (moments := self._moments) is None:
            raise AttributeError("rank_ and singular_ are not computed for very wide data.")
        targets = len(np.atleast_2d(self.coef_))
        return SeveralTargets(moments, bool(self.fit_intercept), targets).factor

    @property
    def rank_(self) -> int:
        return self._factor.rank - bool(self.fit_intercept)

    @property
    def singular_(self) -> Floats:
        return self._factor.singular_values()[: self._factor.moments.n]


class Ridge(_Exact):
    """Minimises Σ w·error² + alpha·‖coef‖².

    Args:
        alpha: The penalty: one value, or one for each target.
        fit_intercept: Whether to fit a constant, which is not penalised.
        copy_X: Changes nothing, as X is never written to.
        max_iter: Of the iteration on very wide data.
        tol: Of the same.
        solver: Changes nothing: each gives the same, exact, answer.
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

    def _solve(self, data: Data) -> None:
        alphas = finite_vector("alpha", self.alpha)
        if len(alphas) not in (1, data.targets) or alphas.min() < 0:
            raise InputError(
                "alpha must be zero or more, with one value or one for each of the "
                f"{data.targets} targets."
            )
        iterative = self._iterative(self.max_iter)
        coefs, count = ridge_coefs(data, np.resize(alphas, data.targets), self.positive, iterative)
        keep_ridge(self, coefs, data.y)
        self.n_iter_ = np.array([count])
        self.solver_ = "cholesky" if count == 1 else "lsqr"


def keep_ridge(estimator: LinearModel, coefs: list[Floats], y: Array) -> None:
    """As scikit-learn's ridge does: a single column of targets gives flat coefficients."""
    estimator._keep(coefs, y.ndim == 1)
    if len(coefs) == 1:
        estimator.coef_ = estimator.coef_.ravel()
