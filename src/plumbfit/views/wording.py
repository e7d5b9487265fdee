"""What each column does to the prediction, in words. They describe the fit, and claim no cause."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.inference.conclusions.combinations import Combinations, Statistics
from plumbfit.inference.predicting.original_scale import undoing_of
from plumbfit.views.effects import Effect, rounded
from plumbfit.views.sample import Sample
from plumbfit.views.variables import Season

MOST_LISTED = 8
"""A category with more levels than this is a long one."""

_SAME_PHASE = 1e-3  # of a wave's height: an early peak this near the highest is the one named
_DAYS_IN = {
    "year": 365.25,
    "week": 7,
    "day": 1,
    "hour": 1 / 24,
    "minute": 1 / 1440,
    "second": 1 / 86_400,
}


def number(value: float, digits: int = 10) -> str:
    """With commas from 10,000, so that years have none."""
    value = float(f"{value:.{digits}g}") + 0.0
    return format(value, ",.15g" if abs(value) >= 1e4 else ".15g").replace("-", "−")


def series(names: list[str], most: int = 4) -> str:
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


@dataclass(frozen=True)
class Target:
    """Differences in its own units or, where it is a column's logarithm, in percent of that."""

    name: str
    rate: float | None = None  # what turns a difference into one of natural logarithms
    mean: float = math.nan

    @classmethod
    def of(cls, sample: Sample) -> "Target":
        inputs = sample.estimate.inputs
        if not isinstance(inputs, FormulaInputs):
            return cls(sample.target_name)
        formula, undoing = inputs.design.formula, undoing_of(inputs)
        in_terms = {column for term in formula.terms for f in term for column in f.columns}
        if formula.offset and in_terms.intersection(formula.offset.columns):
            return cls(sample.target_name)
        is_log = undoing and undoing.function == "exp" and undoing.outer[0] > 0
        if not (undoing and undoing.name and is_log) or undoing.outer[1]:
            return cls(inputs.target)
        mean = (
            math.nan
            if formula.offset
            else np.average(undoing.mean(sample.target), 0, sample.weights)
        )
        return cls(undoing.name, undoing.inner[0], float(mean))

    def notes(self) -> list[str]:
        if not self.mean > 0:
            return []
        return [f"For scale, 1% of the mean {self.name} is {number(self.mean / 100, 3)}."]

    def difference(self, value: float, lower: float = math.nan, upper: float = math.nan) -> str:
        """Such as "1450 lower (95% interval: 1380 to 1520)"."""
        sizes, unit = np.array([value, lower, upper]), ""
        if self.rate:
            with np.errstate(over="ignore"):
                sizes, unit = 100 * np.expm1(sizes * self.rate), "%"
        (value, *ends), width = sizes.tolist(), abs(sizes[2] - sizes[1])
        lower, upper = sorted(ends)
        # Enough digits to tell the ends apart.
        sharpness = abs(value) / width / 5 if 0 < width < math.inf else 1.0
        digits = 3 + int(math.log10(min(max(sharpness, 1), 1e4)))

        def size(of: float) -> str:
            return f"{number(abs(of), digits)}{unit}"

        text = f"{size(value)} {'lower' if value < 0 else 'higher'}" if value else "the same"
        if not width > 0:
            return text
        if lower < 0 < upper:
            reach = f"{size(lower)} lower to {size(upper)} higher"
            return f"{text} (95% interval: {reach}, so the direction is uncertain)"
        return f"{text} (95% interval: {' to '.join(map(size, sorted(ends, key=abs)))})"


def described(effect: Effect, target: Target) -> list[str]:
    """Sentences, each of which compares mean predictions."""
    variables, name = effect.variables, effect.name
    features = variables.terms[name]
    if len(effect.grid) < 2:
        return ["It has one value in the rows drawn."]
    if effect.means.estimate.penalty and not effect.means.estimate.line.coef[features].any():
        return ["The penalty or constraint holds it at zero, so predictions do not depend on it."]
    seasons = [] if effect.levels else variables.seasons(name)
    if not (seasons or effect.means.estimable.any()):
        return ["Its effect is undetermined, as the rows never vary it apart from other columns."]
    if effect.levels and len(effect.levels) > MOST_LISTED:
        sentences = [_long_category(effect, effect.levels, target)]
    elif seasons:
        trend = effect.means.rows.copy()
        trend[:, [feature for season in seasons for feature in season.features]] = 0.0
        comparisons = _comparisons(effect, trend) if np.ptp(trend, axis=0).any() else []
        sentences = _compared(effect, [(f"{a}, seasons aside", b) for a, b in comparisons], target)
        sentences += [_season(effect, season, target) for season in seasons]
    else:
        comparisons = _comparisons(effect, effect.means.rows)
        sentences = _compared(effect, comparisons, target) + _turns(effect)
    if others := variables.partners(name):
        sentences.append(
            f"It shares a term with {series(others)}, so this is a mean over the rows."
        )
    return sentences


def _compared(effect: Effect, comparisons: list[tuple[str, Floats]], target: Target) -> list[str]:
    sentences = []
    for lead, difference in comparisons:
        found = Combinations(effect.means.estimate, difference[None], averages=True)
        columns = Statistics.of(found).columns(0.95)
        value, *ends = (columns[n][0] for n in ("estimate", "lower", "upper") if n in columns)
        sentences.append(
            f"{lead}, the difference is undetermined."
            if np.isnan(value)
            else f"{lead}, predicted {target.name} is {target.difference(value, *ends)}."
        )
    return sentences


