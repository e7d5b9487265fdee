"""Numbers as people write them in cells: 1234.5, 1,234.5, 1.234,5, 1 234,5, (12) or $5."""

import re
from collections.abc import Iterable

import polars as pl

_CURRENCY = "[$€£¥]"
_EXPONENT = r"([eE][-+]?\d+)?"
_WORDS = "(?i:inf|infinity|nan)"
_SPELLINGS = {
    ".": rf"^[-+]?((\d*|[1-9]\d{{0,2}}(,\d{{2}})*([, ']\d{{3}})+)(\.\d*)?{_EXPONENT}|{_WORDS})$",
    ",": rf"^[-+]?((\d*|[1-9]\d{{0,2}}([. ']\d{{3}})+)(,\d*)?{_EXPONENT}|{_WORDS})$",
}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_PLAIN_POINT = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))")
_WITH_UNIT = r"^[-+]?\d[\d., ]*?\s?(%|[^\d\s.,]{1,6})\.?$"


def tidy(cells: pl.Series) -> pl.Series:
    """Cells with their signs in front, and no currency symbol if all have the same one."""
    cells = cells.str.normalize("NFKC").str.replace_many(["\u2212", "\u2019"], ["-", "'"])
    if cells.str.extract(f"({_CURRENCY})").drop_nulls().n_unique() == 1:
        cells = cells.str.replace(f" ?{_CURRENCY} ?", "")
    return cells.str.replace(r"^\(([\d.,' ]+)\)$", "-$1").str.replace(r"^([\d.,' ]+)-$", "-$1")


def parse(tidied: pl.Series, decimal: str) -> pl.Series:
    """Float64, with null for each cell that is not a number with this decimal mark."""
    grouping = r"[, ']" if decimal == "." else r"[. ']"
    plain = tidied.str.replace_all(grouping, "").str.replace(",", ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~_matches(tidied, decimal), None)


def _matches(tidied: pl.Series, decimal: str) -> pl.Series:
    return tidied.str.contains(_SPELLINGS[decimal]).fill_null(False)


def looks_numeric(cells: pl.Series) -> pl.Series:
    tidied = tidy(cells.str.replace(_CURRENCY, ""))
    return (_matches(tidied, ".") | _matches(tidied, ",")) & tidied.str.contains(r"\d|^.?(?i)inf")


def has_unit(cells: pl.Series) -> pl.Series:
    """Whether each cell is a number followed by the unit that is commonest among them."""
    units = cells.str.extract(_WITH_UNIT)
    commonest = units.drop_nulls().mode().sort()
    return (units == commonest[0]).fill_null(False) if len(commonest) else units.is_not_null()


def decimal_mark(tidied: pl.Series) -> str | None:
    """The mark that more cells allow; None if they cannot tell."""
    lead = int(_matches(tidied, ".").sum()) - int(_matches(tidied, ",").sum())
    return None if lead == 0 else "." if lead > 0 else ","


def looks_grouped(cells: Iterable[str | None]) -> bool:
    """Whether points seem to part thousands, as in 12.500 beside 950, though they need not."""
    present = [cell for cell in cells if cell and cell[-1].isdigit()]
    pointed = [cell for cell in present if "." in cell]
    fits = all(_THOUSANDS.fullmatch(cell) for cell in pointed)
    return fits and len(pointed) < len(present) and any(cell.endswith("0") for cell in pointed)


def evidence(cells: list[str]) -> tuple[str | None, bool]:
    """The decimal mark that a column's first cells show, and whether they look grouped."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    if any(_PLAIN_POINT.fullmatch(cell) for cell in marked) and not any(
        "," in cell for cell in marked
    ):
        return ".", False
    return decimal_mark(tidy(pl.Series(marked))) if marked else None, looks_grouped(cells)
