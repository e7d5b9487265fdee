"""Where the data lies in a sheet of cells: below any title and header, above any total."""

import math
import re
from collections.abc import Collection, Sequence

from plumbfit.tables.names import loose

HEADER_WITHIN = 100
"""How many rows are searched for the header."""

_TOTAL = re.compile(r"(grand |sub)?totals?\b.{0,20}|sum:?", re.IGNORECASE)


def header_score(row: Sequence[str], wanted: Collection[str]) -> tuple[int, int]:
    """How many of the wanted columns a row names, then how many cells it fills."""
    cells = {loose(cell) for cell in row} - {""}
    return sum(loose(name) in cells for name in wanted), len(cells)


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    scores = [header_score(row, wanted) for row in rows[:HEADER_WITHIN]]
    if max(scores)[0]:
        return scores.index(max(scores))
    widest = max(scores)[1]  # only to list the columns in an error
    return next(
        i for i, (_, filled) in enumerate(scores) if filled >= min(widest, max(widest - 1, 2))
    )


def may_be_total(row: Sequence[str]) -> bool:
    return any(_TOTAL.fullmatch(cell.strip()) for cell in row)


def is_sum_of(value: float | None, above: float | None) -> bool:
    return bool(value and above and math.isclose(value, above, rel_tol=1e-4))
