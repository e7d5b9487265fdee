"""Arithmetic on unevaluated sums high + low, good to about 31 digits.

The scalar functions serve vectors too. In an array, axis 0 holds the high and the low parts.
"""

from typing import TypeAlias

from plumbfit.arrays import Floats
from plumbfit.kernels.compiler import inlined, kernel, routine
from plumbfit.kernels.memory import at, load, load_first, store, store_first
from plumbfit.kernels.simd import LANES, Vector, fma, fms

Pair: TypeAlias = tuple[Vector, Vector]


@inlined
def add_loosely(a: Pair, b: Pair) -> Pair:
    """a + b, with a low part that may outgrow its place. A run of these must end in `add`."""
    rounded = a[0] + b[0]
    taken = rounded - a[0]
    return rounded, ((a[0] - (rounded - taken)) + (b[0] - taken)) + (a[1] + b[1])


@inlined
def add(a: Pair, b: Pair) -> Pair:
    """a + b, with an error of about 2⁻¹⁰⁵·(|a| + |b|). The parts need not be normalised."""
    rounded, error = add_loosely(a, b)
    high = rounded + error
    return high, error - (high - rounded)


@inlined
def multiply(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    return high, fma(a[0], b[1], fma(a[1], b[0], fms(a[0], b[0], high)))


@inlined
def divide(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    product = multiply(b, (first, first * 0.0))
    second = (((a[0] - product[0]) - product[1]) + a[1]) / b[0]
    high = first + second
    return high, second - (high - first)


@inlined
def get(matrix: Floats, row: int, column: int) -> Pair:
    return matrix[0, row, column], matrix[1, row, column]


@inlined
def put(matrix: Floats, row: int, column: int, value: Pair) -> None:
    matrix[0, row, column], matrix[1, row, column] = value


@inlined
def load_run(matrix: Floats, row: int, column: int) -> Pair:
    """A whole register of a row, which must be padded to suit."""
    return load(at(matrix, (0, row, column)), 1), load(at(matrix, (1, row, column)), 1)


@inlined
def store_run(matrix: Floats, row: int, column: int, values: Pair) -> None:
    store(at(matrix, (0, row, column)), values[0])
    store(at(matrix, (1, row, column)), values[1])


@inlined
def add_run(matrix: Floats, row: int, column: int, count: int, values: Pair) -> None:
    """Add a register of values to at most `count` consecutive entries of a row."""
    high, low = at(matrix, (0, row, column)), at(matrix, (1, row, column))
    result = add((load_first(high, count), load_first(low, count)), values)
    store_first(high, result[0], count)
    store_first(low, result[1], count)


@routine
def add_multiple(
    target: Floats, row: int, factor: Pair, source: Floats, source_row: int, start: int, stop: int
) -> None:
    """target[row, start:stop] += factor · source[source_row, start:stop]."""
    if factor[0] == 0.0:
        return
    tail = stop - (stop - start) % LANES
    for column in range(start, tail, LANES):
        term = multiply(load_run(source, source_row, column), factor)
        store_run(target, row, column, add(load_run(target, row, column), term))
    if tail == stop:
        return
    high = load_first(at(source, (0, source_row, tail)), stop - tail)
    low = load_first(at(source, (1, source_row, tail)), stop - tail)
    add_run(target, row, tail, stop - tail, multiply((high, low), factor))


@kernel
def raise_to(result: Floats, base: Floats, power: int) -> None:
    """result[i] = base[i] ** power, for a power of 1 or more."""
    for i in range(base.shape[1]):
        factor = value = (base[0, i], base[1, i])
        for _ in range(1, power):
            value = multiply(value, factor)
        result[0, i], result[1, i] = add(value, (0.0, 0.0))
