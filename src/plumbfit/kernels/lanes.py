"""Solve many small fits, one in each lane of the vector registers.

The arithmetic and the rank rule are those of `kernels.factor`, with a choice for each lane where
that has a branch. No lane has any part in another's result.
"""

import math
import sys
from typing import NamedTuple, TypeAlias

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.kernels.compiler import inlined, routine
from plumbfit.kernels.double_double import Pair, add, divide, multiply, store_run
from plumbfit.kernels.factor import PERFECT_BELOW
from plumbfit.kernels.frames import SCALE, SHIFT
from plumbfit.kernels.memory import at, load, store
from plumbfit.kernels.packing import aligned_zeros
from plumbfit.kernels.simd import LANES, Vector, full, highest, if_above, larger, root

_REGISTERS = 2  # each step waits for the one before, so a second register comes almost free
WIDTH = _REGISTERS * LANES
"""How many fits are solved together."""

# The rows of `Lanes.columns`, after SHIFT and SCALE. The first three are as in `kernels.factor`.
_PIVOT, _ROUNDING, _BOUND, _PROBE, _VARIANCE = range(2, 7)
_LARGEST = sys.float_info.max
_LEAST_FREEDOM = 1e-6  # any less may be the rounding of a difference

FORGOTTEN = 2.0**-800
"""A sum of squares whose products are about to underflow."""

OUT_OF_RANGE = -2
"""In place of the rank of a fit with a coefficient that float64 cannot hold."""


Unrolled: TypeAlias = tuple[int, ...]
"""An item for each column, or none. Its length is part of its type, so loops over it unroll."""


def unrolled_for(size: int) -> Unrolled:
    """Each length compiles anew. That pays for one term, where loops would be most of the work."""
    return (0,) * size if size == 3 else ()


@inlined
def size_of(unrolled: Unrolled, sums: Floats) -> int:
    return len(unrolled) if len(unrolled) else int(sums.shape[1])


class Fits(NamedTuple):
    """The last axis has an entry for each fit. What is not wanted has no rows."""

    counts: Integers  # of their rows
    ranks: Array
    r2: Floats  # one row
    predicted: Floats  # one row, for the probes
    coef: Floats  # a row for each feature, the ones first
    errors: Floats
    pivots: Floats


class Lanes(NamedTuple):
    """Fits that wait to be solved. Along a last axis, each entry takes `WIDTH` places."""

    unrolled: Unrolled
    intercept: bool
    scaled: bool  # whether any scale may be other than one
    tolerances: Floats
    matrix: Floats  # the upper triangle of the sums, which becomes D and Lᵀ
    meat: Floats  # that of a sandwich, likewise; or empty, for classical errors
    columns: Floats  # here the shifts are in scaled units
    fit: Floats  # one double-double row
    counts: Floats  # of each fit's rows, which may have faded
    spare: Floats


def new_lanes(
    intercept: bool,
    tolerances: Floats,
    scaled: bool = True,
    unrolled: Unrolled = (),
    sandwich: bool = False,
) -> Lanes:
    size = len(tolerances)
    matrix = aligned_zeros(2 * size, size * WIDTH).reshape(2, size, -1)
    meat = aligned_zeros(2 * size, size * WIDTH).reshape(2, size, -1) if sandwich else matrix[:0]
    columns = aligned_zeros(_VARIANCE + 1, size * WIDTH)
    fit = aligned_zeros(2, size * WIDTH).reshape(2, 1, -1)
    counts, spare = np.zeros((2, WIDTH))
    return Lanes(unrolled, intercept, scaled, tolerances, matrix, meat, columns, fit, counts, spare)


@inlined
def _target(lanes: Lanes) -> int:
    return size_of(lanes.unrolled, lanes.matrix) - 1


@inlined
def _entry(matrix: Floats, row: int, column: int) -> Pair:
    high, low = at(matrix, (0, row, column * WIDTH)), at(matrix, (1, row, column * WIDTH))
    return load(high, _REGISTERS), load(low, _REGISTERS)


@inlined
def _set(matrix: Floats, row: int, column: int, values: Pair) -> None:
    store_run(matrix, row, column * WIDTH, values)


@inlined
def _give(lanes: Lanes, results: Floats, row: int, first: int, values: Vector, count: int) -> None:
    if count == WIDTH:
        store(at(results, (row, first)), values)
        return
    store(at(lanes.spare, 0), values)
    for lane in range(count):
        results[row, first + lane] = lanes.spare[lane]


