"""How fast solvers get there."""

from typing import Any, Literal

import numpy as np
import plotly.graph_objects as go

from plumbfit.arrays import Floats
from plumbfit.checks import check_choice
from plumbfit.core.objectives.objective import LeastSquares
from plumbfit.errors import InputError
from plumbfit.views import style
from plumbfit.views.runs import NamedRun, Runs, excess_of, has_minimum, runs_of
from plumbfit.views.style import Chart, label

EXCESS = "excess loss"

_CLOCKS = {"epochs": "epoch", "updates": "updates", "seconds": "seconds"}
_LOG_BEYOND = 50  # the ratio of the longest run to the shortest
_DECADES = 12


def convergence(
    runs: Runs,
    *,
    x: Literal["epochs", "updates", "seconds"] = "epochs",
    y: Literal["excess", "mse"] | None = None,
) -> go.Figure:
    """The loss of each run, as it falls.

    Args:
        runs: A model, a solution, a `DivergenceError` or the result of `compare`; or a list, or a
            dict by label, of those.
        x: What to measure progress in.
        y: "excess" is the loss above its minimum, and the default where that is known.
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
    own = any(run.is_bare for run in found)
    figure = style.blank(x, EXCESS if y == "excess" else "loss" if own else "MSE")
    clocks = [getattr(run.history, _CLOCKS[x]) for run in found]
    losses = [_losses(run, y) for run in found]
    ends = [clock[-1] for run, clock in zip(found, clocks, strict=True) if not run.direct]
    logarithmic = bool(ends) and max(ends) > _LOG_BEYOND * min(ends) > 0
    floor = _set_loss_axis(figure, losses)
    times, zero = np.concatenate(clocks), 0.0
    if logarithmic:
        zero = logarithmic_clock(figure, times[times > 0].min(), np.nanmax(times))
    for index, (run, clock, loss) in enumerate(zip(found, clocks, losses, strict=True)):
        line = {"x": np.maximum(clock, zero), "y": np.maximum(loss, floor), "customdata": clock}
        figure.add_scatter(**line, **_look(run, index, len(clock)))
    figure.update_layout(showlegend=True)
    notes = ["Excess loss is the loss less its minimum."] if y == "excess" else []
    if any((loss < floor).any() for loss in losses):
        notes.append(f"A loss below {floor:.0e} is drawn at that level.")
    if x != "seconds" and any(run.tried is not None for run in found):
        notes.append("For a search, each point tried counts as one.")
    return Chart(figure, "Convergence", notes).titled()


def logarithmic_clock(figure: go.Figure, first: float, last: float) -> float:
    """Make the x axis logarithmic, with a place for zero before `first`. Returns that place."""
    low, high = np.log10([first, last])
    zero, powers = low - (high - low) / 7, range(int(np.floor(high)), int(np.ceil(low)) - 1, -1)
    powers = powers[:: len(powers) // 5 + 1]
    texts = [
        f"{10.0**k:g}" if abs(k) < 3 else f"10<sup>{k}</sup>".replace("-", "−") for k in powers
    ]
    margin = (high - low) / 25
    ticks = {"tickvals": [*(10.0**k for k in powers), 10**zero], "ticktext": [*texts, "0"]}
    figure.update_xaxes(type="log", range=[zero - margin, high + margin], **ticks)
    return float(10**zero)


def _losses(run: NamedRun, y: str) -> Floats:
    if y == "mse":
        return run.history.mse
    assert isinstance(run.objective, LeastSquares)
    return excess_of(run.objective, run.history.coef)


def _look(run: NamedRun, index: int, steps: int) -> dict[str, Any]:
    colour, symbol = style.look(index)
    marker = (
        {"symbol": symbol + "-open", "size": 16} if run.direct else {"symbol": symbol, "size": 8}
    )
    jumps = run.direct or run.tried is not None
    return {
        "name": label(run.legend),
        "mode": "lines+markers",
        "line": {"color": colour, "shape": "hv" if jumps else "linear"},
        "marker": marker | {"maxdisplayed": 10 if steps > 30 else 0},
        "hovertemplate": f"{label(run.name)}<br>%{{customdata:.6~g}}: %{{y:.6~g}}<extra></extra>",
    }


def _set_loss_axis(figure: go.Figure, losses: list[Floats]) -> float:
    """Returns its floor. Neither a run that blows up nor an exact one may flatten the others."""
    lowest, highest = np.nanmin(np.concatenate(losses)), np.nanmax(np.concatenate(losses))
    if not 0 < 10 * lowest < highest:
        return -np.inf
    start = np.log10(np.nanmax([loss[0] for loss in losses], initial=lowest))
    floor = np.floor(start) - _DECADES
    bottom, top = max(np.log10(lowest), floor), min(np.log10(highest), start + 3)
    margin = 0.05 * (top - bottom)
    figure.update_yaxes(type="log", range=[bottom - margin, top + margin])
    return float(10**floor)
