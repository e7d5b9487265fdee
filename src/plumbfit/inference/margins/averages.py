"""The design's mean row under some settings, and its mean slope, from sums that take one pass.

A feature is a product of factors. Those that a setting decides are the same on every row, so the
others are summed once, however many settings there are.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.core.factor import Line
from plumbfit.design.encoder import Encoder, FormulaRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.errors import InputError
from plumbfit.inference.margins.cases import (
    Cases,
    Family,
    Members,
    UndefinedTermError,
    cell_count,
    cells_of,
)
from plumbfit.inference.margins.slopes import slopes_of, variables_in
from plumbfit.inference.predicting.original_scale import Original
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import high_part

MOST_NUMBERS = 20_000_000
"""Of results × terms."""

NO_ROWS = "There are no complete rows to average over, among any that the model's where keeps."


def require_room(results: int, features: int) -> None:
    if results * features > MOST_NUMBERS:
        raise InputError(
            f"{results:,} results on {features:,} terms are past the limit of {MOST_NUMBERS:,} "
            "numbers. Ask for fewer, with at, against or a coarser by."
        )


class Sum(Protocol):
    def of(self, cases: Cases) -> Floats:
        """Its first axis has an entry a group, and its last an entry a cell."""


@dataclass(frozen=True)
class Plain:
    family: Family
    origin: float = 0.0  # what is taken off each row's value

    def of(self, cases: Cases) -> Floats:
        return cases.sums(cases.product(self.family.numbers), self.family.categories, self.origin)


@dataclass(frozen=True)
class _Absorbed:
    def of(self, cases: Cases) -> Floats:
        return cases.sums(np.array(0.0) if cases.absorbed is None else cases.absorbed)


COUNT, ABSORBED = Plain(Family()), _Absorbed()


@dataclass(frozen=True)
class _Slope:
    """One part of the product rule: a factor's slope, times the rest."""

    variable: str
    factor: str
    rests: tuple[tuple[int, Family], ...]  # each with the factor's column

    def of(self, cases: Cases) -> Floats:
        transform = cases.design.formula.factors[self.factor].transform
        slopes = slopes_of(transform, self.variable, cases.scope)
        with np.errstate(all="ignore"):
            products = (slopes[k] * high_part(cases.product(r.numbers)) for k, r in self.rests)
            pairs = zip(products, self.rests, strict=True)
            return np.hstack([cases.sums(np.asarray(v), r.categories) for v, (_, r) in pairs])


@dataclass(frozen=True, eq=False)
class _AtEach:
    """For factors that read both a column that is set and one that is not."""

    settings: Cases
    family: Family
    origin: float

    def of(self, cases: Cases) -> Floats:
        moved = (cases.at(self.settings, row) for row in range(len(self.settings)))
        return np.stack(list(map(Plain(self.family, self.origin).of, moved)), axis=1)


@dataclass(frozen=True)
class GroupSums:
    """Those of two sets of rows add."""

    groups: list[object]
    sums: list[Floats]

    @classmethod
    def of(cls, wanted: Sequence[Sum], cases: Cases, features: int = 1) -> "GroupSums":
        if not len(cases):
            return cls([], [])
        groups = [None] if cases.groups is None else cases.groups.levels.tolist()
        require_room(len(groups), features)
        return cls(groups, [each.of(cases) for each in wanted])

    @classmethod
    def of_batch(cls, wanted: Sequence[Sum], encoder: Encoder, batch: Batch) -> "GroupSums":
        return cls.of(wanted, cases_of(encoder, batch), len(encoder.keys))

    def __add__(self, other: "GroupSums") -> "GroupSums":
        if not (self.groups and other.groups):
            return self if self.groups else other
        places = {g: k for k, g in enumerate(dict.fromkeys(self.groups + other.groups))}
        require_room(len(places), sum(each[0].size for each in self.sums))
        sums = [np.zeros((len(places), *each.shape[1:])) for each in self.sums]
        for side in self, other:
            rows = [places[group] for group in side.groups]
            for total, part in zip(sums, side.sums, strict=True):
                total[rows] += part
        return GroupSums(list(places), sums)

    def means(self, wanted: Sequence[Sum]) -> dict[Sum, Floats]:
        """`wanted` starts with `COUNT`."""
        if not self.groups:
            raise InputError(NO_ROWS)
        counts = self.sums[0].ravel()
        return {w: (each.T / counts).T for w, each in zip(wanted, self.sums, strict=True)}


