"""The graph that is left of one effect once the groups are eliminated, and its Laplacian.

Lists of (neighbour, weight) are held end to end, with `starts` for where each begins.
"""

import math
from typing import TypeAlias

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.kernels.absorbing import Cells, between, run, weight_of
from plumbfit.kernels.compiler import inlined, kernel, routine
from plumbfit.kernels.memory import at, prefetch, store
from plumbfit.kernels.simd import LANES, fma

Members: TypeAlias = tuple[Integers, Floats, Integers]
"""Each group's distinct levels in order, unless it has only one. With a level go its weight over
the root of the group's, and how many of the group's members come later."""


@routine
def _sort(keys: Array, others: Array, start: int, stop: int) -> None:
    """By key, as Shell does."""
    gap = stop - start
    while gap > 1:
        gap = gap // 3 + 1 if gap > 12 else 1
        for i in range(start + gap, stop):
            key, other, k = keys[i], others[i], i
            while k >= start + gap and keys[k - gap] > key:
                keys[k], others[k], k = keys[k - gap], others[k - gap], k - gap
            keys[k], others[k] = key, other


@kernel
def list_levels(
    cells: Cells,
    span: tuple[int, int],
    effect: int,
    places: Integers,
    counts: Integers,
    members: Members,
) -> tuple[int, int, int]:
    """List these groups' members, from the place of their first cell.

    Gives their end, their pairs, and the most that a group has. `places` starts at −1, and `counts`
    gets each level's members that have later ones.
    """
    (codes, weights, starts), (levels, shares, later) = cells, members
    used, pairs, longest = starts[span[0]], 0, 0
    for group in range(span[0], span[1]):
        first, total, before, ascending = used, 0.0, -1, True
        for cell in between(starts[group], starts[group + 1]):
            level, weight = codes[cell, np.uint64(effect)], weight_of(weights, cell)
            place, total = places[np.uint64(level)], total + weight
            if first <= place < used and levels[np.uint64(place)] == level:
                shares[np.uint64(place)] += weight
            else:
                levels[np.uint64(used)], shares[np.uint64(used)] = level, weight
                places[np.uint64(level)], used = used, used + 1
                before, ascending = level, ascending and level > before
        if used <= first + 1:
            used = first
            continue
        if not ascending:
            _sort(levels, shares, first, used)
        root, left, longest = 1.0 / math.sqrt(total), used - first, max(longest, used - first)
        for member in between(first, used):
            left -= 1
            shares[member], later[member], pairs = shares[member] * root, left, pairs + left
            counts[np.uint64(levels[member])] += left > 0
    return used, pairs, longest


@kernel
def list_by_level(
    members: Members, start: int, stop: int, places: Integers, result: Integers
) -> None:
    """Those of these members that have later ones. `places` has where each level's next goes."""
    levels, _, later = members
    for member in between(start, stop):
        if later[member]:
            level = np.uint64(levels[member])
            result[np.uint64(places[level])] = member
            places[level] += 1


@kernel
def list_edges(
    members: Members,
    starts: Integers,
    by_level: Integers,
    span: tuple[int, int],
    sums: Floats,
    touched: Integers,
    ends: Integers,
    weights: Floats,
) -> int:
    """The edges from these levels to later ones, and their number. `sums` starts as zeros."""
    (levels, shares, later), count = members, 0
    for level in range(span[0], span[1]):
        found = 0
        for place in between(starts[level], starts[level + 1]):
            first = by_level[place]
            coming = by_level[min(int(np.int64(place)) + 12, len(by_level) - 1)]
            prefetch(at(levels, coming))
            prefetch(at(shares, coming))
            prefetch(at(later, coming))
            own = shares[first]
            for member in between(first + 1, first + 1 + later[first]):
                other = np.uint64(levels[member])
                before = sums[other]
                if before == 0.0:
                    touched[found], found, before = other, found + 1, 1e-300  # found only once
                sums[other] = before + own * shares[member]
        for k in range(found):
            end = touched[k]
            ends[count, 0], ends[count, 1], weights[count] = level, end, sums[end]
            sums[end], count = 0.0, count + 1
    return count


