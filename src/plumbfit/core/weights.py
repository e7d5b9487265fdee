"""Weights so uneven that the moments no longer hold the fit.

Tiny weights do no harm while other rows determine the fit, so it is the sums that are judged.
"""

import math
from collections.abc import Callable

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.errors import InputError
from plumbfit.kernels.frames import HIGH, LOW, SCALE, SHIFT

_LEAST_SUM = 2.0**-1000  # of squares, beside which underflow costs no digit of a float64
_LARGEST_SQUARE = 2.0**256  # of a value in its frame
_RESOLVED = 1e-20  # a pivot, beside its sum of squares, that keeps eight digits
_EVEN = 1e-6  # the least weight, or their geometric mean, beside the largest


def require_sound_weights(
    moments: Moments, factorise: Callable[[], Factorisation] | None = None
) -> None:
    """`factorise` gives what the fit will be read from. It is called only for uneven weights."""
    least, largest = moments.frame[LOW : HIGH + 1, -1].tolist()
    if least < largest * _EVEN:
        require_no_underflow(moments.sums, moments.frame)
        if factorise and _are_uneven(moments):
            _require_light_rows_heard(factorise())


def require_no_underflow(sums: Floats, frames: Floats) -> None:
    """For one set of moments, or a stack of them.

    Weights and columns are scaled apart, so where large values have tiny weights and tiny values
    large ones, every product can vanish.
    """
    squares = sums[..., 0, :, :].diagonal(axis1=-2, axis2=-1)
    if squares.min(initial=1.0) >= _LEAST_SUM * _LARGEST_SQUARE:
        return
    shift, scale, low, high = (frames[..., row, :-1] for row in (SHIFT, SCALE, LOW, HIGH))
    reach = np.maximum(high - shift, shift - low) * scale
    absent = (squares == 0) & (reach == 1)  # an indicator's range is 0 to 1 even with no rows
    lost = (reach > 0) & ~absent & (squares < _LEAST_SUM * np.maximum(reach, 1) ** 2)
    if (lost.any(axis=-1) & (frames[..., HIGH, -1] > 0)).any():
        raise InputError(
            "The weights span too wide a range: their products with a column's squares fall "
            "outside float64. Multiply each row, with its target and a column of ones in place of "
            "the intercept, by the root of its weight, and fit that without weights."
        )


def _are_uneven(moments: Moments) -> bool:
    """Whether most weights are negligible beside the largest."""
    return moments.log_weights / moments.n < math.log(moments.largest_weight) + math.log(_EVEN)


def _require_light_rows_heard(factor: Factorisation) -> None:
    """For uneven weights: refuse if a few heavy rows drown the rows that determine a column."""
    moments = factor.moments
    squares = moments.sums[0].diagonal()[: factor.features]
    resolved = factor.pivots > _RESOLVED * squares
    drowned = (~resolved & (squares > 0))[1:].any()
    heavy_rows = moments.weight / (moments.largest_weight * moments.weight_scale)
    if drowned and heavy_rows - 0.5 < np.count_nonzero(resolved) < moments.n:
        raise InputError(
            "The weights span too wide a range: the heaviest rows are too few to determine the "
            "fit, and the others are lost in rounding beside them. Keep the largest weight within "
            "about 1e15 of those that should count."
        )
