"""Σ w·z·r for each column z and a residual r, in double-double: the refinement of rough moments."""

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import kernel
from plumbfit.kernels.conditioning import shift_and_scale
from plumbfit.kernels.double_double import add, add_loosely, load_run, multiply, store_run
from plumbfit.kernels.frames import SCALE, SHIFT
from plumbfit.kernels.memory import at, load, load_first, prefetch, store
from plumbfit.kernels.packing import BLOCK, locate, pack
from plumbfit.kernels.simd import LANES, fms, full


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
            store_run(lanes, lines, 0, add(load_run(lanes, lines, 0), multiply(error, pulled)))
        for line in range(lines):
            total, upcoming = (zero, zero), pieces[max(line - 1, 0)]
            for row in range(0, count, LANES):
                prefetch(upcoming + 8 * row)
                z = load(at(panel, (line, row)), 1)
                total = add_loosely(total, multiply((z, zero), load_run(errors, 1, row)))
            store_run(lanes, line, 0, add(load_run(lanes, line, 0), total))
