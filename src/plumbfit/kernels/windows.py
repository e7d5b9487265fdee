"""A fit for each window of rows, without ever subtracting a row.

A window is split at a pivot. Sums from each earlier row up to the pivot are stored, the sum past
the pivot grows as the window slides, and the window's moments are one of each. When the window's
start passes the pivot, or the frame no longer suits it, its last row becomes the next pivot.
"""

import math
from typing import NamedTuple

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel, routine
from plumbfit.kernels.double_double import (
    add,
    divide,
    get,
    load_run,
    multiply,
    store_run,
)
from plumbfit.kernels.frames import SCALE, SHIFT, fit_range
from plumbfit.kernels.lanes import WIDTH, Fits, Lanes, Unrolled, enter, enter_probe, size_of, solve
from plumbfit.kernels.many import clear
from plumbfit.kernels.memory import at, load, load_first
from plumbfit.kernels.simd import LANES, larger, smaller

# The share of a column's sum of squares that is due to its mean, and so cancels in the solution.
_OFF_CENTRE = 15 / 16  # this much moves the frame
_WORTH_MOVING = 1 / 2  # and then this much moves a column with it
_MOST_MOVES = 3  # for one window; a far shift goes to zero first, and from there to the mean
_RUN = 1024  # rows summed apart, as rounding over millions in a row would pass for a remainder


class Windows(NamedTuple):
    """Ranges of rows, of which neither end ever goes back."""

    rows: Floats  # parts × rows × columns: the high parts and, if there are any, the low ones
    weights: Floats  # or empty
    starts: Integers
    stops: Integers
    probes: Floats  # parts × windows × features: a row for each to predict, or no parts


class Sums(NamedTuple):
    """Work space. Rows are padded to whole registers."""

    unrolled: Unrolled
    weighted: bool  # otherwise the first entry is the window's length
    marks: Floats  # up to the pivot, from every len(tails)-th row; the first stays zero
    tails: Floats  # the same from each row of the stretch that the start is in
    head: Floats  # past the pivot, but for the whole runs
    runs: Floats  # those
    window: Floats
    frame: Floats  # its shifts and scales alone
    row: Floats  # one, in that frame


@kernel
def find_starts(
    high: Floats,
    low: Floats,
    edge_high: Floats,
    edge_low: Floats,
    unit: float,
    firsts: Integers,
    starts: Integers,
) -> None:
    """For each row, the first of its series whose time, high·unit + low, is past the row's edge."""
    row = 0
    for k in range(len(high)):
        row = max(row, firsts[k])
        while row < k and (high[row] - edge_high[k]) * unit + (low[row] - edge_low[k]) <= 0.0:
            row += 1
        starts[k] = row


@kernel
def needs_scaling(values: Floats) -> bool:
    """Whether any value alone would get a scale from `scale_for`."""
    found = False
    for i in range(len(values)):
        size = abs(values[i])
        found |= (size > 2.0**64) | ((size < 2.0**-64) & (size > 0.0))
    return found


@kernel
def fit_frames(
    values: Floats, starts: Integers, stops: Integers, frames: Floats, column: int, tails: Floats
) -> None:
    """Fit a column of each window's frame to its values. `tails` is for the ranges to the pivot."""
    pivot = added = -1
    low, high = math.inf, -math.inf
    for k in range(len(starts)):
        start, stop = starts[k], stops[k]
        if start == stop:
            continue
        if start > pivot:
            pivot, added = stop - 1, stop
            low = high = values[pivot]
            for back in range(stop - start):
                low, high = smaller(low, values[pivot - back]), larger(high, values[pivot - back])
                tails[back, 0], tails[back, 1] = low, high
            low = high = values[pivot]
        for row in range(added, stop):
            low, high = smaller(low, values[row]), larger(high, values[row])
        added, tail = stop, tails[pivot - start]
        fit_range(frames[k], column, smaller(low, tail[0]), larger(high, tail[1]), False)


@inlined
def _is_summed(sums: Sums, j: int) -> bool:
    """Without weights, row 0 is only a count. Skipping it pays where the loops are unrolled."""
    return j > 0 or sums.weighted or not len(sums.unrolled)


@inlined
def add_row(result: Floats, earlier: Floats, windows: Windows, sums: Sums, row: int) -> None:
    """result = earlier + w·z zᵀ."""
    rows, frame, z, size = windows.rows, sums.frame, sums.row, size_of(sums.unrolled, result)
    for j in range(0, size, LANES):
        high = load_first(at(rows, (0, row, j)), size - j)
        low = load_first(at(rows, (len(rows) - 1, row, j)), (size - j) * (len(rows) - 1))
        scale = load(at(frame, (SCALE, j)), 1)
        shift = load(at(frame, (SHIFT, j)), 1) * scale
        store_run(z, 0, j, add((high * scale, low * scale), (shift * -1.0, shift * 0.0)))
    for k in range(0, size, LANES):
        run = load_run(z, 0, k)
        if len(windows.weights):
            run = multiply(run, (windows.weights[row] * frame[SCALE, size], 0.0))
        for j in range(k, size):
            if _is_summed(sums, j):
                store_run(result, j, k, add(load_run(earlier, j, k), multiply(run, get(z, 0, j))))


@inlined
def _join(result: Floats, first: Floats, second: Floats, sums: Sums) -> None:
    size = size_of(sums.unrolled, result)
    for k in range(0, size, LANES):
        for j in range(k, size):
            if _is_summed(sums, j):
                store_run(result, j, k, add(load_run(first, j, k), load_run(second, j, k)))


