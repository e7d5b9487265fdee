"""A formula bound to the readings of its columns: it turns batches into blocks of numbers."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Self, TypeAlias

import numpy as np

from plumbfit.arrays import Array, Flags, Integers
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.rows import Block
from plumbfit.core.data.sparse import SparseColumns
from plumbfit.core.moments import TERM_LIMIT
from plumbfit.design.references import references_of
from plumbfit.design.role_columns import RoleColumns
from plumbfit.errors import InputError
from plumbfit.formula.coding import ONES, TARGET, Coding, Key, TermColumn, coding_of
from plumbfit.formula.terms import Factor, Formula, Term
from plumbfit.formula.transform import Scope, States, Transform
from plumbfit.formula.transforms.arithmetic import add
from plumbfit.sources.batch import Batch, missing_cells
from plumbfit.sources.columns.conversion import high_part, level_for
from plumbfit.sources.columns.kinds import Kind, Level, Reading, Use
from plumbfit.sources.names import in_formula, listing

Levels: TypeAlias = Mapping[str, Sequence[Level]]
"""Of each category, in order."""

Rename: TypeAlias = Callable[[str, Labels, Batch], Labels]
"""Checks and respells a category's levels."""

_FLOAT32 = np.dtype(np.float32)


@dataclass
class Encoded:
    """A batch's complete rows. The block's stored columns have one key each, and no places yet."""

    block: Block
    keys: list[Key]
    batch: Batch  # the rows that were kept
    labels: dict[str, Labels]
    missing: dict[str, int] = field(default_factory=dict)  # cells, by column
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
        return cls(formula, own, states, formula.flags(own), references_of(formula, own))

    @cached_property
    def coding(self) -> Coding:
        formula = self.formula
        categories = formula.categories(self.readings)
        coding = coding_of(
            formula.terms, formula.intercept, categories, self.flags, self.references
        )
        return coding.with_sums(self.states) if formula.learners else coding

    @property
    def categories(self) -> dict[str, Factor]:
        return self.coding.categories

    def extrapolated(self, encoded: Encoded, ranges: Mapping[Key, tuple[float, float]]) -> Flags:
        """The rows beyond a spline's knots, or the fitted range of any product of numbers."""
        flags, factors = np.zeros(encoded.batch.rows, bool), self.coding.numbers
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

        Unless `checked`, plain columns of numbers are taken on trust, as kernels find their NaN.
        """
        formula = self.formula
        if not checked:
            coded = (f.use for f in self.categories.values() if f.is_plain and f.use)
            if not self._missing([*formula.computed_uses, *coded, *roles.uses], batch):
                with suppress(InputError):  # which may be of a row that such a NaN leaves out
                    return self._of_complete(batch, roles, None, with_target, False, rename)
        uses = formula.row_uses if with_target else formula.feature_row_uses
        masks = self._missing([*uses, *roles.uses], batch)
        complete = np.flatnonzero(~reduce(np.logical_or, masks.values())) if masks else None
        encoded = self._of_complete(batch, roles, complete, with_target, True, rename)
        for name, mask in masks.items():
            encoded.missing[name] = encoded.missing.get(name, 0) + int(mask.sum())
        return encoded

    def _missing(self, uses: list[Use], batch: Batch) -> dict[str, Flags]:
        """The missing cells of each column, and the rows that a category gives no level."""
        masks: dict[str, Flags] = {}
        for use in uses:
            if (mask := missing_cells(batch.columns[use])) is not None:
                masks[use.column] = masks[use.column] | mask if use.column in masks else mask
        for factor in self.formula.marked:
            mask = factor.transform.arguments[0].undefined(Scope(batch, self.states))
            if mask is not None and mask.any():
                masks[factor.name] = mask
        return masks

    def _of_complete(
        self,
        batch: Batch,
        roles: RoleColumns,
        complete: Integers | None,
        with_target: bool,
        checked: bool,
        rename: Rename | None,
    ) -> Encoded:
        """`complete` gives the positions of the rows that have no missing cell; None is all."""
        groups, rows = groups_of(batch, roles), batch.rows  # a group may have no complete row
        if complete is not None:
            batch, groups = batch.take(complete), None if groups is None else groups[complete]
        dropped = rows - batch.rows + sum(batch.undecided.values())
        weights = _weights(batch, roles.weights)
        if weights is not None and not (roles.keep_weightless or weights.all()):
            counted = np.flatnonzero(weights)
            batch, groups = batch.take(counted), None if groups is None else groups[counted]
            weights = weights[counted]
        scope = Scope(batch, self.states)
        labels = self._labels(scope, rename)
        keys, block = self._block(scope, labels, with_target, checked)
        block.weights, block.groups = weights, groups
        block.clusters = tuple(map(batch.labels, roles.clusters))
        block.panel = batch.labels(roles.panel) if roles.panel else None
        block.times = batch.times(roles.order) if roles.order else None
        effects = {name: _effect(name, term, scope) for name, term in self.formula.effects.items()}
        return Encoded(block, keys, batch, labels, dict(batch.undecided), dropped, effects)

    def _labels(self, scope: Scope, rename: Rename | None) -> dict[str, Labels]:
        labels = {
            name: _plain_levels(name, factor.transform.labels(scope), scope.batch)
            for name, factor in self.categories.items()
        }
        if rename:  # to the levels of a model, which is within the limit
            return {name: rename(name, column, scope.batch) for name, column in labels.items()}
        if self.coding.width({name: len(c.levels) for name, c in labels.items()}) > TERM_LIMIT:
            self.require_within_limit({name: len(c.used().levels) for name, c in labels.items()})
        return labels

    def _block(
        self, scope: Scope, labels: dict[str, Labels], with_target: bool, checked: bool
    ) -> tuple[list[Key], Block]:
        coding, batch = self.coding, scope.batch
        values = {name: transform.columns(scope) for name, transform in coding.numbers.items()}
        columns = {
            key: _product([values[name][k] for name, k in key.numbers]) for key in coding.products
        }
        offset = self._offset(scope, checked)
        if with_target:
            target = self.formula.target.transform
            columns[TARGET] = (
                target.columns(scope)[0] if offset is None else add(target.column(scope), -offset)
            )
        keys, dense = [ONES], list[Array]()
        for key, column in columns.items():
            if checked:
                self._require_finite(key, column, batch)
            keys += [key] * column.ndim  # low parts are a second column with the same key
            dense.extend([column] if column.ndim == 1 else column)
        sparse = self._sparse(labels, columns, keys, batch.rows) if labels else None
        block = Block(batch.rows, len(keys), tuple(dense), None, sparse, offset=offset)
        if coarse := _coarse(coding.rounding, batch):
            block.float32 = frozenset(
                j for j, key in enumerate(keys) if any(name in coarse for name, _ in key.numbers)
            )
        return keys, block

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
        self, labels: dict[str, Labels], products: dict[Key, Array], keys: list[Key], rows: int
    ) -> SparseColumns:
        """One entry a row for each family of keys, which are added to `keys`."""
        families = [family for family in self.coding.families if family[1]]
        first, codes = len(keys), list[Integers]()
        for numbers, names in families:
            cells, combinations = _crossed([labels[name] for name in names])
            codes.append(np.add(cells, len(keys) - first, dtype=np.int32) if codes else cells)
            keys += [
                Key(numbers, tuple(zip(names, levels, strict=True))) for levels in combinations
            ]
        columns = codes[0] if len(codes) == 1 else np.stack(codes, axis=1, dtype=np.int32).ravel()
        entries = None  # all ones
        if any(numbers for numbers, _ in families):
            ones = np.broadcast_to(1.0, rows)
            values = [high_part(products.get(Key(numbers), ones)) for numbers, _ in families]
            entries = np.stack(values, axis=1, dtype=float).ravel()
        return SparseColumns(len(keys) - first, columns, entries, None, len(families))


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


def _coarse(rounding: Mapping[str, list[Use]], batch: Batch) -> set[str]:
    """The factors that come from a float32 column."""
    singles = {u for u, c in batch.columns.items() if getattr(c, "dtype", None) == _FLOAT32}
    return {name for name, uses in rounding.items() if singles & set(uses)} if singles else set()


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
