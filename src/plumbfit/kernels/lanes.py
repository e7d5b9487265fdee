"""Solve many small fits, one in each lane of the vector registers.

The arithmetic and the rank rule are those of `kernels.factor`, with a choice for each lane where
that has a branch. No lane has any part in another's result.
"""

import math
import sys
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.kernels.compiler import inlined, routine
from plumbfit.kernels.double_double import Pair, add, divide, load_run, multiply, store_run
from plumbfit.kernels.factor import PERFECT_BELOW
from plumbfit.kernels.frames import SCALE, SHIFT
from plumbfit.kernels.memory import at, load, store, store_first
from plumbfit.kernels.packing import aligned_zeros
from plumbfit.kernels.simd import LANES, Vector, full, highest, if_above, larger, root

# The rows of `Lanes.columns`, after SHIFT and SCALE. The first three are as in `kernels.factor`.
_PIVOT, _ROUNDING, _BOUND, _PROBE, _VARIANCE = range(2, 7)
_LARGEST = sys.float_info.max

OUT_OF_RANGE = -2
"""In place of the rank of a fit with a coefficient that float64 cannot hold."""


class Fits(NamedTuple):
    """The last axis has an entry for each fit. What is not wanted has no rows."""

    ranks: Array
    r2: Floats  # one row
    predicted: Floats  # one row, for the probes
    coef: Floats  # a row for each feature, the ones first
    errors: Floats
    pivots: Floats


class Lanes(NamedTuple):
    """Fits that wait to be solved. Along a last axis, each entry takes a whole register."""

    intercept: bool
    tolerances: Floats
    matrix: Floats  # the upper triangle of the sums, which becomes D and Lᵀ
    columns: Floats  # here the shifts are in scaled units
    fit: Floats  # one double-double row
    counts: Floats  # of each fit's rows
    ranks: Floats


def new_lanes(intercept: bool, tolerances: Floats) -> Lanes:
    size = len(tolerances)
    matrix = aligned_zeros(2 * size, size * LANES).reshape(2, size, -1)
    columns = aligned_zeros(_VARIANCE + 1, size * LANES)
    fit = aligned_zeros(2, size * LANES).reshape(2, 1, -1)
    return Lanes(intercept, tolerances, matrix, columns, fit, np.zeros(LANES), np.zeros(LANES))


@inlined
def _entry(matrix: Floats, row: int, column: int) -> Pair:
    return load_run(matrix, row, column * LANES)


@inlined
def _subtract(matrix: Floats, row: int, column: int, first: Pair, second: Pair) -> None:
    product = multiply(first, (second[0] * -1.0, second[1] * -1.0))
    store_run(matrix, row, column * LANES, add(_entry(matrix, row, column), product))


@inlined
def _get(columns: Floats, row: int, column: int) -> Vector:
    return load(at(columns, (row, column * LANES)), 1)


@inlined
def _put(columns: Floats, row: int, column: int, values: Vector) -> None:
    store(at(columns, (row, column * LANES)), values)


@inlined
def _size(values: Vector) -> Vector:
    return larger(values, values * -1.0)


@inlined
def enter(lanes: Lanes, lane: int, sums: Floats, frame: Floats, rows: float) -> None:
    """Copy moments into a lane. Without an intercept, their shifts must be zero."""
    matrix, columns = lanes.matrix, lanes.columns
    for j in range(sums.shape[1]):
        place = np.uint64(j * LANES + lane)  # unsigned, which spares a test for wrapping round
        for k in range(j + 1):
            matrix[0, k, place], matrix[1, k, place] = sums[0, j, k], sums[1, j, k]
        columns[SHIFT, place] = frame[SHIFT, j] * frame[SCALE, j]
        columns[SCALE, place] = frame[SCALE, j]
    lanes.counts[lane] = rows


@inlined
def enter_probe(lanes: Lanes, lane: int, probes: Floats, row: int) -> None:
    """After `enter`, the features of a row to predict. `probes` is parts × rows × features."""
    columns = lanes.columns
    for j in range(probes.shape[2]):
        place = j * LANES + lane
        scale, low = columns[SCALE, place], probes[1, row, j] if len(probes) > 1 else 0.0
        columns[_PROBE, place] = (probes[0, row, j] * scale - columns[SHIFT, place]) + low * scale


@inlined
def _regress(matrix: Floats, column: int, fit: Floats) -> None:
    """fit = the regression of a column on the earlier ones, in the frame's units."""
    for k in range(column - 1, -1, -1):
        store_run(fit, 0, k * LANES, _entry(matrix, k, column))
    for k in range(column - 1, 0, -1):
        coefficient = _entry(fit, 0, k)
        for i in range(k):
            _subtract(fit, 0, i, _entry(matrix, i, k), coefficient)


@inlined
def _regress_unshifted(lanes: Lanes, column: int) -> None:
    fit, zero = lanes.fit, full(0.0, 1)
    _regress(lanes.matrix, column, fit)
    store_run(fit, 0, 0, add(_entry(fit, 0, 0), (_get(lanes.columns, SHIFT, column), zero)))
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
def _eliminate(matrix: Floats, k: int, pivot: Vector) -> None:
    """Take column k out of the later ones, in the lanes where it has a pivot."""
    size, divisor = matrix.shape[1], _entry(matrix, k, k)
    for j in range(k + 1, size):
        high, low = divide(_entry(matrix, k, j), divisor)
        ratio = if_above(pivot, 0.0, high, 0.0), if_above(pivot, 0.0, low, 0.0)
        for i in range(j, size):
            _subtract(matrix, j, i, _entry(matrix, k, i), ratio)
        store_run(matrix, k, j * LANES, ratio)


