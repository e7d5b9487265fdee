"""What makes the factorisation of many columns quick. See `kernels.factor` for the layout.

Rows are eliminated a band at a time, with running sums held in registers as in `kernels.tiles`.

A category's levels share no row, so their block of G is diagonal. Over that block, each row of
D·Lᵀ is a mix of the rows before the block. Elimination updates only the mix, and so takes time in
the square of the levels, not their cube.
"""

import math
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.kernels.compiler import inlined, kernel, routine
from plumbfit.kernels.double_double import add, add_multiple, divide, get, load_run, put
from plumbfit.kernels.memory import at, load, loader, repeated, scatter
from plumbfit.kernels.simd import LANES, fma, full

BAND = 16  # rows that stay in cache while the earlier ones pass by

_MANY = 64  # features, or levels; with fewer, there is nothing to save
_MARGIN = 2.0

_square = loader(range(LANES))


class Shortcuts(NamedTuple):
    first: int  # the columns of the diagonal block, which may be none
    stop: int
    mixes: Floats  # for each column, a factor for each row before the block
    means: Floats  # for each of those rows, its regression on each level
    bounds: Floats  # for each band and column, _MARGIN times the length that the band explains


def shortcuts_for(sums: Floats, features: int) -> Shortcuts | None:
    if features < _MANY:
        return None
    first, stop = _longest_diagonal(sums, features)
    if stop - first < _MANY + 2 * first:
        first = stop = 0
    mixes, size = np.zeros((2, stop, first)), sums.shape[1]
    np.fill_diagonal(mixes[0], 1.0)
    bounds = np.zeros((size // BAND + 1, size))
    return Shortcuts(first, stop, mixes, np.zeros((2, first, size)), bounds)


@kernel
def _longest_diagonal(sums: Floats, features: int) -> tuple[int, int]:
    """(first, stop) of the longest run of features whose products with each other are all zero."""
    first, best = 1, (1, 1)
    for j in range(1, features):
        for k in range(j - 1, first - 1, -1):
            if sums[0, j, k] != 0.0:
                first = k + 1
                break
        if j + 1 - first > best[1] - best[0]:
            best = first, j + 1
    return best


@inlined
def is_level(shortcuts: Shortcuts | None, column: int) -> bool:
    if shortcuts is None:
        return False
    return shortcuts.first <= column < shortcuts.stop


@routine
def unmix(factor: Floats, shortcuts: Shortcuts, level: int) -> None:
    """Complete a level's row over the block."""
    own = get(factor, level, level)
    for m in range(shortcuts.first):
        if own[0] > 0.0:
            put(shortcuts.means, m, level, divide(get(factor, m, level), own))
        add_multiple(
            factor, level, get(shortcuts.mixes, level, m), factor, m, level, shortcuts.stop
        )


@routine
def regress_level(shortcuts: Shortcuts, level: int, fits: Floats, row: int) -> None:
    """Into zeros: its coefficients on the earlier levels, and on the rows before the block."""
    for m in range(shortcuts.first):
        high, low = get(shortcuts.mixes, level, m)
        put(fits, row, m, (-high, -low))
        add_multiple(fits, row, (high, low), shortcuts.means, m, shortcuts.first, level)


@routine
def close_band(factor: Floats, shortcuts: Shortcuts, pivots: Floats, band: int, stop: int) -> None:
    """Note what later bands need of the finished rows from `band` to `stop`."""
    bounds = shortcuts.bounds[band // BAND]
    for k in range(band, stop):
        if pivots[k] > 0.0:
            inverse = 1.0 / math.sqrt(pivots[k])
            for column in range(stop, len(bounds)):
                part = factor[0, k, column] * inverse
                bounds[column] += part * part
    for column in range(stop, len(bounds)):
        bounds[column] = _MARGIN * math.sqrt(bounds[column])


@inlined
def first_strip(shortcuts: Shortcuts | None, band: int, size: int) -> int:
    """The column from which `eliminate_strips` serves a band's rows."""
    if shortcuts is None:
        return size
    if band + BAND > size:
        return size
    free = max(band, shortcuts.stop) if shortcuts.first < band + BAND else band
    return free + (size - free) % LANES


@routine
def eliminate_strips(factor: Floats, shortcuts: Shortcuts, band: int, earlier: int) -> None:
    """Take the first `earlier` rows from those of a band, whose part of L must be in place."""
    size, step = factor.shape[1], factor.strides[1]
    for start in range(0, earlier, BAND):
        bounds = shortcuts.bounds[start // BAND]
        for column in range(first_strip(shortcuts, band, size), size, LANES):
            for j in range(band, band + BAND, LANES):
                bias = high = repeated(at(bounds, j), 8) * load(at(bounds, column), 1)
                low = full(0.0, LANES)
                for k in range(start, min(start + BAND, earlier)):
                    row, row_low = load_run(factor, k, column)
                    ratio = repeated(at(factor, (0, j, k)), step)
                    after = fma(row, ratio, high)
                    lost = fma(row_low, ratio, fma(row, ratio, high - after))
                    high, low = after, low - fma(row, repeated(at(factor, (1, j, k)), step), lost)
                above, below = at(factor, (0, j, column)), at(factor, (1, j, column))
                high, low = add((_square(above, step), _square(below, step)), (bias - high, low))
                scatter(above, step, high, LANES)
                scatter(below, step, low, LANES)
