"""Which of `core.rounded.ridge_systems` suits a dense problem, if any."""

import numpy as np

from plumbfit.core.data.doubles import split_integers
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import TERM_LIMIT, Grade, Moments
from plumbfit.core.parallel.blas import serial_blas
from plumbfit.core.rounded.precision import FROM_COLUMNS, factor_of, is_worth_rounding
from plumbfit.core.rounded.ridge_systems import (
    ColumnSystem,
    ExactingSystem,
    MomentSystem,
    RidgeSystem,
    RowSystem,
    are_ordinary,
)

_MOST_KEPT_CONDITION = 2e4  # of rounded moments, which must serve later fits too
_MOST_FLOAT32_CONDITION = 1e4
_PILOT_ROWS, _PILOT_COLUMNS = 1024, 48
_COLUMNS_A_TARGET = 250  # for which exact sums cost what a target's exact residuals do


def ridge_system(block: Block, intercept: bool, alpha: float, once: bool) -> RidgeSystem | None:
    """For a block (X, y), if it suits. With `once`, the products serve one solution alone."""
    # Leave-one-out on wide data cancels nothing in the space of the rows, however few the columns.
    fewest = FROM_COLUMNS if once else min(FROM_COLUMNS, block.rows)
    if not _suits(block, intercept, alpha, fewest):
        return None
    X, Y = block.dense[0], block.dense[1].reshape(block.rows, -1)
    rows, width = X.shape
    if rows <= width:
        return RowSystem(X, Y, block.weights, intercept)
    # Float32 halves the cost of the products, for about two more passes with each target.
    single = once and width > 450 + 24 * Y.shape[1] and _may_suit_float32(block, intercept, alpha)
    kind = ExactingSystem if once and Y.shape[1] * _COLUMNS_A_TARGET <= width else ColumnSystem
    return kind(X, Y, block.weights, intercept, np.float32 if single else np.float64)


def _may_suit_float32(block: Block, intercept: bool, alpha: float) -> bool:
    """Judged on a few rows and columns, which show a cause that all the columns share."""
    step, stride = block.rows // _PILOT_ROWS | 1, block.dense[0].shape[1] // _PILOT_COLUMNS
    X = block.dense[0][::step, ::stride]
    pilot = ColumnSystem(X, np.empty((len(X), 0)), None, intercept)
    with serial_blas(), np.errstate(all="ignore"):
        factor = pilot.factor(alpha / step)
    return factor is not None and factor.condition * stride < _MOST_FLOAT32_CONDITION


def moment_system(block: Block, intercept: bool, alpha: float) -> MomentSystem | None:
    """The same, for a fit that keeps its moments."""
    if not _suits(block, intercept, alpha):
        return None
    width = block.dense[0].shape[1]
    moments = Moments.of(block, rough=(rough := block.rows > 2 * width))
    if rough:
        moments.grade = Grade.ROUGH
        with serial_blas():
            factor = factor_of(moments, width, intercept)
        if factor is None or factor.condition > _MOST_KEPT_CONDITION:
            return None
    return MomentSystem(block, intercept, moments) if (moments.scale == 1).all() else None


def _suits(block: Block, intercept: bool, alpha: float, fewest: int = FROM_COLUMNS) -> bool:
    if len(block.dense) != 2 or block.sparse:
        return False
    X, y = block.dense
    if X.shape[1] < fewest or min(X.shape) > TERM_LIMIT:
        return False
    if split_integers(X) is not X or split_integers(y) is not y:
        return False
    if not are_ordinary(y.reshape(block.rows, -1), block.weights):
        return False
    weight = block.rows if block.weights is None else float(block.weights.sum(dtype=float))
    return len(X) <= X.shape[1] or is_worth_rounding(block, X.shape[1], intercept, alpha / weight)
