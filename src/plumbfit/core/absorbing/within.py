"""Take the effects out of the moments: ZᵀZ − Aᵀ(2S − G·A), whose error is second order in A's."""

from dataclasses import dataclass, replace

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.absorbing.equations import UNSETTLED, Equations
from plumbfit.core.absorbing.rows import RowEffects
from plumbfit.core.absorbing.sums import new_table
from plumbfit.core.moments import MOMENT_ERROR, Moments
from plumbfit.core.parallel.threads import fold, for_each
from plumbfit.errors import InputError
from plumbfit.kernels import absorbing
from plumbfit.kernels.frames import HIGH, LOW, SHIFT
from plumbfit.kernels.levels import add_table
from plumbfit.kernels.packing import aligned_zeros

# Squared errors of the effects, beside each column's sum of squares.
_GOAL, _REFINED_GOAL = 1e-26, 1e-33
_REFINE_BELOW = 1e-5  # the share of a column that the effects and the other columns leave
_EVEN = 1e-6  # the least weight beside the largest; a lighter link can hide an error
_DOUBT = 100  # how far a squared error may exceed its estimate

_MOST_ROUNDS = 12
_GAIN_A_ROUND = 1e-14  # in the squared error; float64 may be unable to give more
_SETTLED = 1e-9  # the last move of any level's value, beside the largest value in its column
_ROUNDING = 1e-16  # the same, beside the column's distance from zero


def solve_within(equations: Equations, moments: Moments, whole: Moments) -> tuple[Floats, Moments]:
    """A, as levels × columns, and the moments within the effects. `whole` has the singletons too.

    Column 0 of A is a random solution of G·A = 0.
    """
    size, rest = moments.size, equations.rest
    rounded = np.maximum(whole.sums[0].diagonal(), moments.sums[0].diagonal())
    values = _Values.of(equations, moments)
    squares, floors = np.zeros((2, values.table.shape[1]))
    squares[:size] = np.maximum(moments.sums[0].diagonal(), _GOAL * rounded)
    # No A fits the rounding of the levels' sums, which is all there is of a constant column.
    floors[1:size] = np.square(MOMENT_ERROR * whole.lengths[1:])
    start = np.random.default_rng(0).normal(size=rest)
    errors = equations.solve(values.table, _GOAL * squares + floors, start)
    least, largest = moments.frame[LOW:, -1].tolist()
    unevenness = 1.0
    if largest > 0:
        unevenness = min(max(_EVEN * largest / least, 1.0), 1 / MOMENT_ERROR)
    if rest and unevenness > 1:
        within, errors = values.settle(_REFINED_GOAL / unevenness * squares + floors)
    else:
        within = values.within()
        if rest and _cancels(within[0, 1:, 1:], squares[1:size]):
            within, errors, _ = values.refine(_REFINED_GOAL * squares + floors)
    # As a sum of squares, whose own rounding would be as large.
    doubt = _DOUBT * unevenness**0.5 * errors[:size] / MOMENT_ERROR
    return values.table, _as_moments(within, moments, whole, rounded + doubt)


