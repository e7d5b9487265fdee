"""Sums over the rows of each level of some effects, and the cells in which levels meet.

All the effects' levels are numbered together. `codes` is rows (or cells) × effects. A `table` is
double-double, with a row for each level, padded to whole registers; its column 0 sums the weights.
A cell's `totals` are its rows and then, if there are weights, their sum's high and low parts.
"""

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel
from plumbfit.kernels.double_double import add, divide, get, load_run, put, store_run
from plumbfit.kernels.memory import at, load, loader, scatter
from plumbfit.kernels.packing import BLOCK, LINE_BYTES, pack
from plumbfit.kernels.simd import LANES, fms, full, transposed
from plumbfit.kernels.sparse import Entries, entry_value, first_entry

_load_square = loader(range(LANES))


@kernel
def add_by_level(
    sources: Integers,
    entries: Entries,
    lines: int,
    weights: Floats,
    codes: Integers,
    table: Floats,
    panel: Floats,
    rows: Floats,
) -> None:
    """Add each row, times any weight, to its levels. The panel's first line must be ones."""
    width, zero = table.shape[2], full(0.0, 1)
    for first in range(0, len(codes), BLOCK):
        count = min(BLOCK, len(codes) - first)
        sparse_rows = count if len(entries[1]) else 0
        pack(sources, first, count, panel, 1)
        for line in range(0, lines, LANES):
            for i in range(0, count, LANES):
                square = transposed(_load_square(at(panel, (line, i)), LINE_BYTES))
                scatter(at(rows, (i, line)), rows.strides[0], square, LANES)
        for i in range(sparse_rows):
            for j in range(lines, width):
                rows[i, j] = 0.0
            for entry in range(
                first_entry(entries, first + i), first_entry(entries, first + i + 1)
            ):
                rows[i, lines + entries[1][entry]] = entry_value(entries, entry)
        for j in range(0, width, LANES):
            for i in range(count):
                high, low = load(at(rows, (i, j)), 1), zero
                if len(weights):
                    weight = weights[first + i]
                    high, low = high * weight, fms(high, weight, high * weight)
                for effect in range(codes.shape[1]):
                    level = codes[first + i, effect]
                    store_run(table, level, j, add(load_run(table, level, j), (high, low)))


@kernel
def add_table(total: Floats, table: Floats, levels: Integers, columns: Integers) -> None:
    """Add each level and column where these say, or nowhere for −1. No `columns`: as they are."""
    for level in range(len(levels)):
        to = levels[level]
        if to < 0:
            continue
        if not len(columns):
            for j in range(0, table.shape[2], LANES):
                store_run(total, to, j, add(load_run(total, to, j), load_run(table, level, j)))
        for j in range(len(columns)):
            if columns[j] >= 0:
                put(total, to, columns[j], add(get(total, to, columns[j]), get(table, level, j)))


@kernel
def renumber(codes: Integers, effects: Integers, levels: Integers, result: Integers) -> None:
    """Copy the cells, with the effects in this order and new numbers for their levels."""
    for cell in range(len(codes)):
        for effect in range(len(effects)):
            result[cell, effect] = levels[codes[cell, effects[effect]]]


@inlined
def _are_equal(codes: Integers, one: int, other: int) -> bool:
    differences = 0
    for effect in range(codes.shape[1]):
        differences |= codes[one, effect] ^ codes[other, effect]
    return differences == 0


@kernel
def join_repeats(codes: Integers, totals: Floats, slots: Integers) -> int:
    """Merge cells into earlier equal ones, in place, and count those that are left.

    `slots` is a hash table of zeros, a power of two long. It forgets, so a few repeats may stay.
    """
    count, effects = 0, codes.shape[1]
    for cell in range(len(codes)):
        mixed = 0
        for effect in range(effects):
            mixed = (mixed + codes[cell, effect]) * 0x2545F4914F6CDD1D
        slot = (mixed >> 30) & (len(slots) - 1)
        earlier = slots[slot] - 1
        if earlier >= 0 and _are_equal(codes, earlier, cell):
            totals[earlier, 0] += totals[cell, 0]
            if totals.shape[1] > 1:
                totals[earlier, 1], totals[earlier, 2] = add(
                    cell_weight(totals, earlier), cell_weight(totals, cell)
                )
            continue
        if count < cell:
            for effect in range(effects):
                codes[count, effect] = codes[cell, effect]
            for j in range(totals.shape[1]):
                totals[count, j] = totals[cell, j]
        slots[slot] = count = count + 1
    return count


@inlined
def cell_weight(totals: Floats, cell: int) -> tuple[float, float]:
    return (totals[cell, 1], totals[cell, 2]) if totals.shape[1] > 1 else (totals[cell, 0], 0.0)


@kernel
def peel(
    table: Floats, counts: Integers, codes: Integers, totals: Floats, work: Integers, rows: Floats
) -> int:
    """Take out each row that is alone in a level, until none is. Returns how many there were.

    Such a level's sums are that row, which goes to `rows` with its weight in column 0. `work` is
    2 × levels, of zeros.
    """
    members, queue, waiting, taken = work[0], work[1], 0, 0
    effects = codes.shape[1] if len(codes) else 0
    for cell in range(len(codes)):  # with one row left, this sum is the number of its cell
        for effect in range(codes.shape[1]):
            members[codes[cell, effect]] += cell * int(totals[cell, 0])
    for level in range(len(counts)):
        if counts[level] == 1:
            queue[waiting], waiting = level, waiting + 1
    while waiting:
        waiting -= 1
        lone = queue[waiting]
        if counts[lone] != 1:
            continue
        cell, weight = members[lone], get(table, lone, 0)
        for effect in range(effects):
            level = codes[cell, effect]
            if level == lone:
                continue
            for j in range(table.shape[2]):
                high, low = get(table, lone, j)
                put(table, level, j, add(get(table, level, j), (-high, -low)))
            counts[level], members[level] = counts[level] - 1, members[level] - cell
            if counts[level] == 1:
                queue[waiting], waiting = level, waiting + 1
        for j in range(rows.shape[2]):
            put(rows, taken, j, divide(get(table, lone, j), weight))
        put(rows, taken, 0, weight)
        counts[lone], taken = 0, taken + 1
        if len(codes):
            totals[cell, 0] = 0.0
    return taken


@inlined
def _root(parents: Integers, level: int) -> int:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level


@kernel
def connect(codes: Integers, first: int, second: int, parts: int, parents: Integers) -> int:
    """Count the connected parts of two effects, the first of which has `parts` levels with rows.

    `parents` starts with each level's own number. Unless there is only one part, it ends with the
    number of one level of each level's part.
    """
    for cell in range(len(codes)):
        level, other = codes[cell, first], codes[cell, second]
        if parents[other] == other:
            parents[other] = level
        elif parents[other] != parents[level]:
            one, another = _root(parents, level), _root(parents, other)
            if one != another:
                parents[max(one, another)], parts = min(one, another), parts - 1
        if parts == 1:
            return 1
    for level in range(len(parents)):
        parents[level] = _root(parents, level)
    return parts


@kernel
def subtract_levels(columns: Floats, codes: Integers, values: Floats) -> None:
    """columns[j, i] −= Σ values[level, j + 1], over the levels of row i."""
    for i in range(len(codes)):
        for effect in range(codes.shape[1] - 1, -1, -1):
            level = codes[i, effect]
            for j in range(len(columns)):
                columns[j, i] -= values[level, j + 1]
