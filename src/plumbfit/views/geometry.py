"""Two pictures from the calculus: a function with its chord, and a hyperplane."""

import itertools

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats, Function
from plumbfit.calculus.classification import box_of, classify, on_points
from plumbfit.calculus.hyperplane import Hyperplane
from plumbfit.checks import check_number, finite_array, finite_vector
from plumbfit.core.objectives.expressions import linear_text
from plumbfit.errors import InputError
from plumbfit.views import style
from plumbfit.views.style import BLUE, INK, VERMILION, Chart

_ARROWHEAD = {"symbol": "arrow", "angleref": "previous", "size": [0, 13]}
_SIDES = {1: ("> 0", BLUE, "circle"), 0: ("= 0", INK, "square"), -1: ("< 0", VERMILION, "diamond")}


def chord(
    f: Function,
    bounds: ArrayLike,
    x: ArrayLike | None = None,
    z: ArrayLike | None = None,
    alpha: float | None = None,
) -> go.Figure:
    """f and its chord from x to z. A function of several variables is drawn along the chord.

    Args:
        f: As `calculus.classify` takes it.
        bounds: A (low, high) pair for each variable.
        x: One end. By default the chord is one that refutes convexity, if any is found.
        z: The other end.
        alpha: From 0 to 1: the gap is shown at αx + (1 − α)z. By default, where f is furthest
            above the chord, or else midway.
    """
    if alpha is not None and alpha != 1:
        check_number("alpha", alpha, high=1)
    (low, high), function, verdict = box_of(bounds), on_points(f, bounds), classify(f, bounds)
    if (x is None) != (z is None):
        raise InputError("A chord has two ends. Give both x and z, or neither.")
    if x is not None and z is not None:
        first, second = finite_vector("x", x, len(low)), finite_vector("z", z, len(low))
    elif (example := verdict.counterexamples.get("convex")) and example.z is not None:
        first, second = example.x, example.z
    else:
        first, second = low + 0.15 * (high - low), low + 0.75 * (high - low)

    alphas = np.union1d(np.linspace(0, 1, 201), [alpha or 0.0])
    points = second + alphas[:, None] * (first - second)
    heights = function(points)
    chords = heights[0] + alphas * (heights[-1] - heights[0])
    gaps = heights - chords
    rises = (gaps > 1e-12 * np.abs(heights).max()) & ("convex" in verdict.counterexamples)
    worst = int(gaps.argmax()) if rises.any() else len(alphas) // 2
    if alpha is not None:
        worst = int(np.searchsorted(alphas, alpha))

    if len(low) == 1:
        figure, along, whole = style.blank("input", "f"), points[:, 0], np.linspace(low, high, 401)
        figure.add_scatter(x=whole[:, 0], y=function(whole), line={"color": BLUE}, name="f")
    else:
        figure, along = style.blank("α", "f(αx + (1 − α)z)"), alphas
        figure.add_scatter(x=along, y=heights, line={"color": BLUE}, name="f")
    figure.add_scatter(
        x=along[[0, -1]],
        y=chords[[0, -1]],
        text=["z", "x"],
        textposition="top center",
        cliponaxis=False,
        mode="lines+markers+text",
        line={"color": INK, "width": 1.5},
        name="chord",
    )
    figure.add_scatter(
        x=along[[worst, worst]],
        y=[heights[worst], chords[worst]],
        mode="lines+markers",
        line={"color": VERMILION, "dash": "dot"},
        name=f"gap at α = {alphas[worst]:.3g}",
    )
    notes = [
        f"f(αx + (1 − α)z) = {heights[worst]:.6g} {'>' if rises[worst] else '≤'} "
        f"αf(x) + (1 − α)f(z) = {chords[worst]:.6g}."
    ]
    if rises.any():
        return Chart(figure, "Not convex: f rises above this chord", notes).titled()
    if "convex" in verdict.counterexamples:
        return Chart(figure, "Not convex, although f stays below this chord", notes).titled()
    notes.append(f"It held on {verdict.samples:,} chords, which is evidence but not proof.")
    return Chart(figure, "Looks convex: f never rises above a chord", notes).titled()