@inlined
def _subtract(matrix: Floats, row: int, column: int, first: Pair, second: Pair) -> None:
    product = multiply(first, (second[0] * -1.0, second[1] * -1.0))
    _set(matrix, row, column, add(_entry(matrix, row, column), product))


@inlined
def _get(columns: Floats, row: int, column: int) -> Vector:
    return load(at(columns, (row, column * WIDTH)), _REGISTERS)


@inlined
def _put(columns: Floats, row: int, column: int, values: Vector) -> None:
    store(at(columns, (row, column * WIDTH)), values)


@inlined
def _size(values: Vector) -> Vector:
    return larger(values, values * -1.0)


@inlined
def enter(lanes: Lanes, lane: int, sums: Floats, frame: Floats, rows: float) -> None:
    """Copy moments into a lane. Without an intercept, their shifts must be zero."""
    matrix, columns = lanes.matrix, lanes.columns
    for j in range(size_of(lanes.unrolled, sums)):
        place = np.uint64(j * WIDTH + lane)  # unsigned, which spares a test for wrapping round
        for k in range(j + 1):
            matrix[0, k, place], matrix[1, k, place] = sums[0, j, k], sums[1, j, k]
        columns[SHIFT, place] = frame[SHIFT, j] * frame[SCALE, j]
        columns[SCALE, place] = frame[SCALE, j]
    lanes.counts[lane] = rows


@inlined
def enter_meat(lanes: Lanes, lane: int, sums: Floats) -> None:
    """In the frame that `enter` is given."""
    meat = lanes.meat
    for j in range(_target(lanes)):
        place = np.uint64(j * WIDTH + lane)
        for k in range(j + 1):
            meat[0, k, place], meat[1, k, place] = sums[0, j, k], sums[1, j, k]


@inlined
def enter_probe(lanes: Lanes, lane: int, probes: Floats, row: int) -> None:
    """After `enter`, the features of a row to predict. `probes` is parts × rows × features."""
    columns = lanes.columns
    for j in range(probes.shape[2]):
        place = j * WIDTH + lane
        scale, low = columns[SCALE, place], probes[1, row, j] if len(probes) > 1 else 0.0
        columns[_PROBE, place] = (probes[0, row, j] * scale - columns[SHIFT, place]) + low * scale


@inlined
def _regress(matrix: Floats, column: int, fit: Floats) -> None:
    """fit = the regression of a column on the earlier ones, in the frame's units."""
    for k in range(column - 1, -1, -1):
        _set(fit, 0, k, _entry(matrix, k, column))
    for k in range(column - 1, 0, -1):
        coefficient = _entry(fit, 0, k)
        for i in range(k):
            _subtract(fit, 0, i, _entry(matrix, i, k), coefficient)


@inlined
def _regress_unshifted(lanes: Lanes, column: int) -> None:
    fit, zero = lanes.fit, full(0.0, _REGISTERS)
    _regress(lanes.matrix, column, fit)
    _set(fit, 0, 0, add(_entry(fit, 0, 0), (_get(lanes.columns, SHIFT, column), zero)))
    for k in range(1, column):
        _subtract(fit, 0, 0, _entry(fit, 0, k), (_get(lanes.columns, SHIFT, k), zero))


@inlined
def _pivot(lanes: Lanes, j: int) -> Vector:
    """D[j], or zero where the rounding of the data explains it."""
    matrix, columns = lanes.matrix, lanes.columns
    square = _entry(matrix, j, j)[0]
    remainder = root(larger(square, 0.0))
    bound = size = _get(columns, _ROUNDING, j)
    for k in range(1, j):
        bound = bound + _size(_entry(matrix, k, j)[0]) * _get(columns, _BOUND, k)
    if highest(if_above(remainder, bound, 0.0, remainder)) > 0.0:  # the cheap bound cannot tell
        _regress(matrix, j, lanes.fit)
        for k in range(1, j):
            size = size + _size(_entry(lanes.fit, 0, k)[0]) * _get(columns, _ROUNDING, k)
        bound = if_above(remainder, bound, bound, size)
    _put(columns, _BOUND, j, bound)
    return if_above(remainder, bound, square, 0.0)


