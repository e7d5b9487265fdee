"""The functions that a formula may call. Each file here is one family of them."""

import difflib
from collections.abc import Callable, Mapping

from plumbfit.formula.syntax import Call
from plumbfit.formula.transform import Transform
from plumbfit.formula.transforms import (
    arithmetic,
    bins,
    categories,
    lags,
    offsets,
    polynomials,
    seasons,
    splines,
)

FUNCTIONS: Mapping[str, Callable[[Call], Transform]] = {
    **arithmetic.FUNCTIONS,
    **categories.FUNCTIONS,
    **polynomials.FUNCTIONS,
    **splines.FUNCTIONS,
    **bins.FUNCTIONS,
    **seasons.FUNCTIONS,
    **lags.FUNCTIONS,
    **offsets.FUNCTIONS,
}

_ELSEWHERE = {
    "log": "ln",
    "sqrt": "sqr",
    "asinh": "arcsinh ihs",
    "pmin": "min minimum least",
    "pmax": "max maximum greatest",
    "C": "as.factor categorical category relevel i",
    "scale": "standardize standardise zscore",
    "ns": "cr rcs s spline",
    "lag": "l shift",
    "lead": "f",
    "diff": "d",
    "weekday": "dayofweek dow wday",
}
"""What other tools call each function."""


def function_meant(name: str) -> str:
    """A suggestion only for another tool's name or a slip: sinh is close to sin, but no kin."""
    name = name.lower().removeprefix("np.").removeprefix("math.")
    meant = [ours for ours, theirs in _ELSEWHERE.items() if name in theirs.split()]
    meant += [ours for ours in FUNCTIONS if sorted(ours.lower()) == sorted(name)]
    meant += difflib.get_close_matches(name, FUNCTIONS, cutoff=0.85) if len(name) > 4 else []
    return f" Did you mean {meant[0]!r}?" if meant else ""
