"""A column of categories, held as integer codes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from plumbfit.arrays import Array, Integers
from plumbfit.kernels.ordering import count_codes, sort_by_code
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
            if high - low < len(values) // 8 and high < 2**63:
                codes = np.subtract(values, low, dtype=np.int64)
                return cls(codes, np.arange(low, high + 1)).used()
        return cls.in_order_seen(values)

    @classmethod
    def in_order_seen(cls, values: Array) -> Self:
        from pandas import factorize

        codes, levels = factorize(values)
        return cls(codes, np.asarray(levels))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, codes=self.codes[rows])

    def renamed(self, levels: list[Any]) -> "Labels":
        """Give each level a new name. Equal names merge, and None means missing."""
        names = Labels.of(np.array(levels, dtype=object))
        unchanged = len(names.levels) == len(levels)
        codes = self.codes if unchanged else np.append(names.codes, -1)[self.codes]
        return Labels(codes, names.levels, self.ordered)

    def counts(self) -> Integers:
        return count(self.codes, len(self.levels))[0]

    def used(self) -> Self:
        """Without the levels that no row has."""
        present = self.counts() > 0
        if present.all():
            return self
        return replace(
            self,
            codes=np.append(np.cumsum(present) - 1, -1)[self.codes],
            levels=self.levels[present],
        )

    def runs(self) -> tuple[Integers | None, Integers]:
        """Each row's place in order of code (None: as it is), and each level's (start, stop)."""
        counts, ascending = count(self.codes, len(self.levels))
        ranges = np.column_stack([np.cumsum(counts) - counts, np.cumsum(counts)])
        if ascending:
            return None, ranges
        destinations = np.empty(len(self.codes), np.int64)
        sort_by_code(_for_kernels(self.codes), ranges[:, 0].copy(), destinations)
        return destinations, ranges

    @staticmethod
    def crossed(columns: list["Labels"]) -> "Labels":
        """The combinations that occur, as tuples. A row that lacks any level lacks one here."""
        codes = np.zeros(len(columns[0]), np.int64)
        for column in columns:
            codes = Labels.of(codes * (len(column.levels) + 1) + column.codes).codes.astype(
                np.int64
            )
        examples = np.empty(codes.max(initial=-1) + 1, np.int64)
        examples[codes] = np.arange(len(codes))
        known = np.all([column.codes[examples] >= 0 for column in columns], axis=0)
        parts = (column.levels[column.codes[examples[known]]].tolist() for column in columns)
        levels = np.fromiter(zip(*parts, strict=True), object)
        return Labels(np.where(known, np.cumsum(known) - 1, -1)[codes], levels)

    @staticmethod
    def joined(parts: list["Labels"]) -> "Labels":
        """End to end, with no missing rows."""
        if len(parts) == 1:
            return parts[0]
        names = Labels.of(np.concatenate([part.levels for part in parts]))
        starts = np.cumsum([0] + [len(part.levels) for part in parts])
        codes = [
            names.codes[start:][part.codes] for start, part in zip(starts, parts, strict=False)
        ]
        return Labels(np.concatenate(codes), names.levels)


def count(codes: Integers, levels: int) -> tuple[Integers, bool]:
    """The rows of each level, and whether the codes ascend."""
    counts = np.zeros(levels + 1, np.int64)
    ascending = count_codes(_for_kernels(codes), counts)
    return counts[1:], ascending


def inverse(permutation: Integers) -> Integers:
    result = np.empty_like(permutation)
    result[permutation] = np.arange(len(permutation))
    return result


def _for_kernels(codes: Integers) -> Integers:
    return uniform(codes, np.int64 if codes.itemsize == 8 else np.int32)
