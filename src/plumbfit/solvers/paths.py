"""Solutions along a range of penalties, and their errors on held-out rows."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.coordinates import StandardForm
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.objectives.wide import AnyLeastSquares
from plumbfit.core.parallel.blas import serial_blas_for
from plumbfit.errors import ConvergenceWarning, warn
from plumbfit.solvers import needs
from plumbfit.solvers.choice import best_for, solution_of
from plumbfit.solvers.coordinate_descent import CoordinateDescent, descent_on


def largest_l1(problem: AnyLeastSquares, positive: bool) -> float:
    """The least l1 at which every slope is zero."""
    if on_moments := needs.MOMENTS.of(problem):
        form = StandardForm.of(on_moments)
        varies = form.coordinates.scales > 0
        pulls = 2 * form.vector[varies] / form.coordinates.scales[varies]
    else:
        flat = np.zeros(problem.size)
        flat[: problem.intercept] = problem.column_spreads.offset
        pulls = -problem.with_penalty(Penalty()).gradient(flat)[problem.intercept :]
    return float((pulls if positive else np.abs(pulls)).max(initial=0.0))


def solve_path(
    problem: AnyLeastSquares,
    penalties: Sequence[Penalty],
    descent: CoordinateDescent | None = None,
    shortest: bool = False,
) -> Floats:
    """penalties × terms. Each solution starts from the last, so give the strongest first."""
    if isinstance(problem, LeastSquares) and penalties[0].standardize:
        scaled, units = problem.standardized()
        plain = [replace(penalty, standardize=False) for penalty in penalties]
        return solve_path(scaled, plain, descent, shortest) / units
    return path_and_sweeps(problem, penalties, descent or CoordinateDescent(), shortest)[0]


def path_and_sweeps(
    problem: AnyLeastSquares,
    penalties: Sequence[Penalty],
    descent: CoordinateDescent,
    shortest: bool,
) -> tuple[Floats, list[int]]:
    """`solve_path` for plain penalties, with the sweeps that each took."""
    path, sweeps, converged = [], [], True
    with serial_blas_for(problem.size):
        state = descent_on(problem)
        for penalty in penalties:
            if penalty.smooth:
                objective = problem.with_penalty(penalty)
                solution = solution_of(best_for(objective, shortest), objective)
                coef, done = solution.coef, solution.converged
            else:
                list(state.rounds(penalty, descent.tol, descent.max_epochs))
                coef, done = state.coef, state.converged
            path.append(coef)
            sweeps.append(state.sweeps if not penalty.smooth else 1)
            converged &= done
    if not converged:
        warn(
            "The solver did not converge at some penalties. Leave out the weakest.",
            ConvergenceWarning,
        )
    return np.array(path), sweeps


@dataclass(frozen=True)
class Fold:
    """The rows to fit, and the rows to score."""

    train: AnyLeastSquares
    test: AnyLeastSquares
    _: KW_ONLY
    shortest: bool = False  # as in the final fit, since equally good fits differ on other rows

    def errors(
        self, penalties: Sequence[Penalty], descent: CoordinateDescent | None = None
    ) -> Floats:
        """The held-out mean squared error at each penalty."""
        return np.asarray(self.test.mse(solve_path(self.train, penalties, descent, self.shortest)))


def held_out(
    parts: Sequence[Moments], outside: Moments | None = None
) -> list[tuple[Moments, Moments]]:
    """(all the others, the part) for each part. The others are added up, never subtracted."""
    if len(parts) == 1 and outside:
        return [(outside, parts[0])]
    left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    return [
        pair
        for inner, rest in ((left, right), (right, left))
        for pair in held_out(inner, reduce(Moments.__add__, [outside, *rest] if outside else rest))
    ]


def folds_of(parts: Sequence[Moments], intercept: bool) -> list[Fold]:
    return [
        Fold(*(LeastSquares(side, intercept, Penalty()) for side in pair))
        for pair in held_out(parts)
    ]


def moments_by_group(block: Block) -> list[Moments]:
    """The moments of each of the block's groups that has rows."""
    block, ranges = block.by_group()
    return [part for a, b in ranges.tolist() if (part := Moments.of(block.take(slice(a, b)))).n]
