"""What `SGDRegressor.partial_fit` remembers between calls, when it tunes itself."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.coordinates import Coordinates
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.objectives.wide import AnyLeastSquares, moments_in

MOST_COLUMNS_FOR_MOMENTS = 100
"""With more, a factorisation in each call would cost far more than the steps that it replaces."""

_MOST_HALVINGS = 64


@dataclass(frozen=True)
class Stream:
    """The moments of the rows since the fit last changed, and of the recent rows.

    The fit is that of all the former, until it clearly misses the latter. Those then take their
    place. So a steady stream loses nothing, and a drifting one is followed.
    """

    steady: Moments
    recent: Moments  # in which a row's weight halves with each half-life
    recent_rows: float  # each counted at that weight
    age: float = 0.0  # in half-lives

    @classmethod
    def of(cls, moments: Moments) -> Self:
        return cls(moments, moments, moments.n)

    @property
    def is_determined(self) -> bool:
        """With about as many rows as terms, the exact fit follows their noise, and is wild."""
        return self.steady.n >= 2 * (self.steady.size - 1)

    def with_rows(self, moments: Moments, power: float) -> Self:
        """The half-life grows as the count of rows to this power, as SGD's memory does."""
        half_life = max(70, 7 * moments.size) * (self.steady.n + moments.n) ** power
        age = self.age + moments.n / half_life
        fading = 0.5 ** min(math.floor(age), _MOST_HALVINGS)  # a power of two rounds nothing
        recent = replace(self.recent, sums=self.recent.sums * fading) + moments
        rows = self.recent_rows * fading + moments.n
        return type(self)(self.steady + moments, recent, rows, age % 1)

    def fitted(self, intercept: bool, alpha: float, follow: bool) -> tuple[Self, Floats]:
        """The coefficients, and the stream that gave them. Only with `follow` are rows dropped."""
        penalty = Penalty(alpha * self.steady.n / self.steady.total_weight)
        steady = LeastSquares(self.steady, intercept, penalty)
        coef = _shortest(steady)
        if not follow or self.recent.weight == self.steady.weight:
            return self, coef
        penalty = Penalty(alpha * self.recent_rows / self.recent.total_weight)
        recent = LeastSquares(self.recent, intercept, penalty)
        # With no change, excess/minimum·rows is at most about χ², with a degree for each term.
        if recent.excess(coef) * self.recent_rows <= (2 * recent.size + 20) * recent.minimum:
            return self, coef
        rows = round(self.recent_rows)
        logs = self.recent.log_weights * rows / self.recent.n
        forgotten = replace(self.recent, n=rows, log_weights=logs)
        return replace(self, steady=forgotten), _shortest(recent)


def _shortest(problem: LeastSquares) -> Floats:
    problem.require_sound_weights()
    return problem.terms_of(problem.exact_line(minimum_norm=True).coef)


@dataclass(frozen=True)
class Scaling:
    """Each column's mean and size over the rows so far, which make SGD's steps free of units."""

    rows: int
    means: Floats
    variances: Floats
    presence: Floats  # the share of the rows that store a value
    sizes: Floats  # which never shrink

    @classmethod
    def of(cls, problem: AnyLeastSquares, stored: Floats | None, earlier: Self | None) -> Self:
        """With the problem's rows. If they are sparse, `stored` counts each column's entries."""
        spreads, rows = problem.column_spreads, moments_in(problem).n
        means, variances = spreads.means, spreads.deviations**2
        presence = np.ones(len(means)) if stored is None else stored / rows
        if earlier:
            share, gaps = rows / (rows + earlier.rows), means - earlier.means
            variances = share * variances + (1 - share) * (earlier.variances + share * gaps**2)
            presence = share * presence + (1 - share) * earlier.presence
            rows, means = rows + earlier.rows, earlier.means + share * gaps
        squares = variances
        if stored is not None:  # of the stored values, so that a rare column takes no vast steps
            squares = (variances + means**2) / np.where(presence > 0, presence, np.inf)
        sizes = np.sqrt(np.where(squares > 0, np.maximum(squares, problem.penalty.l2), 0.0))
        sizes = np.maximum(sizes, earlier.sizes) if earlier else sizes
        return cls(rows, means, variances, presence, sizes)

    def coordinates(self, intercept: bool, centred: bool) -> Coordinates:
        scales = 1 / np.where(self.sizes > 0, self.sizes, np.inf)
        return Coordinates(intercept, 0.0, self.means * centred, scales)

    def carried(self, coef: Floats, earlier: Self, intercept: bool) -> Floats:
        """Shrink each slope whose column has proved larger than it seemed, about its mean."""
        slopes, grown = coef[intercept:], (self.sizes > 2 * earlier.sizes) & (earlier.sizes > 0)
        kept = slopes * np.divide(earlier.sizes, self.sizes, np.ones(len(slopes)), where=grown)
        return np.append(coef[0] + (slopes - kept) @ earlier.means, kept) if intercept else kept

    def pace(self, updates: Floats, power: float) -> Floats:
        """Factors for a rate of 1/(4·terms): at first a step removes half of its row's error."""
        used = self.sizes > 0
        speed = (1 + len(used)) / (1 + self.presence[used].sum())
        return np.asarray(speed * (1 + updates / (1 + used.sum())) ** -power)
