"""The data with its fit: a line, a surface, or one variable's partial effect."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from plumbfit.arrays import Array, Floats
from plumbfit.checks import check_number
from plumbfit.core.matrices import block_of
from plumbfit.errors import InputError
from plumbfit.inference.combinations import Combinations, Statistics, relations_of
from plumbfit.inference.prediction import Interval
from plumbfit.model import Model
from plumbfit.sources.names import listing, suggestion
from plumbfit.views import style
from plumbfit.views.guess import beside_fit, guessed
from plumbfit.views.sample import Sample
from plumbfit.views.style import BLUE, Chart, label
from plumbfit.views.variables import Variables

_CURVE_POINTS, _SURFACE_POINTS, _MOST_LEVELS = 100, 25, 40
_ROW_HOVER = "row %{customdata}<br>%{y:.6~g}<extra></extra>"


def fit(
    model: Model,
    data: Any,
    y: Any = None,
    weights: Any = None,
    *,
    term: str | None = None,
    level: float = 0.95,
    coef: Mapping[str, float] | ArrayLike | None = None,
) -> go.Figure:
    """The rows with the fitted line and its bands or, for two numbers, the fitted surface.

    For a larger model it is the partial effect of `term`, by default of the first column: the
    mean prediction as that column varies, with each row's residual added to it.

    `coef` draws a guess with its residuals, beside the fit. It has a value for each term, or
    values by name for some, and the rest stay as they were fitted.
    """
    check_number("level", level, high=1, above=True)
    sample = Sample.of(model, data, y, weights)
    chart = _chart(Variables.of(sample), term, level)
    if coef is not None:
        sample = guessed(sample, coef)
        chart = beside_fit(_chart(Variables.of(sample), term, level), chart, sample, model)
    chart.notes += sample.notes()
    return chart.titled()


def _chart(variables: Variables, term: str | None, level: float) -> Chart:
    names = fitted_names(variables)
    has_surface = len(names) == 2 and not variables.sample.estimate.effects
    if term is None and has_surface and not any(map(variables.levels, names)):
        return _surface(variables, names)
    if term is None and not names:
        return _level(variables)
    return effect(variables, names[0] if term is None else _name_of(variables, term), level)


def fitted_names(variables: Variables) -> list[str]:
    """The variables that have an effect of their own."""
    estimate = variables.sample.estimate
    aliased = set(estimate.sums.aliased)
    if estimate.objective and not estimate.penalty:
        aliased = set(estimate.projection.factorisation.dependent)
    return [name for name, features in variables.terms.items() if not aliased.issuperset(features)]


def _name_of(variables: Variables, term: str) -> str:
    """The variable that `term` is, or is made from."""
    inputs = variables.sample.estimate.inputs
    spellings = list(zip(inputs.terms, inputs.owners, strict=True))[inputs.intercept :]
    features = {j for j, pair in enumerate(spellings, 1) if term in pair}
    known, fitted = list(variables.terms), fitted_names(variables)
    found = [term] if term in known else [n for n in known if features & set(variables.terms[n])]
    if len(found) != 1:
        raise InputError(
            f"term must stand for one column of the model, and {term!r} does not."
            f"{suggestion(str(term), known)} Choose from {listing(fitted) or 'none'}."
        )
    if found[0] not in fitted:
        raise InputError(
            f"{found[0]} depends on earlier columns, so it has no effect of its own. "
            f"Choose from {listing(fitted) or 'none'}."
        )
    return found[0]


def _means(variables: Variables, settings: dict[str, Floats]) -> Combinations:
    """A variable with no effect of its own follows those that determine it."""
    estimate, rows = variables.sample.estimate, variables.averages(settings)
    own = {feature for name in fitted_names(variables) for feature in variables.terms[name]}
    if held := relations_of(estimate):
        if estimate.effects:  # whose part in each relation is what the rows as they are leave
            as_they_are = Combinations(estimate, variables.averages({}), averages=True)
            rows[:, held.columns] -= as_they_are.gaps(held)
        follows = [feature not in own for feature in held.columns.tolist()]
        rows[:, held.columns] -= Combinations(estimate, rows, averages=True).gaps(held) * follows
    return Combinations(estimate, rows, averages=True)


def _bands(means: Combinations, level: float, with_noise: bool) -> dict[str, Floats]:
    estimate, bands = means.estimate, {}
    if estimate.errors_withheld or not estimate.df_resid:
        return {}
    if with_noise:
        block = block_of((means.rows + estimate.line.shift)[:, 1:], None)
        bands["prediction"] = Interval.of(estimate, "prediction", level)(block)[1:3]
    columns = Statistics.of(means).columns(level)
    bands["confidence"] = np.array([columns["lower"], columns["upper"]])
    return {f"{100 * level:g}% {kind}": v for kind, v in bands.items() if not np.isnan(v).all()}


def _on_axis(variables: Variables, name: str, values: Floats) -> Array:
    is_date = variables.is_date(name)
    return np.round(values * 86_400_000).astype("datetime64[ms]") if is_date else values


def _grid(variables: Variables, name: str) -> tuple[Floats, Combinations]:
    """Values of a variable, and the mean prediction at each."""
    seen = np.unique(variables.values(name))
    if variables.levels(name):
        return seen, _means(variables, {name: seen})
    grid = np.unique(np.quantile(seen, np.linspace(0, 1, _CURVE_POINTS), method="nearest"))
    filled = np.union1d(grid, np.linspace(seen[0], seen[-1], _CURVE_POINTS))
    try:
        return filled, _means(variables, {name: filled})
    except InputError:  # the formula is undefined in a gap between the rows
        return grid, _means(variables, {name: grid})


def effect(variables: Variables, name: str, level: float = 0.95) -> Chart:
    sample = variables.sample
    estimate, levels = sample.estimate, variables.levels(name)
    whole = len(fitted_names(variables)) == 1 and not estimate.effects
    values, (grid, means) = variables.values(name), _grid(variables, name)
    curve = Statistics.of(means).values
    heights = np.interp(values, grid, curve) + sample.residuals[sample.shown]
    heights = sample.target[sample.shown] if whole else heights
    with_noise = whole and not (levels or estimate.inputs.weighted or estimate.instruments)
    bands = {} if estimate.effects else _bands(means, level, with_noise)

    figure = style.blank(name, sample.target_name + ("" if whole else ", adjusted"))
    if levels:
        values = values + np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
    figure.add_scatter(
        x=_on_axis(variables, name, values),
        y=heights,
        customdata=sample.row_numbers,
        mode="markers",
        marker=style.dots(sample.kept),
        name="rows" if whole else "fit + residual",
        hovertemplate=_ROW_HOVER,
    )
    if levels:
        _add_levels(figure, levels, curve, bands)
    else:
        _add_curve(figure, _on_axis(variables, name, grid), curve, bands)
    if whole:
        return Chart(figure, f"{sample.target_name} against {name}")
    note = "The mean prediction over the other columns, with each row's residual added."
    if means.estimable.all():
        return Chart(figure, f"Partial effect of {name}", [note])
    extent = "partly undetermined" if means.estimable.any() else "undetermined"
    if not means.estimable.any():
        figure.add_annotation(
            text=extent, x=0.5, y=0.5, xref="paper", yref="paper", showarrow=False
        )
        figure.update_yaxes(showticklabels=False)
    gap = (
        f"The effect of {name} is {extent}: where nothing is drawn, the rows never vary it apart "
        "from the other columns."
    )
    return Chart(figure, f"Partial effect of {name}: {extent}", [note, gap])


def _add_curve(figure: go.Figure, x: Array, curve: Floats, bands: dict[str, Floats]) -> None:
    for name, (lower, upper) in bands.items():
        colour = style.tinted(BLUE, 0.3 if name.endswith("confidence") else 0.1)
        figure.add_trace(style.band(x, lower, upper, colour, name=name))
    figure.add_scatter(x=x, y=curve, mode="lines", line={"color": BLUE, "width": 2.5}, name="fit")


def _add_levels(
    figure: go.Figure, levels: list[Any], means: Floats, bands: dict[str, Floats]
) -> None:
    figure.add_scatter(
        x=np.arange(len(levels)),
        y=means,
        text=[label(level) for level in levels],
        mode="markers",
        marker={
            "color": BLUE,
            "size": 12,
            "symbol": "diamond",
            "line": {"color": "white", "width": 1.5},
        },
        name=", ".join(["fit", *bands]),
        hovertemplate="%{text}<br>%{y:.6~g}<extra></extra>",
    )
    for _, upper in bands.values():
        figure.data[-1].error_y = {"array": upper - means, "thickness": 2, "width": 12}
    ticks = style.named_ticks(levels) if len(levels) <= _MOST_LEVELS else {"tickvals": []}
    figure.update_xaxes(showgrid=False, range=[-0.6, len(levels) - 0.4], **ticks)


def _level(variables: Variables) -> Chart:
    """With no column to draw against, the rows in their order."""
    sample = variables.sample
    x, y = sample.row_numbers, sample.target[sample.shown]
    figure = style.blank("row", sample.target_name)
    figure.add_scatter(x=x, y=y, mode="markers", marker=style.dots(sample.kept), name="rows")
    _add_curve(figure, x[[0, -1]], (y - sample.residuals[sample.shown])[[0, -1]], {})
    return Chart(figure, f"{sample.target_name} by row")


def _surface(variables: Variables, names: list[str]) -> Chart:
    sample = variables.sample
    values = [variables.values(name) for name in names]
    sides = [np.linspace(column.min(), column.max(), _SURFACE_POINTS) for column in values]
    settings = {name: grid.ravel() for name, grid in zip(names, np.meshgrid(*sides), strict=True)}
    try:
        heights = Statistics.of(_means(variables, settings)).values
    except InputError as error:
        raise InputError(
            "The formula is undefined between the rows, so it has no surface. "
            f"Draw one column, with term={names[0]!r}."
        ) from error
    figure = style.blank(*names, sample.target_name)
    figure.add_scatter3d(
        x=_on_axis(variables, names[0], values[0]),
        y=_on_axis(variables, names[1], values[1]),
        z=sample.target[sample.shown],
        customdata=sample.row_numbers,
        mode="markers",
        marker=style.dots(sample.kept) | {"size": 2 if len(sample) > 50 else 4, "opacity": 0.8},
        name="rows",
        showlegend=False,
        hovertemplate=_ROW_HOVER.replace("%{y", "%{z"),
    )
    figure.add_surface(
        x=_on_axis(variables, names[0], sides[0]),
        y=_on_axis(variables, names[1], sides[1]),
        z=heights.reshape(_SURFACE_POINTS, -1),
        colorscale=[BLUE, BLUE],
        opacity=0.45,
        showscale=False,
        name="fit",
    )
    return Chart(figure, f"{sample.target_name} against {names[0]} and {names[1]}")
