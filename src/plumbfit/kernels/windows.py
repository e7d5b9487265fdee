"""A fit for each window of rows, without ever subtracting a row.

A window is split at a pivot. Sums from each earlier row up to the pivot are stored, the sum past
the pivot grows as the window slides, and the window's moments are one of each. When the window's
start passes the pivot, its last row becomes the next pivot. Columns are shifted to the pivot's
values, so nothing outside a window has any part in its result.

`rows` is parts × rows × columns: the high parts and, if there are any, the low ones. The rows of
the sums are padded to whole registers.
"""

from typing import TypeAlias

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import kernel, routine
from plumbfit.kernels.double_double import Pair, add, get, load_run, multiply, store_run
from plumbfit.kernels.frames import SCALE, SHIFT
from plumbfit.kernels.many import Space, clear, solve
from plumbfit.kernels.memory import at, load_first
from plumbfit.kernels.simd import LANES

Data: TypeAlias = tuple[Floats, Floats, Floats, Floats]
"""The rows, their weights (or none), the frame, and work space for one shifted row."""


@routine
def _add_row(result: Floats, sums: Floats, data: Data, row: int) -> None:
    """result = sums + w·z zᵀ."""
    rows, weights, frame, z = data
    size = sums.shape[1]
    for j in range(0, size, LANES):
        high = load_first(at(rows, (0, row, j)), size - j)
        low = load_first(at(rows, (len(rows) - 1, row, j)), (size - j) * (len(rows) - 1))
        shift = load_first(at(frame, (SHIFT, j)), size - j)
        scale = load_first(at(frame, (SCALE, j)), size - j)
        shifted: Pair = add((high, low), (shift * -1.0, shift * 0.0))
        store_run(z, 0, j, (shifted[0] * scale, shifted[1] * scale))
    for j in range(size):
        left = multiply(get(z, 0, j), (weights[row], 0.0)) if len(weights) else get(z, 0, j)
        for k in range(0, j + 1, LANES):
            store_run(result, j, k, add(load_run(sums, j, k), multiply(load_run(z, 0, k), left)))


@kernel
def solve_windows(
    data: Data,
    ranges: Integers,
    intercept: bool,
    results: Floats,
    tails: Floats,
    marks: Floats,
    both: Floats,
    space: Space,
) -> None:
    """Solve each (start, stop); neither may go back.

    Sums up to the pivot are kept in `marks` for every len(tails)-th row, and in `tails` for each
    row of the stretch that the start is in. `both` is the sum past the pivot, and the window's.
    """
    rows, _, frame, _ = data
    head, window = both[0], both[1]
    size, stretch = window.shape[1], len(tails)
    pivot = added = filled = -1
    for k in range(len(ranges)):
        start, stop = ranges[k, 0], ranges[k, 1]
        if start == stop:
            continue
        if start > pivot:
            pivot, added, filled = stop - 1, stop, -1
            for j in range(1, size):
                frame[SHIFT, j] = rows[0, pivot, j] if intercept else 0.0
            clear(head)
            clear(marks[0])
            for back in range((pivot - start) // stretch * stretch):
                mark = back // stretch + 1
                _add_row(
                    marks[mark], marks[mark if back % stretch else mark - 1], data, pivot - back
                )
        mark, offset = divmod(pivot - start, stretch)
        if mark != filled:
            for back in range(offset + 1):
                _add_row(
                    tails[back],
                    tails[back - 1] if back else marks[mark],
                    data,
                    pivot - mark * stretch - back,
                )
            filled = mark
        for row in range(added, stop):
            _add_row(head, head, data, row)
        added = stop
        for j in range(size):
            for column in range(0, j + 1, LANES):
                store_run(
                    window,
                    j,
                    column,
                    add(load_run(head, j, column), load_run(tails[offset], j, column)),
                )
        solve(window, frame, float(stop - start), intercept, results[k], space)
