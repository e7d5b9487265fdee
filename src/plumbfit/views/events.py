"""An event study: one category's coefficients against its levels, with the baseline at zero."""

import numpy as np
import plotly.graph_objects as go

from plumbfit.checks import check_number
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.errors import InputError
from plumbfit.model import Model, estimate_of
from plumbfit.sources.columns.kinds import Level
from plumbfit.sources.names import listing
from plumbfit.views import style
from plumbfit.views.coefficients import BARS, reach_of
from plumbfit.views.sample import require_model
from plumbfit.views.style import BLUE, GREY, Chart, label

_MOST_TICKS = 25
_NO_TERM = (
    "An event study needs a term with one coefficient for each period, such as "
    "treated:C(period, contr.treatment(-1))."
)


def event_study(model: Model, *, term: str | None = None, level: float = 0.95) -> go.Figure:
    """The effect in each period, with its interval, beside the baseline period.

    Args:
        model: A fit with a term such as treated:C(period, contr.treatment(-1)).
        term: That term, as the formula has it, if several could be meant.
        level: The share of such effects that the intervals should hold.
    """
    require_model(model)
    check_number("level", level, high=1, above=True)
    inputs = estimate_of(model).inputs
    if not isinstance(inputs, FormulaInputs):
        raise InputError("An event study needs a model with a formula.")
    term, category, columns = _chosen(inputs, term)
    periods, baseline = inputs.levels[category], inputs.design.baselines(inputs.levels)[category]
    places = {period: model.terms.index(name) for period, name in columns.items()}
    known = [
        period for period in periods if period in places and np.isfinite(model.coef[places[period]])
    ]
    if not known:
        raise InputError(f"The other terms determine {term}, so it has no effects to draw.")
    if baseline in known:
        raise InputError(
            f"{term} has a coefficient for every period, so there is no baseline. Write the period "
            "as C(period, contr.treatment(-1)), and add the effects of the units or the treated."
        )
    chosen = [places[period] for period in known]
    absent = [period for period in periods if period not in known and period != baseline]
    if is_number := all(type(period) in (int, float) for period in (baseline, *known)):
        periods = [period for period in periods if period not in absent]
    x = {period: period if is_number else k for k, period in enumerate(periods)}

    across = inputs.design.categories[category]
    figure = style.blank(
        across.use.column if across.use else category, "difference from the baseline"
    )
    reach, notes = reach_of(model, chosen, level)
    figure.add_scatter(
        x=[x[period] for period in known],
        y=model.coef[chosen],
        error_y=None if reach is None else BARS | {"array": reach},
        text=list(map(label, known)),
        name="estimate",
        mode="markers",
        marker={"color": BLUE, "size": 9},
        hovertemplate="%{text}<br>%{y:.6~g}<extra></extra>",
    )
    if absent:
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


def _chosen(inputs: FormulaInputs, term: str | None) -> tuple[str, str, dict[Level, str]]:
    """A term, its category of periods, and each period's column.

    By default, the one with a named baseline; of several, the one that is an interaction.
    """
    found, ranks = {}, dict[str, tuple[bool, bool]]()
    for name, factors in inputs.factors.items():
        for category in sorted(factors & inputs.categories):
            if columns := _by_period(inputs, name, category):
                is_named = inputs.design.categories[category].baseline is not None
                rank = is_named, len(factors) > 1
                if name not in found or rank > ranks[name]:
                    found[name], ranks[name] = (name, category, columns), rank
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if term is None and len(best) == 1:
        return found[best[0]]
    if term in found:
        return found[term]
    raise InputError(
        f"Say which term to draw, with term=: {listing(found)}." if found else _NO_TERM
    )


def _by_period(inputs: FormulaInputs, term: str, category: str) -> dict[Level, str]:
    """Empty unless all the term's columns have one multiplier: a number, or one arm of two."""
    count = len(inputs.factors[term] & inputs.categories)
    columns = [c for c in inputs.columns if c.term == term and len(c.key.levels) == count]
    multipliers = {
        (c.key.numbers, *(pair for pair in c.key.levels if pair[0] != category)) for c in columns
    }
    return {dict(c.key.levels)[category]: c.name for c in columns} if len(multipliers) == 1 else {}
