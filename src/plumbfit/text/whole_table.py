"""A Polars table that prints whole."""

import polars as pl

from plumbfit.text.display import frame_cells, frame_text, html_rows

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
        head, body = html_rows([header], "th"), html_rows(rows)
        return f'<table class="tex2jax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'
