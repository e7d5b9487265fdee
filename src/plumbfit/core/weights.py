"""Weights so uneven that the moments no longer hold the fit.

Tiny weights do no harm while other rows determine the fit, so it is the sums that are judged.
"""

from collections.abc import Callable

import numpy as np

from plumbfit.arrays import Array, Flags, Floats
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.errors import InputError
from plumbfit.kernels.frames import HIGH, LOW, SCALE, SHIFT

_LEAST_SUM = 2.0**-1000  # of squares, beside which underflow costs no digit of a float64
_LARGEST_SQUARE = 2.0**256  # of a value in its frame
_RESOLVED = 1e-20  # a pivot, beside its sum of squares, that keeps eight digits
_EVEN = 1e-6  # the weights' geometric mean, beside the largest
_HEARD = 1e-15  # the least weight beside the largest; above it, a lost pivot is a dependent column


def require_sound_weights(
    moments: Moments, factorise: Callable[[], Factorisation] | None = None
) -> None:
    """`factorise` gives what the fit will be read from. It is called only for uneven weights."""
    least, largest = moments.frame[LOW : HIGH + 1, -1].tolist()
    if largest < 0 or not may_be_uneven(least, largest):  # it is −∞ without weights
        return
    require_no_underflow(moments.sums[0].diagonal(), moments.frame)
    if factorise and are_uneven(moments.frame, moments.n, moments.log_weights):
        factor = factorise()
        solved = factor.moments
        if are_drowned(solved.sums[0].diagonal(), factor.pivots, solved.frame, solved.n):
            raise InputError(
                "The weights span too wide a range: the heaviest rows are too few to determine the "
                "fit, and the others are lost in rounding beside them. Keep the largest weight "
                "within about 1e15 of those that should count."
            )


def may_be_uneven(least: Floats | float, largest: Floats | float) -> Flags:
    """Where this is false, the weights pass every check."""
    return np.asarray(least < largest * _HEARD)


def require_no_underflow(squares: Floats, frames: Floats) -> None:
    """For the diagonal of one set of moments, or of a stack of them.

    Weights and columns are scaled apart, so where large values have tiny weights and tiny values
    large ones, every product can vanish.
    """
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


def are_uneven(frames: Floats, counts: Array | int, log_weights: Floats | float) -> Flags:
    """Whether most weights are negligible beside the largest, for one fit or a stack."""
    with np.errstate(invalid="ignore", divide="ignore"):  # a fit may have no rows
        typical = np.divide(log_weights, counts) - np.log(frames[..., HIGH, -1])
    is_wide = may_be_uneven(frames[..., LOW, -1], frames[..., HIGH, -1])
    return np.asarray(is_wide & (typical < np.log(_EVEN)))


def are_drowned(squares: Floats, pivots: Floats, frames: Floats, counts: Array | int) -> Flags:
    """For uneven weights: whether a few heavy rows drown the rows that determine a column."""
    squares = squares[..., : pivots.shape[-1]]
    resolved = pivots > _RESOLVED * squares
    unheard = (~resolved & (squares > 0))[..., 1:].any(axis=-1)
    with np.errstate(invalid="ignore"):
        heavy_rows = squares[..., 0] / (frames[..., HIGH, -1] * frames[..., SCALE, -1])
    settled = resolved.sum(axis=-1)
    return np.asarray(unheard & (heavy_rows - 0.5 < settled) & (settled < counts))
