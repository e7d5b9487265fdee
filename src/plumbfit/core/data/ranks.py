"""The values at given ranks, exactly and in bounded memory.

A pass counts each distinct value. If there are too many it counts neighbours together, in cells,
and the next pass looks only inside the cells that hold the wanted ranks.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from plumbfit.arrays import Floats, Integers

MOST_CELLS = 1 << 20


def _flipped(bits: Integers) -> Integers:
    """Between a float's bits and an integer that sorts as the float does, in either direction."""
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


@dataclass(frozen=True)
class Histogram:
    """Of finite values. Those of two sets of rows add."""

    loose: tuple[Floats, ...]  # values that are yet to be counted
    cells: Integers  # ascending
    counts: Integers
    shift: int = 0  # a cell spans 2^shift neighbouring floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        return cls((values + 0.0,), *np.empty((2, 0), np.int64))  # a copy, in which −0 is 0

    def __len__(self) -> int:
        return int(self.counts.sum()) + sum(map(len, self.loose))

    def __add__(self, other: "Histogram") -> "Histogram":
        total = self._with(other) if len(other.cells) else self
        total = Histogram(self.loose + other.loose, total.cells, total.counts, total.shift)
        return total._counted() if sum(map(len, total.loose)) > MOST_CELLS else total

    def _counted(self) -> "Histogram":
        values, counts = np.unique(np.concatenate([[], *self.loose]), return_counts=True)
        return self._with(Histogram((), _flipped(values.view(np.int64)), counts))

    def _with(self, other: "Histogram") -> "Histogram":
        """The cells of both, made wider until there are few enough."""
        shift = max(self.shift, other.shift)
        cells, counts = other.cells >> shift - other.shift, other.counts
        if not len(self.cells) and len(cells) <= MOST_CELLS:
            return Histogram((), cells, counts, shift)
        cells = np.append(self.cells >> shift - self.shift, cells)
        order = np.argsort(cells, kind="stable")
        cells, counts = cells[order], np.append(self.counts, counts)[order]
        differences = (cells[1:] ^ cells[:-1]).view(np.uint64)
        wider = 0
        if len(cells) > MOST_CELLS:
            wider = int(np.sort(differences)[-MOST_CELLS]).bit_length()
        firsts = np.append(0, 1 + np.flatnonzero(differences >> wider))
        return Histogram((), cells[firsts] >> wider, np.add.reduceat(counts, firsts), shift + wider)

    def around(self, ranks: Integers) -> tuple[Floats, Floats, Integers]:
        """Each rank's least and greatest possible value, and its rank among all those `within`.

        The ranks ascend, and count from 0.
        """
        total = self._counted()
        ends = np.cumsum(total.counts)
        found = np.searchsorted(ends, ranks, side="right")
        distinct, which = np.unique(found, return_inverse=True)
        first = total.cells[found] << total.shift
        lows, highs = (_flipped(v).view(float) for v in (first, first + (1 << total.shift) - 1))
        return lows, highs, ranks - ends[found] + np.cumsum(total.counts[distinct])[which]


def within(values: Floats, lows: Floats, highs: Floats) -> Floats:
    """Those in any of the ascending ranges that `Histogram.around` gave."""
    reach = np.append(-np.inf, highs)[np.searchsorted(lows, values, side="right")]
    return values[values <= reach]
