"""The passage of a model file's fields to and from arrays, and checks of what they hold."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.errors import InputError
from plumbfit.export.schema import Figure, Vector


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InputError(problem)


def figures(values: Floats | float) -> Any:
    """A `Figure`, or lists of them."""
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]


def number(figure: Figure) -> float:
    return math.nan if figure is None else figure


def array(name: str, values: Sequence[object], *shape: int) -> Floats:
    found = np.array(values, dtype=float)
    fits = found.shape == shape or found.size == math.prod(shape) == 0
    require(fits, f"{name} has the shape {found.shape}, not {shape}")
    return found.reshape(shape)


def scales(name: str, values: Vector, size: int) -> Floats:
    found = array(name, values, size)
    fractions, exponents = np.frexp(found)
    exact = (fractions == 0.5).all() and (np.abs(exponents) <= 1000).all()
    require(exact, f"{name} holds something other than powers of two")
    return found
