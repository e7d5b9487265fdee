"""Huge columns that move together, such as a start and an end time, turned to stand apart.

`WideLeastSquares.caps` shrinks a huge column as being free of any penalty. The small difference
of two is not free, and would shrink with them. A rotation changes neither the ridge solution nor
the shortest one, and gives that difference a column of its own.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.matrices import Matrix, block_of
from plumbfit.core.data.sparse import SparseColumns
from plumbfit.core.objectives.wide import WideLeastSquares

_MOST_CELLS, _LEAST_COLUMNS = 1 << 22, 100  # that may be turned, as they become dense
_LARGE = 10  # times an ordinary column's spread
_APART = 0.1  # how far a unit column must lie from the span of the others, to need no turn
_ROUNDING = 2.0**-48  # what is left of a dependent column, beside the terms that cancelled


@dataclass(frozen=True)
class Turn:
    """A rotation of some columns. Where they depend on each other, it has a column of zeros."""

    columns: Integers
    rotation: Floats

    @classmethod
    def of(cls, problem: WideLeastSquares, most: float) -> Self | None:
        """None if `problem.caps(most)` is sound as the columns stand."""
        spreads, ordinary = np.sqrt(problem.spreads), problem.ordinary_spread
        large = large_columns(problem)
        if len(large) < 2 or spreads.max() <= most * ordinary:
            return None
        # With the largest first, and pivoting, each is rounded beside its own size.
        count = max(_MOST_CELLS // problem.block.rows, _LEAST_COLUMNS)
        columns = large[np.argsort(-spreads[large], kind="stable")[:count]]
        centred = centred_columns(problem, columns)
        if np.count_nonzero(close := _distances(centred / spreads[columns]) <= _APART) < 2:
            return None
        from scipy.linalg import qr

        columns, centred = columns[close], centred[:, close]  # the others may stay sparse
        means, sizes = problem.averages[columns], spreads[columns]
        rotation = qr(centred.T, pivoting=True, mode="economic")[0]
        left = np.linalg.norm(centred @ rotation, axis=0)
        rotation[:, left <= _ROUNDING * np.hypot(sizes, means) @ np.abs(rotation)] = 0.0
        return cls(columns, rotation)

    def matrix(self, X: Matrix) -> Matrix:
        """A turned copy of X, dense or CSR."""
        with np.errstate(over="ignore", invalid="ignore"):  # a row of no weight may hold anything
            # Not BLAS, under which equal rows may round apart.
            values = np.einsum("ij,jk->ik", _dense(X, self.columns), self.rotation)
        X = X.copy()
        if isinstance(X, np.ndarray):
            X[:, self.columns] = values
            return X
        X.data[np.isin(X.indices, self.columns)] = 0.0
        (rows, width), order = X.shape, np.argsort(self.columns)
        places = np.tile(self.columns[order], rows)
        added = SparseColumns(width, places, values[:, order].ravel(), None, len(order))
        return X + added.to_csr(rows)

    def problem(self, problem: WideLeastSquares) -> WideLeastSquares:
        block = block_of(self.matrix(problem.X), problem.block.dense[-1], problem.block.weights)
        return WideLeastSquares.of(block, problem.intercept, problem.penalty)

    def undone(self, slopes: Floats) -> Floats:
        """The slopes on the columns as they were given."""
        slopes = slopes.copy()
        slopes[self.columns] = self.rotation @ slopes[self.columns]
        return slopes


def large_columns(problem: WideLeastSquares) -> Integers:
    """There are fewer of them than rows."""
    return np.flatnonzero(np.sqrt(problem.spreads) > _LARGE * problem.ordinary_spread)


def centred_columns(problem: WideLeastSquares, columns: Integers) -> Floats:
    """Dense, and weighted."""
    centred = _dense(problem.X, columns) - problem.averages[columns]
    return np.asarray(centred * np.sqrt(problem.shares)[:, None])


def _distances(units: Floats) -> Floats:
    """Of each unit column from the span of the others."""
    from scipy.linalg import solve_triangular

    identity = np.eye(units.shape[1])
    upper = np.linalg.qr(np.vstack([units, _ROUNDING * identity]), mode="r")
    return np.asarray(1 / np.linalg.norm(solve_triangular(upper, identity), axis=1))


def _dense(X: Matrix, columns: Integers) -> Floats:
    return np.asarray(X[:, columns] if isinstance(X, np.ndarray) else X[:, columns].toarray())
