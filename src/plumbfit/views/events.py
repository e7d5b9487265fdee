"""An event study: one category's coefficients against its levels, with the baseline at zero."""

import numpy as np
import plotly.graph_objects as go

from plumbfit.checks import check_number
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.errors import InputError
from plumbfit.model import Model, estimate_of
from plumbfit.sources.names import listing
from plumbfit.views import style
from plumbfit.views.sample import require_model
from plumbfit.views.style import BLUE, GREY, Chart, label

_MOST_TICKS = 25


def event_study(model: Model, *, term: str | None = None, level: float = 0.95) -> go.Figure:
    """The effect in each period, with its interval, beside the baseline period.

    Args:
        model: A fit with a term such as treated:C(period, contr.treatment(-1)).
        term: That term, as the formula has it, if several could be meant.
        level: The share of such effects that the intervals should hold.
    """
    require_model(model)
    check_number("level", level, high=1, above=True)
    estimate, inputs = estimate_of(model), estimate_of(model).inputs
    if not isinstance(inputs, FormulaInputs):
        raise InputError("An event study needs a model with a formula.")
    term = _chosen(inputs, term)
    (category,) = inputs.factors[term] & inputs.categories
    periods, baseline = inputs.levels[category], inputs.design.baselines(inputs.levels)[category]
    columns = {c.key.levels[0][1]: c.name for c in inputs.columns if c.term == term}
    places = {period: model.terms.index(name) for period, name in columns.items()}
    known = [
        period for period in periods if period in places and np.isfinite(model.coef[places[period]])
    ]
    if baseline in known:
        raise InputError(
            f"{term} has a coefficient for every period, so there is no baseline. Write the period "
            "as C(period, contr.treatment(-1)), and add the effects of the units or the treated."
        )
    chosen = [places[period] for period in known]
    is_number = all(type(period) in (int, float) for period in periods)
    x = {period: period if is_number else k for k, period in enumerate(periods)}

    across = inputs.design.categories[category]
    figure = style.blank(
        across.use.column if across.use else category, "difference from the baseline"
    )
    figure.add_scatter(
        x=[x[period] for period in known],
        y=model.coef[chosen],
        text=list(map(label, known)),
        name="estimate",
        mode="markers",
        marker={"color": BLUE, "size": 9},
        hovertemplate="%{text}<br>%{y:.6~g}<extra></extra>",
    )
    notes = ["This fit has no standard errors, so there are no intervals."]
    if not estimate.errors_withheld and model.df_resid:
        reach = (model.conf_int(level)[:, 1] - model.coef)[chosen]
        figure.data[0].error_y = {"array": reach, "thickness": 2, "width": 0}
        notes = [f"Bars are {100 * level:g}% intervals ({estimate.covariance.label})."]
        if np.isnan(reach).any():
            notes.append("A point without a bar has no standard error; the summary says why.")
    if absent := [period for period in periods if period not in known and period != baseline]:
        notes.append(f"There is no estimate for {listing(absent)}, which the fit also holds at 0.")
    figure.add_scatter(
        x=[x[baseline]],
        y=[0.0],
        name=f"baseline, {label(baseline)}",
        mode="markers",
        marker={"color": "white", "size": 9, "line": {"color": BLUE, "width": 2}},
        hoverinfo="name",
    )
    figure.add_vline(x[baseline], line={"color": GREY, "width": 1, "dash": "dot"}, layer="below")
    figure.update_yaxes(zeroline=True, zerolinecolor=GREY, zerolinewidth=1)
    ticks = {"tickvals": periods} if is_number else style.named_ticks(periods)
    step = -(-len(periods) // _MOST_TICKS)
    first = periods.index(baseline) % step
    figure.update_xaxes(showgrid=False, **{name: v[first::step] for name, v in ticks.items()})
    return Chart(figure, f"Event study for {model.target}", [f"{term}.", *notes]).titled()


def _chosen(inputs: FormulaInputs, term: str | None) -> str:
    """By default, the one with a named baseline; of several, the one that is an interaction."""
    design, found = inputs.design, {}
    for name, factors in inputs.factors.items():
        columns = [column.key for column in inputs.columns if column.term == name]
        categories = factors & inputs.categories
        is_single = len({key.numbers for key in columns}) == 1 and all(k.levels for k in columns)
        if len(categories) == 1 and is_single:
            found[name] = design.categories[min(categories)].baseline is not None, len(factors) > 1
    best = [name for name, rank in found.items() if rank == max(found.values())]
    if term is None and len(best) == 1:
        return best[0]
    if term in found:
        return term
    if not found:
        raise InputError(
            "An event study needs a term with one coefficient for each period, such as "
            "treated:C(period, contr.treatment(-1))."
        )
    raise InputError(f"Say which term to draw, with term=: {listing(found)}.")
