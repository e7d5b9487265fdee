"""A quicker way to the solution of a wide, well-conditioned problem.

Float64 products cost half of exact ones. They give a first solution θ̃, and a second pass measures
the true loss and gradient there. The target's moments are then set so that they reproduce both,
which leaves an error of 1e-16·‖θ − θ̃‖²: nothing at the solution, and a little elsewhere.
"""

import math
import operator
from dataclasses import replace

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.doubles import EXACT_INTEGERS
from plumbfit.core.moments import Grade, Moments, Pass
from plumbfit.core.objective import with_ridge
from plumbfit.core.rows import Block
from plumbfit.core.threads import fold
from plumbfit.kernels import forms, residuals
from plumbfit.kernels.packing import BLOCK, new_panel
from plumbfit.kernels.simd import LANES

_FROM_COLUMNS = 500
_MOST_AMPLIFICATION = 1e5  # ‖G⁻¹‖₁ on unit columns, which is what standard errors lose


def quickest_moments(block: Block, intercept: bool, l2: float) -> Moments:
    """Moments that give every promised digit of this problem's solution. `block` has one target."""
    wide = block.size > _FROM_COLUMNS and block.rows > 8 * block.size
    if not wide or block.sparse or block.places is not None:
        return Moments.of(block)
    rough = Moments.of(block, rough=True)
    if block.has_wide_type and np.abs(rough.ranges).max() >= EXACT_INTEGERS:
        return Moments.of(block)  # the second pass reads no low parts
    rough = rough if intercept else rough.reframed(0.0, rough.scale)
    combination = _residual_combination(rough, intercept, l2)
    return (
        Moments.of(block) if combination is None else _refined(rough, block.counted(), combination)
    )


def _residual_combination(moments: Moments, intercept: bool, l2: float) -> Floats | None:
    """(−θ̃, 1) in the frame's units; None if float64 cannot be trusted with this problem."""
    from scipy.linalg import lapack

    solved = with_ridge(moments, l2, intercept) if l2 else moments
    used = slice(1 - intercept, -1)
    lengths = np.sqrt(solved.sums[0].diagonal()[used])
    if not lengths.all() or not np.array_equal(solved.scale, moments.scale):
        return None
    # The transpose is in LAPACK's order, so our lower triangle is its upper one.
    root, failed = lapack.dpotrf(
        (solved.sums[0, used, used] / lengths / lengths[:, None]).T, overwrite_a=True
    )
    if failed or lapack.dpocon(root, 1.0)[0] * _MOST_AMPLIFICATION < 1:
        return None
    combination = np.eye(1, moments.size, moments.size - 1).ravel()
    combination[used] = -lapack.dpotrs(root, solved.sums[0, -1, used] / lengths)[0] / lengths
    return combination


def _refined(moments: Moments, block: Block, combination: Floats) -> Moments:
    reader, size = Pass(block), moments.size

    def of_span(span: tuple[int, int]) -> list[Floats]:
        lanes = np.zeros((2, size + 1, LANES))
        work = (
            np.empty((2, 2, BLOCK)),
            new_panel(size + 1),
            np.empty(size - 1 + reader.weighted, np.int64),
        )
        residuals.correlate(
            reader.sources,
            reader.weighted,
            span[0],
            span[1],
            moments.frame,
            combination,
            lanes,
            *work,
        )
        return list(lanes)

    parts: list[Floats] = fold(of_span, block.spans(size, overhead=2e7), operator.add)
    *true_pulls, true_sum = map(math.fsum, np.hstack(parts).tolist())
    pulls, value = combination[None].copy(), np.empty(1)
    forms.evaluate(
        moments.symmetric(), Moments.empty(size).frame, 1.0, pulls, value, np.empty((2, 2, size))
    )
    changes = np.array(true_pulls) - pulls[0]
    changes[-1] = true_sum - value[0] - 2 * math.fsum(changes[:-1] * combination[:-1])
    high, low = moments.sums[0, -1].copy(), moments.sums[1, -1] + changes
    moments.sums[0, -1] = high + low
    moments.sums[1, -1] = low - (moments.sums[0, -1] - high)
    return replace(moments, grade=Grade.REFINED)
