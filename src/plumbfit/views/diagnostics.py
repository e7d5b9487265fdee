"""Four views of the residuals, and the rows that sway the fit."""

from typing import Any

import numpy as np
import plotly.graph_objects as go
from scipy import special

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.model import Model
from plumbfit.views import style
from plumbfit.views.sample import Sample
from plumbfit.views.style import Chart

INFLUENTIAL_ABOVE = 0.5  # Cook's distance

_MARKED = 3
_TREND_BINS, _ROWS_A_BIN = 15, 25


def diagnostics(model: Model, data: Any, y: Any = None, weights: Any = None) -> go.Figure:
    """Residuals, normal Q-Q, scale-location and leverage, for the rows that were fitted.

    A fit without inference has no leverage, so its last panel has the residuals in row order.
    """
    sample = Sample.of(model, data, y, weights)
    figure = style.blank().set_subplots(2, 2, horizontal_spacing=0.15, vertical_spacing=0.17)
    for index, chart in enumerate(panels(sample)):
        place, layout = {"row": index // 2 + 1, "col": index % 2 + 1}, chart.figure.layout
        figure.add_traces(chart.figure.data, place["row"], place["col"])
        figure.update_xaxes(layout.xaxis, **place).update_yaxes(layout.yaxis, **place)
        corner = {"x": 0, "y": 1, "xref": "x domain", "yref": "y domain", "yanchor": "bottom"}
        figure.add_annotation(text=f"<b>{chart.title}</b>", showarrow=False, **corner, **place)
    figure.update_layout(height=680, showlegend=False)
    return Chart(
        figure, f"Diagnostics of {sample.estimate.inputs.title}", key(sample) + sample.notes()
    ).titled(room=22)


def key(sample: Sample) -> list[str]:
    """What the marks in the panels mean."""
    marked = "largest residuals" if sample.influence is None else "most influential rows"
    trend = " Solid lines are local means." if len(sample) >= 3 * _ROWS_A_BIN else ""
    return [f"Diamonds are the {_MARKED} {marked}; rows count from 1.{trend}"]


def panels(sample: Sample) -> list[Chart]:
    fitted, scaled = sample.target - sample.residuals, sample.scaled_residuals
    kind = "scaled residual" if sample.influence is None else "studentized residual"
    along = f"fitted {sample.target_name}"

    residuals = _scatter(sample, fitted, sample.residuals, along, "residual", zero=True)
    _add_trend(residuals, fitted, sample.residuals)

    known = np.flatnonzero(~np.isnan(scaled))
    normal = np.full(len(sample), np.nan)
    normal[known[np.argsort(scaled[known])]] = special.ndtri(
        (np.arange(len(known)) + 0.5) / max(len(known), 1)
    )
    quantiles = _scatter(sample, normal, scaled, "normal quantile", kind)
    ends = [np.nanmin(normal, initial=0.0), np.nanmax(normal, initial=0.0)]
    quantiles.add_trace(style.guide(ends, ends))

    spread = _scatter(sample, fitted, np.sqrt(np.abs(scaled)), along, f"√|{kind}|")
    _add_trend(spread, fitted[known], np.sqrt(np.abs(scaled[known])))
    return [
        Chart(residuals, "Residuals", ["A bend means that the formula misses a curve."]),
        Chart(quantiles, "Normal Q-Q", ["Normal errors follow the dashed line."]),
        Chart(spread, "Scale-location", ["A slope means uneven variance."]),
        _leverage(sample, kind),
    ]


def _leverage(sample: Sample, kind: str) -> Chart:
    scaled = sample.scaled_residuals
    if sample.influence is None:
        figure = _scatter(sample, sample.positions + 1, scaled, "row", kind, zero=True)
        return Chart(figure, "Residuals in row order", ["A drift means that rows are related."])
    leverage, df = sample.influence[1], sample.model.df_resid
    figure = _scatter(sample, leverage, scaled, "leverage", kind, zero=True)
    right = 1.08 * leverage[~np.isnan(scaled)].max(initial=1e-9)
    top = 1.15 * np.nanmax(np.abs(scaled), initial=1.0)
    along = np.linspace(0, min(right, 1), 101)[1:]
    # Cook's distance uses σ from all the rows, so its contour is converted to studentized units.
    squares = INFLUENTIAL_ABOVE * sample.model.rank * (1 - along) / along
    along, squares = along[squares < df], squares[squares < df]
    limit = np.sqrt(squares * (df - 1) / (df - squares))
    figure.update_xaxes(range=[0, right]).update_yaxes(range=[-top, top])
    if not (limit < top).any():
        return Chart(figure, "Leverage", ["Rows far right and far from zero sway the fit."])
    line = {"color": style.VERMILION, "dash": "dot", "width": 1.5}
    figure.add_traces([style.guide(along, sign * limit, line=line) for sign in (1, -1)])
    note = f"Beyond the dotted line, Cook's distance is above {INFLUENTIAL_ABOVE}."
    return Chart(figure, "Leverage", [note])


def most_influential(sample: Sample) -> Integers:
    """A few rows, the strongest first."""
    sway = np.abs(sample.scaled_residuals) if sample.influence is None else sample.influence[2]
    order = np.argsort(-np.nan_to_num(sway[sample.shown]), kind="stable")
    return sample.shown[order[:_MARKED]]


def _scatter(sample: Sample, x: Array, y: Floats, *axes: str, zero: bool = False) -> go.Figure:
    figure, shown, marked = style.blank(*axes), sample.shown, most_influential(sample)
    common = {"hovertemplate": "row %{customdata}<br>%{x:.5~g}, %{y:.5~g}<extra></extra>"}
    figure.add_scatter(
        x=x[shown],
        y=y[shown],
        customdata=sample.row_numbers,
        mode="markers",
        marker=style.dots(sample.kept),
        **common,
    )
    figure.add_scatter(
        x=x[marked],
        y=y[marked],
        customdata=sample.positions[marked] + 1,
        mode="markers+text",
        texttemplate="%{customdata}",
        textposition=["middle left", "top center", "bottom center"],
        textfont={"size": 11, "color": style.VERMILION},
        marker={"color": style.VERMILION, "size": 8, "symbol": "diamond"},
        cliponaxis=False,
        **common,
    )
    if zero:
        figure.update_yaxes(zeroline=True, zerolinecolor=style.GREY, zerolinewidth=1)
    return figure.update_layout(showlegend=False)


def _add_trend(figure: go.Figure, x: Floats, y: Floats) -> None:
    """Means over runs of equally many rows, from all the rows and not only those shown."""
    bins = min(len(x) // _ROWS_A_BIN, _TREND_BINS)
    if bins < 3:
        return
    places = np.searchsorted(np.quantile(x, np.arange(1, bins) / bins), x)
    counts = np.bincount(places)
    mean_x, mean_y = (np.bincount(places, v)[counts > 0] / counts[counts > 0] for v in (x, y))
    figure.add_trace(style.guide(mean_x, mean_y, line={"color": style.BLUE, "width": 2}))


def influence_findings(sample: Sample) -> list[str]:
    if len(sample) != sample.model.n:
        return [
            f"The plots are of {len(sample):,} rows, but the model was fitted on "
            f"{sample.model.n:,}, so influence is not measured."
        ]
    if sample.influence is None:
        return []
    _, leverage, cooks = sample.influence
    strongest = [
        f"row {sample.positions[row] + 1:,} ({cooks[row]:.2g})"
        for row in most_influential(sample)
        if cooks[row] > INFLUENTIAL_ABOVE
    ]
    notes = []
    if count := int(np.count_nonzero(cooks > INFLUENTIAL_ABOVE)):
        notes.append(
            f"{count:,} influential row{'s sway' if count > 1 else ' sways'} the fit, with a "
            f"Cook's distance above {INFLUENTIAL_ABOVE}: {', '.join(strongest)}"
            f"{' and others' * (count > len(strongest))}. Check for errors in the data."
        )
    elif cooks[row := most_influential(sample)[0]] >= 0:
        notes.append(
            f"No row is influential alone: the largest Cook's distance is {cooks[row]:.2g}, at row "
            f"{sample.positions[row] + 1:,}, and concern starts near {INFLUENTIAL_ABOVE}."
        )
    if (alone := sample.positions[leverage == 1] + 1).size:
        notes.append(
            f"{len(alone):,} row{'s each decide' if len(alone) > 1 else ' decides'} a coefficient "
            f"alone (leverage 1), so the fit passes through exactly. The first is row {alone[0]:,}."
        )
    return notes
