"""Whether a model's moments would give away a row."""

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.moments import Moments
from plumbfit.inference.estimate import Estimate

_FEW = 2  # rows whose sums reveal them


def exposure(fit: Estimate) -> str | None:
    """What has so few rows that its sums are as good as the rows."""
    if fit.n <= _FEW:
        return "the data"
    tally = getattr(fit.inputs, "tally", None)
    if tally is None:
        names = ["", *fit.inputs.terms[fit.inputs.intercept :], fit.inputs.target]
        moments, sizes = fit.projection.factorisation.moments, [fit.n] * len(names)
    else:
        moments, names, sizes = tally.moments, [], []
        for key in tally.keys:
            level = ", ".join(f"{name} = {value!r}" for name, value in key.levels)
            if key.levels and tally.census.counts[key] <= _FEW:
                return f"the level {level}"
            numbers = ":".join(
                fit.inputs.target if name == "~" else name for name, _ in key.numbers
            )
            names.append(numbers and numbers + f" where {level}" * bool(level))
            sizes.append(tally.census.counts[key] if key.levels else fit.n)
    high = _rows_at_the_higher_value(moments)
    rare = [
        (counts > 0.01) & (counts < _FEW + 0.5) for counts in (high, fit.n - high, sizes - high)
    ]
    return next(
        (f"a value of {names[j]}" for j in np.flatnonzero(np.any(rare, axis=0)) if names[j]), None
    )


def _rows_at_the_higher_value(moments: Moments) -> Floats:
    """For each column with just two values, which is a category too; NaN for the others.

    Rows are counted by their weights.
    """
    low, high = (moments.ranges - moments.shift) * moments.scale
    sums, squares, total = moments.sums[0, :, 0], moments.sums[0].diagonal(), moments.weight
    with np.errstate(all="ignore"):
        two_valued = np.abs(squares - (low + high) * sums + low * high * total) <= 1e-12 * squares
        return np.where(
            two_valued & (low < high), (sums / total - low) / (high - low) * moments.n, np.nan
        )
