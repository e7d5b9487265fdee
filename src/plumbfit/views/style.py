"""What all figures share: colours, layout, and labels that are safe for users' text."""

import html
import re
import textwrap
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import plotly.graph_objects as go

from plumbfit.arrays import Flags
from plumbfit.output import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes differ as well.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
SYMBOLS = ("circle", "diamond", "triangle-up", "square", "x", "cross", "triangle-down")
BLUE, VERMILION = COLOURS[:2]
INK, GREY, RULE = "#1f2933", "#66727f", "#e4e8ec"

_MOST_LETTERS = 120  # of a name that is shown whole
_LINE = 16  # pixels
_CROSS = 4  # Plotly's number for "x". It checks an array of numbers far faster than one of names

_AXIS = {
    "automargin": True,
    "gridcolor": RULE,
    "linecolor": GREY,
    "ticks": "outside",
    "tickcolor": GREY,
    "zeroline": False,
    "exponentformat": "power",
    "minexponent": 5,
    "separatethousands": False,
    "title": {"standoff": 8},
}
_SCENE_AXIS = {"gridcolor": "#cfd6dd", "zeroline": False, "tickfont": {"size": 11}, "nticks": 6}
_TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": "system-ui, Helvetica, Arial, sans-serif", "size": 13, "color": INK},
        "colorway": COLOURS,
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hovermode": "closest",
        "margin": {"l": 68, "r": 16, "t": 12, "b": 48},
        "legend": {
            "orientation": "h",
            "traceorder": "normal",
            "x": 0,
            "y": 0,
            "yref": "container",
            "yanchor": "bottom",
        },
        "xaxis": _AXIS | {"autotickangles": [0, 90]},
        "yaxis": _AXIS,
        "scene": dict.fromkeys(("xaxis", "yaxis", "zaxis"), _SCENE_AXIS),
    }
)


def label(text: object, most: int = _MOST_LETTERS) -> str:
    """Text that Plotly shows as it is: not as tags, a %{template} or $mathematics$."""
    escaped = html.escape(_shortened(text, most), quote=False)
    return escaped.replace("%", "&#37;").replace("$", "&#36;")


def _lines(text: str, width: int) -> list[str]:
    """They break at a space, a separator or a bracket, where there is one."""
    pattern = rf".{{1,{width}}}$|.{{{width // 3},{width - 1}}}(?:[\s_:,/(-]|(?=\[))|.{{{width}}}"
    return [label(line) for line in re.findall(pattern, printable(text))]


def wrapped(name: object, width: int) -> str:
    """A label on lines that are short enough for a phone, as Plotly breaks none itself."""
    return "<br>".join(_lines(_shortened(name, _MOST_LETTERS), width))


def _scene_label(text: str) -> str:
    """A 3-D axis obeys tags but decodes no entities, so an invisible joiner breaks each tag."""
    return _shortened(text, 40).replace("<", "<\N{WORD JOINER}")


def _shortened(text: object, most: int) -> str:
    """The middle gives way to a checksum, so that names stay distinct."""
    plain, side = printable(str(text)), most // 2 - 3
    if len(plain) <= most:
        return plain
    return f"{plain[:side]}…{zlib.crc32(plain.encode()) & 0xFFFF:04x}…{plain[-side:]}"


def tinted(colour: str, opacity: float) -> str:
    return f"rgba({', '.join(map(str, bytes.fromhex(colour[1:])))}, {opacity})"


def look(index: int) -> tuple[str, str]:
    """A colour and a symbol. The pairs stay distinct after the colours repeat."""
    lap, place = divmod(index, len(COLOURS))
    return COLOURS[place], SYMBOLS[(place + lap) % len(SYMBOLS)]


def dots(kept: Flags) -> dict[str, Any]:
    """A marker for rows, which gets smaller and fainter in a crowd.

    Rows that a sample kept for being extreme are crosses, or they would look like a cluster.
    """
    count = len(kept)
    size, opacity = (8, 0.9) if count <= 50 else (5.5, 0.45) if count <= 1000 else (4, 0.35)
    marker = {"color": GREY, "size": size, "opacity": opacity}
    if not kept.any():
        return marker
    return marker | {
        "symbol": np.where(kept, _CROSS, 0).astype(np.int8),
        "color": kept.astype(np.int8),
        "colorscale": [GREY, "#a85a00"],
        "size": np.where(kept, 6, round(size)).astype(np.int8),
        "line": {"width": 0},
    }


