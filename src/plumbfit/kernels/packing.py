"""Copy a block of rows into a cache-sized panel. The one place that knows layout and dtype.

A panel has one line for each column of the data: BLOCK float64 values, then a spare register.
`sources` describes the data's arrays, one row each: see `describe`.
"""

from collections.abc import Sequence
from ctypes import addressof, c_char
from typing import Any

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.kernels.compiler import routine
from plumbfit.kernels.memory import DTYPES, at, convert, gather, load, scatter, store
from plumbfit.kernels.simd import LANES, transposed

BLOCK = 256
LINE = BLOCK + LANES  # off a power of two, so that lines fall in different cache sets
LINE_BYTES = 8 * LINE

_KINDS = {dtype: kind for kind, dtype in enumerate(DTYPES)}
_KINDS[np.dtype(bool)] = _KINDS[np.dtype("u1")]


def readable(array: Array) -> Array:
    """The array itself if kernels can read it in place, otherwise a float64 copy."""
    return array if array.dtype in _KINDS else array.astype(np.float64)


def uniform(array: Array | None, dtype: Any) -> Array:
    """Contiguous, read-only and of one type, so that a single compilation of a kernel serves."""
    view = np.ascontiguousarray(() if array is None else array, dtype).view()
    view.flags.writeable = False
    return view


def describe(arrays: Sequence[Array]) -> Integers:
    """(address, row step, column step, columns, kind, item size) for 1-D and 2-D arrays.

    Kernels read through these addresses, so one compiled signature serves every layout, type and
    read-only flag. The caller keeps the arrays alive.
    """
    fields: list[int] = []
    for array in arrays:
        steps, columns = array.strides, array.shape[1] if array.ndim == 2 else 1
        kind = _KINDS[array.dtype]
        fields += _address(array), steps[0], steps[-1], columns, kind, array.itemsize
    return np.array(fields, np.int64).reshape(-1, 6)


def _address(array: Array) -> int:
    """`array.ctypes.data`, by a way that is three times as quick where it applies."""
    if array.flags.carray and array.size:
        return addressof(c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


def aligned_zeros(rows: int, width: int, offset: int = 0) -> Floats:
    """A matrix whose column `offset` starts on a cache line, if `width` is whole cache lines."""
    buffer = np.zeros(rows * width + 8)
    start = -(_address(buffer) // 8 + offset) % 8
    return buffer[start : start + rows * width].reshape(rows, width)


def new_panel(lines: int) -> Floats:
    return aligned_zeros(lines, LINE)


@routine
def pack(sources: Integers, start: int, count: int, panel: Floats, line: int) -> None:
    """Fill the panel from `line` on with `count` rows. What lies past them is undefined."""
    for source in range(len(sources)):
        row_step, column_step = sources[source, 1], sources[source, 2]
        columns, kind, size = sources[source, 3], sources[source, 4], sources[source, 5]
        first = sources[source, 0] + start * row_step
        done = 0
        if row_step != size and column_step == size:
            done = count - count % LANES
            for row in range(0, done, LANES):
                for column in range(0, columns, LANES):
                    corner = first + row * row_step + column * size
                    square = transposed(convert(corner, row_step, kind, columns - column, LANES))
                    scatter(at(panel, (line + column, row)), LINE_BYTES, square, columns - column)
        for column in range(columns):
            top, target = first + column * column_step, at(panel, (line + column, 0))
            row = done
            if kind == 0 and row_step == size:
                while row + 4 * LANES <= count:
                    store(target + 8 * row, load(top + 8 * row, 4))
                    row += 4 * LANES
            elif kind == 0:
                while row + LANES <= count:
                    store(target + 8 * row, gather(top + row * row_step, row_step))
                    row += LANES
            run = LANES if row_step == size else 1
            while row < count:
                left = count - row if row_step == size else 1
                store(target + 8 * row, convert(top + row * row_step, 0, kind, left, 1))
                row += run
        line += columns


@routine
def locate(sources: Integers, start: int, pieces: Integers) -> None:
    """For each column, the address of an equal share of the block that begins at row `start`."""
    piece = 0
    for source in range(len(sources)):
        row_step, column_step, size = sources[source, 1], sources[source, 2], sources[source, 5]
        spacing = column_step if row_step == size else BLOCK * size
        for column in range(sources[source, 3]):
            pieces[piece] = sources[source, 0] + start * row_step + column * spacing
            piece += 1
