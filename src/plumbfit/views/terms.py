"""Choosing terms by name, and putting them on one scale."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.checks import finite_vector, is_pandas
from plumbfit.core.objectives.objective import LeastSquares
from plumbfit.core.objectives.spreads import Spreads
from plumbfit.errors import InputError
from plumbfit.sources.names import listing, suggestion


def positions_of(terms: str | Sequence[str], names: list[str]) -> list[int]:
    wanted = [terms] if isinstance(terms, str) else list(terms)
    for term in wanted:
        if term not in names:
            raise InputError(
                f"There is no term {term!r}.{suggestion(str(term), names)} "
                f"The terms are {listing(names)}."
            )
    if not wanted or len(set(wanted)) < len(wanted):
        raise InputError("terms must name one term or more, each once.")
    return [names.index(term) for term in wanted]


def values_by_position(
    option: str, values: Mapping[str, float] | ArrayLike, names: list[str]
) -> dict[int, float]:
    """From a value for each term in order, or from values by name, as a pandas Series may have."""
    if is_pandas(values, "Series"):
        named = dict(cast(Mapping[str, float], values))
        values = named if any(isinstance(key, str) for key in named) else values
    if isinstance(values, Mapping):
        positions = positions_of(list(values), names)
        return dict(zip(positions, finite_vector(option, list(values.values())), strict=True))
    return dict(enumerate(finite_vector(f"{option}, with one for each term,", values, len(names))))


def spreads_of(objective: LeastSquares) -> Floats:
    """Each term's standard deviation, or root mean square without an intercept. One for that."""
    spreads = Spreads.of(objective.factor, objective.factor.spreads[1:-1] > 0)
    return objective.terms_of(np.append(1.0, spreads.deviations))
