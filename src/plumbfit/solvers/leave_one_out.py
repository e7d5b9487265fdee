"""Exact leave-one-out errors of ridge, for many penalties and targets in one more pass.

Row i's error when it is left out is eᵢ/(1 − hᵢ), for its residual e and its leverage h. Both
vanish for a row that the fit passes through, so such rows are computed in another way.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import ridge_factor
from plumbfit.core.parallel.blas import pieces, serial_blas
from plumbfit.core.parallel.threads import fold
from plumbfit.core.rounded.precision import FROM_COLUMNS, Cholesky
from plumbfit.core.rounded.ridge_systems import ColumnSystem, RidgeSystem, RowSystem
from plumbfit.errors import InputError

_VALUES_AT_ONCE = 1 << 17
_MOST_ERROR = 1e-11  # of rounded products
_LEAST_ROOM = 1e-4  # 1 − h, in float64
_LEAST_EXACT_ROOM = 1e-22  # and in double-double
_FEW_ALPHAS = 5  # for which a factor each costs less than eigenvectors that serve them all
_MOST_STIFFENING = 1e4  # of any direction, by the penalties that share a basis


class _Basis(NamedTuple):
    """Columns for `Block.combine`: orthonormal at one alpha, and orthogonal at any other."""

    matrix: Floats  # a row for each of them, over the ones and the features
    shift: Floats  # of all the block's columns
    scale: Floats
    projections: Floats  # of the shifted and scaled targets along them
    shares: Floats  # of the penalty in each one's squared length
    complete: bool = True  # no column was lost in rounding


class LeftOut(NamedTuple):
    """`squares` is Σ w·error², as alphas × targets. `errors` has a last axis, of rows or empty."""

    squares: Floats
    errors: Floats

    @classmethod
    def zeros(cls, alphas: int, targets: int, rows: int) -> "LeftOut":
        return cls(np.zeros((alphas, targets)), np.zeros((alphas, targets, rows)))

    def record(self, alphas: Integers, rows: slice | Integers, errors: Floats) -> None:
        if self.errors.size:
            for alpha, values in zip(alphas.tolist(), errors, strict=True):
                self.errors[alpha][:, rows] = values


def from_moments(
    block: Block, moments: Moments, intercept: bool, targets: int, alphas: Floats, by_row: bool
) -> LeftOut:
    """From the block's exact moments. With `by_row`, each row's error is kept."""

    def basis_at(alpha: float) -> _Basis:
        factor = ridge_factor(moments, intercept, targets, alpha / moments.total_weight)
        frame, root = factor.moments, np.sqrt(moments.weight_scale)
        matrix, projections = factor.whitener * root, factor.target_projections / root
        turn, shares = _diagonalised(matrix[:, 1:] * frame.scale[1:-targets], alpha)
        return _Basis(
            turn @ matrix, frame.shift, frame.scale, projections @ turn.T, shares, factor.full_rank
        )

    result = LeftOut.zeros(len(alphas), targets, block.rows if by_row else 0)
    with serial_blas():
        tight = _by_leverage(block, basis_at, alphas, result)
    assert tight is not None
    if tight.any():
        _by_indicators(block, moments, intercept, alphas, tight, result)
    return result


def from_system(block: Block, system: RidgeSystem, alphas: Floats, by_row: bool) -> LeftOut | None:
    """The same from rounded products; None if they are not enough."""
    result = LeftOut.zeros(len(alphas), system.Y.shape[1], block.rows if by_row else 0)
    with serial_blas(), np.errstate(all="ignore"):
        if isinstance(system, RowSystem):
            done = _in_row_space(system, alphas, result)
        else:
            assert isinstance(system, ColumnSystem)
            tight = _by_leverage(block, lambda alpha: _rounded_basis(system, alpha), alphas, result)
            done = tight is not None and not tight.any()
    return result if done and np.isfinite(result.squares).all() else None


def _strictness(rank: int) -> int:
    """Of the limits on room and stiffening. With few columns, what lies past them costs little."""
    return 100 if rank <= FROM_COLUMNS else 1


def _sound_factor(system: RidgeSystem, alpha: float) -> Cholesky | None:
    factor = system.factor(alpha)
    return None if factor is None or factor.error > _MOST_ERROR else factor


def _rounded_basis(system: ColumnSystem, alpha: float) -> _Basis | None:
    if (factor := _sound_factor(system, alpha)) is None:
        return None
    if factor.error * (factor.lengths.max() / factor.lengths.min()) ** 2 <= _MOST_ERROR:
        # Columns of like size lose nothing in their own eigenvectors, which cost less.
        values, vectors = np.linalg.eigh(system.covariances()[0])
        squares = values * system.weight + alpha
        root, shares = (vectors / np.sqrt(squares)).T, alpha / squares
    else:
        turn, shares = _diagonalised(root := factor.inverse_root(), alpha)
        root = turn @ root
    matrix = np.pad(root, (1, 0))
    matrix[0, 0], matrix[1:, 0] = system.intercept / np.sqrt(system.weight), -root @ system.means
    shift = np.concatenate([[0.0], system.origin, system.offsets])
    projections = (matrix @ system.sides).T
    return _Basis(matrix, shift, np.ones(len(shift)), projections, np.append(0.0, shares))


def _diagonalised(slopes: Floats, alpha: float) -> tuple[Floats, Floats]:
    """For rows that are orthonormal at `alpha`: a rotation that keeps them orthogonal at others.

    Also the penalty's share of each rotated row.
    """
    scaled = slopes * np.sqrt(alpha)
    shares, turn = np.linalg.eigh(scaled @ scaled.T)
    return turn.T, np.maximum(shares, 0)


def _served(
    shares: Floats, alpha: float, alphas: Floats, complete: bool = True
) -> tuple[Integers, Floats]:
    """The alphas, from its own up, that a basis serves accurately, and how it shrinks at each."""
    growth = alphas / alpha - 1
    stiffening = growth * (shares.max() if complete else 1.0) * _strictness(len(shares))
    served = np.flatnonzero((growth >= 0) & (stiffening <= _MOST_STIFFENING))
    return served, 1 / (1 + np.outer(growth[served], shares))


def _next_alpha(alphas: Floats, served: Integers) -> float:
    """The weakest that is still to do; infinite if none is."""
    return float(alphas.min(where=alphas > alphas[served].max(), initial=np.inf))


def _by_leverage(
    block: Block, basis_at: Callable[[float], _Basis | None], alphas: Floats, result: LeftOut
) -> Integers | None:
    """Fill the result, but for the rows whose leverage is too near 1.

    Returns, for each row, how many of the weakest alphas that is so at; None if a basis is missing.
    """
    tight, alpha = np.zeros(block.rows, np.int32), float(alphas.min())
    while alpha < np.inf:
        if (basis := basis_at(alpha)) is None:
            return None
        served, shrinks = _served(basis.shares, alpha, alphas, basis.complete)
        result.squares[served] = _over_rows(block, basis, shrinks, served, tight, result)
        alpha = _next_alpha(alphas, served)
    return tight


def _over_rows(
    block: Block, basis: _Basis, shrinks: Floats, served: Integers, tight: Integers, result: LeftOut
) -> Floats:
    targets, rank = basis.projections.shape
    matrix = np.pad(basis.matrix, (0, targets))
    matrix[rank:, -targets:] = np.eye(targets)
    # With the targets as last columns, one product gives residuals and one gives leverages.
    fits = np.empty((len(served), targets, rank + targets))
    fits[..., :rank], fits[..., rank:] = -shrinks[:, None] * basis.projections, np.eye(targets)
    fits = (fits / basis.scale[-targets:, None]).reshape(-1, rank + targets)
    shrinks = np.column_stack([-shrinks, np.ones(len(served))])

    least_room = _LEAST_ROOM * _strictness(rank)

    def of_run(rows: slice) -> Floats:
        part = block.take(rows)
        columns = part.combine(matrix, basis.shift, basis.scale)
        if part.weights is not None and not part.weights.all():  # 0·∞ would spoil the sums
            columns[:, (part.weights == 0) & ~(np.abs(columns).max(axis=0) < 1e100)] = 0.0
        errors = (fits @ columns).reshape(len(served), targets, -1)
        squares = np.square(columns[: rank + 1], out=columns[: rank + 1])
        if part.weights is not None:
            squares *= part.weights
        squares[-1] = 1.0
        room = shrinks @ squares
        if room.min() < least_room:
            too_near = room < least_room
            tight[rows] += too_near.sum(axis=0)
            room[too_near] = np.inf
        errors /= room[:, None]
        result.record(served, rows, errors)
        weighted = errors if part.weights is None else errors * part.weights
        return np.asarray(np.vecdot(weighted, errors))

    runs = pieces(block.rows, max(_VALUES_AT_ONCE // sum(fits.shape), min(4 * rank, 1024)))
    total: Floats = fold(of_run, runs, np.add, len(runs))
    return total


def _by_indicators(
    block: Block,
    moments: Moments,
    intercept: bool,
    alphas: Floats,
    tight: Integers,
    result: LeftOut,
) -> None:
    """Regress each tight row's indicator on the features, as one more target in double-double.

    What is left of it has the sum of squares w·(1 − h), and the product w·e with a target.
    """
    rows, targets = np.flatnonzero(tight), result.squares.shape[1]
    part, indicators = block.take(rows), np.eye(len(rows))
    weights = part.float_weights()
    others = (moments - Moments.of(part)).arranged(np.arange(block.size), block.size + len(rows))
    moments = others + Moments.of(part.with_more_targets(indicators))
    for rank, position in enumerate(np.argsort(alphas)[: tight.max()]):
        l2, wanted = alphas[position] / moments.total_weight, tight[rows] > rank
        scatter = ridge_factor(moments, intercept, targets + len(rows), l2).scatter()
        room = scatter.diagonal()[targets:][wanted]
        if (room < _LEAST_EXACT_ROOM * moments.weight_scale * weights[wanted]).any():
            raise InputError(
                f"At alpha={alphas[position]:g} the fit passes so exactly through some rows that "
                "leave-one-out is lost in rounding. Standardise X, use larger alphas, or pass cv=5."
            )
        units = moments.scale[block.size - targets : block.size, None]
        errors = scatter[:targets, targets:][:, wanted] / room / units
        result.record(position[None], rows[wanted], errors[None])
        result.squares[position] += errors**2 @ weights[wanted]


def _in_row_space(system: RowSystem, alphas: Floats, result: LeftOut) -> bool:
    """With K = (ZZᵀ + alpha·I)⁻¹, a row's error is (K·y)ᵢ/Kᵢᵢ, in which nothing cancels."""
    alpha, y = float(alphas.min()), system.centred(system.Y)
    if not system.roots.all():
        return False
    while alpha < np.inf:
        if (factor := _sound_factor(system, alpha)) is None:
            return False
        root = system.centred(factor.inverse_root().T).T
        if len(alphas) <= _FEW_ALPHAS:
            served: Integers = np.flatnonzero(alphas == alpha)
            shrinks = np.ones((len(served), len(root)))
        else:
            turn, shares = _diagonalised(root, alpha)
            served, shrinks = _served(shares, alpha, alphas)
            root = turn @ root
        errors = (shrinks[:, None] * (root @ y).T) @ root / (shrinks @ root**2)[:, None]
        result.squares[served] = np.vecdot(errors, errors)
        result.record(served, slice(None), errors / system.roots)
        alpha = _next_alpha(alphas, served)
    return True
