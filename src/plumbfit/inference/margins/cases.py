"""Rows as a formula's factors see them, whether they are data or settings, and sums over them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.core.data.doubles import split_integers
from plumbfit.core.data.labels import Labels
from plumbfit.design.design import Design, Levels
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.errors import InputError
from plumbfit.formula.coding import Key, Numbers
from plumbfit.formula.transform import Scope
from plumbfit.formula.transforms.categories import SumCoded
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import high_part
from plumbfit.sources.names import listing, suggestion


class UndefinedTermError(InputError):
    """At the values that were set, a term has none that the model can use."""


class Family(NamedTuple):
    """A product of numbers, within each combination of the levels of some categories."""

    numbers: Numbers = ()
    categories: tuple[str, ...] = ()

    @property
    def factors(self) -> set[str]:
        return {*self.categories, *(name for name, _ in self.numbers)}

    def without(self, factors: Collection[str]) -> "Family":
        numbers = tuple(pair for pair in self.numbers if pair[0] not in factors)
        return Family(numbers, tuple(name for name in self.categories if name not in factors))


class Members(NamedTuple):
    """A family's features, and each one's level of each category, by position."""

    features: Integers
    codes: dict[str, Integers]


def families_of(inputs: FormulaInputs, with_offset: bool = False) -> dict[Family, Members]:
    found: dict[Family, list[list[int]]] = {}
    places = {name: {v: k for k, v in enumerate(levels)} for name, levels in inputs.levels.items()}
    keys, offset = inputs.keys[:-1], inputs.design.formula.offset
    keys += [Key(((offset.name, 0),))] if offset and with_offset else []
    for feature, key in enumerate(keys):
        family = Family(key.numbers, tuple(name for name, _ in key.levels))
        found.setdefault(family, []).append([feature, *(places[n][v] for n, v in key.levels)])
    tables = {family: np.array(rows).T for family, rows in found.items()}
    return {
        family: Members(table[0], dict(zip(family.categories, table[1:], strict=True)))
        for family, table in tables.items()
    }


def cell_count(names: tuple[str, ...], levels: Levels) -> int:
    return math.prod(len(levels[name]) for name in names)


def cells_of(names: tuple[str, ...], codes: Mapping[str, Integers], levels: Levels) -> Integers:
    """A position for each combination of these categories' levels; 0 if there are none."""
    return reduce(lambda cells, n: cells * len(levels[n]) + codes[n], names, np.zeros(1, np.int64))


@dataclass
class Cases:
    """Each factor is worked out when first needed, unless it is `given`."""

    design: Design
    levels: Levels
    batch: Batch
    given: dict[str, Array] = field(default_factory=dict)  # a category's by position in `levels`
    labels: Mapping[str, Labels] = field(default_factory=dict)  # already in the model's spelling
    weights: Array | None = None
    groups: Labels | None = None
    absorbed: Floats | None = None  # what absorbed effects add to each row's prediction
    _known: dict[str, list[Array]] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.batch.rows

    @property
    def scope(self) -> Scope:
        return Scope(self.batch, self.design.states)

    def columns(self, name: str) -> list[Array]:
        transform = self.design.formula.factors[name].transform
        if name in self.given and isinstance(transform, SumCoded) and name not in self.levels:
            return transform.contrasts(self.given[name], self.design.states)
        if name in self.given:
            return [self.given[name]]
        if name not in self._known:
            if name in self.levels:
                labels = self.labels.get(name)
                labels = transform.labels(self.scope) if labels is None else labels
                self._known[name] = [self._codes(name, labels)]
            else:
                self._known[name] = transform.columns(self.scope)
        return self._known[name]

    def _codes(self, name: str, labels: Labels) -> Integers:
        known, found = self.levels[name], labels.levels.tolist()
        places = {level: place for place, level in enumerate(known)}
        codes: Integers = np.array([*(places.get(level, -1) for level in found), -1])[labels.codes]
        if codes.min() < 0:
            level = [*found, None][labels.codes[codes.argmin()]]
            raise UndefinedTermError(
                f"{name} would be {'undefined' if level is None else repr(level)}, which the model "
                f"has not seen.{suggestion(str(level), list(map(str, known)))} It knows "
                f"{listing(known)}."
            )
        return codes

    def product(self, numbers: Numbers) -> Array:
        """It has low parts where the model's own column has."""
        columns = [self.columns(name)[k] for name, k in numbers] or [np.array(1.0)]
        if len(columns) == 1:
            return split_integers(columns[0])
        with np.errstate(all="ignore"):
            return reduce(
                lambda a, b: np.multiply(high_part(a), high_part(b), dtype=float), columns
            )

    def cells(self, names: tuple[str, ...]) -> Integers:
        return cells_of(names, {name: self.columns(name)[0] for name in names}, self.levels)

    def sums(self, values: Array, names: tuple[str, ...] = (), origin: float = 0.0) -> Floats:
        """groups × these categories' cells: the weighted sums of the values less `origin`."""
        count, groups, weights = cell_count(names, self.levels), 1, self.weights
        codes = self.cells(names) if names else None
        if self.groups is not None:
            groups = len(self.groups.levels)
            codes = self.cells(names) + self.groups.codes.astype(np.int64) * count

        def total(terms: Array | None) -> Floats:
            if weights is not None:
                terms = weights if terms is None else terms * weights
            if codes is not None:
                return np.bincount(codes, terms, groups * count).astype(float)
            return np.array([len(self) if terms is None else terms.sum(dtype=float)])

        # Values far from zero are summed about the least of them, which keeps their digits.
        high = high_part(values)
        least = float(np.clip(0, high.min(), high.max()))
        with np.errstate(all="ignore"):
            result = total(None) * (least - origin)
            if values.ndim:
                rest = np.subtract(high, least, dtype=float)
                result += total(rest + values[1] if values.ndim == 2 else rest)
        return result.reshape(groups, count)

    def set_by(self, settings: "Cases") -> set[str]:
        """The factors that these settings touch."""
        uses, factors = settings.batch.columns.keys(), self.design.formula.factors.items()
        return {n for n, f in factors if n in settings.given or uses & set(f.transform.row_uses())}

    def at(self, settings: "Cases", row: int) -> Self:
        """With one row of the settings in every row."""
        picks, touched = np.full(len(self), row), self.set_by(settings)
        columns = {**self.batch.columns, **settings.batch.take(picks).columns}
        return replace(
            self,
            batch=replace(self.batch, columns=columns),
            given=self.given | {name: values[picks] for name, values in settings.given.items()},
            labels={name: labels for name, labels in self.labels.items() if name not in touched},
            _known={name: known for name, known in self._known.items() if name not in touched},
        )
