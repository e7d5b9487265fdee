"""The kinds of field that a model file is made of, and their passage to and from arrays."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
from msgspec import Meta, Struct

from plumbfit.arrays import Floats
from plumbfit.errors import InputError

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive: TypeAlias = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Vector: TypeAlias = list[float]
Matrix: TypeAlias = list[list[float]]
Figure: TypeAlias = float | None
"""None stands for a number that is not finite, which JSON cannot hold."""


class Fields(Struct, forbid_unknown_fields=True):
    """A JSON object."""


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
