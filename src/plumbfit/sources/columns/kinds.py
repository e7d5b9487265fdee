"""How a column is used, and how it is read for that use."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from plumbfit.sources.options import Mark

Level: TypeAlias = str | int | float | bool


def sorted_levels(levels: Iterable[Level]) -> list[Level]:
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def in_level_order(found: Collection[Level], order: Iterable[Level]) -> list[Level]:
    """As a categorical column has them, and any others sorted."""
    levels = list(
        dict.fromkeys([*(level for level in order if level in found), *sorted_levels(found)])
    )
    if not any(isinstance(level, float) for level in levels):
        return levels
    return [float(v) if type(v) is int and float(v) == v else v for v in levels]


class Kind(StrEnum):
    NUMBER = "number"
    FLAG = "true/false"
    DATE = "date"  # as a number, days since 1970-01-01 UTC
    DURATION = "duration"  # as a number, days
    PERIOD = "period"  # as a number, the date on which it starts
    TEXT = "text"


TIMES = Kind.DATE, Kind.DURATION


class Need(StrEnum):
    LABEL = "label"  # only to tell rows apart: any kind will do
    TERM = "term"  # as a term of its own: text is a category
    NUMBER = "number"  # in arithmetic
    TIME = "time"  # to put the rows in order


class Use(NamedTuple):
    column: str
    need: Need


@dataclass(frozen=True, slots=True)
class Reading:
    """What a column holds in all its rows, for one use. A model keeps it, for new rows."""

    kind: Kind
    category: bool = False  # whether it gives labels or, as a time, the order of its levels
    unit: str | None = None  # that follows each number in text, such as "%"
    zoned: bool = False  # whether its dates have a time zone other than UTC
    currency: str | None = field(default=None, compare=False)  # which changes no cell's value

    def suits(self, need: Need) -> bool:
        """For a column of a formula."""
        if self.category:
            return need is not Need.NUMBER
        return need is not Need.LABEL and self.kind is not Kind.TEXT


class Origin(NamedTuple):
    """The rows that share one way of writing numbers and dates: a file, or all else."""

    name: str | None = None
    semicolons: bool = False  # between its cells, which makes a decimal comma likely
    decimal: Mark | None = None  # the user's word
    day_first: bool | None = None  # likewise


class Style(NamedTuple):
    """How one origin writes one column. None: its cells do not show it."""

    decimal: Mark | None = "."
    day_first: bool | None = None