@routine
def _fill_marks(windows: Windows, sums: Sums, pivot: int, last: int) -> None:
    marks, stretch = sums.marks, len(sums.tails)
    for mark in range(1, last + 1):
        clear(marks[mark])
        for back in range((mark - 1) * stretch, mark * stretch):
            add_row(marks[mark], marks[mark], windows, sums, pivot - back)
        _join(marks[mark], marks[mark], marks[mark - 1], sums)


@routine
def _fill_tails(windows: Windows, sums: Sums, mark: int, row: int, count: int) -> None:
    """From a mark, add `count` rows, going back from this one."""
    for back in range(count):
        earlier = sums.tails[back - 1] if back else sums.marks[mark]
        add_row(sums.tails[back], earlier, windows, sums, row - back)


@routine
def _rescale(frame: Floats, wanted: Floats) -> bool:
    """Take up the wanted scales, and say whether any is new."""
    changed = False
    for j in range(wanted.shape[1]):
        if frame[SCALE, j] != wanted[SCALE, j]:
            frame[SHIFT, j], frame[SCALE, j], changed = 0.0, wanted[SCALE, j], True
    return changed


@inlined
def _is_off_centre(window: Floats, frame: Floats, j: int, share: float) -> bool:
    """Whether the mean has this share of the sum of squares, and a shift could come nearer it."""
    total, weight = window[0, j, 0], window[0, 0, 0]
    return bool(
        total * total > share * window[0, j, j] * weight
        and abs(total / weight) > 2.0**-53 * abs(frame[SHIFT, j] * frame[SCALE, j])
    )


@inlined
def needs_centring(window: Floats, frame: Floats, size: int) -> bool:
    found = False
    for j in range(1, size):
        found |= _is_off_centre(window, frame, j, _OFF_CENTRE)
    return found


@routine
def centre(window: Floats, frame: Floats) -> None:
    """Move shifts to the means, or to zero where that may be as good."""
    for j in range(1, window.shape[1]):
        if _is_off_centre(window, frame, j, _WORTH_MOVING):
            offset = divide(get(window, j, 0), get(window, 0, 0))
            mean = add(offset, (frame[SHIFT, j] * frame[SCALE, j], 0.0))[0]
            most_variance = window[0, j, j] / window[0, 0, 0] - (1 - 2.0**-40) * offset[0] ** 2
            frame[SHIFT, j] = mean / frame[SCALE, j] if mean * mean > most_variance else 0.0


@routine
def _note_squares(squares: Floats, window: Floats, frame: Floats, wanted: Floats) -> None:
    """The sums of squares about the wanted shifts."""
    for j in range(len(squares)):
        gap = frame[SHIFT, j] * frame[SCALE, j] - wanted[SHIFT, j] * frame[SCALE, j]
        squares[j] = window[0, j, j] + gap * (2.0 * window[0, j, 0] + gap * window[0, 0, 0])


@inlined
def finish(
    windows: Windows, k: int, sums: Sums, rows: float, lanes: Lanes, fits: Fits, first: int
) -> None:
    """Put the sums of window k in a lane, and solve once there is no more to wait for."""
    lane = k % WIDTH
    enter(lanes, lane, sums.window, sums.frame, rows)
    if len(windows.probes):
        enter_probe(lanes, lane, windows.probes, first + k)
    if lane == WIDTH - 1 or k == len(windows.starts) - 1:
        solve(lanes, fits, first + k - lane, lane + 1)


@kernel
def solve_windows(
    windows: Windows,
    frames: Floats,
    squares: Floats,
    sums: Sums,
    lanes: Lanes,
    fits: Fits,
    first: int,
) -> None:
    """Solve the windows, as the fits from `first` on.

    Given a frame for each, they are summed in its scales, and `squares` gets their sums of squares
    in that frame. Otherwise nothing is scaled.
    """
    head, window, frame, stretch = sums.head, sums.window, sums.frame, len(sums.tails)
    size = size_of(sums.unrolled, window)
    pivot = added = filled = -1  # tails[0] is the sum from the row `filled`
    for k in range(len(windows.starts)):
        start, stop = windows.starts[k], windows.stops[k]
        if len(frames) and _rescale(frame, frames[k]):
            pivot = -1
        for moves in range(_MOST_MOVES + 1):
            if start == stop:
                clear(window)
                break
            if start > pivot:
                pivot, added, filled = stop - 1, stop, -1
                clear(head)
                clear(sums.runs)
                _fill_marks(windows, sums, pivot, (pivot - start) // stretch)
            if start > filled:
                mark = (pivot - start) // stretch
                filled = pivot - mark * stretch
                _fill_tails(windows, sums, mark, filled, filled - start + 1)
            for row in range(added, stop):
                add_row(head, head, windows, sums, row)
                if (row - pivot) % _RUN == 0:
                    _join(sums.runs, sums.runs, head, sums)
                    clear(head)
            added = stop
            _join(window, head, sums.tails[filled - start], sums)
            if stop - pivot > _RUN:
                _join(window, window, sums.runs, sums)
            if not sums.weighted:
                window[0, 0, 0] = stop - start
            if moves == _MOST_MOVES or not (
                lanes.intercept and needs_centring(window, frame, size)
            ):
                break
            centre(window, frame)
            pivot = -1
        if len(frames):
            _note_squares(squares[k], window, frame, frames[k])
        finish(windows, k, sums, float(stop - start), lanes, fits, first)
