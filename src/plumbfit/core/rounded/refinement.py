"""Precision on demand, for a fit that keeps its moments. See `core.rounded.precision` for the rule.

Float64 products cost half of exact ones. They give a first solution θ̃, and a second pass measures
the true loss and gradient there. The target's moments are then set so that they reproduce both,
which leaves an error of 1e-16·‖θ − θ̃‖²: nothing at the solution, and a little elsewhere.
"""

import math
import operator
from dataclasses import replace

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.doubles import EXACT_INTEGERS
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import Grade, Moments, Pass
from plumbfit.core.parallel.blas import serial_blas
from plumbfit.core.parallel.threads import fold
from plumbfit.core.rounded.precision import factor_of, is_worth_rounding
from plumbfit.kernels import forms, residuals
from plumbfit.kernels.frames import HIGH, LOW, SHIFT
from plumbfit.kernels.packing import BLOCK, new_panel
from plumbfit.kernels.simd import LANES
from plumbfit.kernels.tiles import padded

_LEAST_COLUMNS = 96  # with fewer, exact sums cost no more than float64 ones and a second pass
_LEAST_ROWS = 8  # for each column; with fewer, the factorisation is most of the cost
_LEAST_VALUES = 2_000_000
_MOST_CONDITION = 2e4  # standard errors get no refinement, and must keep 11 digits
_HOPELESS = 3 * _MOST_CONDITION  # a pilot's few rows overstate it about twice


def quickest_moments(block: Block, intercept: bool, l2: float) -> Moments:
    """Moments that give every promised digit of this problem's solution. `block` has one target."""
    width = block.size - 2
    is_tall = block.rows > _LEAST_ROWS * block.size
    is_large = is_tall and width >= _LEAST_COLUMNS and block.rows * width >= _LEAST_VALUES
    if not is_large or not is_worth_rounding(block, width, intercept, hopeless=_HOPELESS):
        return Moments.of(block)
    rough = Moments.of(block, rough=True)
    if block.has_wide_type and np.abs(rough.ranges).max() >= EXACT_INTEGERS:
        return Moments.of(block)  # the second pass reads no low parts
    rough = rough if intercept else rough.reframed(0.0, rough.scale)
    with serial_blas():
        combination = _residual_combination(rough, intercept, l2)
    if combination is None:
        return Moments.of(block)
    return _refined(rough, block.counted(), combination)


def _residual_combination(moments: Moments, intercept: bool, l2: float) -> Floats | None:
    """(−θ̃, 1) in the frame's units; None if float64 cannot be trusted with this problem.

    It is judged without the penalty, as the moments also give the rank, and outlive the penalty.
    """
    width, sums = moments.size - 2, moments.sums[0]
    factor = factor_of(moments, width, intercept)
    if factor is None or factor.condition > _MOST_CONDITION:
        return None
    if l2 and (factor := factor_of(moments, width, intercept, l2)) is None:
        return None
    means = sums[1:, 0] / moments.weight * intercept
    slopes = factor.solve(sums[-1, 1:-1] - means[:-1] * sums[-1, 0])
    return np.concatenate([[means[:-1] @ slopes - means[-1]], -slopes, [1.0]])


def true_products(block: Block, frame: Floats, combination: Floats) -> Floats:
    """Σ w·z·r for each framed column z, and then Σ w·r², where r is this combination of them."""
    reader, size = Pass(block), block.size
    reaches = np.abs(frame[LOW : HIGH + 1, 1:-2] - frame[SHIFT, 1:-2]).max(axis=0)
    in_place = _lies_in_rows(block) and np.isfinite(reaches).all()

    def packed(start: int, stop: int) -> Floats:
        lanes, errors = np.zeros((2, size + 1, LANES)), np.empty((2, 2, BLOCK))
        work = errors, new_panel(size + 1), np.empty(size - 1 + reader.weighted, np.int64)
        residuals.correlate(
            reader.sources, reader.weighted, start, stop, frame, combination, lanes, *work
        )
        return lanes

    def unpacked(start: int, stop: int) -> Floats:
        columns, lanes = np.zeros((3, padded(size))), np.zeros((2, size + 1, LANES))
        columns[:, : size - 2] = frame[SHIFT, 1:-2], combination[1:-1], reaches
        sums, ends = np.zeros((2, 1, padded(size))), (combination[0], frame[SHIFT, -2])
        work = np.empty((2, 1, LANES))
        residuals.correlate_rows(reader.sources, start, stop, columns, *ends, lanes, sums, work)
        lanes[:, 1:-2, 0] = sums[:, 0, : size - 2]
        return lanes

    def of_span(span: tuple[int, int]) -> list[Floats]:
        start, stop = span
        edge = stop - (stop - start) % LANES if in_place else start
        parts = (unpacked, start, edge), (packed, edge, stop)
        return [read(first, last) for read, first, last in parts if first < last]

    parts: list[Floats] = fold(of_span, block.spans(size, overhead=1e4 * size), operator.add)
    terms = np.hstack([half for lanes in parts for half in lanes])
    return np.array(list(map(math.fsum, terms.tolist())))


def _lies_in_rows(block: Block) -> bool:
    """Whether it is one matrix of contiguous rows and a target, all float64 and unweighted."""
    X, *targets = block.dense
    is_plain = block.weights is None and [y.dtype for y in targets] == [np.float64]
    return is_plain and X.dtype == np.float64 and X.strides[-1] == X.itemsize


def _refined(moments: Moments, block: Block, combination: Floats) -> Moments:
    size = moments.size
    *true_pulls, true_sum = true_products(block, moments.frame, combination).tolist()
    pulls, value = combination[None].copy(), np.empty(1)
    forms.evaluate(
        moments.symmetric(), Moments.empty(size).frame, 1.0, pulls, value, np.empty((2, 2, size))
    )
    changes = np.array(true_pulls) - pulls[0]
    changes[-1] = true_sum - value[0] - 2 * math.fsum(changes[:-1] * combination[:-1])
    high, low = moments.sums[0, -1].copy(), moments.sums[1, -1] + changes
    moments.sums[0, -1] = high + low
    moments.sums[1, -1] = low - (moments.sums[0, -1] - high)
    return replace(moments, grade=Grade.REFINED)
