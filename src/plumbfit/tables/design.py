"""A formula bound to the kinds of its columns: it turns batches into blocks of numbers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np

from plumbfit.arrays import Array, Integers
from plumbfit.core.labels import Labels
from plumbfit.core.moments import TERM_LIMIT
from plumbfit.core.rows import Block, SparseColumns
from plumbfit.core.times import Times
from plumbfit.errors import InputError
from plumbfit.tables.batch import Batch, Kind, Need, high_part, missing_cells
from plumbfit.tables.evaluation import Evaluator, Recurrence
from plumbfit.tables.expressions import Factor, Name
from plumbfit.tables.formula import Formula, columns_in
from plumbfit.tables.structure import ONES, TARGET, Key, Numbers, Structure, structure_of

Rename: TypeAlias = Callable[[str, Labels, Batch], Labels]
"""Checks and respells a category's levels."""


@dataclass(frozen=True)
class RoleColumns:
    """Columns that serve the fit without being terms."""

    weights: str | None = None
    groups: str | None = None  # clusters, folds or groups
    order: str | None = None
    panel: str | None = None
    clusters: tuple[str, ...] = ()
    keep_weightless: bool = False  # rows of weight zero, which a fit leaves out


@dataclass
class Encoded:
    """A batch's complete rows. The block's stored columns have one key each, and no places yet."""

    block: Block
    keys: list[Key]
    batch: Batch  # the rows that were kept
    labels: dict[str, Labels]
    missing: dict[str, int] = field(default_factory=dict)  # cells, by column
    dropped: int = 0


