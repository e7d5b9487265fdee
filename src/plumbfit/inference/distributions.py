"""Tails and quantiles. SciPy loads only when one is wanted."""

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.checks import check_number


def ratio(top: Floats | float, bottom: Floats | float) -> Floats:
    """top/bottom, with infinity or NaN rather than a warning for a perfect fit."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.divide(top, bottom))


def f_tail(f: Floats | float, df: Floats | float, df_errors: float) -> Floats:
    from scipy import special

    return np.asarray(special.fdtrc(df, df_errors, f))


def t_tail(t: Floats, df: float) -> Floats:
    """On both sides."""
    with np.errstate(over="ignore"):
        return f_tail(t * t, 1, df)


def chi_square_tail(statistic: float, df: int) -> float:
    from scipy import special

    return float(special.chdtrc(df, statistic)) if df > 0 else np.nan


def t_quantile(level: float, df: float) -> float:
    """How many standard errors an interval reaches on each side."""
    from scipy import special

    check_number("level", level, high=1, above=True)
    return float(-special.stdtrit(df, (1 - level) / 2))
