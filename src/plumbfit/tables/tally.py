"""All that one pass learns about a table. Tallies of two sets of rows add."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plumbfit.arrays import Integers
from plumbfit.core.labels import count
from plumbfit.core.moments import TERM_LIMIT, BadValueError, Moments
from plumbfit.core.rows import Block
from plumbfit.errors import InputError
from plumbfit.tables.batch import Batch
from plumbfit.tables.design import Design, Encoded, RoleColumns, too_many_levels
from plumbfit.tables.structure import Key

SAMPLE_ROWS = 2048


@dataclass
class Census:
    """The rows by level, and those left out."""

    counts: Counter[Key] = field(default_factory=Counter)
    orders: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # of categorical columns
    missing: Counter[str] = field(default_factory=Counter)
    dropped: int = 0

    @classmethod
    def of_missing(cls, encoded: Encoded) -> "Census":
        return cls(missing=Counter(encoded.missing), dropped=encoded.dropped)

    @classmethod
    def of(cls, encoded: Encoded) -> "Census":
        census = cls.of_missing(encoded)
        if sparse := encoded.block.sparse:
            counts = count(sparse.columns, sparse.width)[0].tolist()
            keys = encoded.keys[len(encoded.keys) - sparse.width :]
            census.counts = +Counter(dict(zip(keys, counts, strict=True)))
        for name, labels in encoded.labels.items():
            if labels.ordered and (order := labels.levels.tolist()) != _sorted(order):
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

    def levels(self) -> dict[str, list[Any]]:
        """Each category's levels that have rows: in its own order, or else sorted."""
        seen: dict[str, dict[Any, None]] = {}
        for key in self.counts:
            for name, level in key.levels:
                seen.setdefault(name, {})[level] = None
        return {
            name: _ordered(name, found, self.orders.get(name, ())) for name, found in seen.items()
        }


def _sorted(levels: Iterable[Any]) -> list[Any]:
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def _ordered(name: str, found: dict[Any, None], order: tuple[Any, ...]) -> list[Any]:
    if len({isinstance(level, str) for level in found}) > 1 and not order:
        raise InputError(
            f"{name} holds text in some rows and numbers in others. Give it one type throughout."
        )
    levels = list(dict.fromkeys([*(level for level in order if level in found), *_sorted(found)]))
    any_float = any(isinstance(level, float) for level in levels)
    return [float(level) if any_float and type(level) is int else level for level in levels]


@dataclass
class Tally:
    keys: list[Key]
    moments: Moments
    census: Census
    samples: list[Batch] = field(default_factory=list)  # some rows, spread over the table

    @classmethod
    def of_batch(cls, design: Design, roles: RoleColumns, batch: Batch) -> "Tally":
        try:
            return cls.of(design.encode(batch, roles, checked=False))
        except BadValueError:
            return cls.of(design.encode(batch, roles))

    @classmethod
    def of(cls, encoded: Encoded) -> "Tally":
        census, rows = Census.of(encoded), encoded.batch.rows
        keys = list(
            dict.fromkeys(key for key in encoded.keys if not key.levels or key in census.counts)
        )
        sample = encoded.batch.take(np.arange(0, rows, rows // (SAMPLE_ROWS + 1) + 1))
        return cls(
            keys, Moments.of(placed(encoded, keys)), census, [] if sample.remote else [sample]
        )

    def __add__(self, other: "Tally") -> "Tally":
        keys, census = list(dict.fromkeys(self.keys + other.keys)), self.census + other.census
        if len(census.counts) > 2 * TERM_LIMIT:
            raise too_many_levels({name: len(levels) for name, levels in census.levels().items()})
        samples = self.samples + other.samples
        if len(samples) > 64 or sum(sample.rows for sample in samples) > 4 * SAMPLE_ROWS:
            samples = samples[::2]
        return Tally(keys, self.arranged(keys) + other.arranged(keys), census, samples)

    def arranged(self, keys: list[Key]) -> Moments:
        """The moments of these columns. One that no row has is zero."""
        if keys == self.keys:
            return self.moments
        return self.moments.arranged(places_of(self.keys, keys), len(keys))


def places_of(stored: list[Key], wanted: list[Key]) -> Integers:
    positions = {key: position for position, key in enumerate(wanted)}
    return np.array([positions.get(key, -1) for key in stored])


def placed(encoded: Encoded, keys: list[Key]) -> Block:
    """The block as the columns `keys`."""
    if encoded.keys == keys:
        return encoded.block
    return replace(encoded.block, size=len(keys), places=places_of(encoded.keys, keys))
