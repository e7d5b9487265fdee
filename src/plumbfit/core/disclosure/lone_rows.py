"""The rows that some combination of the columns singles out, alone or in pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.data.rows import Block
from plumbfit.core.factor import Factorisation

NEARLY_ALL = 0.999
"""A row with this share of a sum of squares shows through it, to 3% of the others' spread."""

_ROUNDING = 1e-7
_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class KnownRows:
    """Rows, and the factorisation of moments that include them."""

    factor: Factorisation
    blocks: list[Block]

    @cached_property
    def _whitener(self) -> Floats:
        return np.column_stack([self.factor.whitener, np.zeros(self.factor.rank)])

    def _whitened(self, block: Block) -> Floats:
        """rank × rows. The product of two rows' columns is their entry of the hat matrix."""
        moments = self.factor.moments
        columns = block.combine(self._whitener, moments.shift, moments.scale)
        weights = 1.0 if block.weights is None else block.weights.astype(float)
        columns *= np.sqrt(weights * moments.weight_scale)
        return columns

    def _slices(self, block: Block) -> Iterator[tuple[Integers, Floats]]:
        """Runs of rows: their positions, and their whitened columns."""
        start = 0
        for part in block.slices(1 + _VALUES_AT_ONCE // self.factor.rank):
            yield np.arange(start, start + part.rows), self._whitened(part)
            start += part.rows

    @cached_property
    def _leverages(self) -> list[Floats]:
        return [
            np.concatenate([np.einsum("ij,ij->j", u, u) for _, u in self._slices(block)])
            for block in self.blocks
        ]

    @cached_property
    def lone(self) -> list[Flags]:
        """For each block, the rows that a combination singles out, alone or with one other."""
        lone = [leverage >= NEARLY_ALL for leverage in self._leverages]
        # A pair's leverages add up to one or more, and their residuals determine each other.
        halves = [(h >= 0.5 - _ROUNDING) & (h < NEARLY_ALL) for h in self._leverages]
        if not any(chosen.any() for chosen in halves):
            return lone
        pairs = zip(self.blocks, halves, strict=True)
        leaders = np.hstack([self._whitened(block.take(chosen)) for block, chosen in pairs])
        rooms, paired = 1 - (leaders**2).sum(axis=0), np.zeros(leaders.shape[1], bool)
        starts = np.cumsum([0, *map(np.count_nonzero, halves)])
        for k, block in enumerate(self.blocks):
            room = np.where(lone[k], np.inf, 1 - self._leverages[k])
            own_rows = np.full(len(rooms), -1)
            own_rows[starts[k] : starts[k + 1]] = np.flatnonzero(halves[k])
            for rows, part in self._slices(block):
                tied = (leaders.T @ part) ** 2 >= (1 - _ROUNDING) * np.outer(rooms, room[rows])
                tied &= own_rows[:, None] != rows
                paired |= tied.any(axis=1)
                lone[k][rows] |= tied.any(axis=0)
        for k, chosen in enumerate(halves):
            lone[k][chosen] |= paired[starts[k] : starts[k + 1]]
        return lone

    def least_share(self, limits: Sequence[Floats]) -> float:
        """Of any combination's sum of squares, in the rows whose leverage is below their limit."""
        gram = np.zeros((self.factor.rank, self.factor.rank))
        for block, leverages, limit in zip(self.blocks, self._leverages, limits, strict=True):
            gram += sum(u @ u.T for _, u in self._slices(block.take(leverages < limit)))
        return float(np.linalg.eigvalsh(gram)[0])

    def column(self) -> int | None:
        """The column that does most to single out a lone row."""
        for block, lone in zip(self.blocks, self.lone, strict=True):
            if lone.any():
                row = self._whitened(block.take(np.flatnonzero(lone)[:1]))[:, 0]
                spreads = np.sqrt(np.maximum(self.factor.spreads[:-1], 0))
                return int(np.argmax(np.abs(row @ self.factor.whitener) * spreads))
        return None


def two_rows(totals: Floats, squares: Floats, ends: Floats) -> Flags:
    """Whether combinations u, with these Σu and Σu², are zero on all rows but one or two.

    One is taken to be at one of the `ends`: u where all its columns are lowest, or highest. What is
    left is then a single row if the square of its sum is its sum of squares.
    """
    with np.errstate(all="ignore"):
        total, square = totals / ends - 1, squares / ends**2 - 1
        single = (np.abs(total**2 - square) <= _ROUNDING) & (square <= 1 + _ROUNDING)
    return np.asarray(single.any(axis=0))
