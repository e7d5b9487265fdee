"""Numbers that need two float64 values."""

from typing import TypeVar

import numpy as np

from plumbfit.arrays import Array, Floats

Addend = TypeVar("Addend", float, Floats)

EXACT_INTEGERS = 2**53
"""Float64 holds every integer up to this size."""

_LOW_BITS = 2**11 - 1  # without them, 64 bits fit in 53


def two_sum(a: Addend, b: Addend) -> tuple[Addend, Addend]:
    """a + b, and its rounding error."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def is_wide(values: Array) -> bool:
    """Whether the type has integers that float64 would round."""
    return values.dtype.kind in "iu" and values.itemsize == 8


def may_hold_rounded_integers(values: Array) -> bool:
    """Whether integers could have lost digits on their way into this array."""
    if values.dtype.kind != "f" or not values.size:
        return False
    low, high = (float(bound.reduce(values, axis=None)) for bound in (np.fmin, np.fmax))
    return low <= -EXACT_INTEGERS or high >= EXACT_INTEGERS


def split_integers(values: Array) -> Array:
    """The array itself if float64 holds it exactly; otherwise (high, low), of shape (2, ...).

    high is the nearest float64, and high + low is the integer exactly.
    """
    if not (is_wide(values) and values.size):
        return values
    if max(int(values.max()), -int(values.min())) <= EXACT_INTEGERS:
        return values
    tail = values & _LOW_BITS
    parts = np.empty((2, *values.shape))
    parts[0] = values
    # high may be 2⁶³ or 2⁶⁴, so it cannot be cast back and subtracted as an integer.
    parts[1] = (values - tail) - parts[0] + tail
    return parts if parts[1].any() else values
