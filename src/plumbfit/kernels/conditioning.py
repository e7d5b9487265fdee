"""Make a packed panel ready for the tiles: checked, shifted, scaled, weighted and measured."""

import math

from plumbfit.arrays import Floats
from plumbfit.kernels.compiler import inlined, routine
from plumbfit.kernels.frames import HIGH, LOW, SCALE, SHIFT, fit_range
from plumbfit.kernels.memory import at, load, store
from plumbfit.kernels.packing import BLOCK
from plumbfit.kernels.simd import LANES, fma, fms, full, highest, larger, lowest, smaller, total
from plumbfit.kernels.tiles import MARGIN

_REGISTERS = 4  # independent chains, to hide latency
_STEP = _REGISTERS * LANES


@inlined
def _fill(panel: Floats, line: int, start: int, stop: int, value: float) -> None:
    for row in range(start, stop):
        panel[line, row] = value


@routine
def _measure(panel: Floats, line: int, count: int) -> tuple[float, float, float]:
    """The lowest value of a line, its highest, and its sum of squares, which shows any NaN."""
    low, high = full(math.inf, _REGISTERS), full(-math.inf, _REGISTERS)
    squares = full(0.0, _REGISTERS)
    stop = (count + _STEP - 1) // _STEP * _STEP
    _fill(panel, line, count, stop, panel[line, 0])
    for row in range(0, stop, _STEP):
        values = load(at(panel, (line, row)), _REGISTERS)
        low, high = smaller(low, values), larger(high, values)
        squares = fma(values, values, squares)
    _fill(panel, line, count, stop, 0.0)
    return lowest(low), highest(high), total(squares)


@routine
def _widen(frame: Floats, column: int, low: float, high: float, squares: float) -> bool:
    """Make the frame cover a range. False if the values were not all finite."""
    if squares != squares or low == -math.inf or high == math.inf:
        return False
    if low < frame[LOW, column] or high > frame[HIGH, column]:
        fit_range(frame, column, low, high, True)
    return True


@routine
def shift_and_scale(panel: Floats, line: int, count: int, shift: float, scale: float) -> float:
    """Apply a frame to a line, and return its sum of squares."""
    stop = (count + _STEP - 1) // _STEP * _STEP
    _fill(panel, line, count, stop, shift)
    squares = full(0.0, _REGISTERS)
    for row in range(0, stop, _STEP):
        address = at(panel, (line, row))
        values = (load(address, _REGISTERS) - shift) * scale
        store(address, values)
        squares = fma(values, values, squares)
    return total(squares)


@routine
def _weigh(panel: Floats, line: int, weights: int, count: int) -> float:
    """Put w·z, exactly, in the panel's other two parts, and return Σ w·z²."""
    part = len(panel) // 3
    squares = full(0.0, _REGISTERS)
    for row in range(0, count, _STEP):
        values = load(at(panel, (line, row)), _REGISTERS)
        factors = load(at(panel, (weights, row)), _REGISTERS)
        product = values * factors
        store(at(panel, (line + part, row)), product)
        store(at(panel, (line + 2 * part, row)), fms(values, factors, product))
        squares = fma(product, values, squares)
    return total(squares)


@routine
def prepare_weights(panel: Floats, line: int, count: int, frame: Floats, tally: Floats) -> int:
    """Scale the weights in `line`, and add their logarithms to tally[1].

    Rows of weight zero take the values of a row that counts, so that they leave no trace in the
    frame. Returns the number of rows that count, or −1 if a weight is negative or not finite.
    """
    column = frame.shape[1] - 1
    low, high, squares = _measure(panel, line, count)
    if not _widen(frame, column, low, high, squares) or low < 0.0:
        return -1
    if high == 0.0:
        return 0
    kept, product = 0, 1.0
    for row in range(count):  # one logarithm for a run of weights, not one each
        weight = panel[line, row]
        if weight > 0.0:
            kept += 1
            if 1e-200 < product * weight < 1e200:
                product *= weight
            else:
                tally[1] += math.log(product)
                product = weight
    tally[1] += math.log(product)
    if low == 0.0:
        donor = 0
        while panel[line, donor] == 0.0:
            donor += 1
        for other in range(1, line):
            filler = panel[other, donor]
            for row in range(count):
                panel[other, row] = panel[other, row] if panel[line, row] > 0.0 else filler
    shift_and_scale(panel, line, count, 0.0, frame[SCALE, column])
    return kept


@routine
def prepare(panel: Floats, lines: int, count: int, frame: Floats, weighted: bool) -> bool:
    """Bring every line into the frame, which widens to suit. False if a value is not finite."""
    if count < BLOCK or panel[0, BLOCK - 1] == 0.0:
        _fill(panel, 0, 0, count, 1.0)
        _fill(panel, 0, count, BLOCK, 0.0)
    for line in range(lines):
        low, high, squares = (1.0, 1.0, float(count)) if line == 0 else _measure(panel, line, count)
        if not _widen(frame, line, low, high, squares):
            return False
        if frame[SHIFT, line] != 0.0 or frame[SCALE, line] != 1.0:
            squares = shift_and_scale(panel, line, count, frame[SHIFT, line], frame[SCALE, line])
        if weighted:
            squares = _weigh(panel, line, lines, count)
        norm = full(MARGIN * math.sqrt(squares), 1)
        store(at(panel, (line, BLOCK)), norm)
        if weighted:
            store(at(panel, (line + len(panel) // 3, BLOCK)), norm)
    return True
