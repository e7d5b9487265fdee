"""Months, quarters, half years and weeks as people write them: Jan 2021, 2021-Q1, 2021m1."""

import re
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from plumbfit.arrays import Floats
from plumbfit.sources.columns.cells import as_flags
from plumbfit.sources.columns.dates import MONTH_NAME, MONTHS, days_of, full_year, month_number

_YEAR = r"(?<year>[12][0-9]{3})"
_MONTH = r"(?<part>0?[1-9]|1[0-2])"
_SPELLINGS = (
    ("month", rf"{_YEAR}(?:[-/]|[- ]?[mM]){_MONTH}"),
    ("month", rf"{_MONTH}[-/]{_YEAR}"),
    ("month", rf"(?<part>{MONTH_NAME})[-/ ,] ?{_YEAR}"),
    ("month", rf"{_YEAR}[-/ ](?<part>{MONTH_NAME})"),
    ("quarter", rf"{_YEAR}[-/ :]?[qQ](?<part>[1-4])"),
    ("quarter", rf"[qQ](?<part>[1-4])[-/ ]{_YEAR}"),
    ("half year", rf"{_YEAR}[-/ ]?[hH](?<part>[12])"),
    ("week", rf"{_YEAR}-?W(?<part>0[1-9]|[1-4][0-9]|5[0-3])"),
)
SEPARATORS = "-/ ,:."
_MONTHS_LONG = {"month": 1, "quarter": 3, "half year": 6}
ANY_PERIOD = re.sub(r"\(\?<\w+>", "(?:", "|".join(f"^{spelling}$" for _, spelling in _SPELLINGS))


class Parsed(NamedTuple):
    """NaN for a cell that is not a period."""

    frequencies: list[str]
    steps: Floats  # since 1970
    starts: Floats  # in days since 1970


def looks_like_period(cells: pl.Series) -> pl.Series:
    return cells.str.contains(ANY_PERIOD)


def parse_periods(cells: pl.Series) -> Parsed:
    found = Parsed([], *np.full((2, len(cells)), np.nan))
    for frequency, spelling in _SPELLINGS:
        matches = as_flags(cells.str.contains(f"^{spelling}$"))
        if matches.any():
            parts = cells.filter(matches).str.extract_groups(f"^{spelling}$").struct.unnest()
            step, start = _step_and_start(frequency, pl.col("year"), pl.col("part"))
            found.steps[matches], found.starts[matches] = parts.select(step=step, start=start)
            found.frequencies.append(frequency)
    return found


def start_of(cells: pl.Expr) -> pl.Expr:
    """In days since 1970; null for text that is not a period."""
    starts = []
    for frequency, spelling in _SPELLINGS:
        parts = cells.str.extract_groups(f"^{spelling}$").struct
        starts.append(_step_and_start(frequency, parts["year"], parts["part"])[1])
    return pl.coalesce(starts)


def bare_spellings(start: int) -> list[str]:
    """Of this day since 1970 and the periods that it starts: lower case, with no `SEPARATORS`."""
    day = date(1970, 1, 1) + timedelta(start)
    iso_year, week, weekday = day.isocalendar()
    texts = [f"{day:%Y%m%d}", *([f"{iso_year}w{week:02}"] if weekday == 1 else [])]
    if day.day != 1:
        return texts
    name, month = MONTHS[day.month - 1], day.month
    parts = [f"{month}", f"{month:02}", name, name[:3], *(["sept"] if month == 9 else [])]
    parts += [f"q{month // 3 + 1}"] if month % 3 == 1 else []
    last = [f"m{month}", f"m{month:02}", *([f"h{month // 6 + 1}"] if month % 6 == 1 else [])]
    texts += [f"{day.year}{part}" for part in parts + last]
    texts += [f"{part}{day.year}" for part in parts]
    return list(dict.fromkeys(texts))


def _step_and_start(frequency: str, years: pl.Expr, parts: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    year, before = full_year(years), month_number(parts) - 1
    if frequency == "week":
        fourth = days_of(year, pl.lit(1), pl.lit(4))  # of January, which ISO's week 1 holds
        step = (fourth + 3) // 7 + before  # 1970 began on a Thursday
        # A week belongs to the year of its Thursday, so most years have no week 53.
        step = pl.when(7 * step <= days_of(year, pl.lit(12), pl.lit(31))).then(step)
        return step, 7 * step - 3
    months = _MONTHS_LONG[frequency]
    return (year - 1970) * (12 // months) + before, days_of(year, before * months + 1, pl.lit(1))
