"""Penalised least squares on a matrix of correlations, for one penalty after another."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.objectives.coordinates import StandardForm
from plumbfit.core.objectives.objective import Penalty
from plumbfit.kernels.descent import refactor, settle, sweep

_SWEEPS = 15  # between exact steps, unless these cost far more or far less
_FEW_SWEEPS = 2
_MANY_COLUMNS = 100


class ActiveSet:
    """Coordinate descent finds which coefficients are not zero, and their signs.

    Given those the problem is linear, so an exact step finishes what descent would crawl through
    on correlated columns. Each penalty starts from the last one's solution, and its factor.
    """

    def __init__(self, form: StandardForm) -> None:
        self._matrix, self._vector, self._spread = form.matrix, form.vector, form.spread
        self._coordinates = form.coordinates
        self.u, self._slack = np.zeros(len(form.vector)), form.vector.copy()
        self.sweeps, self.converged = 0, False
        self._upper = np.empty((0, 0))
        self._members: Integers = np.empty(0, np.int64)  # of the factor; −1 for one that left
        self._l2, self._ridge = math.nan, 0.0  # on the diagonal of what `_upper` factors

    @property
    def coef(self) -> Floats:
        return self._coordinates.to_coef(np.append(0.0, self.u))

    def move_to(self, slopes: Floats) -> None:
        coef = np.append(0.0, slopes) if self._coordinates.intercept else slopes
        self.u = self._coordinates.from_coef(coef)[1:]
        self._renew_slack()

    def _renew_slack(self) -> None:
        np.subtract(self._vector, self._matrix @ self.u, out=self._slack)

    def rounds(self, penalty: Penalty, tol: float, most_sweeps: int) -> Iterator[None]:
        """Move `u` to the minimiser, pausing after each run of sweeps."""
        l1 = penalty.l1 * self._coordinates.scales
        l2 = self._coordinates.penalty_curvatures(penalty.l2)
        self.sweeps, self.converged = 0, False
        slack = self._slack
        while self.sweeps < most_sweeps and not self.converged:
            limit = max(_SWEEPS, len(self.u) // 12)
            if self.sweeps:
                self._exact_step(slack - l2 * self.u - l1 * np.sign(self.u) / 2, penalty.l2, l2)
                self._renew_slack()
            if self._l2 == penalty.l2 and len(self.u) > _MANY_COLUMNS:
                limit = _FEW_SWEEPS
            limit = min(limit, most_sweeps - self.sweeps)
            size = max(self._spread, float(np.abs(self.u).max(initial=0.0)))
            used = sweep(
                self._matrix, slack, self.u, l1, l2, bool(penalty.positive), limit, tol * size
            )
            self.sweeps, self.converged = self.sweeps + (used or limit), used > 0
            yield

    def _exact_step(self, slack: Floats, l2: float, curvatures: Floats) -> None:
        """Head for the minimum with these signs, dropping each variable that reaches zero."""
        active, diagonal = np.flatnonzero(self.u), 1 + curvatures
        if not (self._l2 == l2 and self._mend_factor(active, diagonal + self._ridge)):
            self._l2 = l2 if self._factor(active, diagonal[active]) else math.nan
        if self._l2 == l2:
            members = self._members.copy()
            held = members >= 0
            u, slack = self.u[members] * held, slack[members] * held
            settle(self._upper, self._members, self._ridge, slack, u, np.empty_like(u))
            self.u[members[held]] = u[held]

    def _mend_factor(self, active: Integers, diagonal: Floats) -> bool:
        """Bring the last factor up to date, if few variables have come or gone."""
        is_member = np.zeros(len(self.u) + 1, bool)
        is_member[self._members] = True
        known, members = len(self._members), np.append(self._members, active[~is_member[active]])
        if len(members) > min(len(self._upper), 1.25 * len(active)):
            return False
        self._members, work = members, np.empty(len(members))
        return refactor(self._upper, members, known, self._matrix, diagonal, self.u, work)

    def _factor(self, active: Integers, diagonal: Floats) -> bool:
        count, matrix = len(active), self._matrix.take(active, 0).take(active, 1)
        self._members, self._upper = active, np.zeros((count + count // 4,) * 2)
        # The slight ridge sends a singular system far along its flat direction, to a zero.
        for power in -50, -46, -42:
            self._ridge = count * 2.0**power
            np.fill_diagonal(matrix, diagonal + self._ridge)
            with contextlib.suppress(np.linalg.LinAlgError):
                self._upper[:count, :count] = np.linalg.cholesky(matrix.T, upper=True)
                return True
        return False
