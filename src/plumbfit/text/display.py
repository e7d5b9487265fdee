"""Text for people, in a terminal or a notebook."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from plumbfit.output import printable

if TYPE_CHECKING:
    import polars as pl


class Text(str):
    """A string that a notebook shows as it is printed, or as LaTeX if it has that form."""

    latex: str | None = None

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str | None:
        return None if self.latex else f'<pre class="tex2jax_ignore">{html.escape(self)}</pre>'

    def _repr_latex_(self) -> str | None:
        return self.latex


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines of a table whose first column is flush left, and the others flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in cells
    ]


def html_rows(rows: Iterable[Sequence[str]], tag: Literal["td", "th"] = "td") -> str:
    cells = ((f"<{tag}>{html.escape(printable(text))}</{tag}>" for text in row) for row in rows)
    return "".join(f"<tr>{''.join(row)}</tr>" for row in cells)


def number_text(value: float, form: str) -> str:
    return "NaN" if math.isnan(value) else format(value, form)


def frame_cells(frame: "pl.DataFrame") -> list[list[str]]:
    """A Polars table as text, its header first."""
    return [frame.columns, *(list(map(_cell_text, row)) for row in frame.iter_rows())]


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):  # a whole number may be a level or a year, which keeps its digits
        is_whole = cell.is_integer() and abs(cell) < 1e15
        return number_text(cell, ".15g" if is_whole else ".6g")
    return "" if cell is None else str(cell)


def frame_text(frame: "pl.DataFrame") -> Text:
    """A Polars table in full."""
    return Text("\n".join(aligned(frame_cells(frame))))