@inlined
def _factorise(lanes: Lanes) -> tuple[Vector, Vector, Vector]:
    """The rank, the residual sum of squares, and the target's spread."""
    matrix, columns = lanes.matrix, lanes.columns
    target, weight = matrix.shape[1] - 1, _entry(matrix, 0, 0)[0]
    for j in range(1, target):
        shift = _get(columns, SHIFT, j)
        cross = shift * (2.0 * _entry(matrix, 0, j)[0] + shift * weight)
        _put(columns, _ROUNDING, j, lanes.tolerances[j] * root(_entry(matrix, j, j)[0] + cross))
    square = spread = _entry(matrix, target, target)[0]
    rank = full(0.0, 1)
    for k in range(target):
        pivot = _pivot(lanes, k) if k else weight * (1.0 if lanes.intercept else 0.0)
        _put(columns, _PIVOT, k, pivot)
        rank = rank + if_above(pivot, 0.0, 1.0, 0.0)
        _eliminate(matrix, k, pivot)
        if k == 0:
            spread = _entry(matrix, target, target)[0]
    remainder = _entry(matrix, target, target)[0]
    return rank, if_above(remainder, PERFECT_BELOW * square, remainder, 0.0), spread


@inlined
def _r2(lanes: Lanes, residual: Vector, spread: Vector) -> Vector:
    """From a sum of squares, where 1 − residual / spread would cancel."""
    target, explained = lanes.matrix.shape[1] - 1, full(0.0, 1)
    for k in range(1, target):
        along = _entry(lanes.matrix, k, target)[0]
        explained = explained + along * _get(lanes.columns, _PIVOT, k) * along
    return if_above(spread, 0.0, explained / (explained + residual), math.nan)


@routine
def _invert(lanes: Lanes) -> None:
    """Fill _VARIANCE with the diagonal of (XᵀX)⁻¹."""
    columns = lanes.columns
    for j in range(lanes.matrix.shape[1] - 1):
        pivot = _get(columns, _PIVOT, j)
        _put(columns, _VARIANCE, j, 1.0 / pivot)
        if j:
            _regress_unshifted(lanes, j)
        for k in range(j):
            part = _entry(lanes.fit, 0, k)[0]
            added = if_above(pivot, 0.0, part * part / pivot, 0.0)
            _put(columns, _VARIANCE, k, _get(columns, _VARIANCE, k) + added)


@inlined
def _reported(lanes: Lanes, j: int, values: Vector) -> Vector:
    """A coefficient or its error in the user's units, or NaN for a dependent feature."""
    columns = lanes.columns
    # In two halves, as the ratio of the scales can itself overflow.
    half = root(_get(columns, SCALE, j)) / root(_get(columns, SCALE, lanes.matrix.shape[1] - 1))
    return if_above(_get(columns, _PIVOT, j), 0.0, values * half * half, math.nan)


@routine
def _predict(lanes: Lanes, weight: Vector, result: int, count: int) -> None:
    """Eliminate the probe as one more row. What is left of a dependent column must be rounding."""
    matrix, columns, fit = lanes.matrix, lanes.columns, lanes.fit
    target, zero = matrix.shape[1] - 1, full(0.0, 1)
    for j in range(target):
        store_run(fit, 0, j * LANES, (_get(columns, _PROBE, j), zero))
    store_run(fit, 0, target * LANES, (_get(columns, SHIFT, target) * -1.0, zero))
    for k in range(target):
        for j in range(k + 1, target + 1):
            _subtract(fit, 0, j, _entry(matrix, k, j), _entry(fit, 0, k))
    value = _entry(fit, 0, target)[0] * -1.0 / _get(columns, SCALE, target)
    for j in range(1, target):
        rounding = 64.0 * _get(columns, _BOUND, j) / root(weight)
        slack = 1e-8 * _size(_get(columns, _PROBE, j)) + rounding
        if_dependent = if_above(_size(_entry(fit, 0, j)[0]), slack, math.nan, value)
        value = if_above(_get(columns, _PIVOT, j), 0.0, value, if_dependent)
    store_first(result, value, count)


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
    features, weight = lanes.matrix.shape[1] - 1, _entry(lanes.matrix, 0, 0)[0]
    rank, residual, spread = _factorise(lanes)
    if len(fits.predicted):
        _predict(lanes, weight, at(fits.predicted, (0, first)), count)
    if len(fits.r2):
        store_first(at(fits.r2, (0, first)), _r2(lanes, residual, spread), count)
    for j in range(len(fits.pivots)):
        store_first(at(fits.pivots, (j, first)), _get(lanes.columns, _PIVOT, j), count)
    _regress_unshifted(lanes, features)
    verdict = rank
    for j in range(features):
        scaled = _entry(lanes.fit, 0, j)[0]
        coef = _reported(lanes, j, scaled)
        store_first(at(fits.coef, (j, first)), coef, count)
        lost = _is_out_of_range(lanes, j, scaled, coef, spread)
        verdict = if_above(lost, 0.0, float(OUT_OF_RANGE), verdict)
    store(at(lanes.ranks, 0), verdict)
    for lane in range(count):
        fits.ranks[first + lane] = lanes.ranks[lane]
    if len(fits.errors):
        _invert(lanes)
        spare = load(at(lanes.counts, 0), 1) - rank
        sigma = root(if_above(spare, 0.0, residual / spare, math.nan))
        for j in range(features):
            error = _reported(lanes, j, root(_get(lanes.columns, _VARIANCE, j)) * sigma)
            store_first(at(fits.errors, (j, first)), error, count)
