"""SGDRegressor."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval

from plumbfit.arrays import Floats
from plumbfit.checks import finite_vector
from plumbfit.core.data.rows import InMemory
from plumbfit.core.objectives.coordinates import Coordinates
from plumbfit.core.objectives.objective import Penalty
from plumbfit.core.objectives.wide import AnyLeastSquares
from plumbfit.design.array_rows import MatrixLike
from plumbfit.errors import InputError, warn
from plumbfit.sklearn.base import ConvergenceWarning, LinearModel, accepted, epochs
from plumbfit.sklearn.data import Data
from plumbfit.sklearn.online import MOST_COLUMNS_FOR_MOMENTS, Scaling, Stream
from plumbfit.sklearn.types import Seed
from plumbfit.solvers.sgd import SGD, Sampling
from plumbfit.solvers.sgd_buffers import Buffers
from plumbfit.solvers.sgd_walkers import RowWalker
from plumbfit.solvers.solution import DivergenceError, Solution, Step

_SPARSE_INTERCEPT_PACE = 0.01  # scikit-learn's
_HALF_OF_ETA0 = "In this message a rate is half of eta0: leave eta0 out."


class _Average(NamedTuple):
    """With averaging, `coef_` is the mean of so many iterates, and steps go on from the last."""

    updates: int
    iterate: Floats


@dataclass
class _Slowing:
    """The "adaptive" schedule: a fifth of the rate after each run of epochs with no gain."""

    patience: int
    tol: float
    factor: float = 1.0
    best: float = math.inf
    idle: int = 0

    def see(self, step: Step) -> None:
        self.idle = 0 if step.mse < self.best * (1 - self.tol) else self.idle + 1
        self.best = min(self.best, step.mse)
        if self.idle == self.patience:
            self.factor, self.idle = self.factor / 5, 0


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
        learning_rate: The schedule.
        eta0: The first rate, for scikit-learn's own steps on the raw columns.
        power_t: "invscaling" divides the rate by the count of updates to this power.
        early_stopping: Must be false.
        warm_start: Whether `fit` starts from the last coefficients.
        average: Whether to give the mean of the iterates, or the update at which that starts.
        n_iter_no_change: With `eta0`, the epochs with no gain after which "adaptive" slows down.
        verbose, epsilon, validation_fraction: These change nothing.
    """

    _parameter_constraints: ClassVar = linear_model.SGDRegressor._parameter_constraints | {
        "eta0": [Interval(Real, 0, None, closed="neither"), None],
        "max_iter": [Interval(Integral, 1, None, closed="left"), None],
    }
    _several_targets = False
    _stream: Stream | None  # this and the next two serve a partial_fit that tunes itself
    _streamed: Floats | None  # the coefficients that the last call left
    _scaling: Scaling | None
    _average: _Average | None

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
        average: bool | int = False,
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
        most = self.max_iter or (1000 if self.tol is None or self.eta0 else None)
        with self._reading(X, y, sample_weight) as data:
            self._refuse_unsupported()
            self._forget()
            problem = data.problems.objective(self._penalty(data))
            solver = self._solver(data, self._start(coef_init, intercept_init))
            solver, walker = (
                replace(solver, max_epochs=most, tol=self.tol),
                self._walker(data, problem),
            )
            solution = solver.unless_unstable(self._run(data, problem, solver, walker), walker)
            data.warn_of_dependence(problem)
            if not self.eta0:
                self._scaling = Scaling.of(problem, _stored(data), None)
                if data.problems.width <= MOST_COLUMNS_FOR_MOMENTS:
                    self._stream, self._streamed = Stream.of(data.problems.moments), self._coef()
        if solution.status == "unstable":
            warn(f"{solution.message} {_HALF_OF_ETA0}", ConvergenceWarning)
        elif self.tol is not None:
            accepted(solution)
        return self

    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Go on from `coef_`, with more rows. Unless `average` is set, it follows a change.

        Args:
            X: Rows × columns: dense, sparse, or a table.
            y: One value a row.
            sample_weight: One value a row, each zero or more.
        """
        if self.early_stopping:
            raise InputError("early_stopping should be False with partial_fit.")
        started = hasattr(self, "n_iter_")
        with self._reading(X, y, sample_weight, reset=not started) as data:
            self._refuse_unsupported()
            if not started:
                self._forget()
            stream = self._stream_with(data)
            if stream and stream.is_determined:
                stream = self._solve(data, stream)
            else:
                self._step_through(data)
        self._stream, self._streamed = stream, self._coef()
        return self

    def _forget(self) -> None:
        self.t_, self._stream, self._scaling, self._average = 1.0, None, None, None

    def _stream_with(self, data: Data) -> Stream | None:
        """None if steps are asked for, or must go on from coefficients that came from elsewhere."""
        if self.eta0 or data.problems.width > MOST_COLUMNS_FOR_MOMENTS:
            return None
        if (coef := self._coef()) is None:
            return Stream.of(data.problems.moments)
        if self._stream and coef.tolist() == np.asarray(self._streamed).tolist():
            return self._stream.with_rows(data.problems.moments, self._power)
        return None

    def _solve(self, data: Data, stream: Stream) -> Stream:
        follow, problem = not 0 < self.average <= self.t_, data.objective(self._penalty(data), 0)
        stream, coef = stream.fitted(problem.intercept, self._alpha, follow)
        self._scaling = Scaling.of(problem, _stored(data), self._scaling)
        self.t_, self._average = self.t_ + len(data.y), None
        self._finish(coef, 1)
        return stream

    def _step_through(self, data: Data) -> None:
        """One epoch, which costs no moments."""
        problem = replace(data.problems, wide=True).objective(self._penalty(data))
        start = self._average.iterate if self._average else self._coef()
        solver = replace(self._solver(data, start), max_epochs=1, tol=None)
        if self.eta0:
            self._run(data, problem, solver, self._walker(data, problem))
            return
        scaling, intercept = Scaling.of(problem, _stored(data), self._scaling), problem.intercept
        if start is None:
            start = np.zeros(problem.size)
            start[:intercept] = problem.column_spreads.offset
        elif self._scaling:
            start = scaling.carried(start, self._scaling, intercept)
        schedule = lambda epochs: scaling.pace(self.t_ + epochs * len(data.y), self._power)  # noqa: E731
        solver = replace(solver, start=start, schedule=schedule, average=bool(self.average))
        coordinates = scaling.coordinates(intercept, not data.block.sparse)
        self._run(data, problem, solver, self._walker(data, problem, coordinates))
        self._scaling = scaling

    @property
    def _alpha(self) -> float:
        return 0.0 if self.penalty is None else self.alpha

    @property
    def _power(self) -> float:
        return 0.0 if self.learning_rate == "constant" else self.power_t

    def _penalty(self, data: Data) -> Penalty:
        return Penalty(self._alpha / _mean_weight(data))

    def _refuse_unsupported(self) -> None:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise InputError("l1_ratio must be set when penalty is 'elasticnet'. Pass l1_ratio=0.")
        has_l1 = self.l1_ratio if self.penalty == "elasticnet" else self.penalty not in ("l2", None)
        other_rate = self.learning_rate not in ("constant", "invscaling", "adaptive")
        refused = {
            f"loss={self.loss!r}. It fits the squared error only": self.loss != "squared_error",
            f"penalty={self.penalty!r}. Use Lasso or ElasticNet": has_l1,
            f"learning_rate={self.learning_rate!r}. Use 'invscaling'": other_rate,
            "early_stopping. Use alpha to regularise": self.early_stopping,
        }
        for message, applies in refused.items():
            if applies:
                raise InputError(f"plumbfit's SGDRegressor does not take {message}.")

    def _start(self, slopes: ArrayLike | None, intercept: ArrayLike | None) -> Floats | None:
        if slopes is None and intercept is None:
            return None
        start = np.zeros(1 + self.n_features_in_)
        if intercept is not None:
            start[:1] = finite_vector("intercept_init", np.ravel(intercept), 1)
        if slopes is not None:
            start[1:] = finite_vector("coef_init", np.ravel(slopes), self.n_features_in_)
        return start if self.fit_intercept else start[1:]

    def _coef(self) -> Floats | None:
        return self._start(getattr(self, "coef_", None), getattr(self, "intercept_", None))

    def _solver(self, data: Data, start: Floats | None) -> SGD:
        seed = int(check_random_state(self.random_state).randint(2**31))
        sampling: Sampling = "shuffle" if self.shuffle else "cyclic"
        solver = SGD(None, sampling, average=bool(self.average) or None, start=start, seed=seed)
        if self.eta0:
            # scikit-learn halves the squared error, and does not normalise the weights.
            solver = replace(solver, learning_rate=self.eta0 * _mean_weight(data) / 2)
        if self.learning_rate == "constant":
            return replace(solver, schedule="constant")
        if not self.eta0:
            return solver
        if self.learning_rate == "invscaling":
            first, rows, power = self.t_, len(data.y), self.power_t
            return replace(solver, schedule=lambda done: (first + np.round(done * rows)) ** -power)
        if self.tol is None:
            return solver
        slowing = _Slowing(self.n_iter_no_change, self.tol)
        return replace(solver, schedule=lambda _: slowing.factor, callback=slowing.see)

    def _walker(
        self, data: Data, problem: AnyLeastSquares, coordinates: Coordinates | None = None
    ) -> RowWalker:
        problem.require_sound_weights()
        source = Buffers(problem.rows or InMemory(data.block), SGD.buffer_bytes)
        walker = RowWalker(problem, not self.eta0, 1, source, coordinates)
        if self.eta0 or coordinates:  # a whole fit that tunes itself restarts its own average
            walker.unaveraged = max(int(self.average - self.t_), 0)
        if self.eta0 and source.sparse:
            walker.slow_intercept(_SPARSE_INTERCEPT_PACE)
        return walker

    def _run(
        self, data: Data, problem: AnyLeastSquares, solver: SGD, walker: RowWalker
    ) -> Solution:
        """Take the steps, and keep their result."""
        solution = solver.run_with(problem, walker)
        if solution.status == "diverged":
            raise DivergenceError(f"{solution.message} {_HALF_OF_ETA0}")
        coef, updates = solution.coef, walker.averaged
        if self.average and self._average and self._average.updates:
            updates += self._average.updates
            coef = coef + (np.asarray(self._coef()) - coef) * (self._average.updates / updates)
        self._average = _Average(updates, walker.coef()) if self.average else None
        self.t_ += epochs(solution) * len(data.y)
        self._finish(coef, epochs(solution))
        return solution

    def _finish(self, coef: Floats, count: int) -> None:
        self._keep([coef], flat=True)
        self.intercept_, self.n_iter_ = np.atleast_1d(self.intercept_), count


def _mean_weight(data: Data) -> float:
    return 1.0 if data.weights is None else data.total_weight / np.count_nonzero(data.weights)


def _stored(data: Data) -> Floats | None:
    """Each column's count of entries, if X is sparse."""
    if not data.block.sparse:
        return None
    return np.bincount(data.X.indices, minlength=data.X.shape[1]).astype(float)
