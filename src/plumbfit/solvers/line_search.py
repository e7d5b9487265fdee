"""Descent with no given learning rate, on a function whose curvature is unknown."""

from collections.abc import Iterator

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.objective import Objective

_SUFFICIENT_DECREASE = 1e-4


def backtracking(objective: Objective, point: Floats) -> Iterator[Floats]:
    """Halve each step until the function falls enough (Armijo's rule). Ends when none does.

    The first try is the inverse of the curvature seen along the last move (Barzilai and Borwein).
    """
    value, gradient = objective.value(point), objective.gradient(point)
    rate = (np.linalg.norm(point) or 1.0) / (np.linalg.norm(gradient) or 1.0)
    while True:
        yield point
        while True:
            trial = point - rate * gradient
            if not rate or not np.isfinite(gradient).all() or np.array_equal(trial, point):
                return
            lower = objective.value(trial)
            if lower < value - _SUFFICIENT_DECREASE * rate * (gradient @ gradient):
                break
            rate /= 2
        next_gradient = objective.gradient(trial)
        move, change = trial - point, next_gradient - gradient
        rate = min(move @ move / (move @ change) if move @ change > 0 else 4 * rate, 1e300)
        point, value, gradient = trial, lower, next_gradient
