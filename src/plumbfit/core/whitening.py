"""Rows as a fit sees them: their residuals, and their columns made orthonormal."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.rows import Block
from plumbfit.core.factor import Line

_VALUES_AT_ONCE = 1 << 17


def slice_length(width: int) -> int:
    """Few enough to stay in the cache, but enough to pay for handling a square of that width."""
    return max(_VALUES_AT_ONCE // (width + 1), 4 * width)


@dataclass(frozen=True)
class Whitening:
    """A row's score is its weight times its residual times its whitened columns.

    Its leverage is its weight times their squared length. Weights and residuals are in the frame's
    units, where no product of them overflows.
    """

    line: Line
    matrix: Floats  # rank × columns
    shift: Floats
    scale: Floats
    weight_scale: float

    @property
    def rank(self) -> int:
        return len(self.matrix)

    def mixed(self, matrix: Floats | float) -> Self:
        """With these combinations of the whitened columns in their place."""
        return replace(self, matrix=np.dot(matrix, self.matrix))

    def slices(self, block: Block) -> Iterator[Block]:
        return block.slices(slice_length(self.rank))

    def residuals(self, block: Block) -> Floats:
        residuals = self.line.residuals(block)
        residuals *= self.scale[-1]
        return residuals

    def weights(self, block: Block) -> Floats:
        if block.weights is None:
            return np.full(block.rows, self.weight_scale)
        return np.multiply(block.weights, self.weight_scale, dtype=float)

    def columns(self, block: Block, by_row: bool = False) -> Floats:
        """rank × rows; with `by_row`, laid out with each row's values together."""
        size, out = block.size, np.empty((self.rank, block.rows), order="F" if by_row else "C")
        return block.combine(self.matrix[:, :size], self.shift[:size], self.scale[:size], out)

    def leverages(self, block: Block) -> Floats:
        return self.weights(block) * self._squared_lengths(block)

    def lengths(self, block: Block) -> Floats:
        """Mixed by a root of the covariance: each prediction's standard error, as the user's."""
        return np.sqrt(self._squared_lengths(block)) / float(self.scale[-1])

    def _squared_lengths(self, block: Block) -> Floats:
        parts = map(self.columns, self.slices(block))
        return np.concatenate([np.einsum("ij,ij->j", part, part) for part in parts])
