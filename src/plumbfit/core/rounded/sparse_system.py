"""Ridge coefficients of a sparse X, from float64 products.

The rule is that of `precision`. Each step comes from conjugate gradients while those promise
to be quicker, and otherwise from LAPACK's factor. The condition number says when the steps have
reached the promised digits. If they do not, the caller starts again with exact sums.
"""

import contextlib
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.doubles import split_integers
from plumbfit.core.data.matrices import matrix_of, origin_of, with_targets
from plumbfit.core.data.rows import Block
from plumbfit.core.data.sparse import SparseColumns
from plumbfit.core.moments import TERM_LIMIT, tolerances_of
from plumbfit.core.parallel.blas import pieces, serial_blas
from plumbfit.core.parallel.threads import for_each
from plumbfit.core.rounded.precision import FROM_COLUMNS, centred_factor
from plumbfit.core.rounded.ridge_systems import ROUNDING, TOLERANCE, are_ordinary
from plumbfit.kernels import sparse_normal
from plumbfit.kernels.sparse_normal import DIRECTION, INVERSE_SQUARES, LENGTHS, RESIDUAL, SOLUTION

_MOST_ROUNDS = 6
_MOST_BOUND = 1e7  # past which the penalty says too little of the condition number
_MOST_CANCELLATION = 1e4  # in centring a column
_ENTRIES_A_BAND = 150_000
_MOST_BANDS = 8


def sparse_system(block: Block, intercept: bool, summed: bool) -> "SparseSystem | None":
    """For a block (X, y), if it suits. With `summed`, its exact moments are needed anyway."""
    assert block.sparse
    y, width, stored = block.dense[-1], block.sparse.width, len(block.sparse.columns)
    if not (FROM_COLUMNS <= width <= TERM_LIMIT and stored):
        return None
    if summed and 0.03 * width**3 < 1e6 + stored * (stored / block.rows + 8 * y.size / block.rows):
        return None  # in nanoseconds, the exact factor costs less than these passes
    if split_integers(y) is not y or not are_ordinary(y.reshape(block.rows, -1), block.weights):
        return None
    return SparseSystem(block.counted(), intercept)


class _Steps(NamedTuple):
    """A way to solve the equations roughly. Norms are on columns divided by `lengths`."""

    solve: Callable[[Floats, float], Floats]  # from a right side and the solution's size so far
    lengths: Floats
    amplification: float  # ‖G⁻¹‖₂
    condition: float


class _GaveUp(Exception):
    """This way cannot promise the digits."""


