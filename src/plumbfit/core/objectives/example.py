"""The loss of one row, which is what a step of SGD descends."""

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.rows import RowSource
from plumbfit.core.objectives.quadratic import Quadratic
from plumbfit.errors import InputError


class ExampleLoss(Quadratic):
    """Jᵢ(θ) = weight·(y − θᵀx)² + Σ ridge·θ². It takes the residual first, so nothing cancels."""

    variable, function = "θ", "Jᵢ"

    def __init__(self, x: Floats, y: float, weight: float, ridge: Floats) -> None:
        self.x, self.y, self.weight, self.size, self._ridge = x, y, weight, len(x), ridge

    def _evaluate(self, points: Floats, homogeneous: bool = False) -> tuple[Floats, Floats]:
        errors, pulls = points @ self.x - (0.0 if homogeneous else self.y), points * self._ridge
        values = self.weight * errors**2 + (pulls * points).sum(axis=1)
        return values, 2 * (self.weight * np.outer(errors, self.x) + pulls)


def row_at(rows: RowSource, position: int) -> tuple[Floats, float]:
    """The columns and the weight of one row, from 0 among those with a weight."""
    before = 0
    for block in rows.blocks():
        counted = block.counted()
        if position < before + counted.rows:
            one = counted.take(np.array([position - before]))
            return one.matrix()[:, 0], 1.0 if one.weights is None else float(one.weights[0])
        before += counted.rows
    raise InputError(f"There is no row {position}: the {before:,} rows count from 0.")
