"""Linear combinations of shifted columns, for predictions, leverage and scores."""

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel
from plumbfit.kernels.conditioning import shift_and_scale
from plumbfit.kernels.memory import at, load, prefetch, store, store_first
from plumbfit.kernels.packing import BLOCK, locate, pack
from plumbfit.kernels.simd import LANES, Vector, fma, full
from plumbfit.kernels.sparse import Entries, entry_value, first_entry

_REGISTERS = 8
_STEP = _REGISTERS * LANES

GROUP = 5
_WIDTH = LANES // 2  # registers for each output of a group
_SHORT_BLOCK = 64  # rows, so that a wide panel stays in the level-two cache


@kernel
def combine(
    sources: Integers,
    entries: Entries | None,
    start: int,
    stop: int,
    shift: Floats,
    scale: Floats,
    matrix: Floats,
    result: int,
    steps: tuple[int, int],
    panel: Floats,
    pieces: Integers,
) -> None:
    """Write Σⱼ matrix[k, j]·(x[row, j] − shift[j])·scale[j] for each row and each k.

    The columns are ones, the sources, then the sparse ones, whose shift must be zero. `result`
    is the address for row 0, and `steps` the bytes from one k and from one row to the next.
    """
    lines = len(pieces) + 1
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        pack(sources, first, count, panel, 1)
        locate(sources, first + BLOCK, pieces)
        for line in range(1, lines):
            if shift[line] != 0.0 or scale[line] != 1.0:
                shift_and_scale(panel, line, count, shift[line], scale[line])
        for k in range(len(matrix)):
            for row in range(0, count, _STEP):
                total = full(matrix[k, 0], _REGISTERS)
                for line in range(1, lines):
                    if k == 0:
                        for ahead in range(8 * row, 8 * (row + _STEP), 64):
                            prefetch(pieces[line - 1] + ahead)
                    if k == 0 or matrix[k, line] != 0.0:  # the first output shows any NaN
                        column_values = load(at(panel, (line, row)), _REGISTERS)
                        total = fma(column_values, matrix[k, line], total)
                store(at(panel, (0, row)), total)
            if entries is not None:
                for row in range(count):
                    end = first_entry(entries, first + row + 1)
                    for entry in range(first_entry(entries, first + row), end):
                        column = lines + entries[1][entry]
                        value = entry_value(entries, entry) * scale[column]
                        panel[0, row] += matrix[k, column] * value
            output = result + k * steps[0] + first * steps[1]
            run = LANES if steps[1] == 8 else 1
            for row in range(0, count, run):
                values = load(at(panel, (0, row)), 1)
                store_first(output + row * steps[1], values, min(run, count - row))


@kernel
def combine_many(
    sources: Integers,
    start: int,
    stop: int,
    shift: Floats,
    scale: Floats,
    groups: Floats,
    outputs: int,
    result: int,
    step: int,
    panel: Floats,
) -> None:
    """`combine` for dense columns and many outputs, so that each value loaded serves GROUP of them.

    `groups` is the matrix as groups × lines × GROUP. In the result, rows are consecutive.
    """
    lines = groups.shape[1]
    for first in range(start, stop, _SHORT_BLOCK):
        count = min(_SHORT_BLOCK, stop - first)
        pack(sources, first, count, panel, 1)
        for line in range(1, lines):
            if shift[line] != 0.0 or scale[line] != 1.0:
                shift_and_scale(panel, line, count, shift[line], scale[line])
        for group in range(len(groups)):
            m = groups[group]
            for row in range(0, count, _WIDTH * LANES):
                a, b, c = full(m[0, 0], _WIDTH), full(m[0, 1], _WIDTH), full(m[0, 2], _WIDTH)
                d, e = full(m[0, 3], _WIDTH), full(m[0, 4], _WIDTH)
                for line in range(1, lines):
                    x = load(at(panel, (line, row)), _WIDTH)
                    a, b, c = fma(x, m[line, 0], a), fma(x, m[line, 1], b), fma(x, m[line, 2], c)
                    d, e = fma(x, m[line, 3], d), fma(x, m[line, 4], e)
                for k, total in enumerate((a, b, c, d, e)):
                    if group * GROUP + k < outputs:
                        output = result + (group * GROUP + k) * step + 8 * (first + row)
                        _store_some(output, total, count - row, at(panel, (0, 0)))


@inlined
def _store_some(address: int, values: Vector, count: int, spare: int) -> None:
    store(spare, values)
    for k in range(0, min(count, _WIDTH * LANES), LANES):
        store_first(address + 8 * k, load(spare + 8 * k, 1), count - k)
