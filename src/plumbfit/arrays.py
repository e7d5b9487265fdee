"""Names for the array types used throughout."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]
Picks: TypeAlias = slice | Integers | Flags
"""Some rows: a run, positions or a mask."""

PerPoint: TypeAlias = Any
"""A number for one point, or an array for many. Types cannot see shapes, so NumPy does the same."""

Function: TypeAlias = Callable[..., ArrayLike]
"""A user's own, of a point and perhaps of an example."""
