"""The lab's problem: the fit of one or two terms, in raw or in standardised columns."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.data.matrices import block_of
from plumbfit.core.data.rows import Block, InMemory
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.expressions import linear_text
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.errors import InputError
from plumbfit.output import printable
from plumbfit.views import style
from plumbfit.views.lab_runs import EPOCHS, Experiment, sgd_epochs
from plumbfit.views.landscape import Landscape
from plumbfit.views.page import plain
from plumbfit.views.sample import Sample

MOST_ROWS = 1_000_000
"""The solvers get a random sample of a larger table."""


def _hold_relations(columns: Floats, axes: list[int], objective: LeastSquares) -> bool:
    """Makes exact what the fit found among these columns, or the solvers would fit its rounding.

    Returns whether two slopes are related.
    """
    constant, related = [0] if objective.intercept and 0 not in axes else [], False
    for relation in objective.terms_of(objective.penalised_factor.null_space).T:
        if {*np.flatnonzero(relation).tolist()} <= {*axes, *constant}:
            last = axes.index(np.flatnonzero(relation)[-1])
            shares = relation[axes] / relation[axes[last]]
            shares[last] = 0.0
            columns[:, last] = -(columns @ shares + relation[constant].sum() / relation[axes[last]])
            related |= bool(shares.any()) and not (objective.intercept and 0 in axes)
    return related


@dataclass(frozen=True)
class Slice:
    """The fit of one or two terms to the target less what the held terms explain."""

    sample: Sample
    whole: Landscape
    names: list[str]
    columns: Floats  # rows × terms
    optimum: Floats
    intercept: bool  # whether it is the first of these terms
    seed: int
    copies: bool  # whether the fit found one of two slopes to be the other in other units

    @classmethod
    def of(cls, sample: Sample, whole: Landscape, seed: int) -> Self:
        intercept = sample.estimate.inputs.intercept
        axes = sorted(whole.axes) if intercept and 0 in whole.axes else whole.axes
        task = partial(Block.matrix, columns=[axis + (not intercept) for axis in axes])
        columns = np.asarray(sample.rows.map(task)).take(sample.positions, axis=1).T
        names = [whole.names[axis] for axis in axes]
        copies = _hold_relations(columns, axes, sample.model.objective)
        if not columns.any():
            raise InputError(
                f"Every value of {' and '.join(names)} is zero, so no solver can move. "
                "Choose other terms."
            )
        moves_intercept = intercept and axes[0] == 0
        return cls(sample, whole, names, columns, whole.centre[axes], moves_intercept, seed, copies)

    @cached_property
    def _shares(self) -> Floats:
        return np.asarray(self.sample.weights / self.sample.weights.sum())

    @cached_property
    def _varies(self) -> Flags:
        return np.asarray(np.ptp(self.columns, axis=0) > 0)

    @cached_property
    def _means(self) -> Floats:
        return np.where(self._varies, self._shares @ self.columns, self.columns[0])

    @cached_property
    def _across(self) -> Floats:
        """What the data is drawn against: the first slope's column, or else the row."""
        slopes = self.columns[:, self.intercept :]
        return np.asarray(slopes[:, 0] if slopes.size else self.sample.positions + 1, float)

    @cached_property
    def _rises(self) -> Floats:
        """How far each column moves along the line, for one unit across.

        The column across moves by one. A second stays at its mean, so that the line's slope is
        the first's coefficient, unless it is the first in other units and cannot stay.
        """
        rises = np.zeros(len(self.names))
        rises[self.intercept : self.intercept + 1] = 1.0
        if len(rises) == 2 and not self.intercept and self._varies.all():
            centred = self.columns - self._means
            (first, cross), (_, second) = centred.T * self._shares @ centred
            if abs(cross) > (1 - 1e-12) * np.sqrt(first) * np.sqrt(second):
                rises[1] = cross / first
        return rises

    def _along_line(self, at: Floats) -> Floats:
        """The raw columns at these places across the data."""
        return np.asarray(self._means + np.outer(at - self._shares @ self._across, self._rises))

    @cached_property
    def _span(self) -> Floats:
        low, high = self._across.min(), self._across.max()
        if len(self.sample.model.terms) == 1 and not self.intercept:  # through the origin
            low, high = min(low, 0.0), max(high, 0.0)
        return np.asarray([low, high] + np.array([-0.04, 0.04]) * ((high - low) or 1.0))

    @property
    def _holds_terms(self) -> bool:
        return len(self.sample.model.terms) > len(self.names)

    @cached_property
    def _held(self) -> float:
        """What the held terms add to the fit, on average."""
        fitted = self._shares @ (self.sample.target - self.sample.residuals)
        return float(fitted - self._means @ self.optimum)

    def rows(self) -> dict[str, Any]:
        """The figure of the data, and what it takes to find the residuals of any other line."""
        sample, shown, model = self.sample, self.sample.shown, self.sample.model
        at = np.append(self._across[shown], self._span)
        line = self._along_line(at) @ self.optimum + self._held
        heights = line[:-2] + sample.residuals[shown]
        adjusted = len(model.terms) > 1 + self.intercept
        across = [*self.names[self.intercept :], "row"][0]
        figure = style.blank(across, sample.target_name + (", adjusted" if adjusted else ""))
        style.add_rows(figure, sample.kept, x=at[:-2], y=heights, hoverinfo="x+y")
        best = {"color": style.INK, "width": 2, "dash": "dash"}
        figure.add_trace(style.guide(self._span.tolist(), line[-2:].tolist(), line=best))
        low, high = heights.min(), heights.max()
        spread = (high - low) or 1.0
        if low - spread < 0 < high + spread:  # there is room to show the start
            low, high = min(low, 0.0), max(high, 0.0)
        figure.update_yaxes(range=[low - 0.1 * spread, high + 0.1 * spread])
        return {
            "figure": plain(figure.update_xaxes(range=self._span.tolist())),
            "across": at[:-2].tolist(),
            "columns": self.columns[shown].tolist(),
            "residuals": sample.residuals[shown].tolist(),
            "optimum": self.optimum.tolist(),
            "ends": self._along_line(self._span).tolist(),
            "held": self._held,
            "intercept": bool(self.intercept),
        }

    def _standardising(self) -> tuple[Floats, Floats]:
        """Means and scales that give unit variance, and centre if the model has an intercept."""
        means = np.where(self._varies & self.sample.estimate.inputs.intercept, self._means, 0.0)
        scales = np.sqrt(self._shares @ (self.columns - means) ** 2)
        scales[: self.intercept] = 1.0
        return means, np.where(scales > 0, scales, 1.0)

    def _objective(self, columns: Floats, optimum: Floats) -> LeastSquares:
        sample, rng = self.sample, np.random.default_rng(self.seed)
        rows = rng.choice(len(sample), MOST_ROWS, False) if len(sample) > MOST_ROWS else slice(None)
        X = np.ascontiguousarray(columns[rows, self.intercept :])
        y = (sample.residuals + columns @ optimum)[rows]
        block = block_of(X, y, sample.weights[rows] if sample.estimate.inputs.weighted else None)
        return LeastSquares(Moments.of(block), self.intercept, Penalty(), InMemory(block))

    def played(self, standardise: bool) -> dict[str, Any]:
        size = len(self.names)
        means, scales = self._standardising() if standardise else (np.zeros(size), np.ones(size))
        from_raw = np.diag(scales)  # for coefficients
        if self.intercept:
            from_raw[0] += means
        columns = (self.columns - means) / scales if standardise else self.columns
        if standardise and self.copies and self._varies.all():  # centring magnifies their rounding
            columns[:, 1] = columns[:, 0] * np.sign(self._shares @ columns.prod(axis=1))
        objective = self._objective(columns, from_raw @ self.optimum)
        names = [
            f"{name}, standardised" if standardise and j >= self.intercept else name
            for j, name in enumerate(self.names)
        ]
        landscape = Landscape.of(objective, names, list(range(size)))
        if landscape.minimisers == "one":  # the whole model may have more
            landscape = replace(landscape, minimisers=self.whole.minimisers)
        ends = (self._along_line(self._span) - means) / scales
        held = self._held + (0.0 if self.intercept else float(means @ self.optimum))
        notes = landscape.notes() + (self._scaling_notes(means, scales) if standardise else [])
        return Experiment(objective, landscape, ends, held, self.seed).played() | {
            "names": list(map(printable, names)),
            "note": printable(" ".join(notes)),
            "fromRaw": from_raw.tolist(),
        }

    def _scaling_notes(self, means: Floats, scales: Floats) -> list[str]:
        notes = []
        for name, mean, scale in [*zip(self.names, means, scales, strict=True)][self.intercept :]:
            # Enough digits of the mean for seven of the difference.
            digits = min(7 + int(np.log10(max(abs(mean) / scale, 1))), 17)
            centred = f"({linear_text([(1, name), (-mean, '')], 2, digits)})" if mean else name
            notes.append(f"Standardised, {name} is {centred} / {scale:.7g}.")
        if means.any() and self.intercept:
            others = ", less what the held terms add" if self._holds_terms else ""
            notes.append(f"The intercept is then the prediction at the mean{others}.")
        elif means.any():
            notes.append("The intercept makes up for the centring, so lines turn about the mean.")
        return notes

    def notes(self) -> list[str]:
        rows, notes = min(len(self.sample), MOST_ROWS), []
        if self.sample.estimate.inputs.weighted:
            notes.append("Every MSE and mean is weighted, and so is each row's step in SGD.")
        if self._holds_terms:
            notes.append(
                f"The held terms add {self._held:.7g} on average: each line is drawn with that."
            )
        if len(self.names) == 2 and not self.intercept:
            first, second = self.names
            if self._rises[1]:
                notes.append(
                    f"{second} moves with {first}, so in raw columns a line's slope is the first "
                    f"coefficient plus {self._rises[1]:.7g} times the second."
                )
            else:
                notes.append(f"The lines and the rows are drawn with {second} at its mean.")
        if len(self.sample) > rows:
            notes.append(f"The solvers run on a random {rows:,} rows.")
        if (epochs := sgd_epochs(rows)) < EPOCHS:
            notes.append(f"With this many rows, SGD stops at epoch {epochs}.")
        return notes
