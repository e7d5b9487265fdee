"""All that absorbing needs to know of the rows. See `kernels.levels` for the layout."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.core.absorbing.rows import places_of
from plumbfit.core.data.labels import Labels, count, inverse
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import Moments
from plumbfit.core.parallel.threads import for_each
from plumbfit.errors import InputError
from plumbfit.kernels import levels as kernels
from plumbfit.kernels.packing import BLOCK, aligned_zeros, describe, new_panel, uniform
from plumbfit.kernels.tiles import padded

MOST_SUMS = 1 << 29
"""Levels times columns, at 16 bytes each."""

_SLOTS = 1 << 14  # in which a batch looks for repeated cells; they stay in the cache
_GLANCE = 1 << 13  # rows, which show whether it is worth looking
_LOOSE_BYTES, _LOOSE_PARTS = 1 << 28, 256  # up to which parts wait to be merged
_NO_ENTRIES = uniform(None, np.int64), uniform(None, np.int32), uniform(None, float), 0


def new_table(levels: int, columns: int) -> Floats:
    if levels * columns > MOST_SUMS:
        raise InputError(
            f"{levels:,} absorbed levels times {columns:,} columns is past the limit of "
            f"{MOST_SUMS:,} sums. Absorb large categories too, by moving them after the |."
        )
    return aligned_zeros(2 * levels, padded(columns)).reshape(2, levels, padded(columns))


@dataclass(frozen=True)
class LevelSums:
    """Of some rows. With a single effect there are no cells."""

    levels: Mapping[str, Array]  # of each effect, in the order in which they are numbered
    columns: Sequence[Hashable]  # those with the same name add up
    table: Floats
    counts: Integers  # each level's rows
    codes: Integers
    totals: Floats

    @classmethod
    def of(cls, block: Block, columns: Sequence[Hashable], effects: Mapping[str, Labels]) -> Self:
        """`columns` names the block's own. Its values must be finite."""
        block, rows = block.with_low_parts(), block.rows
        names = [columns[place] if place >= 0 else None for place in block.stored_places()]
        used = [e.used() if len(e.levels) > rows // 2 else e for e in effects.values()]
        codes, size = np.empty((rows, len(used)), np.int32), 0
        for k, labels in enumerate(used):
            labels.write(np.arange(size, size + len(labels.levels)), codes, k)
            size += len(labels.levels)
        table, panel = new_table(size, len(names)), new_panel(padded(block.lines))
        panel[0], weights = 1.0, uniform(block.weights, float)
        entries = block.sparse.entries(rows) if block.sparse else _NO_ENTRIES
        work = panel, aligned_zeros(BLOCK, table.shape[2]), np.empty(block.lines - 1, np.int64)
        sources = describe(block.dense)
        kernels.add_by_level(sources, entries, weights, codes, table, *work)
        counts = count(codes.ravel(), size)[0] if len(weights) else table[0, :, 0].astype(np.int64)
        cells: Integers = codes if used[1:] else codes[:0].copy()
        totals = np.ones((len(cells), 3 if len(weights) else 0))
        if len(weights):
            totals[:, 1], totals[:, 2] = weights[: len(cells)], 0.0
        glance = _joined(cells[:_GLANCE].copy(), totals[:_GLANCE].copy(), _SLOTS)[0]
        if len(glance) < 0.9 * _GLANCE:
            cells, totals = _joined(cells, totals, _SLOTS)
        levels = {name: labels.levels for name, labels in zip(effects, used, strict=True)}
        return cls(levels, names, table, counts, cells, totals)

    @cached_property
    def places(self) -> dict[str, slice]:
        return places_of(self.levels)

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + self.codes.nbytes + self.totals.nbytes

    def by_group(self) -> tuple[Self, Integers]:
        """With the cells sorted by the last effect, and where each of its levels' cells start."""
        *_, last = self.places.values()
        starts = np.zeros(last.stop - last.start + 1, np.int64)
        if kernels.find_group_starts(self.codes, last.start, starts):
            return self, starts
        destinations, ranges = Labels(self.codes[:, -1] - last.start, self.counts[last]).runs()
        assert destinations is not None
        order, starts = inverse(destinations), np.append(ranges[:, 0], len(self.codes))
        codes, totals = self.codes.take(order, axis=0), self.totals.take(order, axis=0)
        return replace(self, codes=codes, totals=totals), starts

    def without_singletons(self, weighted: bool) -> tuple[Self, Moments | None]:
        """Without the rows that are alone in a level, and their moments. It uses up these sums.

        Their levels stay, with no rows.
        """
        if self.counts.min() > 1:
            return self, None
        size, levels = len(self.columns), len(self.counts)
        work, rows = np.zeros((2, levels), np.int64), np.empty((2, levels, size))
        taken, left = kernels.peel(self.table, self.counts, self.codes, self.totals, work, rows)
        self.table[:, np.flatnonzero(self.counts == 0)] = 0.0
        high, low = rows[:, :taken]
        places = np.concatenate([np.arange(size), np.arange(1, size)])
        block = Block(taken, size, (high[:, 1:], low[:, 1:]), None, None, places)
        block.weights = high[:, 0] if weighted else None
        return replace(self, codes=self.codes[:left], totals=self.totals[:left]), Moments.of(block)


def _joined(codes: Integers, totals: Floats, slots: int) -> tuple[Integers, Floats]:
    totals = totals if totals.shape[1] else np.ones((len(totals), 1))
    left = kernels.join_repeats(codes, totals, np.zeros(slots, np.int64))
    if 2 * left > len(codes):
        return codes[:left], totals[:left]
    return codes[:left].copy(), totals[:left].copy()


@dataclass(frozen=True)
class EffectSums:
    """Those of several sets of rows, which are merged only once they have grown severalfold."""

    parts: tuple[LevelSums, ...]

    def __add__(self, other: Self) -> "EffectSums":
        both = EffectSums(self.parts + other.parts)
        sizes = [part.nbytes for part in both.parts]
        if sum(sizes) < max(4 * sizes[0], _LOOSE_BYTES) and len(sizes) < _LOOSE_PARTS:
            return both
        names = (name for part in both.parts for name in part.columns if name is not None)
        whole = both.merged(list(dict.fromkeys(names)))
        # Cells repeat across parts only where the largest effect's levels do.
        *_, largest = whole.levels
        if sum(len(part.levels[largest]) for part in both.parts) > 1.1 * len(whole.levels[largest]):
            codes, totals = _joined(whole.codes, whole.totals, 1 << len(whole.codes).bit_length())
            whole = replace(whole, codes=codes, totals=totals)
        return EffectSums((whole,))

    def renamed(self, names: Mapping[Hashable, Hashable]) -> "EffectSums":
        parts = (replace(part, columns=list(map(names.get, part.columns))) for part in self.parts)
        return EffectSums(tuple(parts))

    def merged(self, columns: Sequence[Hashable]) -> LevelSums:
        """A fresh copy, with these columns, and the effects in order of size."""
        parts = [part for part in self.parts if part.counts.any()] or self.parts[:1]
        found = {name: _united(parts, name) for name in parts[0].levels}
        levels = {n: found[n].levels for n in sorted(found, key=lambda n: len(found[n].levels))}
        size = sum(map(len, levels.values()))
        numbers = [np.full(len(part.counts), -1) for part in parts]  # of each part's levels
        for name, at in places_of(levels).items():
            united = found[name].codes + at.start
            for part, own in zip(parts, numbers, strict=True):
                used = np.flatnonzero(part.counts[part.places[name]]) + part.places[name].start
                own[used], united = np.split(united, [len(used)])
        edges = np.cumsum([0, *(len(part.codes) for part in parts)]).tolist()
        table, counts = new_table(size, len(columns)), np.zeros(size + 1, np.int64)
        codes = np.empty((edges[-1], len(levels)), np.int32)
        totals = np.empty((edges[-1], max(part.totals.shape[1] for part in parts)))
        positions = {name: position for position, name in enumerate(columns)}

        def add_tables() -> None:
            for part, own in zip(parts, numbers, strict=True):
                names = () if list(part.columns) == list(columns) else part.columns
                places = np.array([positions.get(name, -1) for name in names], np.int64)
                kernels.add_table(table, part.table, own, places)
                counts[own] += part.counts

        def copy_cells() -> None:
            for part, own, cells in zip(parts, numbers, pairwise(edges), strict=True):
                order = np.array([list(part.levels).index(name) for name in levels])
                kernels.renumber(part.codes, order, own, codes[slice(*cells)])
                totals[slice(*cells)] = part.totals if part.totals.shape[1] else 1.0
                totals[slice(*cells), max(part.totals.shape[1], 2) :] = 0.0

        for_each(lambda job: job(), [add_tables, copy_cells] if edges[-1] else [add_tables])
        return LevelSums(levels, columns, table, counts[:-1], codes, totals)


def _united(parts: Sequence[LevelSums], name: str) -> Labels:
    """Each part's levels that have rows, end to end."""
    used = [part.levels[name][part.counts[part.places[name]] > 0] for part in parts]
    return Labels.united(used) if used[1:] else Labels(np.arange(len(used[0])), used[0])
