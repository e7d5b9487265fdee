"""Where the columns lie and how widely, which is all that standardising needs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.factor import Factorisation


@dataclass(frozen=True)
class Spreads:
    """In the user's units. Without an intercept, the means are zero."""

    intercept: bool
    offset: float  # the target's mean
    means: Floats
    deviations: Floats  # root mean squares about the means; zero for a feature that takes no part

    @classmethod
    def of(cls, factor: Factorisation, used: Flags) -> Self:
        """For moments with one target, and a flag for each feature beside the ones."""
        moments = factor.moments
        means = factor.means / moments.scale + moments.shift
        squares = np.where(used, factor.spreads[1:-1], 0.0) / moments.weight
        deviations = np.sqrt(squares) / moments.scale[1:-1]
        return cls(factor.intercept, float(means[-1]), means[1:-1], deviations)


def target_deviation(factor: Factorisation) -> float:
    """The last column's root mean square, about its mean if there is an intercept."""
    moments = factor.moments
    return float(np.sqrt(max(factor.spreads[-1], 0) / moments.weight) / moments.scale[-1])
