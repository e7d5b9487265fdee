"""Features in units of their own standard deviation, for a penalty that ignores their units."""

from dataclasses import replace

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.doubles import two_sum
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.errors import InputError
from plumbfit.kernels.frames import SCALE


def deviations(factor: Factorisation) -> Floats:
    """Of each feature but the ones: about zero without an intercept, and 1 for a constant."""
    moments, slopes = factor.moments, slice(1, factor.features)
    if np.abs(np.log2(moments.scale[slopes])).max(initial=0) > 400:
        raise InputError("A column is too large or too small to penalise. Change its units.")
    lengths = np.sqrt(np.maximum(factor.spreads, 0))
    varies = lengths > moments.tolerances * factor.lengths
    return np.where(varies, lengths / np.sqrt(moments.weight) / moments.scale, 1.0)[slopes]


def in_units(moments: Moments, units: Floats) -> Moments:
    """With each feature but the ones divided by its unit, and no digit of the sums lost."""
    frame, factors, slopes = moments.frame.copy(), np.ones(moments.size), slice(1, len(units) + 1)
    factors[slopes] = 1 / (units * moments.scale[slopes])
    frame[:, slopes] /= units
    frame[SCALE, slopes] = 1.0
    return replace(
        moments, sums=_times(_times(moments.sums, factors), factors[:, None]), frame=frame
    )


def _times(sums: Floats, factors: Floats) -> Floats:
    """Dekker's exact product, for numbers in two parts."""
    (a, b), (c, d), product = _halves(sums[0]), _halves(factors), sums[0] * factors
    error = a * c - product + a * d + b * c + b * d + sums[1] * factors
    return np.array(two_sum(product, error))


def _halves(values: Floats) -> tuple[Floats, Floats]:
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high
