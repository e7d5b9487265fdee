"""Dates as people write them in cells, with or without a time and an offset from UTC."""

import polars as pl

from plumbfit.arrays import Array
from plumbfit.tables.batch import days_and_fraction

_NAME = r"[A-Za-z]{3,9}\.?"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"\d{4}|\d\d"
_TIME = (
    r"(?:,?[T ] ?(?<hour>[01]?\d|2[0-4]):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:[.,]\d+)?))?"
    r" ?(?<half>(?i:[AP]M))?"
    r" ?(?:Z|UTC|GMT)?(?:(?<sign>[-+])(?<ahead>\d\d):?(?<ahead_minutes>\d\d)?)?)?"
)
_SPELLINGS = (
    r"(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)",
    r"(?<day>\d\d?)\.(?<month>\d\d?)\.(?<year>\d{4})",
    r"(?<day>[0-3]\d)\.(?<month>[01]\d)\.(?<year>\d\d)",
    rf"(?<day>\d\d?)[-/ ](?<month>{_NAME})[-/ ](?<year>{_YEAR})",
    rf"(?<month>{_NAME}) (?<day>\d\d?),? (?<year>\d{{4}})",
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def _patterns(day_first: bool) -> list[str]:
    first, second = ("day", "month") if day_first else ("month", "day")
    either = rf"(?<{first}>\d\d?)[-/](?<{second}>\d\d?)[-/](?<year>{_YEAR})"
    return [f"^{_WEEKDAY}{spelling}{_TIME}$" for spelling in (*_SPELLINGS, either)]


def looks_like_date(cells: pl.Series) -> pl.Series:
    found = cells.str.contains(r"\d+[-/. ]\w+\.?[-/. ]\d|\w+\.? \d+,? \d")
    if not found.any():
        return found
    return pl.select(pl.any_horizontal(map(cells.str.contains, _patterns(True)))).to_series()


def order_evidence(cells: pl.Series) -> tuple[int, int, int]:
    """How many cells can only be day first, only month first, and differ between the two."""
    parts = cells.str.extract_groups(r"^(\d\d?)[-/](\d\d?)[-/]\d").struct.unnest().cast(pl.Int8)
    first, second = parts.get_columns()
    either = (first <= 12) & (second <= 12) & (first != second)
    return int((first > 12).sum()), int((second > 12).sum()), int(either.sum())


def parse(cells: pl.Series, day_first: bool) -> Array:
    """Days since 1970-01-01 UTC, with NaN for each cell that is not a date."""
    days = seconds = pl.Series(dtype=pl.Float64).extend_constant(None, len(cells))
    for pattern in _patterns(day_first):
        found = cells.str.extract_groups(pattern).struct.unnest().select(_days(), _seconds())
        days, seconds = days.fill_null(found["days"]), seconds.fill_null(found["seconds"])
        if days.null_count() == cells.null_count():
            break
    return days_and_fraction(days.to_numpy(), seconds.fill_null(0).to_numpy() / 86_400)


def _days() -> pl.Expr:
    month = (
        pl.col("month")
        .str.to_lowercase()
        .str.head(3)
        .replace(_MONTHS, list(map(str, range(1, 13))))
    )
    year = pl.col("year")
    century = (
        pl.when(year.str.len_bytes() > 2)
        .then(pl.lit(""))
        .when(year < "69")
        .then(pl.lit("20"))
        .otherwise(pl.lit("19"))
    )
    text = pl.concat_str(century + year, month, "day", separator="-")
    return text.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int32).cast(pl.Float64).alias("days")


def _seconds() -> pl.Expr:
    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    half = pl.col("half").str.to_uppercase()
    hour = (
        pl.when(half.is_null())
        .then(number("hour"))
        .otherwise(number("hour") % 12 + 12 * (half == "PM"))
    )
    ahead = (60 * number("ahead") + number("ahead_minutes")) * pl.when(pl.col("sign") == "-").then(
        -1
    ).otherwise(1)
    seconds = 60 * (60 * hour + number("minute") - ahead) + number("second")
    return pl.when(pl.col("year").is_not_null()).then(seconds).alias("seconds")