def cases_of(encoder: Encoder, batch: Batch) -> Cases:
    encoded = replace(encoder, roles=replace(encoder.roles, keep_weightless=False)).encode(batch)
    block, design, levels = encoded.block, encoder.design, encoder.levels
    groups = None if block.groups is None else block.groups.used()
    labels = {} if encoded.lacking else encoded.labels  # which would still have those rows
    cases = Cases(design, levels, encoded.batch, {}, labels, block.weights, groups)
    if (effects := block.effects) and effects.values is not None:
        cases.absorbed = effects.total(effects.values)
    return cases


def gathered(
    rows: FormulaRows | Cases, sums: Sequence[Sum]
) -> tuple[list[object], dict[Sum, Floats]]:
    """The groups, and each sum's mean in each."""
    wanted = list(dict.fromkeys([COUNT, *sums]))
    if isinstance(rows, Cases):
        totals = GroupSums.of(wanted, rows)
    else:
        totals = rows.batches.fold(
            partial(GroupSums.of_batch, wanted, rows.encoder), GroupSums.__add__
        )
    return totals.groups, totals.means(wanted)


class Averaged(NamedTuple):
    """groups × results × features, about the line's shift; with their values, if not linear."""

    rows: Floats
    values: Floats | None = None


def _finite(rows: Floats, what: str, fix: str = "Choose others, with at") -> Floats:
    if not np.isfinite(rows).all():
        raise UndefinedTermError(f"{what} is undefined or infinite. {fix}.")
    return rows


@dataclass(frozen=True)
class MeanRows:
    """The mean row of the design when every row takes each of the settings."""

    families: Mapping[Family, Members]
    settings: Cases
    line: Line

    @cached_property
    def _decided(self) -> set[str]:
        uses, given = set(self.settings.batch.columns), self.settings.given
        factors = self.settings.design.formula.factors.items()
        return {n for n, f in factors if n in given or uses.issuperset(f.transform.row_uses())}

    @cached_property
    def _parts(self) -> list[tuple[Family, Members, Plain | _AtEach]]:
        mixed, parts = self.settings.set_by(self.settings) - self._decided, []
        for family, members in self.families.items():
            rest = family.without(self._decided)
            own = self.families.get(rest) if rest.numbers and not rest.categories else None
            origin = float(self.line.shift[own.features[0]]) if own else 0.0
            is_mixed = mixed & rest.factors
            summed = _AtEach(self.settings, rest, origin) if is_mixed else Plain(rest, origin)
            parts.append((family, members, summed))
        return parts

    @property
    def sums(self) -> list[Sum]:
        return [summed for _, _, summed in self._parts]

    def finish(self, means: Mapping[Sum, Floats], line: Line) -> Averaged:
        settings, groups = self.settings, len(means[COUNT])
        require_room(groups * len(settings), len(line.coef))
        rows = np.empty((groups, len(settings), len(line.coef)))
        for family, (features, codes), summed in self._parts:
            decided = family.without(summed.family.factors)
            parts = np.zeros((2, len(settings)))  # the high and the low
            product = settings.product(decided.numbers)
            parts[: max(product.ndim, 1)] = product
            shares = parts[..., None]
            for name in decided.categories:
                shares = shares * (settings.columns(name)[0][:, None] == codes[name])
            rests = means[summed][..., cells_of(summed.family.categories, codes, settings.levels)]
            rests = rests if rests.ndim == 3 else rests[:, None]
            # The large parts cancel against the shift before the small ones join.
            major, minor = (summed.origin, rests) if summed.origin else (rests, 0.0)
            with np.errstate(invalid="ignore"):
                about = shares[0] * major - np.where(features, line.shift[features], 0.0)
                rows[..., features] = about + (shares[0] * minor + shares[1] * major)
        return Averaged(_finite(rows, "At these values, a term"))


