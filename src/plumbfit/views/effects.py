"""A partial effect: the mean prediction as one variable moves, and its plot."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import plotly.graph_objects as go

from plumbfit.arrays import Array, Floats
from plumbfit.core.data.matrices import block_of
from plumbfit.errors import InputError
from plumbfit.inference.conclusions.combinations import Combinations, Statistics, relations_of
from plumbfit.inference.margins.cases import UndefinedTermError
from plumbfit.inference.predicting.prediction import Interval
from plumbfit.phrases import some_of
from plumbfit.views import style
from plumbfit.views.style import BLUE, Chart, label
from plumbfit.views.variables import Variables

_CURVE_POINTS, _MOST_NAMED = 100, 300
_AT_ONCE = 4000  # settings, which stay within the limit of `means` whatever the terms
_LETTERS_ACROSS = 32  # that fit side by side on a phone
_KEY = "Blue is the mean prediction over the other columns. Dots add each row's residual to it."


def fitted_names(variables: Variables) -> list[str]:
    """The variables that have an effect of their own."""
    estimate = variables.sample.estimate
    aliased = set(estimate.sums.aliased)
    if estimate.objective and not estimate.penalty:
        aliased = set(estimate.projection.factorisation.dependent)
    return [name for name, features in variables.terms.items() if not aliased.issuperset(features)]


def means_at(variables: Variables, settings: dict[str, Floats]) -> Combinations:
    """A variable with no effect of its own follows those that determine it."""
    estimate, rows = variables.sample.estimate, variables.averages(settings)
    if held := relations_of(estimate):
        own = {feature for name in fitted_names(variables) for feature in variables.terms[name]}
        if estimate.effects:  # whose part in each relation is what the rows as they are leave
            as_they_are = Combinations(estimate, variables.averages({}), averages=True)
            rows[:, held.columns] -= as_they_are.gaps(held)
        follows = [feature not in own for feature in held.columns.tolist()]
        rows[:, held.columns] -= Combinations(estimate, rows, averages=True).gaps(held) * follows
    return Combinations(estimate, rows, averages=True)


@dataclass(frozen=True)
class Effect:
    variables: Variables
    name: str
    levels: list[object] | None
    grid: Floats  # the variable's values, or positions in `levels`
    means: Combinations  # one for each
    landmarks: Floats  # of a number: a low, a middle and a high value in the grid

    @classmethod
    def of(cls, variables: Variables, name: str) -> "Effect":
        try:
            return cls._on_its_values(variables, name)
        except UndefinedTermError as error:  # as log(sold - built) is, if only one of them moves
            if not (partners := variables.partners(name)):
                raise
            raise UndefinedTermError(
                f"{name} has no effect of its own to show: with {some_of(partners, 4)} as in the "
                "rows, some of its values put a term out of range. To see that term's effect, make "
                "it a column."
            ) from error

    @classmethod
    def _on_its_values(cls, variables: Variables, name: str) -> "Effect":
        def on(grid: Floats, landmarks: Floats) -> "Effect":
            parts = np.array_split(grid, 1 + len(grid) // _AT_ONCE)
            rows = np.vstack([means_at(variables, {name: part}).rows for part in parts])
            means = Combinations(variables.sample.estimate, rows, averages=True)
            return cls(variables, name, levels, grid, means, landmarks)

        if levels := variables.levels(name):
            return on(np.arange(len(levels), dtype=float), np.empty(0))
        values, seen = variables.values(name), variables.seen(name)
        marks = np.quantile(values[~variables.sample.kept], [0.1, 0.5, 0.9], method="nearest")
        marks = np.unique(marks if marks[0] < marks[-1] else seen[[0, -1]])
        if variables.has_gaps(name):
            return on(seen, marks)
        grid = np.quantile(seen, np.linspace(0, 1, _CURVE_POINTS), method="nearest")
        grid = seen if variables.seasons(name) else grid  # fewer points would skip whole cycles
        round_marks = np.unique(rounded(marks, np.ptp(marks)).clip(seen[0], seen[-1]))
        filled = np.append(round_marks, np.linspace(seen[0], seen[-1], _CURVE_POINTS))
        try:
            return on(np.union1d(grid, filled), round_marks)
        except InputError:  # the formula is undefined in a gap between the rows
            return on(np.union1d(grid, marks), marks)

    @cached_property
    def curve(self) -> Floats:
        """NaN where the fit cannot determine it."""
        return np.where(self.means.estimable, self.means.values, np.nan)

    def chart(self, level: float = 0.95) -> Chart:
        variables, name, levels, means = self.variables, self.name, self.levels, self.means
        sample, estimate, values = variables.sample, means.estimate, variables.values(name)
        whole = len(fitted_names(variables)) == 1 and not estimate.effects
        heights = np.interp(values, self.grid, self.curve) + sample.residuals[sample.shown]
        with_noise = whole and not (levels or estimate.inputs.weighted or estimate.instruments)
        bands = {} if estimate.effects else _bands(means, level, with_noise)

        target = sample.target_name if whole else f"{sample.target_name}, adjusted"
        in_days = variables.is_duration(name) and not levels
        figure = style.blank(f"{name}, in days" if in_days else name, target)
        if levels:
            values = values + np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
        style.add_rows(
            figure,
            sample.kept,
            x=variables.on_axis(name, values),
            y=sample.target[sample.shown] if whole else heights,
            customdata=sample.row_numbers,
            name="rows" if whole else "fit + residual",
            hovertemplate="row %{customdata}<br>%{y:.6~g}<extra></extra>",
        )
        notes = [] if whole else [_KEY]
        if bands and not whole:
            notes.append(f"Bands and bars are {100 * level:g}% confidence intervals.")
        figure.update_layout(showlegend=whole)
        if not (levels and means.estimable.any()):
            add_curve(figure, variables.on_axis(name, self.grid), self.curve, bands)
        else:
            _add_levels(figure, target, levels, self.curve, bands)
            if len(levels) > _MOST_NAMED:
                notes.append(f"{name} has too many levels to name: point at one to see it.")
        title = f"{sample.target_name} against {name}" if whole else f"Partial effect of {name}"
        if means.estimable.all():
            return Chart(figure, title, notes)
        extent = "partly undetermined" if means.estimable.any() else "undetermined"
        if not means.estimable.any():
            figure, notes = style.blank().add_traces(figure.data), []
            figure.add_annotation(text=extent, xref="paper", yref="paper", showarrow=False)
            figure.update_layout(xaxis_visible=False, yaxis_visible=False, showlegend=False)
            figure.update_layout(height=100, plot_bgcolor=style.RULE, margin={"l": 16, "b": 8})
        gap = (
            f"The effect of {name} is {extent}: where nothing is drawn, the rows never vary it "
            "apart from the other columns."
        )
        return Chart(figure, f"{title}: {extent}", [*notes, gap])


def rounded(values: Floats, span: float) -> Floats:
    """To a power of ten that is between a tenth and a hundredth of the span."""
    return np.round(values, 1 - math.floor(math.log10(span))) if span else values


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


def add_curve(figure: go.Figure, x: Array, curve: Floats, bands: dict[str, Floats]) -> None:
    for name, (lower, upper) in bands.items():
        colour = style.tinted(BLUE, 0.3 if name.endswith("confidence") else 0.1)
        figure.add_trace(style.band(x, lower, upper, colour, name=name))
    figure.add_scatter(x=x, y=curve, mode="lines", line={"color": BLUE, "width": 2.5}, name="fit")


def _add_levels(
    figure: go.Figure, target: str, levels: list[object], means: Floats, bands: dict[str, Floats]
) -> None:
    """Side by side if their names fit, and otherwise one under another."""
    are_few = len(levels) * max(len(str(level)) + 1 for level in levels) <= _LETTERS_ACROSS
    rim, size = {"color": "white", "width": 1}, 11 if are_few else 9
    figure.add_scatter(
        x=np.arange(len(levels)),
        y=means,
        text=list(map(label, levels)),
        mode="markers",
        marker={"color": BLUE, "size": size, "symbol": "diamond", "line": rim},
        name=", ".join(["fit", *bands]),
        hovertemplate="%{text}<br>%{y:.6~g}<extra></extra>",
    )
    for _, upper in bands.values():
        figure.data[-1].error_y = {"array": upper - means, "thickness": 2, "width": size - 3}
    if are_few or len(levels) > _MOST_NAMED:
        ticks = style.named_ticks(levels) if are_few else {"tickvals": []}
        figure.update_xaxes(showgrid=False, range=[-0.6, len(levels) - 0.4], **ticks)
        return
    for trace in figure.data:
        trace.update(x=trace.y, y=trace.x, error_x=trace.error_y.to_plotly_json(), orientation="h")
        trace.error_y, trace.hovertemplate = None, trace.hovertemplate.replace("%{y", "%{x")
    # The names leave a phone little room for the title.
    figure.update_layout(xaxis_title_text=style.wrapped(target, 18), yaxis_title_text="")
    style.name_rows(figure, levels)
