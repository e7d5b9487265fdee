"""Cyclic coordinate descent on uᵀCu − 2bᵀu + Σ l2[j]·u[j]² + Σ l1[j]·|u[j]|."""

import math

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel, routine
from plumbfit.kernels.memory import at, load_first
from plumbfit.kernels.simd import LANES, fma, full, larger, total
from plumbfit.kernels.sparse import Entries
from plumbfit.kernels.sparse_normal import add_row, row_times


@inlined
def _shrunk(free: float, l1: float, l2: float, positive: bool) -> float:
    """The minimiser of (u − free)² + l2·u² + l1·|u|."""
    size: float = larger((free if positive else abs(free)) - l1 / 2.0, 0.0) / (1.0 + l2)
    return size if free > 0.0 or size == 0.0 else -size


@kernel
def sweep(
    matrix: Floats,
    slack: Floats,
    u: Floats,
    l1: Floats,
    l2: Floats,
    positive: bool,
    sweeps: int,
    tol: float,
) -> int:
    """Update u and slack = b − Cu, for a C with ones on its diagonal.

    Returns the sweeps made until no variable moved by more than `tol`, or zero if they ran out.
    """
    for count in range(1, sweeps + 1):
        largest = 0.0
        for j in range(len(u)):
            new = _shrunk(slack[j] + u[j], l1[j], l2[j], positive)
            move = new - u[j]
            if move != 0.0:
                u[j], row = new, matrix[j]
                for k in range(len(u)):
                    slack[k] -= move * row[k]
                largest = larger(largest, abs(move))
        if largest <= tol:
            return count
    return 0


@kernel
def sweep_columns(
    columns: Entries,
    means: Floats,
    scales: Floats,
    residuals: Floats,
    u: Floats,
    l1: Floats,
    l2: Floats,
    positive: bool,
    level: float,
) -> tuple[float, float]:
    """One sweep without C, on the rows of a CSR matrix Xᵀ that (x − means)·scales standardises.

    `residuals` are those of X uncentred, and `level` is their mean. Returns the new level, and the
    largest move.
    """
    largest = 0.0
    for j in range(len(u)):
        slack = (row_times(columns, j, residuals) - means[j] * level) * scales[j]
        new = _shrunk(slack + u[j], l1[j], l2[j], positive)
        move = new - u[j]
        if move != 0.0:
            add_row(columns, j, -move * scales[j], residuals)
            u[j], level = new, level - move * scales[j] * means[j]
            largest = larger(largest, abs(move))
    return level, largest


@routine
def _solve_transposed(upper: Floats, values: Floats) -> None:
    """values ← U⁻ᵀ·values. Here and below, U is as much of `upper` as there are values."""
    for j in range(len(values)):
        value = values[j] = values[j] / upper[j, j]
        row, later = upper[j, j + 1 :], values[j + 1 :]
        for k in range(len(later)):
            later[k] -= value * row[k]


@routine
def _solve(upper: Floats, values: Floats) -> None:
    """values ← (UᵀU)⁻¹·values."""
    size = len(values)
    _solve_transposed(upper, values)
    for j in range(size - 1, -1, -1):
        lanes = full(0.0, 1)
        for k in range(j + 1, size, LANES):
            known = load_first(at(values, k), size - k)
            lanes = fma(load_first(at(upper, (j, k)), size - k), known, lanes)
        values[j] = (values[j] - total(lanes)) / upper[j, j]


@routine
def _drop(upper: Floats, members: Integers, gone: int) -> None:
    """Make U that of the matrix with this row and column from the identity, by rotations."""
    for j in range(gone + 1, len(members)):
        length = math.hypot(upper[j, j], upper[gone, j])
        cosine, sine = upper[j, j] / length, upper[gone, j] / length
        row, spare = upper[j, j : len(members)], upper[gone, j : len(members)]
        for k in range(len(row)):
            row[k], spare[k] = cosine * row[k] + sine * spare[k], cosine * spare[k] - sine * row[k]
    for j in range(len(members)):
        upper[j, gone] = upper[gone, j] = 0.0
    upper[gone, gone], members[gone] = 1.0, -1


@kernel
def refactor(
    upper: Floats,
    members: Integers,
    known: int,
    matrix: Floats,
    diagonal: Floats,
    u: Floats,
    work: Floats,
) -> bool:
    """From the factor for the first `known` members, make that for all those whose u is not zero.

    A member is a row of the matrix, or −1 once it is dropped. False if a pivot is lost.
    """
    for place in range(known):
        if members[place] >= 0 and u[members[place]] == 0.0:
            _drop(upper, members[:known], place)
    for place in range(known, len(members)):
        column, pivot = work[:place], diagonal[members[place]]
        for j in range(place):
            column[j] = matrix[members[place], members[j]] if members[j] >= 0 else 0.0
        _solve_transposed(upper, column)
        for j in range(place):
            upper[j, place], pivot = column[j], pivot - column[j] * column[j]
        if not pivot > 0.0:
            return False
        upper[place, place] = math.sqrt(pivot)
    return True


@kernel
def settle(
    upper: Floats, members: Integers, ridge: float, slack: Floats, u: Floats, step: Floats
) -> None:
    """Move u by H⁻¹·slack, but hold each variable that reaches zero there, and aim again.

    UᵀU is H + ridge·I. All the arrays are overwritten.
    """
    for _ in range(len(u)):
        for j in range(len(u)):
            step[j] = slack[j]
        _solve(upper, step)
        reach, first = 1.0, -1
        for j in range(len(u)):
            if step[j] * u[j] < 0.0 and -u[j] / step[j] <= reach:
                reach, first = -u[j] / step[j], j
        for j in range(len(u)):
            u[j] += reach * step[j]
            slack[j] = (1.0 - reach) * slack[j] + reach * ridge * step[j]
        if first < 0:
            return
        u[first] = slack[first] = 0.0
        _drop(upper, members, first)
