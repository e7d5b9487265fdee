"""One HTML file that works offline."""

import html
import json
import os
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

import jinja2
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from plumbfit.output import printable, replacing


@dataclass(frozen=True, repr=False)
class Page:
    """Save it, or leave it as the value of a notebook's cell to see it there."""

    title: str
    html: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to `path`, as one file that works offline."""
        with replacing(path) as file:
            file.write(self.html.encode())

    def __repr__(self) -> str:
        return f"<plumbfit page {self.title[:80]!r}: write it with .save(path)>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles, keys and copy of Plotly apart from the notebook's.
        return (
            f'<iframe title="{html.escape(self.title)}" srcdoc="{html.escape(self.html)}" '
            'sandbox="allow-scripts allow-downloads" '
            'style="width: 100%; height: 860px; border: 0"></iframe>'
        )


def plain(figure: go.Figure) -> Any:
    """A figure as JSON holds it."""
    return json.loads(figure.to_json())


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _shown(value: object) -> object:
    """Control characters in users' text are spelt out. Markup is a subclass, and ours."""
    return printable(value) if type(value) is str else value


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(asset=_asset, plotly=get_plotlyjs)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates


def render(kind: str, title: str, data: object, **context: object) -> Page:
    """Fill the template `kind`. Its script receives `data`."""
    template = _templates().get_template(f"{kind}.html")
    return Page(printable(title), template.render(kind=kind, title=title, data=data, **context))
