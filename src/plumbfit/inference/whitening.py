"""Rows as the fit sees them: their residuals, and their columns made orthonormal."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.rows import Block
from plumbfit.inference.fitted import Fit

_VALUES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Whitening:
    """In the frame's units. A row's leverage is its weight times its whitened length squared."""

    residual: Floats  # 1 × columns
    whitener: Floats  # rank × columns
    shift: Floats
    scale: Floats
    weight_scale: float

    @classmethod
    def of(cls, fit: Fit, whitener: Floats | None = None) -> Self:
        moments, line = fit.factor.moments, fit.line
        shift, scale = moments.shift, moments.scale
        residual = np.append(-line.coef * scale[-1] / scale[:-1], 1.0)
        residual[0] = (shift[-1] - line.level - line.level_low) * scale[-1]
        whitener = np.pad(fit.factor.whitener if whitener is None else whitener, ((0, 0), (0, 1)))
        return cls(residual[None], whitener, shift, scale, moments.weight_scale)

    @property
    def rank(self) -> int:
        return len(self.whitener)

    def slices(self, block: Block) -> Iterator[Block]:
        return block.slices(max(_VALUES_AT_ONCE // (self.rank + 1), 4 * self.rank))

    def residuals(self, block: Block) -> Floats:
        residuals: Floats = block.combine(self.residual, self.shift, self.scale)[0]
        return residuals

    def columns(self, block: Block, by_row: bool = False) -> Floats:
        """rank × rows; with `by_row`, laid out with each row's values together."""
        size, out = block.size, np.empty((self.rank, block.rows), order="F" if by_row else "C")
        return block.combine(self.whitener[:, :size], self.shift[:size], self.scale[:size], out)

    def weights(self, block: Block) -> Floats:
        weights = np.ones(block.rows) if block.weights is None else block.weights.astype(float)
        return weights * self.weight_scale

    def apply(self, block: Block, by_row: bool = False) -> tuple[Floats, Floats, Floats]:
        return self.residuals(block), self.columns(block, by_row), self.weights(block)

    def squared_lengths(self, block: Block) -> Floats:
        parts = map(self.columns, self.slices(block))
        return np.concatenate([np.einsum("ij,ij->j", part, part) for part in parts])
