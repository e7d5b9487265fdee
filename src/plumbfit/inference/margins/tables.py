"""Means, contrasts and effects, as the columns of their tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, get_args

import numpy as np

from plumbfit.arrays import Array, Integers
from plumbfit.checks import check_choice, check_number
from plumbfit.core.factor import Line
from plumbfit.design.encoder import FormulaRows
from plumbfit.design.roles import Purpose, Role, Roles
from plumbfit.errors import InputError, UnavailableError
from plumbfit.inference.conclusions.combinations import (
    Combinations,
    Statistics,
    relations_of,
    report_gaps,
)
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.margins.arrays import as_formula
from plumbfit.inference.margins.averages import (
    ABSORBED,
    Averaged,
    MeanOnOriginal,
    MeanRows,
    MeanSlope,
    MeanSteps,
    gathered,
    require_room,
)
from plumbfit.inference.margins.cases import Family, Members, families_of
from plumbfit.inference.margins.multiplicity import Adjustment, adjusted
from plumbfit.inference.margins.settings import Axis, Settable, position_of
from plumbfit.inference.margins.slopes import variables_in
from plumbfit.inference.predicting.original_scale import Original

Columns: TypeAlias = dict[str, Sequence[object] | Array]

_STATISTICS = ("estimate", "se", "t", "p", "lower", "upper")


class Means(NamedTuple):
    """A row of `averaged` for each family, and in it one for each value of the `axis`."""

    axis: Axis
    families: Columns  # what tells them apart: `by`, and the other columns of `at`
    averaged: Averaged


@dataclass
class Averaging:
    """A model, and the rows to average over."""

    estimate: Estimate
    settable: Settable
    rows: FormulaRows
    by: list[str]
    balanced: bool

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        data: object,
        by: str | Sequence[str] | None,
        weights: Role | None,
        balanced: bool = False,
    ) -> "Averaging":
        names = _names("by", by)
        if balanced not in (True, False):
            raise InputError(f"balanced must be True or False, not {balanced!r}.")
        inputs, data = as_formula(estimate.inputs, data)
        roles = Roles(weights, groups=() if balanced else tuple(names))
        rows = inputs.rows(data, None, Purpose.AVERAGES, roles)
        return cls(estimate, Settable(inputs), rows, names, balanced)

    @property
    def _line(self) -> Line:
        """With any offset as one more feature, which `_table` takes off again."""
        line = self.estimate.line
        if not self.settable.design.formula.offset:
            return line
        return replace(line, coef=np.append(line.coef, 1.0), shift=np.append(line.shift, 0.0))

    def means(self, column: str, at: object, original: Original | None = None) -> Means:
        settable, line = self.settable, self._line
        name = settable.named(column)
        fixed = at if isinstance(at, Mapping) else {} if at is None else {name: at}
        given = {settable.named(key): values for key, values in fixed.items()}
        crossed = list(map(settable.named, self.by)) if self.balanced else []
        names = [*dict.fromkeys(n for n in (*crossed, *given) if n != name), name]
        if twice := set(self.by) & {name, *(() if self.balanced else given)}:
            raise InputError(f"{min(twice)} is set in every row, so take it out of by.")
        unknown = settable.uses if self.balanced else names
        unknown = [n for n in unknown if n not in given and settable.needs_profile(n)]
        if unknown and not self.balanced:
            self.rows.batches.require_rereadable(f"Without at=, choosing values for {name}")
        profiles = settable.profiles(self.rows, unknown)
        axes = [
            settable.axis(n, given[n]) if n in given else settable.default_axis(n, profiles.get(n))
            for n in names
        ]
        (settings, places), count = settable.grid(axes), len(axes[-1].shown)
        require_room(len(settings), len(line.coef))
        parts = families_of(settable.inputs, with_offset=True), settings, line
        asked = MeanOnOriginal(*parts, original) if original else MeanRows(*parts)
        over = settable.balanced(profiles, axes) if self.balanced else self.rows
        groups, sums = gathered(over, [*asked.sums, ABSORBED])
        order, families = self._ordered(groups, len(settings) // count)
        for axis, picks in zip(axes[:-1], places, strict=False):
            families[axis.name] = _taken(axis.shown, np.tile(picks[::count], len(groups)))
        rows, values = asked.finish(sums, line)
        if values is None and self.estimate.effects:
            values = rows @ np.append(line.level, line.coef[1:]) + sums[ABSORBED]
        rows = rows[order].reshape(-1, count, len(line.coef))
        return Means(axes[-1], families, Averaged(rows, None if values is None else values[order]))

    def _ordered(self, groups: list[object], repeats: int) -> tuple[list[int], Columns]:
        """The groups in the model's order of levels, or else sorted; and their columns."""
        names = [] if self.balanced else self.by
        keys = [group if isinstance(group, tuple) else (group,) for group in groups]
        ranks = [{v: k for k, v in enumerate(self.settable.levels.get(n, ()))} for n in names]

        def rank(place: int) -> list[tuple[int, bool, object]]:
            pairs = zip(ranks, keys[place], strict=False)
            return [(known.get(v, len(known)), isinstance(v, str), v) for known, v in pairs]

        order = sorted(range(len(groups)), key=rank)
        picks = np.repeat(order, repeats)
        return order, {name: [keys[g][k] for g in picks] for k, name in enumerate(names)}

    def effects(self, columns: str | Sequence[str] | None, level: float) -> Columns:
        line, families = self._line, families_of(self.settable.inputs, with_offset=True)
        asked = {name: self._effect_of(name, families) for name in self._variables(columns)}
        groups, sums = gathered(self.rows, [each for one in asked.values() for each in one.sums])
        names = [name for name, effect in asked.items() for _ in effect.levels]
        levels = [level for effect in asked.values() for level in effect.levels]
        require_room(len(groups) * len(names), len(line.coef))
        parts = [effect.finish(sums, line).rows for effect in asked.values()]
        rows = np.hstack([np.empty((len(groups), 0, len(line.coef))), *parts])
        order, keys = self._ordered(groups, len(names))
        own: Columns = {"column": names * len(groups), "level": levels * len(groups)}
        return _table(self.estimate, keys, own, Averaged(rows[order]), level)

    def _effect_of(self, name: str, families: Mapping[Family, Members]) -> MeanSlope | MeanSteps:
        settable, inputs = self.settable, self.settable.inputs
        if not (name in settable.steps or (name in settable.uses and settable.is_discrete(name))):
            return MeanSlope(inputs, families, name)
        profile = None
        if settable.needs_profile(name):
            self.rows.batches.require_rereadable(f"Finding the levels of {name}")
            profile = settable.profiles(self.rows, [name])[name]
        axis, factor = settable.default_axis(name, profile), settable.factor_of.get(name, name)
        baseline = inputs.design.baselines(inputs.levels).get(factor, axis.shown[0])
        base = position_of(name, baseline, axis.shown)
        levels = [str(value) for place, value in enumerate(axis.shown) if place != base]
        return MeanSteps(MeanRows(families, settable.grid([axis])[0], self._line), base, levels)

    def _variables(self, columns: str | Sequence[str] | None) -> list[str]:
        """Those asked for. A column stands for its slope, and for each factor that it steps."""
        settable, found = self.settable, dict[str, list[str]]()
        for name, factor in settable.design.formula.factors.items():
            for column in factor.columns:
                made = [name] if name in settable.steps else variables_in(factor.transform)
                made = [n for n in made if n == column or n not in settable.uses]
                found.setdefault(column, []).extend(
                    [column] if settable.is_discrete(column) else made
                )
        every = list(dict.fromkeys(name for made in found.values() for name in made))
        if columns is None:
            return [name for name in every if name not in settable.absorbed]
        named = [settable.named(name, every) for name in _names("columns", columns)]
        if stepping := [name for name in named if found.get(name) == []]:
            raise InputError(
                f"{stepping[0]} has no slope. Compare its values with contrasts and at."
            )
        return list(dict.fromkeys(n for name in named for n in found.get(name, [name])))


