"""LSMR on the rows, for problems with too many columns for moments."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.checks import check_count, check_number
from plumbfit.core.objectives.coordinates import Coordinates
from plumbfit.core.objectives.objective import Objective
from plumbfit.core.objectives.row_products import MOST_SPREAD_IN_FLOAT64
from plumbfit.core.objectives.turning import Turn
from plumbfit.core.objectives.wide import WideLeastSquares, on_rows
from plumbfit.solvers import needs
from plumbfit.solvers.solution import History, Solution, Step

_OUT_OF_ITERATIONS = 7  # in SciPy's codes
_WEAK_PENALTY = 0.01  # beside the curvature that the surplus columns give each row


@dataclass(frozen=True)
class LSMR:
    """SciPy's LSMR on standardised columns. They are centred as it goes, so X stays sparse.

    Args:
        max_epochs: The most iterations.
        tol: SciPy's `atol` and `btol`.
    """

    name: ClassVar[str] = "LSMR"
    max_epochs: int = 20_000
    tol: float = 1e-12

    def __post_init__(self) -> None:
        check_count("max_epochs", self.max_epochs)
        check_number("tol", self.tol)

    def solve(self, objective: Objective) -> Solution:
        from scipy.sparse.linalg import LinearOperator, lsmr

        needs.require_smooth("LSMR", objective)
        refusal = 'LSMR needs arrays in memory. Use fit_arrays, or solver="auto".'
        given = on_rows(needs.ARRAYS.require(objective, refusal))
        rows, columns = given.X.shape
        turn = Turn.of(given, MOST_SPREAD_IN_FLOAT64) if rows < columns else None
        objective = turn.problem(given) if turn else given
        scales = Coordinates.standardised(objective.column_spreads).scales
        means, caps = objective.averages, np.ones(columns)
        if _is_nearly_shortest(given):
            # Standardising leaves the space of the rows, and only the penalty would lead back.
            caps = objective.caps(MOST_SPREAD_IN_FLOAT64)
            scales = np.sign(scales) * caps
        roots, damping = np.sqrt(objective.shares), math.sqrt(objective.penalty.l2)

        def image(slopes: Floats) -> Floats:
            fitted = objective.times(slopes)
            fitted -= (means * slopes).sum()
            fitted *= roots
            return np.concatenate([fitted, damping * slopes]) if damping else fitted

        def backward(errors: Floats) -> Floats:
            weighted = errors[:rows] * roots
            pulls: Floats = objective.transposed_times(weighted) - means * weighted.sum()
            return scales * (pulls + damping * errors[rows:] if damping else pulls)

        target = np.pad(roots * objective.y, (0, columns if damping else 0))
        shape = len(target), columns
        operator = LinearOperator(shape, lambda u: image(scales * u), backward, dtype=float)
        # Rough solves find what to hold; see `WideLeastSquares.caps`.
        tols = [self.tol ** (1 / root) for root in ((3, 2, 1) if (caps < 1).any() else (1,))]
        slopes, epochs = np.zeros(columns), 0
        for tol in tols:
            held, left = (1 - caps**2) * slopes, self.max_epochs - epochs
            u, code, more, *_ = lsmr(operator, target - image(held), 0.0, tol, tol, 0, left)
            slopes, epochs = held + scales * u, epochs + more
            if epochs == self.max_epochs and tol != self.tol:
                code = _OUT_OF_ITERATIONS
                break
        slopes = turn.undone(slopes) if turn else slopes
        start, coef = given.with_intercept(0 * u), given.with_intercept(slopes)
        steps = [
            Step(0, 0, start, objective.target_spread**2),
            Step(epochs, epochs, coef, given.mse(coef)),
        ]
        history = History.of(steps, [0.0, math.nan])
        if code != _OUT_OF_ITERATIONS:
            return Solution(coef, history=history)
        message = (
            f"LSMR did not converge in {epochs:,} epochs. Raise max_epochs, or add a small l2."
        )
        return Solution(coef, "max_epochs", message, history)


def _is_nearly_shortest(problem: WideLeastSquares) -> bool:
    """Whether there are more columns than rows, and little or no penalty to choose among fits."""
    rows, columns = problem.X.shape
    if rows >= columns:
        return False
    surplus = np.sort(np.maximum(problem.spreads, 0))[: columns - rows]
    return bool(problem.penalty.l2 <= _WEAK_PENALTY * surplus.sum() / rows)
