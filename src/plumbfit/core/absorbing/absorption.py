"""The moments within the effects, and what the effects take up of each column."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from plumbfit.arrays import Array, Flags, Floats, Integers
from plumbfit.core.absorbing.equations import Equations
from plumbfit.core.absorbing.rows import UNCONNECTED_ABOVE
from plumbfit.core.absorbing.sums import LevelSums, new_table
from plumbfit.core.absorbing.within import solve_within
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import Moments
from plumbfit.core.parallel.blas import serial_blas_for
from plumbfit.errors import InputError
from plumbfit.kernels import levels as kernels
from plumbfit.kernels.packing import BLOCK, aligned_zeros, describe, new_panel
from plumbfit.kernels.simd import LANES
from plumbfit.kernels.tiles import padded

_MARKS_GOAL = 1e-29  # of their squared error, for each row
_LEAST_LEFT = 1e-22  # of a column's sum of squares, without the singletons
_LEVELS_A_TERM = 20  # as BLAS's wish for threads goes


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
        whole, counts = moments, sums.counts.copy()
        sums, singletons = sums.without_singletons(moments.largest_weight > 0)
        moments = moments - singletons if singletons else moments
        if not moments.n:
            raise InputError(
                "There are no rows to fit, as each is alone in a level of the absorbed effects, or "
                "becomes so once the others are left out. Absorb fewer effects, or coarser ones."
            )
        if singletons:
            _refuse_drowning(sums.table[0], sums.counts == counts, moments, whole)
        if (unit := moments.weight_scale) != 1:
            sums.table[:] *= unit
            sums.totals[:, 1:] *= unit
        sums, starts = sums.by_group()
        with serial_blas_for(len(sums.counts) // _LEVELS_A_TERM):
            values, within = solve_within(Equations(sums, starts), moments, whole)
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


def _refuse_drowning(table: Floats, untouched: Flags, moments: Moments, whole: Moments) -> None:
    """Singletons are subtracted, which can leave only rounding of a column.

    That is right for one that is constant in the other rows, as the levels that lost no row show.
    """
    for j in np.flatnonzero(moments.sums[0].diagonal() < _LEAST_LEFT * whole.sums[0].diagonal()):
        means = table[untouched, j] / table[untouched, 0]
        if not np.allclose(means, moments.shift[j], rtol=1e-12, atol=0):
            raise InputError(
                "A row that is alone in a level has a value or a weight so large that the other "
                "rows are lost in rounding beside it. Leave it out: it has no bearing on the fit."
            )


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