def _names(option: str, given: str | Sequence[str] | None) -> list[str]:
    names = [] if given is None else [given] if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputError(f"{option} must be a column's name, or a list of names.")
    return list(dict.fromkeys(names))


def _taken(values: Sequence[object] | Array, picks: Integers) -> Sequence[object] | Array:
    return values[picks] if isinstance(values, np.ndarray) else [values[k] for k in picks.tolist()]


def _repeated(columns: Columns, times: int) -> Columns:
    return {n: _taken(v, np.arange(len(v)).repeat(times)) for n, v in columns.items()}


def _table(
    estimate: Estimate,
    keys: Columns,
    own: Columns,
    averaged: Averaged,
    level: float,
    original: Original | None = None,
) -> Columns:
    """A column of the user's that has one of the table's own names gains an underscore."""
    check_number("level", level, high=1, above=True)
    rows = averaged.rows.reshape(-1, averaged.rows.shape[-1])
    features, offsets = np.hsplit(rows, [len(estimate.line.coef)])
    found = Combinations(estimate, features, averages=True)
    values = found.values + offsets.sum(axis=1) if averaged.values is None else averaged.values
    statistics = Statistics.of(found, values.ravel())
    if original and statistics.se is not None:
        beside = original.smearing_error(statistics.values)
        statistics = statistics._replace(se=np.hypot(statistics.se, beside))
    table: Columns = {}
    for name, column in keys.items():
        while name in {*_STATISTICS, *own, *table}:
            name += "_"
        table[name] = column
    table |= own
    if not (found.estimable & found.supported).all():
        cells = (
            [(n, v[k]) for n, v in table.items() if v[k] is not None] for k in range(len(rows))
        )
        report_gaps(found, [", ".join(f"{n} {v}" for n, v in pairs) for pairs in cells])
    return table | statistics.columns(level)


