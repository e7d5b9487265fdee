"""A formula, parsed: its target and its terms, each a product of factors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, TypeAlias, cast

from plumbfit.formula.transform import Learner, Reach, Transform
from plumbfit.formula.transforms.arithmetic import Constant, Operation, Variable
from plumbfit.formula.transforms.categories import Category
from plumbfit.formula.transforms.lags import Lag
from plumbfit.formula.transforms.offsets import Offset
from plumbfit.sources.columns.kinds import Level, Need, Use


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

    @property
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
    total = reduce(partial(Operation, "+"), found.values(), cast(Transform, Constant(0.0)))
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
    offset: Factor | None = field(default=None, kw_only=True)  # the sum of any offset()
    effects: Mapping[str, Term] = field(default_factory=dict, hash=False)  # absorbed, by name
    endogenous: tuple[Term, ...] = ()  # `terms` ends with these, and then
    instruments: tuple[Term, ...] = ()  # with these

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
    def all_factors(self) -> tuple[Factor, ...]:
        """With the target and the effects."""
        return self.target, *self.factors.values(), *self.effect_factors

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
        is_lagged = any(isinstance(transform, Lag) for transform in self.transforms)
        whole = (f.transform for f in self.all_factors if is_lagged)
        return list(dict.fromkeys(reach for t in whole for reach in t.reaches() if reach.back))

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
        factors = *self.factors.values(), *self.effect_factors
        return list(dict.fromkeys(use for f in factors for use in f.transform.uses()))

    def uses(self, with_target: bool = True) -> list[Use]:
        target = self.target.transform.uses() if with_target else []
        return list(dict.fromkeys([*target, *self.feature_uses]))
