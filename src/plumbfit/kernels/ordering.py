"""Orders of rows: shuffled, or sorted by group."""

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.kernels.compiler import kernel
from plumbfit.kernels.memory import at, gather, prefetch, store_first
from plumbfit.kernels.packing import BLOCK, LINE_BYTES, pack
from plumbfit.kernels.simd import LANES


@kernel
def shuffle(order: Integers, uniform: Floats) -> None:
    """Fill `order` with a random permutation (Fisher and Yates), from numbers in [0, 1)."""
    for i in range(len(order)):
        other = int(uniform[i] * (i + 1))
        order[i] = order[other]
        order[other] = i


@kernel
def count_codes(codes: Integers, counts: Integers) -> tuple[bool, bool]:
    """Add to counts[code + 1] for each code. Returns whether all are valid, and if they ascend."""
    ascending, previous = True, -1
    for i in range(len(codes)):
        if not 0 <= codes[i] + 1 < len(counts):
            return False, False
        counts[codes[i] + 1] += 1
        ascending, previous = ascending and codes[i] >= previous, codes[i]
    return True, ascending


@kernel
def subtract_keys(keys: Integers, low: int, codes: Integers, seen: Flags) -> None:
    """codes = keys − low, each of which is marked as `seen`."""
    for i in range(len(keys)):
        codes[i] = keys[i] - low
        seen[np.uint64(keys[i] - low)] = True


@kernel
def look_up(codes: Integers, numbers: Integers, table: Integers, column: int) -> None:
    for i in range(len(codes)):
        table[i, np.uint64(column)] = numbers[codes[i]]


@kernel
def number_keys(keys: Integers, slots: Integers, firsts: Integers, codes: Integers) -> int:
    """Number the distinct keys in the order seen, note each one's first row, and count them.

    `slots` is a hash table of zeros, whose length is a power of two above that of the keys.
    """
    count, mask = 0, len(slots) - 1
    for i in range(len(keys)):
        if i and keys[i] == keys[i - 1]:
            codes[i] = codes[i - 1]
            continue
        mixed = (keys[i] ^ keys[i] >> 32) * 0x2545F4914F6CDD1D
        slot = (mixed ^ mixed >> 29) & mask
        while slots[slot] and keys[firsts[slots[slot] - 1]] != keys[i]:
            slot = (slot + 1) & mask
        if not slots[slot]:
            firsts[count], count = i, count + 1
            slots[slot] = count
        codes[i] = slots[slot] - 1
    return count


@kernel
def sort_by_code(codes: Integers, starts: Integers, destinations: Integers) -> None:
    """Where a stable sort puts each row. `starts` has each code's first place, and is used up."""
    for i in range(len(codes)):
        destinations[i] = starts[codes[i]]
        starts[codes[i]] += 1


@kernel
def move_rows(
    sources: Integers, start: int, stop: int, destinations: Integers, result: Floats, panel: Floats
) -> None:
    """Copy each row to its destination. Writing whole rows spares the cache."""
    width = result.shape[1]
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        pack(sources, first, count, panel, 0)
        for row in range(count):
            prefetch(at(result, (destinations[min(first + row + 32, stop - 1)], width - 1)))
            for j in range(0, width, LANES):
                values = gather(at(panel, (j, row)), LINE_BYTES)
                store_first(at(result, (destinations[first + row], j)), values, width - j)
