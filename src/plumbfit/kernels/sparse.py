"""The cross-products that involve sparse columns: levels of a category, or a CSR matrix.

`entries` is (starts, columns, values, per_row), as in CSR. With `per_row` entries in every row,
`starts` may be empty; where all values are one, so may `values`.
"""

import math
from typing import TypeAlias

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, routine
from plumbfit.kernels.double_double import add, add_run, get, multiply, put
from plumbfit.kernels.frames import HIGH, LOW, SCALE, fit_range
from plumbfit.kernels.memory import at, gather
from plumbfit.kernels.packing import LINE_BYTES
from plumbfit.kernels.simd import LANES, fms

Entries: TypeAlias = tuple[Integers, Integers, Floats, int]


@inlined
def first_entry(entries: Entries, row: int) -> int:
    return entries[0][row] if len(entries[0]) else row * entries[3]


@inlined
def entry_value(entries: Entries, entry: int) -> float:
    return entries[2][entry] if len(entries[2]) else 1.0


@routine
def cover_entries(
    entries: Entries,
    start: int,
    count: int,
    panel: Floats,
    lines: int,
    frame: Floats,
    weighted: bool,
) -> bool:
    """Widen the frame to a block's entries and zero. False if a value is not finite."""
    if not len(entries[2]):  # indicators, whose range is known from the start
        return True
    for row in range(count):
        if weighted and panel[lines, row] == 0.0:
            continue
        for entry in range(
            first_entry(entries, start + row), first_entry(entries, start + row + 1)
        ):
            column, value = lines + entries[1][entry], entry_value(entries, entry)
            if not frame[LOW, column] <= value <= frame[HIGH, column]:
                if not abs(value) < math.inf:
                    return False
                fit_range(frame, column, value, value, True)
    return True


@routine
def add_entries(
    sums: Floats,
    entries: Entries,
    start: int,
    count: int,
    panel: Floats,
    lines: int,
    frame: Floats,
    weighted: bool,
) -> None:
    """Add the products of a block's entries with the panel's lines and with each other.

    An indicator's square is left to `square_indicators`.
    """
    indicators = not len(entries[2])
    for row in range(count):
        weight = panel[lines, row] if weighted else 1.0
        if weight == 0.0:
            continue
        first = first_entry(entries, start + row)
        for entry in range(first, first_entry(entries, start + row + 1)):
            column = lines + entries[1][entry]
            value = entry_value(entries, entry) * frame[SCALE, column]
            factor = (weight * value, fms(weight, value, weight * value))
            for line in range(0, lines, LANES):
                dense = gather(at(panel, (line, row)), LINE_BYTES)
                products = dense, dense * 0.0
                if weighted or not indicators:
                    products = multiply(products, factor)
                add_run(sums, column, line, lines - line, products)
            for earlier in range(first, entry + 1 - indicators):  # a row's columns ascend
                other = lines + entries[1][earlier]
                product = multiply(
                    factor, (entry_value(entries, earlier) * frame[SCALE, other], 0.0)
                )
                put(sums, column, other, add(get(sums, column, other), product))


@routine
def square_indicators(sums: Floats, entries: Entries, lines: int) -> None:
    """An indicator's sum of squares is its sum."""
    if not len(entries[2]):
        for column in range(lines, sums.shape[1]):
            put(sums, column, column, get(sums, column, 0))
