"""The normal equations of the effects, G·A = S, on the tables and cells of `levels`.

The last effect is the largest. Its levels are called groups, and the cells are sorted by them:
`starts` has each group's first cell. `rest` is the number of the other effects' levels.
"""

from typing import TypeAlias

import numpy as np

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
from plumbfit.kernels.levels import AHEAD, add_to_level, cell_weight, prefetch_level
from plumbfit.kernels.memory import at, load, prefetch, store
from plumbfit.kernels.simd import LANES, Vector, fma, full

Cells: TypeAlias = tuple[Integers, Floats, Integers]
"""Their codes, their weights (or none, for ones), and `starts`."""

_TIDY_EVERY = 127  # cells; see `add_to_level`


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
def between(start: int, stop: int) -> range:
    """Unsigned, which spares each subscript a test for counting from the end."""
    return range(np.uint64(start), np.uint64(stop))


@inlined
def weight_of(weights: Floats, cell: int) -> float:
    return weights[cell] if len(weights) else 1.0


@inlined
def _of_cell(values: Floats, codes: Integers, cell: int, j: int, lead: int, others: int) -> Vector:
    total = run(values, codes[cell, np.uint64(lead)], j)
    for effect in range(1, others):
        total = total + run(values, codes[cell, np.uint64(lead + effect)], j)
    return total


@inlined
def _sweep(
    cells: Cells,
    span: tuple[int, int],
    values: Floats,
    means: Floats,
    result: Floats,
    lead: int,
    others: int,
) -> None:
    codes, weights, starts = cells
    for j in range(0, values.shape[1], LANES):
        for group in range(span[0], span[1]):
            total, weight, first, stop = full(0.0, 1), 0.0, starts[group], starts[group + 1]
            for cell in between(first, stop):
                own = weight_of(weights, cell)
                value = _of_cell(values, codes, cell, j, lead, others)
                total, weight = fma(value, own, total), weight + own
                if len(result):
                    prefetch(at(result, (codes[cell, np.uint64(lead + others - 1)], j)))
            fit = total * (-1.0 / weight if weight > 0.0 else 0.0)
            if len(means):
                fit = fit + run(means, group, j)
            if not len(result):
                store(at(means, (group, j)), fit)
                continue
            for cell in between(first, stop):
                own = weight_of(weights, cell)
                value = _of_cell(values, codes, cell, j, lead, others)
                for effect in range(others):
                    place = at(result, (codes[cell, np.uint64(lead + effect)], j))
                    store(place, fma(value + fit, own, load(place, 1)))


@kernel
def sweep(
    cells: Cells, span: tuple[int, int], values: Floats, means: Floats, result: Floats, lead: int
) -> None:
    """Fit some groups, given the rest's `values` and the groups' `means` (or none, for zeros).

    The rest's rows of G·A add to `result`. If that is empty, the fits replace the means instead.
    The effects before `lead` are left out.
    """
    others = cells[0].shape[1] - 1 - lead
    if others == 1:  # a constant unrolls the loops
        _sweep(cells, span, values, means, result, lead, 1)
    elif others == 2:
        _sweep(cells, span, values, means, result, lead, 2)
    else:
        _sweep(cells, span, values, means, result, lead, others)


@kernel
def dot_columns(a: Floats, b: Floats, result: Floats) -> None:
    for j in range(0, a.shape[1], LANES):
        total = full(0.0, 1)
        for row in range(len(a)):
            total = fma(run(a, row, j), run(b, row, j), total)
        store(at(result, j), total)


@kernel
def mix_columns(target: Floats, kept: Floats, source: Floats, added: Floats) -> None:
    """target = target·kept + source·added, with a factor for each column."""
    for j in range(0, target.shape[1], LANES):
        own, other = load(at(kept, j), 1), load(at(added, j), 1)
        for row in range(len(target)):
            store(at(target, (row, j)), fma(run(source, row, j), other, run(target, row, j) * own))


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
    rest, others, zero = fitted.shape[1], codes.shape[1] - 1, full(0.0, 1)
    for group in range(start, stop):
        for j in range(0, table.shape[2], LANES):
            own = run(values, rest + group, j), zero
            total = (zero, zero) if rest else multiply(own, get(table, group, 0))
            for cell in range(starts[group], starts[group + 1]):
                place, tidy = np.uint64(cell), cell % _TIDY_EVERY == 0
                coming = codes[np.uint64(min(cell + AHEAD, len(codes) - 1)), np.uint64(others - 1)]
                prefetch(at(values, (coming, j)))
                prefetch_level(fitted, coming, j)
                value = add_loosely(own, (run(values, codes[place, 0], j), zero))
                if others > 1:
                    for effect in range(1, others):
                        value = add_loosely(value, (run(values, codes[place, effect], j), zero))
                value = multiply(value, cell_weight(totals, place))
                total = add(total, value) if tidy else add_loosely(total, value)
                add_to_level(fitted, codes[place, 0], j, value, tidy)
                if others > 1:
                    for effect in range(1, others):
                        add_to_level(fitted, codes[place, effect], j, value, tidy)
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
            if len(left):
                store(at(left, (level, j)), remainder)
