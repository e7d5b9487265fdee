"""Each row's levels of the absorbed effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from plumbfit.arrays import Array, Floats, Integers, Picks

UNCONNECTED_ABOVE = 1e-8
"""The sum of a row's levels' marks."""


def places_of(levels: Mapping[str, Array]) -> dict[str, slice]:
    """Where each effect's levels are, when all are numbered together."""
    edges = accumulate(map(len, levels.values()), initial=0)
    return {name: slice(*ends) for name, ends in zip(levels, pairwise(edges), strict=True)}


@dataclass(frozen=True)
class RowEffects:
    """The other arrays have an entry a level. Rows whose effects were taken out have no values."""

    codes: Integers  # rows × effects
    values: Floats | None = None
    gaps: Floats | None = None  # levels × constraints: what a level adds to each relation
    weights: Floats | None = None

    def __getitem__(self, rows: Picks) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype != bool:  # far faster than a subscript
            return replace(self, codes=self.codes.take(rows, axis=0))
        return replace(self, codes=self.codes[rows])

    def total(self, by_level: Floats) -> Floats:
        """For each row, the sum over its levels."""
        return np.asarray(sum(by_level.take(codes, axis=0) for codes in self.codes.T))

    def leverages(self, weights: Array | None) -> Floats | None:
        """The effects' part of each row's leverage. It is known only for a single effect."""
        if self.weights is None or self.codes.shape[1] > 1:
            return None
        return np.asarray((1.0 if weights is None else weights) / self.total(self.weights))
