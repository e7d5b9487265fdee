"""The frame in which moments are kept: z = (x − shift)·scale for each column, exactly.

`sums` is the lower triangle of Σ w·z zᵀ in double-double, with the column of ones first. `frame`
has the rows named below, and one column more than `sums`: the last is for the weights.
"""

import math

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel, routine
from plumbfit.kernels.double_double import add, add_multiple, get, multiply, put
from plumbfit.kernels.simd import larger, smaller

SHIFT, SCALE, LOW, HIGH = range(4)

_SCALE_STEP = 2.0**128  # coarse, so that ordinary data is never scaled
_MOST_STEPS = 7


@routine
def scale_for(size: float) -> float:
    """The power of two that brings `size` between 2⁻⁶⁴ and 2⁶⁴."""
    scale = 1.0
    for _ in range(_MOST_STEPS):
        if size * scale > 2.0**64:
            scale /= _SCALE_STEP
        elif 0.0 < size * scale < 2.0**-64:
            scale *= _SCALE_STEP
        else:
            break
    return scale


@routine
def fit_range(frame: Floats, column: int, low: float, high: float, keep_shift: bool) -> None:
    """Widen a column's range, and choose a shift and a scale that are exact all over it."""
    low = frame[LOW, column] = smaller(low, frame[LOW, column])
    high = frame[HIGH, column] = larger(high, frame[HIGH, column])
    if low > high:
        return
    nearest, farthest = (low, high) if low > 0.0 else (-high, -low)
    frame[SCALE, column] = scale_for(larger(-low, high))
    is_data = 0 < column < frame.shape[1] - 1  # not the ones, nor the weights
    if nearest <= 0.0 or farthest > 2.0 * nearest or not is_data:
        frame[SHIFT, column] = 0.0
    elif low == high:
        frame[SHIFT, column] = low
    elif not (keep_shift and low <= frame[SHIFT, column] <= high):
        # A round number near the middle, rather than any row's own value.
        unit = 2.0 ** (float(math.floor(math.log2(high - low))) - 1.0)
        middle = (low + (high - low) / 2.0) / unit
        frame[SHIFT, column] = smaller(larger(math.floor(middle) * unit, low), high)


@inlined
def _scale_entry(sums: Floats, row: int, column: int, factor: float) -> None:
    sums[0, row, column] *= factor
    sums[1, row, column] *= factor


@routine
def move(sums: Floats, frame: Floats, wanted: Floats) -> None:
    """Re-express the sums in the wanted shifts and scales, and update `frame` to match."""
    size = sums.shape[1]
    weight_ratio = wanted[SCALE, size] / frame[SCALE, size]
    for j in range(size):
        if weight_ratio != 1.0:
            for k in range(j + 1):
                _scale_entry(sums, j, k, weight_ratio)
    for j in range(1, size):
        ratio = wanted[SCALE, j] / frame[SCALE, j]
        high, low = add((frame[SHIFT, j], 0.0), (-wanted[SHIFT, j], 0.0))
        gap = high * wanted[SCALE, j], low * wanted[SCALE, j]
        if ratio == 1.0 and gap[0] == 0.0:
            continue
        # z ← ratio·z + gap·1, along row j and then down column j; the diagonal gets both.
        total = get(sums, j, 0)
        for k in range(size + 1):
            row, column = (j, k) if k <= j else (k - 1, j)
            with_ones = total if k == j else get(sums, k if k < j else k - 1, 0)
            _scale_entry(sums, row, column, ratio)
            put(sums, row, column, add(get(sums, row, column), multiply(with_ones, gap)))
    for j in range(size + 1):
        frame[SHIFT, j], frame[SCALE, j] = wanted[SHIFT, j], wanted[SCALE, j]


@kernel
def reframe(sums: Floats, frame: Floats, wanted: Floats) -> None:
    move(sums, frame, wanted)


@kernel
def merge(sums: Floats, frame: Floats, other_sums: Floats, other: Floats, wanted: Floats) -> None:
    """Add other moments to these, on a shift that suits both. The others are overwritten."""
    for j in range(frame.shape[1]):
        wanted[SHIFT, j], wanted[SCALE, j] = frame[SHIFT, j], frame[SCALE, j]
        wanted[LOW, j], wanted[HIGH, j] = frame[LOW, j], frame[HIGH, j]
        fit_range(wanted, j, other[LOW, j], other[HIGH, j], False)
        frame[LOW, j], frame[HIGH, j] = wanted[LOW, j], wanted[HIGH, j]
    move(sums, frame, wanted)
    move(other_sums, other, wanted)
    for j in range(sums.shape[1]):
        add_multiple(sums, j, (1.0, 0.0), other_sums, j, 0, j + 1)


@kernel
def arrange(result: Floats, sums: Floats, places: Integers) -> None:
    """Add each column j to column places[j] of the result, or leave it out if that is −1."""
    for j in range(len(places)):
        for k in range(j + 1):
            row, column = max(places[j], places[k]), min(places[j], places[k])
            if column >= 0:
                value = get(sums, j, k)
                if row == column and j != k:
                    value = (2.0 * value[0], 2.0 * value[1])
                put(result, row, column, add(get(result, row, column), value))


@kernel
def mirror(sums: Floats) -> None:
    """Copy the lower triangle to the upper one."""
    for j in range(sums.shape[1]):
        for k in range(j):
            put(sums, k, j, get(sums, j, k))
