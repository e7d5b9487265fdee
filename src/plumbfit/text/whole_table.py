"""A Polars table that prints whole."""

import html

import polars as pl

from plumbfit.output import printable
from plumbfit.text.display import frame_cells, frame_text

_MOST_ROWS = 20_000  # beyond which printing would be the slow part


class WholeTable(pl.DataFrame):
    """Polars' own display leaves out rows and columns, and cuts names."""

    def __str__(self) -> str:
        return str(frame_text(self)) if self.height <= _MOST_ROWS else super().__str__()

    __repr__ = __str__

    def _repr_html_(self, *, _from_series: bool = False) -> str:
        if self.height > _MOST_ROWS:
            return super()._repr_html_()
        header, *rows = frame_cells(self)
        body = "".join(_html_row(row, "td") for row in rows)
        return (
            f'<table class="tex2jax_ignore"><thead>{_html_row(header, "th")}</thead>'
            f"<tbody>{body}</tbody></table>"
        )


def _html_row(cells: list[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(printable(c))}</{tag}>' for c in cells)}</tr>"
