"""Sums over the rows of each level of some effects, and the cells in which levels meet.

All the effects' levels are numbered together. `codes` is rows (or cells) × effects. A `table` is
double-double, with a row for each level, padded to whole registers; its column 0 sums the weights.
A cell's `totals` are its rows and then, if there are weights, their sum's high and low parts.
Where each cell is one unweighted row, they may have no columns.
"""

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel
from plumbfit.kernels.double_double import (
    Pair,
    add,
    add_loosely,
    divide,
    get,
    load_run,
    put,
    store_run,
)
from plumbfit.kernels.memory import at, load, loader, prefetch, scatter, store, store_first
from plumbfit.kernels.packing import BLOCK, LINE_BYTES, locate, pack
from plumbfit.kernels.simd import LANES, fms, full, transposed
from plumbfit.kernels.sparse import Entries, entry_value, first_entry

_TIDY_EVERY = 3  # blocks
AHEAD = 24  # rows or cells, whose levels are fetched early, as a large table outgrows the cache

_load_square = loader(range(LANES))


@kernel
def add_by_level(
    sources: Integers,
    entries: Entries,
    weights: Floats,
    codes: Integers,
    table: Floats,
    panel: Floats,
    rows: Floats,
    pieces: Integers,
) -> None:
    """Add each row, times any weight, to its levels. The panel's first line must be ones."""
    lines, width, zero = len(pieces) + 1, table.shape[2], full(0.0, 1)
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
            row = first + i
            for entry in range(first_entry(entries, row), first_entry(entries, row + 1)):
                rows[i, lines + entries[1][entry]] = entry_value(entries, entry)
        locate(sources, first + BLOCK, pieces)
        tidy, piece, offset = first % (_TIDY_EVERY * BLOCK) == 0, 0, 0
        for effect in range(codes.shape[1]):
            for j in range(0, width, LANES):
                last, total = -1, (zero, zero)
                for i in range(count):
                    if piece < len(pieces) and i % 2 == 0:  # the next block, a line at a time
                        prefetch(pieces[piece] + offset)
                        offset = (offset + 64) % (8 * BLOCK)
                        piece += offset == 0
                    high, low = load(at(rows, (i, j)), 1), zero
                    if len(weights):
                        weight = weights[np.uint64(first + i)]
                        high, low = high * weight, fms(high, weight, high * weight)
                    level = codes[np.uint64(first + i), effect]
                    if level != last:  # a run of one level need not wait for its own stores
                        last, total = level, load_run(table, level, j)
                        later = np.uint64(min(first + i + AHEAD, len(codes) - 1))
                        prefetch_level(table, codes[later, effect], j)
                    total = add(total, (high, low)) if tidy else add_loosely(total, (high, low))
                    store_run(table, level, j, total)


@inlined
def prefetch_level(table: Floats, level: int, j: int) -> None:
    prefetch(at(table, (0, level, j)))
    prefetch(at(table, (1, level, j)))


@inlined
def add_to_level(table: Floats, level: int, j: int, values: Pair, tidy: bool) -> None:
    """A level's next row need not wait for a loose sum. A tidy one now and then keeps it exact."""
    before = load_run(table, level, j)
    store_run(table, level, j, add(before, values) if tidy else add_loosely(before, values))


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
    for effect in range(len(effects)):
        source = np.uint64(effects[effect])
        for cell in range(len(codes)):
            result[cell, effect] = levels[np.uint64(codes[cell, source])]


@kernel
def find_group_starts(codes: Integers, first: int, starts: Integers) -> bool:
    """Where the cells of each of the last effect's levels start. False unless they are in order.

    Those levels are numbered from `first`, and `starts` begins as zeros.
    """
    last, before = np.uint64(codes.shape[1] - 1), 0
    for cell in range(len(codes)):
        group = codes[cell, last] - first
        if group < before:
            return False
        starts[np.uint64(group + 1)], before = cell + 1, group
    for group in range(1, len(starts)):
        starts[group] = max(starts[group], starts[group - 1])
    return True


@inlined
def _move_cell(codes: Integers, totals: Floats, cell: int, place: int, effects: int) -> None:
    if place < cell:
        to = np.uint64(place)
        for effect in range(effects):
            codes[to, effect] = codes[cell, effect]
        if totals.shape[1]:
            totals[to, 0] = totals[cell, 0]
        if totals.shape[1] > 1:
            totals[to, 1], totals[to, 2] = totals[cell, 1], totals[cell, 2]


