"""When each row happened."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from plumbfit.arrays import Array, Floats, Integers, Picks
from plumbfit.core.data.doubles import split_integers

_MOST_STEPS = 2.0**62


@dataclass(frozen=True, slots=True)
class Times:
    """Each time is high + low, exactly. Times from different batches of one table compare."""

    high: Floats
    low: Floats | None = None
    countable: bool = True  # whether whole values step evenly, as numbers and periods do

    @classmethod
    def of(cls, numbers: Array) -> Self:
        """From one number a row, or from their high and low parts."""
        parts = np.atleast_2d(split_integers(numbers)).astype(np.float64, copy=False)
        return cls(parts[0], parts[1] if len(parts) == 2 else None)

    def __len__(self) -> int:
        return len(self.high)

    def __getitem__(self, rows: Picks) -> Self:
        return replace(self, high=self.high[rows], low=None if self.low is None else self.low[rows])

    def copy(self) -> Self:
        """For times that must outlast the user's own array."""
        return replace(self, high=self.high.copy())

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """End to end."""
        if len(parts) == 1:
            return parts[0]
        high, low = np.concatenate([part.high for part in parts]), None
        if any(part.low is not None for part in parts):
            low = np.concatenate([np.zeros(len(p)) if p.low is None else p.low for p in parts])
        return cls(high, low, all(part.countable for part in parts))

    def sortable(self) -> Array:
        """Values that sort, and are equal, as the times do. Complex ones go by real part first."""
        return self.high if self.low is None else self.high + 1j * self.low

    def steps(self) -> Integers:
        """Each row's step from the first time, given all the rows.

        Whole numbers and periods step evenly, so a gap is a gap. Other times step through those
        that occur.
        """
        parts = [self.high] if self.low is None else [self.high, self.low]
        whole = self.countable and all((np.floor(part) == part).all() for part in parts)
        if not (len(self) and whole and np.abs(self.high).max() < _MOST_STEPS):
            return np.unique(self.sortable(), return_inverse=True)[1]
        steps: Integers = np.sum([part.astype(np.int64) for part in parts], axis=0)
        return steps - int(steps.min())
