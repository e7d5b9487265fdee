"""The set wᵀx + b = 0, and the half-space on one side of it."""

import math

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats, PerPoint
from plumbfit.checks import finite_array, finite_vector
from plumbfit.errors import InputError

_SHAPES = ("point", "line", "plane", "hyperplane")
_HALVES = ("half-line", "half-plane", "half-space")


class Hyperplane:
    """wᵀx + b = 0. Methods take one point, or many with each along the last axis.

    Args:
        w: The direction that it faces, which must not be all zeros.
        b: The constant.
    """

    def __init__(self, w: ArrayLike, b: float = 0.0) -> None:
        self.w, self.b = finite_vector("w", w), float(finite_vector("b", b, 1)[0])
        self._length = math.hypot(*self.w)
        if not self._length:
            raise InputError(
                "w must not be all zeros: it is the direction that the hyperplane faces."
            )

    def __repr__(self) -> str:
        return f"Hyperplane(w={self.w.tolist()}, b={self.b})"

    @property
    def shape(self) -> str:
        """What wᵀx + b = 0 is called in this many dimensions."""
        return _SHAPES[min(len(self.w) - 1, 3)]

    @property
    def half_space(self) -> str:
        """What wᵀx + b ≥ 0 is called."""
        return _HALVES[min(len(self.w) - 1, 2)]

    @property
    def graph(self) -> str:
        """What y = wᵀx + b is called."""
        return _SHAPES[min(len(self.w), 3)]

    def _points(self, x: ArrayLike) -> Floats:
        points = finite_array("x", x)
        points = points[..., None] if len(self.w) == 1 and points.shape[-1:] != (1,) else points
        if points.shape[-1:] != self.w.shape:
            raise InputError(
                f"A point needs {len(self.w)} values, but the shape given is {points.shape}."
            )
        return points

    def signed_distance(self, x: ArrayLike) -> PerPoint:
        """From the hyperplane to x: positive on the side that w points to."""
        return (self._points(x) @ self.w + self.b) / self._length

    def side(self, x: ArrayLike) -> PerPoint:
        """1 if x is on the side that w points to, −1 on the other, and 0 on it, to rounding."""
        points = self._points(x)
        value = points @ self.w + self.b
        rounding = 2.0**-51 * len(self.w) * (np.abs(points) @ np.abs(self.w) + abs(self.b))
        return (np.sign(value) * (np.abs(value) > rounding)).astype(int)

    def project(self, x: ArrayLike) -> Floats:
        """The point on the hyperplane that is nearest to x."""
        points = self._points(x)
        for _refinement in range(2):
            points = points - np.multiply.outer(self.signed_distance(points), self.w / self._length)
        return points