def hyperplane(
    w: ArrayLike | Hyperplane,
    b: float = 0.0,
    *,
    points: ArrayLike | None = None,
    bounds: ArrayLike | None = None,
) -> go.Figure:
    """wᵀx + b = 0 in up to three dimensions, with w and the half-space wᵀx + b ≥ 0.

    Args:
        w: The direction that it faces, or a `Hyperplane`, which has its own b.
        b: The constant.
        points: Any to mark by their side.
        bounds: A (low, high) pair for each axis.
    """
    plane = w if isinstance(w, Hyperplane) else Hyperplane(w, b)
    size = len(plane.w)
    if size > 3:
        raise InputError(f"A picture has room for 3 dimensions, not {size}. Fix the others in b.")
    marks = np.empty((0, size)) if points is None else finite_array("points", points)
    sides, marks = np.ravel(plane.side(marks)), marks.reshape(-1, size)
    foot = plane.project(np.zeros(size))
    reach = 1.3 * np.abs(marks - foot).max(initial=np.abs(foot).max()) or 2.0
    box = foot + np.array([[-reach], [reach]]) if bounds is None else box_of(bounds)
    if box.shape[1] != size:
        raise InputError(f"bounds needs {size} (low, high) pairs, one for each entry of w.")
    boundary, inside = _cut(plane, box)
    if not len(boundary):
        raise InputError(f"The {plane.shape} lies outside the bounds. Widen them.")

    names = [f"x{j + 1}" for j in range(size)]
    figure, trace = style.blank(*names), go.Scatter3d if size == 3 else go.Scatter
    _add_regions(figure, plane, boundary, inside)
    tail = boundary.mean(axis=0)
    tip = tail + plane.w / np.linalg.norm(plane.w) * np.ptp(box, axis=0).min() / 5
    head = {"size": [0, 10]} if size == 3 else _ARROWHEAD
    line = {"color": INK, "width": 5 if size == 3 else 2}
    arrow = {"mode": "lines+markers", "line": line, "marker": head | {"opacity": 1}}
    figure.add_trace(trace(_placed(np.array([tail, tip])), name="direction of w", **arrow))
    for side, (relation, colour, symbol) in _SIDES.items():
        if (sides == side).any():
            marker = {"color": colour, "symbol": symbol, "size": 4 if size == 3 else 9}
            name = style.label(f"points {relation}")
            figure.add_trace(
                trace(_placed(marks[sides == side]), mode="markers", marker=marker, name=name)
            )
    figure.update_xaxes(range=box[:, 0], constrain="domain")
    if size == 1:
        figure.update_yaxes(visible=False).update_layout(height=170)
    elif size == 2:  # equal scales, so that w looks perpendicular
        figure.update_yaxes(range=box[:, 1], scaleanchor="x", constrain="domain")
    else:
        figure.update_scenes(camera_eye=_oblique_view(plane))
    equation = linear_text(
        [(v, n) for v, n in zip([*plane.w, plane.b], [*names, ""], strict=True) if v], 4
    )
    note = f"The shaded {plane.half_space} is {equation} ≥ 0, the side that w points to."
    return Chart(figure, f"The {plane.shape} {equation} = 0", [note]).titled()


def _oblique_view(plane: Hyperplane) -> dict[str, float]:
    """A place for the camera that sees the plane neither edge on nor face on."""
    turns = np.radians(np.arange(40, 400, 90))
    eyes = np.column_stack([2.1 * np.cos(turns), 2.1 * np.sin(turns), np.full(4, 0.8)])
    eyes = np.vstack([eyes, eyes[:, [1, 0, 2]] * [1.3, 0.5, 1]])
    facing = eyes @ plane.w / np.linalg.norm(eyes, axis=1) / np.linalg.norm(plane.w)
    return dict(zip("xyz", eyes[np.abs(np.abs(facing) - 0.45).argmin()].tolist(), strict=True))


def _cut(plane: Hyperplane, box: Floats) -> tuple[Floats, Floats]:
    """The corners of the plane within the box, and those of the box's part on its upper side."""
    corners = np.array(list(itertools.product(*box.T)))
    heights = plane.signed_distance(corners)
    crossings = [
        corners[i] + (corners[j] - corners[i]) * heights[i] / (heights[i] - heights[j])
        for i, j in itertools.combinations(range(len(corners)), 2)
        if (i ^ j).bit_count() == 1 and heights[i] * heights[j] < 0
    ]
    boundary = np.vstack([*crossings, corners[heights == 0]])
    return boundary, np.vstack([boundary, corners[heights > 0]])


def _placed(points: Floats) -> dict[str, Floats]:
    return {"y": np.zeros(len(points))} | dict(zip("xyz", points.T, strict=False))


def _add_regions(figure: go.Figure, plane: Hyperplane, boundary: Floats, inside: Floats) -> None:
    half, shade = {"name": plane.half_space, "hoverinfo": "skip"}, style.tinted(BLUE, 0.18)
    if len(plane.w) == 3:
        solid = {"color": BLUE, "showlegend": True, "flatshading": True}
        figure.add_mesh3d(**_placed(inside), alphahull=0, opacity=0.1, **solid, **half)
        facing = "xyz"[np.abs(plane.w).argmax()]
        figure.add_mesh3d(
            **_placed(boundary), delaunayaxis=facing, opacity=0.55, name=plane.shape, **solid
        )
    elif len(plane.w) == 2:
        dx, dy = (inside - inside.mean(axis=0)).T
        outline = inside[np.argsort(np.arctan2(dy, dx))]
        figure.add_scatter(**_placed(outline), mode="none", fill="toself", fillcolor=shade, **half)
        figure.add_scatter(**_placed(boundary), mode="lines", line_color=BLUE, name=plane.shape)
    else:
        figure.add_scatter(
            **_placed(inside), mode="lines", line={"color": shade, "width": 22}, **half
        )
        mark = {"symbol": "line-ns-open", "size": 22, "color": BLUE, "line_width": 3}
        figure.add_scatter(**_placed(boundary), mode="markers", marker=mark, name=plane.shape)
