"""A column of categories, held as integer codes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from plumbfit.arrays import Array, Flags, Integers, Picks
from plumbfit.kernels.ordering import count_codes, look_up, number_keys, sort_by_code, subtract_keys
from plumbfit.kernels.packing import uniform


@dataclass(slots=True)
class Labels:
    """Row i has the level levels[codes[i]], or none where the code is −1."""

    codes: Integers
    levels: Array
    ordered: bool = False  # whether `levels` is in an order that the user chose

    @classmethod
    def of(cls, values: Array) -> Self:
        if values.dtype.kind in "iu" and len(values):  # a short range of integers is its own code
            low, high = int(values.min()), int(values.max())
            if high - low < min(len(values), 2**31 - 1) and high < 2**63:
                codes, seen = np.empty(len(values), np.int32), np.zeros(high - low + 1, bool)
                subtract_keys(uniform(values, np.int64), low, codes, seen)
                return cls(codes, low + np.arange(high - low + 1)).only(seen)
        return cls.in_order_seen(values)

    @classmethod
    def in_order_seen(cls, values: Array) -> Self:
        """None and NaN are missing."""
        if values.dtype.kind not in "biuf":
            listed = values.tolist() if values.dtype.kind in "OUS" else list(values)
            rows, index = np.arange(len(listed)), dict[object, int]()
            firsts = np.fromiter(map(index.setdefault, listed, range(len(rows))), int, len(rows))
            levels = np.fromiter(index, object, len(index))
            labels = cls((np.cumsum(firsts == rows) - 1)[firsts], levels)
            return labels.only((levels == levels) & (levels != None))  # noqa: E711
        if values.dtype.kind != "f":
            return cls(*_numbered(values.astype(np.int64, copy=False), values))
        values = values.astype(np.float64) + 0.0  # −0 and 0 then have the same bits
        labels = cls(*_numbered(values.view(np.int64), values))
        return labels.only(~np.isnan(labels.levels))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Picks) -> Self:
        return replace(self, codes=self.codes[rows])

    def renamed(self, levels: Sequence[object]) -> "Labels":
        """Give each level a new name. Equal names merge, and None means missing."""
        names = Labels.of(objects(levels))
        unchanged = len(names.levels) == len(levels)
        codes = self.codes if unchanged else np.append(names.codes, -1)[self.codes]
        return Labels(codes, names.levels, self.ordered)

    def write(self, numbers: Integers, table: Integers, column: int) -> None:
        """table[i, column] = the number of row i's level, which it must have."""
        look_up(_for_kernels(self.codes), uniform(numbers, np.int32), table, column)

    def counts(self) -> Integers:
        return count(self.codes, len(self.levels))[0]

    def used(self) -> Self:
        """Without the levels that no row has."""
        return self.only(self.counts() > 0)

    def only(self, kept: Flags) -> Self:
        """With some of the levels. The rows of the others are missing."""
        if kept.all():
            return self
        numbers = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
        codes = numbers.astype(np.result_type(self.codes, np.int32)).take(self.codes)
        return replace(self, codes=codes, levels=self.levels[kept])

    def runs(self) -> tuple[Integers | None, Integers]:
        """Each row's place in order of code (None: as it is), and each level's (start, stop)."""
        counts, ascending = count(self.codes, len(self.levels))
        ranges = np.column_stack([np.cumsum(counts) - counts, np.cumsum(counts)])
        if ascending:
            return None, ranges
        if counts.sum() < len(self.codes):
            raise IndexError("A row has no level, and so no place.")
        destinations = np.empty(len(self.codes), np.int64)
        sort_by_code(_for_kernels(self.codes), ranges[:, 0].copy(), destinations)
        return destinations, ranges

    @staticmethod
    def crossed(columns: list["Labels"]) -> "Labels":
        """The combinations that occur, as tuples. A row that lacks any level lacks one here."""
        codes = np.zeros(len(columns[0]), np.int64)
        for column in columns:
            pairs = codes * (len(column.levels) + 1) + column.codes
            codes = Labels.of(pairs).codes.astype(np.int64)
        examples = np.empty(codes.max(initial=-1) + 1, np.int64)
        examples[codes] = np.arange(len(codes))
        known = np.all([column.codes[examples] >= 0 for column in columns], axis=0)
        parts = (column.levels[column.codes[examples[known]]].tolist() for column in columns)
        levels = np.fromiter(zip(*parts, strict=True), object)
        return Labels(np.where(known, np.cumsum(known) - 1, -1)[codes], levels)

    @staticmethod
    def united(parts: Sequence[Array]) -> "Labels":
        """Lists of levels, end to end."""
        levels = end_to_end(parts)
        if levels.dtype == object:  # few repeat, and a dict of them all would be far slower
            hashes = np.fromiter(map(hash, levels), np.int64, len(levels))
            codes, firsts = _numbered(hashes, np.arange(len(levels)))
            repeats = np.flatnonzero(firsts[codes] != np.arange(len(levels)))
            if (levels[repeats] == levels[firsts[codes[repeats]]]).all():
                return Labels(codes, levels[firsts])
        return Labels.of(levels)

    @staticmethod
    def joined(parts: list["Labels"]) -> "Labels":
        """End to end."""
        if len(parts) == 1:
            return parts[0]
        names = Labels.united([part.levels for part in parts])
        starts = np.cumsum([0] + [len(part.levels) for part in parts])
        codes = [
            np.append(names.codes[start:stop], -1)[part.codes]
            for (start, stop), part in zip(pairwise(starts), parts, strict=True)
        ]
        return Labels(np.concatenate(codes), names.levels)


def objects(values: Sequence[object]) -> Array:
    """One entry for each value, even for tuples."""
    return np.fromiter(values, object, len(values))


def end_to_end(parts: Sequence[Array]) -> Array:
    """Lists of levels. NumPy's common type for integers and floats would merge long ids."""
    filled = [part for part in parts if len(part)] or list(parts[:1])
    return np.concatenate(filled, dtype=None if len({p.dtype for p in filled}) == 1 else object)


def _numbered(keys: Integers, values: Array) -> tuple[Integers, Array]:
    slots = np.zeros(2 << len(keys).bit_length(), np.int64)
    firsts, codes = np.empty((2, len(keys)), np.int64)
    distinct = number_keys(uniform(keys, np.int64), slots, firsts, codes)
    return codes, values[firsts[:distinct]]


def count(codes: Integers, levels: int) -> tuple[Integers, bool]:
    """The rows of each level, and whether the codes ascend."""
    counts = np.zeros(levels + 1, np.int64)
    valid, ascending = count_codes(_for_kernels(codes), counts)
    if not valid:
        raise IndexError(f"A code lies outside the {levels} levels.")
    return counts[1:], ascending


def inverse(permutation: Integers) -> Integers:
    result = np.empty_like(permutation)
    result[permutation] = np.arange(len(permutation))
    return result


def _for_kernels(codes: Integers) -> Integers:
    return uniform(codes, np.int64 if codes.itemsize == 8 else np.int32)
