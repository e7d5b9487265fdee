"""A formula bound to the readings of its columns: it turns batches into blocks of numbers."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Self, TypeAlias

import numpy as np

from plumbfit.arrays import Array, Flags, Integers
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.rows import Block
from plumbfit.core.data.sparse import SparseColumns
from plumbfit.core.moments import TERM_LIMIT
from plumbfit.design.references import possible_references
from plumbfit.design.role_columns import RoleColumns
from plumbfit.errors import InputError
from plumbfit.formula.coding import ONES, TARGET, Coding, Key, Numbers, TermColumn, coding_of
from plumbfit.formula.terms import Factor, Formula, Term
from plumbfit.formula.transform import Scope, States, Transform
from plumbfit.formula.transforms.arithmetic import add
from plumbfit.sources.batch import Batch, missing_cells
from plumbfit.sources.columns.conversion import high_part, level_for
from plumbfit.sources.columns.kinds import Kind, Level, Need, Reading, Use
from plumbfit.sources.names import in_formula, listing

Levels: TypeAlias = Mapping[str, Sequence[Level]]
"""Of each category, in order."""

Rename: TypeAlias = Callable[[str, Labels, Batch], Labels]
"""Checks and respells a category's levels."""


@dataclass
class Encoded:
    """A batch's complete rows. The block's stored columns have one key each, and no places yet."""

    block: Block
    keys: list[Key]
    batch: Batch  # the rows that were kept
    labels: dict[str, Labels]
    missing: Counter[str] = field(default_factory=Counter)  # cells, by column
    dropped: int = 0
    effects: dict[str, Labels] = field(default_factory=dict)
    lacking: bool = False  # whether rows were left out, as their effects have no value


