"""Where the data lies in a sheet of cells: below any title and header, above any total."""

import math
import re
from collections.abc import Collection, Sequence

from plumbfit.tables.names import loose

HEADER_WITHIN = 100
"""How many rows are searched for the header."""

FOOTER_WITHIN = 5
"""How many of the last rows may be a total and what follows it."""

_LABEL = r"(?:grand |sub-?)?totals?(?:[ :(][^\0]{0,20})?|sum|summe|gesamt|average"
_TOTAL = re.compile(rf"(?:^|\0) *(?:{_LABEL}):? *(?:\0|$)", re.IGNORECASE)


def header_score(row: Sequence[str], wanted: Collection[str]) -> tuple[int, int]:
    """How many of the wanted columns a row names, then how many cells it fills."""
    cells = {loose(cell) for cell in row} - {""}
    return sum(loose(name) in cells for name in wanted), len(cells)


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    """The first row that names the most wanted columns and is more than a lone title."""
    scores = [header_score(row, wanted) for row in rows[:HEADER_WITHIN]]
    named, widest = max(scores)
    enough = min(widest, 2 if named else max(widest - 1, 2))
    return next(
        i for i, (count, filled) in enumerate(scores) if count == named and filled >= enough
    )


def may_be_total(row: Sequence[str]) -> bool:
    return bool(_TOTAL.search("\0".join(row)))


def is_sum_of(value: float, above: float) -> bool:
    return math.isclose(value, above, rel_tol=2e-3)  # a total may be rounded
