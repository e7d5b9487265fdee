"""Values that lie apart from the rest of a column, as a code for a missing value does."""

import math
import re
from typing import NamedTuple, Self

from plumbfit.arrays import Floats, Integers

_NAMED_ROWS = 3
_FAR = 3  # times the range of the other values


class End(NamedTuple):
    """The greatest of some values. Those of two sets of rows merge."""

    value: float = -math.inf
    next_value: float = -math.inf
    times: int = 0
    rows: tuple[int, ...] = ()  # the first few that have it

    @classmethod
    def of(cls, values: Floats, positions: Integers) -> Self:
        value = values.max(initial=-math.inf)
        is_top = values == value
        rows, below = positions[is_top], values.max(where=~is_top, initial=-math.inf)
        return cls(float(value), float(below), len(rows), tuple(rows[:_NAMED_ROWS].tolist()))

    def merged(self, later: "End") -> "End":
        top, below, *_ = *sorted({*self[:2], *later[:2]}, reverse=True), -math.inf
        sides = [side for side in (self, later) if side.value == top]
        rows = tuple(row for side in sides for row in side.rows)[:_NAMED_ROWS]
        return End(top, below, sum(side.times for side in sides), rows)


class Ends(NamedTuple):
    """A column's two extremes. The low one is of its negative."""

    low: End = End()
    high: End = End()

    def with_rows(self, values: Floats, positions: Integers) -> "Ends":
        low, high = (End.of(side, positions) for side in (-values, values))
        return Ends(self.low.merged(low), self.high.merged(high))

    def codes(self, rows: int) -> list[End]:
        """Each is repeated and far out; or it is all nines, and out of place."""
        inner, found = self.high.next_value + self.low.next_value, []
        for sign, end, other in (-1, self.low, self.high), (1, self.high, self.low):
            gap, value = end.value - end.next_value, sign * end.value
            is_far = end.times > 1 and gap > _FAR * (end.next_value + other.value)
            is_nines = re.fullmatch(r"-?99+(\.9+)?|-9", f"{value:.15g}")
            is_stray = gap > inner or (value < 0 <= sign * end.next_value)
            if inner > 0 and end.times < rows / 2 and (is_far or (is_nines and is_stray)):
                found.append(end._replace(value=value, next_value=sign * end.next_value))
        return found
