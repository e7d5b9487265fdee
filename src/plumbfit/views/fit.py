"""The data with its fit: a line, a surface, or one variable's partial effect."""

import contextlib
from collections.abc import Mapping

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from plumbfit.checks import check_number
from plumbfit.design.array_rows import MatrixLike
from plumbfit.design.roles import Role
from plumbfit.errors import InputError
from plumbfit.inference.conclusions.combinations import Statistics
from plumbfit.inference.margins.cases import UndefinedTermError
from plumbfit.model import Model
from plumbfit.sources.names import listing, suggestion
from plumbfit.sources.options import Data
from plumbfit.views import style
from plumbfit.views.effects import Effect, add_curve, fitted_names, means_at
from plumbfit.views.guess import beside_fit, guessed
from plumbfit.views.sample import Sample
from plumbfit.views.style import BLUE, Chart
from plumbfit.views.variables import Variables

_SURFACE_POINTS = 25


def fit(
    model: Model,
    data: Data | MatrixLike,
    y: ArrayLike | None = None,
    weights: Role | None = None,
    *,
    term: str | None = None,
    level: float = 0.95,
    coef: Mapping[str, float] | ArrayLike | None = None,
) -> go.Figure:
    """The rows with the fitted line and its bands or, for two numbers, the fitted surface.

    For a larger model it is the partial effect of `term`, by default of the first column that has
    one: the mean prediction as that column varies, with each row's residual added to it.

    Args:
        model: A fit.
        data: What it was fitted on: a table or, for a model on arrays, X.
        y: For a model on arrays, the target.
        weights: The fit's weights, if they are not among the data's columns.
        term: The column to draw against, or a term that is made from it alone.
        level: The share that the bands should hold.
        coef: A guess to draw with its residuals, beside the fit. It has a value for each term, or
            values by name for some, and the rest stay as they were fitted.
    """
    check_number("level", level, high=1, above=True)
    sample = Sample.of(model, data, y, weights)
    chart = _chart(Variables.of(sample), term, level)
    if coef is not None:
        guess = guessed(sample, coef)
        chart = beside_fit(_chart(Variables.of(guess), term, level), chart, guess, sample)
    chart.notes += sample.notes()
    return chart.titled()


def _chart(variables: Variables, term: str | None, level: float) -> Chart:
    names = fitted_names(variables)
    if term is not None:
        return Effect.of(variables, _name_of(variables, term)).chart(level)
    if _has_surface(variables, names):
        with contextlib.suppress(InputError):  # the formula is undefined between the rows
            return _surface(variables, names)
    if not names:
        return _by_row(variables.sample)
    for name in names[:-1]:
        with contextlib.suppress(UndefinedTermError):
            return Effect.of(variables, name).chart(level)
    return Effect.of(variables, names[-1]).chart(level)


def _has_surface(variables: Variables, names: list[str]) -> bool:
    """A coarse mesh would skip the cycles of a season, and fill the gaps between levels."""
    if len(names) != 2 or variables.sample.estimate.effects:
        return False
    return not any(
        variables.levels(n) or variables.has_gaps(n) or variables.seasons(n) for n in names
    )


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


def _by_row(sample: Sample) -> Chart:
    """With no column to draw against, the rows in their order."""
    x, y = sample.row_numbers, sample.target[sample.shown]
    figure = style.blank("row", sample.target_name)
    style.add_rows(figure, sample.kept, x=x, y=y, name="rows")
    add_curve(figure, x[[0, -1]], (y - sample.residuals[sample.shown])[[0, -1]], {})
    return Chart(figure, f"{sample.target_name} by row")


def _surface(variables: Variables, names: list[str]) -> Chart:
    sample = variables.sample
    values = [variables.values(name) for name in names]
    sides = [np.linspace(seen[0], seen[-1], _SURFACE_POINTS) for seen in map(variables.seen, names)]
    settings = {name: grid.ravel() for name, grid in zip(names, np.meshgrid(*sides), strict=True)}
    heights = Statistics.of(means_at(variables, settings)).values
    marker = style.dots(sample.kept) | {"size": 2 if len(sample) > 50 else 4, "opacity": 0.8}
    if sample.kept.any():  # a scene takes its symbols only by name
        marker["symbol"] = np.where(sample.kept, "x", "circle")
    figure = style.blank(*names, sample.target_name)
    figure.add_scatter3d(
        x=variables.on_axis(names[0], values[0]),
        y=variables.on_axis(names[1], values[1]),
        z=sample.target[sample.shown],
        customdata=sample.row_numbers,
        mode="markers",
        marker=marker,
        name="rows",
        showlegend=False,
        hovertemplate="row %{customdata}<br>%{z:.6~g}<extra></extra>",
    )
    figure.add_surface(
        x=variables.on_axis(names[0], sides[0]),
        y=variables.on_axis(names[1], sides[1]),
        z=heights.reshape(_SURFACE_POINTS, -1),
        colorscale=[BLUE, BLUE],
        opacity=0.45,
        showscale=False,
        name="fit",
    )
    return Chart(figure, f"{sample.target_name} against {names[0]} and {names[1]}")
