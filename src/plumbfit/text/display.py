"""Text for people, in a terminal or a notebook."""

import html
from collections.abc import Sequence
from typing import Any

from plumbfit.output import printable


class Text(str):
    """A string that a notebook shows as it is printed, or as LaTeX if it has that form."""

    latex: str | None = None

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str | None:
        return None if self.latex else f'<pre class="tex2jax_ignore">{html.escape(self)}</pre>'

    def _repr_latex_(self) -> str | None:
        return self.latex


def aligned(rows: Sequence[Sequence[str]], gap: str = "  ") -> list[str]:
    """Lines of a table whose first column is flush left, and the others flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        gap.join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in cells
    ]


def frame_text(frame: Any) -> Text:
    """A small Polars table in full."""
    rows = [
        [f"{cell:.6g}".replace("nan", "") if isinstance(cell, float) else str(cell) for cell in row]
        for row in frame.rows()
    ]
    return Text("\n".join(aligned([frame.columns, *rows])))
