"""Sums over each cluster's rows. A row is a column of `dense`, and then its sparse entries."""

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel
from plumbfit.kernels.conditioning import shift_and_scale
from plumbfit.kernels.memory import at, load, load_first, loader, scatter, store, store_first
from plumbfit.kernels.packing import BLOCK, LINE_BYTES, pack
from plumbfit.kernels.simd import LANES, Vector, fma, full, transposed
from plumbfit.kernels.sparse import Entries, entry_value, first_entry

_REGISTERS = 3
STRIP, SPARE_ROWS = _REGISTERS * LANES, _REGISTERS - 1
_RUN = 8  # registers of one column

_load_square = loader(range(LANES))


@kernel
def add_rows(
    table: Floats, codes: Integers, dense: Floats, entries: Entries | None, factors: Floats
) -> None:
    """table[codes[i]] += factors[i]·(row i)."""
    lines = len(dense)
    for i in range(len(codes)):
        target, factor = table[codes[i]], factors[i]
        for line in range(lines):
            target[line] += factor * dense[line, i]
        if entries is not None:
            for entry in range(first_entry(entries, i), first_entry(entries, i + 1)):
                target[lines + entries[1][entry]] += factor * entry_value(entries, entry)


@kernel
def add_by_group(table: Floats, codes: Integers, rows: Floats) -> None:
    """table[codes[i]] += rows[i]."""
    for i in range(len(codes)):
        target, row = table[codes[i]], rows[i]
        for j in range(len(target)):
            target[j] += row[j]


@kernel
def add_squares(
    table: Floats,
    codes: Integers,
    dense: Floats,
    entries: Entries | None,
    matrix: Floats,
    weights: Floats,
) -> None:
    """table[c] += weights[i]·(row i @ matrix)², for each c in codes[:, i].

    The matrix is STRIP wide. If it ends in zeros, the table may be narrower: they are then added
    to the rows that follow, so it needs SPARE_ROWS.
    """
    lines, count = dense.shape
    for i in range(0, count, 4):
        j, k, m = min(i + 1, count - 1), min(i + 2, count - 1), min(i + 3, count - 1)
        a = b = c = d = full(0.0, _REGISTERS)
        for line in range(lines):
            factors, values = load(at(matrix, (line, 0)), _REGISTERS), dense[line]
            a, b = fma(factors, values[np.uint64(i)], a), fma(factors, values[np.uint64(j)], b)
            c, d = fma(factors, values[np.uint64(k)], c), fma(factors, values[np.uint64(m)], d)
        _add_square(table, codes, entries, matrix[lines:], weights, i, a)
        _add_square(table, codes, entries, matrix[lines:], weights, i + 1, b)
        _add_square(table, codes, entries, matrix[lines:], weights, i + 2, c)
        _add_square(table, codes, entries, matrix[lines:], weights, i + 3, d)


@inlined
def _add_square(
    table: Floats,
    codes: Integers,
    entries: Entries | None,
    matrix: Floats,
    weights: Floats,
    row: int,
    product: Vector,
) -> None:
    """Finish one row, given the product of its dense part."""
    if row >= len(weights):
        return
    if entries is not None:
        for entry in range(first_entry(entries, row), first_entry(entries, row + 1)):
            factors = load(at(matrix, (entries[1][np.uint64(entry)], 0)), _REGISTERS)
            product = fma(factors, entry_value(entries, entry), product)
    square = product * product * weights[np.uint64(row)]
    for way in range(len(codes)):
        target = at(table, (codes[way, np.uint64(row)], 0))
        store(target, load(target, _REGISTERS) + square)


@kernel
def add_narrow(
    sources: Integers,
    stored: tuple[Floats, Floats, Floats],
    plain: int,
    residuals: Floats,
    weights: Floats,
    codes: Integers,
    table: Floats,
    work: tuple[Floats, Floats, Floats],
) -> None:
    """With z = matrix @ row i, add w·e·z[:plain] and then w·z[plain:]² to table[codes[i]].

    `stored` is the matrix, a shift and a scale, as for `combine`. Each residual e becomes w·e².
    `work` is a panel with two lines more than a row has, one of LANES lines, and BLOCK registers.
    """
    (matrix, shift, scale), (panel, results, square) = stored, work
    lines = len(shift)
    for first in range(0, len(codes), BLOCK):
        count = min(BLOCK, len(codes) - first)
        pack(sources, first, count, panel, 1)
        for line in range(1, lines):
            shift_and_scale(panel, line, count, shift[line], scale[line])
        for i in range(0, count, LANES):
            weight = load_first(at(weights, first + i), count - i)
            residual = load_first(at(residuals, first + i), count - i)
            store(at(panel, (lines, i)), weight * residual)
            store(at(panel, (lines + 1, i)), weight)
            store_first(at(residuals, first + i), weight * residual * residual, count - i)
        for j in range(0, len(matrix), LANES):
            for k in range(j, min(j + LANES, len(matrix))):
                for i in range(0, count, _RUN * LANES):
                    z = full(matrix[k, 0], _RUN)
                    for line in range(1, lines):
                        z = fma(load(at(panel, (line, i)), _RUN), matrix[k, line], z)
                    product = z * load(at(panel, (lines + (k >= plain), i)), _RUN)
                    store(at(results, (k - j, i)), product if k < plain else product * z)
            for i in range(0, count, LANES):
                turned = transposed(_load_square(at(results, (0, i)), LINE_BYTES))
                scatter(at(square, (i, 0)), 8 * LANES, turned, LANES)
            last, total = -1, full(0.0, 1)
            for i in range(count):
                code = codes[np.uint64(first + i)]
                if code != last:  # a run of one cluster need not wait for its own stores
                    last, total = code, load(at(table, (code, j)), 1)
                total = total + load(at(square, (i, 0)), 1)
                store(at(table, (code, j)), total)


@kernel
def add_sparse_products(table: Floats, dense: Floats, entries: Entries, factors: Floats) -> None:
    """table[c] += factors[i]·(row i's entry in sparse column c)·(row i)."""
    lines = len(dense)
    for i in range(len(factors)):
        first, stop = first_entry(entries, i), first_entry(entries, i + 1)
        for entry in range(first, stop):
            target, factor = table[entries[1][entry]], factors[i] * entry_value(entries, entry)
            for line in range(lines):
                target[line] += factor * dense[line, i]
            for other in range(first, stop):
                target[lines + entries[1][other]] += factor * entry_value(entries, other)
