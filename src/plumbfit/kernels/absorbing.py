"""The normal equations of the effects, G·A = S, on the tables and cells of `levels`.

The last effect is the largest. Its levels are called groups, and the cells are sorted by them:
`starts` has each group's first cell. `rest` is the number of the other effects' levels.
"""

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel
from plumbfit.kernels.double_double import (
    Pair,
    add,
    add_loosely,
    get,
    load_run,
    multiply,
    store_run,
)
from plumbfit.kernels.levels import cell_weight
from plumbfit.kernels.memory import at, load, store
from plumbfit.kernels.simd import LANES, Vector, fma, full


@inlined
def run(matrix: Floats, row: int, column: int) -> Vector:
    """One register of a padded row."""
    return load(at(matrix, (row, column)), 1)


@inlined
def _centred(table: Floats, frame: Floats, level: int, j: int) -> Pair:
    """A level's sums of the shifted and scaled columns. `frame` has −shift, then scale."""
    shift, scale = run(frame, 0, j), run(frame, 1, j)
    high, low = add(load_run(table, level, j), multiply((shift, shift * 0.0), get(table, level, 0)))
    return high * scale, low * scale


@kernel
def level_means(table: Floats, frame: Floats, start: int, stop: int, means: Floats) -> None:
    for level in range(start, stop):
        inverse = 1.0 / table[0, level, 0] if table[0, level, 0] > 0.0 else 0.0
        for j in range(0, table.shape[2], LANES):
            store(at(means, (level, j)), _centred(table, frame, level, j)[0] * inverse)


@inlined
def _of_cell(values: Floats, codes: Integers, cell: int, j: int) -> Vector:
    total = run(values, codes[cell, 0], j)
    for effect in range(1, codes.shape[1] - 1):
        total = total + run(values, codes[cell, effect], j)
    return total


@kernel
def sweep(
    codes: Integers,
    weights: Floats,
    starts: Integers,
    start: int,
    stop: int,
    values: Floats,
    means: Floats,
    settle: bool,
    result: Floats,
) -> None:
    """Fit each group, given the rest's `values` and the groups' `means` (or none, for zeros).

    With `settle`, the fits replace the means. Otherwise, the rest's rows of G·A add to `result`.
    """
    for group in range(start, stop):
        cells = range(starts[group], starts[group + 1])
        for j in range(0, values.shape[1], LANES):
            total, weight = full(0.0, 1), 0.0
            for cell in cells:
                total = fma(_of_cell(values, codes, cell, j), weights[cell], total)
                weight += weights[cell]
            fit = total * (-1.0 / weight if weight > 0.0 else 0.0)
            if len(means):
                fit = fit + run(means, group, j)
            if settle:
                store(at(means, (group, j)), fit)
                continue
            for cell in cells:
                fitted = (_of_cell(values, codes, cell, j) + fit) * weights[cell]
                for effect in range(codes.shape[1] - 1):
                    level = codes[cell, effect]
                    store(at(result, (level, j)), run(result, level, j) + fitted)


@inlined
def _explain(
    table: Floats, frame: Floats, level: int, j: int, fitted: Pair, values: Floats, out: Floats
) -> Vector:
    """Add a level's part of Aᵀ(2S − G·A) to `out`, and return its part of S − G·A."""
    sums = _centred(table, frame, level, j)
    left = add(sums, (fitted[0] * -1.0, fitted[1] * -1.0))
    both = add(sums, left)
    for k in range(1, out.shape[1]):
        store_run(out, k, j, add(load_run(out, k, j), multiply(both, (values[level, k], 0.0))))
    return left[0]


@kernel
def explain_groups(
    table: Floats,
    frame: Floats,
    codes: Integers,
    totals: Floats,
    starts: Integers,
    start: int,
    stop: int,
    values: Floats,
    fitted: Floats,
    left: Floats,
    out: Floats,
) -> None:
    """`_explain` some groups, and add their cells' part of G·A to the rest's rows, `fitted`.

    `left` gets S − G·A, unless it is empty.
    """
    rest, zero = fitted.shape[1], full(0.0, 1)
    for group in range(start, stop):
        for j in range(0, table.shape[2], LANES):
            own = run(values, rest + group, j), zero
            total = (zero, zero) if rest else multiply(own, get(table, group, 0))
            for cell in range(starts[group], starts[group + 1]):
                value = own
                for effect in range(codes.shape[1] - 1):
                    value = add_loosely(value, (run(values, codes[cell, effect], j), zero))
                value = multiply(value, cell_weight(totals, cell))
                total = add(total, value)
                for effect in range(codes.shape[1] - 1):
                    level = codes[cell, effect]
                    store_run(fitted, level, j, add(load_run(fitted, level, j), value))
            remainder = _explain(table, frame, rest + group, j, total, values, out)
            if len(left):
                store(at(left, (rest + group, j)), remainder)


@kernel
def explain_rest(
    table: Floats, frame: Floats, values: Floats, fitted: Floats, left: Floats, out: Floats
) -> None:
    for level in range(fitted.shape[1]):
        for j in range(0, table.shape[2], LANES):
            remainder = _explain(table, frame, level, j, load_run(fitted, level, j), values, out)
            store(at(left, (level, j)), remainder)
