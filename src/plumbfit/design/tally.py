"""All that one pass learns about a table. Tallies of two sets of rows add."""

import math
import operator
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from plumbfit.arrays import Integers
from plumbfit.core.data.labels import count
from plumbfit.core.data.rows import Block
from plumbfit.core.data.sampling import SAMPLE_ROWS, Sample, sample_size
from plumbfit.core.moments import TERM_LIMIT, BadValueError, Moments
from plumbfit.core.parallel.pile import Pile
from plumbfit.design.design import Design, Encoded, too_many_levels
from plumbfit.design.role_columns import RoleColumns
from plumbfit.errors import warn
from plumbfit.formula.coding import Key
from plumbfit.phrases import count_of
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.kinds import Level, in_level_order, sorted_levels

if TYPE_CHECKING:
    from plumbfit.core.absorbing.sums import EffectSums


@dataclass
class Census:
    """The rows by level, and those left out."""

    counts: Counter[Key] = field(default_factory=Counter)
    orders: dict[str, tuple[Level, ...]] = field(default_factory=dict)  # of categorical columns
    missing: Counter[str] = field(default_factory=Counter)
    dropped: int = 0

    @classmethod
    def of_left_out(cls, encoded: Encoded) -> "Census":
        return cls(missing=Counter(encoded.missing), dropped=encoded.dropped)

    @classmethod
    def of(cls, encoded: Encoded) -> "Census":
        census = cls.of_left_out(encoded)
        if sparse := encoded.block.sparse:
            counts = count(sparse.columns, sparse.width)[0].tolist()
            keys = encoded.keys[len(encoded.keys) - sparse.width :]
            census.counts = +Counter(dict(zip(keys, counts, strict=True)))
        for name, labels in encoded.labels.items():
            if labels.ordered and (order := labels.levels.tolist()) != sorted_levels(order):
                census.orders[name] = tuple(order)
        return census

    def __add__(self, other: "Census") -> "Census":
        orders = {
            name: tuple(dict.fromkeys((*self.orders.get(name, ()), *other.orders.get(name, ()))))
            for name in self.orders | other.orders
        }
        return Census(
            self.counts + other.counts,
            orders,
            self.missing + other.missing,
            self.dropped + other.dropped,
        )

    def levels(self) -> dict[str, list[Level]]:
        """Each category's levels that have rows: in its own order, or else sorted."""
        seen: dict[str, dict[Level, None]] = {}
        for key in self.counts:
            for name, level in key.levels:
                seen.setdefault(name, {})[level] = None
        return {
            name: in_level_order(found, self.orders.get(name, ())) for name, found in seen.items()
        }

    @property
    def by_column(self) -> str:
        return ", ".join(f"{name}: {count:,}" for name, count in self.missing.most_common(20))

    @property
    def dropped_note(self) -> str:
        return f"Dropped {count_of(self.dropped, 'row')} with missing cells ({self.by_column})."

    def report(self) -> None:
        if self.dropped:
            warn(self.dropped_note)


@dataclass
class Tally:
    keys: list[Key]
    moments: Moments
    census: Census
    sample: Sample[Batch] = field(default_factory=Sample)
    effects: "EffectSums | None" = None

    @classmethod
    def of_batch(cls, design: Design, roles: RoleColumns, batch: Batch) -> "Tally":
        # The way back from a logarithm rests on the sample's tail, so that takes the largest.
        least = 0 if design.formula.target.is_plain else SAMPLE_ROWS
        try:
            return cls.of(design.encode(batch, roles, checked=False), least)
        except BadValueError:
            return cls.of(design.encode(batch, roles), least)

    @classmethod
    def of(cls, encoded: Encoded, least_sampled: int) -> "Tally":
        census = Census.of(encoded)
        keys = list(
            dict.fromkeys(key for key in encoded.keys if not key.levels or key in census.counts)
        )
        moments, effects = Moments.of(block := placed(encoded, keys)), None
        if encoded.effects:
            from plumbfit.core.absorbing.sums import EffectSums, LevelSums

            effects = EffectSums((LevelSums.of(block, keys, encoded.effects),))
        return cls(
            keys, moments, census, _sample(encoded.batch, block.lines, least_sampled), effects
        )

    def __add__(self, other: "Tally") -> "Tally":
        keys, census = list(dict.fromkeys(self.keys + other.keys)), self.census + other.census
        if len(census.counts) > 2 * TERM_LIMIT:
            raise too_many_levels({name: len(levels) for name, levels in census.levels().items()})
        moments = self.arranged(keys) + other.arranged(keys)
        effects = self.effects and other.effects and self.effects + other.effects
        return Tally(keys, moments, census, self.sample + other.sample, effects)

    def arranged(self, keys: list[Key]) -> Moments:
        """The moments of these columns. One that no row has is zero."""
        if keys == self.keys:
            return self.moments
        return self.moments.arranged(places_of(self.keys, keys), len(keys))


def _sample(batch: Batch, columns: int, least: int) -> Sample[Batch]:
    """No more rows than can be this batch's share, if the other batches are as complete."""
    share = batch.span / batch.least_rows if batch.rows > 0.9 * batch.span else 1.0
    size = max(sample_size(math.ceil(batch.rows / share), columns), least)
    return Sample.of(batch, math.ceil(share * size))


def piled_tally(design: Design, roles: RoleColumns, batch: Batch) -> Pile[Tally]:
    return Pile([Tally.of_batch(design, roles, batch)], operator.add, _size)


def _size(tally: Tally) -> int:
    return len(tally.keys)


def places_of(stored: list[Key], wanted: list[Key]) -> Integers:
    positions = {key: position for position, key in enumerate(wanted)}
    return np.array([positions.get(key, -1) for key in stored])


def placed(encoded: Encoded, keys: list[Key]) -> Block:
    """The block as the columns `keys`."""
    if encoded.keys == keys:
        return encoded.block
    return replace(encoded.block, size=len(keys), places=places_of(encoded.keys, keys))
