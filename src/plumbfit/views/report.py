"""A fit on one page."""

import os
from typing import Any

import numpy as np

from plumbfit.core.expressions import linear_text
from plumbfit.inference.estimate import Estimate
from plumbfit.model import Model
from plumbfit.text import summary
from plumbfit.views import diagnostics
from plumbfit.views.coefficients import coefficient_chart
from plumbfit.views.fit import effect, fitted_names
from plumbfit.views.page import Page, plain, render
from plumbfit.views.sample import Sample
from plumbfit.views.variables import Variables

_MOST_EFFECTS, _MOST_IN_EQUATION = 6, 24


def report(
    model: Model,
    data: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    y: Any = None,
    weights: Any = None,
) -> Page:
    """The equation, findings, coefficients and plots of a model, written to `path` if given.

    `data` is what the model was fitted on. Only the columns that the model uses are read.
    """
    sample = Sample.of(model, data, y, weights)
    estimate, variables = sample.estimate, Variables.of(sample)
    names = fitted_names(variables)
    effects = [effect(variables, name) for name in names[:_MOST_EFFECTS]]
    effect_notes = [*dict.fromkeys(note for e in effects for note in e.notes), *sample.notes()]
    if len(names) > _MOST_EFFECTS:
        effect_notes.append(f"These are the first {_MOST_EFFECTS} of {len(names):,} columns.")
    sizes = []
    if len(model.terms) > 1 + estimate.inputs.intercept:
        sizes.append(coefficient_chart(model, scaled=estimate.objective is not None))
    panels = diagnostics.panels(sample)
    page = render(
        "report",
        estimate.inputs.title,
        [plain(chart.figure) for chart in (*sizes, *effects, *panels)],
        equation=_equation(estimate),
        fit_lines=summary.fit_lines(estimate),
        findings=summary.findings(estimate) + diagnostics.influence_findings(sample),
        table=summary.coefficient_rows(estimate),
        sizes=sizes,
        effects=effects,
        effect_notes=effect_notes,
        panels=panels,
        panel_notes=diagnostics.key(sample) + sample.notes(),
    )
    if path is not None:
        page.save(path)
    return page


def _equation(estimate: Estimate) -> list[str]:
    """In pieces, between which a line may break."""
    intercept = estimate.inputs.intercept
    names = [""] * intercept + estimate.inputs.terms[intercept:]
    parts = [(v, n) for v, n in zip(np.nan_to_num(estimate.coef).tolist(), names, strict=True) if v]
    pieces = [
        f"{'−' if value < 0 else '+'} {linear_text([(abs(value), name)], 1, 5)}"
        for value, name in parts[:_MOST_IN_EQUATION]
    ] or ["0"]
    more = ["+ …"] * (len(parts) > _MOST_IN_EQUATION)
    more += [f"+ effect of {name}" for name in estimate.effects.names] if estimate.effects else []
    more += [f"+ {offset}"] if (offset := estimate.inputs.offset) else []
    return [f"{estimate.inputs.target} ≈", pieces[0].removeprefix("+ "), *pieces[1:], *more]
