"""Which columns a formula's terms expand to, so that none is redundant. Levels come later.

A category spans the constant and its contrasts. So a term spans one piece for each choice of
categories to leave out, and it gets the pieces that no earlier term has. A piece with a
category's contrasts joins the same piece without them, as that category in full. This is
patsy's rule, which gives R's columns wherever R's are not redundant.
"""

import functools
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, TypeAlias

from plumbfit.errors import InputError
from plumbfit.formula.terms import Factor, Term, name_of
from plumbfit.formula.transform import States, Transform
from plumbfit.formula.transforms.categories import SumCoded
from plumbfit.sources.columns.kinds import Level, Use

Numbers: TypeAlias = tuple[tuple[str, int], ...]
"""Number factors to multiply, each as (name, which of its columns)."""


class Key(NamedTuple):
    """A column of the moments: a product of numbers, on the rows that have certain levels.

    There is one for every level, baselines included. A model's terms are a choice among them, so
    moments still add when the rows of one side bring a new baseline.
    """

    numbers: Numbers = ()
    levels: tuple[tuple[str, Level], ...] = ()


ONES = Key()
TARGET = Key((("~", 0),))


class Code(Enum):
    NUMBER = "its own columns"
    CONTRASTS = "a column for each level but the baseline"
    FULL = "a column for each level"


class Coded(NamedTuple):
    factor: Factor
    code: Code


Piece: TypeAlias = tuple[Coded, ...]


@dataclass(frozen=True)
class TermColumn:
    name: str
    key: Key
    term: str  # the formula's term that it belongs to


@dataclass(frozen=True)
class Coding:
    pieces: tuple[tuple[str, Piece], ...]  # each with its term's name, in order

    @functools.cached_property
    def categories(self) -> dict[str, Factor]:
        """The factors that have levels."""
        parts = (part for _, piece in self.pieces for part in piece)
        return {factor.name: factor for factor, code in parts if code is not Code.NUMBER}

    @functools.cached_property
    def families(self) -> list[tuple[Numbers, tuple[str, ...]]]:
        """The distinct (numbers, categories) among the keys."""
        found = []
        for _, piece in self.pieces:
            categories = tuple(sorted(f.name for f, code in piece if code is not Code.NUMBER))
            numbers = [
                [(factor.name, k) for k in range(len(factor.transform.suffixes))]
                for factor, code in piece
                if code is Code.NUMBER
            ]
            found += [(tuple(sorted(choice)), categories) for choice in itertools.product(*numbers)]
        return list(dict.fromkeys(found))

    @functools.cached_property
    def products(self) -> list[Key]:
        """Of numbers. Those under a category are among them, as their ranges are kept too."""
        return list(dict.fromkeys(Key(numbers) for numbers, _ in self.families if numbers))

    @functools.cached_property
    def numbers(self) -> dict[str, Transform]:
        """The factors of those products."""
        parts = (part for _, piece in self.pieces for part in piece)
        return {factor.name: factor.transform for factor, code in parts if code is Code.NUMBER}

    @functools.cached_property
    def rounding(self) -> dict[str, list[Use]]:
        """For each of `numbers`, the columns whose rounding it inherits. A test inherits none."""
        return {name: t.row_uses() for name, t in self.numbers.items() if not t.is_test}

    def with_sums(self, states: States) -> "Coding":
        """With the contrasts of each contr.sum as numbers, which its learned levels decide."""

        def recoded(part: Coded) -> Coded:
            name, transform = part.factor.name, part.factor.transform
            if part.code is Code.CONTRASTS and isinstance(transform, SumCoded):
                if any(Coded(part.factor, Code.FULL) in piece for _, piece in self.pieces):
                    raise InputError(
                        f"{name} has contrasts in one term, and a column for every level in "
                        "another. Leave contr.sum out of the second."
                    )
                return Coded(Factor(name, transform.bound(states)), Code.NUMBER)
            return part

        return Coding(tuple((term, tuple(map(recoded, piece))) for term, piece in self.pieces))

    def width(self, levels: Mapping[str, int]) -> int:
        """At least the number of columns, given each category's number of levels."""

        def choices(part: Coded) -> int:
            if part.code is Code.NUMBER:
                return len(part.factor.transform.suffixes)
            return max(levels[part.factor.name] - (part.code is Code.CONTRASTS), 1)

        return sum(math.prod(map(choices, piece)) for _, piece in self.pieces)

    def columns(
        self, levels: Mapping[str, Sequence[Level]], baselines: Mapping[str, Level]
    ) -> list[TermColumn]:
        columns = []
        for term, piece in self.pieces:
            choices = [_choices(part, levels, baselines) for part in reversed(piece)]
            if len(choices) == 1:
                columns += [TermColumn(name, key, term) for name, key in choices[0]]
                continue
            for backward in itertools.product(*choices):  # the first factor varies fastest
                names, keys = zip(*reversed(backward), strict=True)
                numbers = sorted(pair for key in keys for pair in key.numbers)
                chosen = sorted(pair for key in keys for pair in key.levels)
                columns.append(
                    TermColumn(":".join(names), Key(tuple(numbers), tuple(chosen)), term)
                )
        return columns


