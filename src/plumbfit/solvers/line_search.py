"""Descent with no given learning rate, on a function whose curvature and scales are unknown."""

from collections.abc import Iterator

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.objectives.functions import UserFunction
from plumbfit.core.objectives.objective import Objective
from plumbfit.solvers.saddles import way_down

_SUFFICIENT_DECREASE = 1e-4
_NOTICEABLE = 2.0**-48  # a fall in the value, beside the value, that is more than rounding
_SLIGHT_MOVE = 1e-9
_PROBES = 4.0 ** np.arange(-24, 25)


def backtracking(function: UserFunction, point: Floats) -> Iterator[Floats]:
    """Descend, and whenever that ends at a saddle, descend again from below it."""
    lower: Floats | None = point
    while lower is not None:
        for point in _descent(function, lower):
            yield point
        lower = way_down(function, point)


def _descent(objective: Objective, point: Floats) -> Iterator[Floats]:
    """Halve each step until the function falls enough (Armijo's rule).

    The first try is the inverse of the curvature seen along the last move (Barzilai and Borwein).
    A steep direction can hide a shallow one, so where the gradient leads nowhere, each axis is
    probed at every scale. It ends when that finds nothing either.
    """
    value, gradient = objective.value(point), objective.gradient(point)
    rate = _first_rate(point, gradient)
    while True:
        yield point
        found = _along_gradient(objective, point, value, gradient, rate)
        stuck = found is None or _is_slight(point, value, *found)
        if stuck:
            found = _along_axes(objective, *(found or (point, value)))
        if found is None or (stuck and _is_slight(point, value, *found)):
            return
        next_gradient = objective.gradient(found[0])
        move, change = found[0] - point, next_gradient - gradient
        if stuck or not move @ change > 0:
            rate = _first_rate(found[0], next_gradient)
        else:
            rate = min(float(move @ move / (move @ change)), 1e300)
        (point, value), gradient = found, next_gradient


def _is_slight(point: Floats, value: float, other: Floats, lower: float) -> bool:
    unmoved = (np.abs(other - point) <= _SLIGHT_MOVE * np.abs(point)).all()
    return bool(unmoved or value - lower <= _NOTICEABLE * abs(value))


def _first_rate(point: Floats, gradient: Floats) -> float:
    return float((np.abs(point).max() or 1.0) / (np.abs(gradient).max() or 1.0))


def _along_gradient(
    objective: Objective, point: Floats, value: float, gradient: Floats, rate: float
) -> tuple[Floats, float] | None:
    while 0 < rate < np.inf and np.isfinite(gradient).all():
        trial = point - rate * gradient
        if np.array_equal(trial, point):
            break
        lower = objective.value(trial)
        if lower < value - _SUFFICIENT_DECREASE * (rate * gradient) @ gradient:
            return trial, lower
        rate /= 2
    return None


def _along_axes(objective: Objective, point: Floats, value: float) -> tuple[Floats, float] | None:
    """Go downhill along each axis in turn, in growing steps, without crossing a hill."""
    start = value
    for axis in range(len(point)):
        steps = np.union1d(abs(point[axis]) * _PROBES, _PROBES)
        for sign in (1, -1):
            origin = point
            for step in sign * steps:
                trial = origin + step * np.eye(1, len(point), axis)[0]
                lower = objective.value(trial)
                if not lower <= value + 1e-6 * abs(value):
                    break
                if lower < value - _NOTICEABLE * abs(value):
                    point, value = trial, lower
    return (point, value) if value < start else None
