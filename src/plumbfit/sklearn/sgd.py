"""SGDRegressor."""

from dataclasses import replace
from numbers import Integral, Real
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval

from plumbfit.arrays import Floats
from plumbfit.checks import finite_vector
from plumbfit.core.moments import TERM_LIMIT, Moments
from plumbfit.core.objective import Penalty
from plumbfit.design.array_rows import MatrixLike
from plumbfit.errors import InputError
from plumbfit.sklearn.base import LinearModel, accepted, epochs
from plumbfit.sklearn.data import Data
from plumbfit.sklearn.least_squares import ridge_coefs
from plumbfit.sklearn.types import (
    Seed,
)
from plumbfit.solvers.choice import solution_of
from plumbfit.solvers.lsmr import LSMR
from plumbfit.solvers.sgd import SGD
from plumbfit.solvers.solution import DivergenceError, Solution


class SGDRegressor(LinearModel):
    """SGD on the squared error. Without `eta0` it tunes itself, and needs no scaled columns.

    Args:
        loss: Only the squared error.
        penalty: "l2" or None; "elasticnet" only with l1_ratio=0.
        alpha: The strength of the penalty.
        l1_ratio: See `penalty`.
        fit_intercept: Whether to fit a constant, which is not penalised.
        max_iter: The most epochs.
        tol: The fraction by which the loss may exceed its minimum. None runs every epoch.
        shuffle: Whether each epoch takes the rows in a fresh order.
        random_state: Seeds that order.
        learning_rate: The schedule. "adaptive" is only for a run that tunes itself.
        eta0: The first rate, for scikit-learn's own steps on the raw columns.
        power_t: With `eta0`, "invscaling" divides it by the count of updates to this power.
        early_stopping: Must be false.
        warm_start: Whether `fit` starts from the last coefficients.
        average: Whether to give the mean of the iterates.
        verbose, epsilon, validation_fraction, n_iter_no_change: These change nothing.
    """

    _parameter_constraints: ClassVar = linear_model.SGDRegressor._parameter_constraints | {
        "eta0": [Interval(Real, 0, None, closed="neither"), None],
        "max_iter": [Interval(Integral, 1, None, closed="left"), None],
    }
    _several_targets = False
    _moments: list[Moments] | None

    def __init__(
        self,
        loss: Literal["squared_error"] = "squared_error",
        *,
        penalty: Literal["l2", "elasticnet"] | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        tol: float | None = SGD.tol,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: Seed = None,
        learning_rate: Literal["constant", "invscaling", "adaptive"] = "invscaling",
        eta0: float | None = None,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool = False,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.epsilon = epsilon
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.average = average

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit these rows alone.

        Args:
            X: Rows × columns: dense, sparse, or a table.
            y: One value a row.
            sample_weight: One value a row, each zero or more.
            coef_init: The first coefficients.
            intercept_init: The first intercept.
        """
        if self.warm_start and hasattr(self, "coef_"):
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        self.t_, self._moments = 1.0, None
        most = self.max_iter or (1000 if self.tol is None or self.eta0 else None)
        with self._reading(X, y, sample_weight) as data:
            solution = self._run(data, self._start(coef_init, intercept_init), most, self.tol)
        self._finish(
            accepted(solution).coef if self.tol is not None else solution.coef, epochs(solution)
        )
        return self

    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """With `eta0`, one epoch on these rows. Without, the exact fit of all the rows so far.

        Args:
            X: Rows × columns: dense, sparse, or a table.
            y: One value a row.
            sample_weight: One value a row, each zero or more.
        """
        started = hasattr(self, "t_")
        with self._reading(X, y, sample_weight, reset=not started) as data:
            self._continue(data, started)
        return self

    def _continue(self, data: Data, started: bool) -> None:
        self._refuse_unsupported()
        if not started:
            self.t_, self._moments = 1.0, None
        if self.eta0:
            start = self._start(self.coef_, self.intercept_) if started else None
            self._finish(self._run(data, start, 1, None).coef, 1)
            return
        earlier: list[Moments] | None = self._moments
        if data.problems.width > TERM_LIMIT or (started and earlier is None):
            raise InputError(f"Past {TERM_LIMIT:,} features, partial_fit needs eta0.")
        self._moments = data.add_earlier(earlier)
        alpha = np.array([self._alpha * self._moments[0].n])
        self.t_ += len(data.y)
        self._finish(ridge_coefs(data, alpha, False, LSMR())[0][0], 1)

    @property
    def _alpha(self) -> float:
        return 0.0 if self.penalty is None else self.alpha

    def _refuse_unsupported(self) -> None:
        rates = ("constant", "invscaling") if self.eta0 else ("constant", "invscaling", "adaptive")
        has_l1 = self.l1_ratio if self.penalty == "elasticnet" else self.penalty not in ("l2", None)
        other_rate = self.learning_rate not in rates
        refused = {
            f"loss={self.loss!r}. It fits the squared error only": self.loss != "squared_error",
            f"penalty={self.penalty!r}. Use Lasso or ElasticNet": has_l1,
            f"learning_rate={self.learning_rate!r} here. Use 'invscaling'": other_rate,
            "early_stopping. Use alpha to regularise": self.early_stopping,
            "a number for average. Use True or False": self.average not in (True, False),
        }
        for message, applies in refused.items():
            if applies:
                raise InputError(f"plumbfit's SGDRegressor does not take {message}.")

    def _start(self, slopes: ArrayLike | None, intercept: ArrayLike | None) -> Floats | None:
        if slopes is None and intercept is None:
            return None
        size = self.n_features_in_
        slopes = (
            np.zeros(size) if slopes is None else finite_vector("coef_init", np.ravel(slopes), size)
        )
        return np.append(0.0 if intercept is None else intercept, slopes)[not self.fit_intercept :]

    def _run(
        self, data: Data, start: Floats | None, most: int | None, tol: float | None
    ) -> Solution:
        self._refuse_unsupported()
        rows, first = len(data.y), self.t_
        # scikit-learn halves the squared error, and does not normalise the weights.
        mean_weight = data.total_weight / (
            rows if data.weights is None else np.count_nonzero(data.weights)
        )
        seed = int(check_random_state(self.random_state).randint(2**31))
        solver = SGD(
            None,
            "shuffle" if self.shuffle else "cyclic",
            average=bool(self.average) or None,
            start=start,
            max_epochs=most,
            tol=tol,
            seed=seed,
        )
        if self.eta0:
            solver = replace(solver, learning_rate=self.eta0 * mean_weight / 2)
        if self.learning_rate == "constant":
            solver = replace(solver, schedule="constant")
        elif self.eta0:
            solver = replace(
                solver, schedule=lambda epochs: (first + np.round(epochs * rows)) ** -self.power_t
            )
        problem = data.problems.objective(Penalty(self._alpha / mean_weight))
        solution = solution_of(solver, problem)
        if most != 1:  # one epoch on some of the rows says nothing of them all
            data.warn_of_dependence(problem)
        if solution.status == "diverged":
            raise DivergenceError(
                f"{solution.message} In this message a rate is half of eta0: leave eta0 out."
            )
        self.t_ += epochs(solution) * rows
        self._moments = None if data.problems.wide else data.moments
        return solution

    def _finish(self, coef: Floats, count: int) -> None:
        self._keep([coef], flat=True)
        self.intercept_, self.n_iter_ = np.atleast_1d(self.intercept_), count
