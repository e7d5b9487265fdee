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
