"""Columns that depend on each other: which of them gives way, and how to say so."""

import heapq
from collections import Counter
from graphlib import TopologicalSorter

import numpy as np

from plumbfit.arrays import Integers
from plumbfit.core.factor import NEARLY_DEPENDENT_BELOW
from plumbfit.core.objectives.expressions import linear_text
from plumbfit.core.projection import Projection
from plumbfit.design.inputs import Inputs
from plumbfit.kernels.factor import DEPENDENT_BELOW

_MOST_SHOWN = 8


def claim_order(inputs: Inputs) -> Integers:
    """The features, the ones first, in the order in which they claim their place.

    One that those before it determine is left out. Categories come first, the larger before the
    smaller; then their slopes; then numbers, as written. An interaction waits for the terms within
    it, and a baseline comes last within its term.
    """
    owners, baselines = inputs.owners[inputs.intercept :], inputs.baselines[inputs.intercept :]
    if not (categories := inputs.categories):
        return np.arange(len(owners) + 1)
    sizes, factors = Counter(owners), inputs.factors
    at_baseline = Counter(owner for owner, count in zip(owners, baselines, strict=True) if count)

    def priority(term: str) -> tuple[int, int]:
        if factors[term].isdisjoint(categories):
            return 2, 0
        if not factors[term] <= categories:
            return 1, -sizes[term]
        # An interaction has baseline columns only to stand in for a smaller term that is absent.
        stands_in = len(factors[term]) > 1 and at_baseline[term]
        return 0, -(stands_in or sizes[term])

    keys = {term: (priority(term), position, term) for position, term in enumerate(sizes)}
    waiting = TopologicalSorter({term: margins(term, inputs) for term in sizes})
    waiting.prepare()
    ready: list[tuple[tuple[int, int], int, str]] = []
    turns: dict[str, int] = {}
    while waiting.is_active():
        for term in waiting.get_ready():
            heapq.heappush(ready, keys.get(term, ((0, 0), 0, term)))
        term = heapq.heappop(ready)[2]
        turns[term] = len(turns)
        waiting.done(term)
    return np.append(0, 1 + np.lexsort((baselines, [turns[owner] for owner in owners])))


def margins(term: str, inputs: Inputs) -> list[str]:
    """The model's terms that lie within an interaction."""
    whole = inputs.factors[term]
    return [name for name, part in inputs.factors.items() if part < whole] if len(whole) > 1 else []


def dependence_notes(
    projection: Projection, inputs: Inputs, outcome: str = "", absorbed: bool = False
) -> list[str]:
    """`outcome` says what became of dependent columns, where the projection does not."""
    factorisation, notes = projection.factorisation, []
    if not factorisation.full_rank:
        if projection.minimum_norm:
            outcome = outcome or "the shortest of the equally good fits is given"
        outcome = outcome or "they are left out, with NaN coefficients"
        others = "earlier ones" if projection.order is None else "others"
        relations = _relations(projection, inputs, factorisation.dependent, "=", DEPENDENT_BELOW)
        if absorbed:
            others = "the absorbed effects, alone or with others"
            relations = f"within the effects, {relations}"
        notes.append(f"Some columns depend on {others}, so {outcome}: {relations}.")
        if projection.n == projection.rank:
            notes[0] += f" There are more terms than the {projection.rank:,} rows can determine."
    if np.count_nonzero(near := factorisation.nearly_dependent):
        tolerance = NEARLY_DEPENDENT_BELOW**2
        relations = _relations(projection, inputs, np.flatnonzero(near), "≈", tolerance)
        notes.append(
            f"Some columns are nearly dependent on earlier ones: {relations}. They are kept, but a "
            "small change in the data will move their coefficients a long way."
        )
    return notes


def _relations(
    projection: Projection, inputs: Inputs, features: Integers, sign: str, tolerance: float
) -> str:
    names, first = ["", *inputs.terms[inputs.intercept :]], features[:_MOST_SHOWN]
    shown = []
    for feature, row in zip(first, projection.relations(first, tolerance), strict=True):
        parts = [(row[k], names[k]) for k in [*range(1, len(row)), 0] if row[k]]
        shown.append(f"{names[feature]} {sign} {linear_text(parts, _MOST_SHOWN)}")
    if len(features) > _MOST_SHOWN:
        shown.append(f"and {len(features) - _MOST_SHOWN:,} more")
    return "; ".join(shown)
