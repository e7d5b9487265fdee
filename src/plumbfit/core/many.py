"""The moments and fits of many groups or windows of rows at once."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.core.labels import Labels
from plumbfit.core.moments import BadValueError, Moments, Pass, tolerances_of
from plumbfit.core.rows import Block, placed
from plumbfit.core.threads import for_each
from plumbfit.core.weights import require_no_underflow
from plumbfit.kernels import many, windows
from plumbfit.kernels.frames import HIGH, LOW, SCALE
from plumbfit.kernels.tiles import padded

RANK, R2, FIRST_COEF = range(3)
"""Positions in a result, which ends with the features' coefficients and perhaps their errors."""

_FITS_A_TASK, _ROWS_A_TASK = 4096, 1 << 17
_TAIL_BYTES = 1 << 20
_SAFE_SIZE = 1e70  # beyond it, or below its inverse, a window needs scales of its own


@dataclass
class Stack:
    """Moments for each of `ids`. The arrays may have spare room past them."""

    ids: Array
    sums: Floats
    frames: Floats
    tallies: Floats
    float32: frozenset[int] = frozenset()  # as in `Moments`, for all of them

    @classmethod
    def empty(cls, ids: Array, size: int, room: int) -> Self:
        frame = Moments.empty(size).frame
        frame[LOW:, :-1] = 0.0  # a column that a block lacks is zero there
        return cls(
            ids, np.zeros((room, 2, size, size)), np.tile(frame, (room, 1, 1)), np.zeros((room, 2))
        )

    @classmethod
    def of_ranges(cls, block: Block, ranges: Integers, ids: Array) -> Self:
        block = block.with_low_parts()
        stack, reader = cls.empty(ids, block.size, len(ranges)), Pass(block)
        places = block.stored_places().astype(np.int64)
        stack.float32 = placed(block.float32_columns(), places)
        _, firsts, inverse = np.unique(places, return_index=True, return_inverse=True)
        leaders = np.where(places < 0, np.arange(len(places)), firsts[inverse])

        def fill(span: slice) -> None:
            scratch = reader.empty()
            stored, work = (scratch.sums, scratch.frame, scratch.frame.copy()), reader.work(scratch)
            source = reader.sources, reader.entries, reader.weighted, reader.rough
            if not many.accumulate_ranges(
                *source, ranges[span], places, leaders, stack.part(span), stored, work
            ):
                raise BadValueError

        for_each(
            fill,
            _spans(
                len(ranges), min(len(ranges) * _ROWS_A_TASK // (block.rows + 1) + 1, _FITS_A_TASK)
            ),
        )
        return stack

    @classmethod
    def of_groups(cls, block: Block) -> Self:
        assert block.groups is not None
        return cls.of_ranges(*block.by_group(), block.groups.levels)

    def part(self, span: slice) -> many.Stack:
        return self.sums[span], self.frames[span], self.tallies[span]

    def absorb(self, other: "Stack") -> "Stack":
        """The two together, in the memory of both."""
        both, known = (
            Labels.in_order_seen(np.concatenate([self.ids, other.ids])),
            slice(len(self.ids)),
        )
        total = replace(self, ids=both.levels)
        if len(both.levels) > len(self.sums):  # double the room, so that growth costs linear time
            total = Stack.empty(
                both.levels, self.sums.shape[-1], max(len(both.levels), 2 * len(self.sums))
            )
            total.sums[known], total.frames[known], total.tallies[known] = self.part(known)
        total.float32 = self.float32 | other.float32
        positions = both.codes[len(self.ids) :].astype(np.int64)

        def merge(span: slice) -> None:
            many.merge_stacks(
                total.part(slice(None)),
                other.part(span),
                positions[span],
                np.empty(total.frames.shape[1:]),
            )

        for_each(merge, _spans(len(positions), _FITS_A_TASK))
        return total

    def solve(self, intercept: bool, errors: bool) -> Floats:
        size = self.sums.shape[-1]
        results = _results(len(self.ids), size, errors)
        if (self.frames[:, HIGH, -1] > 0).any():
            require_no_underflow(*self.part(slice(len(results)))[:2])
        for_each(
            lambda span: many.solve_stack(
                self.part(span), intercept, results[span], _space(size, self.float32)
            ),
            _spans(len(results), _FITS_A_TASK),
        )
        return results


def solve_windows(
    rows: Floats,
    weights: Floats | None,
    ranges: Integers,
    intercept: bool,
    errors: bool,
    float32: frozenset[int] = frozenset(),
) -> Floats:
    """A result for each (start, stop). `rows` is as `kernels.windows` takes it, with the ones.

    `float32` has the columns that came as float32.
    """
    size, longest = rows.shape[-1], int(np.diff(ranges).max(initial=1))
    results, width = _results(len(ranges), size, errors), padded(size)
    frame = Moments.empty(size).frame
    frame[SCALE, :-1], unsafe = _scales(rows[0])
    scaled = np.empty(0)
    if weights is not None:
        scale, unsafe_weights = _scales(weights[:, None])
        scaled, unsafe = np.where(unsafe_weights, 0.0, weights) * scale, unsafe | unsafe_weights
    stretch = min(longest, max(_TAIL_BYTES // (16 * size * width), math.isqrt(longest) + 1))

    def solve(span: slice) -> None:
        tails, marks, both = (
            np.zeros((count, 2, size, width)) for count in (stretch, longest // stretch + 1, 2)
        )
        data = rows, scaled, frame.copy(), np.zeros((2, 1, width))
        windows.solve_windows(
            data, ranges[span], intercept, results[span], tails, marks, both, _space(size, float32)
        )

    for_each(solve, _spans(len(ranges), 8 * max(_FITS_A_TASK, longest)))
    if unsafe.any():
        again = np.flatnonzero(np.diff(np.append(0, np.cumsum(unsafe))[ranges]))
        places = np.concatenate([[0], *[np.arange(1, size)] * len(rows)])
        block = Block(
            rows.shape[1],
            size,
            tuple(rows[:, :, 1:]),
            weights,
            None,
            places,
            float32=float32,
        )
        for span in _spans(len(again), _FITS_A_TASK):
            results[again[span]] = Stack.of_ranges(block, ranges[again[span]], again[span]).solve(
                intercept, errors
            )
    return results


def _scales(columns: Floats) -> tuple[Floats, Array]:
    """A power of two for each column's usual size, and the rows that lie too far from it."""
    sample = np.abs(columns[:: len(columns) // 1000 + 1])
    usual = [np.median(column[column > 0]) if column.any() else 1.0 for column in sample.T]
    scales = np.ldexp(1.0, -np.clip(np.round(np.log2(usual) / 128), -7, 7).astype(int) * 128)
    unsafe = np.zeros(len(columns), bool)
    with np.errstate(over="ignore", under="ignore"):
        for span in _spans(len(columns), 1 << 14):
            sizes = np.abs(columns[span])
            far = (sizes > _SAFE_SIZE / scales) | ((sizes < 1 / _SAFE_SIZE / scales) & (sizes > 0))
            unsafe[span] = far.any(axis=1) if far.any() else False
    return scales, unsafe


def _spans(count: int, most: int) -> list[slice]:
    parts = -(-count // most)
    return [
        slice(a, b) for a, b in pairwise(count * part // max(parts, 1) for part in range(parts + 1))
    ]


def _results(count: int, size: int, errors: bool) -> Floats:
    return np.full((count, FIRST_COEF + (size - 1) * (1 + errors)), np.nan)


def _space(size: int, float32: frozenset[int]) -> many.Space:
    width = padded(size)
    return (
        tolerances_of(size, float32),
        np.empty((4, size + 1)),
        np.zeros((2, size, width)),
        np.zeros((4, size)),
        np.zeros((2, 1, width)),
        np.empty(size),
    )
