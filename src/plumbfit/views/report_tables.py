"""The report's exact parts: a test for each term, the coefficients, and the equation."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from plumbfit.core.objectives.expressions import linear_text
from plumbfit.errors import InputError, UnavailableError
from plumbfit.inference.conclusions import hypotheses
from plumbfit.inference.conclusions.restrictions import Restrictions
from plumbfit.inference.estimate import Estimate
from plumbfit.text import summary
from plumbfit.views.sample import root_mean_square
from plumbfit.views.terms import spreads_of
from plumbfit.views.variables import Variables
from plumbfit.views.wording import MOST_LISTED

_MOST_TESTED, _MOST_IN_EQUATION = 100, 1000
_MOST_OPEN = 30  # rows of a table that is not folded
_EQUATION_ERROR = 1e-5  # of the target's standard deviation, from rounding each coefficient


class Table(NamedTuple):
    """A row with fewer cells than the first ends in words."""

    rows: list[list[str]]
    folded_as: str = ""
    notes: tuple[str, ...] = ()


def term_tests(estimate: Estimate) -> Table:
    """As `Model.test` gives them, so under the model's own covariance."""
    terms = list(dict.fromkeys(estimate.inputs.owners[estimate.inputs.intercept :]))
    if not terms:
        return Table([])
    if reason := estimate.errors_withheld:
        return Table([], notes=(f"There are no tests, as {reason}.",))
    if not estimate.mean_square > 0:
        return Table([], notes=("There are no tests, as the fit is exact.",))
    rows = [["term", "df", "F", "p"], *([t, *_tested(estimate, t)] for t in terms[:_MOST_TESTED])]
    notes = [
        "Each term is tested for what it adds to the terms that do not contain it (type II; "
        f"standard errors: {estimate.covariance.label}). p is the chance of so large an F if it "
        "added nothing. A small p does not mean a large effect."
    ]
    if len(terms) > _MOST_TESTED:
        notes.append(f"These are the first {_MOST_TESTED} of {len(terms):,} terms.")
    return Table(rows, f"{len(rows) - 1} tests" if len(terms) > _MOST_OPEN else "", tuple(notes))


def _tested(estimate: Estimate, term: str) -> list[str]:
    whole = Restrictions(np.empty((0, len(estimate.coef))), np.empty(0), (term,))
    try:
        test = hypotheses.wald(estimate, whole)
    except (InputError, UnavailableError) as refusal:
        return [str(refusal)]
    if cause := hypotheses.p_withheld(estimate, test.df):
        return [f"F is {test.f:.4g}, with no p-value, as {cause}."]
    return [f"{test.df:,}", f"{test.f:.5g}", summary.p_text(test.p)]


def _long_terms(estimate: Estimate) -> dict[str, int]:
    return {term: n for term, n in Counter(estimate.inputs.owners).items() if n > MOST_LISTED}


def short_terms(estimate: Estimate) -> list[str]:
    """The slopes of the terms that have few."""
    inputs, long = estimate.inputs, _long_terms(estimate)
    names = [t for t, owner in zip(inputs.terms, inputs.owners, strict=True) if owner not in long]
    return names[inputs.intercept :]


def coefficient_tables(estimate: Estimate) -> list[Table]:
    """One for each term with many coefficients, after one for all the rest."""
    long = _long_terms(estimate)
    header, *rows = summary.coefficient_rows(estimate, len(estimate.coef))
    groups: dict[str, list[list[str]]] = {"": []}
    for row, owner in zip(rows, estimate.inputs.owners, strict=True):
        groups.setdefault(owner if owner in long else "", []).append(row)
    tables = []
    for term, own in groups.items():
        heading = f"{term}: {len(own):,} coefficients".removeprefix(": ")
        shown, more = [header, *own[: summary.MOST_TERMS]], len(own) - summary.MOST_TERMS
        shown += [["…", f"and {more:,} more"]] if more > 0 else []
        tables += [Table(shown, heading if term or len(own) > _MOST_OPEN else "")] if own else []
    return tables


def equation(variables: Variables) -> list[str]:
    """In pieces, between which a line may break. Each has the digits that predictions need."""
    sample, estimate = variables.sample, variables.sample.estimate
    coef, sizes = estimate.line.coef, np.abs(variables.averages({})[0] + estimate.line.shift)
    if estimate.objective:
        sizes += 3 * estimate.features_of(spreads_of(estimate.objective))
    typical = sample.target[sample.typical]
    spread = root_mean_square(typical - typical.mean())
    allowed = _EQUATION_ERROR * spread if estimate.objective else 0.0
    pieces, used = [], np.flatnonzero(coef).tolist()
    for j in used[:_MOST_IN_EQUATION]:
        needed = abs(coef[j]) * sizes[j] / allowed if allowed else math.inf
        digits = math.ceil(math.log10(min(max(needed, 1e4), 1e16))) + 1
        text = linear_text([(abs(coef[j]), estimate.name_of(j) if j else "")], 1, digits)
        pieces.append(f"{'−' if coef[j] < 0 else '+'} {text}")
    more = [f"+ {len(used) - len(pieces):,} more terms"] if len(used) > len(pieces) else []
    more += [f"+ effect of {name}" for name in estimate.effects.names] if estimate.effects else []
    more += [f"+ {offset}"] if (offset := estimate.inputs.offset) else []
    first, *rest = [*pieces, *more] or ["0"]
    return [f"{estimate.inputs.target} ≈", first.removeprefix("+ "), *rest]
