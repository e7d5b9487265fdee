"""A formula's inputs with only some of its terms, on the same rows."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from plumbfit.design.design import Design
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.references import borne_out
from plumbfit.design.tally import Tally
from plumbfit.errors import InputError
from plumbfit.formula.coding import ONES, TARGET, Piece
from plumbfit.formula.expressions import pi_as_column
from plumbfit.formula.grammar import parse
from plumbfit.formula.terms import Factor, Formula, Term, name_of
from plumbfit.sources.names import in_formula


def parts_of(inputs: FormulaInputs) -> list[frozenset[int]]:
    """For each term, the others that it contains. With those, its columns are always the same."""
    design, tally, terms = inputs.design, inputs.tally, inputs.design.formula.terms
    assert tally is not None
    sets = [frozenset(factor.name for factor in term) for term in terms]
    parts = [frozenset(k for k, other in enumerate(sets) if other < own) for own in sets]
    for term, needed in zip(terms, parts, strict=True):
        formula = replace(design.formula, terms=(*(terms[k] for k in sorted(needed)), term))
        least = Design.of(formula, design.readings, design.states)
        references = borne_out(least.references, formula, tally.keys, tally.moments)
        if _pieces(replace(least, references=references), term) != _pieces(design, term):
            raise InputError(
                f"The columns of {name_of(term)} depend on which other terms are chosen. Keep the "
                "intercept, and write each interaction with its parts, as in a * b."
            )
    return parts


def _pieces(design: Design, term: Term) -> list[Piece]:
    own = name_of(term)
    return [piece for name, piece in design.coding.pieces if name == own]


def narrowed(
    inputs: FormulaInputs, tally: Tally, terms: Sequence[Term]
) -> tuple[FormulaInputs, Tally]:
    """Nothing is kept of the other terms, so that new rows need not have their columns."""
    whole, formula = inputs.design, _with_terms(inputs.design.formula, terms)
    states = {learner.key: whole.states[learner.key] for learner in formula.learners}
    design = Design.of(formula, whole.readings, states)
    dense = (ONES, *design.coding.products, TARGET)
    families = {*design.coding.families, *((key.numbers, ()) for key in dense)}
    keys = [key for key in tally.keys if (key.numbers, tuple(dict(key.levels))) in families]
    census = replace(
        tally.census,
        counts=+Counter({key: tally.census.counts[key] for key in keys}),
        orders={name: v for name, v in tally.census.orders.items() if name in design.categories},
    )
    tally = replace(tally, keys=keys, moments=tally.arranged(keys), census=census)
    settings = inputs.settings if formula.lags else replace(inputs.settings, timeline=None)
    return FormulaInputs.of(design, tally, settings), tally


def _with_terms(formula: Formula, terms: Sequence[Term]) -> Formula:
    right = [":".join(map(_spelt, term)) for term in terms]
    right = right if formula.intercept else ["0", *right]
    right += [formula.offset.name] if formula.offset else []
    text = f"{_spelt(formula.target)} ~ {' + '.join(right) or 1}"
    return parse(pi_as_column(text) if "pi" in formula.mentioned else text)


def _spelt(factor: Factor) -> str:
    """As a formula must have it: a column, a call, or else arithmetic in braces."""
    if factor.columns == [factor.name]:
        return in_formula(factor.name)
    with suppress(InputError):
        if parse(f"`~` ~ {factor.name}").terms == ((factor,),):
            return factor.name
    return f"{{{factor.name}}}"