@dataclass(frozen=True)
class Design:
    formula: Formula
    readings: Mapping[Use, Reading]
    states: States
    flags: frozenset[str]  # true/false columns, which may be coded as categories
    references: frozenset[str]  # terms that leave out a baseline, even where R would keep it

    @classmethod
    def of(cls, formula: Formula, readings: Mapping[Use, Reading], states: States) -> Self:
        own = {use: readings[use] for use in formula.uses()}
        return cls(formula, own, states, flags_of(formula, own), references_of(formula, own))

    @cached_property
    def coding(self) -> Coding:
        formula = self.formula
        categories = _categories_of(formula, self.readings)
        coding = coding_of(
            formula.terms, formula.intercept, categories, self.flags, self.references
        )
        return coding.with_sums(self.states) if formula.learners else coding

    @property
    def categories(self) -> dict[str, Factor]:
        return self.coding.categories

    @cached_property
    def dense_numbers(self) -> list[Numbers]:
        """The products of numbers. Those under a category are kept too, for their ranges."""
        return list(dict.fromkeys(numbers for numbers, _ in self.coding.families if numbers))

    @cached_property
    def _number_factors(self) -> dict[str, Transform]:
        factors = self.formula.factors
        return {name: factors[name].transform for key in self.dense_numbers for name, _ in key}

    @cached_property
    def _sources(self) -> dict[str, list[Use]]:
        """For each number factor, the columns whose rounding it inherits. A test inherits none."""
        return {name: t.row_uses() for name, t in self._number_factors.items() if not t.is_test}

    @cached_property
    def feature_row_uses(self) -> list[Use]:
        """The cells that a row needs for a prediction, its lags among them."""
        if not self.formula.lags:
            return self.formula.feature_uses
        factors = *self.formula.factors.values(), *self.formula.effect_factors
        return list(dict.fromkeys(use for f in factors for use in f.transform.row_uses()))

    @cached_property
    def _row_uses(self) -> list[Use]:
        target = self.formula.target.transform.row_uses()
        return list(dict.fromkeys([*target, *self.feature_row_uses]))

    @cached_property
    def _trusted(self) -> set[Use]:
        """Uses whose NaN is sure to reach the kernel, which checks for it anyway."""
        if any(learner.learns_from_complete_rows for learner in self.formula.learners):
            return set()  # as it may not know the level of an incomplete one
        factors = (self.formula.target, *self.formula.factors.values())
        plain = {f.name for f in factors if f.is_plain and f.name not in self.categories}
        others = {use for f in factors if f.name not in plain for use in f.transform.uses()}
        others.update(use for f in self.formula.effect_factors for use in f.transform.uses())
        return self.readings.keys() - others

    @cached_property
    def _partial(self) -> dict[str, Transform]:
        """The categories whose argument may leave a row without a level."""
        factors = *self.formula.factors.values(), *self.formula.effect_factors
        return {f.name: f.transform.arguments[0] for f in factors if f.is_marked}

    def extrapolated(self, encoded: Encoded, ranges: Mapping[Key, tuple[float, float]]) -> Flags:
        """The rows beyond a spline's knots, or the fitted range of any product of numbers."""
        flags, factors = np.zeros(encoded.batch.rows, bool), self._number_factors
        for transform in factors.values():
            if (beyond := transform.beyond(Scope(encoded.batch, self.states))) is not None:
                flags |= beyond
        stored = dict(reversed(list(zip(encoded.keys[1:], encoded.block.dense, strict=False))))
        for key, (low, high) in ranges.items():
            if not all(factors[name].knows_range for name, _ in key.numbers):
                flags |= (stored[key] < low) | (stored[key] > high)
        return flags

    def reading_of(self, category: str) -> Reading:
        factor = self.categories[category]
        kind = Kind.FLAG if any(t.is_test for t in factor.transform.arguments) else Kind.NUMBER
        return Reading(self.readings[factor.use].kind if factor.use else kind, category=True)

    def baselines(self, levels: Levels) -> dict[str, Level]:
        return {name: self._baseline(name, levels[name]) for name in self.categories}

    def _baseline(self, name: str, levels: Sequence[Level]) -> Level:
        asked = self.categories[name].baseline
        if asked is None or asked in levels:
            return levels[0] if asked is None else asked
        if (meant := level_for(str(asked), self.reading_of(name))) not in levels:
            raise InputError(
                f"In {name}, no row has the baseline {asked!r}. The levels are {listing(levels)}."
            )
        return meant

    def columns(self, levels: Levels) -> list[TermColumn]:
        return self.coding.columns(levels, self.baselines(levels))

    def require_within_limit(self, levels: Mapping[str, int]) -> None:
        if self.coding.width(levels) > TERM_LIMIT:
            raise too_many_levels(levels)

    def encode(
        self,
        batch: Batch,
        roles: RoleColumns,
        with_target: bool = True,
        checked: bool = True,
        rename: Rename | None = None,
    ) -> Encoded:
        """Rows with a missing cell or zero weight are left out.

        Unless `checked`, plain number columns are taken on trust.
        """
        uses = self._row_uses if with_target else self.feature_row_uses
        masks = _missing(
            [*(u for u in uses if checked or u not in self._trusted), *roles.uses], batch
        )
        for name, transform in self._partial.items():
            if (mask := transform.undefined(Scope(batch, self.states))) is not None and mask.any():
                masks[name] = mask
        if masks and not checked:
            return self.encode(batch, roles, with_target, rename=rename)
        groups, rows = groups_of(batch, roles), batch.rows  # a group may have no complete row
        if masks:
            complete = np.flatnonzero(~reduce(np.logical_or, masks.values()))
            batch, groups = batch.take(complete), None if groups is None else groups[complete]
        dropped, weights = rows - batch.rows, _weights(batch, roles.weights)
        if weights is not None and not (roles.keep_weightless or weights.all()):
            counted = np.flatnonzero(weights)
            batch, groups = batch.take(counted), None if groups is None else groups[counted]
            weights = weights[counted]
        encoded = self._encode_complete(batch, with_target, checked, rename)
        block = encoded.block
        block.weights, block.groups = weights, groups
        block.clusters = tuple(map(batch.labels, roles.clusters))
        block.panel = batch.labels(roles.panel) if roles.panel else None
        block.times = batch.times(roles.order) if roles.order else None
        encoded.missing.update({name: int(mask.sum()) for name, mask in masks.items()})
        encoded.missing.update(batch.undecided)
        encoded.dropped = dropped + sum(batch.undecided.values())
        return encoded

    def _encode_complete(
        self, batch: Batch, with_target: bool, checked: bool, rename: Rename | None
    ) -> Encoded:
        scope = Scope(batch, self.states)
        labels = {
            name: _plain_levels(name, factor.transform.labels(scope), batch)
            for name, factor in self.categories.items()
        }
        if rename:
            labels = {name: rename(name, column, batch) for name, column in labels.items()}
        if self.coding.width({name: len(c.levels) for name, c in labels.items()}) > TERM_LIMIT:
            self.require_within_limit({name: len(c.used().levels) for name, c in labels.items()})
        values = {name: factor.columns(scope) for name, factor in self._number_factors.items()}
        products = {
            numbers: _product([values[name][k] for name, k in numbers])
            for numbers in self.dense_numbers
        }
        named = {Key(numbers): column for numbers, column in products.items()}
        offset = self._offset(scope, checked)
        if with_target:
            target = self.formula.target.transform
            named[TARGET] = (
                target.columns(scope)[0] if offset is None else add(target.column(scope), -offset)
            )
        if checked:
            for key, column in named.items():
                self._require_finite(key, column, batch)
        keys = [ONES, *(key for key, column in named.items() for _ in range(column.ndim))]
        dense = tuple(part for column in named.values() for part in np.atleast_2d(column))
        sparse = self._sparse(labels, products, keys, batch.rows) if labels else None
        block = Block(batch.rows, len(keys), dense, None, sparse, offset=offset)
        if coarse := {name for name, uses in self._sources.items() if _has_float32(uses, batch)}:
            rounded = (
                j for j, key in enumerate(keys) if any(name in coarse for name, _ in key.numbers)
            )
            block.float32 = frozenset(rounded)
        effects = {name: _effect(name, term, scope) for name, term in self.formula.effects.items()}
        return Encoded(block, keys, batch, labels, effects=effects)

    def _offset(self, scope: Scope, checked: bool) -> Array | None:
        if not (factor := self.formula.offset):
            return None
        values = factor.transform.column(scope)
        if checked:
            self._require_finite(Key(((factor.name, 0),)), values, scope.batch)
        return values

    def _require_finite(self, key: Key, column: Array, batch: Batch) -> None:
        values = high_part(column)
        if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
            return
        name = (
            self.formula.target.name if key == TARGET else ":".join(name for name, _ in key.numbers)
        )
        row = finite.argmin()
        raise InputError(
            f"{name} is {'undefined' if np.isnan(values[row]) else 'infinite'} at "
            f"{batch.place(row)}, the first such row. Correct or remove it; a logarithm needs "
            "values above zero, and log1p takes zero."
        )

    def _sparse(
        self, labels: dict[str, Labels], products: dict[Numbers, Array], keys: list[Key], rows: int
    ) -> SparseColumns:
        """One entry a row for each family of keys, which are added to `keys`."""
        families = [family for family in self.coding.families if family[1]]
        first, codes, values = len(keys), list[Integers](), list[Array]()
        for numbers, names in families:
            cells, combinations = _crossed([labels[name] for name in names])
            codes.append(np.add(cells, len(keys) - first, dtype=np.int32) if codes else cells)
            values.append(high_part(products[numbers]) if numbers else np.broadcast_to(1.0, rows))
            keys += [
                Key(numbers, tuple(zip(names, levels, strict=True))) for levels in combinations
            ]
        ones = not any(numbers for numbers, _ in families)
        columns = codes[0] if len(codes) == 1 else np.stack(codes, axis=1, dtype=np.int32).ravel()
        entries = None if ones else np.stack(values, axis=1, dtype=float).ravel()
        return SparseColumns(len(keys) - first, columns, entries, None, len(families))


