"""Penalised least squares with too many columns for moments, for one penalty after another."""

from collections.abc import Iterator

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.matrices import block_of, far_columns
from plumbfit.core.data.rows import Block
from plumbfit.core.data.sparse import SparseColumns
from plumbfit.core.moments import TERM_LIMIT, Moments
from plumbfit.core.objectives.coordinates import Coordinates, StandardForm
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.objectives.wide import WideLeastSquares
from plumbfit.core.parallel.blas import serial_blas
from plumbfit.core.rounded.precision import FROM_COLUMNS
from plumbfit.core.rounded.ridge_systems import ColumnSystem, are_ordinary
from plumbfit.core.rounded.sparse_system import SparseSystem
from plumbfit.errors import InputError
from plumbfit.kernels.descent import sweep_columns
from plumbfit.solvers.active_set import ActiveSet
from plumbfit.solvers.dual_newton import dual_newton

_LEAST_ROOM = 100  # columns taken in beside those in use
_SCREENED_FROM = 300  # columns, where X is too large to copy
_MOST_COPIED = 1 << 23  # values
_CROWD, _CROWD_A_ROW = 200, 2  # slopes in use, past which the rows are the smaller system
_FEW = 1 / 3  # of the columns
_LEAST_SWEEPS = 30  # that correlations must cost, for sweeps on the columns to be tried


def screened(block: Block, intercept: bool, penalty: Penalty) -> WideLeastSquares | None:
    """The problem on the rows of a block (X, y), if that is quicker than exact moments."""
    width, X = block.size - 2, block.dense[0]
    is_small = bool(block.sparse) or block.rows * width <= _MOST_COPIED
    if width < (FROM_COLUMNS if is_small else _SCREENED_FROM) or not penalty.l1:
        return None
    if not is_small and (len(block.dense) > 2 or X.dtype != np.float64 or far_columns(X).size):
        return None  # it would be copied whole
    if block.weights is not None and not are_ordinary(block.dense[-1][:, None], block.weights):
        return None  # such weights need the checks that moments give
    try:
        problem = WideLeastSquares.of(block, intercept, penalty)
        if not _is_tall(problem) and width <= 2 * block.rows:
            with np.errstate(over="ignore"):
                pulls = 2 * np.abs(problem.transposed_times(problem.shares * problem.y))
            if np.count_nonzero(pulls > penalty.l1) >= width * _FEW:
                return None
        return problem if problem.spreads.any() else None
    except InputError:  # moments take any units, and name a bad value
        return None


def _is_tall(problem: WideLeastSquares) -> bool:
    return problem.block.rows >= problem.size <= TERM_LIMIT


def _form_of(problem: WideLeastSquares, columns: Integers) -> StandardForm:
    """Descent reads the correlations in float64, so they are summed so too, unless that cancels."""
    X, y, intercept = problem.X, problem.y, problem.intercept
    shares = None if problem.block.weights is None else problem.shares
    if len(columns) < X.shape[1]:
        X = X[:, columns] if problem.block.sparse else X.take(columns, axis=1)
    with serial_blas():
        if problem.block.sparse:
            products = SparseSystem(block_of(X, y, shares), intercept).covariances()
        else:
            products = ColumnSystem(X, y[:, None], shares, intercept).covariances()
    if products is None:
        moments = Moments.of(problem.block_of(columns))
        return StandardForm.of(LeastSquares(moments, intercept, Penalty()))
    matrix, cross = products
    varies = (problem.spreads[columns] > 0) & (matrix.diagonal() > 0)
    scales = 1 / np.sqrt(np.where(varies, matrix.diagonal(), np.inf))
    matrix *= scales
    matrix *= scales[:, None]
    np.fill_diagonal(matrix, 1.0)
    coordinates = Coordinates(problem.intercept, problem.offset, problem.means[columns], scales)
    return StandardForm(coordinates, matrix, cross[:, 0] * scales, problem.target_spread)


