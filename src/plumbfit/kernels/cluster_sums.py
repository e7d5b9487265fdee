"""Sums over each cluster's rows. A row is a column of `dense`, and then its sparse entries."""

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import kernel
from plumbfit.kernels.memory import at, load, store
from plumbfit.kernels.simd import LANES, fma, full
from plumbfit.kernels.sparse import Entries, entry_value, first_entry

_REGISTERS = 3
WIDTH_STEP = _REGISTERS * LANES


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
def multiply(dense: Floats, entries: Entries | None, matrix: Floats, result: Floats) -> None:
    """result = (the rows) @ matrix, whose width is a multiple of WIDTH_STEP.

    BLAS would do, but its own threads would contend with ours.
    """
    lines, last = len(dense), len(result) - 1
    for first in range(0, matrix.shape[1], WIDTH_STEP):
        for i in range(0, len(result), 4):
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            a = b = c = d = full(0.0, _REGISTERS)
            for line in range(lines):
                factors = load(at(matrix, (line, first)), _REGISTERS)
                a, b = fma(factors, dense[line, i], a), fma(factors, dense[line, j], b)
                c, d = fma(factors, dense[line, k], c), fma(factors, dense[line, m], d)
            store(at(result, (i, first)), a)
            store(at(result, (j, first)), b)
            store(at(result, (k, first)), c)
            store(at(result, (m, first)), d)
    if entries is not None:
        for i in range(len(result)):
            target = result[i]
            for entry in range(first_entry(entries, i), first_entry(entries, i + 1)):
                value, row = entry_value(entries, entry), matrix[lines + entries[1][entry]]
                for column in range(len(target)):
                    target[column] += value * row[column]


@kernel
def add_squares(table: Floats, codes: Integers, rows: Floats, factors: Floats) -> None:
    """table[codes[i]] += factors[i]·rows[i]², as far as the table is wide."""
    for i in range(len(codes)):
        target, row, factor = table[codes[i]], rows[i], factors[i]
        for j in range(len(target)):
            target[j] += factor * row[j] * row[j]


@kernel
def add_narrow(
    table: Floats, codes: Integers, dense: Floats, matrix: Floats, factors: Floats, weights: Floats
) -> None:
    """With (a, b) = row i @ matrix, one register each: table[codes[i]] += (factor·a, weight·b²)."""
    for i in range(len(codes)):
        plain, squared = load(at(matrix, (0, 0)), 1), load(at(matrix, (0, LANES)), 1)  # the ones
        for line in range(1, len(dense)):
            value = dense[line, i]
            plain = fma(load(at(matrix, (line, 0)), 1), value, plain)
            squared = fma(load(at(matrix, (line, LANES)), 1), value, squared)
        first, second = at(table, (codes[i], 0)), at(table, (codes[i], LANES))
        store(first, fma(plain, factors[i], load(first, 1)))
        store(second, fma(squared * weights[i], squared, load(second, 1)))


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
