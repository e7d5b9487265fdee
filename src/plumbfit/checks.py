"""Checks of options and arrays that users pass in."""

import math
import numbers
import sys
from collections.abc import Collection
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.errors import InputError


def check_number(
    name: str, value: object, low: float = 0.0, high: float = math.inf, *, above: bool = False
) -> None:
    """Require low ≤ value < high, or low < value < high with `above`."""
    number = (
        value
        if isinstance(value, float | numbers.Real) and not isinstance(value, bool)
        else math.nan
    )
    if not low <= cast(float, number) < high or (above and number == low):
        limits = f"above {low:g}" if above else f"of {low:g} or more"
        limits += f" and below {high:g}" if high < math.inf else ""
        raise InputError(f"{name} must be a finite number {limits}, not {value!r}.")


def check_count(name: str, value: object, low: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise InputError(f"{name} must be a whole number of {low} or more, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def finite_array(name: str, values: ArrayLike) -> Floats:
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold only numbers, in rows of equal length.") from error
    if not np.isfinite(array).all():
        raise InputError(f"{name} must hold only finite numbers.")
    return array


def finite_vector(name: str, values: ArrayLike, size: int | None = None) -> Floats:
    vector = np.atleast_1d(finite_array(name, values))
    if vector.ndim != 1 or not vector.size or size not in (None, vector.size):
        wanted = "a list of numbers" if size is None else f"a list of {size} numbers"
        raise InputError(f"{name} must be {wanted}, but its shape is {vector.shape}.")
    return vector


def is_pandas(value: object, kind: str) -> bool:
    """Whether this is a pandas "Series" or "DataFrame", without importing pandas."""
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


def require_same_index(name: str, values: Any, index: Any) -> None:
    """Rows are matched by position, so pandas objects must agree on what the positions are."""
    if index is not None and is_pandas(values, "Series") and not values.index.equals(index):
        raise InputError(
            f"{name} has another pandas index than the data, so its rows may not line up. Align it "
            "with .reindex(data.index), or pass .to_numpy() to match rows by position."
        )
