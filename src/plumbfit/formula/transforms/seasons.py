"""The parts of a date, and waves of a given period."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from plumbfit.arrays import Array
from plumbfit.core.data.labels import Labels
from plumbfit.errors import InputError
from plumbfit.formula.symbolic import Symbolic, Values, floor, remainder
from plumbfit.formula.syntax import Call
from plumbfit.formula.transform import Expr, ExprWriter, Scope, Transform, Unary
from plumbfit.formula.transforms.categories import Category
from plumbfit.formula.transforms.logic import DATED
from plumbfit.sources.columns.conversion import high_part
from plumbfit.sources.columns.kinds import Reading, Use

MOST_WAVES = 500

# In hours. A time on the hour may round to just short of it: by less, if it has its low part.
_NUDGE, _FINE_NUDGE = 0.5 / 3600e6, 0.5 / 3600e9


@dataclass(frozen=True)
class DatePart(Unary):
    part: str
    argument: Transform
    zone: str | None  # whose clock to read; None for times that have none

    @classmethod
    def of(cls, call: Call) -> Transform:
        call.expect("x", "tz")
        zone = str(call.literal("tz")) if call.has("tz") else None
        try:
            if zone:
                _offsets(np.zeros(1), zone)
        except pl.exceptions.PolarsError:
            raise call.error("tz must name a time zone, such as 'America/New_York'") from None
        part = cls(call.function, call.transform("x"), zone)
        return Category(part) if call.is_whole and call.function != "year" else part

    def require_fitting(self, readings: Mapping[Use, Reading]) -> None:
        dated = [use for use in self.uses() if readings[use].kind in DATED]
        if not dated:
            name = next((use.column for use in self.uses()), "its argument")
            raise InputError(
                f"{self.part}() needs dates, which {name} does not hold. Convert it or, if it is "
                f"the {self.part} already, write C({name})."
            )
        if self.zone is None and (zoned := [use.column for use in dated if readings[use].zoned]):
            raise InputError(
                f"{zoned[0]} has a time zone, so say whose clock to read, as in "
                f"{self.part}({zoned[0]}, tz='America/New_York') or tz='UTC'."
            )

    def evaluate(self, scope: Scope) -> Array:
        days = self.argument.column(scope)
        whole = np.floor(high_part(days))
        hours = (high_part(days) - whole) * 24
        hours += days[1] * 24 + _FINE_NUDGE if days.ndim == 2 else _NUDGE
        if self.zone:
            hours += _offsets(whole * 24 + np.floor(hours * 60) / 60, self.zone)
        return np.asarray(_part(self.part, whole * 24 + np.floor(hours)))

    def labels(self, scope: Scope) -> Labels:
        labels = super().labels(scope)
        return Labels(labels.codes, labels.levels.astype(np.int64))

    def write(self, writer: ExprWriter) -> Expr:
        """By arithmetic, as a database's own functions may read its session's time zone."""
        if self.zone not in (None, "UTC"):
            raise InputError(
                f"{self.part}() with tz={self.zone!r} cannot be written outside plumbfit. Convert "
                "the column to local times with no zone, and fit on that."
            )
        days = Symbolic(writer, self.argument.write(writer))
        return _part(self.part, floor(days * 24 + _NUDGE)).expr


def _offsets(hours: Array, zone: str) -> Array:
    """How many hours the zone's clock is ahead of UTC, at these hours since 1970."""
    utc = pl.Series(np.round(hours * 3600e3)).cast(pl.Int64, strict=False).cast(pl.Datetime("ms"))
    local = utc.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return ((local - utc).dt.total_seconds() / 3600).to_numpy()


def _part(part: str, hours: Values) -> Values:
    """From whole hours since 1970."""
    if part == "hour":
        return remainder(hours, 24)
    days: Values = floor(hours / 24)
    if part == "weekday":
        return remainder(days + 3, 7) + 1  # 1970 began on a Thursday
    # Quarter days since March of the year 0, with the leap days that centuries skip put back.
    centuries = floor((days * 4 + 2_877_875) / 146_097)
    quarters: Values = (days + floor((centuries * 3 + 3) / 4)) * 4 + 2_877_875
    if part == "year":
        year: Values = floor((quarters + 237) / 1461)  # January is 306 days after March
        return year
    month: Values = remainder(floor((floor(remainder(quarters, 1461) / 4) * 5 + 308) / 153), 12)
    return (month if part == "month" else floor(month / 3)) + 1


@dataclass(frozen=True)
class Fourier(Unary):
    argument: Transform
    period: float
    waves: int

    stands_alone = True

    @classmethod
    def of(cls, call: Call) -> Transform:
        call.expect("t", "period", "k", required=3)
        period = call.literal("period")
        if isinstance(period, str | bool | None) or not 0 < period < 1e300:
            raise call.error("the period must be a number above zero; for dates, of days")
        return cls(call.transform("t"), float(period), call.whole_number("k", 1, MOST_WAVES))

    @property
    def suffixes(self) -> list[str]:
        return [f"[{wave}{k + 1}]" for k in range(self.waves) for wave in ("sin", "cos")]

    def _angles(self, within_period: Values) -> list[Values]:
        """Whose sines are the columns. They are folded about 0, so that sin π is exactly 0."""
        turns = (within_period * (k + 1) / self.period for k in range(self.waves))
        return [
            (1 - abs(remainder(turn + ahead, 1) * 4 - 2)) * (math.pi / 2)
            for turn in turns
            for ahead in (0.25, 0.5)
        ]

    def columns(self, scope: Scope) -> list[Array]:
        t = np.atleast_2d(self.column(scope))
        with np.errstate(all="ignore"):
            return list(map(np.sin, self._angles(np.fmod(t, self.period).sum(axis=0))))

    def write_columns(self, writer: ExprWriter) -> list[Expr]:
        t = remainder(Symbolic(writer, self.write(writer)), self.period)
        return [angle.apply("sin").expr for angle in self._angles(t)]


FUNCTIONS = {
    **dict.fromkeys(("year", "quarter", "month", "weekday", "hour"), DatePart.of),
    "fourier": Fourier.of,
}
