"""One effect's levels, joined by the groups that they share."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.labels import inverse
from plumbfit.core.threads import fold
from plumbfit.kernels import graphs

_MOST_PAIRS_A_CELL, _FEW_PAIRS = 100, 1 << 26  # beyond both, the graph is too dense to list
_PAIRS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Graph:
    """Its Laplacian is the effect's block of the equations, once the groups are eliminated."""

    ends: Integers  # edges × 2
    weights: Floats

    @classmethod
    def of(
        cls, codes: Integers, weights: Floats, starts: Integers, effect: int, size: int
    ) -> Self | None:
        """From cells that are sorted by group. No level's number reaches `size`."""
        by_group = np.empty_like(starts), np.empty(len(codes), np.int32), np.empty(len(codes))
        counts = np.zeros(size, np.int64)
        graphs.list_levels(codes, weights, starts, effect, np.full(size, -1), counts, by_group)
        sizes = np.diff(by_group[0])
        if (pairs := int(sizes @ sizes)) > max(_MOST_PAIRS_A_CELL * len(codes), _FEW_PAIRS):
            return None
        firsts, entries = np.append(0, np.cumsum(counts)), by_group[0][-1]
        by_level = firsts, np.empty(entries, np.int32), np.empty(entries)
        graphs.list_groups(by_group, firsts.copy(), *by_level[1:])
        most = np.minimum(counts * sizes.max(), size)  # of each level's edges

        def edges_from(levels: tuple[int, int]) -> list[tuple[Integers, Floats]]:
            room = min(most[slice(*levels)].sum(), pairs // 2)
            ends, found = np.empty((room, 2), np.int32), np.empty(room)
            work = np.zeros(size), np.empty(size, np.int32)
            count = graphs.list_edges(by_group, by_level, *levels, *work, ends, found)
            return [(ends[:count].copy(), found[:count].copy())]

        shares = np.linspace(0, entries, pairs // _PAIRS_AT_ONCE + 2)
        spans = list(pairwise(np.searchsorted(firsts, shares).tolist()))
        ends, found = zip(*fold(edges_from, spans, list.__iadd__, len(spans)), strict=True)
        return cls(np.concatenate(ends), np.concatenate(found))

    def add_flows(self, values: Floats, result: Floats) -> None:
        graphs.add_flows(self.ends, self.weights, values, result)

    def factor(self, levels: slice) -> "GraphFactor":
        """The levels with the fewest edges are eliminated first."""
        size, edges = levels.stop - levels.start, len(self.weights)
        degrees = np.bincount(self.ends.ravel(), minlength=levels.stop)[levels]
        order = np.argsort(degrees + np.random.default_rng(0).random(size))
        turns = np.pad(inverse(order), (levels.start, 0)).astype(np.int32)
        room, inverses = 4 * edges, np.empty(size)
        while True:
            lists = np.empty(size + 1, np.int64), np.empty(room, np.int32), np.empty(room)
            work = self.weights.copy(), np.full((2, size), -1), np.empty(size)
            if graphs.eliminate(turns.take(self.ends), *work, lists, inverses):
                break
            room *= 4
        order = (order + levels.start).astype(np.int32)
        starts, neighbours, shares = lists
        return GraphFactor((starts, order.take(neighbours[: starts[-1]]), shares), inverses, order)


@dataclass(frozen=True)
class GraphFactor:
    """An approximate Cholesky factor of a Laplacian, good for any shape of graph."""

    lists: tuple[Integers, Integers, Floats]
    inverses: Floats
    order: Integers

    def solve(self, values: Floats) -> None:
        """In place, on its own levels' rows."""
        graphs.substitute(self.lists, self.inverses, self.order, values)
