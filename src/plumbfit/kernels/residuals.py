"""Σ w·z·r for each column z and a residual r, in double-double: the refinement of rough moments."""

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel
from plumbfit.kernels.conditioning import shift_and_scale
from plumbfit.kernels.double_double import (
    Pair,
    add,
    add_loosely,
    get,
    load_run,
    multiply,
    store_run,
)
from plumbfit.kernels.frames import SCALE, SHIFT
from plumbfit.kernels.memory import at, convert, gather, load, load_first, prefetch, store
from plumbfit.kernels.packing import BLOCK, locate, pack
from plumbfit.kernels.simd import LANES, fma, fms, full, larger, total, totals

SHIFTS, FACTORS, REACHES = range(3)  # a reach is the most that a shifted value can be
_MARGIN = 2.25  # sums stay within a factor of two of their bias, so their differences are exact
_ROWS_AHEAD = 3 * LANES


@inlined
def _add_to(lanes: Floats, row: int, column: int, values: Pair) -> None:
    store_run(lanes, row, column, add(load_run(lanes, row, column), values))


@kernel
def correlate(
    sources: Integers,
    weighted: bool,
    start: int,
    stop: int,
    frame: Floats,
    combination: Floats,
    lanes: Floats,
    errors: Floats,
    panel: Floats,
    pieces: Integers,
) -> None:
    """With r = Σ combination[j]·zⱼ, add Σ w·zⱼ·r to the lanes of row j, and Σ w·r² to the last.

    `errors` is work space for a block's r and w·r. Rows of weight zero must have been left out.
    """
    lines, zero = len(combination), full(0.0, 1)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        pack(sources, first, count, panel, 1)
        locate(sources, first + BLOCK, pieces)
        for row in range(0, count, LANES):
            store(at(panel, (0, row)), full(1.0, 1))
            store_run(errors, 0, row, (zero, zero))
        for line in range(lines):
            if count < BLOCK or frame[SHIFT, line] != 0.0 or frame[SCALE, line] != 1.0:
                shift_and_scale(panel, line, count, frame[SHIFT, line], frame[SCALE, line])
            factor = combination[line]
            for row in range(0, count, LANES):
                z = load(at(panel, (line, row)), 1)
                term = z * factor, fms(z, factor, z * factor)
                store_run(errors, 0, row, add_loosely(load_run(errors, 0, row), term))
        for row in range(0, count, LANES):
            high, low = load_run(errors, 0, row)
            error = pulled = add((high, zero), (low, zero))  # after cancelling, low may be larger
            if weighted:
                weights = load_first(at(panel, (lines, row)), count - row) * frame[SCALE, lines]
                pulled = multiply(error, (weights, zero))
            store_run(errors, 1, row, pulled)
            _add_to(lanes, lines, 0, multiply(error, pulled))
        for line in range(lines):
            pull, upcoming = (zero, zero), pieces[max(line - 1, 0)]
            for row in range(0, count, LANES):
                prefetch(upcoming + 8 * row)
                z = load(at(panel, (line, row)), 1)
                pull = add_loosely(pull, multiply((z, zero), load_run(errors, 1, row)))
            _add_to(lanes, line, 0, pull)


@kernel
def correlate_rows(
    sources: Integers,
    start: int,
    stop: int,
    columns: Floats,
    constant: float,
    target_shift: float,
    lanes: Floats,
    sums: Floats,
    errors: Floats,
) -> None:
    """The same for unweighted rows of float64, read where they lie, in a third of the time.

    The sources are X and y, r is y + constant + X·factors, and the rows fill whole registers.
    `columns` has the rows named above. The products with X go to `sums`, in place of their lanes.
    Sums start at a bias, as in `kernels.tiles`.
    """
    step, width, zero, bias = sources[0, 1], sources[0, 3], full(0.0, 1), 0.0
    for j in range(width):
        bias += _MARGIN * abs(columns[FACTORS, j]) * columns[REACHES, j]
    for top in range(start, stop, LANES):
        corner = sources[0, 0] + top * step
        upcoming = corner + _ROWS_AHEAD * step
        high, low = full(bias, LANES), full(0.0, LANES)
        for j in range(0, width, LANES):
            for _ in range(LANES // 2):  # half here and half below, so that memory never rests
                prefetch(upcoming)
                upcoming += 8 * LANES
            z = convert(corner + 8 * j, step, 0, width - j, LANES)
            z = z - load(at(columns, (SHIFTS, j)), 1)
            factors = load(at(columns, (FACTORS, j)), 1)
            after = fma(z, factors, high)
            high, low = after, low + fma(z, factors, high - after)
        y = gather(sources[1, 0] + top * sources[1, 1], sources[1, 1]) - target_shift
        error = add(add((y, zero), (zero + constant, zero)), (totals(high - bias), totals(low)))
        error = add((error[0], zero), (error[1], zero))
        store_run(errors, 0, 0, error)
        _add_to(lanes, 0, 0, error)
        _add_to(lanes, width + 1, 0, multiply(error, (y, zero)))
        _add_to(lanes, width + 2, 0, multiply(error, error))
        size = _MARGIN * total(larger(error[0], zero - error[0]))
        for j in range(0, width, LANES):
            for _ in range(LANES // 2):
                prefetch(upcoming)
                upcoming += 8 * LANES
            biases = load(at(columns, (REACHES, j)), 1) * size
            pull, lost = biases, zero
            for row in range(LANES):
                x = load_first(corner + row * step + 8 * j, width - j)
                x, r = x - load(at(columns, (SHIFTS, j)), 1), get(errors, 0, row)
                pulled = fma(x, r[0], pull)
                pull, lost = pulled, lost + fma(x, r[1], fma(x, r[0], pull - pulled))
            _add_to(sums, 0, j, (pull - biases, lost))