def _categories_of(formula: Formula, readings: Mapping[Use, Reading]) -> frozenset[str]:
    """Those in C(), and columns of text or their lags."""
    texts = {use for use, r in readings.items() if r.category and use.need is Need.TERM}
    return frozenset(
        name
        for name, f in formula.factors.items()
        if f.is_marked or (texts and texts.intersection(f.transform.uses()))
    )


def references_of(formula: Formula, readings: Mapping[Use, Reading]) -> frozenset[str]:
    return possible_references(
        formula, _categories_of(formula, readings), flags_of(formula, readings)
    )


def flags_of(formula: Formula, readings: Mapping[Use, Reading]) -> frozenset[str]:
    flags = {use for use, r in readings.items() if r.kind is Kind.FLAG and not r.category}
    factors = formula.factors.values() if flags else ()
    return frozenset(f.name for f in factors if f.is_plain and f.use in flags)


def too_many_levels(counts: Mapping[str, int]) -> InputError:
    name = max(counts, key=counts.__getitem__)
    term = name if name.startswith("C(") else in_formula(name)
    return InputError(
        f"{name} has at least {counts[name]:,} levels, which takes the model past the limit of "
        f"{TERM_LIMIT:,} terms. If it is a name or an ID, take it out with - {term}; otherwise "
        "merge rare levels, or give fit_arrays a sparse matrix."
    )


