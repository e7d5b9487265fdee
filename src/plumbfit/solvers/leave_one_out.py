"""Exact leave-one-out errors of ridge, for many penalties in one more pass.

Row i's error when it is left out is eᵢ/(1 − hᵢ), for its residual e and its leverage h.
"""

import operator

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.coordinates import Coordinates, correlations
from plumbfit.core.moments import TERM_LIMIT, Moments
from plumbfit.core.objective import LeastSquares, Penalty
from plumbfit.core.row_products import in_row_space
from plumbfit.core.rows import Block
from plumbfit.core.threads import fold
from plumbfit.core.wide import AnyLeastSquares, moments_in
from plumbfit.errors import InputError
from plumbfit.solvers import needs

_VALUES_AT_ONCE = 1 << 15


def leave_one_out(
    problem: AnyLeastSquares,
    block: Block,
    l2s: Floats,
    errors: Floats | None = None,
) -> Floats:
    """Σ w·error² for each l2. `errors` (l2s × rows), if given, receives each row's error."""
    if wide := needs.PRODUCTS.of(problem):
        if block.rows > TERM_LIMIT:
            raise InputError(
                f"Leave-one-out needs at most {TERM_LIMIT:,} rows or columns. Use cv=5."
            )
        block = in_row_space(wide.with_penalty(Penalty(float(l2s.max()))), block)
    moments = Moments.of(block) if wide else moments_in(problem)
    # In these coordinates every penalty's Hessian is diagonal.
    weakest = LeastSquares(moments, problem.intercept, Penalty(float(l2s.min())))
    weakest.require_sound_weights()
    coordinates = Coordinates.whitened(weakest)
    shrinks = 1 / (1 + np.outer(l2s - l2s.min(), coordinates.penalty_curvatures(1.0)))
    fits = shrinks * correlations(weakest, coordinates)[1][1:]
    total, width = moments.total_weight, coordinates.size
    step = max(_VALUES_AT_ONCE // (width + len(l2s)) * 4, 4 * width)
    # With the target as a last column, one product gives residuals and one gives leverages.
    fits = np.column_stack([-fits, np.ones(len(l2s))])
    shrinks = np.column_stack([shrinks, np.full(len(l2s), problem.intercept)]) / -total

    def of_run(start: int) -> Floats:
        part = block.take(slice(start, start + step))
        columns = coordinates.columns(part)
        left_out = fits @ columns
        columns[-1] = 1.0
        np.square(columns, out=columns)
        room = shrinks @ (columns if part.weights is None else columns * part.weights)
        room += 1
        left_out /= room
        if errors is not None:
            errors[:, start : start + step] = left_out
        weighted = left_out if part.weights is None else left_out * part.weights
        return np.asarray(np.vecdot(weighted, left_out))

    result: Floats = fold(of_run, range(0, block.rows, step), operator.add)
    return result
