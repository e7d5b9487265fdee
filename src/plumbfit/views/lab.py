"""A page on which to watch the solvers work on the user's own data."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import plotly.graph_objects as go

from plumbfit.arrays import Floats
from plumbfit.checks import check_count
from plumbfit.core.objective import LeastSquares, Penalty
from plumbfit.core.rows import Block
from plumbfit.design.formula_table import FormulaTable
from plumbfit.design.roles import Roles
from plumbfit.errors import InputError
from plumbfit.fitting.from_arrays import array_problem
from plumbfit.fitting.from_formula import formula_problem
from plumbfit.solvers import GradientDescent
from plumbfit.views import style
from plumbfit.views.convergence import EXCESS
from plumbfit.views.lab_runs import EPOCHS, SOLVERS, Experiment, sgd_epochs
from plumbfit.views.landscape import Landscape, choose_axes
from plumbfit.views.page import Page, plain, render
from plumbfit.views.runs import excess_of
from plumbfit.views.sample import Sample

MOST_ROWS = 1_000_000
"""The solvers get a random sample of a larger table."""

_MOST_POINTS = 1200  # each frame redraws them
_DECADES = 8


def lab(
    formula: str,
    data: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    terms: Sequence[str] | None = None,
    weights: Any = None,
    where: str | None = None,
    na: Any = None,
    seed: int = 0,
) -> Page:
    """Gradient descent, SGD and the searches at work on this fit, written to `path` if given.

    `terms` names the one or two coefficients that they move. The rest are held at the optimum.
    `weights`, `where` and `na` are as in `fit`.
    """
    check_count("seed", seed, 0)
    table = FormulaTable.open(formula, data, Roles(weights, where=where), na)
    table.reader.require_rereadable("The lab")
    model = formula_problem(table, Penalty()).fit(None)
    axes = choose_axes(model.objective, model.terms, terms)
    whole = Landscape.of(model.objective, model.terms, axes)
    sample = Sample.of(model, data, weights=weights, most=_MOST_POINTS)
    problem = _Slice.of(sample, whole, seed)
    page = render(
        "lab",
        sample.estimate.inputs.title,
        {
            "rows": plain(problem.rows_figure()),
            "solvers": [
                dict(
                    zip(("key", "name", "colour", "symbol"), (*pair, *style.series(i)), strict=True)
                )
                for i, pair in enumerate(SOLVERS.items())
            ],
            "scalings": {
                name: problem.played(name == "standardised") for name in ("raw", "standardised")
            },
        },
        rows=model.n,
        names=problem.names,
        slice_notes=whole.notes(),
        notes=[*sample.estimate.inputs.notes(), *sample.notes(), *problem.notes()],
    )
    if path is not None:
        page.save(path)
    return page


@dataclass(frozen=True)
class _Slice:
    """The fit of one or two terms to the target less what the held terms explain."""

    sample: Sample
    names: list[str]
    columns: Floats  # rows × terms
    optimum: Floats
    intercept: bool  # whether it is the first of these terms
    seed: int

    @classmethod
    def of(cls, sample: Sample, whole: Landscape, seed: int) -> Self:
        intercept = sample.estimate.inputs.intercept
        axes = sorted(whole.axes) if intercept and 0 in whole.axes else whole.axes
        task = partial(Block.matrix, columns=[axis + (not intercept) for axis in axes])
        columns = np.asarray(sample.rows.map(task))[:, sample.positions].T
        names = [whole.names[axis] for axis in axes]
        if not columns.any():
            raise InputError(
                f"Every value of {' and '.join(names)} is zero, so no solver can move. "
                "Choose other terms."
            )
        return cls(sample, names, columns, whole.centre[axes], intercept and axes[0] == 0, seed)

    def _mean(self, values: Floats) -> Any:
        return np.average(values, axis=0, weights=self.sample.weights)

    @property
    def _across(self) -> Floats:
        """What the data is drawn against: the first slope's column, or else the row."""
        slopes = self.columns[:, self.intercept :]
        return np.asarray(slopes[:, 0] if slopes.size else self.sample.positions + 1, float)

    def _along_line(self, columns: Floats, at: Floats) -> Floats:
        """The columns at these places across the data, each by its regression on that axis.

        A plane seen this way is a line, and the best plane is the best line.
        """
        centre = self._mean(self._across)
        across = self._across - centre
        slopes = self._mean(across[:, None] * columns) / (self._mean(across**2) or 1.0)
        return np.asarray(self._mean(columns) + np.outer(at - centre, slopes))

    @property
    def _span(self) -> Floats:
        low, high = self._across.min(), self._across.max()
        if len(self.sample.model.terms) == 1 and not self.intercept:  # through the origin
            low, high = min(low, 0.0), max(high, 0.0)
        return np.asarray([low, high] + np.array([-0.04, 0.04]) * ((high - low) or 1.0))

    def _offset(self, columns: Floats, optimum: Floats) -> float:
        """What the held terms add to the fit, on average."""
        return float(self._mean(self.sample.target - self.sample.residuals - columns @ optimum))

    def rows_figure(self) -> go.Figure:
        sample, shown, model = self.sample, self.sample.shown, self.sample.model
        at = np.append(self._across[shown], self._span)
        line = self._along_line(self.columns, at) @ self.optimum
        line += self._offset(self.columns, self.optimum)
        heights = line[:-2] + sample.residuals[shown]
        adjusted = len(model.terms) > 1 + self.intercept
        across = [*self.names[self.intercept :], "row"][0]
        figure = style.blank(
            across, f"{self.sample.target_name}, adjusted" if adjusted else self.sample.target_name
        )
        dots = style.dots(sample.kept)
        figure.add_scatter(x=at[:-2], y=heights, mode="markers", marker=dots, hoverinfo="x+y")
        best = {"color": style.INK, "width": 2, "dash": "dash"}
        figure.add_trace(style.guide(self._span.tolist(), line[-2:], line=best))
        low, high = heights.min(), heights.max()
        spread = (high - low) or 1.0
        if low - spread < 0 < high + spread:  # there is room to show the start
            low, high = min(low, 0.0), max(high, 0.0)
        figure.update_yaxes(range=[low - 0.1 * spread, high + 0.1 * spread])
        return figure.update_xaxes(range=self._span)

    def _standardised(self) -> tuple[Floats, Floats]:
        """The columns with unit variance, centred if the model has an intercept; their optimum."""
        varies = np.ptp(self.columns, axis=0) > 0
        means = self._mean(self.columns) * varies * self.sample.estimate.inputs.intercept
        scales = np.sqrt(self._mean((self.columns - means) ** 2))
        scales[scales == 0] = 1.0
        optimum = self.optimum * scales
        optimum[0] += self.intercept * (means @ self.optimum)
        return (self.columns - means) / scales, optimum

    def _objective(self, columns: Floats, optimum: Floats) -> LeastSquares:
        sample, rng = self.sample, np.random.default_rng(self.seed)
        rows = rng.choice(len(sample), MOST_ROWS, False) if len(sample) > MOST_ROWS else slice(None)
        X = np.ascontiguousarray(columns[rows, self.intercept :])
        y = (sample.residuals + columns @ optimum)[rows]
        weights = sample.weights[rows] if sample.estimate.inputs.weighted else None
        objective = array_problem(X, y, Roles(weights), self.intercept, Penalty()).objective
        assert isinstance(objective, LeastSquares)
        return objective

    def played(self, standardise: bool) -> dict[str, Any]:
        columns, optimum = self._standardised() if standardise else (self.columns, self.optimum)
        objective = self._objective(columns, optimum)
        landscape = Landscape.of(objective, self.names, list(range(len(self.names))))
        # In a valley, descent heads for another place than the closed form's.
        descent = GradientDescent(0.4 * objective.max_learning_rate, max_epochs=EPOCHS)
        window = landscape.window(np.array([0 * optimum, descent.solve(objective).coef]))
        ends, offset = self._along_line(columns, self._span), self._offset(columns, optimum)
        map_figure = landscape.figure(window, colour_bar=False)
        return Experiment(objective, landscape, window, ends, offset, self.seed).played() | {
            "landscape": plain(map_figure),
            "curves": plain(_curves_figure(objective)),
            "span": self._span.tolist(),
        }

    def notes(self) -> list[str]:
        rows = min(len(self.sample), MOST_ROWS)
        notes = [f"The solvers run on a random {rows:,} rows."] * (len(self.sample) > rows)
        if (epochs := sgd_epochs(rows)) < EPOCHS:
            notes.append(
                f"With this many rows, SGD stops after {epochs} epoch{'s' * (epochs > 1)}."
            )
        return notes


def _curves_figure(objective: LeastSquares) -> go.Figure:
    figure = style.blank("epochs", EXCESS)
    start = np.log10(excess_of(objective, np.zeros(objective.size)))
    figure.update_yaxes(type="log", range=[start - _DECADES, start + 1.5], dtick=2)
    if sgd_epochs(objective.moments.n) < EPOCHS // 4:
        return figure.update_xaxes(type="log", range=[-2.3, np.log10(1.2 * EPOCHS)], dtick=1)
    return figure.update_xaxes(range=[-0.5, EPOCHS + 1])
