"""The fits of many windows of rows at once."""

import math

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.many import DROWNED, FITS_A_TASK, Wanted, even_spans, refuse_drowned
from plumbfit.core.moments import Moments, tolerances_of
from plumbfit.core.parallel.threads import for_each, thread_count
from plumbfit.core.weights import are_drowned, may_be_uneven, require_no_underflow
from plumbfit.kernels import decay
from plumbfit.kernels import windows as kernels
from plumbfit.kernels.frames import HIGH, SCALE, SHIFT
from plumbfit.kernels.lanes import Fits, Unrolled, new_lanes, unrolled_for
from plumbfit.kernels.packing import aligned_zeros
from plumbfit.kernels.tiles import padded
from plumbfit.kernels.windows import Sums
from plumbfit.kernels.windows import Windows as Windows

_TAIL_BYTES = 1 << 19  # so that they stay in the cache
_SUMS_A_TASK = 1 << 19  # so that small fits, too, outweigh the setting up of their span


def solve_windows(windows: Windows, wanted: Wanted, float32: frozenset[int]) -> Fits:
    """The rows have the ones first, and positive weights. `float32` is as in `Moments`."""
    rows, weights, starts, stops, _ = windows
    size, counts = rows.shape[-1], stops - starts
    longest = int(counts.max(initial=1))
    tolerances = tolerances_of(size, float32)
    uneven = len(weights) > 0 and bool(may_be_uneven(weights.min(), weights.max()))
    fits = wanted.new_fits(counts, size, uneven)

    def solve(span: slice) -> None:
        part = windows._replace(starts=starts[span], stops=stops[span])
        covered = slice(part.starts[0], part.stops[-1])
        is_plain = not uneven and not any(
            kernels.needs_scaling(values.ravel()) for values in (rows[0, covered], weights[covered])
        )
        frames = np.empty((0, 0, 0)) if is_plain else _frames(part, longest, wanted.intercept)
        squares = np.empty((len(frames), size))
        sums = _new_sums(size, longest, len(weights) > 0, unrolled_for(size))
        lanes = new_lanes(wanted.intercept, tolerances, not is_plain, sums.unrolled)
        kernels.solve_windows(part, frames, squares, sums, lanes, fits, span.start)
        if uneven:
            require_no_underflow(squares, frames)
            logs = np.append(0.0, np.cumsum(np.log(weights[covered])))
            log_weights = logs[part.stops - covered.start] - logs[part.starts - covered.start]
            refuse_drowned(fits, span, squares, frames, log_weights)

    # Each span sums its first window afresh, so it should be much longer than one.
    most = max(8 * longest, 8 * FITS_A_TASK, _SUMS_A_TASK // size**2)
    for_each(solve, even_spans(len(starts), most))
    return fits


def solve_fading(
    windows: Windows, half_lives: Floats, wanted: Wanted, float32: frozenset[int]
) -> Fits:
    """For windows that reach back to their series' start. See `kernels.decay`."""
    size, count = windows.rows.shape[-1], len(windows.starts)
    fits = wanted.new_fits(windows.stops - windows.starts, size, pivots=True)

    def solve(span: slice) -> None:
        part = windows._replace(starts=windows.starts[span], stops=windows.stops[span])
        squares, extremes = (np.empty((len(part.starts), width)) for width in (size, 2))
        sums, tolerances = _new_sums(size, 1, weighted=True), tolerances_of(size, float32)
        lanes = new_lanes(wanted.intercept, tolerances, sandwich=wanted.errors)
        meat = sums.head if wanted.errors else sums.head[:0]
        work = decay.Work(sums.frame.copy(), meat, sums.frame.copy())
        decay.solve_fading(part, half_lives, squares, extremes, sums, work, lanes, fits, span.start)
        few = np.flatnonzero(squares[:, 0] < size * extremes[:, 1])  # rows that have much weight
        few = few[may_be_uneven(*extremes[few].T)]
        frames = np.ones((len(few), HIGH + 1, 1))
        frames[:, HIGH, 0], counts = extremes[few, 1], fits.counts[span][few]
        drowned = are_drowned(squares[few], fits.pivots[:, span][:, few].T, frames, counts)
        fits.ranks[span][few[drowned]] = DROWNED

    # Each span adds up its series from the start, so any cuts give the same bits, and few are best.
    for_each(solve, even_spans(count, max(count // thread_count() + 1, FITS_A_TASK)))
    return fits


def _frames(windows: Windows, longest: int, intercept: bool) -> Floats:
    """For each window, the frame that a fit of its rows alone would be solved in."""
    covered = slice(windows.starts[0], windows.stops[-1])
    starts, stops = windows.starts - covered.start, windows.stops - covered.start
    frames = np.tile(Moments.empty(windows.rows.shape[-1]).frame, (len(starts), 1, 1))
    tails = np.empty((longest, 2))
    for column, values in enumerate([*windows.rows[0, covered].T, windows.weights[covered]]):
        if len(values):
            kernels.fit_frames(values.copy(), starts, stops, frames, column, tails)
    if not intercept:
        frames[:, SHIFT] = 0.0
    return frames


def _new_sums(size: int, longest: int, weighted: bool, unrolled: Unrolled = ()) -> Sums:
    # The stretch sets the order of the additions, so it must not follow the registers' width.
    stretch = min(longest, max(_TAIL_BYTES // (16 * size * (size + 8)), math.isqrt(longest) + 1))
    width = padded(size)
    marks, tails, (head, runs, window) = (
        aligned_zeros(count * 2 * size, width).reshape(count, 2, size, width)
        for count in (longest // stretch + 1, stretch, 3)
    )
    frame = aligned_zeros(SCALE + 1, padded(size + 1))
    frame[SCALE] = 1.0
    row = aligned_zeros(2, width).reshape(2, 1, width)
    return Sums(unrolled, weighted, marks, tails, head, runs, window, frame, row)
