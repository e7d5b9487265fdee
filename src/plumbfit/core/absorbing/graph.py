"""One effect's levels, joined by the groups that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.labels import inverse
from plumbfit.core.parallel.threads import fold, for_each
from plumbfit.kernels import graphs
from plumbfit.kernels.absorbing import Cells

_MOST_PAIRS_A_CELL, _FEW_PAIRS = 50, 1 << 25  # beyond both, the graph is too dense to list
_PAIRS_AT_ONCE = 1 << 21

Span = tuple[int, int]


@dataclass(frozen=True)
class Graph:
    """Its Laplacian is the effect's block of the equations, once the groups are eliminated."""

    ends: Integers  # edges × 2
    weights: Floats

    @classmethod
    def of(cls, cells: Cells, spans: list[Span], effect: int, size: int) -> Self | None:
        """The spans cover the groups. No level's number reaches `size`."""
        room, tasks = len(cells[0]), list(range(len(spans)))
        members = np.empty(room, np.int32), np.empty(room), np.empty(room, np.int32)
        counts, found = np.zeros((len(spans), size), np.int64), np.empty((len(spans), 3), np.int64)

        def list_levels(k: int) -> None:
            places = np.full(size, -1)
            found[k] = graphs.list_levels(cells, spans[k], effect, places, counts[k], members)

        for_each(list_levels, tasks)
        if (pairs := int(found[:, 1].sum())) > max(_MOST_PAIRS_A_CELL * room, _FEW_PAIRS):
            return None
        longest = found[:, 2].max()
        starts = np.append(0, np.cumsum(counts.sum(axis=0)))
        places, by_level = starts[:-1] + counts.cumsum(axis=0) - counts, np.empty(starts[-1], int)

        def list_by_level(k: int) -> None:
            graphs.list_by_level(members, cells[2][spans[k][0]], found[k, 0], places[k], by_level)

        for_each(list_by_level, tasks)

        def edges_from(levels: Span) -> list[tuple[Integers, Floats]]:
            most = min((starts[levels[1]] - starts[levels[0]]) * longest, pairs)
            most = min(most, (levels[1] - levels[0]) * size)
            ends, weights = np.empty((most, 2), np.int32), np.empty(most)
            work = np.zeros(size), np.empty(size, np.int32)
            count = graphs.list_edges(members, starts, by_level, levels, *work, ends, weights)
            return [(ends[:count].copy(), weights[:count].copy())]

        shares = np.linspace(0, starts[-1], pairs // _PAIRS_AT_ONCE * 2 + 3)
        runs = list(pairwise(np.searchsorted(starts, shares).tolist()))
        ends, weights = zip(*fold(edges_from, runs, list.__iadd__, len(runs)), strict=True)
        return cls(np.concatenate(ends), np.concatenate(weights))

    def add_flows(self, values: Floats, result: Floats) -> None:
        graphs.add_flows(self.ends, self.weights, values, result)

    def solver(self, levels: slice) -> Callable[[Floats], None]:
        """It solves in place, on these levels' rows, by an approximate Cholesky factor.

        That is good for any shape of graph. The levels with the fewest edges are eliminated first.
        """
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
        factor = starts, order.take(neighbours[: starts[-1]]), shares
        return partial(graphs.substitute, factor, inverses, order)
