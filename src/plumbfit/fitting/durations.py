"""Lengths of time, such as "90d", and what they mean for rows that are in order of time."""

import re
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.times import Times
from plumbfit.errors import InputError
from plumbfit.kernels.windows import find_starts
from plumbfit.sources.columns.instants import NANOSECONDS_A_DAY
from plumbfit.sources.columns.kinds import TIMES, Kind, Reading

Time: TypeAlias = str | timedelta | np.timedelta64

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "D": 86_400, "w": 604_800}
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6} | {u: s * 10**9 for u, s in _SECONDS.items()}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_NUMPY_UNITS = {"W": "w", "M": "mo", "Y": "y"}
_PART = re.compile(r"(\d{1,19}(?:\.\d+)?)([a-zD]+)")
_DAYS_A_MONTH = 365.2425 / 12
_MOST_MONTHS = 120_000


@dataclass(frozen=True)
class Duration:
    """As Polars writes them. Only one of the three amounts is above zero."""

    text: str
    nanoseconds: int
    months: int
    steps: float  # in the units of an `order` that is a number, a period or a category

    @classmethod
    def of(cls, option: str, given: Time) -> Self:
        if isinstance(given, np.timedelta64):
            count, unit = int(given.astype(np.int64)), np.datetime_data(given.dtype)
            text = f"{count * unit[1]}{_NUMPY_UNITS.get(unit[0], unit[0])}"
        elif isinstance(given, timedelta):
            rest = getattr(given, "nanoseconds", 0)  # which pandas' has
            text = f"{given.days}d{given.seconds}s{given.microseconds}us{rest}ns"
        else:
            text = given
        parts = [(Fraction(count), unit) for count, unit in _PART.findall(text)]
        ns, months, steps = amounts = [
            sum(count * sizes.get(unit, 0) for count, unit in parts)
            for sizes in (_NANOSECONDS, _MONTHS, {"i": 1})
        ]
        known = all(unit in (*_NANOSECONDS, *_MONTHS, "i") for _, unit in parts)
        whole = ns % 1 == months % 1 == 0 and months <= _MOST_MONTHS
        if _PART.sub("", text) or not (known and whole) or sum(map(bool, amounts)) != 1:
            raise InputError(
                f'{option} is {given!r}, but must be a number of rows, or a time such as "90d", '
                '"1h30m" or "6mo". The units are ns, us, ms, s, m, h, d and w; or mo, q and y; or '
                "i, for those of an order that is not a date."
            )
        return cls(f"{option}={given!r}", int(ns), int(months), float(steps))

    def require_fitting(self, order: Reading) -> None:
        is_clock = order.kind in TIMES and not order.category
        if is_clock and (self.steps or (self.months and order.kind is Kind.DURATION)):
            raise InputError(
                f'order holds {order.kind}s, so give a time like "90d", not {self.text}.'
            )
        if not is_clock and not self.steps:
            raise InputError(
                f"{self.text} needs dates in order. To count in order's own units, such as years "
                'or periods, write a number and i, as in "12i".'
            )

    def starts(self, times: Times, firsts: Integers) -> Integers:
        """For each row, the first that is less than this long before it, and in its series."""
        high, low, unit = self._parts(times)
        if self.months:
            dates = pl.Series(high).cast(pl.Int32).cast(pl.Date)
            earlier = dates.dt.offset_by(f"-{self.months}mo")
            # A month before any time on 31 March is the very end of February.
            is_clipped = (earlier.dt.day() != dates.dt.day()).to_numpy()
            edges = earlier.cast(pl.Int32).to_numpy() * 1.0, np.where(is_clipped, unit - 1, low)
        else:
            days, rest = divmod(self.nanoseconds, NANOSECONDS_A_DAY)
            edges = high - days, low - (rest + self.steps)
        find_starts(high, low, *edges, unit, firsts, starts := np.empty(len(high), np.int64))
        return starts

    def between(self, times: Times) -> Floats:
        """How many of this length lie between each time and the one before."""
        high, low, unit = self._parts(times)
        length = self.steps + self.nanoseconds + self.months * _DAYS_A_MONTH * unit
        gaps = np.zeros(len(high))
        gaps[1:] = np.diff(high) * unit
        if times.low is not None:
            gaps[1:] += np.diff(low)
        gaps /= length
        return gaps

    def _parts(self, times: Times) -> tuple[Floats, Floats, float]:
        """Each time is exactly high·unit + low: for dates, in nanoseconds."""
        unit = 1.0 if self.steps else float(NANOSECONDS_A_DAY)
        low = np.zeros(len(times)) if times.low is None else np.rint(times.low * unit)
        return np.require(times.high, requirements=["C", "W"]), low, unit
