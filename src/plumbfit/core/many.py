"""The moments and fits of many groups of rows at once."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.core.data.labels import Labels, end_to_end
from plumbfit.core.data.rows import Block, placed
from plumbfit.core.moments import BadValueError, Moments, Pass, tolerances_of
from plumbfit.core.parallel.threads import for_each
from plumbfit.core.weights import are_drowned, are_uneven, may_be_uneven, require_no_underflow
from plumbfit.kernels import many
from plumbfit.kernels.frames import HIGH, LOW
from plumbfit.kernels.lanes import OUT_OF_RANGE as OUT_OF_RANGE
from plumbfit.kernels.lanes import Fits as Fits
from plumbfit.kernels.lanes import new_lanes

DROWNED = -1
"""In place of the rank of a fit whose light rows are lost beside its heavy ones."""

UNLEARNED = -3
"""The same, for a fit with too few distinct values for a term that learns from them."""

FITS_A_TASK = 4096
_ROWS_A_TASK = 1 << 17


@dataclass(frozen=True)
class Wanted:
    """What is asked of each fit."""

    intercept: bool
    errors: bool = False
    r2: bool = False
    predicted: bool = False

    def new_fits(self, counts: Integers, size: int, pivots: bool) -> Fits:
        count = len(counts)
        return Fits(
            counts,
            np.empty(count, np.int16),
            *(np.empty((int(kept), count)) for kept in (self.r2, self.predicted)),
            *(np.empty((size - 1 if kept else 0, count)) for kept in (True, self.errors, pivots)),
        )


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
        sums, tallies = np.zeros((room, 2, size, size)), np.zeros((room, 2))
        return cls(ids, sums, np.tile(frame, (room, 1, 1)), tallies)

    @classmethod
    def of_groups(cls, block: Block) -> Self:
        assert block.groups is not None
        ids, (block, ranges) = block.groups.levels, block.by_group()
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

        most = min(len(ranges) * _ROWS_A_TASK // (block.rows + 1) + 1, FITS_A_TASK)
        for_each(fill, even_spans(len(ranges), most))
        return stack

    @classmethod
    def of_each(cls, ids: Array, each: list[Moments], size: int) -> Self:
        stack = cls.empty(ids, size, len(ids))
        for k, moments in enumerate(each):
            stack.sums[k], stack.frames[k] = moments.sums, moments.frame
            stack.tallies[k] = moments.n, moments.log_weights
            stack.float32 |= moments.float32
        return stack

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def size(self) -> int:
        return int(self.sums.shape[-1])

    @property
    def counts(self) -> Integers:
        return self.tallies[: len(self), 0].astype(np.int64)

    def moments(self, k: int) -> Moments:
        count, log_weights = self.tallies[k].tolist()
        sums, frame = self.sums[k].copy(), self.frames[k].copy()
        return Moments(sums, frame, int(count), log_weights, float32=self.float32)

    def part(self, span: slice) -> many.Stack:
        return self.sums[span], self.frames[span], self.tallies[span]

    def absorb(self, other: "Stack") -> "Stack":
        """The two together, in the memory of both."""
        both, known = Labels.in_order_seen(end_to_end([self.ids, other.ids])), slice(len(self))
        ids, positions = both.levels, both.codes[len(self) :].astype(np.int64)
        total = replace(self, ids=ids)
        if len(ids) > len(self.sums):  # double the room, so that growth costs linear time
            total = Stack.empty(ids, self.size, max(len(ids), 2 * len(self.sums)))
            total.sums[known], total.frames[known], total.tallies[known] = self.part(known)
        total.float32 = self.float32 | other.float32

        def merge(span: slice) -> None:
            work = np.empty(total.frames.shape[1:])
            many.merge_stacks(total.part(slice(None)), other.part(span), positions[span], work)

        for_each(merge, even_spans(len(other), FITS_A_TASK))
        return total

    def solve(self, wanted: Wanted) -> Fits:
        count, size = len(self), self.size
        uneven = bool(may_be_uneven(*self.frames[:count, LOW : HIGH + 1, -1].T).any())
        fits = wanted.new_fits(self.counts, size, uneven)

        def solve(span: slice) -> None:
            sums, frames, tallies = part = self.part(span)
            squares = sums[:, 0].diagonal(axis1=1, axis2=2)  # a view, so it follows their frames
            if uneven:
                require_no_underflow(squares, frames)
            lanes = new_lanes(wanted.intercept, tolerances_of(size, self.float32))
            many.solve_stack(part, lanes, fits, span.start, np.empty(frames.shape[1:]))
            if uneven:
                refuse_drowned(fits, span, squares, frames, tallies[:, 1])

        for_each(solve, even_spans(count, FITS_A_TASK))
        return fits


def refuse_drowned(
    fits: Fits, span: slice, squares: Floats, frames: Floats, log_weights: Floats
) -> None:
    """Mark those of a span's fits that `require_sound_weights` would refuse as drowned."""
    counts = fits.counts[span]
    drowned = are_drowned(squares, fits.pivots[:, span].T, frames, counts)
    fits.ranks[span][drowned & are_uneven(frames, counts, log_weights)] = DROWNED


def even_spans(count: int, most: int) -> list[slice]:
    parts = -(-count // most)
    edges = (count * part // max(parts, 1) for part in range(parts + 1))
    return [slice(*ends) for ends in pairwise(edges)]
