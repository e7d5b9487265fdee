"""How fast solvers get there."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from plumbfit.arrays import Floats
from plumbfit.checks import check_choice
from plumbfit.core.objective import LeastSquares
from plumbfit.errors import InputError
from plumbfit.views import style
from plumbfit.views.runs import Run, excess_of, has_minimum, runs_of
from plumbfit.views.style import Chart, label

EXCESS = "excess loss"

_CLOCKS = {"epochs": "epoch", "updates": "updates", "seconds": "seconds"}
_LOG_BEYOND = 50  # the ratio of the longest run to the shortest
_DECADES = 12


def convergence(runs: Any, *, x: str = "epochs", y: str | None = None) -> go.Figure:
    """The loss of each run: the result of `compare`, or models or solutions in a list or a dict.

    `x` is "epochs", "updates" or "seconds". `y` is "mse" or "excess", the loss above its minimum,
    which is the default where the minimum is known.
    """
    found = runs_of(runs)
    if not found:
        raise InputError("There is no run to draw. Pass a solver that accepts this problem.")
    known = all(has_minimum(run.objective) for run in found)
    y = y or ("excess" if known else "mse")
    check_choice("x", x, _CLOCKS)
    check_choice("y", y, ("excess", "mse"))
    if y == "excess" and not known:
        raise InputError('The exact minimum of these runs is not known. Use y="mse".')
    own = any(run.terms is None for run in found)
    figure = style.blank(x, EXCESS if y == "excess" else "loss" if own else "MSE")
    curves = [(getattr(run.history, _CLOCKS[x]), _losses(run, y)) for run in found]
    for index, (run, (times, losses)) in enumerate(zip(found, curves, strict=True)):
        colour, symbol = style.series(index)
        figure.add_scatter(
            x=times,
            y=losses,
            name=label(run.legend),
            mode="lines+markers",
            line={
                "color": colour,
                "shape": "linear" if run.tried is None and not run.direct else "hv",
            },
            marker={
                "symbol": symbol,
                "size": 8,
                "maxdisplayed": 10 * (len(times) > 30),
                "line_width": 0,
            },
            hovertemplate=f"{label(run.name)}<br>%{{x:.6~g}} {x}: %{{y:.6~g}}<extra></extra>",
        )
    figure.update_layout(showlegend=True)
    notes = _set_axes(figure, found, curves)
    if y == "excess":
        notes.insert(0, "Excess loss is the loss less its minimum.")
    if x != "seconds" and any(run.tried is not None for run in found):
        notes.append("For a search, each point tried counts as one.")
    return Chart(figure, "Convergence", notes).titled()


def _losses(run: Run, y: str) -> Floats:
    if y == "mse":
        return run.history.mse
    assert isinstance(run.objective, LeastSquares)
    return excess_of(run.objective, run.history.coef)


def _set_axes(figure: go.Figure, runs: list[Run], curves: list[tuple[Floats, Floats]]) -> list[str]:
    notes = []
    ends = [
        times[-1]
        for run, (times, _) in zip(runs, curves, strict=True)
        if times[-1] > 0 and not run.direct
    ]
    if ends and max(ends) > _LOG_BEYOND * min(ends):
        figure.update_xaxes(type="log")
    losses = np.concatenate([losses for _, losses in curves])
    if np.nanmin(losses) > 0 and np.nanmax(losses) > 10 * np.nanmin(losses):
        # Neither a run that blows up nor one that lands exactly may flatten the others.
        start = np.nanmax([curve[0] for _, curve in curves])
        top = np.log10(min(np.nanmax(losses), 1e3 * start))
        bottom = max(np.log10(np.nanmin(losses)), np.log10(start) - _DECADES)
        margin = 0.04 * (top - bottom)
        figure.update_yaxes(type="log", range=[bottom - margin, top + margin])
        if bottom > np.log10(np.nanmin(losses)):
            notes.append("A curve that leaves by the bottom has reached the minimum.")
    return notes
