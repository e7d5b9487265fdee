"""The normal equations of a CSR matrix X in float64: formed, or only applied to a vector."""

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.kernels.compiler import inlined, kernel
from plumbfit.kernels.double_double import add_loosely
from plumbfit.kernels.memory import at, load_first, store_first
from plumbfit.kernels.simd import LANES, fma, fms, full, highest, larger, total
from plumbfit.kernels.sparse import Entries

# The rows of `advance`'s state.
SOLUTION, RESIDUAL, DIRECTION, INVERSE_SQUARES, LENGTHS, MEANS = range(6)


@inlined
def _entry(entries: Entries, entry: int) -> tuple[np.uint32, float]:
    """Its column and value. Unsigned indices spare Numba's test for negative ones."""
    return np.uint32(entries[1][np.uint64(entry)]), entries[2][np.uint64(entry)]


@inlined
def row_times(entries: Entries, row: int, vector: Floats) -> float:
    first, stop = entries[0][row], entries[0][row + 1]
    even = odd = 0.0
    for entry in range(first, stop - 1, 2):
        (j, x), (k, z) = _entry(entries, entry), _entry(entries, entry + 1)
        even, odd = fma(x, vector[j], even), fma(z, vector[k], odd)
    if (stop - first) & 1:
        j, x = _entry(entries, stop - 1)
        even = fma(x, vector[j], even)
    return even + odd


@inlined
def add_row(entries: Entries, row: int, factor: float, vector: Floats) -> None:
    for entry in range(entries[0][row], entries[0][row + 1]):
        j, x = _entry(entries, entry)
        vector[j] = fma(x, factor, vector[j])


@kernel
def column_sums(entries: Entries, weights: Floats, sums: Floats) -> None:
    """Add Σ w·x and Σ w·x² to each column's row of `sums`."""
    for row in range(len(weights)):
        for entry in range(entries[0][row], entries[0][row + 1]):
            j, x = _entry(entries, entry)
            sums[j, 0] += weights[row] * x
            sums[j, 1] += weights[row] * x * x


@kernel
def gram(entries: Entries, weights: Floats, lower: Floats) -> None:
    """Add XᵀWX to a lower triangle."""
    for row in range(len(weights)):
        for entry in range(entries[0][row], entries[0][row + 1]):
            j, x = _entry(entries, entry)
            sums, factor = lower[j], weights[row] * x
            for earlier in range(entries[0][row], entry + 1):
                k, z = _entry(entries, earlier)
                sums[k] = fma(factor, z, sums[k])


@kernel
def centre(matrix: Floats, means: Floats, factor: float) -> None:
    """From a lower triangle, make all of factor·matrix − means·meansᵀ."""
    for first in range(0, len(means), LANES):  # so that each cache line above is written once
        stop = min(first + LANES, len(means))
        for k in range(stop):
            for j in range(max(first, k), stop):
                matrix[j, k] = matrix[k, j] = factor * matrix[j, k] - means[j] * means[k]


@kernel
def normal_product(
    entries: Entries,
    start: int,
    stop: int,
    weights: Floats,
    vector: Floats,
    level: float,
    product: Floats,
) -> None:
    """Add XᵀW·(X·vector − level), over some rows, each of which is read once."""
    for row in range(start, stop):
        pull = weights[row] * (row_times(entries, row, vector) - level)
        add_row(entries, row, pull, product)


@kernel
def true_pulls(
    entries: Entries, weights: Floats, y: Floats, slopes: Floats, level: float, sums: Floats
) -> None:
    """Add Σ w·x·e to each column's row of `sums` as (high, low), and Σ w·e to the last row."""
    overall = (0.0, 0.0)
    for row in range(len(weights)):
        pull = weights[row] * (y[row] - (row_times(entries, row, slopes) - level))
        overall = add_loosely(overall, (pull, 0.0))
        for entry in range(entries[0][row], entries[0][row + 1]):
            j, x = _entry(entries, entry)
            term = x * pull, fms(x, pull, x * pull)
            sums[j, 0], sums[j, 1] = add_loosely((sums[j, 0], sums[j, 1]), term)
    sums[-1, 0], sums[-1, 1] = overall


@kernel
def advance(
    state: Floats, product: Floats, alpha: float, square: float
) -> tuple[float, float, float, float]:
    """A conjugate gradient step, from the direction's product and the residual's scaled square.

    Returns the step's length, the new square, the new direction's level and the solution's size.
    `product` is left as zeros.
    """
    width, zero = len(product), full(0.0, 1)
    curvature = squares = level = size = zero
    for j in range(0, width, LANES):
        direction = load_first(at(state, (DIRECTION, j)), width - j)
        whole = fma(direction, alpha, load_first(at(product, j), width - j))
        store_first(at(product, j), whole, width - j)
        curvature = fma(direction, whole, curvature)
    length = square / total(curvature)
    for j in range(0, width, LANES):
        rest, direction = width - j, load_first(at(state, (DIRECTION, j)), width - j)
        solution = fma(direction, length, load_first(at(state, (SOLUTION, j)), rest))
        change = load_first(at(product, j), rest)
        residual = fma(change, -length, load_first(at(state, (RESIDUAL, j)), rest))
        store_first(at(state, (SOLUTION, j)), solution, rest)
        store_first(at(state, (RESIDUAL, j)), residual, rest)
        store_first(at(product, j), zero, rest)
        scaled = residual * load_first(at(state, (INVERSE_SQUARES, j)), rest)
        squares = fma(residual, scaled, squares)
        unit = solution * load_first(at(state, (LENGTHS, j)), rest)
        size = larger(size, larger(unit, zero - unit))
    kept = total(squares) / square
    for j in range(0, width, LANES):
        rest, direction = width - j, load_first(at(state, (DIRECTION, j)), width - j)
        residual = load_first(at(state, (RESIDUAL, j)), rest)
        scaled = residual * load_first(at(state, (INVERSE_SQUARES, j)), rest)
        direction = fma(direction, kept, scaled)
        store_first(at(state, (DIRECTION, j)), direction, rest)
        level = fma(direction, load_first(at(state, (MEANS, j)), rest), level)
    return length, total(squares), total(level), highest(size)