class WorkingSet:
    """An `ActiveSet` on the few columns that matter, with the rest checked on the rows.

    It takes in the likeliest columns before they are needed, so its moments serve many penalties.
    """

    def __init__(self, objective: WideLeastSquares) -> None:
        self._objective = objective.with_penalty(Penalty())
        self._slopes = np.zeros(objective.size - objective.intercept)
        self._working = np.zeros(len(self._slopes), bool)
        self._inner: ActiveSet | None = None
        self._is_first_penalty = True
        self.sweeps, self.converged = 0, False

    @property
    def coef(self) -> Floats:
        return self._objective.with_intercept(self._slopes.copy())

    def move_to(self, slopes: Floats) -> None:
        """A start with more slopes than a working set may hold, such as ridge's, is no help."""
        is_held = np.count_nonzero(slopes) < TERM_LIMIT
        self._slopes, self._inner = slopes.copy() if is_held else np.zeros_like(slopes), None

    def rounds(self, penalty: Penalty, tol: float, most_sweeps: int) -> Iterator[None]:
        """Move to the minimiser, pausing after each solution on the working columns."""
        self.sweeps, self.converged = 0, False
        if self._solved_on_rows(penalty, tol, most_sweeps):
            yield
            return
        if (inner := self._inner) is None:
            excess = self._excess(penalty)
            if self._is_first_penalty and self._wants_all(excess):  # a path reuses correlations
                self._sweep_sparse(penalty, tol, most_sweeps)
            self._is_first_penalty = False
            if self.converged:
                yield
                return
            inner = self._chosen(excess)
        while True:
            list(inner.rounds(penalty, tol, most_sweeps - self.sweeps))
            self._slopes[self._working] = inner.coef[self._objective.intercept :]
            self.sweeps += inner.sweeps
            yield
            if self._working.all():
                self.converged = inner.converged
                return
            excess = self._excess(penalty)
            wanted = (excess > 1e-10 * self._objective.target_spread) & ~self._working
            self.converged = inner.converged and not wanted.any()
            if self.converged or self.sweeps >= most_sweeps:
                return
            if self._solved_on_rows(penalty, tol, most_sweeps):
                yield
                return
            inner = self._chosen(excess)

    def _solved_on_rows(self, penalty: Penalty, tol: float, most_sweeps: int) -> bool:
        """With l2, far more slopes than rows may be in use, and their correlations cost dearly."""
        crowd = max(_CROWD, _CROWD_A_ROW * self._objective.block.rows)
        if not penalty.l2 or np.count_nonzero(self._slopes) < crowd:
            return False
        problem = self._objective.with_penalty(penalty)
        found = dual_newton(problem, self._slopes, tol, most_sweeps - self.sweeps)
        if found is None or np.count_nonzero(found[0]) >= TERM_LIMIT:
            return False
        self._slopes, self._inner = found[0], None
        self.sweeps, self.converged = self.sweeps + found[1], True
        return True

    def _excess(self, penalty: Penalty) -> Floats:
        """How much harder each standardised column pulls than the penalty holds it."""
        objective = self._objective
        pulls = -objective.gradient(self.coef)[objective.intercept :]
        excess = (pulls if penalty.positive else np.abs(pulls)) - penalty.l1
        spreads = np.sqrt(np.maximum(objective.spreads, 0))
        constant = np.full(len(pulls), -np.inf)
        return np.asarray(np.divide(excess, spreads, out=constant, where=spreads > 0))

    def _wants_all(self, excess: Floats) -> bool:
        return _is_tall(self._objective) and bool(np.mean(excess > 0) >= _FEW)

    def _sweep_sparse(self, penalty: Penalty, tol: float, most_sweeps: int) -> None:
        """Descend on sparse columns, for as long as that promises to beat forming correlations."""
        problem, X = self._objective, self._objective.X
        if not problem.block.sparse or (problem.averages**2 > 100 * problem.spreads).any():
            return  # or centring would cancel
        # What the correlations would cost, in sweeps.
        affordable = X.nnz / X.shape[0] / 4 + 3 * X.shape[1] ** 2 / X.nnz
        if affordable < _LEAST_SWEEPS:
            return
        roots, transposed = np.sqrt(problem.shares), X.T.tocsr()
        transposed.data *= roots.take(transposed.indices)
        columns = SparseColumns.of(transposed).entries(X.shape[1])
        deviations = np.sqrt(problem.spreads)
        scales = 1 / np.where(deviations > 0, deviations, np.inf)
        residuals = roots * (problem.y - problem.times(self._slopes))
        u, level, last = self._slopes * deviations, float(roots @ residuals), np.inf
        l1, l2 = penalty.l1 * scales, (np.sqrt(penalty.l2) * scales) ** 2
        while self.sweeps < most_sweeps:
            level, move = sweep_columns(
                columns, problem.averages, scales, residuals, u, l1, l2, penalty.positive, level
            )
            self.sweeps += 1
            enough = tol * max(problem.target_spread, float(np.abs(u).max()))
            self.converged = move <= enough
            if self.converged or move * min(move / last, 1) ** affordable > enough:
                break
            last = move
        self._slopes = u * scales

    def _chosen(self, excess: Floats) -> ActiveSet:
        objective, working = self._objective, self._slopes != 0
        used = np.count_nonzero(working)
        room = min(max(used, _LEAST_ROOM), TERM_LIMIT - used)
        if self._wants_all(excess):
            room = len(working)
        elif not room:
            raise InputError(
                f"More than {TERM_LIMIT:,} coefficients are not zero, which is the limit. Raise l1."
            )
        others = np.flatnonzero(~working)
        working[others[np.argsort(-excess[others], kind="stable")[:room]]] = True
        self._inner = ActiveSet(_form_of(objective, np.flatnonzero(working)))
        self._inner.move_to(self._slopes[working])
        self._working = working
        return self._inner
