"""LinearRegression and Ridge."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import linear_model
from sklearn.utils._param_validation import Interval

from plumbfit.arrays import Floats
from plumbfit.checks import finite_vector
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import TERM_LIMIT, Moments
from plumbfit.core.objective import Penalty, with_ridge
from plumbfit.core.shortest import shortest
from plumbfit.errors import InputError
from plumbfit.sklearn.base import LinearModel, accepted, epochs
from plumbfit.sklearn.data import Data
from plumbfit.solvers.choice import best_for, solution_of
from plumbfit.solvers.closed_form import ClosedForm
from plumbfit.solvers.lsmr import LSMR

_TOL = {"tol": [Interval(Real, 0, None, closed="left"), None]}


def ridge_coefs(
    data: Data, alphas: Floats, positive: bool, moments: Moments | None, iterative: LSMR
) -> tuple[list[Floats], int]:
    """Each target's coefficients at its alpha, and the most iterations that any took."""
    weight = moments.total_weight if moments else data.total_weight
    if moments and not positive and (alphas == alphas[0]).all():  # one factorisation serves all
        data.problem(0, Penalty(alphas[0] / weight), moments).require_sound_weights()
        penalised = (
            with_ridge(moments, alphas[0] / weight, data.intercept, data.targets)
            if alphas[0]
            else moments
        )
        factor = Factorisation(penalised, data.intercept, data.targets)
        lines = (shortest(factor.line(factor.features + k), factor) for k in range(data.targets))
        return [line.coef[1 - data.intercept :] for line in lines], 1
    solutions = []
    for target, alpha in enumerate(alphas.tolist()):
        problem = data.problem(target, Penalty(alpha / weight, positive=bool(positive)), moments)
        solver = best_for(problem)
        if isinstance(solver, LSMR | ClosedForm):
            solver = iterative if data.wide else ClosedForm(minimum_norm=True)
        solutions.append(accepted(solution_of(solver, problem)))
    return [solution.coef for solution in solutions], max(map(epochs, solutions))


class _Exact(LinearModel):
    """Keeps the moments, so that more rows can be added exactly."""

    _moments: Moments | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data, y = self._read(X, y, sample_weight)
        alpha = getattr(self, "alpha", 0.0)
        one_solve = np.isscalar(alpha) and not self.positive
        moments = None if data.wide else data.moments_for(alpha) if one_solve else data.moments
        self._solve(data, y, moments)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one `fit` on all the rows so far."""
        started = hasattr(self, "_moments")
        data, y = self._read(X, y, sample_weight, reset=not started)
        if data.X.shape[1] > TERM_LIMIT or (started and self._moments is None):
            raise InputError(
                f"partial_fit needs moments: at most {TERM_LIMIT:,} features, and with far more "
                "features than rows, partial_fit from the first rows on rather than fit."
            )
        data.wide, earlier = False, self._moments if started else None
        if earlier and earlier.size != data.moments.size:
            raise InputError("y has another number of targets than in the earlier calls.")
        self._solve(data, y, earlier + data.moments if earlier else data.moments)
        return self

    def _solve(self, data: Data, y: Any, moments: Moments | None) -> None:
        raise NotImplementedError

    def _iterative(self, max_iter: int | None = None) -> LSMR:
        return LSMR(max_iter or LSMR.max_epochs, LSMR.tol if self.tol is None else self.tol)


class LinearRegression(_Exact):
    """Ordinary least squares. Dependent columns get the shortest coefficients.

    Scale never decides rank, so `tol` is only the tolerance of the iteration on very wide data.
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

    def _solve(self, data: Data, y: Any, moments: Moments | None) -> None:
        if (self.tol or 0) > 1e-6 and isinstance(data.X, np.ndarray):
            raise InputError(
                f"tol={self.tol} asks to cut the rank by the columns' sizes, which gives a wrong "
                "fit. Leave tol out; to shrink weak directions, use Ridge."
            )
        coefs, _ = ridge_coefs(
            data, np.zeros(data.targets), self.positive, moments, self._iterative()
        )
        self._keep(coefs, y.ndim == 1)
        self._moments = moments

    @property
    def _factor(self) -> Factorisation:
        if (moments := self._moments) is None:
            raise AttributeError("rank_ and singular_ are not computed for very wide data.")
        return Factorisation(
            moments, bool(self.fit_intercept), moments.size - 1 - self.n_features_in_
        )

    @property
    def rank_(self) -> int:
        return self._factor.rank - bool(self.fit_intercept)

    @property
    def singular_(self) -> Floats:
        return self._factor.singular_values()[: self._factor.moments.n]


class Ridge(_Exact):
    """Minimises Σ w·error² + alpha·‖coef‖². Every `solver` gives the same, exact, answer."""

    _parameter_constraints: ClassVar = linear_model.Ridge._parameter_constraints | _TOL

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float | None = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def _solve(self, data: Data, y: Any, moments: Moments | None) -> None:
        alphas = finite_vector("alpha", self.alpha)
        if len(alphas) not in (1, data.targets) or alphas.min() < 0:
            raise InputError(
                "alpha must be zero or more, with one value or one for each of the "
                f"{data.targets} targets."
            )
        iterative = self._iterative(self.max_iter)
        coefs, count = ridge_coefs(
            data, np.resize(alphas, data.targets), self.positive, moments, iterative
        )
        keep_ridge(self, coefs, y)
        self._moments, self.n_iter_ = moments, np.array([count])
        self.solver_ = "cholesky" if count == 1 else "lsqr"


def keep_ridge(estimator: LinearModel, coefs: list[Floats], y: Any) -> None:
    """As scikit-learn's ridge does: a single column of targets gives flat coefficients."""
    estimator._keep(coefs, y.ndim == 1)
    if len(coefs) == 1:
        estimator.coef_ = estimator.coef_.ravel()
