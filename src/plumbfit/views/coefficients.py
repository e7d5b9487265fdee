"""The coefficients: with their intervals, and along a penalty's path."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from plumbfit.arrays import Floats
from plumbfit.checks import check_number
from plumbfit.errors import InputError
from plumbfit.fitting.cross_validation import PenaltyPath
from plumbfit.model import Model, estimate_of
from plumbfit.views import style
from plumbfit.views.sample import require_model
from plumbfit.views.style import BLUE, Chart, label
from plumbfit.views.terms import positions_of, spreads_of
from plumbfit.views.wording import number

MOST_TERMS = 40
BARS = {"thickness": 2, "width": 0}


def coefficients(
    model: Model, *, terms: Sequence[str] | None = None, level: float = 0.95, scaled: bool = False
) -> go.Figure:
    """Each coefficient with its interval.

    Args:
        model: A fit.
        terms: Those to draw. By default all but the intercept, or the 40 strongest.
        level: The share of such coefficients that the intervals should hold.
        scaled: Whether to multiply each by its column's standard deviation, so that sizes compare.
    """
    return coefficient_chart(model, terms, level, scaled).titled()


def coefficient_chart(
    model: Model, terms: Sequence[str] | None = None, level: float = 0.95, scaled: bool = False
) -> Chart:
    require_model(model)
    check_number("level", level, high=1, above=True)
    estimate, names, notes = estimate_of(model), model.terms, []
    if scaled and estimate.objective is None:
        raise InputError("The model has no moments to scale by. Leave out scaled.")
    spreads = spreads_of(estimate.objective) if estimate.objective else np.ones(len(names))
    chosen = list(range(estimate.inputs.intercept and len(names) > 1, len(names)))
    if terms is not None:
        chosen = positions_of(terms, names)
    elif len(chosen) > MOST_TERMS:
        sizes = np.nan_to_num(np.abs(model.coef * spreads))
        notes.append(f"Showing the {MOST_TERMS} strongest of {len(chosen):,} terms.")
        chosen = sorted(sorted(chosen, key=lambda j: -sizes[j])[:MOST_TERMS])
    units = spreads[chosen] if scaled else 1.0
    values = model.coef[chosen] * units

    figure = style.blank("coefficient × column SD" if scaled else "coefficient")
    reach, bar_notes = reach_of(model, chosen, level)
    figure.add_scatter(
        x=values,
        y=np.arange(len(chosen)),
        error_x=None if reach is None else BARS | {"array": reach * units},
        text=[label(names[j]) for j in chosen],
        mode="markers",
        marker={"color": BLUE, "size": 8},
        hovertemplate="%{text}<br>%{x:.6~g}<extra></extra>",
    )
    notes = bar_notes + notes
    if scaled:
        notes.append("Each is scaled by its column's standard deviation, so that sizes compare.")
    # Beside a large coefficient a small one looks like zero, so each is written out as well.
    written = []
    for row, value in enumerate(values):
        text = "dependent" if np.isnan(value) else number(value, 4)
        place = {"x": np.nan_to_num(value), "y": row, "yshift": 12, "showarrow": False}
        place |= {"bgcolor": "white", "borderpad": 0}
        written.append({"text": text, "font": {"color": style.GREY, "size": 11}, **place})
    figure.update_xaxes(zeroline=True, zerolinecolor=style.GREY, autorangeoptions_include=0)
    style.name_rows(figure, [names[j] for j in chosen], pitch=32)
    figure.update_layout(annotations=written, showlegend=False)
    return Chart(figure, f"Coefficients for {model.target}", notes)


def reach_of(model: Model, chosen: list[int], level: float) -> tuple[Floats | None, list[str]]:
    """Half the width of these terms' intervals, if the fit has any, and what to say of them."""
    estimate = estimate_of(model)
    if estimate.errors_withheld or not model.df_resid:
        return None, ["This fit has no standard errors, so there are no intervals."]
    reach = (model.conf_int(level)[:, 1] - model.coef)[chosen]
    notes = [f"Bars are {100 * level:g}% intervals ({estimate.covariance.label})."]
    if (np.isnan(reach) & ~np.isnan(model.coef[chosen])).any():
        notes.append("A point without a bar has no standard error; the summary says why.")
    return reach, notes


def penalty_path(path: PenaltyPath) -> go.Figure:
    """The coefficients and the held-out error at each strength that was tried.

    Args:
        path: What `cross_validate` returned.
    """
    return path_chart(path).titled()


def path_chart(path: PenaltyPath) -> Chart:
    if not isinstance(path, PenaltyPath):
        raise InputError(
            f"This needs what plumbfit.cross_validate returns, not a {type(path).__name__}."
        )
    x, intercept = path.strengths, estimate_of(path.model).inputs.intercept
    scaled = path.coef * spreads_of(path.model.objective)
    by_size = intercept + np.argsort(-np.abs(scaled[:, intercept:]).max(axis=0), kind="stable")
    figure = style.blank().set_subplots(2, 1, shared_xaxes=True, vertical_spacing=0.05)
    for rank, j in enumerate(by_size[:MOST_TERMS].tolist()):
        named = rank < len(style.COLOURS)
        line: dict[str, object] = {"color": style.tinted(style.GREY, 0.45), "width": 1}
        if named:
            line = {"color": style.COLOURS[rank], "dash": ("solid", "dash")[rank % 2]}
        figure.add_scatter(
            x=x,
            y=scaled[:, j],
            mode="lines",
            line=line,
            name=style.wrapped(path.terms[j], 32),
            showlegend=named,
            hovertemplate=f"{label(path.terms[j])}<br>%{{y:.5~g}}<extra></extra>",
        )
    low, high, shade = path.mse - path.se, path.mse + path.se, style.tinted(style.GREY, 0.25)
    figure.add_trace(style.band(x, low, high, shade, showlegend=False), 2, 1)
    held_out = {"line_color": style.INK, "name": "held-out MSE", "showlegend": False}
    figure.add_scatter(x=x, y=path.mse, mode="lines", row=2, col=1, **held_out)
    # A logarithmic axis has no place for a strength of zero.
    if x.min() > 0:
        figure.update_xaxes(type="log", dtick=1 if 1e2 < x.max() / x.min() < 1e10 else None)
    figure.add_vline(path.best, line={"color": style.INK, "width": 1, "dash": "dot"})
    figure.update_xaxes(title_text=f"strength of the {path.penalty} penalty", row=2)
    figure.update_yaxes(title_text="coefficient × column SD", row=1)
    figure.update_yaxes(title_text="held-out MSE", row=2)
    legend = [trace.name for trace in figure.data if trace.showlegend]
    figure.update_layout(height=620 + 18 * sum(2 * name.count("<br>") + 1 for name in legend))
    notes = [
        f"The dotted line is the chosen {path.penalty} over {len(path.fold_mse)} folds, "
        f"{path.best:.4g}. The band is one standard error."
    ]
    if len(by_size) > MOST_TERMS:
        notes.append(f"Showing the {MOST_TERMS} strongest of {len(by_size):,} terms.")
    return Chart(figure, f"Penalty path for {path.model.target}", notes)
