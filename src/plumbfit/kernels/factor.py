"""G = L·D·Lᵀ in double-double, passing over columns that depend on earlier ones.

Row j of L⁻¹ is (−c, 1), where c is the regression of column j on the earlier ones, and D[j] is
its residual sum of squares. So one back-substitution gives a dependency, the least-squares
solution (when j is the target) and the inverse.
"""

import math

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel, routine
from plumbfit.kernels.double_double import add, add_multiple, divide, get, multiply, put
from plumbfit.kernels.frames import SCALE, SHIFT
from plumbfit.kernels.shortcuts import (
    BAND,
    Shortcuts,
    close_band,
    eliminate_strips,
    first_strip,
    is_level,
    regress_level,
    unmix,
)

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


@routine
def _start_regression(
    factor: Floats, shortcuts: Shortcuts | None, column: int, fits: Floats, row: int
) -> int:
    """Returns how many of the first entries of fits[row] still need `_substitute`."""
    earlier = 0 if is_level(shortcuts, column) else min(column, fits.shape[2])
    for k in range(fits.shape[2]):
        put(fits, row, k, get(factor, column, k) if k < earlier else (0.0, 0.0))
    if shortcuts is not None:  # noqa: SIM102 (Numba compiles this branch only when needed)
        if is_level(shortcuts, column):
            regress_level(shortcuts, column, fits, row)
            return shortcuts.first
    return earlier


@inlined
def _substitute(factor: Floats, k: int, fits: Floats, row: int) -> None:
    high, low = get(fits, row, k)
    add_multiple(fits, row, (-high, -low), factor, k, 0, k)


@routine
def _is_independent(
    factor: Floats, shortcuts: Shortcuts | None, j: int, norms: Floats, work: Floats
) -> bool:
    """Whether the remainder is above r + Σ|cₖ|·rₖ, which rounding of the data explains."""
    if factor[0, j, j] <= 0.0:
        return False
    remainder = math.sqrt(factor[0, j, j])
    size: float = norms[_ROUNDING, j]
    for k in range(1, j):
        size += abs(factor[0, j, k]) * norms[_BOUND, k]
    if remainder <= size:  # the cheap bound cannot tell
        for k in range(_start_regression(factor, shortcuts, j, work, 0) - 1, 0, -1):
            _substitute(factor, k, work, 0)
        size = norms[_ROUNDING, j]
        for k in range(1, j):
            size += abs(work[0, 0, k]) * norms[_ROUNDING, k]
    norms[_BOUND, j] = size
    return remainder > size


@inlined
def _eliminate(
    factor: Floats, shortcuts: Shortcuts | None, norms: Floats, k: int, j: int, stop: int
) -> None:
    """Find L[j, k], and take that multiple of row k from row j, up to the column `stop`."""
    ratio = divide(get(factor, k, j), get(factor, k, k)) if norms[PIVOT, k] > 0.0 else (0.0, 0.0)
    put(factor, j, k, ratio)
    taken, start = (-ratio[0], -ratio[1]), j
    if k == 0:
        norms[SPREAD, j] = add(get(factor, j, j), multiply(get(factor, 0, j), taken))[0]
    if shortcuts is not None:  # noqa: SIM102
        if is_level(shortcuts, j):
            add_multiple(shortcuts.mixes, j, taken, shortcuts.mixes, k, 0, shortcuts.first)
            start = shortcuts.stop
    if start < stop:
        add_multiple(factor, j, taken, factor, k, start, stop)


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
    shortcuts: Shortcuts | None,
) -> tuple[int, float, bool]:
    """Put L below the diagonal of `factor` and D·Lᵀ on and above it.

    Returns the rank, the least pivot beside its column's spread, and whether any column is scaled.

    Only the first `features` columns (counting the ones) are pivots; the rest are targets.
    `tolerances` has one of the limits above for each column, and `norms` the rows named above.
    """
    size = sums.shape[1]
    for j in range(size):
        shift = frame[SHIFT, j] * frame[SCALE, j]
        square = sums[0, j, j] + shift * (2.0 * sums[0, j, 0] + shift * sums[0, 0, 0])
        norms[_ROUNDING, j] = tolerances[j] * math.sqrt(square)
    rank = 0
    for band in range(0, size, BAND):
        stop = min(band + BAND, size)
        for j in range(band, size):
            for k in range(band, min(j + 1, stop)):
                put(factor, k, j, get(sums, j, k))
        edge = first_strip(shortcuts, band, size)
        for k in range(min(band, features)):
            for j in range(band, stop):
                _eliminate(factor, shortcuts, norms, k, j, edge)
        if shortcuts is not None:
            eliminate_strips(factor, shortcuts, band, min(band, features))
        for k in range(band, min(stop, features)):
            if shortcuts is not None:  # noqa: SIM102
                if is_level(shortcuts, k):
                    unmix(factor, shortcuts, k)
            independent = _is_independent(factor, shortcuts, k, norms, work) if k else intercept
            norms[PIVOT, k] = factor[0, k, k] if independent else 0.0
            rank += independent
            if shortcuts is not None:  # noqa: SIM102
                if not independent:
                    for m in range(shortcuts.first):
                        put(shortcuts.means, m, k, (0.0, 0.0))
            for j in range(k + 1, stop):
                _eliminate(factor, shortcuts, norms, k, j, size)
        if shortcuts is not None:
            close_band(factor, shortcuts, norms[PIVOT], band, stop)
    least, scaled = 1.0, False
    for j in range(size):
        scaled |= frame[SCALE, j] != 1.0
        if 0.0 < norms[PIVOT, j] < least * norms[SPREAD, j]:
            least = norms[PIVOT, j] / norms[SPREAD, j]
    return rank, least, scaled


@kernel
def regress(
    factor: Floats,
    shortcuts: Shortcuts | None,
    frame: Floats,
    columns: Integers,
    fits: Floats,
    work: Floats,
) -> None:
    """Regress each column on the earlier features, in scaled units. `work` has up to BAND rows.

    A fit has the constant for the shifted columns, the slopes, and then the unshifted constant.
    """
    features = work.shape[2]
    for band in range(0, len(columns), BAND):
        rows = min(BAND, len(columns) - band)
        top = 0
        for row in range(rows):
            top = max(top, _start_regression(factor, shortcuts, columns[band + row], work, row))
        for k in range(top - 1, 0, -1):
            for row in range(rows):
                if not (is_level(shortcuts, k) and is_level(shortcuts, columns[band + row])):
                    _substitute(factor, k, work, row)
        for row in range(rows):
            column = columns[band + row]
            constant = add(get(work, row, 0), (frame[SHIFT, column] * frame[SCALE, column], 0.0))
            for k in range(features):
                if frame[SHIFT, k] != 0.0:
                    shift = frame[SHIFT, k] * frame[SCALE, k]
                    constant = add(constant, multiply(get(work, row, k), (-shift, 0.0)))
                fits[band + row, k] = work[0, row, k]
            fits[band + row, features] = constant[0]
