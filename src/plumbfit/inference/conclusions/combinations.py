"""Functions of the coefficients: their values and errors, and whether the data can give them.

Tests, quantities, means, contrasts and effects all come here. One that is not linear comes as its
gradient, which is the delta method.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.constraints import Constraints
from plumbfit.core.projection import Totals
from plumbfit.errors import warn
from plumbfit.inference.covariance import MOST_UNSEEN
from plumbfit.inference.distributions import ratio, t_quantile, t_tail
from plumbfit.inference.estimate import Estimate
from plumbfit.phrases import some_of

_MOST_NAMED = 5


def relations_of(estimate: Estimate) -> Constraints | None:
    """Among the columns. They hold too where the shortest of the solutions was taken."""
    sums = estimate.sums
    if isinstance(sums, Totals) or estimate.penalty or not sums.minimum_norm:
        return sums.constraints
    return None if sums.factorisation.full_rank else Constraints.of(sums.factorisation)


@dataclass(frozen=True)
class Combinations:
    """Each row weighs the features' coefficients, the ones first.

    `averages` are mean rows of the design or their differences. They are taken about the line's
    shift, so that columns far from zero cost them no digits.
    """

    estimate: Estimate
    rows: Floats
    averages: bool = False

    @property
    def values(self) -> Floats:
        """Of the one solution that was fitted, whether or not the others agree."""
        line = self.estimate.line
        return self.rows @ (np.append(line.level, line.coef[1:]) if self.averages else line.coef)

    @cached_property
    def root(self) -> Floats:
        """R, with a column for each row, such that RᵀR is their covariance."""
        estimate = self.estimate
        if not self.averages:
            return estimate.root @ self.rows.T
        unit = float(estimate.projection.whitening.scale[-1])
        return np.asarray(np.dot(estimate.whitened_root, self._whitened) / unit)

    def _in_frame(self, shift: Floats, scale: Floats) -> Floats:
        own, size = self.estimate.line.shift if self.averages else 0.0, self.rows.shape[1]
        return (self.rows + self.rows[:, :1] * (own - shift[:size])) * scale[:size]

    @cached_property
    def _whitened(self) -> Floats:
        whitening = self.estimate.projection.whitening
        return whitening.matrix[:, :-1] @ self._in_frame(whitening.shift, whitening.scale).T

    def gaps(self, held: Constraints) -> Floats:
        """rows × relations: what would have to leave each dependent column for them to hold."""
        in_frame = self._in_frame(held.shift, held.scale) @ held.relations.T
        return np.asarray(in_frame / held.scale[held.columns])

    @cached_property
    def estimable(self) -> Flags:
        """Whether all the least-squares solutions agree on each."""
        sums, constraints = self.estimate.sums, relations_of(self.estimate)
        if not constraints:
            return np.ones(len(self.rows), bool)
        rows = self._in_frame(constraints.shift, constraints.scale)
        # The tolerances are for a row of data, so see how many times larger each of these is.
        sizes = np.ones(len(rows))
        if not isinstance(sums, Totals):
            solved = sums.factorisation
            spreads = np.sqrt(np.maximum(solved.spreads[:-1], 0) / solved.moments.weight)
            spreads[solved.dependent], spreads[0] = 0.0, 1.0
            sizes = np.abs(rows / np.where(spreads > 0, spreads, np.inf)).max(axis=1)
        limits = sizes[:, None] * constraints.tolerances
        limits += 1e-8 * np.abs(rows[:, constraints.columns])
        gaps = np.abs(self.gaps(constraints)) * constraints.scale[constraints.columns]
        return np.asarray((gaps <= limits).all(axis=1))

    @cached_property
    def supported(self) -> Flags:
        """Whether the residuals can show each one's robust error."""
        lost = sorted(self.estimate.covariance.unsupported)
        flags = np.asarray(~self.rows[:, lost].any(axis=1))
        if lost and self.averages:
            is_mean = self.rows[:, 0] != 0
            flags[is_mean] = self._unseen_shares(lost)[is_mean] <= MOST_UNSEEN
        return flags

    def _unseen_shares(self, lost: list[int]) -> Floats:
        """How much of each classical variance lies along the features that have no error.

        A mean takes in every column a little, so to weigh one is no fault in itself. What they
        stand for depends on the coding, so they are judged as they are, centred, and with the
        other columns partialled out.
        """
        projection, whitened = self.estimate.projection, self._whitened
        units = whitened / np.maximum(np.linalg.norm(whitened, axis=0), np.finfo(float).tiny)

        def along(features: Flags) -> Floats:
            return np.asarray(np.square(projection.span(features).T @ units).sum(axis=0))

        kept, features = projection.factorisation.pivots > 0, np.arange(self.rows.shape[1])
        is_lost = np.isin(features, lost)
        shares = [1 - along(kept & ~is_lost), along(kept & is_lost)]
        if self.estimate.inputs.intercept:
            shares.append(1 - along(kept & ~is_lost & (features > 0)) - units[0] ** 2)
        return np.asarray(np.max(shares, axis=0))

    def reason_unsupported(self) -> str:
        """For the first that is."""
        row, reasons = self.rows[self.supported.argmin()], self.estimate.covariance.unsupported
        feature = max(sorted(reasons), key=lambda feature: row[feature] != 0)
        return f"the error of {self.estimate.name_of(feature)} would {reasons[feature]}"

    @property
    def se(self) -> Floats:
        lengths = np.hypot.reduce(self.root, axis=0, initial=0.0)
        return np.where(self.estimable & self.supported, lengths, np.nan)


class Statistics(NamedTuple):
    """Estimates, with NaN where the data cannot give one, and likewise their errors."""

    values: Floats
    se: Floats | None  # None if the model has no errors at all
    df: float

    @classmethod
    def of(cls, found: Combinations, values: Floats | None = None) -> Self:
        """With `values`, the rows are the gradients of functions that have those."""
        values = np.where(found.estimable, found.values if values is None else values, np.nan)
        if found.estimate.errors_withheld:
            return cls(values, None, np.nan)
        return cls(values, np.where(np.isnan(values), np.nan, found.se), found.estimate.df_errors)

    def columns(self, level: float) -> dict[str, Floats]:
        reach = t_quantile(level, self.df)
        if self.se is None:
            return {"estimate": self.values}
        t, half = ratio(self.values, self.se), reach * self.se
        ends = {"lower": self.values - half, "upper": self.values + half}
        return {"estimate": self.values, "se": self.se, "t": t, "p": t_tail(t, self.df), **ends}


def report_gaps(found: Combinations, names: Sequence[str]) -> None:
    """Say why any of these has NaN."""
    if not found.estimable.all():
        warn(
            f"The fit cannot determine {_listed(names, ~found.estimable)}, so it gives NaN: a cell "
            "has no rows, or some columns depend on others. The summary gives their relations."
        )
    if not found.estimate.errors_withheld and (lacking := found.estimable & ~found.supported).any():
        warn(
            f"No standard error is given for {_listed(names, lacking)}, as "
            f"{found.reason_unsupported()}."
        )


def _listed(names: Sequence[str], chosen: Flags) -> str:
    return some_of([names[k] for k in np.flatnonzero(chosen).tolist()], _MOST_NAMED, "; ")
