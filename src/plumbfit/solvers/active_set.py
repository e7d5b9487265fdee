"""Penalised least squares on a matrix of correlations, for one penalty after another."""

import contextlib
from collections.abc import Iterator

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.coordinates import StandardForm
from plumbfit.core.objective import LeastSquares, Penalty
from plumbfit.kernels.descent import settle, sweep

_SWEEPS = 15  # between exact steps


class ActiveSet:
    """Coordinate descent finds which coefficients are not zero, and their signs.

    Given those the problem is linear, so an exact step finishes what descent would crawl through
    on correlated columns. Each penalty starts from the last one's solution.
    """

    def __init__(self, objective: LeastSquares) -> None:
        form = StandardForm.of(objective)
        self._matrix, self._vector, self._spread = form.matrix, form.vector, form.spread
        self._coordinates = form.coordinates
        self.u = np.zeros(len(form.vector))
        self.sweeps, self.converged = 0, False

    @property
    def coef(self) -> Floats:
        return self._coordinates.to_coef(np.append(0.0, self.u))

    def move_to(self, slopes: Floats) -> None:
        coef = np.append(0.0, slopes) if self._coordinates.intercept else slopes
        self.u = self._coordinates.from_coef(coef)[1:]

    def largest_l1(self, positive: bool) -> float:
        """The least l1 at which every slope is zero."""
        scales = self._coordinates.scales
        pulls = 2 * self._vector[scales > 0] / scales[scales > 0]
        return float((pulls if positive else np.abs(pulls)).max(initial=0.0))

    def rounds(self, penalty: Penalty, tol: float, most_sweeps: int) -> Iterator[None]:
        """Move `u` to the minimiser, pausing after each run of sweeps."""
        l1 = penalty.l1 * self._coordinates.scales
        l2 = self._coordinates.penalty_curvatures(penalty.l2)
        self.sweeps, self.converged = 0, False
        while self.sweeps < most_sweeps and not self.converged:
            if self.sweeps:
                self._exact_step(l1, l2)
            slack = self._vector - self._matrix @ self.u
            limit = min(_SWEEPS, most_sweeps - self.sweeps)
            size = max(self._spread, float(np.abs(self.u).max(initial=0.0)))
            used = sweep(
                self._matrix, slack, self.u, l1, l2, bool(penalty.positive), limit, tol * size
            )
            self.sweeps, self.converged = self.sweeps + (used or limit), used > 0
            yield

    def _exact_step(self, l1: Floats, l2: Floats) -> None:
        """Head for the minimum with these signs, dropping each variable that reaches zero."""
        active = np.flatnonzero(self.u)
        u, matrix = self.u[active], self._matrix.take(active, 0).take(active, 1)
        diagonal = 1 + l2[active]
        np.fill_diagonal(matrix, diagonal)
        slack = self._vector[active] - matrix @ u - l1[active] * np.sign(u) / 2
        # The slight ridge sends a singular system far along its flat direction, to a zero.
        for ridge in len(u) * 2.0 ** np.array([-50, -46, -42]):
            np.fill_diagonal(matrix, diagonal + ridge)
            with contextlib.suppress(np.linalg.LinAlgError):
                upper = np.ascontiguousarray(np.linalg.cholesky(matrix.T, upper=True))
                settle(upper, ridge, slack, u, np.empty_like(u))
                break
        self.u[active] = u
