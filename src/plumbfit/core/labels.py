"""A column of categories, held as integer codes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from plumbfit.arrays import Array, Integers


@dataclass(slots=True)
class Labels:
    """Row i has the level levels[codes[i]], or none where the code is −1."""

    codes: Integers
    levels: Array
    ordered: bool = False  # whether `levels` is in an order that the user chose

    @classmethod
    def of(cls, values: Any) -> Self:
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

    def used(self) -> Self:
        """Without the levels that no row has."""
        present = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if present.all():
            return self
        return replace(
            self,
            codes=np.append(np.cumsum(present) - 1, -1)[self.codes],
            levels=self.levels[present],
        )

    def runs(self) -> tuple[Integers | None, Integers]:
        """The rows sorted by code (None if they are), and each level's (start, stop) among them."""
        counts = np.bincount(self.codes, minlength=len(self.levels))
        ranges = np.column_stack([np.cumsum(counts) - counts, np.cumsum(counts)])
        if (self.codes[1:] >= self.codes[:-1]).all():
            return None, ranges
        narrow = self.codes.astype(
            np.min_scalar_type(len(self.levels))
        )  # which NumPy sorts by radix
        return np.argsort(narrow, kind="stable"), ranges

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
