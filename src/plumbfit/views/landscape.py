"""An objective along one or two of its coefficients, with the others held still."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
import plotly.graph_objects as go

from plumbfit.arrays import Floats
from plumbfit.core.objectives.functions import UserFunction
from plumbfit.core.objectives.objective import LeastSquares
from plumbfit.core.objectives.quadratic import Quadratic
from plumbfit.errors import InputError
from plumbfit.views import style
from plumbfit.views.runs import has_minimum, require_drawable
from plumbfit.views.style import INK
from plumbfit.views.terms import positions_of

Drawable: TypeAlias = Quadratic | UserFunction
_Count: TypeAlias = Literal["none", "one", "infinitely many", "unknown"]

_FLAT = 1e-13  # a curvature, on axes that are equally steep
_SHADES = ["#fbfcfd", "#b4c3d1"]

_GRID, _LEVELS = 81, 12
_BAR = {"thickness": 10, "outlinewidth": 0, "xpad": 2, "tickfont": {"size": 11}}
_STAR = {"symbol": "star", "size": 15, "color": INK, "line": {"color": "white", "width": 1}}


def choose_axes(objective: Drawable, names: list[str], terms: Sequence[str] | None) -> list[int]:
    """By default the first two terms, or two that copy each other, as those show the valley."""
    if terms is not None:
        if len(axes := positions_of(terms, names)) > 2:
            raise InputError(f"A picture has room for one or two terms, not {len(axes)}.")
        return axes
    if isinstance(objective, LeastSquares):
        for direction in objective.terms_of(objective.penalised_factor.null_space).T:
            if np.count_nonzero(direction) == 2:
                return [int(j) for j in np.flatnonzero(direction)]
    return list(range(min(len(names), 2)))


def _allowed(values: Floats) -> Floats:
    if np.isnan(values).all():
        raise InputError(
            "No point within the bounds has a value: positive forbids them, or they are outside "
            "the function's domain. Move the bounds."
        )
    return values


@dataclass(frozen=True)
class Landscape:
    """Points here have one entry for each of `axes`. A window is their lows and their highs."""

    objective: Drawable
    names: list[str]
    axes: list[int]
    centre: Floats  # every coefficient, at the optimum if there is one
    minimisers: _Count
    held_at: str = "the optimum"

    @classmethod
    def of(
        cls, objective: Drawable, names: list[str], axes: list[int], best: Floats | None = None
    ) -> Self:
        """`best` is the optimum of an objective that has no closed form."""
        if isinstance(objective, UserFunction):
            place = ", ".join(
                f"{names[j]} = {v:.6g}" for j, v in enumerate(objective.start) if j not in axes
            )
            return cls(objective, names, axes, objective.start, "unknown", place)
        if not isinstance(objective, LeastSquares):
            if (found := objective.minimisers()).point is None:
                return cls(objective, names, axes, np.zeros(objective.size), "none", "zero")
            return cls(objective, names, axes, found.point, found.count)
        require_drawable(objective)
        if has_minimum(objective):
            count: _Count = "one" if objective.is_strictly_convex else "infinitely many"
            return cls(objective, names, axes, objective.optimum, count)
        if best is None:
            raise InputError("With l1 or positive the optimum must be found first. Pass a model.")
        return cls(objective, names, axes, best, "one")

    def holding(self, values: dict[int, float]) -> Self:
        """With these coefficients, off the axes, moved. The optimum is then the slice's own."""
        centre = self.centre.copy()
        centre[list(values)] = list(values.values())
        if isinstance(self.objective, UserFunction):
            return self.of(replace(self.objective, start=centre), self.names, self.axes)
        place = ", ".join(f"{self.names[j]} = {value:.6g}" for j, value in values.items())
        if len(values) < len(centre) - len(self.axes):
            place += f", and the rest at {self.held_at}"
        moved = replace(self, centre=centre, minimisers="unknown", held_at=place)
        if isinstance(self.objective, LeastSquares) and not has_minimum(self.objective):
            return moved
        steepness = self._steepness
        hessian = self._hessian / steepness / steepness[:, None]
        first = moved.gradient(moved.optimum) / steepness
        inverse = np.linalg.pinv(hessian, _FLAT) / steepness / steepness[:, None]
        for _refinement in range(2):
            centre[self.axes] -= inverse @ moved.gradient(moved.optimum)
        lowest = np.linalg.eigvalsh(hessian)[0]
        if lowest > _FLAT:
            return replace(moved, minimisers="one")
        last = moved.gradient(moved.optimum) / steepness
        falls = lowest < -_FLAT or np.abs(last).max() > 1e-9 * np.abs(first).max()
        # Squares cannot fall for ever, so there any slope that is left is rounding.
        if falls and not isinstance(self.objective, LeastSquares):
            centre[self.axes] = self.optimum
            return replace(moved, minimisers="none")
        return replace(moved, minimisers="infinitely many")

    @property
    def has_optimum(self) -> bool:
        return self.minimisers in ("one", "infinitely many")

    @property
    def optimum(self) -> Floats:
        return self.centre[self.axes]

    @property
    def titles(self) -> list[str]:
        names, function = [self.names[j] for j in self.axes], self.objective
        if not isinstance(function, LeastSquares):
            return names
        return [
            name if function.intercept and not j else f"coefficient of {name}"
            for j, name in zip(self.axes, names, strict=True)
        ]

    @property
    def height(self) -> str:
        if not isinstance(self.objective, LeastSquares):
            return "f" if isinstance(self.objective, UserFunction) else self.objective.function
        penalty = self.objective.penalty
        return "MSE + penalty" if penalty.l1 or penalty.l2 else "MSE"

    def _whole(self, points: Floats) -> Floats:
        whole = np.tile(self.centre, (*points.shape[:-1], 1))
        whole[..., self.axes] = points
        return whole

    def value(self, points: Floats) -> Floats:
        """NaN where a constraint forbids the point."""
        whole, objective = self._whole(points), self.objective
        values = np.asarray(objective.value(whole))
        if isinstance(objective, LeastSquares) and objective.penalty.positive:
            return np.where((whole[..., objective.intercept :] < 0).any(axis=-1), np.nan, values)
        return np.where(np.isfinite(values), values, np.nan)

    def gradient(self, points: Floats) -> Floats:
        return np.apply_along_axis(self.objective.gradient, -1, self._whole(points))[..., self.axes]

    @cached_property
    def _hessian(self) -> Floats:
        if isinstance(self.objective, UserFunction):  # its curvature varies
            return np.eye(len(self.axes))
        return self.objective.hessian(self.axes)

    @property
    def _steepness(self) -> Floats:
        """Along each axis, such that equal moves times it raise the objective equally."""
        roots = np.sqrt(np.abs(self._hessian.diagonal()))
        return np.where(roots > 0, roots, roots.max() or 1.0)

    @cached_property
    def valley(self) -> Floats | None:
        """A direction among the axes in which the optimum extends, if there is one."""
        if self.minimisers != "infinitely many":
            return None
        steepness = self._steepness
        values, vectors = np.linalg.eigh(self._hessian / steepness / steepness[:, None])
        return vectors[:, 0] / steepness if values[0] < _FLAT else None

    def window(self, points: Floats) -> Floats:
        """Room for these points and the optimum, in proportions that keep contours round."""
        points = np.vstack([points, self.optimum])
        if len(self.axes) == 1:  # both sides of a parabola, where steps overshoot
            points = np.vstack([points, 2 * self.optimum - points])
        low, high = points.min(axis=0), points.max(axis=0)
        reach = (((high - low) * self._steepness).max() or 3.0) / self._steepness
        half = np.maximum((high - low) / 2 + 0.15 * len(self.axes) * reach, 0.55 * reach)
        return np.array([(low + high) / 2 - half, (low + high) / 2 + half])

    def grid(self, window: Floats) -> tuple[Floats, Floats, Floats]:
        """Values of the two coefficients, and the objective with a row for each of the second."""
        x, y = np.linspace(window[0], window[1], _GRID).T
        # A row at a time, as a wide model's points are long.
        rows = [self.value(np.column_stack([x, np.full(_GRID, level)])) for level in y]
        return x, y, _allowed(np.array(rows))

    def slice_notes(self) -> list[str]:
        if not (held := self.objective.size - len(self.axes)):
            return []
        others = "the other coefficient is" if held == 1 else f"the other {held:,} coefficients are"
        return [f"This is a slice: {others} held at {self.held_at}."]

    def notes(self) -> list[str]:
        notes = self.slice_notes()
        if self.minimisers == "none":
            is_held = notes and self.held_at != "zero"  # by the user, so the whole may have one
            notes.append(f"{'It' if is_held else 'The function'} has no minimum.")
        elif self.valley is not None:
            notes.append("There are infinitely many minimisers: every point of the valley is one.")
        elif self.minimisers == "infinitely many":
            notes.append("There are infinitely many minimisers, but only one in this slice.")
        return notes

    def figure(self, window: Floats, colour_bar: bool = True) -> go.Figure:
        """The parabola or the contours, with the optimum."""
        titles = self.titles
        if len(self.axes) == 1:
            figure, x = style.blank(*titles, self.height), np.linspace(window[0], window[1], 201)
            line, values = {"color": style.GREY, "width": 2}, _allowed(self.value(x))
            figure.add_scatter(x=x[:, 0], y=values, line=line, name=self.height)
            low, high = np.nanmin(values), np.nanmax(values)
            margin = 0.06 * ((high - low) or 1.0)
            figure.update_yaxes(range=[low - margin, high + margin])
        else:
            figure = style.blank(*titles).add_trace(self._contours(window, colour_bar))
            figure.update_yaxes(range=window[:, 1].tolist(), showgrid=False)
            figure.update_xaxes(showgrid=False)
        figure.update_xaxes(range=window[:, 0].tolist())
        if self.has_optimum:
            figure.add_scatter(**self.placed(self.lowest(window)), **self.lowest_style())
        return figure

    def placed(self, points: Floats, surface: bool = False) -> dict[str, Floats]:
        """The x, y and z of points in a figure."""
        heights = [self.value(points)] if surface or len(self.axes) == 1 else []
        return dict(zip("xyz", [*points.T, *heights], strict=False))

    def lowest(self, window: Floats) -> Floats:
        """The optimum, or the two ends of the valley within the window."""
        if self.valley is None:
            return self.optimum[None]
        moving = self.valley != 0
        steps = np.sort((window - self.optimum)[:, moving] / self.valley[moving], axis=0)
        return np.asarray(self.optimum + np.outer([steps[0].max(), steps[1].min()], self.valley))

    def lowest_style(self) -> dict[str, object]:
        is_best = self.held_at == "the optimum"
        if self.valley is None:
            name = "optimum" if is_best else "lowest in the slice"
            return {"mode": "markers", "marker": _STAR, "name": name}
        name = "valley of optima" if is_best else "valley of the slice"
        return {"mode": "lines", "line": {"color": INK, "width": 2.5, "dash": "dash"}, "name": name}

    def _contours(self, window: Floats, colour_bar: bool) -> go.Contour:
        x, y, values = self.grid(window)
        # Levels that are even in the root of the rise are evenly spaced rings on a bowl.
        floor, power = np.nanmin(np.append(values, self.value(self.optimum))), 0.5
        if isinstance(self.objective, UserFunction):  # steep walls must leave rings for the floor
            middle, highest = np.nanquantile(values - floor, [0.5, 1])
            power = min(np.log(0.4) / np.log(middle / highest), 1) if 0 < middle < highest else 1
        rise = (values - floor) ** power
        top = float(np.nanmax(rise)) or 1.0
        ticks = np.linspace(0.1, 0.9, 5) * top
        texts = [f"{floor + tick ** (1 / power):.3g}".replace("e+0", "e") for tick in ticks]
        title = {"text": self.height.replace(" + ", " +<br>"), "font": {"size": 12}}
        return go.Contour(
            x=x,
            y=y,
            z=rise,
            customdata=values,
            contours={"start": top / _LEVELS, "end": top, "size": top / _LEVELS},
            colorscale=_SHADES,
            line={"color": "#9aa9b8", "width": 0.6},
            showscale=colour_bar,
            colorbar=_BAR | {"title": title, "tickvals": ticks, "ticktext": texts},
            hovertemplate="%{x:.5~g}, %{y:.5~g}<br>value %{customdata:.6~g}<extra></extra>",
        )
