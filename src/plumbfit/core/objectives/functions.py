"""A user's own function as an objective."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats, Function, PerPoint
from plumbfit.core.objectives.capabilities import Capability
from plumbfit.errors import InputError


def number_from(function: Function, point: Floats, *example: object) -> float:
    """Call a function that should give one number. Overflow gives infinity."""
    try:
        with np.errstate(all="ignore"):
            result = function(point.copy(), *example)
    except OverflowError:
        return math.inf
    value = np.asarray(result)
    if value.size != 1 or value.dtype.kind not in "fiub":
        raise InputError(f"The function must return one number, but it returned {result!r:.60}.")
    return float(value.item())


def number_or_nan(function: Function, point: Floats, *example: object) -> float:
    """The same at a point that we chose, which may lie outside the function's domain."""
    try:
        return number_from(function, point, *example)
    except InputError:
        raise
    except (ValueError, ZeroDivisionError):
        return math.nan


@dataclass(frozen=True)
class UserFunction:
    """f(θ), or with `examples` the mean of f(θ, example) over them."""

    function: Function
    derivative: Function | None
    start: Floats
    examples: Sequence[object] | None = None

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def capabilities(self) -> Capability:
        own = Capability.SMOOTH | Capability.FUNCTION
        return own if self.examples is None else own | Capability.EXAMPLES

    def sizes(self, point: Floats) -> Floats:
        """A guess at each variable's scale, near a point."""
        sizes = np.maximum(np.abs(point), np.abs(self.start))
        return np.where(sizes > 0, np.maximum(sizes, sizes.max() / 1e3), 1.0)

    def _arguments(self, picks: Sequence[int] | None = None) -> list[tuple[object, ...]]:
        if self.examples is None:
            return [()]
        return [
            (self.examples[i],) for i in (range(len(self.examples)) if picks is None else picks)
        ]

    def value(self, at: ArrayLike) -> PerPoint:
        points = np.asarray(at, float)
        if points.ndim > 1:
            return np.array([self.value(point) for point in points])
        call = number_from if np.array_equal(points, self.start) else number_or_nan
        values = [call(self.function, points, *example) for example in self._arguments()]
        return sum(values) / len(values)

    mse = value

    def gradient(self, at: ArrayLike, picks: Sequence[int] | None = None) -> Floats:
        """The mean gradient, over all examples or those at the positions `picks`."""
        point = np.asarray(at, float)
        gradients = [self._gradient(point, example) for example in self._arguments(picks)]
        mean: Floats = np.mean(gradients, axis=0)
        return mean

    def _gradient(self, point: Floats, example: tuple[object, ...]) -> Floats:
        if self.derivative is None:
            steps = np.diag(6e-6 * self.sizes(point))
            ahead, behind = (
                np.array([number_or_nan(self.function, point + step, *example) for step in side])
                for side in (steps, -steps)
            )
            central: Floats = (ahead - behind) / (2 * steps.diagonal())
            return central
        gradient = np.asarray(self.derivative(point.copy(), *example), float).ravel()
        if gradient.size != point.size:
            raise InputError(
                f"The gradient must have {point.size} values, like the point, not {gradient.size}."
            )
        return gradient
