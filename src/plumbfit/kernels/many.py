"""Many small fits in one call: the moments of each range of rows, their merging and solving.

A stack of moments is (sums, frames, tallies), each with one more axis in front than usual.
"""

import math
from typing import TypeAlias

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel, routine
from plumbfit.kernels.factor import PERFECT_BELOW, PIVOT, SPREAD, factorise, regress_unshifted
from plumbfit.kernels.frames import SCALE, SHIFT, arrange, merge, move
from plumbfit.kernels.moments import accumulate
from plumbfit.kernels.sparse import Entries

Stack: TypeAlias = tuple[Floats, Floats, Floats]
Space: TypeAlias = tuple[Floats, Floats, Floats, Floats, Floats, Floats]
"""For `solve`: tolerances; room for a frame, a factor, its norms, a double-double row, a fit."""


@routine
def copy(target: Floats, source: Floats) -> None:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] = source[i, j]


@inlined
def clear(sums: Floats) -> None:
    for i in range(sums.shape[1]):
        for j in range(sums.shape[2]):
            sums[0, i, j] = sums[1, i, j] = 0.0


@kernel
def accumulate_ranges(
    sources: Integers,
    entries: Entries | None,
    weighted: bool,
    rough: bool,
    ranges: Integers,
    places: Integers,
    leaders: Integers,
    stack: Stack,
    stored: Stack,
    work: tuple[Floats, Floats, Floats, Integers],
) -> bool:
    """Fill the stack, one entry for each (start, stop). False at a bad value.

    leaders[j] is the first stored column with the place of j. `stored` holds work space for the
    stored columns' sums and frame, and then their frame when it is empty.
    """
    sums, frame, empty = stored
    previous, panel, tiles, pieces = work
    for k in range(len(ranges)):
        if ranges[k, 0] == ranges[k, 1]:
            continue
        clear(sums)
        copy(frame, empty)
        copy(previous, empty)
        start, stop, tally = ranges[k, 0], ranges[k, 1], stack[2][k]
        if not accumulate(
            sources,
            entries,
            weighted,
            rough,
            start,
            stop,
            sums,
            frame,
            tally,
            previous,
            panel,
            tiles,
            pieces,
        ):
            return False
        for j in range(len(places)):
            previous[SHIFT, j] = frame[SHIFT, j] if leaders[j] == j else 0.0
            previous[SCALE, j] = frame[SCALE, leaders[j]]
        move(sums, frame, previous)
        arrange(stack[0][k], sums, places)
        for row in range(len(frame)):
            stack[1][k, row, stack[1].shape[2] - 1] = frame[row, len(places)]
            for j in range(len(places)):
                if leaders[j] == j and places[j] >= 0:
                    stack[1][k, row, places[j]] = frame[row, j]
    return True


@kernel
def merge_stacks(stack: Stack, other: Stack, positions: Integers, wanted: Floats) -> None:
    """Add entry k of the other stack, which is overwritten, to entry positions[k]."""
    for k in range(len(positions)):
        i = positions[k]
        if stack[2][i, 0] == 0.0:
            copy(stack[0][i, 0], other[0][k, 0])
            copy(stack[0][i, 1], other[0][k, 1])
            copy(stack[1][i], other[1][k])
        elif other[2][k, 0] > 0.0:
            merge(stack[0][i], stack[1][i], other[0][k], other[1][k], wanted)
        stack[2][i, 0] += other[2][k, 0]


@routine
def solve(
    sums: Floats, frame: Floats, rows: float, intercept: bool, result: Floats, space: Space
) -> None:
    """result = (rank, R², a coefficient for each feature), then their errors if it has room."""
    tolerances, wanted, factor, norms, work, fit = space
    features = sums.shape[1] - 1
    if not intercept:
        copy(wanted, frame)
        for j in range(features + 1):
            wanted[SHIFT, j] = 0.0
        move(sums, frame, wanted)
    rank = result[0] = factorise(sums, frame, tolerances, features, intercept, factor, norms, work)
    remainder, spread = factor[0, features, features], norms[SPREAD, features]
    remainder = remainder if remainder > PERFECT_BELOW * sums[0, features, features] else 0.0
    result[1] = 1.0 - remainder / spread if spread > 0.0 else math.nan
    regress_unshifted(factor, frame, features, features, fit, work)
    fit[0] = fit[features]
    for j in range(features):
        units = frame[SCALE, j] / frame[SCALE, features]
        result[2 + j] = fit[j] * units if norms[PIVOT, j] > 0.0 else math.nan
    if len(result) == 2 + features:
        return
    errors = result[2 + features :]
    for j in range(features):
        errors[j] = 1.0 / norms[PIVOT, j] if norms[PIVOT, j] > 0.0 else math.nan
        if j and norms[PIVOT, j] > 0.0:
            regress_unshifted(factor, frame, j, features, fit, work)
            fit[0] = fit[features]
            for k in range(j):
                errors[k] += fit[k] * fit[k] / norms[PIVOT, j]
    variance = remainder / (rows - rank) if rows > rank else math.nan
    for j in range(features):
        errors[j] = math.sqrt(errors[j] * variance) * (frame[SCALE, j] / frame[SCALE, features])


@kernel
def solve_stack(stack: Stack, intercept: bool, results: Floats, space: Space) -> None:
    for k in range(len(results)):
        solve(stack[0][k], stack[1][k], stack[2][k, 0], intercept, results[k], space)