@dataclass(frozen=True)
class Design:
    formula: Formula
    kinds: Mapping[str, Kind]
    states: Mapping[str, Recurrence]

    @cached_property
    def categories(self) -> dict[str, Factor]:
        return {
            name: factor
            for name, factor in self.formula.factors.items()
            if factor.categorical or (self._is_plain(factor) and self.kinds[name] is Kind.TEXT)
        }

    @cached_property
    def label_columns(self) -> set[str]:
        """Columns that only tell rows apart, whatever they hold."""
        return {name for name, need in self.formula.needs().items() if need is Need.LABEL}

    @staticmethod
    def _is_plain(factor: Factor) -> bool:
        return factor.node == Name(factor.name)

    @cached_property
    def structure(self) -> Structure:
        return structure_of(self.formula.terms, self.formula.intercept, frozenset(self.categories))

    @cached_property
    def dense_numbers(self) -> list[Numbers]:
        """The products of numbers. Those under a category are kept too, for their ranges."""
        return list(dict.fromkeys(numbers for numbers, _ in self.structure.families if numbers))

    @cached_property
    def _computed_from(self) -> set[str]:
        """Columns that some factor or role computes on, where a NaN might not reach the kernel."""
        factors = (self.formula.target, *self.formula.factors.values())
        return {name for f in factors if not self._is_plain(f) for name in columns_in(f)}

    def require_within_limit(self, levels: Mapping[str, int]) -> None:
        if self.structure.width(levels) > TERM_LIMIT:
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

        Unless `checked`, plain number columns are taken on trust, as the kernel checks them anyway.
        """
        suspects = self._computed_from | {
            roles.weights,
            roles.groups,
            roles.order,
            roles.panel,
            *roles.clusters,
        }
        masks = {
            name: mask
            for name, column in batch.columns.items()
            if checked or name in suspects or isinstance(column, Labels)
            if (mask := missing_cells(column)) is not None
        }
        if masks and not checked:
            return self.encode(batch, roles, with_target)
        rows = batch.rows
        if masks:
            batch = batch.take(np.flatnonzero(~reduce(np.logical_or, masks.values())))
        dropped = rows - batch.rows
        if (
            roles.weights
            and not roles.keep_weightless
            and not _checked_weights(batch, roles.weights).all()
        ):
            batch = batch.take(np.flatnonzero(_checked_weights(batch, roles.weights)))
        encoded = self._encode_complete(batch, roles, with_target, checked, rename)
        encoded.missing, encoded.dropped = (
            {name: int(mask.sum()) for name, mask in masks.items()},
            dropped,
        )
        return encoded

    def _encode_complete(
        self,
        batch: Batch,
        roles: RoleColumns,
        with_target: bool,
        checked: bool,
        rename: Rename | None,
    ) -> Encoded:
        evaluator, factors = Evaluator(batch, self.states), self.formula.factors
        labels = {
            name: _plain_levels(name, evaluator.labels(f), batch)
            for name, f in self.categories.items()
        }
        if rename:
            labels = {name: rename(name, column, batch) for name, column in labels.items()}
        if self.structure.width({name: len(c.levels) for name, c in labels.items()}) > TERM_LIMIT:
            self.require_within_limit({name: len(c.used().levels) for name, c in labels.items()})
        values = {
            name: evaluator.columns(f) for name, f in factors.items() if name not in self.categories
        }
        products = {
            numbers: _product([values[name][k] for name, k in numbers])
            for numbers in self.dense_numbers
        }
        named = {Key(numbers): column for numbers, column in products.items()}
        if with_target:
            named[TARGET] = evaluator.columns(self.formula.target)[0]
        if checked:
            for key, column in named.items():
                self._require_finite(key, column, batch)
        keys = [ONES, *(key for key, column in named.items() for _ in range(column.ndim))]
        dense = tuple(part for column in named.values() for part in np.atleast_2d(column))
        sparse = self._sparse(labels, products, keys, batch.rows) if labels else None
        block = Block(batch.rows, len(keys), dense, None, sparse)
        if roles.weights:
            block.weights = _checked_weights(batch, roles.weights)
        if roles.groups:
            block.groups = evaluator.labels(Factor(roles.groups, Name(roles.groups)))
        if roles.order:
            time = batch.columns[roles.order]
            if isinstance(time, Labels):
                time = time.codes
            parts = np.atleast_2d(time).astype(float)
            block.times = Times(
                parts[0], parts[1] if len(parts) > 1 else None, roles.order not in batch.dates
            )
        if roles.panel:
            block.panel = evaluator.labels(Factor(roles.panel, Name(roles.panel)))
        block.clusters = tuple(evaluator.labels(Factor(n, Name(n))) for n in roles.clusters)
        return Encoded(block, keys, batch, labels)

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
            f"{batch.where(row)}, the first such row. Correct or remove it; a logarithm needs "
            "values above zero, and log1p takes zero."
        )

    def _sparse(
        self, labels: dict[str, Labels], products: dict[Numbers, Array], keys: list[Key], rows: int
    ) -> SparseColumns:
        """One entry a row for each family of keys, which are added to `keys`."""
        families = [family for family in self.structure.families if family[1]]
        first, codes, values = len(keys), [], []
        for numbers, names in families:
            cells, combinations = _crossed([labels[name] for name in names])
            codes.append(cells + (len(keys) - first) if len(keys) > first else cells)
            values.append(high_part(products[numbers]) if numbers else np.broadcast_to(1.0, rows))
            keys += [
                Key(numbers, tuple(zip(names, levels, strict=True))) for levels in combinations
            ]
        ones = not any(numbers for numbers, _ in families)
        columns = codes[0] if len(codes) == 1 else np.stack(codes, axis=1, dtype=np.int32).ravel()
        entries = None if ones else np.stack(values, axis=1, dtype=float).ravel()
        return SparseColumns(len(keys) - first, columns, entries, None, len(families))


def too_many_levels(counts: Mapping[str, int]) -> InputError:
    name = max(counts, key=counts.__getitem__)
    return InputError(
        f"{name} has at least {counts[name]:,} levels, which takes the model past the limit of "
        f"{TERM_LIMIT:,} terms. If it is a name or an ID, take it out with - {name}; otherwise "
        "merge rare levels, or give fit_arrays a sparse matrix."
    )


def _checked_weights(batch: Batch, name: str) -> Array:
    weights = batch.columns[name]
    if isinstance(weights, Labels):
        raise InputError(f"The weights {name!r} must be numbers, not categories.")
    weights = high_part(weights)
    if weights.size and not 0 <= weights.min() <= weights.max() < math.inf:
        row = np.argmax((weights < 0) | np.isinf(weights))
        raise InputError(
            f"The weight at {batch.where(row)} is {weights[row]}. Weights must be finite, and "
            "zero or more."
        )
    return weights


def _product(columns: list[Array]) -> Array:
    if len(columns) == 1:
        return columns[0]
    with np.errstate(all="ignore"):
        return reduce(lambda a, b: np.multiply(a, b, dtype=float), map(high_part, columns))


def _plain_levels(name: str, labels: Labels, batch: Batch) -> Labels:
    """Levels that a saved model can hold: finite numbers, text and truth values."""
    if len(labels) and labels.codes.min() < 0:
        raise InputError(f"{name} is undefined at {batch.where(labels.codes.argmin())}.")
    levels = labels.levels.tolist()
    plain = [_plain(level) for level in levels]
    return (
        labels if all(a is b for a, b in zip(plain, levels, strict=True)) else labels.renamed(plain)
    )


def _plain(level: Any) -> Any:
    if isinstance(level, str | int) or (isinstance(level, float) and math.isfinite(level)):
        return level
    if isinstance(level, np.number | np.bool_):
        return _plain(level.item())
    return str(level).removesuffix(" 00:00:00") if isinstance(level, date) else str(level)


def _crossed(columns: list[Labels]) -> tuple[Integers, list[tuple[Any, ...]]]:
    """A code for each row's combination of levels, and the combinations."""
    if len(columns) > 1:
        crossed = Labels.crossed(columns)
        return crossed.codes, crossed.levels.tolist()
    labels = columns[0] if len(columns[0].levels) <= 1024 else columns[0].used()
    return labels.codes, [(level,) for level in labels.levels.tolist()]


def sortable(column: Array | Labels) -> Array:
    if isinstance(column, Labels):
        return column.codes if column.ordered else np.asarray(column.levels[column.codes])
    return column[0] + 1j * column[1] if column.ndim == 2 else column  # sorts by high, then low