@dataclass(frozen=True)
class MeanSteps:
    """The mean row at each level, less that at the baseline."""

    at_each: MeanRows
    baseline: int
    levels: list[str]  # the others

    @property
    def sums(self) -> list[Sum]:
        return self.at_each.sums

    def finish(self, means: Mapping[Sum, Floats], line: Line) -> Averaged:
        rows = self.at_each.finish(means, line).rows
        return Averaged(np.delete(rows, self.baseline, axis=1) - rows[:, [self.baseline]])


@dataclass(frozen=True)
class MeanSlope:
    """The mean derivative of the design's row in one variable."""

    inputs: FormulaInputs
    families: Mapping[Family, Members]
    variable: str
    levels = (None,)  # its one result is for no level

    @cached_property
    def _parts(self) -> list[tuple[_Slope, list[Members]]]:
        parts = []
        for name, factor in self.inputs.design.formula.factors.items():
            if self.variable in variables_in(factor.transform):
                found = [(f, k) for f in self.families for n, k in f.numbers if n == name]
                rests = tuple((k, family.without([name])) for family, k in found)
                members = [self.families[family] for family, _ in found]
                parts += [(_Slope(self.variable, name, rests), members)] if found else []
        return parts

    @property
    def sums(self) -> list[Sum]:
        return [summed for summed, _ in self._parts]

    def finish(self, means: Mapping[Sum, Floats], line: Line) -> Averaged:
        rows, levels = np.zeros((len(means[COUNT]), 1, len(line.coef))), self.inputs.levels
        for summed, members in self._parts:
            start = 0
            for (_, rest), (features, codes) in zip(summed.rests, members, strict=True):
                cells = start + cells_of(rest.categories, codes, levels)
                rows[:, 0, features] += means[summed][:, cells]
                start += cell_count(rest.categories, levels)
        what = f"On some rows, the slope in {self.variable}"
        return Averaged(_finite(rows, what, "Leave out those rows, or that column"))


@dataclass(frozen=True, eq=False)
class MeanOnOriginal:
    """The mean prediction on the target's own scale, and its gradient, under each setting."""

    families: Mapping[Family, Members]
    settings: Cases
    line: Line
    original: Original

    @property
    def sums(self) -> list[Sum]:
        return [self]

    def _fitted(self, cases: Cases) -> Array:
        line = self.line
        fitted = np.full(len(cases), line.level)
        fitted += 0.0 if cases.absorbed is None else cases.absorbed
        for family, (features, codes) in list(self.families.items())[1:]:
            values = np.atleast_2d(cases.product(family.numbers))
            if names := family.categories:
                coef = np.zeros(cell_count(names, cases.levels))
                coef[cells_of(names, codes, cases.levels)] = line.coef[features]
                fitted += coef[cases.cells(names)] * values[0]
                fitted -= line.coef[features] @ line.shift[features]
            else:
                centred = values[0] - line.shift[features] + values[1:].sum(axis=0)
                fitted += line.coef[features] * centred
        return fitted

    def of(self, cases: Cases) -> Floats:
        groups = 1 if cases.groups is None else len(cases.groups.levels)
        require_room(groups * len(self.settings), len(self.line.coef))
        sums = np.empty((groups, len(self.settings), len(self.line.coef) + 1))
        for row in range(len(self.settings)):
            moved = cases.at(self.settings, row)
            with np.errstate(all="ignore"):
                fitted = self._fitted(moved)
                sums[:, row, -1:] = moved.sums(self.original.mean(fitted))
                slopes = self.original.slope(fitted)
                moved.weights = slopes if cases.weights is None else slopes * cases.weights
            for family, (features, codes) in self.families.items():
                cells = cells_of(family.categories, codes, cases.levels)
                sums[:, row, features] = Plain(family).of(moved)[:, cells]
        return sums

    def finish(self, means: Mapping[Sum, Floats], line: Line) -> Averaged:
        rows = _finite(means[self][..., :-1], "At these values, a term")
        return Averaged(rows - rows[..., :1] * np.append(0.0, line.shift[1:]), means[self][..., -1])
