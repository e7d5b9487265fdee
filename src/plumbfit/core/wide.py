"""Least squares with too many terms for moments. Each evaluation goes back to the rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats, Integers
from plumbfit.core.factor import Factor, Line
from plumbfit.core.moments import BadValueError, Moments
from plumbfit.core.objective import LeastSquares, Penalty
from plumbfit.core.rows import Block, InMemory, block_of
from plumbfit.core.threads import fold, for_each
from plumbfit.errors import InputError


@dataclass(frozen=True)
class WideLeastSquares:
    """The objective of `LeastSquares`, for a block (X, y) whose X is dense or sparse."""

    block: Block
    intercept: bool
    penalty: Penalty

    @classmethod
    def of(cls, block: Block, intercept: bool, penalty: Penalty) -> Self:
        objective = cls(block.counted(), intercept, penalty)
        if objective.target.moments.n and not np.isfinite(objective.averages).all():
            raise BadValueError
        return objective

    def with_penalty(self, penalty: Penalty) -> Self:
        return replace(self, penalty=penalty)

    @property
    def rows(self) -> InMemory:
        return InMemory(self.block)

    @property
    def size(self) -> int:
        return self.block.size - 2 + self.intercept

    @cached_property
    def X(self) -> Any:
        block = self.block
        return (
            block.sparse.to_csr(block.rows) if block.sparse else np.asarray(block.dense[0], float)
        )

    @cached_property
    def y(self) -> Floats:
        return np.asarray(self.block.dense[-1], float)

    @cached_property
    def shares(self) -> Floats:
        """The weights, summing to one."""
        weights = np.ones(self.block.rows) if self.block.weights is None else self.block.weights
        scaled = weights / float(weights.max())
        return np.asarray(scaled / scaled.sum(dtype=float), float)

    @cached_property
    def target(self) -> Factor:
        """The fit with no features."""
        block = Block(self.block.rows, 2, self.block.dense[-1:], self.block.weights)
        return Factor(Moments.of(block), self.intercept)

    @property
    def offset(self) -> float:
        """The target's mean; zero without an intercept."""
        return float(self.target.line().coef[0])

    @property
    def target_spread(self) -> float:
        """The target's root mean square about `offset`."""
        moments = self.target.moments
        return float(np.sqrt(max(self.target.spreads[-1], 0) / moments.weight) / moments.scale[-1])

    @cached_property
    def averages(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.transposed_times(self.shares)

    @property
    def means(self) -> Floats:
        """Of the features; zeros without an intercept."""
        return self.averages if self.intercept else np.zeros(len(self.averages))

    @cached_property
    def spreads(self) -> Floats:
        """The features' mean squares about `means`; zero for a constant one."""
        X, means = self.X, self.means
        with np.errstate(over="ignore", invalid="ignore"):
            if self.block.sparse:
                # A stored entry contributes (x − m)², and any other m².
                squares = (X.data - means[X.indices]) ** 2
                stored, present = (
                    self.shares @ type(X)((values, X.indices, X.indptr), X.shape)
                    for values in (squares, np.ones(X.nnz))
                )
                spreads = stored + np.where(present > 1 - 1e-12, 0.0, 1 - present) * means**2
            else:
                centred = X - means
                spreads = self.shares @ np.square(centred, out=centred)
        if not np.isfinite(spreads).all():
            raise InputError("The squares of a column overflow float64. Change its units.")
        rounding = 2.0**-52 * (16 + math.sqrt(len(self.y)))  # of a mean
        return np.where(spreads <= (rounding * means) ** 2, 0.0, spreads)

    def block_of(self, columns: Integers) -> Block:
        """The problem on some of the columns."""
        return block_of(self.X[:, columns], self.y, self.block.weights)

    def weighted_rows(self) -> tuple[Floats, Floats]:
        """Dense X and y, centred and weighted so that J is ‖y − Xw‖² at the best intercept."""
        roots = np.sqrt(self.shares)
        X = self.X - self.X[0] * self.intercept  # first, so that the mean loses no digits
        X -= self.shares @ X * self.intercept
        X *= roots[:, None]
        return X, (self.y - self.offset) * roots

    @cached_property
    def _bands(self) -> list[tuple[slice, Any]]:
        """Runs of sparse rows that share X's memory, for threads. Dense products have their own."""
        X, count = self.X, 4 if self.block.sparse and self.X.nnz > 500_000 else 1
        if count == 1:
            return [(slice(None), X)]
        bands = []
        for start, stop in pairwise(np.linspace(0, X.shape[0], count + 1, dtype=int)):
            band, entries = (
                type(X)((stop - start, X.shape[1])),
                slice(X.indptr[start], X.indptr[stop]),
            )
            band.data, band.indices = X.data[entries], X.indices[entries]
            band.indptr = X.indptr[start : stop + 1] - X.indptr[start]
            bands.append((slice(start, stop), band))
        return bands

    def times(self, slopes: Floats) -> Floats:
        result = np.empty(self.block.rows)
        for_each(lambda band: result.__setitem__(band[0], band[1] @ slopes), self._bands)
        return result

    def transposed_times(self, values: Floats) -> Floats:
        total: Floats = fold(
            lambda band: values[band[0]] @ band[1], self._bands, np.add, len(self._bands)
        )
        return total

    def with_intercept(self, slopes: Floats) -> Floats:
        """All the coefficients, with the best intercept for these slopes."""
        return np.append(self.offset - slopes @ self.means, slopes) if self.intercept else slopes

    def line(self, coef: Floats) -> Line:
        full = coef if self.intercept else np.append(0.0, coef)
        return Line(full, np.zeros(len(full)), float(full[0]))

    def _residuals(self, coef: Floats) -> Floats:
        fitted = self.times(coef[self.intercept :]) + (coef[0] if self.intercept else 0.0)
        residuals: Floats = self.y - fitted
        return residuals

    def mse(self, at: ArrayLike) -> Any:
        points = np.asarray(at, float)
        if points.ndim > 1:
            return np.array([self.mse(point) for point in points])
        return float(self.shares @ self._residuals(points) ** 2)

    def value(self, at: ArrayLike) -> Any:
        return self.mse(at) + self.penalty.value(np.asarray(at, float)[..., self.intercept :])

    def gradient(self, at: ArrayLike) -> Floats:
        coef = np.asarray(at, float)
        pulls = -2 * self.shares * self._residuals(coef)
        slopes: Floats = self.transposed_times(pulls) + self.penalty.gradient(
            coef[self.intercept :]
        )
        return np.append(pulls.sum(), slopes) if self.intercept else slopes


AnyLeastSquares = LeastSquares | WideLeastSquares


def moments_in(problem: AnyLeastSquares) -> Moments:
    """Moments whose last column is the target."""
    return (problem if isinstance(problem, LeastSquares) else problem.target).moments
