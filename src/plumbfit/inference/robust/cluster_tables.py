"""Tables with rows for each cluster, which add even when their clusters overlap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.labels import Labels
from plumbfit.kernels.cluster_sums import add_by_group

_FEW_PARTS, _LONG_PART = 8, 10_000  # such parts wait, as they may be all that there are


class Cells(NamedTuple):
    """The combinations of some ways' clusters that occur."""

    codes: Integers  # each row's cell
    keys: tuple[Labels, ...]  # for each way, each cell's cluster

    @classmethod
    def of(cls, ways: Sequence[Labels]) -> "Cells":
        cells = ways[0].used()
        if len(ways) == 1:
            keys = Labels(np.arange(len(cells.levels)), cells.levels)
            return cls(cells.codes.astype(np.int64, copy=False), (keys,))
        for way in ways[1:]:
            cells = Labels.of(cells.codes.astype(np.int64) * len(way.levels) + way.codes)
        examples = np.empty(len(cells.levels), np.int64)
        examples[cells.codes] = np.arange(len(cells))
        return cls(cells.codes.astype(np.int64, copy=False), tuple(way[examples] for way in ways))

    @property
    def size(self) -> int:
        return len(self.keys[0])


class Tables(NamedTuple):
    keys: tuple[Labels, ...]  # for each way, each row's cluster
    arrays: list[Floats]


Condense: TypeAlias = Callable[[Cells, list[Floats]], Tables]
"""Gives fewer rows that stand for the same, given each row's cell."""


def summed(cells: Cells, arrays: list[Floats]) -> Tables:
    totals = [np.zeros((cells.size, array.shape[1])) for array in arrays]
    for total, array in zip(totals, arrays, strict=True):
        add_by_group(total, cells.codes, array)
    return Tables(cells.keys, totals)


@dataclass(frozen=True)
class ByCluster:
    parts: tuple[Tables, ...]
    condense: Condense = summed

    def __add__(self, other: Self) -> Self:
        both = replace(self, parts=self.parts + other.parts)
        # Merge only when the tables have doubled, so that many clusters cost linear time.
        sizes = [len(part.keys[0]) for part in both.parts]
        if sum(sizes) < 2 * sizes[0] or (len(sizes) < _FEW_PARTS and min(sizes) > _LONG_PART):
            return both
        return replace(self, parts=(both.merged(),))

    def merged(self) -> Tables:
        """A trailing array that some part lacks is left out."""
        if len(self.parts) == 1:
            return self.parts[0]
        ways = zip(*(part.keys for part in self.parts), strict=True)
        arrays = zip(*(part.arrays for part in self.parts), strict=False)
        cells = Cells.of([Labels.joined(list(way)) for way in ways])
        return self.condense(cells, [np.concatenate(pieces) for pieces in arrays])
