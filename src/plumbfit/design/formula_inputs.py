"""A formula's inputs: its columns, their levels, and the rows of any table that has them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.labels import Labels
from plumbfit.core.moments import Moments
from plumbfit.core.rows import Block
from plumbfit.design.inputs import Cell, widened
from plumbfit.design.level_checks import refuse_twins
from plumbfit.design.roles import NO_ROLES, Purpose, Roles
from plumbfit.errors import InputError
from plumbfit.tables.batch import Batch, Kind
from plumbfit.tables.design import Design, Encoded, RoleColumns
from plumbfit.tables.names import listing, loose, loose_level, suggestion
from plumbfit.tables.opening import open_source, read_for
from plumbfit.tables.reader import Reader
from plumbfit.tables.structure import ONES, TARGET, Key, TermColumn
from plumbfit.tables.tally import Census, Tally, placed

Result = TypeVar("Result")


@dataclass(frozen=True)
class FormulaInputs:
    design: Design
    levels: Mapping[str, list[Any]]
    ranges: Mapping[Key, tuple[float, float]]  # of the products of numbers
    census: Census
    weights: str | None  # the column; "" where they were passed beside the table
    na: tuple[str, ...] | None
    tally: Tally | None = field(default=None, repr=False)  # None if saved without moments
    aliases: Mapping[str, str] = field(
        default_factory=dict
    )  # where the file spelt a column otherwise

    @classmethod
    def of(
        cls, design: Design, tally: Tally, weights: str | None, na: tuple[str, ...] | None
    ) -> Self:
        census = tally.census
        if not tally.moments.n:
            cause = (
                f"Each has a missing cell ({_by_column(census)})"
                if census.dropped
                else "The data is empty, or every weight is zero"
            )
            raise InputError(f"There are no rows to fit. {cause}.")
        levels = census.levels()
        design.require_within_limit({name: len(found) for name, found in levels.items()})
        bounds = zip(tally.keys, widened(tally.moments.ranges).T.tolist(), strict=True)
        ranges = {
            key: (low, high)
            for key, (low, high) in bounds
            if not key.levels and key not in (ONES, TARGET)
        }
        return cls(design, levels, ranges, census, weights, na, replace(tally, samples=[]))

    @cached_property
    def columns(self) -> list[TermColumn]:
        return self.design.structure.columns(self.levels)

    @cached_property
    def keys(self) -> list[Key]:
        """Of the columns in the core's order: the ones, the features, the target."""
        return [ONES, *(column.key for column in self.columns), TARGET]

    @cached_property
    def terms(self) -> list[str]:
        names = ["Intercept"] * self.intercept + [column.name for column in self.columns]
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise InputError(
                f"Two terms would both be named {repeated!r}. Rename a column or a level."
            )
        return names

    @property
    def owners(self) -> list[str]:
        return ["Intercept"] * self.intercept + [column.term for column in self.columns]

    @property
    def baselines(self) -> list[int]:
        chosen = {name: factor.baseline for name, factor in self.design.categories.items()}
        first = {name: self.levels[name][0] if v is None else v for name, v in chosen.items()}
        counts = [sum(first[name] == v for name, v in c.key.levels) for c in self.columns]
        return [0] * self.intercept + counts

    @cached_property
    def factors(self) -> dict[str, frozenset[str]]:
        terms = ([factor.name for factor in term] for term in self.design.formula.terms)
        return {":".join(names): frozenset(names) for names in terms}

    @property
    def categories(self) -> frozenset[str]:
        return frozenset(self.design.categories)

    @property
    def intercept(self) -> bool:
        return self.design.formula.intercept

    @property
    def target(self) -> str:
        return self.design.formula.target.name

    @property
    def weighted(self) -> bool:
        return self.weights is not None

    @property
    def n_dropped(self) -> int:
        return self.census.dropped

    @property
    def title(self) -> str:
        return " ".join(self.design.formula.text.split())

    def notes(self) -> list[str]:
        dates = [
            name
            for name, kind in self.design.kinds.items()
            if kind is Kind.DATE and name not in self.design.label_columns
        ]
        notes = [dropped_note(self.census)] if self.census.dropped else []
        notes += [f"{name} is a date, counted in days since 1970-01-01 UTC." for name in dates]
        notes += [
            f"{name} has only one level, {found[0]!r}."
            for name, found in self.levels.items()
            if len(found) == 1
        ]
        if self.target not in self.design.kinds:
            notes.append(f"Predictions and residuals are on the scale of {self.target}.")
        return notes

    def read(
        self,
        data: Any,
        y: Any,
        weights: Any,
        target: bool,
        weigh: bool | None,
        na: Any = None,
        **roles: Any,
    ) -> tuple[Reader, RoleColumns]:
        if y is not None:
            raise InputError(
                "This model has a formula, so the table holds the target. Leave out y."
            )
        source = open_source(data, na or self.na, list(self.design.formula.needs(target)))
        source.aliases, source.every_row = self.aliases, True
        if weights is None and self.weights is not None and weigh is not False:
            known = loose(self.weights) in map(loose, source.first.columns) and self.weights
            if weigh and not known:
                column = f"the column {self.weights!r} or " if self.weights else ""
                raise InputError(
                    f"This model is weighted, so these rows need weights too: {column}weights=."
                )
            weights = known or None
        formula, kinds = self.design.formula, self.design.kinds
        batches, found = read_for(source, formula, kinds, target, weights=weights, **roles)
        return batches, replace(found, keep_weightless=True)

    def rows(self, data: Any, y: Any, purpose: Purpose, roles: Roles = NO_ROLES) -> "FormulaRows":
        target = purpose.has_target
        weigh = None if purpose is Purpose.SCORE else purpose.needs_weights
        batches, found = self.read(data, y, roles.weights, target, weigh, **by_name(roles))
        return FormulaRows(self.encoder(found, target), batches)

    def encoder(self, roles: RoleColumns, target: bool = True) -> "Encoder":
        return Encoder(
            self.design, self.levels, self.ranges, self.keys if target else self.keys[:-1], roles
        )

    def all_columns(self, moments: Moments) -> tuple[Sequence[Hashable], Moments]:
        assert self.tally is not None
        return [None if key == TARGET else key for key in self.tally.keys], self.tally.moments

    def cells(self) -> list[Cell]:
        assert self.tally is not None
        keys, counts = self.tally.keys, self.tally.census.counts
        totals = dict(zip(keys, self.tally.moments.sums[0, :, 0].tolist(), strict=True))
        rows = {key.levels: counts[key] for key in keys if key.levels}
        columns = Counter(key.levels for key in keys)
        return [
            Cell(
                ", ".join(f"{name} = {level!r}" for name, level in levels),
                count,
                columns[levels],
                totals.get(Key((), levels), 0.0),
            )
            for levels, count in rows.items()
        ]

    def updated(
        self, moments: Moments, data: Any, y: Any, weights: Any, na: Any
    ) -> tuple[Self, Moments]:
        batches, roles = self.read(data, y, weights, True, True, na)
        batches.source.every_row = False
        roles = replace(roles, keep_weightless=False)
        tally = batches.fold(partial(Tally.of_batch, self.design, roles), Tally.__add__)
        inputs, moments = self._with(
            tally, self.weights if self.weighted or weights is None else ""
        )
        if batches.source.first.spelling.untyped and inputs.levels != self.levels:
            refuse_twins(self.design, inputs.levels)
        return inputs, moments

    def merged(self, moments: Moments, other: Any, others: Moments) -> tuple[Self, Moments]:
        if reason := self._difference(other):
            raise InputError(f"These models cannot merge: {reason}.")
        return self._with(other.tally, self.weights)

    def _with(self, tally: Tally, weights: str | None) -> tuple[Self, Moments]:
        assert self.tally is not None
        total = self.tally + _spelt_like(tally, self.levels)
        inputs = replace(self.of(self.design, total, weights, self.na), aliases=self.aliases)
        return inputs, total.arranged(inputs.keys)

    def _difference(self, other: Any) -> str | None:
        if not isinstance(other, FormulaInputs):
            return "one has a formula and the other was fitted on arrays"
        mine, theirs = self.design, other.design
        shapes = [
            (d.formula.target, set(d.formula.terms), d.formula.intercept) for d in (mine, theirs)
        ]
        if shapes[0] != shapes[1]:
            return (
                f"their formulas differ, {self.title!r} and {other.title!r}. Fit both with the "
                "same one"
            )
        for name, kind in mine.kinds.items():
            if (
                len({kind, theirs.kinds[name], Kind.NUMBER, Kind.FLAG}) > 2
                and kind != theirs.kinds[name]
                and name not in mine.label_columns
            ):
                return (
                    f"{name} holds {kind} values in one and {theirs.kinds[name]} values in the "
                    "other"
                )
        for key, state in mine.states.items():
            if state != theirs.states[key]:
                return (
                    f"{key} was learned from different rows in each. Use update, which keeps the "
                    "first one's"
                )
        if self.weighted != other.weighted:
            return "one is weighted and the other is not"
        return None


