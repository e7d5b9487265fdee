"""Least squares with too many terms for moments. Each evaluation goes back to the rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats, Integers, PerPoint
from plumbfit.core.data.matrices import (
    Band,
    Matrix,
    bands_of,
    block_of,
    matrix_of,
    origin_of,
    target_less,
)
from plumbfit.core.data.rows import Block, InMemory
from plumbfit.core.factor import Factorisation, Line
from plumbfit.core.moments import BadValueError, Moments
from plumbfit.core.objectives.capabilities import Capability
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.objectives.spreads import Spreads, target_deviation
from plumbfit.core.parallel.blas import serial_blas
from plumbfit.core.parallel.threads import fold, for_each
from plumbfit.core.weights import require_sound_weights
from plumbfit.errors import InputError

_FEW_IN = 16  # to pick out one column in so many costs as much as to read them all
_OUT_OF_RANGE = "With this many columns, the squares of {} must fit in float64. Change its units."


@dataclass(frozen=True)
class WideLeastSquares:
    """The objective of `LeastSquares`, for a block (X, y) whose X is dense or sparse."""

    block: Block
    intercept: bool
    penalty: Penalty
    _last: dict[bytes, Floats] = field(default_factory=dict, repr=False, compare=False, init=False)

    loss_underflows = False  # `of` refuses such a target

    @classmethod
    def of(cls, block: Block, intercept: bool, penalty: Penalty) -> Self:
        objective = cls(block.counted(), intercept, penalty)
        if objective.target.moments.n and not np.isfinite(objective.averages).all():
            raise BadValueError
        if not 2.0**-400 < objective.target.moments.scale[-1] < 2.0**400:
            raise InputError(_OUT_OF_RANGE.format("the target"))
        return objective

    def with_penalty(self, penalty: Penalty) -> Self:
        other = replace(self, penalty=penalty)
        vars(other).update(vars(self), penalty=penalty)  # nothing that is cached depends on it
        return other

    @property
    def capabilities(self) -> Capability:
        own = Capability.LEAST_SQUARES | Capability.ROWS | Capability.ARRAYS | Capability.PRODUCTS
        return own | Capability.SMOOTH if self.penalty.smooth else own

    def require_sound_weights(self) -> None:
        require_sound_weights(self.target.moments)

    @property
    def rows(self) -> InMemory:
        return InMemory(self.block)

    @property
    def size(self) -> int:
        return self.block.size - 2 + self.intercept

    @cached_property
    def origin(self) -> Floats:
        """A value of each far column, which is subtracted exactly; zero for the others."""
        return origin_of(self.block) if self.intercept else np.zeros(self.block.size - 2)

    @cached_property
    def X(self) -> Matrix:
        """The features, less `origin`."""
        return matrix_of(self.block, self.origin)

    @cached_property
    def y(self) -> Floats:
        """The target, less `offset`."""
        return target_less(self.block, self.offset)

    @cached_property
    def shares(self) -> Floats:
        """The weights, summing to one."""
        weights = self.block.float_weights()
        scaled = weights / float(weights.max())
        return np.asarray(scaled / scaled.sum(dtype=float), float)

    @cached_property
    def target(self) -> Factorisation:
        """The fit with no features."""
        block = Block(self.block.rows, 2, self.block.dense[-1:], self.block.weights)
        return Factorisation(Moments.of(block), self.intercept)

    @cached_property
    def offset(self) -> float:
        """The target's mean; zero without an intercept."""
        return float(self.target.line().coef[0])

    @property
    def target_spread(self) -> float:
        """The target's root mean square about `offset`."""
        return target_deviation(self.target)

    @property
    def column_spreads(self) -> Spreads:
        """With the l2 penalty counted as spread."""
        squares = np.where(self.spreads > 0, self.spreads + self.penalty.l2, 0.0)
        return Spreads(self.intercept, self.offset, self.means, np.sqrt(squares))

    @cached_property
    def averages(self) -> Floats:
        """Of the columns of `X`; zeros without an intercept. Either way, a bad value shows."""
        with np.errstate(invalid="ignore"):
            return self.transposed_times(self.shares) * self.intercept

    @property
    def means(self) -> Floats:
        return self.origin + self.averages

    @cached_property
    def spreads(self) -> Floats:
        """The features' mean squares about `means`; zero for a constant one."""
        X, means = self.X, self.averages
        with np.errstate(over="ignore", invalid="ignore"):
            if self.block.sparse:
                # A stored entry contributes (x − m)², and any other m².
                stored, present = self._summed(self._stored_sums)
                spreads = stored + np.maximum(1 - present, 0) * means**2
            elif self.block.weights is None:  # no column of X is far from zero, so little cancels
                spreads = np.einsum("ij,ij->j", X, X) / len(X) - means**2
            else:
                spreads = np.einsum("i,ij,ij->j", self.shares, X, X) - means**2
        vanished = spreads < 1e-280
        if not (spreads < 1e280).all() or (vanished.any() and abs(X[:, vanished]).sum()):
            raise InputError(_OUT_OF_RANGE.format("each column"))
        return np.asarray(spreads)

    def _stored_sums(self, band: Band) -> Floats:
        """Weighted sums over each column's stored entries: of (x − m)², and of one."""
        X, shares = band.X, self.shares[band.rows]
        with np.errstate(over="ignore", invalid="ignore"):  # each thread has its own state
            squares = (X.data - self.averages[X.indices]) ** 2
        return np.array(
            [
                shares @ type(X)((values, X.indices, X.indptr), X.shape)
                for values in (squares, np.ones(X.nnz))
            ]
        )

    @property
    def ordinary_spread(self) -> float:
        """The least among as many of the largest columns as there are rows, or the penalty's."""
        ranked = np.sort(self.spreads[self.spreads > 0])[::-1][: self.block.rows]
        return float(max(ranked.min(initial=np.inf), self.penalty.l2) ** 0.5)

    def caps(self, most: float) -> Floats:
        """Factors that bring the few huge columns down to `most` times the others' spread.

        Such a column is as good as free in the shortest or the ridge solution, before and after,
        but left as it is, it would drown the others in rounding. Several must stand apart:
        see `turning`. Shrinking strengthens its penalty, which shows if the target is huge too.
        So (1 − cap²) of its slope is held outside the solve, which leaves the penalty as it was.
        """
        spreads, limit = np.sqrt(self.spreads), most * self.ordinary_spread
        return np.where(spreads > limit, limit / np.where(spreads > 0, spreads, 1.0), 1.0)

    def block_of(self, columns: Integers) -> Block:
        """The problem on some of the columns."""
        return block_of(self.X[:, columns], self.block.dense[-1], self.block.weights)

    @cached_property
    def _bands(self) -> list[Band]:
        return bands_of(self.X)

    def times(self, slopes: Floats) -> Floats:
        result = np.empty(self.block.rows)
        if not self.block.sparse and np.count_nonzero(slopes) < len(slopes) / _FEW_IN:
            used = np.flatnonzero(slopes)
            return np.asarray(np.einsum("ij,j", self.X[:, used], slopes[used]))
        with serial_blas():
            for_each(lambda band: result.__setitem__(band.rows, band.X @ slopes), self._bands)
        return result

    def transposed_times(self, values: Floats) -> Floats:
        return self._summed(lambda band: band.transposed @ values[band.rows])

    def _summed(self, task: Callable[[Band], Floats]) -> Floats:
        with serial_blas():
            total: Floats = fold(task, self._bands, np.add, len(self._bands))
        return total

    def with_intercept(self, slopes: Floats) -> Floats:
        """All the coefficients, with the best intercept for these slopes."""
        return np.append(self.offset - slopes @ self.means, slopes) if self.intercept else slopes

    def line(self, coef: Floats) -> Line:
        full = coef if self.intercept else np.append(0.0, coef)
        # The best intercept's level is known without the rounding of the intercept itself.
        best = self.intercept and coef[0] == self.with_intercept(coef[1:])[0]
        level = self.offset - full[1:] @ self.averages if best else full[0] + full[1:] @ self.origin
        return Line(full, np.append(0.0, self.origin), float(level))

    def _residuals(self, coef: Floats) -> Floats:
        """Solvers ask for the loss and the gradient in turn, so the last answer is kept."""
        if (residuals := self._last.get(key := coef.tobytes())) is None:
            line = self.line(coef)
            residuals = self.y - (line.level - self.offset) - self.times(line.coef[1:])
            self._last.clear()
            self._last[key] = residuals
        return residuals

    def easy_gain(self, coef: Floats) -> float:
        """The most that moving one coefficient, with the intercept, would take off the value."""
        pulls = self.shares * self._residuals(coef)
        slopes = (
            self.transposed_times(pulls)
            - self.averages * pulls.sum()
            - self.penalty.l2 * coef[self.intercept :]
        )
        curvatures = self.spreads + self.penalty.l2
        return float((slopes**2 / np.where(curvatures > 0, curvatures, np.inf)).max())

    def mse(self, at: ArrayLike) -> PerPoint:
        points = np.asarray(at, float)
        if points.ndim > 1:
            return np.array([self.mse(point) for point in points])
        return float(self.shares @ self._residuals(points) ** 2)

    def value(self, at: ArrayLike) -> PerPoint:
        return self.mse(at) + self.penalty.value(np.asarray(at, float)[..., self.intercept :])

    def gradient(self, at: ArrayLike) -> Floats:
        coef = np.asarray(at, float)
        return self._gradient(coef, self._residuals(coef))

    def _gradient(self, coef: Floats, residuals: Floats) -> Floats:
        pulls = -2 * self.shares * residuals
        slopes: Floats = self.transposed_times(pulls) + self.origin * pulls.sum()
        slopes += self.penalty.gradient(coef[self.intercept :])
        return np.append(pulls.sum(), slopes) if self.intercept else slopes

    @property
    def max_learning_rate(self) -> float:
        """2/λmax of the Hessian, by Lanczos's method: never too low, and at most 1% too high."""
        from scipy.sparse.linalg import LinearOperator, eigsh

        def hessian_times(coef: Floats) -> Floats:
            slopes = coef[self.intercept :]
            level = coef[: self.intercept].sum() + self.origin @ slopes
            return self._gradient(coef, -level - self.times(slopes))

        start = hessian_times(np.random.default_rng(0).standard_normal(self.size))
        if not (unit := float(np.abs(start).max())):  # ARPACK needs values near one
            return np.inf
        hessian = LinearOperator((self.size,) * 2, lambda v: hessian_times(v) / unit, dtype=float)
        return 2 / unit / float(eigsh(hessian, 1, v0=start / unit, ncv=8, tol=0.01)[0][0])


AnyLeastSquares = LeastSquares | WideLeastSquares


def on_rows(problem: AnyLeastSquares) -> WideLeastSquares:
    """A problem whose rows are arrays, in the form that multiplies by them."""
    if isinstance(problem, WideLeastSquares):
        return problem
    assert isinstance(problem.rows, InMemory)
    return WideLeastSquares.of(problem.rows.block, problem.intercept, problem.penalty)


def moments_in(problem: AnyLeastSquares) -> Moments:
    """Moments whose last column is the target."""
    return (problem if isinstance(problem, LeastSquares) else problem.target).moments
