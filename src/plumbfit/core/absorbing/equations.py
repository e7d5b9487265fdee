"""Solve the effects' normal equations G·A = S, for all the columns at once.

The largest effect's block is diagonal, so its levels (the groups) are eliminated exactly.
Conjugate gradients solve for the rest: first as they are, which is enough where levels are well
connected, and then with a factor of each effect's graph.
"""

import operator
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.absorbing.graph import Graph
from plumbfit.core.absorbing.sums import LevelSums
from plumbfit.core.parallel.threads import fold, for_each
from plumbfit.errors import InputError
from plumbfit.kernels import absorbing
from plumbfit.kernels.packing import aligned_zeros
from plumbfit.kernels.tiles import padded

UNSETTLED = (
    "The absorbed effects did not converge, as their levels are too weakly connected or the "
    "weights too uneven. Keep the largest weight within about 1e12 of those that connect levels, "
    "or absorb fewer effects, writing a small one as + C(column)."
)

MOST_STEPS = 10_000
_SLOW = 0.1  # a step that leaves this share of the squared error shows a poorly connected graph
_FEW_LEVELS = 32  # so few that their part of the equations is best held as a dense matrix
_NEAR = 1e6  # times the goal. From here on, a growing error is rounding and not slow progress
_WORK_A_SPAN, _MOST_SPANS = 50_000, 8
_NONE = np.empty((0, 0))


def _dots(a: Floats, b: Floats) -> Floats:
    absorbing.dot_columns(a, b, result := np.empty(a.shape[1]))
    return result


class Equations:
    """Arrays are levels × columns, padded to whole registers."""

    def __init__(self, sums: LevelSums, starts: Integers) -> None:
        self.sums, self.starts = sums, starts
        weights = (sums.totals[:, 1] if sums.totals.shape[1] > 1 else sums.totals).ravel()
        self._cells = sums.codes, weights, starts
        *self._effects, groups = sums.places.values()
        self.rest = groups.start
        self._totals = sums.table[0, : self.rest, :1].copy()
        self._jacobi = np.divide(1, self._totals, out=0 * self._totals, where=self._totals > 0)
        self._factors: list[Callable[[Floats], None]] | None = None  # None: not yet needed
        self._graph: Graph | None = None  # of the rest's largest effect, if the others are few
        work = starts + np.arange(len(starts))
        count = min(work[-1] // (_WORK_A_SPAN + 32 * self.rest) // 2 * 2, _MOST_SPANS) or 1
        edges = np.searchsorted(work, np.linspace(0, work[-1], count + 1))
        self.spans = list(pairwise(edges.tolist()))  # of groups

    def solve(self, means: Floats, goals: Floats, start: Floats | None = None) -> Floats:
        """Turn each level's means into A, in place, and return each column's squared error.

        `start` is a guess for the rest's levels, in column 0.
        """
        if not self.rest:
            return 0 * goals
        values, of_groups = aligned_zeros(self.rest, means.shape[1]), means[self.rest :]
        values[:, 0] = 0.0 if start is None else start
        left = self._swept(values, of_groups)
        np.subtract(means[: self.rest] * self._totals, left, out=left)
        while (errors := self._iterate(values, left, goals)) is None:
            self._factorise()
        means[: self.rest] = values
        for_each(lambda s: absorbing.sweep(self._cells, s, values, of_groups, _NONE, 0), self.spans)
        return errors

    def _iterate(self, values: Floats, left: Floats, goals: Floats) -> Floats | None:
        """None if it is time for the factors."""
        direction, move = aligned_zeros(*values.shape), aligned_zeros(*values.shape)
        jacobi, ones = self._jacobi.repeat(len(goals), axis=1), np.ones(len(goals))
        errors = least = np.full(len(goals), np.inf)
        active = np.ones(len(goals), bool)
        for _ in range(MOST_STEPS):
            np.multiply(left, jacobi, out=move)
            for solve_by_factor in self._factors or ():
                solve_by_factor(move)
            before, errors = errors, _dots(left, move)
            active &= (errors > goals) & ((errors < 10 * least) | (least > _NEAR * goals))
            least = np.minimum(least, errors)
            if not active.any():
                if np.isfinite(errors).all():
                    return np.asarray(np.abs(errors))
                break
            if self._factors is None and (errors > _SLOW * before)[active].any():
                return None
            kept = np.divide(errors, before, out=0 * goals, where=active)
            absorbing.mix_columns(direction, kept, move, ones)
            change = self._times(direction)
            curvatures = _dots(direction, change)
            steps = np.divide(errors, curvatures, out=0 * goals, where=active & (curvatures > 0))
            absorbing.mix_columns(values, ones, direction, steps)
            absorbing.mix_columns(left, ones, change, -steps)
        raise InputError(UNSETTLED)

    def _swept(self, values: Floats, means: Floats = _NONE, lead: int = 0) -> Floats:
        def of_span(span: tuple[int, int]) -> Floats:
            result = aligned_zeros(*values.shape)
            absorbing.sweep(self._cells, span, values, means, result, lead)
            return result

        return fold(of_span, self.spans, operator.iadd, len(self.spans))

    @cached_property
    def _border(self) -> Floats | None:
        """The equations' columns for all but the rest's largest effect. None if they are many."""
        if (few := self._effects[-1].start) > _FEW_LEVELS:
            return None
        units = aligned_zeros(self.rest, padded(few))
        units[:few, :few] = np.eye(few)
        return self._swept(units)[:, :few].copy() if few else units

    def _times(self, values: Floats) -> Floats:
        if (border := self._border) is None:
            return self._swept(values)
        if self._graph:
            self._graph.add_flows(values, result := aligned_zeros(*values.shape))
        else:
            result = self._swept(values, lead=len(self._effects) - 1)
        if few := border.shape[1]:
            result[few:] += border[few:] @ values[:few]
            np.matmul(border.T, values, out=result[:few])
        return result

    def _factorise(self) -> None:
        self._factors = []
        for effect, levels in enumerate(self._effects):
            if levels.stop <= _FEW_LEVELS and levels.stop < self.rest:
                continue
            if graph := Graph.of(self._cells, self.spans, effect, self.rest):
                self._factors.append(graph.solver(levels))
                self._jacobi[levels] = 1.0
            self._graph = None if self._border is None else graph
