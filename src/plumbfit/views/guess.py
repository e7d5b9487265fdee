"""Coefficients of the user's own choosing, drawn with their residuals."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.errors import InputError
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.estimate import Run
from plumbfit.model import Model
from plumbfit.views.sample import Sample
from plumbfit.views.style import INK, VERMILION, Chart, tinted
from plumbfit.views.terms import values_by_position


def guessed(sample: Sample, coef: Mapping[str, float] | ArrayLike) -> Sample:
    """The same rows, under a model with these coefficients."""
    estimate, terms = sample.estimate, sample.model.terms
    if estimate.effects:
        raise InputError("A guess has no values for absorbed effects. Write each as + C(column).")
    fitted = estimate.need_projection("A guess")
    values = estimate.terms_of(estimate.line.coef).copy()
    given = values_by_position("coef", coef, terms)
    values[list(given)] = list(given.values())
    line, no_bands = fitted.objective.line(values), Covariance("none", withheld="it is a guess")
    guess = replace(estimate, line=line, run=Run("A guess", False), covariance=no_bands)
    residuals = np.asarray(sample.rows.map(lambda block: line.residuals(block)[None]))[0]
    return replace(
        sample, model=Model(guess), residuals=residuals[sample.positions], influence=None
    )


def beside_fit(guess: Chart, best: Chart, sample: Sample, fit: Sample) -> Chart:
    """From a chart of the guess and one of the fit. Each has the rows first and its line last."""
    figure, fitted = guess.figure, best.figure.data[-1]
    rows, line, solid = figure.data[0], figure.data[-1], fitted.type == "surface"
    axes = "xyz" if solid else "yx" if line.orientation == "h" else "xy"
    others, height = axes[:-1], axes[-1]
    gap = np.full(len(sample.shown), np.nan)
    ends = {axis: np.repeat(rows[axis], 3) for axis in others}
    feet = rows[height] - sample.residuals[sample.shown]
    ends[height] = np.column_stack([rows[height], feet, gap]).ravel()
    look = {"color": tinted(VERMILION, 0.7 if len(gap) <= 50 else 0.3), "width": 3 if solid else 1}
    figure.add_trace(type(rows)(ends, mode="lines", line=look, name="residuals", hoverinfo="skip"))
    if solid:
        line.update(colorscale=[VERMILION, VERMILION], showlegend=True)
        fitted.update(opacity=0.2, showlegend=True)
    else:
        line.update(line_color=VERMILION, marker_color=VERMILION, zorder=1)
        fitted.update(line={"color": INK, "width": 2, "dash": "dash"}, error_x=None, error_y=None)
    line.name, figure.layout.showlegend = "guess", True
    figure.add_trace(fitted.update(name="fit"))
    mse, least = (np.average(s.residuals**2, weights=s.weights) for s in (sample, fit))
    guess.notes.append(f"The guess has an MSE of {mse:.6g}, and the fit {least:.6g}.")
    return guess
