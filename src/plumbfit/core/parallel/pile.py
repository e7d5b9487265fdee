"""Merging many parts whose merges cost as much as their results are large."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Generic, TypeVar

Part = TypeVar("Part")


@dataclass
class Pile(Generic[Part]):
    """Parts in order, each merged only with one of about its size, as in a merge sort.

    Merging each into the total would take quadratic time when each brings something new.
    """

    parts: list[Part]
    merge: Callable[[Part, Part], Part]
    size: Callable[[Part], int]

    def absorb(self, other: "Pile[Part]") -> "Pile[Part]":
        parts = self.parts
        for part in other.parts:
            parts.append(part)
            while len(parts) > 1 and self.size(parts[-2]) <= 2 * self.size(parts[-1]):
                parts[-2:] = [self.merge(*parts[-2:])]
        return self

    def total(self) -> Part:
        return reduce(self.merge, self.parts)
