"""The function that is minimised, with the solvers' paths over it."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats, Function
from plumbfit.calculus.classification import box_of
from plumbfit.checks import finite_vector
from plumbfit.core.objectives.functions import UserFunction
from plumbfit.core.objectives.quadratic import Quadratic
from plumbfit.errors import InputError
from plumbfit.fitting.comparison import Comparison
from plumbfit.model import Model, estimate_of
from plumbfit.views import style
from plumbfit.views.landscape import Drawable, Landscape, choose_axes
from plumbfit.views.runs import NamedRun, Runs, runs_of
from plumbfit.views.style import GREY, Chart, label
from plumbfit.views.terms import values_by_position

_ARROWS = 9  # along each side
_MOST_TRIED = 400
_STEPS_OF_DIVERGENCE = 4  # that the window has room for


def objective(
    source: Model | Comparison | Quadratic | Function,
    runs: Runs = (),
    *,
    terms: Sequence[str] | None = None,
    at: Mapping[str, float] | ArrayLike | None = None,
    surface: bool = False,
    arrows: bool = True,
    bounds: ArrayLike | None = None,
) -> go.Figure:
    """A curve for one coefficient; contours or a surface for two.

    Args:
        source: A model, the result of `compare`, a `Quadratic` such as `plumbfit.objective` gives,
            or your own function as `minimize` takes it. Its own runs are drawn.
        runs: Any more, as `convergence` takes them.
        terms: The one or two coefficients on the axes. Without names, they are θ0, θ1… for least
            squares and z0, z1… for any other function.
        at: Where to hold the others: values by name, or a whole point. By default, at the optimum.
        surface: Whether to draw it in three dimensions.
        arrows: Whether to show the way of gradient descent.
        bounds: A (low, high) pair for each axis. Your own function needs these, or a run.
    """
    found = runs_of([source, runs] if isinstance(source, Model | Comparison) else runs)
    function, names, best = _function_of(source, found, at, bounds)
    if any(run.history.coef.shape[1] != function.size for run in found):
        raise InputError(f"Each run must have the objective's {function.size} coefficients.")
    landscape = Landscape.of(function, names, choose_axes(function, names, terms), best)
    if at is not None:
        landscape = landscape.holding(_held(at, names, landscape.axes))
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
    figure.update_layout(showlegend=True, height=figure.layout.height or 560)
    return Chart(figure, title, notes).titled()


def _held(
    at: Mapping[str, float] | ArrayLike, names: list[str], axes: list[int]
) -> dict[int, float]:
    if len(names) == len(axes):
        raise InputError("Every coefficient is on an axis, so at has none to hold. Narrow terms.")
    given = values_by_position("at", at, names)
    # A whole point has values for the axes too, which are ignored.
    if len(given) < len(names) and (moving := [names[j] for j in given if j in axes]):
        raise InputError(f"{moving[0]} is on an axis, so it cannot be held. Choose other terms.")
    return {j: value for j, value in given.items() if j not in axes}


def _function_of(
    source: object, runs: list[NamedRun], at: object, bounds: ArrayLike | None
) -> tuple[Drawable, list[str], Floats | None]:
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
        return source, [f"{source.variable}{j}" for j in range(source.size)], None
    if callable(source):
        if runs:
            start = runs[0].history.coef[0 if runs[0].status == "diverged" else -1]
        elif bounds is None:
            raise InputError("Your own function needs bounds, or a run from plumbfit.minimize.")
        elif at is None or isinstance(at, Mapping):
            start = box_of(bounds).mean(axis=0)
        else:
            start = finite_vector("at", cast(ArrayLike, at))
        return UserFunction(source, None, start), [f"z{j}" for j in range(len(start))], None
    raise InputError(
        "This needs a model, the result of plumbfit.compare, a Quadratic or a function, "
        f"not a {type(source).__name__}."
    )


def _window(landscape: Landscape, runs: list[NamedRun]) -> Floats:
    own = isinstance(landscape.objective, UserFunction)  # zero may be nothing special to it
    points = [] if own else [np.zeros((1, landscape.objective.size))]
    for run in runs:
        steps = run.history.coef[: _STEPS_OF_DIVERGENCE if run.status == "diverged" else None]
        points.append(steps if run.tried is None else np.vstack([steps[-1], run.tried]))
    every = np.vstack(points)[:, landscape.axes]
    starts = np.array([part[0, landscape.axes] for part in points])
    low, high = landscape.window(starts)
    # A path that diverges would leave the bowl a speck, so it may run off the edge.
    near = np.clip(every, low - (high - low) / 2, high + (high - low) / 2)
    bounded = [run.history.coef for run in runs if run.status != "diverged" and run.tried is None]
    return landscape.window(np.vstack([near, *(path[:, landscape.axes] for path in bounded)]))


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
    if landscape.has_optimum:
        look = landscape.lowest_style() | {"marker": {"color": style.INK, "size": 5}}
        figure.add_scatter3d(**landscape.placed(landscape.lowest(window), surface=True), **look)
    return figure.update_scenes(camera_eye={"x": 1.4, "y": -1.65, "z": 1.45})


def _arrows(landscape: Landscape, window: Floats) -> go.Scatter:
    """Each points the way that a small step of gradient descent would go."""
    low, high = window
    size, sides = high - low, np.linspace(low, high, 2 * _ARROWS + 1)[1::2].T
    tails = np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, len(size))
    moves = -landscape.gradient(tails) / size
    lengths = np.linalg.norm(moves, axis=1)
    drawn = (lengths > 1e-9 * np.nanmax(lengths, initial=0)) & ~np.isnan(landscape.value(tails))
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
    landscape: Landscape, window: Floats, run: NamedRun, index: int, surface: bool
) -> list[go.Scatter | go.Scatter3d]:
    (colour, symbol), path = style.look(index), run.history.coef[:, landscape.axes]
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
