"""P-values and intervals that hold for all the comparisons among some means at once."""

import math
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.inference.distributions import t_quantile

Adjustment: TypeAlias = Literal["tukey", "bonferroni", "holm", "none"]

_RANGES = np.linspace(0, 52, 1301)  # beyond which the tail underflows
_AT_ONCE = 1000


def adjusted(
    t: Floats, p: Floats, means: int, df: float, level: float, how: Adjustment
) -> tuple[Floats, float]:
    """For families × comparisons: p, and how many standard errors an interval reaches."""
    count = p.shape[1]
    if how == "none" or means < 3 or not df > 0:
        return p, t_quantile(level, df)
    if how == "tukey":
        from scipy.optimize import brentq

        def excess(reach: float) -> float:
            return float(range_tail(np.array([reach]), means, df)[0]) - (1 - level)

        most = 1.1 * t_quantile(1 - (1 - level) / means**2, df)
        tails = range_tail(np.abs(t).ravel(), means, df).reshape(t.shape)
        return tails, float(brentq(excess, 0, most, xtol=1e-13))
    scaled = p * count
    if how == "holm":
        order = np.argsort(p)
        steps = np.take_along_axis(p, order, 1) * np.arange(count, 0, -1)
        np.put_along_axis(scaled, order, np.maximum.accumulate(steps, axis=1), 1)
    return np.minimum(scaled, 1), t_quantile(1 - (1 - level) / count, df)


def range_tail(t: Floats, means: int, df: float) -> Floats:
    """The chance that the largest t among all pairs of so many means is larger (Tukey).

    SciPy's takes a second for a few dozen values. This sums the normal range's tail over the
    logarithm of the estimated deviation, on a grid about the peak.
    """
    from scipy.interpolate import CubicSpline

    log_tail, width = CubicSpline(_RANGES, _log_range_tails(means)), 12 / math.sqrt(2 * df)
    steps = np.linspace(-width - 36 / df, width, 200 + int(3000 / df))

    def log_density(logs: Floats) -> Floats:
        return df * (logs - np.expm1(2 * logs) / 2)

    tails = np.where(np.isnan(t), np.nan, 0.0)
    for start in range(0, len(known := np.flatnonzero(np.isfinite(t))), _AT_ONCE):
        sizes = t[chosen := known[start : start + _AT_ONCE], None]
        logs = steps - np.log(np.hypot(1, sizes / math.sqrt(df)))
        ranges = math.sqrt(2) * sizes * np.exp(logs)
        logged = np.where(ranges < _RANGES[-1], log_tail(np.minimum(ranges, _RANGES[-1])), -np.inf)
        tails[chosen] = np.exp(logged + log_density(logs)).sum(axis=1)
    return np.asarray(np.minimum(tails / np.exp(log_density(steps)).sum(), 1))


@lru_cache(16)
def _log_range_tails(means: int) -> Floats:
    """For the range of so many standard normals, by summing over the largest of them."""
    from scipy import special

    step = 0.1
    largest = _RANGES[:, None] / 2 + np.arange(-9, 9, step)
    below = special.log_ndtr(largest)
    with np.errstate(divide="ignore"):
        inside = np.log1p(-np.exp(special.log_ndtr(largest - _RANGES[:, None]) - below))
        logs = np.log(-np.expm1((means - 1) * inside)) + (means - 1) * below - largest**2 / 2
    return np.asarray(special.logsumexp(logs, axis=1) + math.log(means * step / math.tau**0.5))