def _comparisons(effect: Effect, rows: Floats) -> list[tuple[str, Floats]]:
    """What is compared, and the difference that it makes to the design's mean row."""
    variables, name, grid = effect.variables, effect.name, effect.grid
    if levels := effect.levels:
        base, known = variables.baseline(name), effect.means.estimable
        base = base if known[base] else int(known.argmax())
        return [
            (f"For {_level(name, level)} against {levels[base]}", rows[k] - rows[base])
            for k, level in enumerate(levels)
            if k != base
        ]
    values, is_date = variables.values(name), variables.is_date(name)
    if len(np.unique(values)) <= 2:
        return [(f"At {_at(effect, grid[-1])} against {_at(effect, grid[0])}", rows[-1] - rows[0])]
    if (slope := _slope(grid, rows)) is not None:
        if is_date:
            period = next((p for p, days in _DAYS_IN.items() if days < np.ptp(grid)), "second")
            return [(f"For each {period} later", slope * _DAYS_IN[period])]
        step = 10.0 ** math.floor(math.log10(np.ptp(effect.landmarks) / 2))
        step = max(step, 1.0) if (values % 1 == 0).all() else step
        return [(f"For each increase of {_in_units(effect, number(step))}", slope * step)]
    if grid[0] > 0 and not is_date and (slope := _slope(np.log(grid), rows)) is not None:
        return [("For each increase of 10%", slope * math.log(1.1))]
    seen = np.flatnonzero(np.isin(grid, values))
    jumps = np.flatnonzero(np.diff(rows[seen], axis=0).any(axis=1)) + 1
    if 0 < len(jumps) < MOST_LISTED:  # it has a few steps, so the middle of each stands for it
        places = [run[len(run) // 2] for run in np.split(seen, jumps)]
    else:
        places = list(np.searchsorted(grid, effect.landmarks))
    return [
        (f"At {_at(effect, grid[b])} against {_at(effect, grid[a])}", rows[b] - rows[a])
        for a, b in pairwise(places)
    ]


def _level(name: str, level: object) -> str:
    """A bare number would read as an amount."""
    return f"{name} {level}" if str(level).lstrip("-")[:1].isdigit() else str(level)


def _slope(x: Floats, rows: Floats) -> Floats | None:
    """Of the rows in x, if every feature is a straight line in it."""
    slope = (rows[-1] - rows[0]) / (x[-1] - x[0])
    bends = np.abs(rows - rows[0] - np.outer(x - x[0], slope)).max(axis=0)
    is_straight = bends <= 1e-7 * np.ptp(rows, axis=0) + 1e-12 * np.abs(rows).max()
    return slope if is_straight.all() else None


def _at(effect: Effect, value: float) -> str:
    if effect.variables.is_date(effect.name):
        date = effect.variables.on_axis(effect.name, np.array(value))
        return str(np.datetime_as_string(date, "D" if np.ptp(effect.grid) > 30 else "auto"))
    digits = 4 + int(math.log10(max(abs(value) / np.ptp(effect.grid), 1)))
    return _in_units(effect, number(value, digits))


def _in_units(effect: Effect, amount: str) -> str:
    """A duration's own unit may be any other."""
    if not effect.variables.is_duration(effect.name):
        return amount
    return f"{amount} {'day' if amount == '1' else 'days'}"


def _turns(effect: Effect) -> list[str]:
    """Where a curve peaks or dips well inside the rows' range, and not on a plateau."""
    curve, turns = effect.curve, []
    if effect.levels or np.isnan(curve).any():
        return []
    for word, heights in ("highest", curve), ("lowest", -curve):
        first, *ties = np.flatnonzero(heights >= heights.max() - 1e-9 * np.ptp(curve))
        if effect.landmarks[0] < effect.grid[first] < effect.landmarks[-1] and not ties:
            place = rounded(effect.grid[[first]], np.ptp(effect.landmarks))[0]
            turns.append(f"{word} near {_at(effect, place)}")
    return [f"The fitted curve is {series(turns)}."] if turns else []


def _long_category(effect: Effect, levels: list[object], target: Target) -> str:
    count, known = f"its {len(levels):,} levels", np.count_nonzero(effect.means.estimable)
    lead = count if known == len(levels) else f"the {known:,} of {count} that are determined"
    extent = _extent(effect.curve, lambda k: f"for {_level(effect.name, levels[k])}", target)
    return f"Among {lead}, {extent}." if extent else f"No difference among {count} is determined."


def _season(effect: Effect, season: Season, target: Target) -> str:
    rows, own = effect.means.rows, np.zeros_like(effect.means.rows)
    own[:, season.features] = (rows - rows[0])[:, season.features]
    found = Combinations(effect.means.estimate, own, averages=True)
    lead = f"Through {series(season.factors)}"
    if not found.estimable.all():
        return f"{lead}, the difference is undetermined."
    if phases := effect.variables.phases(season, effect.name, effect.grid):
        extent = _extent(found.values, lambda k: f"at {phases[k]}", target)
    else:
        extent = _extent(
            found.values, lambda k: f"near {_at(effect, effect.grid[k])}", target, _SAME_PHASE
        )
    return f"{lead}, {extent or 'the prediction is the same'}."


def _extent(curve: Floats, place: Callable[[int], str], target: Target, slack: float = 0) -> str:
    """With no interval, as the two places are picked for being far apart. Empty if it is flat."""
    heights = curve * math.copysign(1, target.rate or 1)
    least, most = np.nanmin(heights), np.nanmax(heights)
    low = int(np.argmax(heights <= least + slack * (most - least)))
    high = int(np.argmax(heights >= most - slack * (most - least)))
    if low == high:
        return ""
    return (
        f"predicted {target.name} is least {place(low)} and greatest {place(high)}, where it is "
        f"{target.difference(curve[high] - curve[low])}"
    )
