"""A formula, parsed: its target and its terms, each a product of factors."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, TypeAlias

from plumbfit.errors import InputError
from plumbfit.formula.expressions import MOST_NESTING
from plumbfit.formula.transform import Learner, Reach, Transform
from plumbfit.formula.transforms.arithmetic import Constant, Operation, Variable
from plumbfit.formula.transforms.categories import Category
from plumbfit.formula.transforms.offsets import Offset
from plumbfit.sources.columns.kinds import Kind, Level, Need, Reading, Use


@dataclass(frozen=True)
class Factor:
    name: str
    transform: Transform

    @classmethod
    def of_column(cls, column: str, need: Need = Need.TERM) -> "Factor":
        return cls(column, Variable(Use(column, need)))

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def use(self) -> Use | None:
        """Of its column, if it is just a column or C() of one."""
        inner = self.transform.argument if isinstance(self.transform, Category) else self.transform
        return inner.use if isinstance(inner, Variable) else None

    @property
    def is_plain(self) -> bool:
        return isinstance(self.transform, Variable)

    @property
    def is_marked(self) -> bool:
        """As a category, by C(). A column of text is one without it."""
        return isinstance(self.transform, Category)

    @property
    def baseline(self) -> Level | None:
        """The one that was asked for."""
        return self.transform.baseline if isinstance(self.transform, Category) else None

    @cached_property
    def columns(self) -> list[str]:
        """Those of the data that it reads."""
        return list(dict.fromkeys(use.column for use in self.transform.uses()))


Term: TypeAlias = tuple[Factor, ...]


def name_of(term: Term) -> str:
    return ":".join(factor.name for factor in term)


def width_of(term: Term) -> int:
    """Its columns, counting each category as one."""
    return math.prod(len(factor.transform.suffixes) for factor in term)


def without_offsets(terms: tuple[Term, ...]) -> tuple[tuple[Term, ...], Factor | None]:
    """The other terms, and the offsets' sum."""
    offsets = {t[0].name: t[0].transform for t in terms if not t[1:]}
    found = {name: t.argument for name, t in offsets.items() if isinstance(t, Offset)}
    if not found:
        return terms, None
    if len(found) > MOST_NESTING:
        raise InputError(f"The formula has more than {MOST_NESTING} offsets, which is the limit.")
    zero: Transform = Constant(0.0)  # a sum has no low parts, which a block's offset cannot hold
    total = reduce(partial(Operation, "+"), found.values(), zero)
    others = tuple(term for term in terms if term[1:] or term[0].name not in found)
    return others, Factor(" + ".join(found), total)


