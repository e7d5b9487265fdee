"""Event studies: in treated:C(period, contr.treatment(-1)) the baseline period is left out.

R would keep a column for every period, so that naming a baseline would do nothing. It still does
where the other factor is any number but an indicator, as those are slopes, one for each level.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from plumbfit.core.moments import Moments
from plumbfit.formula.coding import Key
from plumbfit.formula.terms import Formula
from plumbfit.sources.columns.kinds import Reading, Use


def references_of(formula: Formula, readings: Mapping[Use, Reading]) -> frozenset[str]:
    """Terms in which numbers, or else flags, multiply a category with a named baseline."""
    if not formula.multipliers:
        return frozenset()
    categories, flags = formula.categories(readings), formula.flags(readings)
    return frozenset(
        term
        for term, others in formula.multipliers.items()
        if others.isdisjoint(categories) and (others <= flags or not others & flags)
    )


def borne_out(
    references: frozenset[str], formula: Formula, keys: Sequence[Key], moments: Moments
) -> frozenset[str]:
    """Those whose multiplier is only ever 0 or 1."""

    def is_indicator(others: set[str]) -> bool:
        column = keys.index(Key(tuple((name, 0) for name in sorted(others))))
        low, high = moments.ranges[:, column]
        if low < 0 or high > 1:
            return False
        sums, scale = moments.sums[0, column, [0, column]] / moments.weight, moments.scale[column]
        mean = sums[0] / scale + moments.shift[column]
        variance = (sums[1] - sums[0] ** 2) / scale**2  # within [0, 1], it is greatest at the ends
        return bool(np.isclose(variance, mean * (1 - mean), rtol=1e-9, atol=1e-15 * high))

    return frozenset(term for term in references if is_indicator(formula.multipliers[term]))
