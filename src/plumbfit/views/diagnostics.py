"""Four views of the residuals."""

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike
from scipy import special

from plumbfit.arrays import Array, Flags, Floats, Integers
from plumbfit.design.array_rows import MatrixLike
from plumbfit.design.roles import Role
from plumbfit.model import Model
from plumbfit.sources.options import Data
from plumbfit.views import style
from plumbfit.views.sample import Sample
from plumbfit.views.style import Chart

INFLUENTIAL_ABOVE = 0.5  # Cook's distance

_MARKED = 3
_OFF_SCALE = 100  # a scaled residual that would flatten the others, and may be infinite
_TREND_BINS, _ROWS_A_BIN = 15, 25


def diagnostics(
    model: Model,
    data: Data | MatrixLike,
    y: ArrayLike | None = None,
    weights: Role | None = None,
) -> go.Figure:
    """Residuals, normal Q-Q, scale-location and leverage, for the rows that were fitted.

    A fit without inference has no leverage, so its last panel has the residuals in row order.

    Args:
        model: A fit.
        data: What it was fitted on: a table or, for a model on arrays, X.
        y: For a model on arrays, the target.
        weights: The fit's weights, if they are not among the data's columns.
    """
    sample = Sample.of(model, data, y, weights)
    figure = style.blank().set_subplots(2, 2, horizontal_spacing=0.14, vertical_spacing=0.2)
    for index, chart in enumerate(panels(sample)):
        place, layout = {"row": index // 2 + 1, "col": index % 2 + 1}, chart.figure.layout
        figure.add_traces(chart.figure.data, place["row"], place["col"])
        figure.update_xaxes(layout.xaxis, **place).update_yaxes(layout.yaxis, **place)
        corner = {"x": 0, "y": 1, "xref": "x domain", "yref": "y domain", "yanchor": "bottom"}
        figure.add_annotation(text=f"<b>{chart.title}</b>", showarrow=False, **corner, **place)
    figure.update_yaxes(side="right", col=2)  # on a phone there is no room between the panels
    figure.update_layout(height=740, showlegend=False)
    return Chart(
        figure, f"Diagnostics of {sample.estimate.inputs.title}", key(sample) + sample.notes()
    ).titled(room=22)


def key(sample: Sample) -> list[str]:
    """What the marks in the panels mean."""
    marked = "largest residuals" if sample.influence is None else "most influential rows"
    notes = [f"Diamonds are the {_MARKED} {marked}; rows count from 1."]
    if len(sample) >= 3 * _ROWS_A_BIN:
        by = f", {sample.weighting}" if sample.weighting else ""
        notes.append(f"Solid lines are local means{by}.")
    if (np.abs(sample.scaled_residuals) > _OFF_SCALE).any():
        notes.append(f"A triangle at the edge is off the scale, beyond {_OFF_SCALE}.")
    return notes


def panels(sample: Sample) -> list[Chart]:
    fitted, scaled, shown = sample.target - sample.residuals, sample.scaled_residuals, sample.shown
    kind = "scaled residual" if sample.influence is None else "studentized residual"
    is_off = np.abs(scaled) > _OFF_SCALE
    edge = 1.5 * np.nanmax(np.abs(scaled[~is_off]), initial=3.0)
    scaled, off = scaled.clip(-edge, edge), is_off[shown]

    residuals = _scatter(
        sample, fitted[shown], sample.residuals[shown], None, "fitted value", "residual"
    )
    _add_trend(residuals, fitted, sample.residuals, sample.weights)

    known = np.flatnonzero(~np.isnan(scaled))
    ordered = np.sort(scaled[known])
    ranks = sum(np.searchsorted(ordered, scaled[shown], side) for side in ("left", "right")) / 2
    normal = np.where(np.isnan(scaled[shown]), np.nan, special.ndtri(ranks / max(len(known), 1)))
    quantiles = _scatter(sample, normal, scaled[shown], off, "normal quantile", kind)
    ends = [np.nanmin(normal, initial=0.0), np.nanmax(normal, initial=0.0)]
    quantiles.add_trace(style.guide(ends, ends))

    roots = np.sqrt(np.abs(scaled))
    spread = _scatter(sample, fitted[shown], roots[shown], off, "fitted value", f"√|{kind}|")
    _add_trend(spread, fitted[known], roots[known], sample.weights[known])
    return [
        Chart(residuals, "Residuals", ["A bend means that the formula misses a curve."]),
        Chart(quantiles, "Normal Q-Q", ["Normal errors follow the dashed line."]),
        Chart(spread, "Scale-location", ["A slope means uneven variance."]),
        _leverage(sample, scaled[shown], off, kind),
    ]


def _leverage(sample: Sample, scaled: Floats, off: Flags, kind: str) -> Chart:
    if sample.influence is None:
        figure = _scatter(sample, sample.row_numbers, scaled, off, "row", kind)
        return Chart(figure, "In row order", ["A drift means that rows are related."])
    leverage, df = sample.influence[1][sample.shown], sample.model.df_resid
    figure = _scatter(sample, leverage, scaled, off, "leverage", kind)
    right = 1.08 * leverage[~np.isnan(scaled)].max(initial=1e-9)
    top = 1.3 * np.nanmax(np.abs(scaled), initial=1.0)
    along = np.linspace(0, min(right, 1), 101)[1:]
    # Cook's distance uses σ from all the rows, so its contour is converted to studentized units.
    squares = INFLUENTIAL_ABOVE * sample.model.rank * (1 - along) / along
    along, squares = along[squares < df], squares[squares < df]
    limit = np.sqrt(squares * (df - 1) / (df - squares))
    figure.update_xaxes(range=[0, right])
    if off.any() or not (limit < top).any():
        return Chart(figure, "Leverage", ["Rows far right and far from zero sway the fit."])
    figure.update_yaxes(range=[-top, top])
    line = {"color": style.VERMILION, "dash": "dot", "width": 1.5}
    figure.add_traces([style.guide(along, sign * limit, line=line) for sign in (1, -1)])
    note = f"Beyond the dotted line, Cook's distance is above {INFLUENTIAL_ABOVE}."
    return Chart(figure, "Leverage", [note])


def _marked(sample: Sample) -> Integers:
    """A few of the shown rows, the most influential first."""
    sway = np.abs(sample.scaled_residuals) if sample.influence is None else sample.influence[2]
    return np.argsort(-np.nan_to_num(sway[sample.shown]), kind="stable")[:_MARKED]


def _scatter(sample: Sample, x: Array, y: Floats, off: Flags | None, *axes: str) -> go.Figure:
    """Of the shown rows. Those that are `off` the scale have the height of its edge."""
    figure, marked, numbers = style.blank(*axes), _marked(sample), sample.row_numbers
    off, hover = np.zeros(len(y), bool) if off is None else off, "row %{customdata}<br>%{x:.5~g}, "
    on_scale = hover + "%{y:.5~g}<extra></extra>"
    within = np.where(off, np.nan, y)
    style.add_rows(figure, sample.kept, x=x, y=within, customdata=numbers, hovertemplate=on_scale)
    # Numbers point inwards, and from the lowest to the highest go below, beside and above.
    heights = np.array(["bottom", "middle", "top"])[np.argsort(np.argsort(y[marked]))]
    heights[off[marked]] = "middle"
    sides = np.where(x[marked] > np.mean(_padded(x, 0)), " left", " right")
    places = np.char.add(heights, sides).tolist()
    others = np.setdiff1d(np.flatnonzero(off), marked)
    texts, marked = [*map(str, numbers[marked]), *[""] * len(others)], np.append(marked, others)
    arrows = np.where(y[marked] > 0, "triangle-up", "triangle-down")
    figure.add_scatter(
        x=x[marked],
        y=y[marked],
        customdata=numbers[marked],
        mode="markers+text",
        text=texts,
        textposition=places,
        textfont={"size": 11, "color": style.VERMILION, "shadow": "auto"},
        marker={
            "color": style.VERMILION,
            "size": np.where(off[marked], 13, 8).tolist(),
            "symbol": np.where(off[marked], arrows, "diamond").tolist(),
            "opacity": 1,
        },
        hovertemplate=np.where(
            off[marked], f"{hover}off the scale<extra></extra>", on_scale
        ).tolist(),
    )
    # What is off the scale lies at the edge, and the rest leave room for their numbers.
    ends = _padded(np.append(_padded(np.append(y[~off], 0), 0.13), y[off]), 0.03)
    figure.update_yaxes(range=ends, zeroline=True, zerolinecolor=style.GREY, zerolinewidth=1)
    return figure.update_layout(showlegend=False)


def _padded(values: Array, share: float) -> list[float]:
    """A range that holds the values, with this share to spare at each end."""
    known = np.asarray(values)[np.isfinite(values)]
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    room = share * (high - low or 1.0)
    return [low - room, high + room]


def _add_trend(figure: go.Figure, x: Floats, y: Floats, weights: Floats) -> None:
    """Means over runs of equally many rows, from all the rows and not only those shown."""
    bins = min(len(x) // _ROWS_A_BIN, _TREND_BINS)
    if bins < 3:
        return
    places = np.searchsorted(np.sort(x)[np.arange(1, bins) * (len(x) - 1) // bins], x)
    totals, *sums = (np.bincount(places, v) for v in (weights, weights * x, weights * y))
    mean_x, mean_y = (each[totals > 0] / totals[totals > 0] for each in sums)
    figure.add_trace(style.guide(mean_x, mean_y, line={"color": style.BLUE, "width": 2}))
