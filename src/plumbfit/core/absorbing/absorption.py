"""The moments within the effects, and what the effects take up of each column."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Self

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.core.absorbing.equations import Equations
from plumbfit.core.absorbing.rows import UNCONNECTED_ABOVE
from plumbfit.core.absorbing.sums import LevelSums, new_table
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import MOMENT_ERROR, Moments
from plumbfit.core.parallel.blas import serial_blas_for
from plumbfit.core.parallel.threads import fold, for_each
from plumbfit.errors import InputError
from plumbfit.kernels import absorbing
from plumbfit.kernels import levels as kernels
from plumbfit.kernels.frames import HIGH, LOW, SHIFT
from plumbfit.kernels.packing import BLOCK, aligned_zeros, describe, new_panel
from plumbfit.kernels.simd import LANES
from plumbfit.kernels.tiles import padded

# Squared errors of the effects, beside each column's sum of squares.
_GOAL, _MARKS_GOAL, _REFINED_GOAL = 1e-26, 1e-29, 1e-33
_REFINE_BELOW = 1e-5  # the share of a column that the effects and the other columns leave
_LEVELS_A_TERM = 20  # as BLAS's wish for threads goes
_EVEN = 1e-6  # the least weight beside the largest; a lighter link can hide an error
_DOUBT = 100  # how far a squared error may exceed its estimate


@dataclass(frozen=True)
class Links:
    """How the levels with rows are connected, which decides the degrees of freedom."""

    sizes: Mapping[str, int]  # each effect's levels, the smallest effect first
    parts: Mapping[tuple[str, str], int]  # the connected parts of each pair, in that order

    def rank(self, without: Collection[str] = ()) -> int:
        """Of the indicators and the ones. Exact for two effects, and never too small for more."""
        names = [name for name in self.sizes if name not in without]
        shared = (max(self.parts[a, b] for b in names[k + 1 :]) for k, a in enumerate(names[:-1]))
        return max(sum(self.sizes[name] for name in names) - sum(shared), 1)


@dataclass(frozen=True)
class Absorption:
    """Rows that were alone in a level are gone, and such levels have none."""

    levels: Mapping[str, Array]
    places: Mapping[str, slice]
    counts: Integers
    weights: Floats  # of each level, in the moments' units
    values: Floats  # levels × columns: A, for the columns in the frame of `gross`, but the ones
    gross: Moments  # of the rows as they are
    within: Moments
    links: Links
    roots: Mapping[tuple[str, str], Integers]  # each level's part, for a pair that has several
    marks: Floats | None  # their sum is zero for levels that are connected; None: all are
    singletons: int

    @classmethod
    def of(cls, sums: LevelSums, moments: Moments) -> Self:
        """It uses up `sums`, whose columns are those of the moments."""
        if not np.isfinite(np.abs(moments.ranges).max() * moments.total_weight):
            raise InputError("A column's weighted sum could overflow. Change its units.")
        whole = moments
        sums, singletons = sums.without_singletons(moments.largest_weight > 0)
        moments = moments - singletons if singletons else moments
        if not moments.n:
            raise InputError(
                "There are no rows to fit, as each is alone in a level of the absorbed effects, or "
                "becomes so once the others are left out. Absorb fewer effects, or coarser ones."
            )
        if (unit := moments.weight_scale) != 1:
            sums.table[:] *= unit
            sums.totals[:, 1:] *= unit
        sums, starts = sums.by_group()
        with serial_blas_for(len(sums.counts) // _LEVELS_A_TERM):
            values, within = _solved(sums, starts, moments, whole)
            links, roots = _links(sums)
            marks = _marks(values[:, 0], sums, starts, roots)
        known = sums.levels, sums.places, sums.counts, sums.table[0, :, 0].copy()
        return cls(*known, values, moments, within, links, roots, marks, whole.n - moments.n)


def without_effects(block: Block, shift: Floats, scale: Floats, values: Floats) -> Floats:
    """The shifted and scaled columns but the ones, less their levels' values; columns × rows."""
    assert block.effects is not None
    columns, dense = np.empty((block.size - 1, block.rows)), block.dense
    frame, stored = np.array([shift, scale]), block.stored_places()
    if block.sparse or block.has_wide_type or not np.array_equal(stored, np.arange(block.size)):
        dense = (block.combine(np.eye(block.size)[1:], shift, scale, columns).T,)
        frame[0], frame[1] = 0.0, 1.0
    work = new_panel(block.size), new_panel(LANES), aligned_zeros(BLOCK, LANES)
    codes = np.ascontiguousarray(block.effects.codes)
    kernels.take_out(describe(dense), frame, codes, values, columns, work)
    return columns


