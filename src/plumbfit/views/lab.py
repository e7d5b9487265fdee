"""A page on which to watch the solvers work on the user's own data."""

import os
from collections.abc import Sequence

from numpy.typing import ArrayLike

from plumbfit.checks import check_count
from plumbfit.core.objectives.objective import Penalty
from plumbfit.design.array_rows import MatrixLike
from plumbfit.design.roles import Role, Roles
from plumbfit.fitting.either import problem_of
from plumbfit.sources.options import Data, Missing
from plumbfit.views import style
from plumbfit.views.lab_runs import SOLVERS
from plumbfit.views.lab_slice import Slice
from plumbfit.views.landscape import Landscape, choose_axes
from plumbfit.views.page import Page, render
from plumbfit.views.sample import Sample

_MOST_POINTS = 1200  # each frame redraws them


def lab(
    formula: str | MatrixLike,
    data: Data | ArrayLike,
    path: str | os.PathLike[str] | None = None,
    *,
    terms: Sequence[str] | None = None,
    weights: Role | None = None,
    where: str | None = None,
    order: str | None = None,
    panel: str | None = None,
    intercept: bool = True,
    na: Missing | None = None,
    seed: int = 0,
) -> Page:
    """Gradient descent, SGD and the searches at work on a fit, and a line of your own to drag.

    Args:
        formula: As for `fit`, or the array X.
        data: As for `fit`, but it must be possible to read it again. Or the array y.
        path: Where to write the page, if anywhere.
        terms: The one or two coefficients that move. The rest are held at the optimum.
        weights: As for `fit`.
        where: As for `fit`.
        order: Each row's time, for lags.
        panel: Each row's unit, for lags.
        intercept: With arrays, whether to fit one.
        na: As for `fit`.
        seed: For SGD and random search.
    """
    check_count("seed", seed, 0)
    roles = Roles(weights, order=order, panel=panel, where=where)
    model = problem_of(formula, data, roles, intercept, Penalty(), na, "The lab")[0].fit(None)
    axes = choose_axes(model.objective, model.terms, terms)
    whole = Landscape.of(model.objective, model.terms, axes)
    rows, y = (data, None) if isinstance(formula, str) else (formula, data)
    sample = Sample.of(model, rows, y, weights, _MOST_POINTS)
    problem = Slice.of(sample, whole, seed)
    solvers = [
        dict(zip(("key", "name", "colour", "symbol"), (*pair, *style.look(i)), strict=True))
        for i, pair in enumerate(SOLVERS.items())
    ]
    scalings = {name: problem.played(name == "standardised") for name in ("raw", "standardised")}
    page = render(
        "lab",
        sample.estimate.inputs.title,
        {"rows": problem.rows(), "solvers": solvers, "scalings": scalings},
        rows=model.n,
        names=problem.names,
        slice_notes=whole.slice_notes(),
        notes=[*sample.estimate.inputs.notes(), *sample.notes(), *problem.notes()],
    )
    if path is not None:
        page.save(path)
    return page