def groups_of(batch: Batch, roles: RoleColumns) -> Labels | None:
    """With several keys, a level is a tuple. Only levels that some row has are listed."""
    if not roles.groups:
        return None
    labels = list(map(batch.labels, roles.groups))
    return Labels.crossed(labels) if labels[1:] else labels[0].used()


def _missing(uses: list[Use], batch: Batch) -> dict[str, Flags]:
    masks: dict[str, Flags] = {}
    for use in uses:
        if (mask := missing_cells(batch.columns[use])) is not None:
            masks[use.column] = masks[use.column] | mask if use.column in masks else mask
    return masks


def _has_float32(uses: list[Use], batch: Batch) -> bool:
    return any(getattr(batch.columns[use], "dtype", None) == np.float32 for use in uses)


def _weights(batch: Batch, transform: Transform | None) -> Array | None:
    if transform is None:
        return None
    weights = high_part(transform.columns(Scope(batch, {}))[0])
    if weights.size and not 0 <= weights.min() <= weights.max() < math.inf:
        row = np.argmax(~(weights >= 0) | np.isinf(weights))
        raise InputError(
            f"The weight at {batch.place(row)} is {weights[row]}. Weights must be finite, and "
            "zero or more."
        )
    return weights


def _product(columns: list[Array]) -> Array:
    if len(columns) == 1:
        return columns[0]
    with np.errstate(all="ignore"):
        return reduce(lambda a, b: np.multiply(a, b, dtype=float), map(high_part, columns))


def _plain_levels(name: str, labels: Labels, batch: Batch) -> Labels:
    """Levels that a model's file can hold, which infinity is not."""
    if len(labels) and labels.codes.min() < 0:
        raise InputError(f"{name} is undefined at {batch.place(labels.codes.argmin())}.")
    levels = labels.levels.tolist()
    if math.inf not in levels and -math.inf not in levels:
        return labels
    return labels.renamed([str(v) if v in (math.inf, -math.inf) else v for v in levels])


def _effect(name: str, term: Term, scope: Scope) -> Labels:
    columns = [factor.transform.labels(scope) for factor in term]
    for factor, labels in zip(term, columns, strict=True):
        levels, known = labels.levels, None if factor.use else labels
        if levels.dtype.kind == "f":
            known = labels.only(np.isfinite(levels))
        elif len(levels) and type(levels[0]) in (int, float):  # objects, as a text file gives them
            known = labels.only((levels != math.inf) & (levels != -math.inf))
        if known is not None and len(known) and known.codes.min() < 0:
            place = scope.batch.place(known.codes.argmin())
            raise InputError(f"{name} is undefined or infinite at {place}.")
    return Labels.crossed(columns) if columns[1:] else columns[0]


def _crossed(columns: list[Labels]) -> tuple[Integers, list[tuple[Level, ...]]]:
    """A code for each row's combination of levels, and the combinations."""
    if len(columns) > 1:
        crossed = Labels.crossed(columns)
        return crossed.codes, crossed.levels.tolist()
    labels = columns[0] if len(columns[0].levels) <= 1024 else columns[0].used()
    return labels.codes, [(level,) for level in labels.levels.tolist()]