@dataclass(frozen=True)
class _Values:
    """A, which improves in place."""

    equations: Equations
    moments: Moments
    frame: Floats  # −shift and scale, padded. The scale of the ones is zero
    table: Floats

    @classmethod
    def of(cls, equations: Equations, moments: Moments) -> "_Values":
        """At first, each level's means."""
        sums, rest = equations.sums.table, equations.rest
        frame, means = np.zeros((2, sums.shape[2])), aligned_zeros(*sums.shape[1:])
        frame[:, 1 : moments.size] = -moments.shift[1:], moments.scale[1:]
        spans = [(start and rest + start, rest + stop) for start, stop in equations.spans]
        for_each(lambda span: absorbing.level_means(sums, frame, *span, means), spans)
        return cls(equations, moments, frame, means)

    def within(self, left: Floats | None = None) -> Floats:
        """The sums within the effects, in double-double. `left` gets S − G·A."""
        equations, size, width = self.equations, self.moments.size, self.table.shape[1]
        sums, left = equations.sums, np.empty((0, width)) if left is None else left
        cells = sums.codes, sums.totals, equations.starts

        def of_span(span: tuple[int, int]) -> tuple[Floats, Floats]:
            parts = new_table(equations.rest, width), new_table(size, width)
            absorbing.explain_groups(
                sums.table, self.frame, *cells, *span, self.table, parts[0], left, parts[1]
            )
            return parts

        def merge(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
            return _add(a[0], b[0]), _add(a[1], b[1])

        fitted, explained = fold(of_span, equations.spans, merge, len(equations.spans))
        if equations.rest:
            absorbing.explain_rest(sums.table, self.frame, self.table, fitted, left, explained)
        return _less(self.moments.symmetric(), explained[:, :, :size])

    def refine(self, goals: Floats) -> tuple[Floats, Floats, Floats]:
        """Solve for what A leaves. Gives the sums within, their squared errors, and A's moves."""
        within = self.within(left := aligned_zeros(*self.table.shape))
        weights, size = self.equations.sums.table[0, :, :1], self.moments.size
        moves = np.divide(left, weights, out=aligned_zeros(*left.shape), where=weights > 0)
        reachable = _GAIN_A_ROUND * np.einsum("ij,ij->j", left, moves)
        errors = self.equations.solve(moves, np.maximum(goals, reachable))
        self.table[:] += moves
        gain = moves[:, :size].T @ left[:, :size]
        return _less(within, np.array([gain, 0 * gain])), errors, moves

    def settle(self, goals: Floats) -> tuple[Floats, Floats]:
        """Refine until A stands still, as squared errors hardly show an error across a light link.

        Column 0 shows what the solver cannot see at all: its values must cancel in every cell.
        """
        moments, cells = self.moments, RowEffects(self.equations.sums.codes)
        reach = np.abs(moments.ranges - moments.shift).max(axis=0)
        # A constant column has no reach, and its values are only the rounding of its sums.
        limits = (_SETTLED * reach + _ROUNDING * np.abs(moments.shift)) * moments.scale
        for _ in range(_MOST_ROUNDS):
            within, errors, moves = self.refine(goals)
            changes = np.abs(moves[:, : moments.size]).max(axis=0)
            changes[0] = np.abs(cells.total(self.table[:, 0])).max()
            if (changes <= limits).all():
                return within, errors
        raise InputError(UNSETTLED)


def _add(total: Floats, table: Floats) -> Floats:
    """In place, in double-double."""
    levels, columns = map(np.arange, table.shape[1:])
    add_table(total, np.ascontiguousarray(table), levels, columns)
    return total


def _less(sums: Floats, part: Floats) -> Floats:
    """Less the symmetric half of a matrix, in place."""
    return _add(_add(sums, part / -2), part.mT / -2)


def _cancels(within: Floats, squares: Floats) -> bool:
    try:
        np.linalg.cholesky(within - np.diag(_REFINE_BELOW * squares))
    except np.linalg.LinAlgError:
        return True
    return False


def _as_moments(sums: Floats, moments: Moments, whole: Moments, squares: Floats) -> Moments:
    """Columns that the effects determine are zero."""
    gross = np.array([np.sqrt(squares), whole.lengths])
    gone = sums[0].diagonal() <= np.square(moments.own_tolerances * gross[1])
    gone[0] = True
    gone[-1] = sums[0, -1, -1] <= MOMENT_ERROR * whole.sums[0, -1, -1]
    sums *= np.tril(np.outer(~gone, ~gone))
    sums[:, 0, 0], frame = moments.sums[:, 0, 0], moments.frame.copy()
    reach = frame[HIGH, 1:-1] - frame[LOW, 1:-1]
    frame[SHIFT], frame[LOW, 1:-1], frame[HIGH, 1:-1] = 0.0, -reach, reach
    return replace(moments, sums=sums, frame=frame, gross=gross)
