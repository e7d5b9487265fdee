"""Dates, times and durations, exact to the nanosecond in any century."""

from datetime import timedelta
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from plumbfit.arrays import Array, Flags, Floats

NANOSECONDS_A_DAY = 86_400 * 10**9
MICROSECONDS_A_DAY = 86_400e6
_SHORT_DAYS = 32  # below which one float tells every nanosecond
_NANOSECONDS_A_TICK = {"ms": 10**6, "us": 10**3, "ns": 1}


class Instants(NamedTuple):
    """Whole days, NaN where there is no value, and nanoseconds short of a day."""

    days: Floats
    nanoseconds: Array

    @classmethod
    def of(cls, days: Floats, nanoseconds: Array) -> Self:
        """The nanoseconds may be any number."""
        more, rest = np.divmod(nanoseconds, NANOSECONDS_A_DAY)
        return cls(days + more, rest)

    @classmethod
    def of_days(cls, values: Array) -> Self:
        """The inverse of `in_days`."""
        high, low = values if values.ndim == 2 else (values, 0.0)
        days = np.floor(high)
        nanoseconds = np.rint(np.nan_to_num(high - days + low) * NANOSECONDS_A_DAY)
        return cls.of(days, nanoseconds.astype(np.int64))

    @classmethod
    def of_typed(cls, values: pl.Series) -> Self:
        ticks, tick = (
            values.to_physical().cast(pl.Int64).fill_null(0).to_numpy(),
            _tick(values.dtype),
        )
        days, rest = np.divmod(ticks, NANOSECONDS_A_DAY // tick)
        return cls(np.where(values.is_null().to_numpy(), np.nan, days), rest * tick)

    def typed(self, dtype: pl.DataType) -> pl.Series:
        """The inverse of `of_typed`, for values that are all there."""
        tick = _tick(dtype)
        ticks = self.days.astype(np.int64) * (NANOSECONDS_A_DAY // tick) + self.nanoseconds // tick
        return pl.Series(ticks).cast(dtype)

    @property
    def missing(self) -> Flags:
        return np.isnan(self.days)

    def without(self, others: "Instants") -> Self:
        found = np.isin(self.days + 1j * self.nanoseconds, others.days + 1j * others.nanoseconds)
        return self._replace(days=np.where(found, np.nan, self.days))

    @property
    def fractions(self) -> Floats:
        return np.asarray(self.nanoseconds / NANOSECONDS_A_DAY)

    def in_days(self) -> Array:
        """With low parts, so that the time of day keeps its digits however late the date."""
        if not self.nanoseconds.any():
            return self.days
        # Rounded once, so that 25 hours equal 25/24.
        high = (self.days * MICROSECONDS_A_DAY + self.nanoseconds / 1000) / MICROSECONDS_A_DAY
        pairs = np.array([high, self.fractions - (high - self.days)])
        # A short span needs no low part, and a negative one would cancel against its whole days.
        short = np.flatnonzero(np.abs(high) < _SHORT_DAYS)
        nanoseconds = self.days[short] * NANOSECONDS_A_DAY + self.nanoseconds[short]
        pairs[0, short], pairs[1, short] = nanoseconds / NANOSECONDS_A_DAY, 0.0
        return pairs

    def as_dates(self) -> list[str | None]:
        """Such as 2024-12-31 and 2024-12-31 23:59:59.500000: equal, and sorted, as the times."""
        dates = np.nan_to_num(self.days).astype("M8[D]").astype(str).tolist()
        return [
            None if absent else f"{date} {_clock(nanoseconds)}" if nanoseconds else date
            for date, nanoseconds, absent in zip(
                dates, self.nanoseconds.tolist(), self.missing.tolist(), strict=True
            )
        ]

    def as_durations(self) -> list[str | None]:
        """As Python writes a timedelta."""
        return [
            None if days != days else f"{timedelta(days, whole // 10**9)}{_fraction(whole)}"
            for days, whole in zip(self.days.tolist(), self.nanoseconds.tolist(), strict=True)
        ]


def _tick(dtype: pl.DataType) -> int:
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return _NANOSECONDS_A_TICK[dtype.time_unit]
    return NANOSECONDS_A_DAY if dtype == pl.Date else 1


def _clock(nanoseconds: int) -> str:
    minutes, seconds = divmod(nanoseconds // 10**9, 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}{_fraction(nanoseconds)}"


def _fraction(nanoseconds: int) -> str:
    return f".{nanoseconds % 10**9:09}".removesuffix("000") if nanoseconds % 10**9 else ""