class SparseSystem:
    """(ZᵀWZ + alpha·I)·slopes = ZᵀWy, for the centred columns Z."""

    _alpha: float  # of the targets being solved
    _left: float  # the iterations that are still cheaper than a factor
    _state: Floats  # of conjugate gradients; see `sparse_normal.advance`

    def __init__(self, block: Block, intercept: bool) -> None:
        self.intercept, self._narrow = intercept, block.float32_columns()
        single, rows = with_targets(block, 0), block.rows
        self._origin = origin_of(single) if intercept else np.zeros(single.size - 2)
        X = matrix_of(single, self._origin)
        self._entries = SparseColumns.of(X).entries(rows)
        self._Y = block.dense[-1].reshape(rows, -1)
        self._weights = block.float_weights()
        self._weight, sums = float(self._weights.sum()), np.zeros((X.shape[1], 2))
        sparse_normal.column_sums(self._entries, self._weights, sums)
        with np.errstate(all="ignore"):
            self._means, self._squares = sums[:, 0] / self._weight * intercept, sums[:, 1]
        self._is_wide = rows < X.shape[1] + intercept
        bands = min(X.nnz // (2 * _ENTRIES_A_BAND) * 2, _MOST_BANDS)
        self._bands = pieces(rows, rows // bands + 1) if bands else [slice(0, rows)]

    def coefs(self, alphas: Floats, tol: float = 0.0) -> Floats | None:
        """targets × terms, each at its own alpha: to 12 digits, or to `tol` if that is more."""
        table, tol = np.empty((len(alphas), 1 + len(self._means))), max(tol, TOLERANCE)
        with serial_blas(), np.errstate(all="ignore"):
            for alpha in np.unique(alphas).tolist():
                self._alpha, targets = alpha, np.flatnonzero(alphas == alpha)
                for way in partial(self._by_iteration, len(targets), tol), self._by_factor:
                    with contextlib.suppress(_GaveUp):
                        steps = way()
                        table[targets] = [self._refined(self._Y[:, k], steps, tol) for k in targets]
                        break
                else:
                    return None
        return table[:, 1 - self.intercept :] if np.isfinite(table).all() else None

    def covariances(self) -> tuple[Floats, Floats] | None:
        """As `ColumnSystem`'s, for one target of mean zero. None if centring would cancel."""
        if (self._weight * self._means**2 > 0.99 * self._squares).any():
            return None
        sparse_normal.centre(matrix := self._products(), self._means, 1 / self._weight)
        cross = self._pulls(self._Y[:, 0].astype(float), np.zeros(len(matrix)), 0.0)
        return matrix, cross[:, None] / self._weight

    def _products(self) -> Floats:
        lower = np.zeros((len(self._means),) * 2)
        sparse_normal.gram(self._entries, self._weights, lower)
        return lower

    def _roundings(self) -> Floats:
        """The length that the rank rule lets each column have lost."""
        (share,) = tolerances_of(1, frozenset([0] if self._narrow and not self._alpha else []))
        lengths = np.sqrt(self._squares) + np.abs(self._origin) * math.sqrt(self._weight)
        return np.asarray(share * lengths)

    def _by_factor(self) -> _Steps:
        if self._is_wide and not self._alpha:
            raise _GaveUp
        totals = self._means * self._weight
        factor = centred_factor(self._products(), totals, self._weight, self._alpha)
        if factor is None or not factor.clears_rank_rule(self._roundings()):
            raise _GaveUp
        factor = factor.before_centring(self._means, self._weight)
        sizes = factor.lengths, factor.amplification, factor.condition
        return _Steps(lambda side, _: factor.solve(side), *sizes)

    def _allow_iterations(self, targets: int, tol: float) -> None:
        """As many as would cost about what a factor does, if random columns would need fewer."""
        rows, width, stored = len(self._weights), len(self._means), len(self._entries[1])
        nanoseconds = 0.005 * width**3 + 5 * width**2 + stored * (2 + stored / rows)
        self._left = nanoseconds / (0.8 * stored + 5 * rows + 5000)
        expected = targets * 2.5 * -math.log(tol / 10) / max(abs(math.log(rows / width)), 0.2)
        if self._is_wide and not self._alpha:  # where only exact sums would be left
            self._left = 10 * self._left + 100
        if expected > self._left:
            raise _GaveUp
        self._left += expected

    def _by_iteration(self, targets: int, tol: float) -> _Steps:
        """Columns are scaled to unit length or, with fewer rows than terms, all alike.

        The iterates then stay in the space of the rows, so that the solution is the shortest.
        """
        self._allow_iterations(targets, tol)
        raw = self._squares + self._alpha
        squares = raw - self._weight * self._means**2
        if self._is_wide:  # where an empty column changes nothing
            raw, squares = raw[raw != 0], squares[raw != 0]
        if not (len(raw) and 1e-100 < squares.min() <= raw.max() < 1e100):
            raise _GaveUp
        cancellation = (raw / squares).max()
        if cancellation > _MOST_CANCELLATION or (self._is_wide and raw.max() > 1e8 * squares.min()):
            raise _GaveUp
        squares = np.full(len(self._means), squares.max()) if self._is_wide else squares
        lengths = np.sqrt(squares)
        self._state = np.vstack([np.empty((3, len(squares))), 1 / squares, lengths, self._means])
        if squares.max() < _MOST_BOUND * self._alpha:
            amplification = squares.max() / self._alpha
            condition = amplification * (1 + np.diff(self._entries[0]).max()) * cancellation
        else:
            least, most = self._probed()
            most += self._weight * np.square(self._means / lengths).sum()  # before centring
            amplification, condition = 2 / least, most / least
            if self._is_wide:  # no step can mend what rounding moves out of the rows' space
                is_sound = 8 * ROUNDING * condition < tol
            else:
                is_sound = np.square(self._roundings() / lengths).sum() * amplification < 0.01
            if least <= 0 or not is_sound:
                raise _GaveUp
        share = tol / amplification

        def solve(side: Floats, size: float) -> Floats:
            self._iterate(side, share * size, max(share, ROUNDING))
            return np.asarray(self._state[SOLUTION])

        return _Steps(solve, lengths, amplification, condition)

    def _probed(self) -> tuple[float, float]:
        """The extreme eigenvalues, from a random right side, which no direction can hide from."""
        from scipy.linalg import eigvalsh_tridiagonal

        random = np.random.default_rng(0).standard_normal
        if self._is_wide:
            y = random(len(self._weights)) / np.sqrt(self._weights)
            side, limit = self._pulls(y, np.zeros(len(self._means)), 0.0), 1e-12
        else:
            side, limit = random(len(self._means)) * self._state[LENGTHS], 1e-5
        lengths, squares = np.array(self._iterate(side, limit, 0.0) or [(math.nan,) * 2]).T
        if not (lengths > 0).all():
            raise _GaveUp
        ratios = squares[1:] / squares[:-1]
        diagonal = 1 / lengths + np.append(0.0, ratios / lengths[:-1])
        values = eigvalsh_tridiagonal(diagonal, np.sqrt(ratios) / lengths[:-1])
        return values[0], values[-1]

    def _refined(self, target: Floats, steps: _Steps, tol: float) -> Floats:
        """The intercept and the slopes."""
        offset = float(self._weights @ target / self._weight) * self.intercept
        y, slopes = np.subtract(target, offset, dtype=float), np.zeros(len(self._means))
        drift = max(32, math.sqrt(len(y))) * ROUNDING * steps.condition
        if not drift < 0.25:
            raise _GaveUp
        size = 0.0
        for _ in range(_MOST_ROUNDS):
            slopes += (step := steps.solve(self._pulls(y, slopes, self._alpha), size))
            size = np.abs(slopes * steps.lengths).max()
            if drift * np.abs(step * steps.lengths).max() <= tol * size:
                break
        else:
            raise _GaveUp
        # Each row's residual is rounded, and the columns take up their part of that.
        noise = steps.amplification * (self._weights @ y**2) * min(len(slopes) / len(y), 1)
        if not ROUNDING * math.sqrt(noise) <= tol * size:
            raise _GaveUp
        level = self._weights @ y / self._weight * self.intercept - self._means @ slopes
        return np.append(offset + (level - self._origin @ slopes), slopes)

    def _pulls(self, y: Floats, slopes: Floats, alpha: float) -> Floats:
        """The equations' residuals, in double-double, as dependent columns magnify rounding."""
        sums, level = np.zeros((len(slopes) + 1, 2)), float(self._means @ slopes)
        sparse_normal.true_pulls(self._entries, self._weights, y, slopes, level, sums)
        pulls = (sums[:-1, 0] - alpha * slopes) + sums[:-1, 1]
        return np.asarray(pulls - self._means * sums[-1].sum())

    def _iterate(self, side: Floats, limit: float, share: float) -> list[tuple[float, float]]:
        """Solve, until the scaled residual is within `limit`, or this share of the solution.

        Returns each step's length, and the square of the residual before it.
        """
        state, steps = self._state, []
        products = np.zeros((len(self._bands), len(side)))
        state[SOLUTION], state[RESIDUAL] = 0.0, side
        state[DIRECTION] = side * state[INVERSE_SQUARES]
        direction, product, size = state[DIRECTION], products[0], 0.0
        square, level = float(side @ direction), float(self._means @ direction)
        multiply = partial(sparse_normal.normal_product, self._entries)

        def of_band(k: int) -> None:
            rows = self._bands[k]
            multiply(rows.start, rows.stop, self._weights, direction, level, products[k])

        while not math.sqrt(square) <= max(limit, share * size):
            self._left -= 1
            if self._left < 0 or not square < math.inf:
                raise _GaveUp
            for_each(of_band, list(range(len(products))))
            for other in products[1:]:
                product += other
                other.fill(0.0)
            length, new, level, size = sparse_normal.advance(state, product, self._alpha, square)
            steps.append((length, square))
            square = new
        return steps
