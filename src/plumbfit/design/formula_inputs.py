"""A formula's inputs: its columns, their levels, and the rows of any table that has them."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self, TypeVar

from plumbfit.core.data.rows import RowSource
from plumbfit.core.data.sampling import Sample
from plumbfit.core.moments import Moments
from plumbfit.core.parallel.pile import Pile
from plumbfit.design.design import Design
from plumbfit.design.effects import Effects
from plumbfit.design.encoder import Encoder, FormulaRows, SampledRows, spellings_of
from plumbfit.design.inputs import Cell, Inputs, widened
from plumbfit.design.level_checks import refuse_twins
from plumbfit.design.opening import Settings, open_source, reader_for
from plumbfit.design.readings import are_alike, contents_of, note_on
from plumbfit.design.references import borne_out
from plumbfit.design.role_columns import Binding, RoleColumns, named_columns
from plumbfit.design.roles import NO_ROLES, Purpose, Role, Roles, Unseen
from plumbfit.design.tally import Census, Tally, piled_tally
from plumbfit.errors import InputError
from plumbfit.formula.coding import ONES, TARGET, Key, TermColumn
from plumbfit.formula.syntax import without_comments
from plumbfit.formula.terms import Formula
from plumbfit.sources.columns.conversion import as_word
from plumbfit.sources.columns.kinds import Kind, Level, Reading, Use
from plumbfit.sources.names import loose
from plumbfit.sources.options import Missing, missing_texts
from plumbfit.sources.parts import Header
from plumbfit.sources.reader import Reader

Entry = TypeVar("Entry")
Source = TypeVar("Source", bound=RowSource)

_NO_COLUMNS = RoleColumns(keep_weightless=True)
_LAGS_NEED_ROWS = (
    "a lag may reach from one set of rows into the other, and a model keeps no rows. Fit on all of "
    "them, or make the lags columns first"
)


@dataclass(frozen=True)
class FormulaInputs:
    design: Design
    levels: Mapping[str, list[Level]]
    ranges: Mapping[Key, tuple[float, float]]  # of the products of numbers
    census: Census
    settings: Settings
    tally: Tally | None = field(default=None, repr=False)  # None if saved without moments
    # For the model of a formula with a |. See `structural`.
    whole: "FormulaInputs | None" = field(default=None, repr=False)
    effects: Effects | None = field(default=None, repr=False)

    @classmethod
    def of(cls, design: Design, tally: Tally, settings: Settings) -> Self:
        census = tally.census
        if not tally.moments.n:
            cause = "The data is empty, or every weight is zero"
            if census.dropped:
                cause = f"Each has a missing cell ({census.by_column})"
            elif settings.where:
                cause = f"None has {settings.where}, and a weight above zero"
            raise InputError(f"There are no rows to fit. {cause}.")
        if design.references:
            kept = borne_out(design.references, design.formula, tally.keys, tally.moments)
            design = replace(design, references=kept)
        levels = census.levels()
        design.require_within_limit({name: len(found) for name, found in levels.items()})
        bounds = zip(tally.keys, widened(tally.moments.ranges).T.tolist(), strict=True)
        ranges = {
            key: (low, high)
            for key, (low, high) in bounds
            if not key.levels and key not in (ONES, TARGET)
        }
        return cls(design, levels, ranges, census, settings, replace(tally, sample=Sample()))

    @cached_property
    def columns(self) -> list[TermColumn]:
        columns = self.design.columns(self.levels)
        if not self.whole:
            return columns
        return sorted(columns, key=lambda c: c.term not in self.design.formula.endogenous_names)

    def structural(self) -> Self:
        """Without the instruments, and with the endogenous terms first."""
        formula = self.design.formula.structural()
        readings = {use: self.design.readings[use] for use in formula.uses()}
        design = replace(self.design, formula=formula, readings=readings)
        levels = {name: self.levels[name] for name in design.categories}
        products = set(design.coding.products)
        ranges = {key: v for key, v in self.ranges.items() if key in products}
        return replace(self, design=design, levels=levels, ranges=ranges, whole=self)

    @cached_property
    def keys(self) -> list[Key]:
        """Of the columns in the core's order: the ones, the features, the target."""
        return [ONES, *(column.key for column in self.columns), TARGET]

    @cached_property
    def terms(self) -> list[str]:
        names = self._after_intercept("Intercept", [column.name for column in self.columns])
        if len(set(names)) < len(names):
            ((repeated, _),) = Counter(names).most_common(1)
            raise InputError(
                f"Two terms would both be named {repeated!r}. Rename a column or a level."
            )
        return names

    @property
    def owners(self) -> list[str]:
        return self._after_intercept("Intercept", [column.term for column in self.columns])

    @property
    def baselines(self) -> list[int]:
        baselines = set(self.design.baselines(self.levels).items())
        counts = [len(baselines.intersection(column.key.levels)) for column in self.columns]
        return self._after_intercept(0, counts)

    def _after_intercept(self, first: Entry, others: list[Entry]) -> list[Entry]:
        return [first, *others] if self.intercept else others

    @cached_property
    def factors(self) -> dict[str, frozenset[str]]:
        terms = ([factor.name for factor in term] for term in self.design.formula.terms)
        return {":".join(names): frozenset(names) for names in terms}

    @property
    def categories(self) -> frozenset[str]:
        return frozenset(self.design.categories)

    @property
    def intercept(self) -> bool:
        return self.design.formula.intercept and not self.design.formula.effects

    @property
    def target(self) -> str:
        return self.design.formula.target.name

    @property
    def transforms_target(self) -> bool:
        return not self.design.formula.target.is_plain

    @property
    def offset(self) -> str | None:
        return offset.name if (offset := self.design.formula.offset) else None

    @property
    def weighted(self) -> bool:
        return self.settings.weights is not None

    @property
    def n_dropped(self) -> int:
        return self.census.dropped

    @property
    def title(self) -> str:
        return " ".join(self.design.formula.text.split())

    def notes(self) -> list[str]:
        notes = [self.census.dropped_note] if self.census.dropped else []
        notes += [f"The rows are those where {self.settings.where}."] if self.settings.where else []
        notes += filter(None, (note_on(*item) for item in self.design.readings.items()))
        notes += [
            f"{name} has only one level, {found[0]!r}."
            for name, found in self.levels.items()
            if len(found) == 1
        ]
        if self.offset:
            notes.append(f"{self.offset} has a coefficient of 1. R² is of the target less it.")
        if self.transforms_target:
            notes.append(f"Predictions and residuals are on the scale of {self.target}.")
        return list(dict.fromkeys(notes))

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

    def rare_bounds(self) -> list[str]:
        return [key for key, state in self.design.states.items() if "rare" in state]

    def rows(
        self, data: object, y: object, purpose: Purpose, roles: Roles = NO_ROLES
    ) -> FormulaRows:
        _refuse_target(y)
        if self.whole and purpose is Purpose.FITTED:  # which needs the instruments too
            return self.own(self.whole.rows(data, y, purpose, roles))
        reader, columns = self.read(data, purpose, roles)
        return FormulaRows(self.encoder(columns, purpose.has_target, roles.unseen), reader)

    def own(self, rows: Source) -> Source:
        """Rows that were read for the `whole`, with this model's columns and effects."""
        if not (self.whole and isinstance(rows, FormulaRows | SampledRows)):
            return rows
        encoder = replace(
            rows.encoder, keys=self.keys, ranges=self.ranges, effects=self.effects, quiet=True
        )
        return replace(rows, encoder=encoder)

    def read(
        self,
        data: object,
        purpose: Purpose,
        roles: Roles,
        na: Missing | None = None,
        stored: bool = False,
    ) -> tuple[Reader, RoleColumns]:
        """`na` replaces the model's own. With `stored`, batches have all the columns too."""
        formula, settings = self.design.formula, self.settings
        settings = replace(settings, na=texts) if (texts := missing_texts(na)) else settings
        if roles.where != (where := settings.where if purpose is Purpose.FITTED else None):
            roles = replace(roles, where=where)
        wanted = [use.column for use in formula.uses(purpose.has_target)] + named_columns(roles)
        source = open_source(data, wanted)
        if roles.weights is None and self.weighted:
            roles = replace(roles, weights=self._own_weights(source.first.header, purpose))
        if purpose is Purpose.AVERAGES:
            needed = map(loose, named_columns(Roles(where=settings.where)))
            if set(map(loose, source.first.header.columns)).issuperset(needed):
                roles = replace(roles, where=settings.where)
        binding = Binding(source.first.header)
        columns = binding.of(roles, keep_weightless=True)
        known, extras = self.design.readings, binding.extras
        reader = reader_for(
            source, formula, columns, extras, settings, purpose, known, stored=stored
        )
        return reader, columns

    def _own_weights(self, header: Header, purpose: Purpose) -> str | None:
        text, columns = self.settings.weights or "", set(map(loose, header.columns))
        needed = named_columns(Roles(text or None))
        is_there = text and (loose(text) in columns or columns.issuperset(map(loose, needed)))
        if purpose.needs_weights and not is_there:
            own = f"the column {' and '.join(map(repr, needed))} or " if text else ""
            raise InputError(
                f"This model is weighted, so these rows need weights too: {own}weights=."
            )
        return text if is_there and (purpose.needs_weights or purpose is Purpose.SCORE) else None

    def encoder(self, roles: RoleColumns, target: bool = True, unseen: Unseen = "error") -> Encoder:
        keys = self.keys if target else self.keys[:-1]
        made = Encoder(self.design, self.levels, self.ranges, keys, roles, unseen, self.effects)
        return self._encoders.setdefault((target, unseen), made) if roles == _NO_COLUMNS else made

    @cached_property
    def _encoders(self) -> dict[tuple[bool, Unseen], Encoder]:
        """Those with no roles are kept, with their indexes, for the next few rows to predict."""
        return {}

    def updated(
        self, moments: Moments, data: object, y: object, weights: Role | None, na: Missing | None
    ) -> tuple[Self, Moments, SampledRows]:
        _refuse_target(y)
        if self.settings.timeline:
            raise InputError(f"This model cannot be updated, as {_LAGS_NEED_ROWS}.")
        reader, roles = self.read(data, Purpose.FITTED, Roles(weights), na)
        task = partial(piled_tally, self.design, replace(roles, keep_weightless=False))
        tally = reader.fold(task, Pile.absorb).total()
        unweighted = self.weighted or weights is None
        inputs, moments = self._with(
            tally, self.settings if unweighted else replace(self.settings, weights="")
        )
        if inputs.levels != self.levels:
            refuse_twins(self.design, inputs.levels, reader.is_written)
        return inputs, moments, SampledRows(inputs.encoder(roles), tally.sample)

    def merged(self, moments: Moments, other: Inputs, others: Moments) -> tuple[Self, Moments]:
        if not isinstance(other, FormulaInputs):
            raise _unmergeable("one has a formula and the other was fitted on arrays")
        if reason := self._difference(other):
            raise _unmergeable(reason)
        wheres = list(dict.fromkeys([self.settings.where, other.settings.where]))
        parts = (f"({without_comments(where)})" for where in wheres if where)
        either = " | ".join(parts) if wheres[1:] else wheres[0]
        settings = replace(self.settings, where=either if all(wheres) else None)
        if loose(self.settings.weights or "") != loose(other.settings.weights or ""):
            settings = replace(settings, weights="")  # no one column weights all the rows
        mine, theirs = self.design.readings, other.design.readings
        unlike = {use for use in mine if mine[use].category and mine[use].kind != theirs[use].kind}
        tally = other._as_text(unlike).tally
        assert tally is not None
        return self._as_text(unlike)._with(tally, settings)

    def _as_text(self, uses: set[Use]) -> Self:
        """With these categories' levels as text, for a model whose own are of another kind."""
        if not uses:
            return self
        assert self.tally is not None
        names = {name for name, factor in self.design.categories.items() if factor.use in uses}
        tally = _respelt(self.tally, lambda name, v: as_word(v) if name in names else v)
        readings = dict(self.design.readings) | dict.fromkeys(uses, Reading(Kind.TEXT, True))
        return self.of(replace(self.design, readings=readings), tally, self.settings)

    def _with(self, tally: Tally, settings: Settings) -> tuple[Self, Moments]:
        assert self.tally is not None
        known = {n: spellings_of(v, self.design.reading_of(n), str) for n, v in self.levels.items()}
        total = self.tally + _respelt(tally, lambda name, v: known[name].get(str(v), [v])[0])
        inputs = self.of(self.design, total, settings)
        return inputs, total.arranged(inputs.keys)

    def _difference(self, other: "FormulaInputs") -> str | None:
        mine, theirs = self.design, other.design
        if _shape(mine.formula) != _shape(theirs.formula):
            titles = f"{self.title!r} and {other.title!r}"
            return f"their formulas differ, {titles}. Fit both with the same one"
        if self.settings.timeline:
            return _LAGS_NEED_ROWS
        for use, reading in mine.readings.items():
            its = theirs.readings[use]
            if mine.formula.effects and reading.category and reading.kind != its.kind:
                return f"the levels of {use.column} are of different kinds. Convert one's column"
            if not are_alike(reading, its):
                held = f"{contents_of(reading)} in one and {contents_of(its)} in the other"
                return f"{use.column} holds {held}"
        for key, state in mine.states.items():
            if state != theirs.states[key]:
                return f"{key} was learned from different rows in each. Use update, which keeps it"
        if set(mine.coding.families) != set(theirs.coding.families):
            return (
                "a true/false column is a category in one, and a number in the other, as it always "
                "was in 0.1.0. Call update on that one with the other's rows, or fit both afresh"
            )
        if self.weighted != other.weighted:
            return "one is weighted and the other is not"
        return None


def _unmergeable(reason: str) -> InputError:
    return InputError(f"These models cannot merge: {reason}.")


def _shape(formula: Formula) -> tuple[object, ...]:
    """What two formulas must share for their models to merge."""
    terms = map(set, (formula.terms, formula.endogenous, formula.instruments))
    return formula.target, formula.offset, formula.intercept, formula.effects, *terms


def _refuse_target(y: object) -> None:
    if y is not None:
        raise InputError("This model has a formula, so the table holds the target. Leave out y.")


def _respelt(tally: Tally, spelling: Callable[[str, Level], Level]) -> Tally:
    def respelt(key: Key) -> Key:
        return key._replace(levels=tuple((name, spelling(name, v)) for name, v in key.levels))

    census = replace(
        tally.census,
        counts=Counter({respelt(key): count for key, count in tally.census.counts.items()}),
        orders={
            n: tuple(spelling(n, v) for v in order) for n, order in tally.census.orders.items()
        },
    )
    keys = list(map(respelt, tally.keys))
    effects = tally.effects and tally.effects.renamed(dict(zip(tally.keys, keys, strict=True)))
    return replace(tally, keys=keys, census=census, effects=effects)