def _solved(
    sums: LevelSums, starts: Integers, moments: Moments, whole: Moments
) -> tuple[Floats, Moments]:
    equations, size, width = Equations(sums, starts), moments.size, sums.table.shape[2]
    rest, values = equations.rest, aligned_zeros(len(sums.counts), width)
    frame, squares = np.zeros((2, width)), np.zeros(width)
    frame[:, 1:size] = -moments.shift[1:], moments.scale[1:]
    rounded = np.maximum(whole.sums[0].diagonal(), moments.sums[0].diagonal())  # singletons too
    squares[:size] = np.maximum(moments.sums[0].diagonal(), _GOAL * rounded)
    spans = [(start and rest + start, rest + stop) for start, stop in equations.spans]
    for_each(lambda span: absorbing.level_means(sums.table, frame, *span, values), spans)
    errors = equations.solve(values, _GOAL * squares, np.random.default_rng(0).normal(size=rest))
    explain = partial(_explained, sums, starts, equations, frame, values, size)
    within = _less(moments.symmetric(), explain(np.empty((0, width))))
    least, largest = moments.frame[LOW:, -1].tolist()
    unevenness = max(_EVEN * largest / least, 1.0) if largest > 0 else 1.0
    if rest and (unevenness > 1 or _cancels(within[0, 1:, 1:], squares[1:size])):
        explain(left := aligned_zeros(*values.shape))
        left[:, 0], totals = 0.0, sums.table[0, :, :1]
        moves = np.divide(left, totals, out=aligned_zeros(*left.shape), where=totals > 0)
        errors = equations.solve(moves, _REFINED_GOAL * squares)
        values += moves
        gain = moves[:, :size].T @ left[:, :size]
        within = _less(within, np.array([gain, 0 * gain]))
    # As a sum of squares, whose own rounding would be as large.
    doubt = _DOUBT * min(unevenness, 1 / MOMENT_ERROR) ** 0.5 * errors[:size] / MOMENT_ERROR
    return values, _as_moments(within, moments, whole, rounded + doubt)


def _marks(
    free: Floats, sums: LevelSums, starts: Integers, roots: Mapping[tuple[str, str], Integers]
) -> Floats | None:
    """`free` is a random solution of G·A = 0."""
    *smaller, largest = sums.places.values()  # whose values follow from the others'
    if len(smaller) == 1 and roots:
        (parts,) = roots.values()
        return np.append(-parts[smaller[0]], parts[largest]).astype(float)

    def has_parts(marks: Floats) -> bool:
        gaps = (np.ptp(marks[at][sums.counts[at] > 0]) for at in smaller)
        return any(gap > UNCONNECTED_ABOVE / 10 for gap in gaps)

    if len(smaller) < 2 or not has_parts(free):
        return None
    # A light link or a long chain can look like a gap, so solve further, and without the weights.
    table, values = new_table(len(free), 1), aligned_zeros(len(free), padded(1))
    table[0, :, 0] = sums.counts
    plain = replace(sums, table=table, totals=sums.totals[:, :1].copy())
    goals = np.full(padded(1), _MARKS_GOAL * sums.counts[largest].sum())
    Equations(plain, starts).solve(values, goals, free[: largest.start])
    return values[:, 0].copy() if has_parts(values[:, 0]) else None


def _explained(
    sums: LevelSums,
    starts: Integers,
    equations: Equations,
    frame: Floats,
    values: Floats,
    size: int,
    left: Floats,
) -> Floats:
    """Aᵀ(2S − G·A) in double-double, whose error is second order in A's.

    `left` gets S − G·A, unless it is empty.
    """
    rest, width, cells = equations.rest, values.shape[1], (sums.codes, sums.totals, starts)

    def of_span(span: tuple[int, int]) -> tuple[Floats, Floats]:
        fitted, out = new_table(rest, width), new_table(size, width)
        absorbing.explain_groups(sums.table, frame, *cells, *span, values, fitted, left, out)
        return fitted, out

    def merge(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        return _add(a[0], b[0]), _add(a[1], b[1])

    fitted, out = fold(of_span, equations.spans, merge, len(equations.spans))
    if rest:
        absorbing.explain_rest(sums.table, frame, values, fitted, left, out)
    return out[:, :, :size]


def _add(total: Floats, table: Floats) -> Floats:
    """In place, in double-double."""
    columns = np.arange(table.shape[2])
    kernels.add_table(total, np.ascontiguousarray(table), np.arange(table.shape[1]), columns)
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


def _links(sums: LevelSums) -> tuple[Links, dict[tuple[str, str], Integers]]:
    sizes = {name: int(np.count_nonzero(sums.counts[at])) for name, at in sums.places.items()}
    names = list(sizes)
    parts, roots = {}, dict[tuple[str, str], Integers]()
    for first, second in combinations(range(len(names)), 2):
        pair, parents = (names[first], names[second]), np.arange(len(sums.counts))
        parts[pair] = kernels.connect(sums.codes, first, second, sizes[pair[0]], parents)
        if parts[pair] > 1:
            roots[pair] = parents
    return Links(sizes, parts), roots