def by_name(roles: Roles) -> dict[str, Any]:
    ways = {f"cluster{way}": ids for way, ids in enumerate(roles.clusters)}
    return {"order": roles.order, "panel": roles.panel, **ways}


def _spelt_like(tally: Tally, levels: Mapping[str, list[Any]]) -> Tally:
    """Levels that a file gave as text, such as "4", as the model's own numbers."""
    known = {name: {str(level): level for level in found} for name, found in levels.items()}

    def respelt(key: Key) -> Key:
        return key._replace(levels=tuple((n, known[n].get(str(v), v)) for n, v in key.levels))

    counts = Counter({respelt(key): count for key, count in tally.census.counts.items()})
    return replace(
        tally, keys=list(map(respelt, tally.keys)), census=replace(tally.census, counts=counts)
    )


def dropped_note(census: Census) -> str:
    count = census.dropped
    return f"Dropped {count:,} row{'s' * (count != 1)} with missing cells ({_by_column(census)})."


def _by_column(census: Census) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in census.missing.most_common(20))


@dataclass(frozen=True)
class Encoder:
    """Turns batches into blocks of a fitted model's columns. It travels to a cluster's workers."""

    design: Design
    levels: Mapping[str, list[Any]]
    ranges: Mapping[Key, tuple[float, float]]
    keys: list[Key]
    roles: RoleColumns

    def encode(self, batch: Batch) -> Encoded:
        encoded = self.design.encode(batch, self.roles, self.keys[-1] == TARGET, rename=self._known)
        encoded.block = placed(encoded, self.keys)
        return encoded

    def _known(self, name: str, labels: Labels, batch: Batch) -> Labels:
        """Levels as the model spells them. A file may vary their letter case."""
        known, given = self.levels[name], labels.levels.tolist()
        exact = set(known)
        if exact.issuperset(given):
            return labels
        form = loose_level if batch.origin else str
        spellings: dict[str, list[Any]] = {}
        for level in known:
            spellings.setdefault(form(level), []).append(level)
        for code, level in enumerate(given):
            matches = [level] if level in exact else spellings.get(form(level), [])
            if len(matches) == 1:
                given[code] = matches[0]
            elif (rows := labels.codes == code).any():
                raise InputError(
                    f"{name} has the level {level!r} at {batch.where(rows.argmax())}, which the "
                    f"model has not seen.{suggestion(str(level), list(map(str, known)))} It knows "
                    f"{listing(known)}. Correct the row, or update the model with rows of that "
                    "level."
                )
        return labels.renamed(given)

    def apply(self, task: Callable[[Block], Result], batch: Batch) -> Result:
        return task(self.encode(batch).block)

    def per_row(self, task: Callable[[Block], Floats], outside: bool, batch: Batch) -> Floats:
        encoded = self.encode(batch)
        results = task(encoded.block)
        if outside:
            flags = np.zeros(encoded.batch.rows, bool)
            stored = dict(reversed(list(zip(encoded.keys[1:], encoded.block.dense, strict=False))))
            for key, (low, high) in self.ranges.items():
                flags |= (stored[key] < low) | (stored[key] > high)
            results = np.vstack([results, flags])
        if encoded.batch.rows == batch.rows:
            return results
        filled = np.full((len(results), batch.rows), np.nan)
        filled[:, encoded.batch.positions] = results
        return filled


@dataclass(frozen=True)
class FormulaRows:
    encoder: Encoder
    batches: Reader

    def blocks(self) -> Iterator[Block]:
        return (self.encoder.encode(batch).block for batch in self.batches)

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self.batches.fold(partial(self.encoder.apply, task), merge)

    def map(self, task: Callable[[Block], Floats], outside: bool = False) -> Any:
        return self.batches.map(partial(self.encoder.per_row, task, outside))
