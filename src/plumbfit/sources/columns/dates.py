"""Dates and durations as people write them in cells, and as Python and pandas do."""

import re

import numpy as np
import polars as pl

from plumbfit.sources.columns.cells import as_flags
from plumbfit.sources.columns.instants import Instants

MONTH_NAME = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip
_WEEKDAY = r"(?:(?i:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?)\.?,? +)?"
_YEAR, _DAY = r"(?<year>\d{4}|\d\d)", r"(?<day>\d\d?)(?:st|nd|rd|th)?"
_SECOND = r"(?<second>[0-6]\d)(?:[.,](?<fraction>\d+))?"
_TIME = (
    rf"(?:,?[T ] ?(?<hour>[01]?\d|2[0-4]):(?<minute>[0-5]\d)(?::{_SECOND})? ?(?<half>(?i:[AP]M))?"
    r" ?(?:Z|UTC|GMT)?(?:(?<sign>[-+])(?<ahead>\d\d):?(?<ahead_minutes>\d\d)?)?)?"
)
_SPELLINGS = (
    r"(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)",
    r"(?<day>\d\d?)\.(?<month>\d\d?)\.(?<year>\d{4})",
    r"(?<day>[0-3]\d)\.(?<month>[01]\d)\.(?<year>\d\d)",
    rf"{_DAY}[-/ ](?<month>{MONTH_NAME})[-/ ]{_YEAR}",
    rf"(?<month>{MONTH_NAME}) {_DAY},? (?<year>\d{{4}})",
)
_DURATION = (
    r"^(?:(?<days>-?\d{1,8}) days?,? \+?|(?<sign>-))?"
    rf"(?<hour>\d{{1,6}}):(?<minute>[0-5]\d):{_SECOND}$"
)


def _patterns(day_first: bool) -> list[str]:
    first, second = ("day", "month") if day_first else ("month", "day")
    either = rf"(?<{first}>\d\d?)[-/](?<{second}>\d\d?)[-/]{_YEAR}"
    return [f"^{_WEEKDAY}{spelling}{_TIME}$" for spelling in (*_SPELLINGS, either)]


def _unnamed(pattern: str) -> str:
    return re.sub(r"\(\?<\w+>", "(?:", pattern).replace(r"\d", "[0-9]")


_ANY_DATE = _unnamed("|".join(_patterns(True)))


def looks_like_date(cells: pl.Series) -> pl.Series:
    return cells.str.contains(_ANY_DATE)


def looks_like_duration(cells: pl.Series) -> pl.Series:
    return cells.str.contains(_unnamed(_DURATION))


def leading_pairs(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The day and the month, in an unknown order, of dates like 01/02/2024. Null for others."""
    pairs = cells.str.extract_groups(rf"^{_WEEKDAY}([0-9]{{1,2}})[-/]([0-9]{{1,2}})[-/]\d")
    first, second = pairs.struct.unnest().cast(pl.Int8)
    return first, second


def zones(cells: pl.Series) -> pl.Series:
    """Of dates: such as "+09:00", "Z" or "UTC", and null for a date with none."""
    return cells.str.extract(r":\d.*?([-+][\d:]+|Z|UTC|GMT)$")


def is_utc(zone: str) -> bool:
    return bool(re.fullmatch(r"(Etc/)?(Z|UTC|GMT)|[-+][0:]+", zone))


def parse_dates(cells: pl.Series, day_first: bool) -> Instants:
    """In UTC, with no value for a cell that is not a date."""
    days, nanoseconds = np.full(len(cells), np.nan), np.zeros(len(cells), np.int64)
    left = cells.is_not_null().to_numpy(writable=True)
    for pattern in _patterns(day_first):
        if not left.any():
            break
        matches = left & as_flags(cells.str.contains(_unnamed(pattern)))
        if matches.any():
            parts = cells.filter(matches).str.extract_groups(pattern).struct.unnest()
            days[matches], nanoseconds[matches] = parts.select(days=_days(), time=_time_of_day())
            left &= ~matches
    return Instants.of(days, nanoseconds)


def parse_durations(cells: pl.Series) -> Instants:
    parts = cells.str.extract_groups(_DURATION).struct.unnest()
    sign = pl.when(pl.col("sign").is_null()).then(1).otherwise(-1)
    days, nanoseconds = parts.select(
        days=pl.when(pl.col("hour").is_not_null()).then(_number("days").cast(pl.Float64)),
        time=sign * _nanoseconds(60 * _number("hour") + _number("minute")),
    )
    return Instants.of(days.to_numpy(), nanoseconds.to_numpy())


def month_number(month: pl.Expr) -> pl.Expr:
    """From its digits or its English name."""
    numbers = {name[:3]: str(number) for number, name in enumerate(MONTHS, 1)}
    named = month.str.to_lowercase().str.head(3).replace(numbers)
    return named.cast(pl.Int64, strict=False)


def full_year(year: pl.Expr) -> pl.Expr:
    """Two digits are a year from 1969 to 2068, as in POSIX."""
    number = year.cast(pl.Int64, strict=False)
    return pl.when(year.str.len_bytes() > 2).then(number).otherwise((number + 31) % 100 + 1969)


def days_of(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    """Since 1970; null for a day that the calendar lacks."""
    text = pl.concat_str(year.cast(pl.String).str.zfill(4), month, day, separator="-")
    return text.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int32).cast(pl.Float64)


def _days() -> pl.Expr:
    return days_of(full_year(pl.col("year")), month_number(pl.col("month")), pl.col("day"))


def _number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)


def _nanoseconds(minutes: pl.Expr) -> pl.Expr:
    fraction = pl.col("fraction").str.pad_end(9, "0").str.head(9).cast(pl.Int64, strict=False)
    return (60 * minutes + _number("second")) * 10**9 + fraction.fill_null(0)


def _time_of_day() -> pl.Expr:
    half, hour = pl.col("half").str.to_uppercase(), _number("hour")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "PM"))
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    ahead = sign * (60 * _number("ahead") + _number("ahead_minutes"))
    return _nanoseconds(60 * hour + _number("minute") - ahead)