def _choices(
    part: Coded, levels: Mapping[str, Sequence[Level]], baselines: Mapping[str, Level]
) -> list[tuple[str, Key]]:
    name = part.factor.name
    if part.code is Code.NUMBER:
        suffixes = part.factor.transform.suffixes
        return [(name + suffix, Key(((name, k),))) for k, suffix in enumerate(suffixes)]
    if part.code is Code.FULL:
        return [(f"{name}[{level}]", Key((), ((name, level),))) for level in levels[name]]
    others = (level for level in levels[name] if level != baselines[name])
    return [(f"{name}[T.{level}]", Key((), ((name, level),))) for level in others]


@functools.lru_cache(64)
def coding_of(
    terms: tuple[Term, ...],
    intercept: bool,
    categories: frozenset[str],
    flags: frozenset[str],
    references: frozenset[str],
) -> Coding:
    """A flag is a category whose one contrast is the flag itself, as a number.

    A term among `references` has only contrasts, whatever the other terms span.
    """
    spanned, pieces = {frozenset[Coded]()} if intercept else set(), []
    for term in terms:
        name, span = name_of(term), _span(term, categories | flags)
        span = span[:1] if name in references else span
        new = [piece for piece in span if frozenset(piece) not in spanned]
        spanned.update(map(frozenset, new))
        pieces += [
            (name, tuple(_as_number(part, flags) for part in piece)) for piece in _joined(new)
        ]
    return Coding(tuple(pieces))


def _span(term: Term, categories: Collection[str]) -> list[Piece]:
    options = [
        [(Coded(f, Code.CONTRASTS),), ()] if f.name in categories else [(Coded(f, Code.NUMBER),)]
        for f in term
    ]
    return [tuple(itertools.chain(*choice)) for choice in itertools.product(*options)]


def _joined(pieces: Iterable[Piece]) -> list[Piece]:
    done: list[Piece] = []
    for piece in sorted(pieces, key=len):
        for smaller in (other for other in done if len(other) == len(piece) - 1):
            extra = set(piece) - set(smaller)
            if len(extra) == 1 and next(iter(extra)).code is Code.CONTRASTS:
                full = tuple(Coded(p.factor, Code.FULL) if p in extra else p for p in piece)
                done = _joined([*(other for other in done if other is not smaller), full])
                break
        else:
            done.append(piece)
    return done


def _as_number(part: Coded, flags: Collection[str]) -> Coded:
    is_flag = part.code is Code.CONTRASTS and part.factor.name in flags
    return Coded(part.factor, Code.NUMBER) if is_flag else part
