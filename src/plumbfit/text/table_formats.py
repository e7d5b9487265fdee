"""A grid in each format. Whatever characters a name has, it stays text."""

import html
import io
import re
import textwrap
from collections.abc import Callable
from typing import Any

from plumbfit.errors import import_extra
from plumbfit.text.display import aligned, html_rows
from plumbfit.text.side_by_side import Grid

_RULE = 'style="border-top: 1px solid"'
# Brackets are harmless unless they make a link, and so is an underscore within a word.
_MARKDOWN = re.compile(
    r"[\\`*|$~^@#{]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|\[(?=\[)|:(?=//|\w+:)|(?<=www)\."
)
_LATEX = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


def plain(grid: Grid) -> str:
    """Stars and closing brackets hang to the right of the digits."""

    def hung(cell: str, marks: str = "") -> str:
        return cell + " " * (room - len(cell) + len(cell.rstrip(marks)))

    room = max([1, *(cell.count("*") for row in grid.terms for cell in row[1:])])
    sections = [(grid.head, ""), (grid.terms, "*)"), (grid.foot, "")]
    lines = aligned(
        [
            [name, *(hung(c, marks) for c in cells)]
            for rows, marks in sections
            for name, *cells in rows
        ]
    )
    rule, top, end = "-" * max(map(len, lines)), len(grid.head), len(lines) - len(grid.foot)
    notes = [
        line for note in grid.notes for line in textwrap.wrap(note, 100, subsequent_indent="  ")
    ]
    return "\n".join([*lines[:top], rule, *lines[top:end], rule, *lines[end:], "", *notes])


def markdown(grid: Grid) -> str:
    def text(cell: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", html.escape(cell, quote=False))

    first, *others = (list(map(text, row)) for row in grid.head)
    terms = [[text(name), *cells] for name, *cells in grid.terms]
    rule = [":--", *["--:"] * (len(first) - 1)]
    rows = [first, rule, *others, *terms, *(map(text, row) for row in grid.foot)]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    notes = (re.sub(r"^\d*(?=[-+.)])", r"\g<0>\\", text(note.strip())) for note in grid.notes)
    return "\n\n".join(["\n".join(lines), *notes]) + "\n"


def notebook(grid: Grid) -> str:
    head = f"<thead {_RULE}>{html_rows(grid.head, 'th')}</thead>"
    table = head + "".join(
        f"<tbody {_RULE}>{html_rows(rows)}</tbody>" for rows in (grid.terms, grid.foot)
    )
    notes = "<br>".join(map(html.escape, grid.notes))
    return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table><p>{notes}</p></div>'


def latex(grid: Grid) -> str:
    def text(cell: str) -> str:
        # After a line break, [ and * would be its options; and -- would be a dash.
        return re.sub(r"^(?=\s*[\[*])|(?<=-)(?=-)", "{}", cell.translate(_LATEX))

    style = {"data_addlinespace": None, "first_row_addlinespace": None}
    return str(_drawn(grid, text).make("tex", tex_style=style)) + "\n"


def page(grid: Grid) -> str:
    return f'<!DOCTYPE html>\n<meta charset="utf-8">\n{_drawn(grid).make("html")}\n'


def word(grid: Grid) -> bytes:
    _drawn(grid).make("docx").save(file := io.BytesIO())
    return file.getvalue()


def _drawn(grid: Grid, text: Callable[[str], str] = str) -> Any:
    """maketables escapes text for HTML and Word, but takes it as it is for LaTeX."""
    maketables, pd = (import_extra(name, "tables") for name in ("maketables", "pandas"))
    sections = {"terms": grid.terms, "statistics": grid.foot}
    names = [(section, text(row[0])) for section, rows in sections.items() for row in rows]
    frame = pd.DataFrame(
        [list(map(text, row[1:])) for row in grid.terms + grid.foot],
        index=pd.MultiIndex.from_tuples(names),
        columns=["\n".join(map(text, cells)) for cells in zip(*grid.head, strict=True)][1:],
    )
    return maketables.MTable(frame, "\n".join(map(text, grid.notes)), rgroup_display=False)