@dataclass(frozen=True)
class Formula:
    text: str
    target: Factor
    terms: tuple[Term, ...]  # without the intercept
    intercept: bool
    dot: tuple[str, ...] | None  # the columns that `.` stands for; None without one
    mentioned: tuple[str, ...]  # every column named, even to be taken out
    absent: tuple[str, ...]  # terms that - takes out although they are not there
    effects: Mapping[str, Term] = field(default_factory=dict, hash=False)  # absorbed, by name
    endogenous: tuple[Term, ...] = ()  # `terms` ends with these, and then
    instruments: tuple[Term, ...] = ()  # with these
    offset: Factor | None = None  # the sum of any offset()
    has_idle_zero: bool = False  # a 0 or - 1 in brackets, which left the intercept in

    @property
    def is_reduced(self) -> bool:
        """Whether it has a |."""
        return bool(self.effects or self.endogenous)

    @cached_property
    def endogenous_names(self) -> set[str]:
        return set(map(name_of, self.endogenous))

    def structural(self) -> "Formula":
        """Without the instruments, which predictions do not need."""
        terms = self.terms[: len(self.terms) - len(self.instruments)]
        return replace(self, terms=terms, instruments=())

    @cached_property
    def effect_factors(self) -> list[Factor]:
        return list(dict.fromkeys(factor for term in self.effects.values() for factor in term))

    @property
    def effect_columns(self) -> dict[str, tuple[str, ...]]:
        """For each effect, the columns that it crosses just as they are."""
        effects = self.effects.items()
        return {name: tuple(f.use.column for f in term if f.use) for name, term in effects}

    @cached_property
    def factors(self) -> dict[str, Factor]:
        """Those of the terms, and the offset."""
        terms = (*self.terms, (self.offset,)) if self.offset else self.terms
        return {factor.name: factor for term in terms for factor in term}

    @property
    def feature_factors(self) -> tuple[Factor, ...]:
        """With the effects."""
        return *self.factors.values(), *self.effect_factors

    @property
    def all_factors(self) -> tuple[Factor, ...]:
        return self.target, *self.feature_factors

    @cached_property
    def transforms(self) -> list[Transform]:
        """All of them, inner ones first."""
        return [part for f in self.all_factors for part in f.transform.walk()]

    @cached_property
    def learners(self) -> list[Learner[Any]]:
        return list({t.key: t for t in self.transforms if isinstance(t, Learner)}.values())

    @cached_property
    def lags(self) -> list[Reach]:
        """What it reads of other rows."""
        reaches = (r for f in self.all_factors if not f.is_plain for r in f.transform.reaches())
        return list(dict.fromkeys(reach for reach in reaches if reach.back))

    @property
    def horizon(self) -> int:
        """How many steps of time after its row the target becomes known."""
        return max([0, *(-reach.back for reach in self.target.transform.reaches())])

    @cached_property
    def computed_columns(self) -> int:
        """About how many columns must be worked out, rather than used as they are."""
        return sum(width_of(term) for term in self.terms if term[1:] or not term[0].is_plain)

    @cached_property
    def feature_uses(self) -> list[Use]:
        return list(dict.fromkeys(u for f in self.feature_factors for u in f.transform.uses()))

    def uses(self, with_target: bool = True) -> list[Use]:
        return self._uses if with_target else self.feature_uses

    @cached_property
    def _uses(self) -> list[Use]:
        return list(dict.fromkeys([*self.target.transform.uses(), *self.feature_uses]))

    @cached_property
    def feature_row_uses(self) -> list[Use]:
        """The cells that a row needs for a prediction, its lags among them."""
        return _row_uses(self.feature_factors) if self.lags else self.feature_uses

    @cached_property
    def row_uses(self) -> list[Use]:
        return _row_uses(self.all_factors) if self.lags else self._uses

    @cached_property
    def computed_uses(self) -> list[Use]:
        """The cells of a row that are not just taken as they are."""
        return _row_uses([*(f for f in self.all_factors if not f.is_plain), *self.effect_factors])

    def categories(self, readings: Mapping[Use, Reading]) -> frozenset[str]:
        """The factors in C(), and columns of text or their lags."""
        texts = {use for use, r in readings.items() if r.category and use.need is Need.TERM}
        return frozenset(
            name
            for name, f in self.factors.items()
            if f.is_marked or (texts and texts.intersection(f.transform.uses()))
        )

    def flags(self, readings: Mapping[Use, Reading]) -> frozenset[str]:
        """The factors that are true/false columns."""
        flags = {use for use, r in readings.items() if r.kind is Kind.FLAG and not r.category}
        factors = self.factors.values() if flags else ()
        return frozenset(f.name for f in factors if f.is_plain and f.use in flags)

    @cached_property
    def marked(self) -> list[Factor]:
        """The factors and effects that C() or the like makes categories."""
        return [factor for factor in self.feature_factors if factor.is_marked]

    @cached_property
    def multipliers(self) -> dict[str, set[str]]:
        """The other factors of each term that has a category with a named baseline.

        The term must have only one of those, which is not also a term of its own.
        """
        found = {}
        for term in self.terms:
            named = [factor for factor in term if factor.baseline is not None]
            if len(named) == 1 and (named[0],) not in self.terms:
                found[name_of(term)] = {factor.name for factor in term} - {named[0].name}
        return found


def _row_uses(factors: Iterable[Factor]) -> list[Use]:
    return list(dict.fromkeys(use for factor in factors for use in factor.transform.row_uses()))
