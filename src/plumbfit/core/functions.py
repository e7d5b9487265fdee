"""A user's own function as an objective."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.errors import InputError


def number_from(function: Callable[..., Any], point: Floats, *example: Any) -> float:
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


def number_or_nan(function: Callable[..., Any], point: Floats, *example: Any) -> float:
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

    function: Callable[..., Any]
    derivative: Callable[..., Any] | None
    start: Floats
    examples: Sequence[Any] | None = None

    @property
    def size(self) -> int:
        return len(self.start)

    def _arguments(self, picks: Any = None) -> list[tuple[Any, ...]]:
        if self.examples is None:
            return [()]
        return [
            (self.examples[i],) for i in (range(len(self.examples)) if picks is None else picks)
        ]

    def value(self, at: ArrayLike) -> Any:
        points = np.asarray(at, float)
        if points.ndim > 1:
            return np.array([self.value(point) for point in points])
        call = number_from if np.array_equal(points, self.start) else number_or_nan
        values = [call(self.function, points, *example) for example in self._arguments()]
        return sum(values) / len(values)

    mse = value

    def gradient(self, at: ArrayLike, picks: Any = None) -> Floats:
        """The mean gradient, over all examples or those at the positions `picks`."""
        point = np.asarray(at, float)
        gradients = [self._gradient(point, example) for example in self._arguments(picks)]
        mean: Floats = np.mean(gradients, axis=0)
        return mean

    def _gradient(self, point: Floats, example: tuple[Any, ...]) -> Floats:
        if self.derivative is None:
            sizes = np.maximum(np.abs(point), np.abs(self.start))
            steps = np.diag(6e-6 * np.where(sizes > 0, np.maximum(sizes, sizes.max() / 1e3), 1.0))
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
