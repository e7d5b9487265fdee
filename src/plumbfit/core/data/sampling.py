"""A bounded sample of rows, spread evenly over a table that arrives in parts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from plumbfit.arrays import Array, Integers
from plumbfit.core.data.rows import Block

SAMPLE_ROWS = 16_384
"""Enough to hold a 95% interval's coverage within a point, in each fifth of the fitted values."""

WHOLE_UP_TO = 2048
"""A table of no more rows is its own sample."""

_CHEAP_VALUES, _CHEAP_SHARE = 1 << 15, 1536
_RUN = 7  # rows copied together; odd, so that a run sees both of two alternating groups
_GOLDEN = (5**0.5 - 1) / 2


class Takes(Protocol):
    @property
    def rows(self) -> int: ...

    def take(self, rows: Integers, /) -> Self: ...


Rows = TypeVar("Rows", bound=Takes)
Result = TypeVar("Result")


def sample_size(rows: int, width: int) -> int:
    """As many rows as can be copied without a fit noticing. Its cost grows as rows × width²."""
    cheap = max(WHOLE_UP_TO, _CHEAP_VALUES // width, rows * width // _CHEAP_SHARE)
    return min(rows, cheap, SAMPLE_ROWS)


def spread_over(rows: int, count: int, phase: int = 0) -> Integers:
    """A position in each of `count` equal runs. It varies, so as not to beat with any period."""
    if count == rows:
        return np.arange(rows)
    edges = np.arange(count + 1) * rows // max(count, 1)
    offsets = np.arange(phase, phase + count) * _GOLDEN
    positions: Integers = edges[:-1] + ((offsets - np.floor(offsets)) * np.diff(edges)).astype(int)
    return positions


@dataclass(frozen=True)
class Sample(Generic[Rows]):
    """Parts of a table, each with the number of rows that it stands for. Samples add."""

    parts: tuple[tuple[Rows, int], ...] = ()

    @classmethod
    def of(cls, rows: Rows, most: int = SAMPLE_ROWS) -> Self:
        """It holds a copy. Where every microsecond counts, take `most` from `sample_size`."""
        return cls(((rows.take(spread_over(rows.rows, min(rows.rows, most))), rows.rows),))

    @property
    def rows(self) -> int:
        return sum(part.rows for part, _ in self.parts)

    def __add__(self, other: Self) -> "Sample[Rows]":
        both = Sample(self.parts + other.parts)
        return both.thinned() if both.rows > 2 * SAMPLE_ROWS else both

    def thinned(self) -> "Sample[Rows]":
        """At most `SAMPLE_ROWS`, shared among the parts by the rows that they stand for."""
        seen = np.cumsum([0, *(count for _, count in self.parts)])
        if seen[-1] <= SAMPLE_ROWS:
            return self
        shares = np.diff(seen * SAMPLE_ROWS // seen[-1])
        kept = np.flatnonzero(shares)  # each also stands for the dropped parts before it
        parts = []
        for k, count in zip(kept, np.diff(seen[kept + 1], prepend=0).tolist(), strict=True):
            part = self.parts[k][0]
            positions = spread_over(part.rows, min(part.rows, shares[k]), seen[k] + seen[-1])
            parts.append((part.take(positions), count))
        return Sample(tuple(parts))

    def blocks(self) -> Iterator[Rows]:
        return (part for part, _ in self.thinned().parts)

    def fold(
        self, task: Callable[[Rows], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return reduce(merge, map(task, self.blocks()))


_chosen_runs = lru_cache(8)(spread_over)


def sample_of(block: Block) -> Sample[Block]:
    if not block.sparse:
        return dense_sample(block)
    unlabelled = replace(block, clusters=(), panel=None, times=None, groups=None)
    return Sample.of(unlabelled, sample_size(block.rows, block.lines))


def dense_sample(block: Block) -> Sample[Block]:
    """`Sample.of` a block with no sparse columns, less its labels. Short runs copy faster."""
    rows, runs = block.rows, sample_size(block.rows, block.size) // _RUN
    whole = rows < (_RUN + 1) * runs + _RUN

    def copied(array: Array) -> Array:
        if whole:
            return array.copy("K")
        all_runs = array[: rows // _RUN * _RUN].reshape(rows // _RUN, _RUN, *array.shape[1:])
        at = _chosen_runs(len(all_runs), runs)
        # `take` is the faster, but it would first copy all of any other layout.
        chosen: Array = all_runs.take(at, axis=0) if array.flags.c_contiguous else all_runs[at]
        return chosen.reshape(_RUN * runs, *array.shape[1:])

    dense, weights = tuple(map(copied, block.dense)), block.weights
    part = Block(len(dense[0]), block.size, dense, None if weights is None else copied(weights))
    part.places, part.float32 = block.places, block.float32
    return Sample(((part, rows),))
