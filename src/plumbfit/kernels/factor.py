"""G = L·D·Lᵀ in double-double, passing over columns that depend on earlier ones.

Row j of L⁻¹ is (−c, 1), where c is the regression of column j on the earlier ones, and D[j] is
its residual sum of squares. So one back-substitution gives a dependency, the least-squares
solution (when j is the target) and the inverse.
"""

import math

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import kernel, routine
from plumbfit.kernels.double_double import add, add_multiple, divide, get, multiply, put
from plumbfit.kernels.frames import SCALE, SHIFT

DEPENDENT_BELOW = 128 * 2.0**-53
"""A column is dependent when its remainder is this small beside the terms that cancelled."""

FLOAT32_DEPENDENT_BELOW = 4 * 2.0**-24
"""The same for each of those terms that came as float32."""

PERFECT_BELOW = 1e-28
"""A residual sum this small beside yᵀy is the rounding of the moments."""

PIVOT = 0  # D[j], or zero for a column that was passed over
SPREAD = 1  # the sum of squares about the mean; without an intercept, about zero
_ROUNDING = 2  # r = tolerance·‖x‖, unshifted
_BOUND = 3  # at least r + Σ|cₖ|·rₖ

_BAND = 16  # rows that stay in cache while the earlier ones pass by


@routine
def regress(factor: Floats, column: int, features: int, result: Floats) -> None:
    """result[0] = the regression of a column on the earlier features, in the frame's units."""
    earlier = min(column, features)
    for k in range(result.shape[2]):
        put(result, 0, k, get(factor, column, k) if k < earlier else (0.0, 0.0))
    for k in range(earlier - 1, 0, -1):
        high, low = get(result, 0, k)
        add_multiple(result, 0, (-high, -low), factor, k, 0, k)


@routine
def _is_independent(factor: Floats, j: int, norms: Floats, work: Floats) -> bool:
    """Whether the remainder is above r + Σ|cₖ|·rₖ, which rounding of the data explains."""
    if factor[0, j, j] <= 0.0:
        return False
    remainder = math.sqrt(factor[0, j, j])
    size: float = norms[_ROUNDING, j]
    for k in range(1, j):
        size += abs(factor[0, j, k]) * norms[_BOUND, k]
    if remainder <= size:  # the cheap bound cannot tell
        regress(factor, j, j, work)
        size = norms[_ROUNDING, j]
        for k in range(1, j):
            size += abs(work[0, 0, k]) * norms[_ROUNDING, k]
    norms[_BOUND, j] = size
    return remainder > size


@kernel
def factorise(
    sums: Floats,
    frame: Floats,
    tolerances: Floats,
    features: int,
    intercept: bool,
    factor: Floats,
    norms: Floats,
    work: Floats,
) -> tuple[int, float, bool]:
    """Put L below the diagonal of `factor` and D·Lᵀ on and above it.

    Returns the rank, the least pivot beside its column's spread, and whether any column is scaled.

    Only the first `features` columns (counting the ones) are pivots; the rest are targets.
    `tolerances` has one of the limits above for each column, and `norms` the rows named above.
    """
    size = sums.shape[1]
    for j in range(size):
        for k in range(j + 1):
            put(factor, k, j, get(sums, j, k))
        shift = frame[SHIFT, j] * frame[SCALE, j]
        square = sums[0, j, j] + shift * (2.0 * sums[0, j, 0] + shift * sums[0, 0, 0])
        norms[_ROUNDING, j] = tolerances[j] * math.sqrt(square)
    rank = 0
    for band in range(0, size, _BAND):
        stop = min(band + _BAND, size)
        for k in range(min(stop, features)):
            if k >= band:
                independent = _is_independent(factor, k, norms, work) if k else intercept
                norms[PIVOT, k] = factor[0, k, k] if independent else 0.0
                rank += independent
            for j in range(max(band, k + 1), stop):
                ratio = (0.0, 0.0)
                if norms[PIVOT, k] > 0.0:
                    ratio = divide(get(factor, k, j), get(factor, k, k))
                put(factor, j, k, ratio)
                add_multiple(factor, j, (-ratio[0], -ratio[1]), factor, k, j, size)
                if k == 0:
                    norms[SPREAD, j] = factor[0, j, j]
    least, scaled = 1.0, False
    for j in range(size):
        scaled |= frame[SCALE, j] != 1.0
        if 0.0 < norms[PIVOT, j] < least * norms[SPREAD, j]:
            least = norms[PIVOT, j] / norms[SPREAD, j]
    return rank, least, scaled


@routine
def regress_unshifted(
    factor: Floats, frame: Floats, column: int, features: int, fit: Floats, work: Floats
) -> None:
    """Regress a column on the earlier features, in scaled units.

    `fit` gets the constant for the shifted columns, the slopes, and then the unshifted constant.
    """
    regress(factor, column, features, work)
    constant = add(get(work, 0, 0), (frame[SHIFT, column] * frame[SCALE, column], 0.0))
    for k in range(features):
        if frame[SHIFT, k] != 0.0:
            shift = frame[SHIFT, k] * frame[SCALE, k]
            constant = add(constant, multiply(get(work, 0, k), (-shift, 0.0)))
        fit[k] = work[0, 0, k]
    fit[features] = constant[0]


@kernel
def regress_all(
    factor: Floats, frame: Floats, columns: Integers, features: int, fits: Floats, work: Floats
) -> None:
    for row in range(len(columns)):
        regress_unshifted(factor, frame, columns[row], features, fits[row], work)