@kernel
def add_flows(ends: Integers, weights: Floats, values: Floats, result: Floats) -> None:
    """result += the Laplacian times the values. The edges are sorted by their first end."""
    for j in range(0, values.shape[1], LANES):
        edge = 0
        while edge < len(weights):
            level = ends[edge, 0]
            own, total = run(values, level, j), run(result, level, j)
            while edge < len(weights) and ends[edge, 0] == level:
                other = ends[edge, 1]
                flow = (own - run(values, other, j)) * weights[edge]
                store(at(result, (other, j)), run(result, other, j) - flow)
                total, edge = total + flow, edge + 1
            store(at(result, (level, j)), total)


@inlined
def _file(links: Integers, heads: Integers, edge: int, one: int, other: int) -> None:
    """Put an edge, between levels numbered by their turns, in the earlier one's list."""
    first = min(one, other)
    links[edge, 0], links[edge, 1], heads[first] = heads[first], max(one, other), edge


@kernel
def eliminate(
    links: Integers,
    weights: Floats,
    work: Integers,
    tails: Floats,
    factor: tuple[Integers, Integers, Floats],
    inverses: Floats,
) -> bool:
    """An approximate Cholesky factor, after Kyng and Sachdeva. False if it needs more room.

    Eliminating a level would join all its neighbours. A random tree with the same expectation
    joins them instead, so the edges never grow in number. `links` starts as the edges' ends,
    numbered in the order of elimination, and `work` as 2 × levels of −1.
    """
    (starts, neighbours, shares), heads, places = factor, work[0], work[1]
    for edge in range(len(weights)):
        _file(links, heads, edge, links[edge, 0], links[edge, 1])
    used = starts[0] = state = 0
    for level in range(len(heads)):
        first = used
        edge = free = heads[level]
        while edge >= 0:
            other = links[edge, 1]
            if places[other] < first:
                if used == len(shares):
                    return False
                places[other], neighbours[used], shares[used], used = used, other, 0.0, used + 1
            shares[places[other]] += weights[edge]
            edge = links[edge, 0]
        _sort(shares, neighbours, first, used)
        count, total = used - first, 0.0
        for k in range(count - 1, -1, -1):
            tails[k] = total = total + shares[first + k]
        inverses[level] = inverse = 1.0 / total if total > 1e-290 else 0.0
        for k in range(count):
            shares[first + k] *= inverse
        for k in range(count - 1):
            state = state * 6364136223846793005 + 1442695040888963407
            drawn, low, high = ((state >> 33) & 0x3FFFFFFF) * 2.0**-30 * tails[k + 1], k + 1, count
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if tails[middle] > drawn else (low, middle)
            edge, free = free, links[free, 0]
            weights[edge] = shares[first + k] * tails[k + 1]
            _file(links, heads, edge, neighbours[first + k], neighbours[first + low])
        starts[level + 1] = used
    return True


@kernel
def substitute(
    factor: tuple[Integers, Integers, Floats], inverses: Floats, order: Integers, values: Floats
) -> None:
    """Solve by the factor, in place. Its neighbours are now numbered as the values are."""
    starts, neighbours, shares = factor
    for j in range(0, values.shape[1], LANES):
        for turn in range(len(order)):
            own = run(values, order[turn], j)
            for k in between(starts[turn], starts[turn + 1]):
                other = neighbours[k]
                store(at(values, (other, j)), fma(own, shares[k], run(values, other, j)))
        for turn in range(len(order) - 1, -1, -1):
            own = run(values, order[turn], j) * inverses[turn]
            for k in between(starts[turn], starts[turn + 1]):
                own = fma(run(values, neighbours[k], j), shares[k], own)
            store(at(values, (order[turn], j)), own)
