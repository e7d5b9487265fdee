"""The graph that is left of one effect once the groups are eliminated, and its Laplacian.

Lists of (neighbour, weight) are held end to end, with `starts` for where each begins.
"""

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.absorbing import run, weight_of
from plumbfit.kernels.compiler import inlined, kernel, routine
from plumbfit.kernels.memory import at, store
from plumbfit.kernels.simd import LANES, fma


@kernel
def list_levels(
    codes: Integers,
    weights: Floats,
    starts: Integers,
    effect: int,
    places: Integers,
    counts: Integers,
    result: tuple[Integers, Integers, Floats],
) -> None:
    """List each group's distinct levels of an effect, with weight/√(the group's weight).

    A group with only one is left empty. `places` starts at −1, and `counts` gets each level's
    groups.
    """
    firsts, levels, shares = result
    used = firsts[0] = 0
    for group in range(len(starts) - 1):
        first, total = used, 0.0
        for cell in range(starts[group], starts[group + 1]):
            level, place = codes[cell, effect], places[codes[cell, effect]]
            if not (first <= place < used and levels[place] == level):
                place = places[level] = used
                levels[place], shares[place], used = level, 0.0, used + 1
            shares[place] += weight_of(weights, cell)
            total += weight_of(weights, cell)
        used = first if used == first + 1 else used
        root = total**-0.5
        for place in range(first, used):
            shares[place] *= root
            counts[levels[place]] += 1
        firsts[group + 1] = used


@kernel
def list_groups(
    by_group: tuple[Integers, Integers, Floats], places: Integers, groups: Integers, own: Floats
) -> None:
    """The same lists by level. `places` has where each level's begins, and is used up."""
    firsts, levels, shares = by_group
    for group in range(len(firsts) - 1):
        for entry in range(firsts[group], firsts[group + 1]):
            place = places[levels[entry]]
            groups[place], own[place], places[levels[entry]] = group, shares[entry], place + 1


@kernel
def list_edges(
    by_group: tuple[Integers, Integers, Floats],
    by_level: tuple[Integers, Integers, Floats],
    start: int,
    stop: int,
    sums: Floats,
    touched: Integers,
    ends: Integers,
    weights: Floats,
) -> int:
    """The edges from these levels to later ones, and their number. `sums` starts as zeros."""
    firsts, levels, shares = by_group
    count = 0
    for level in range(start, stop):
        found = 0
        for place in range(by_level[0][level], by_level[0][level + 1]):
            group, own = by_level[1][place], by_level[2][place]
            for entry in range(firsts[group], firsts[group + 1]):
                other = np.uint64(levels[np.uint64(entry)])
                before = sums[other]
                if before == 0.0:
                    touched[found], found, before = other, found + 1, 1e-300  # found only once
                sums[other] = before + own * shares[np.uint64(entry)]
        for k in range(found):
            end = touched[k]
            if end > level:
                ends[count, 0], ends[count, 1], weights[count] = level, end, sums[end]
                count += 1
            sums[end] = 0.0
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


@routine
def _sort(neighbours: Integers, weights: Floats, start: int, stop: int) -> None:
    """By weight, as Shell does."""
    gap = stop - start
    while gap > 1:
        gap = gap // 3 + 1 if gap > 12 else 1
        for i in range(start + gap, stop):
            neighbour, weight, k = neighbours[i], weights[i], i
            while k >= start + gap and weights[k - gap] > weight:
                neighbours[k], weights[k], k = neighbours[k - gap], weights[k - gap], k - gap
            neighbours[k], weights[k] = neighbour, weight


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
        _sort(neighbours, shares, first, used)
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
            for k in range(starts[turn], starts[turn + 1]):
                other = neighbours[k]
                store(at(values, (other, j)), fma(own, shares[k], run(values, other, j)))
        for turn in range(len(order) - 1, -1, -1):
            own = run(values, order[turn], j) * inverses[turn]
            for k in range(starts[turn], starts[turn + 1]):
                own = fma(run(values, neighbours[k], j), shares[k], own)
            store(at(values, (order[turn], j)), own)
