"""The elastic net by Newton's method on its residuals, whose system is only rows × rows.

With Z the centred, weighted columns, residuals r give the slopes S(Zᵀr)/l2, where S shrinks by
l1/2. The true ones minimise ‖r‖² − 2rᵀy + l2·‖slopes‖², which is convex and piecewise quadratic.
"""

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.objectives.wide import WideLeastSquares

_MOST_STEPS, _MOST_HALVINGS, _REFINEMENTS = 40, 30, 3


def dual_newton(
    problem: WideLeastSquares, start: Floats, tol: float, most_steps: int
) -> tuple[Floats, int] | None:
    """The slopes and the steps taken; None unless they pass coordinate descent's own test."""
    with np.errstate(all="ignore"):
        try:
            return _Dual(problem).solved(start, tol, min(most_steps, _MOST_STEPS))
        except np.linalg.LinAlgError:
            return None


class _Dual:
    def __init__(self, problem: WideLeastSquares) -> None:
        self._problem, self._penalty = problem, problem.penalty
        self._roots = np.sqrt(problem.shares)

    def solved(self, start: Floats, tol: float, most_steps: int) -> tuple[Floats, int] | None:
        l2, y = self._penalty.l2, self._roots * self._problem.y
        r = y - self._times(start)
        pulls = self._pulls(r)
        for steps in range(1, most_steps + 1):
            slopes = self._shrunk(pulls) / l2
            used = slopes != 0
            hessian = self._products(used) / l2 + np.eye(len(y))
            step = np.asarray(np.linalg.solve(hessian, y - r - self._times(slopes)), float)
            change = self._pulls(step)
            if (np.sign(self._shrunk(pulls + change)) == np.sign(slopes)).all():
                # Slopes are stepped, not found afresh, as shrinking cancels under a weak l2.
                for _ in range(_REFINEMENTS):
                    r, slopes = r + step, slopes + used * self._pulls(step) / l2
                    step = np.asarray(np.linalg.solve(hessian, y - r - self._times(slopes)), float)
                return (slopes, steps) if self._is_settled(slopes, y, tol) else None
            for _ in range(_MOST_HALVINGS):  # until the dual still falls at the step's end
                if (r + step - y) @ step + self._shrunk(pulls + change) @ change / l2 <= 0:
                    break
                step, change = step / 2, change / 2
            r, pulls = r + step, pulls + change
        return None

    def _times(self, slopes: Floats) -> Floats:
        return self._roots * (self._problem.times(slopes) - self._problem.averages @ slopes)

    def _pulls(self, r: Floats) -> Floats:
        problem = self._problem
        pulls = problem.transposed_times(self._roots * r) - problem.averages * (self._roots @ r)
        return np.where(problem.spreads > 0, pulls, 0.0)

    def _shrunk(self, pulls: Floats) -> Floats:
        sizes = (pulls if self._penalty.positive else np.abs(pulls)) - self._penalty.l1 / 2
        return np.where(sizes > 0, np.copysign(sizes, pulls), 0.0)

    def _products(self, used: Flags) -> Floats:
        """ZZᵀ for some columns."""
        problem, X = self._problem, self._problem.X[:, np.flatnonzero(used)]
        products = (X @ X.T).toarray() if problem.block.sparse else X @ X.T
        if problem.intercept:
            products -= problem.shares @ products
            products -= (products @ problem.shares)[:, None]
        return np.asarray(products * self._roots * self._roots[:, None])

    def _is_settled(self, slopes: Floats, y: Floats, tol: float) -> bool:
        """Whether descent would move no standardised slope by more than `tol`."""
        spreads = np.maximum(self._problem.spreads, 0)
        free = self._pulls(y - self._times(slopes)) + spreads * slopes
        moves = self._shrunk(free) / (spreads + self._penalty.l2) - slopes
        size = max(self._problem.target_spread, np.abs(slopes * np.sqrt(spreads)).max())
        return bool(np.abs(moves * np.sqrt(spreads)).max() <= tol * size)
