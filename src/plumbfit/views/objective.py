"""The function that is minimised, with the solvers' paths over it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.calculus.classification import box_of
from plumbfit.core.objective import LeastSquares
from plumbfit.core.quadratic import Quadratic
from plumbfit.errors import InputError
from plumbfit.fitting.comparison import Comparison
from plumbfit.model import Model, estimate_of
from plumbfit.views import style
from plumbfit.views.landscape import Landscape, choose_axes
from plumbfit.views.runs import Run, runs_of
from plumbfit.views.style import GREY, Chart, label

_ARROWS = 9  # along each side
_MOST_TRIED = 400
_STEPS_OF_DIVERGENCE = 4  # that the window has room for


def objective(
    source: Any,
    runs: Any = (),
    *,
    terms: Sequence[str] | None = None,
    surface: bool = False,
    arrows: bool = True,
    bounds: ArrayLike | None = None,
) -> go.Figure:
    """A parabola for one coefficient; contours, or with `surface` a bowl, for two.

    `source` is a model, the result of `compare`, or a `Quadratic` such as `plumbfit.objective`
    gives. Its own runs are drawn, and any more in `runs`, as `convergence` takes them. With more
    coefficients, `terms` names those on the axes. `bounds` has a (low, high) pair for each axis.
    """
    function, names, best = _function_of(source)
    found = runs_of(runs) if isinstance(source, Quadratic) else runs_of([source, runs])
    if any(run.history.coef.shape[1] != function.size for run in found):
        raise InputError(f"Each run must have the objective's {function.size} coefficients.")
    landscape = Landscape.of(function, names, choose_axes(function, names, terms), best)
    window = _window(landscape, found) if bounds is None else box_of(bounds)
    if window.shape[1] != len(landscape.axes):
        raise InputError(f"bounds needs {len(landscape.axes)} (low, high) pairs, one an axis.")
    if surface and len(landscape.axes) == 1:
        raise InputError("A surface needs two coefficients. Leave out surface.")
    figure = _bowl(landscape, window) if surface else landscape.figure(window)
    if arrows and not surface:
        figure.add_trace(_arrows(landscape, window))
    for index, run in enumerate(found):
        if not run.direct:
            figure.add_traces(_run_traces(landscape, window, run, index, surface))
    # Crowds go at the back, where they hide neither a short path nor the optimum.
    figure.data = [figure.data[0], *sorted(figure.data[:0:-1], key=lambda trace: -len(trace.x))]
    notes = landscape.notes()
    if function.size > len(landscape.axes) and not all(run.direct for run in found):
        notes.append("The runs move every coefficient, so their paths are shadows on the slice.")
    title = "The objective as a surface" if surface else "The objective"
    return Chart(figure.update_layout(showlegend=True, height=560), title, notes).titled()


def _function_of(source: Any) -> tuple[Quadratic, list[str], Floats | None]:
    if isinstance(source, Model):
        if estimate_of(source).objective is None:
            raise InputError(
                "The model has no moments, so it has no objective to draw. Refit it, with fewer "
                "terms if it is past the limit."
            )
        return source.objective, source.terms, np.nan_to_num(source.coef)
    if isinstance(source, Comparison):
        return source.objective, source.terms, None
    if isinstance(source, Quadratic):
        letter = "θ" if isinstance(source, LeastSquares) else "z"
        return source, [f"{letter}{j}" for j in range(source.size)], None
    raise InputError(
        "This needs a model, the result of plumbfit.compare, or a Quadratic, "
        f"not a {type(source).__name__}."
    )


def _window(landscape: Landscape, runs: list[Run]) -> Floats:
    points = [np.zeros((1, landscape.objective.size))]
    for run in runs:
        steps = run.history.coef[: _STEPS_OF_DIVERGENCE if run.status == "diverged" else None]
        points.append(steps if run.tried is None else np.vstack([steps[-1], run.tried]))
    # A path that strays far would leave the bowl a speck, so it may run off the edge.
    every = np.vstack(points)[:, landscape.axes]
    starts = np.array([part[0, landscape.axes] for part in points])
    low, high = landscape.window(starts)
    return landscape.window(np.clip(every, low - (high - low) / 2, high + (high - low) / 2))


def _bowl(landscape: Landscape, window: Floats) -> go.Figure:
    x, y, values = landscape.grid(window)
    figure = style.blank(*landscape.titles, landscape.height)
    rings = {"z": {"show": True, "color": GREY, "width": 1}}
    figure.add_surface(
        x=x,
        y=y,
        z=values,
        colorscale=["#d5dee6", "#6f879e"],
        opacity=0.5,
        showscale=False,
        contours=rings,
        name="",
    )
    if landscape.minimisers != "none":
        look = landscape.lowest_style() | {"marker": {"color": style.INK, "size": 5}}
        figure.add_scatter3d(**landscape.placed(landscape.lowest(window), surface=True), **look)
    return figure.update_scenes(camera_eye={"x": 1.2, "y": -1.4, "z": 1.25})


def _arrows(landscape: Landscape, window: Floats) -> go.Scatter:
    """Each points the way that a small step of gradient descent would go."""
    low, high = window
    size, sides = high - low, np.linspace(low, high, 2 * _ARROWS + 1)[1::2].T
    tails = np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, len(size))
    moves = -landscape.gradient(tails) / size
    lengths = np.linalg.norm(moves, axis=1)
    drawn = (lengths > 1e-9 * lengths.max()) & ~np.isnan(landscape.value(tails))
    tails, moves, lengths = tails[drawn], moves[drawn], lengths[drawn, None]
    heads = tails + moves / np.sqrt(lengths * lengths.max(initial=0)) * size * 0.5 / _ARROWS
    start, end = landscape.placed(tails), landscape.placed(heads)
    if len(size) == 1:  # the gradient lies along the axis, not along the curve
        end["y"] = start["y"]
    gap = np.full(len(tails), np.nan)
    return go.Scatter(
        {axis: np.column_stack([start[axis], end[axis], gap]).ravel() for axis in "xy"},
        mode="lines+markers",
        line={"color": GREY, "width": 1},
        marker={
            "symbol": "arrow",
            "angleref": "previous",
            "size": [0, 7, 0] * len(tails),
            "line_width": 0,
        },
        name="−gradient",
        hoverinfo="skip",
    )


def _run_traces(
    landscape: Landscape, window: Floats, run: Run, index: int, surface: bool
) -> list[Any]:
    (colour, symbol), path = style.series(index), run.history.coef[:, landscape.axes]
    trace, name = go.Scatter3d if surface else go.Scatter, label(run.legend)

    def placed(points: Floats) -> dict[str, Floats]:
        inside = ((window[0] <= points) & (points <= window[1])).all(axis=1)
        return landscape.placed(points[inside] if surface else points, surface)

    shape = {"size": 2.5} if surface else {"symbol": symbol, "size": 7 if len(path) < 60 else 4}
    common = {
        "legendgroup": str(index),
        "legendrank": index + 1,
        "hovertemplate": f"{name}<br>%{{x:.6~g}}, %{{y:.6~g}}<extra></extra>",
    }
    line = {"color": colour, "width": 4 if surface else 1.8 if len(path) < 60 else 1}
    if run.tried is None:
        return [
            trace(placed(path), name=name, mode="lines+markers", line=line, marker=shape, **common)
        ]
    tried = np.random.default_rng(0).permutation(run.tried)[:_MOST_TRIED, landscape.axes]
    faint = shape | {"color": colour, "opacity": 0.45, "size": 2 if surface else 5}
    best = shape | {"color": colour, "size": 5 if surface else 12}
    return [
        trace(placed(tried), name=f"{name}: points tried", mode="markers", marker=faint, **common),
        trace(placed(path[-1:]), name=f"{name}: best", mode="markers", marker=best, **common),
    ]
