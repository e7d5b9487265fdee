"""A model's absorbed effects: their levels and values, and how to find a row's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from plumbfit.arrays import Array, Flags, Floats, Integers
from plumbfit.core.absorbing.rows import UNCONNECTED_ABOVE, RowEffects, places_of
from plumbfit.core.data.labels import Labels

if TYPE_CHECKING:
    from plumbfit.core.absorbing.absorption import Links
    from plumbfit.sources.columns.kinds import Level


@dataclass(frozen=True, eq=False)
class Effects:
    """Arrays have an entry a level, in the order of `levels`. A crossed level is a tuple.

    A prediction is the line's, plus the `values` of the row's levels. Over the fitted rows,
    those average zero.
    """

    columns: Mapping[str, tuple[str, ...]]  # that each crosses as they are, in the formula's order
    levels: Mapping[str, Array]
    counts: Integers  # zero for a level whose rows were left out as singletons
    links: "Links"
    singletons: int
    values: Floats | None = None  # None: not yet fitted
    marks: Floats | None = None  # see `Absorption`
    gaps: Floats | None = None  # see `RowEffects`
    roots: Mapping[tuple[str, str], Integers] = field(default_factory=dict)  # see `Absorption`
    _indexes: dict[str, "_Index"] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @cached_property
    def places(self) -> dict[str, slice]:
        return places_of(self.levels)

    def numbers_of(self, name: str, levels: Array) -> Integers:
        """Each level's number, or −1 for one that is new."""
        if name not in self._indexes:
            self._indexes[name] = _Index(self.levels[name])
        found = self._indexes[name].find(levels)
        return np.where(found < 0, -1, found + self.places[name].start).astype(np.int32)

    def of_rows(self, labels: Mapping[str, Labels]) -> tuple[RowEffects, Flags | None]:
        """With −1 for a new level, and flags for the rows that have no value, if any lack one."""
        codes = np.empty((len(labels[self.names[0]]), len(self.names)), np.int32)
        lacking = np.zeros(len(codes), bool)
        for effect, name in enumerate(self.levels):
            numbers = self.numbers_of(name, labels[name].levels)
            labels[name].write(numbers, codes, effect)
            if (empty := (numbers < 0) | (self.counts[numbers] == 0)).any():
                lacking |= empty.take(labels[name].codes)
        rows = RowEffects(codes, self.values, self.gaps)
        if self.marks is not None:
            lacking |= np.abs(rows.total(self.marks)) > UNCONNECTED_ABOVE
        return rows, lacking if lacking.any() else None

    def crossed(self, name: str) -> "list[list[Level]]":
        """An effect's levels, as a list for each of its columns."""
        levels = self.levels[name].tolist()
        return list(map(list, zip(*levels, strict=True))) if type(levels[0]) is tuple else [levels]

    def level_with_at_most(self, rows: int) -> str | None:
        """The first that has rows, and no more than these."""
        for name, at in self.places.items():
            if len(small := np.flatnonzero((self.counts[at] > 0) & (self.counts[at] <= rows))):
                return f"{name} = {self.levels[name].item(small[0])!r}"
        return None

    def in_order(self, name: str) -> Integers:
        """The numbers of an effect's levels that have rows, sorted by level."""
        levels = self.levels[name]
        order = np.argsort(levels, kind="stable") + self.places[name].start
        return np.asarray(order[self.counts[order] > 0])

    def normalised(self) -> Floats:
        """With zero for the first level of each part, in all effects but the first."""
        assert self.values is not None
        values, parts = self.values.copy(), self.links.parts
        for position in range(len(self.names) - 1, 0, -1):
            name, earlier = self.names[position], set(self.names[:position])
            pair = max(
                (pair for pair in parts if name in pair and earlier & set(pair)),
                key=parts.__getitem__,
            )
            roots, own = self.roots.get(pair, np.zeros(len(values), int)), self.in_order(name)
            bases = np.zeros(len(values))
            bases[roots[own[::-1]]] = values[own[::-1]]
            for effect in pair:
                at = self.places[effect]
                values[at] += bases[roots[at]] * (-1 if effect == name else 1)
        return values


@dataclass
class _Index:
    levels: Array

    @cached_property
    def _sorted(self) -> tuple[Integers, Array]:
        order = np.argsort(self.levels, kind="stable")
        return order, self.levels[order]

    @cached_property
    def _positions(self) -> dict[object, int]:
        return dict(zip(self.levels.tolist(), range(len(self.levels)), strict=True))

    def find(self, levels: Array) -> Integers:
        if levels.dtype == object or levels.dtype != self.levels.dtype:
            return np.fromiter(
                map(self._positions.get, levels.tolist(), repeat(-1)), int, len(levels)
            )
        order, ascending = self._sorted
        places = np.minimum(np.searchsorted(ascending, levels), len(order) - 1)
        return np.where(ascending[places] == levels, order[places], -1)
