"""Which columns a formula's terms expand to. formulaic decides; the levels come later."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from plumbfit.errors import InputError
from plumbfit.tables.expressions import Factor
from plumbfit.tables.names import listing

Numbers: TypeAlias = tuple[tuple[str, int], ...]
"""Number factors to multiply, each as (name, which of its columns)."""


class Key(NamedTuple):
    """A column of the moments: a product of numbers, on the rows that have certain levels.

    There is one for every level, baselines included. A model's terms are a choice among them, so
    moments still add when the rows of one side bring a new baseline.
    """

    numbers: Numbers = ()
    levels: tuple[tuple[str, Any], ...] = ()


ONES = Key()
TARGET = Key((("~", 0),))


class Part(NamedTuple):
    """A factor within a term. A reduced category leaves out its baseline."""

    factor: Factor
    categorical: bool
    reduced: bool


@dataclass(frozen=True)
class TermColumn:
    name: str
    key: Key
    term: str  # the formula's term that it belongs to


@dataclass(frozen=True)
class Structure:
    """Each term's products of parts, in order."""

    products: tuple[tuple[str, tuple[Part, ...]], ...]

    @functools.cached_property
    def families(self) -> list[tuple[Numbers, tuple[str, ...]]]:
        """The distinct (numbers, categories) among the keys."""
        found = []
        for _, parts in self.products:
            categories = tuple(sorted(part.factor.name for part in parts if part.categorical))
            numbers = [
                [(part.factor.name, k) for k in range(len(part.factor.suffixes))]
                for part in parts
                if not part.categorical
            ]
            found += [(tuple(sorted(choice)), categories) for choice in itertools.product(*numbers)]
        return list(dict.fromkeys(found))

    def width(self, levels: Mapping[str, int]) -> int:
        """At least the number of columns, given each category's number of levels."""

        def choices(part: Part) -> int:
            return (
                max(levels[part.factor.name] - part.reduced, 1)
                if part.categorical
                else len(part.factor.suffixes)
            )

        return sum(
            functools.reduce(int.__mul__, map(choices, parts), 1) for _, parts in self.products
        )

    def columns(self, levels: Mapping[str, Sequence[Any]]) -> list[TermColumn]:
        columns = []
        for term, parts in self.products:
            choices = [_choices(part, levels) for part in reversed(parts)]
            for backward in itertools.product(*choices):  # the first factor varies fastest
                picks = list(zip(parts, reversed(backward), strict=True))
                numbers = sorted(
                    (p.factor.name, value) for p, (_, value) in picks if not p.categorical
                )
                chosen = sorted((p.factor.name, value) for p, (_, value) in picks if p.categorical)
                name = ":".join(part.factor.name + suffix for part, (suffix, _) in picks)
                columns.append(TermColumn(name, Key(tuple(numbers), tuple(chosen)), term))
        return columns


def _choices(part: Part, levels: Mapping[str, Sequence[Any]]) -> list[tuple[str, Any]]:
    factor = part.factor
    if not part.categorical:
        return [(suffix, k) for k, suffix in enumerate(factor.suffixes)]
    known = levels[factor.name]
    if factor.baseline is not None and factor.baseline not in known:
        raise InputError(
            f"In {factor.name}, no row has the baseline {factor.baseline!r}. The levels are "
            f"{listing(known)}."
        )
    if not part.reduced:
        return [(f"[{level}]", level) for level in known]
    baseline = known[0] if factor.baseline is None else factor.baseline
    return [(f"[T.{level}]", level) for level in known if level != baseline]


@functools.lru_cache(64)
def structure_of(
    terms: tuple[tuple[Factor, ...], ...], intercept: bool, categories: frozenset[str]
) -> Structure:
    mixed = {term for term in terms if any(factor.name in categories for factor in term)}
    # A term of numbers alone matters only where a category multiplies the same numbers.
    shared = {frozenset(f for f in term if f.name not in categories) for term in mixed}
    asked = [term for term in terms if term in mixed or frozenset(term) in shared]
    coded = _ask_formulaic(asked, intercept, categories) if mixed else {}
    return Structure(
        tuple(
            (":".join(factor.name for factor in term), parts)
            for term in terms
            for parts in coded.get(term, [tuple(Part(factor, False, False) for factor in term)])
        )
    )


def _ask_formulaic(
    terms: list[tuple[Factor, ...]], intercept: bool, categories: frozenset[str]
) -> dict[tuple[Factor, ...], list[tuple[Part, ...]]]:
    """Expand stand-ins for the factors on two made-up rows, and read off how each was coded."""
    import formulaic
    import pandas as pd

    factors = {f"f{i}": f for i, f in enumerate(dict.fromkeys(f for term in terms for f in term))}
    names = {factor: name for name, factor in factors.items()}
    table = pd.DataFrame(
        {
            name: pd.Categorical(["a", "b"]) if f.name in categories else [1.0, 2.0]
            for name, f in factors.items()
        }
    )
    written = ["1"] * intercept + [":".join(names[factor] for factor in term) for term in terms]
    spec = formulaic.Formula(written).get_model_matrix(table, output="numpy").model_spec
    return {
        term: [
            tuple(
                Part(factors[f.factor.expr], factors[f.factor.expr].name in categories, f.reduced)
                for f in scoped.factors
            )
            for scoped in row.scoped_terms
            if scoped.factors
        ]
        for term, row in zip(terms, spec.structure[intercept:], strict=True)
    }
