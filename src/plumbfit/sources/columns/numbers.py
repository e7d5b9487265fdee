"""Numbers as people write them in cells: 1234.5, 1,234.5, 1.234,5, 1 234,5, (12), $5 or 50 kW."""

import re
from decimal import Decimal

import polars as pl

from plumbfit.sources.columns.kinds import Level
from plumbfit.sources.options import Mark

CURRENCY = "[$€£¥]"
THREE_PLACES = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
"""A number whose point could as well part thousands."""

_EXPONENT = r"([eE][-+]?\d+)?"
_WORDS = "(?i:inf|infinity|nan)"
_DIGITS = {
    ".": r"(\d+|[1-9]\d{0,2}(,\d{2})*([, ']\d{3})+)(\.\d*)?|\.\d+",
    ",": r"(\d+|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?|,\d+",
}
_WITH_UNIT = r"^[-+−]?[\d.,][\d.,' ]*?(\s?(?:%|[^\d\s.,+)-][^\d\s,]{0,7}))$"

# A few values with another ending are more often names: 4dr, 5G, 9 am, 7 Ave.
_UNITS = re.compile(
    r"%|[kcmnµ]?m[²³]?|[kmµ]?g|[mdc]?[lL]|[kMG]?(Wh?|Hz|Pa)|[mk]?V|[mµn]?s|h|min|°[CF]?|[kKMGT]B"
    r"|lbs?|oz|ft|mi|mph|km/h|hp|HP|PS|Nm|MPG|RPM|cc|kcal|ppm|EUR|USD|GBP|CHF|JPY|CAD|AUD|INR|CNY"
)
_NAME = re.compile(r"[A-Z][A-Za-z]+\.?|[ap]\.?m\.?")


def tidy(cells: pl.Series) -> pl.Series:
    """With plain digits and spaces, the sign in front, and no currency symbol."""
    cells = cells.str.replace(r"\p{No}|\d\s?\p{Sc}\s?\d", "?")  # 10³ is not 103, nor 1€50 150
    if cells.str.contains(f"[^[:ascii:]{CURRENCY}]").any():  # or they are plain already
        cells = cells.str.normalize("NFKC").str.replace_many(["\u2212", "\u2019"], ["-", "'"])
    cells = cells.str.replace(f" ?{CURRENCY} ?", "")
    return cells.str.replace(r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", "-$1$2")


def allows(tidied: pl.Series, mark: Mark) -> pl.Series:
    """Whether each cell is a number with this decimal mark."""
    number = f"^[-+]?(({_DIGITS[mark]}){_EXPONENT}|{_WORDS})$"
    # Other scripts' digits would pass here, and then be parsed as missing.
    return tidied.str.contains(number.replace(r"\d", "[0-9]")).fill_null(False)


def plain(tidied: pl.Series, mark: Mark) -> pl.Series:
    """As a program would write them, with null for each cell that is not a number."""
    grouping = r"[, ']" if mark == "." else r"[. ']"
    texts = tidied.str.replace_all(grouping, "").str.replace(",", ".", literal=True)
    return texts.set(~allows(tidied, mark), None)


def looks_numeric(cells: pl.Series) -> pl.Series:
    tidied = tidy(cells)
    return allows(tidied, ".") | allows(tidied, ",")


def units(cells: pl.Series) -> pl.Series:
    """What follows the number in each cell, with any space before it; null for other cells."""
    return cells.str.extract(_WITH_UNIT)


def is_known_unit(unit: str) -> bool:
    return bool(_UNITS.fullmatch(unit))


def is_measure(ending: str) -> bool:
    """Whether this ending, as `units` gives it, surely makes a measurement of a number."""
    unit = ending.strip()
    return is_known_unit(unit) or (ending[0].isspace() and not _NAME.fullmatch(unit))


def level_of(number: str | Decimal) -> Level:
    """The plainest value that equals this number and no other: an int, a float or its digits."""
    exact = Decimal(number)
    if not exact.is_finite() or abs(exact.adjusted()) > 300:
        return str(number) if exact.is_finite() else float(exact)
    if exact == exact.to_integral_value():
        return int(exact)
    return float(exact) if Decimal(repr(float(exact))) == exact else f"{exact:f}".rstrip("0")
