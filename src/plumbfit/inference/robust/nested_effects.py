"""Clustered errors beside absorbed effects. An effect that lies within the clusters costs nothing.

Its residuals sum to zero in each cluster whatever its number of levels, so counting those would
inflate the errors: by 41% with two periods.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from plumbfit.arrays import Integers
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.rows import RowSource
from plumbfit.design.effects import Effects
from plumbfit.errors import InputError
from plumbfit.inference.covariance import Cluster, Covariance
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.robust.cluster_tables import ByCluster, Cells, Tables
from plumbfit.inference.robust.scores import Meat, Sweep

_GLANCE = 2048  # rows, which nearly always show a level in two clusters if there is one

Pair = tuple[int, int]
"""An effect and a way of clustering, by their positions."""


def nested_by_name(effects: Effects, cov: Cluster) -> frozenset[Pair]:
    """Where the cluster's own column is the effect, or a part of it."""
    pairs = product(enumerate(effects.levels), enumerate(cov.ways))
    return frozenset(
        (effect, way)
        for (effect, name), (way, ids) in pairs
        if isinstance(ids, str) and ids in effects.columns[name]
    )


@dataclass(frozen=True)
class NestedMeat:
    meat: Meat
    jackknife: bool
    ways: int
    known: Collection[Pair]
    possible: dict[Pair, ByCluster]  # with the combinations of level and cluster that occur

    @classmethod
    def of(
        cls, start: Callable[[Sweep], Meat], jackknife: bool, known: Collection[Pair], sweep: Sweep
    ) -> Self:
        block, possible = sweep.block, {}
        assert block.effects is not None
        for effect, way in product(range(block.effects.codes.shape[1]), range(len(block.clusters))):
            levels, clusters = block.effects.codes[:, effect], block.clusters[way]
            glance = slice(_GLANCE)
            in_doubt = (effect, way) not in known and _cells(levels[glance], clusters[glance])
            if in_doubt and (cells := _cells(levels, clusters)):
                possible[effect, way] = ByCluster((cells,))
        return cls(start(sweep), jackknife, len(block.clusters), known, possible)

    def __add__(self, other: Self) -> Self:
        both = self.possible.keys() & other.possible.keys()
        possible = {pair: self.possible[pair] + other.possible[pair] for pair in both}
        return replace(self, meat=self.meat + other.meat, possible=possible)

    def finish(self, estimate: Estimate, rows: RowSource) -> Covariance:
        assert estimate.effects is not None
        names, pairs = list(estimate.effects.levels), set(self.known)
        pairs |= {pair for pair, cells in self.possible.items() if _is_nested(cells.merged())}
        if self.jackknife:
            for effect, name in enumerate(names):
                if not pairs.issuperset((effect, way) for way in range(self.ways)):
                    raise InputError(
                        "The jackknife leaves out whole clusters, so each absorbed effect must "
                        f"lie within them, and {name} does not. Write it as a term, with C(), or "
                        "leave out jackknife."
                    )
        absorbed = estimate.effects.links.rank(without={names[effect] for effect, _ in pairs})
        return self.meat.finish(replace(estimate, absorbed=absorbed), rows)


def _cells(levels: Integers, clusters: Labels) -> Tables | None:
    """None if a level lies in two clusters."""
    own = Labels.of(levels)
    owners = np.empty(len(own.levels), clusters.codes.dtype)
    owners[own.codes] = clusters.codes
    if not np.array_equal(owners[own.codes], clusters.codes):
        return None
    keys = Labels(np.arange(len(owners)), own.levels.astype(np.int64))
    return Tables((keys, Labels(owners, clusters.levels)), [])


def _is_nested(cells: Tables) -> bool:
    return Cells.of(cells.keys[:1]).size == len(cells.keys[0])
