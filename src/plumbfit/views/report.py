"""A fit on one page."""

import os

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.design.array_rows import MatrixLike
from plumbfit.design.roles import Role
from plumbfit.fitting.cross_validation import PenaltyPath
from plumbfit.inference.margins.cases import UndefinedTermError
from plumbfit.model import Model
from plumbfit.sources.options import Data
from plumbfit.text import summary
from plumbfit.views import diagnostics, report_tables
from plumbfit.views.coefficients import MOST_TERMS, coefficient_chart, path_chart
from plumbfit.views.effects import Effect, fitted_names
from plumbfit.views.findings import findings
from plumbfit.views.page import Page, plain, render
from plumbfit.views.sample import Sample
from plumbfit.views.terms import spreads_of
from plumbfit.views.variables import MOST_DESCRIBED, Variables
from plumbfit.views.wording import Target, described, series

_MOST_DRAWN = 12
_TALL, _FOLDED = 400, 1600  # pixels, past which a plot has a line to itself, and is folded away


def report(
    model: Model | PenaltyPath,
    data: Data | MatrixLike,
    path: str | os.PathLike[str] | None = None,
    *,
    y: ArrayLike | None = None,
    weights: Role | None = None,
) -> Page:
    """Findings, what each column does, tests, plots and coefficients, as one HTML page.

    Args:
        model: A fit, or the result of `cross_validate`, whose choice the page then explains.
        data: What it was fitted on: a table or, for a model on arrays, X. Only the columns that
            the model uses are read.
        path: Where to write the page, if anywhere.
        y: For a model on arrays, the target.
        weights: The fit's weights, if they are not among the data's columns.
    """
    tuning, model = (model, model.model) if isinstance(model, PenaltyPath) else (None, model)
    sample = Sample.of(model, data, y, weights)
    estimate, variables, target = sample.estimate, Variables.of(sample), Target.of(sample)
    names = fitted_names(variables)
    told, told_notes = _chosen(variables, names, MOST_DESCRIBED)
    drawn, drawn_notes = _chosen(variables, names, _MOST_DRAWN)
    words, charts = {}, []
    for name in told:
        try:
            effect = Effect.of(variables, name)
        except UndefinedTermError as error:
            words[name] = [str(error)]
            continue
        words[name] = described(effect, target)
        charts += [effect.chart()] if name in drawn else []
    charts.sort(key=lambda chart: (chart.height > _TALL, chart.height > 0))  # like beside like
    drawn_notes += [*dict.fromkeys(note for c in charts for note in c.notes), *sample.notes()]
    panels, tables = diagnostics.panels(sample), report_tables.coefficient_tables(estimate)
    sizes = [path_chart(tuning)] if tuning else []
    if len(compared := report_tables.short_terms(estimate)) > 1:
        terms = compared if len(compared) <= MOST_TERMS else None
        sizes.insert(0, coefficient_chart(model, terms, scaled=estimate.objective is not None))
        if terms and len(terms) < len(model.terms) - estimate.inputs.intercept:
            sizes[0].notes.append("The terms that are folded away above are left out.")
    page = render(
        "report",
        estimate.inputs.title,
        [plain(chart.figure) for chart in (*charts, *panels, *sizes)],
        findings=findings(variables, tuning),
        words=words,
        word_notes=[*_how_to_read(variables, names), *target.notes(), *told_notes],
        tests=report_tables.term_tests(estimate),
        effects=charts,
        effect_notes=drawn_notes,
        panels=panels,
        panel_notes=diagnostics.key(sample) + sample.notes(),
        equation=report_tables.equation(variables),
        tables=tables,
        fit_lines=summary.fit_lines(estimate),
        sizes=sizes,
        tall=_TALL,
        folded=_FOLDED,
    )
    if path is not None:
        page.save(path)
    return page


def _chosen(variables: Variables, names: list[str], most: int) -> tuple[list[str], list[str]]:
    """At most so many of the columns, in the formula's order, with a note if some are left out."""
    estimate, count = variables.sample.estimate, f"{most} of the {len(names):,} columns"
    if len(names) <= most:
        return names, []
    if not estimate.objective:
        return names[:most], [f"These are the first {count}."]
    sizes = np.abs(estimate.line.coef * estimate.features_of(spreads_of(estimate.objective)))
    best = set(sorted(names, key=lambda name: -sizes[variables.terms[name]].max())[:most])
    note = f"These are the {count} with the largest standardised coefficients."
    return [name for name in names if name in best], [note]


def _how_to_read(variables: Variables, names: list[str]) -> list[str]:
    estimate, notes = variables.sample.estimate, []
    if len(names) > 1:
        notes.append("Each line moves one column, and leaves the others as they are in the rows.")
    if followers := sorted(variables.terms.keys() - set(names)):
        notes.append(
            f"What depends on the others has no line, and follows them: {series(followers)}."
        )
    if estimate.effects:
        notes.append(f"The effects of {series(list(estimate.effects.names))} are held fixed.")
    if estimate.instruments:
        notes.append("The estimates rest on the instruments being unrelated to the errors.")
    notes.append("This is what the model predicts, and does not show what causes what.")
    if not estimate.errors_withheld and estimate.mean_square > 0:
        errors = f"standard errors: {estimate.covariance.label}"
        notes.append(f"Each interval is for one comparison on its own ({errors}).")
    return notes