def means_table(
    estimate: Estimate, found: Means, level: float, original: Original | None
) -> Columns:
    count, families = len(found.axis.shown), len(found.averaged.rows)
    keys = _repeated(found.families, count)
    keys[found.axis.name] = _taken(found.axis.shown, np.tile(np.arange(count), families))
    if estimate.effects:
        withheld = Covariance(withheld="it needs those of the absorbed effects")
        estimate = replace(estimate, covariance=withheld)
    return _table(estimate, keys, {}, found.averaged, level, original)


def require_means(estimate: Estimate, balanced: bool) -> None:
    """Absorbed effects cancel in a contrast, but are a part of each mean."""
    if estimate.effects and (balanced or relations_of(estimate)):
        raise UnavailableError(
            "With absorbed effects, means can be neither balanced nor from dependent columns, "
            "though contrasts can. Write the effects as terms, with C()."
        )


def contrasts_table(
    estimate: Estimate, found: Means, against: object, adjust: Adjustment, level: float
) -> Columns:
    check_choice("adjust", adjust, get_args(Adjustment))
    (name, shown, *_), rows = found.axis, found.averaged.rows
    families, count, features = rows.shape
    if count < 2:
        raise InputError(f"A contrast needs two values of {name}, and there is one.")
    later: Integers
    earlier: Integers
    if against is None:
        require_room(families * count * (count - 1) // 2, features)
        later, earlier = np.tril_indices(count, -1)
    else:
        earlier = np.full(count - 1, position_of(name, against, shown))
        later = np.delete(np.arange(count), earlier[0])
    sides = {"level": later, "against": earlier}
    own = {side: _taken(shown, np.tile(picks, families)) for side, picks in sides.items()}
    keys, differences = _repeated(found.families, len(later)), rows[:, later] - rows[:, earlier]
    table = _table(estimate, keys, own, Averaged(differences), level)
    if "se" in table:
        values, se, t, p = (
            np.reshape(np.asarray(table[n]), (families, -1)) for n in _STATISTICS[:4]
        )
        p, reach = adjusted(t, p, count, estimate.df_errors, level, adjust)
        ends = (values - reach * se).ravel(), (values + reach * se).ravel()
        table |= {"p": p.ravel(), "lower": ends[0], "upper": ends[1]}
    return table
