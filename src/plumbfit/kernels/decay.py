"""A fit for each row of a series, on all its rows so far, with weights that fade.

The latest row has its own weight, and the sums fade before each row is added. So the weights never
leave float64's range however long the series is, and no row is ever subtracted.

Fading says what matters, not what is noisy. So the errors are a sandwich, whose meat is the same
sums with each fading factor squared.
"""

import math
from typing import NamedTuple

from plumbfit.arrays import Floats
from plumbfit.kernels.compiler import inlined, kernel, routine
from plumbfit.kernels.double_double import load_run, multiply, put, store_run
from plumbfit.kernels.frames import SCALE, SHIFT, move, scale_for
from plumbfit.kernels.lanes import FORGOTTEN, WIDTH, Fits, Lanes, enter_meat
from plumbfit.kernels.many import clear, copy
from plumbfit.kernels.simd import LANES, if_above, larger, smaller
from plumbfit.kernels.windows import Sums, Windows, add_row, centre, finish, needs_centring

_NEGLIGIBLE = 2.0**-900  # any sum, which would otherwise linger among the slow subnormal numbers
_LARGEST_STEP = 2.0**896  # from one scale to the next


class Work(NamedTuple):
    wanted: Floats  # the frame to move to
    meat: Floats  # or empty, if there are to be no errors
    meat_frame: Floats  # always that of the sums


@routine
def _move(sums: Sums, work: Work) -> None:
    move(sums.window, sums.frame, work.wanted)
    if len(work.meat):
        move(work.meat, work.meat_frame, work.wanted)


@inlined
def _fade(total: Floats, factor: float) -> None:
    for k in range(0, total.shape[1], LANES):
        for j in range(k, total.shape[1]):
            high, low = multiply(load_run(total, j, k), (factor, 0.0))
            kept = if_above(larger(high, high * -1.0), _NEGLIGIBLE, 1.0, 0.0)
            store_run(total, j, k, (high * kept, low * kept))


@inlined
def _is_out_of_scale(value: float, scale: float) -> bool:
    size = abs(value) * scale
    return (size > 2.0**64) | ((size < 2.0**-64) & (value != 0.0))


@routine
def _make_room(sums: Sums, work: Work, values: Floats, weight: float) -> None:
    """Move to a frame that suits both the sums and one more row."""
    total, frame, wanted, size = sums.window, sums.frame, work.wanted, sums.window.shape[1]
    for _ in range(2):  # from one end of float64 to the other takes two steps
        copy(wanted, frame)
        held = total[0, 0, 0]
        for j in range(1, size + 1):
            if j == size:
                reach = larger(weight, held / frame[SCALE, j])
            else:
                spread = math.sqrt(abs(total[0, j, j]) / held) if held > 0.0 else 0.0
                reach = larger(abs(values[j]), abs(frame[SHIFT, j]))
                reach = larger(reach, spread / frame[SCALE, j])
            least, most = frame[SCALE, j] / _LARGEST_STEP, frame[SCALE, j] * _LARGEST_STEP
            wanted[SCALE, j] = smaller(larger(scale_for(reach), least), most)
        _move(sums, work)


@routine
def _shift_to(sums: Sums, work: Work, values: Floats) -> None:
    copy(work.wanted, sums.frame)
    for j in range(1, sums.window.shape[1]):
        work.wanted[SHIFT, j] = values[j]
    _move(sums, work)


@routine
def _forget(total: Floats, j: int) -> None:
    for k in range(total.shape[1]):
        put(total, max(j, k), min(j, k), (0.0, 0.0))


@inlined
def _take_in(
    windows: Windows, sums: Sums, work: Work, row: int, weight: float, intercept: bool
) -> None:
    total, frame, size = sums.window, sums.frame, sums.window.shape[1]
    strays = _is_out_of_scale(weight, frame[SCALE, size])
    for j in range(1, size):
        strays |= _is_out_of_scale(windows.rows[0, row, j], frame[SCALE, j])
    if strays:
        _make_room(sums, work, windows.rows[0, row], weight)
    # A row that outweighs all the others would round them away, unless it is at the centre.
    if intercept and weight * frame[SCALE, size] > total[0, 0, 0]:
        _shift_to(sums, work, windows.rows[0, row])
    add_row(total, total, windows, sums, row)
    if len(work.meat):
        add_row(work.meat, work.meat, windows, sums, row)
    for j in range(1, size):
        if total[0, j, j] < FORGOTTEN and total[0, j, j] != 0.0:
            _forget(total, j)
    if intercept and needs_centring(total, frame, size):
        copy(work.wanted, frame)
        centre(total, work.wanted)
        _move(sums, work)


@kernel
def solve_fading(
    windows: Windows,
    half_lives: Floats,
    squares: Floats,
    extremes: Floats,
    sums: Sums,
    work: Work,
    lanes: Lanes,
    fits: Fits,
    first: int,
) -> None:
    """Solve windows that each reach back to their series' start, as the fits from `first` on.

    `half_lives` has the time from the row before to each row. For each window, `squares` gets the
    sums of squares, and `extremes` the least and the largest weight, in their own frame.
    """
    total, frame, size = sums.window, sums.frame, sums.window.shape[1]
    start = added = -1
    elapsed, factor, least, largest, count = 0.0, 1.0, 0.0, 0.0, 0.0
    for k in range(len(windows.starts)):
        if windows.starts[k] != start:
            start = added = windows.starts[k]
            least, largest, count = math.inf, 0.0, 0.0
            clear(total)
            for j in range(size + 1):
                frame[SHIFT, j], frame[SCALE, j] = 0.0, 1.0
            if len(work.meat):
                clear(work.meat)
                copy(work.meat_frame, frame)
        for row in range(added, windows.stops[k]):
            weight = windows.weights[row] if len(windows.weights) else 1.0
            if row > start:
                if half_lives[row] != elapsed:
                    elapsed, factor = half_lives[row], 2.0 ** -half_lives[row]
                _fade(total, factor)
                if len(work.meat):
                    _fade(work.meat, factor * factor)
                least = least * factor if least > _NEGLIGIBLE else 0.0
            _take_in(windows, sums, work, row, weight, lanes.intercept)
            least, largest = smaller(least, weight), larger(largest * factor, weight)
            count = count * factor + 1.0
        added = windows.stops[k]
        for j in range(size):
            squares[k, j] = total[0, j, j]
        extremes[k, 0], extremes[k, 1] = least * frame[SCALE, size], largest * frame[SCALE, size]
        if len(work.meat):
            enter_meat(lanes, k % WIDTH, work.meat)
        finish(windows, k, sums, count, lanes, fits, first)