@inlined
def _join_repeats(codes: Integers, totals: Floats, slots: Integers, effects: int) -> int:
    count = 0
    for cell in range(len(codes)):
        mixed = 0
        for effect in range(effects):
            mixed = (mixed + codes[cell, effect]) * 0x2545F4914F6CDD1D
        slot = np.uint64((mixed >> 30) & (len(slots) - 1))
        earlier, differences = np.uint64(slots[slot]), 0
        for effect in range(effects):
            differences |= codes[earlier, effect] ^ codes[cell, effect]
        if cell and not differences:
            totals[earlier, 0] += totals[cell, 0]
            if totals.shape[1] > 1:
                both = add(cell_weight(totals, earlier), cell_weight(totals, cell))
                totals[earlier, 1], totals[earlier, 2] = both
            continue
        _move_cell(codes, totals, cell, count, effects)
        slots[slot], count = count, count + 1
    return count


@kernel
def join_repeats(codes: Integers, totals: Floats, slots: Integers) -> int:
    """Merge cells into earlier equal ones, in place, and count those that are left.

    `slots` is a hash table of zeros, a power of two long. It forgets, so a few repeats may stay.
    """
    if codes.shape[1] == 2:  # a constant unrolls the loops
        return _join_repeats(codes, totals, slots, 2)
    return _join_repeats(codes, totals, slots, codes.shape[1])


@inlined
def cell_weight(totals: Floats, cell: int | np.uint64) -> tuple[float, float]:
    if not totals.shape[1]:
        return 1.0, 0.0
    return (totals[cell, 1], totals[cell, 2]) if totals.shape[1] > 1 else (totals[cell, 0], 0.0)


@kernel
def peel(
    table: Floats, counts: Integers, codes: Integers, totals: Floats, work: Integers, rows: Floats
) -> tuple[int, int]:
    """Take out each row that is alone in a level, until none is. Counts them, and the cells left.

    Such a level's sums are that row, which goes to `rows` with its weight in column 0. `work` is
    2 × levels, of zeros.
    """
    members, queue, waiting, taken = work[0], work[1], 0, 0
    effects = codes.shape[1] if len(codes) else 0
    for cell in range(len(codes)):  # with one row left, this sum is the number of its cell
        share = cell * int(totals[cell, 0]) if totals.shape[1] else cell
        for effect in range(effects):
            members[np.uint64(codes[cell, effect])] += share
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
            codes[cell, 0] = -1
    left = 0
    for cell in range(len(codes)):
        if codes[cell, 0] >= 0:
            _move_cell(codes, totals, cell, left, effects)
            left += 1
    return taken, left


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
def take_out(
    sources: Integers,
    frame: Floats,
    codes: Integers,
    values: Floats,
    columns: Floats,
    work: tuple[Floats, Floats, Floats],
) -> None:
    """columns[j − 1, i] = (x[i, j] − shift)·scale − Σ values[level, j], over the levels of row i.

    `frame` has the shifts and the scales, and column 0 is the ones. `work` is a panel, another of
    LANES lines, and BLOCK registers.
    """
    panel, lines, square = work
    for first in range(0, len(codes), BLOCK):
        count = min(BLOCK, len(codes) - first)
        pack(sources, first, count, panel, 1)
        for j in range(0, len(columns) + 1, LANES):
            for effect in range(codes.shape[1]):
                for i in range(count):
                    value = load(at(values, (codes[np.uint64(first + i), effect], j)), 1)
                    place = at(square, (i, 0))
                    store(place, value + load(place, 1) if effect else value)
            for i in range(0, count, LANES):
                turned = transposed(_load_square(at(square, (i, 0)), 8 * LANES))
                scatter(at(lines, (0, i)), LINE_BYTES, turned, LANES)
            for column in range(max(j, 1), min(j + LANES, len(columns) + 1)):
                shift, scale = frame[0, column], frame[1, column]
                for i in range(0, count, LANES):
                    own = (load(at(panel, (column, i)), 1) - shift) * scale
                    left = own - load(at(lines, (column - j, i)), 1)
                    store_first(at(columns, (column - 1, first + i)), left, count - i)
