"""Bartlett weights as sliding windows: two rows d steps apart share lags + 1 − d of them."""

import math

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import kernel


@kernel
def window_sums(
    scores: Floats, rows: Integers, gaps: Integers, lags: int, window: Floats, sums: Floats
) -> int:
    """Write each distinct sum over lags + 1 steps, times the root of how many windows have it.

    scores[rows[i + 1]] comes gaps[i] steps after scores[rows[i]]. `window` starts as zeros, and
    `sums` has room for two sums a row. Returns how many were written.
    """
    count, used = len(rows), 0
    oldest = entering = 0
    wait, life = 0, lags + 1  # the steps until the next row enters, and until the oldest leaves
    while oldest < count:
        if oldest == entering:  # start afresh, without the rounding of the rows that have left
            wait, life = 0, lags + 1
            for j in range(len(window)):
                window[j] = 0.0
        if wait == 0:
            row = scores[rows[entering]]
            for j in range(len(window)):
                window[j] += row[j]
            entering += 1
            wait = gaps[entering - 1] if entering < count else lags + 2
        steps = min(wait, life)
        root, out = math.sqrt(steps), sums[used]
        for j in range(len(window)):
            out[j] = root * window[j]
        used, wait, life = used + 1, wait - steps, life - steps
        if life == 0:
            row = scores[rows[oldest]]
            for j in range(len(window)):
                window[j] -= row[j]
            oldest += 1
            life = gaps[oldest - 1] if oldest < entering else 0
    return used