@inlined
def _eliminate(matrix: Floats, size: int, k: int, pivot: Vector) -> None:
    """Take column k out of the later ones, in the lanes where it has a pivot."""
    divisor = _entry(matrix, k, k)
    for j in range(k + 1, size):
        high, low = divide(_entry(matrix, k, j), divisor)
        ratio = if_above(pivot, 0.0, high, 0.0), if_above(pivot, 0.0, low, 0.0)
        for i in range(j, size):
            _subtract(matrix, j, i, _entry(matrix, k, i), ratio)
        _set(matrix, k, j, ratio)


@inlined
def _factorise(lanes: Lanes) -> tuple[Vector, Vector, Vector]:
    """The rank, the residual sum of squares, and the target's spread."""
    matrix, columns = lanes.matrix, lanes.columns
    target, weight = _target(lanes), _entry(matrix, 0, 0)[0]
    for j in range(1, target):
        shift = _get(columns, SHIFT, j)
        cross = shift * (2.0 * _entry(matrix, 0, j)[0] + shift * weight)
        _put(columns, _ROUNDING, j, lanes.tolerances[j] * root(_entry(matrix, j, j)[0] + cross))
    square = spread = _entry(matrix, target, target)[0]
    rank = full(0.0, _REGISTERS)
    for k in range(target):
        pivot = _pivot(lanes, k) if k else weight * (1.0 if lanes.intercept else 0.0)
        _put(columns, _PIVOT, k, pivot)
        rank = rank + if_above(pivot, 0.0, 1.0, 0.0)
        _eliminate(matrix, target + 1, k, pivot)
        if k == 0:
            spread = _entry(matrix, target, target)[0]
    remainder = _entry(matrix, target, target)[0]
    return rank, if_above(remainder, PERFECT_BELOW * square, remainder, 0.0), spread


@inlined
def _r2(lanes: Lanes, residual: Vector, spread: Vector) -> Vector:
    """From a sum of squares, where 1 − residual / spread would cancel."""
    target, explained = _target(lanes), full(0.0, _REGISTERS)
    for k in range(1, target):
        along = _entry(lanes.matrix, k, target)[0]
        explained = explained + along * _get(lanes.columns, _PIVOT, k) * along
    return if_above(spread, 0.0, explained / (explained + residual), math.nan)


@routine
def _invert(lanes: Lanes) -> None:
    """Fill _VARIANCE with the diagonal of (XᵀX)⁻¹."""
    columns = lanes.columns
    for j in range(_target(lanes)):
        pivot = _get(columns, _PIVOT, j)
        _put(columns, _VARIANCE, j, 1.0 / pivot)
        if j:
            _regress_unshifted(lanes, j)
        for k in range(j):
            part = _entry(lanes.fit, 0, k)[0]
            added = if_above(pivot, 0.0, part * part / pivot, 0.0)
            _put(columns, _VARIANCE, k, _get(columns, _VARIANCE, k) + added)


@inlined
def _over_pivot(columns: Floats, j: int, values: Vector) -> Vector:
    pivot = _get(columns, _PIVOT, j)
    return if_above(pivot, 0.0, values / pivot, 0.0)


@routine
def _sandwich(lanes: Lanes) -> None:
    """Fill _VARIANCE with the diagonal of A⁻¹·meat·A⁻¹, and take trace(A⁻¹·meat) off the counts."""
    meat, columns, features = lanes.meat, lanes.columns, _target(lanes)
    zero, freedom = full(0.0, _REGISTERS), load(at(lanes.counts, 0), _REGISTERS)
    for j in range(features):  # the meat becomes that of the orthogonal columns
        for k in range(j):
            ratio = _entry(lanes.matrix, k, j)
            _subtract(meat, j, j, _entry(meat, k, j), ratio)
            for i in range(features):  # the diagonal comes after row k, so it has its second part
                _subtract(meat, min(i, j), max(i, j), _entry(meat, min(i, k), max(i, k)), ratio)
        freedom = freedom - _over_pivot(columns, j, _entry(meat, j, j)[0])
    store(at(lanes.counts, 0), freedom)
    for j in range(1, features):  # below the diagonal, row j gets its share in each coefficient
        _regress_unshifted(lanes, j)
        for k in range(j):
            _set(meat, j, k, (_over_pivot(columns, j, _entry(lanes.fit, 0, k)[0] * -1.0), zero))
    for i in range(features):
        own = reach = _over_pivot(columns, i, zero + 1.0)
        variance = own * _entry(meat, i, i)[0] * own
        for j in range(i + 1, features):
            share = _entry(meat, j, i)[0]
            along = own * _entry(meat, i, j)[0]
            for k in range(i + 1, j):
                along = along + _entry(meat, k, i)[0] * _entry(meat, k, j)[0]
            variance = variance + share * (2.0 * along + share * _entry(meat, j, j)[0])
            reach = reach + _size(share)
        unknown = reach * FORGOTTEN * reach  # what meat that has underflowed might have added
        _put(columns, _VARIANCE, i, if_above(variance, unknown, variance, math.nan))