def add_rows(figure: go.Figure, kept: Flags, **trace: object) -> None:
    figure.add_scatter(mode="markers", **trace)
    figure.data[-1].marker = dots(kept)  # set here, Plotly checks each of its entries only once


def blank(*axes: str) -> go.Figure:
    """An empty figure with these titles on its two or three axes."""
    titles = {
        f"{letter}axis": {
            "title": {"text": _scene_label(title) if len(axes) == 3 else wrapped(title, 24)}
        }
        for letter, title in zip("xyz", axes, strict=False)
    }
    if len(axes) == 3:
        camera = {"eye": {"x": 1.6, "y": -1.75, "z": 0.9}, "center": {"z": -0.15}}
        # A full-sized cube would push its titles off a phone.
        cube = {"aspectmode": "manual", "aspectratio": dict.fromkeys("xyz", 0.8)}
        scene = {**titles, **cube, "camera": camera}
        # A scene is scaled to its height, so a taller one would lose its sides on a phone.
        size = {"height": 460, "margin": {"l": 0, "r": 0}}
        return go.Figure(layout={"template": _TEMPLATE, "scene": scene, **size})
    return go.Figure(layout={"template": _TEMPLATE, **titles})


def named_ticks(names: Sequence[object]) -> dict[str, Any]:
    """An axis with names at 0, 1, 2… Plotly's own categories would read some as numbers."""
    return {"tickvals": list(range(len(names))), "ticktext": [wrapped(n, 21) for n in names]}


def name_rows(figure: go.Figure, names: Sequence[object], pitch: int = 22) -> None:
    """Names at 0, 1, 2… down the figure, which grows to give each at least `pitch` pixels."""
    ticks = named_ticks(names)
    lines = [1 + text.count("<br>") for text in ticks["ticktext"]]
    pitch = max(pitch, 4 + max(map(sum, pairwise([1, *lines]))) * (_LINE + 2) // 2)
    figure.update_yaxes(ticks, range=[len(names) - 0.5, -0.8], ticks="", showline=False)
    figure.update_layout(height=130 + pitch * len(names))


def guide(x: Any, y: Any, **options: Any) -> go.Scatter:
    """A dashed line to compare with."""
    line = {"color": GREY, "width": 1, "dash": "dash"}
    quiet = {"mode": "lines", "line": line, "hoverinfo": "skip", "showlegend": False}
    return go.Scatter(x=x, y=y, **quiet | options)


def band(x: Any, lower: Any, upper: Any, colour: str, **options: Any) -> go.Scatter:
    outline = {"x": np.concatenate([x, x[::-1]]), "y": np.concatenate([lower, upper[::-1]])}
    fill = {"mode": "none", "fill": "toself", "fillcolor": colour, "hoverinfo": "skip"}
    return go.Scatter(**outline, **fill, **options)


@dataclass
class Chart:
    """A figure and its words. A page sets the words in HTML, where they can wrap."""

    figure: go.Figure
    title: str
    notes: list[str] = field(default_factory=list)

    @property
    def height(self) -> int:
        """Zero if any will do."""
        return int(self.figure.layout.height or 0)

    def titled(self, room: int = 0) -> go.Figure:
        """The figure with the words above it, and `room` more pixels between them."""
        heading = _lines(_shortened(self.title, 2 * _MOST_LETTERS), 36)
        lines = list(map(label, textwrap.wrap(printable(" ".join(self.notes)), 52)))
        top = room + 36 + 22 * len(heading) + (_LINE * len(lines) + 8 if lines else 0)
        notes = {"text": "<br>".join(lines), "font": {"size": 12, "color": GREY}}
        title = {
            "text": "<br>".join(heading),
            "subtitle": notes,
            "font": {"size": 17},
            "x": 0,
            "y": 1,
            "yanchor": "top",
            "pad": {"l": 16, "t": 28 if len(heading + lines) > 1 else 16},
        }
        height = (self.height or 440) + top
        return self.figure.update_layout(title=title, margin_t=top, height=height)
