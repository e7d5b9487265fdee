"""Many small fits in one call: the moments of each range of rows, their merging and solving.

A stack of moments is (sums, frames, tallies), each with one more axis in front than usual.
"""

from typing import TypeAlias

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel, routine
from plumbfit.kernels.frames import SCALE, SHIFT, arrange, merge, move
from plumbfit.kernels.lanes import WIDTH, Fits, Lanes, enter, solve
from plumbfit.kernels.moments import accumulate
from plumbfit.kernels.sparse import Entries

Stack: TypeAlias = tuple[Floats, Floats, Floats]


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
    previous = work[0]
    for k in range(len(ranges)):
        if ranges[k, 0] == ranges[k, 1]:
            continue
        clear(sums)
        copy(frame, empty)
        copy(previous, empty)
        rows = sources, entries, weighted, rough, ranges[k, 0], ranges[k, 1]
        if not accumulate(*rows, sums, frame, stack[2][k], *work):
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
        stack[2][i, 1] += other[2][k, 1]


@kernel
def solve_stack(stack: Stack, lanes: Lanes, fits: Fits, first: int, wanted: Floats) -> None:
    """Solve the entries, as the fits from `first` on. Without an intercept, the shifts go."""
    sums, frames, tallies = stack
    for k in range(len(sums)):
        if not lanes.intercept:
            copy(wanted, frames[k])
            for j in range(wanted.shape[1]):
                wanted[SHIFT, j] = 0.0
            move(sums[k], frames[k], wanted)
        lane = k % WIDTH
        enter(lanes, lane, sums[k], frames[k], tallies[k, 0])
        if lane == WIDTH - 1 or k == len(sums) - 1:
            solve(lanes, fits, first + k - lane, lane + 1)