@inlined
def _reported(lanes: Lanes, j: int, values: Vector) -> Vector:
    """A coefficient or its error in the user's units, or NaN for a dependent feature."""
    columns = lanes.columns
    if lanes.scaled:  # in two halves, as the ratio of the scales can itself overflow
        half = root(_get(columns, SCALE, j)) / root(_get(columns, SCALE, _target(lanes)))
        values = values * half * half
    return if_above(_get(columns, _PIVOT, j), 0.0, values, math.nan)


@inlined
def _predict(lanes: Lanes, weight: Vector) -> Vector:
    """Eliminate the probe as one more row. What is left of a dependent column must be rounding."""
    matrix, columns, fit = lanes.matrix, lanes.columns, lanes.fit
    target, zero = _target(lanes), full(0.0, _REGISTERS)
    for j in range(target):
        _set(fit, 0, j, (_get(columns, _PROBE, j), zero))
    _set(fit, 0, target, (_get(columns, SHIFT, target) * -1.0, zero))
    for k in range(target):
        for j in range(k + 1, target + 1):
            _subtract(fit, 0, j, _entry(matrix, k, j), _entry(fit, 0, k))
    value = _entry(fit, 0, target)[0] * -1.0 / _get(columns, SCALE, target)
    for j in range(1, target):
        rounding = 64.0 * _get(columns, _BOUND, j) / root(weight)
        slack = 1e-8 * _size(_get(columns, _PROBE, j)) + rounding
        if_dependent = if_above(_size(_entry(fit, 0, j)[0]), slack, math.nan, value)
        value = if_above(_get(columns, _PIVOT, j), 0.0, value, if_dependent)
    return value


@inlined
def _is_out_of_range(lanes: Lanes, j: int, scaled: Vector, coef: Vector, spread: Vector) -> Vector:
    """One where a coefficient overflows, or underflows although it matters."""
    matters = if_above(scaled * _get(lanes.columns, _PIVOT, j) * scaled, 1e-24 * spread, 1.0, 0.0)
    # The smallest size allowed is 1e-312, but arithmetic on such a number is slow.
    underflows = if_above(1e-300, _size(coef) * 1e12, matters, 0.0)
    return if_above(_size(coef), _LARGEST, 1.0, underflows)


@routine
def solve(lanes: Lanes, fits: Fits, first: int, count: int) -> None:
    """Solve the first `count` lanes, as the fits from `first` on."""
    features, weight = _target(lanes), _entry(lanes.matrix, 0, 0)[0]
    rank, residual, spread = _factorise(lanes)
    if len(fits.predicted):
        _give(lanes, fits.predicted, 0, first, _predict(lanes, weight), count)
    if len(fits.r2):
        _give(lanes, fits.r2, 0, first, _r2(lanes, residual, spread), count)
    for j in range(len(fits.pivots)):
        _give(lanes, fits.pivots, j, first, _get(lanes.columns, _PIVOT, j), count)
    _regress_unshifted(lanes, features)
    verdict = rank
    for j in range(features):
        scaled = _entry(lanes.fit, 0, j)[0]
        coef = _reported(lanes, j, scaled)
        _give(lanes, fits.coef, j, first, coef, count)
        if lanes.scaled:
            lost = _is_out_of_range(lanes, j, scaled, coef, spread)
            verdict = if_above(lost, 0.0, float(OUT_OF_RANGE), verdict)
    store(at(lanes.spare, 0), verdict)
    for lane in range(count):
        fits.ranks[first + lane] = lanes.spare[lane]
    if len(fits.errors):
        if len(lanes.meat):
            _sandwich(lanes)
        else:
            _invert(lanes)
            store(at(lanes.counts, 0), load(at(lanes.counts, 0), _REGISTERS) - rank)
        freedom = load(at(lanes.counts, 0), _REGISTERS)
        sigma = root(if_above(freedom, _LEAST_FREEDOM, residual / freedom, math.nan))
        for j in range(features):
            error = _reported(lanes, j, root(_get(lanes.columns, _VARIANCE, j)) * sigma)
            _give(lanes, fits.errors, j, first, error, count)
