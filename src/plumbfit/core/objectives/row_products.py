"""XXᵀ, for a problem with more columns than rows."""

from functools import cached_property

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.data.matrices import Matrix, block_of, matrix_of, target_less, with_targets
from plumbfit.core.data.rows import Block
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import with_ridge
from plumbfit.core.objectives.turning import Turn, centred_columns, large_columns
from plumbfit.core.objectives.wide import WideLeastSquares
from plumbfit.core.parallel.threads import fold

MOST_SPREAD = 1e6  # of one column beside the others
MOST_SPREAD_IN_FLOAT64 = 1e4  # where their products are only float64

_VALUES_AT_ONCE = 1 << 18
_MOST_UNCOUNTED = 100  # the size of a row of no weight, beside the largest that counts


class RowProducts:
    """XXᵀ in double-double, for a dense X that is centred, weighted and multiplied by `caps`."""

    def __init__(self, problem: WideLeastSquares) -> None:
        self.caps, self.roots = problem.caps(MOST_SPREAD), np.sqrt(problem.shares)
        rows, columns = problem.X.shape

        def moments_of(span: slice) -> Moments:
            part = problem.X[:, span] - problem.averages[span]
            part *= self.caps[span]
            part *= self.roots[:, None]
            return Moments.of(block_of(part.T, None))

        step = max(_VALUES_AT_ONCE // rows, 4 * rows)
        spans = [slice(start, start + step) for start in range(0, columns, step)]
        self._moments = fold(moments_of, spans, Moments.__add__)

    @cached_property
    def _factor(self) -> Factorisation:
        return Factorisation(self._moments, intercept=False, targets=0)

    def relations(self) -> Floats:
        """Orthonormal combinations of the rows that vanish, one a column."""
        return np.asarray(np.linalg.qr(self._factor.null_space[1:])[0])

    def inverse_root(self, l2: float) -> Floats:
        """R such that RᵀR inverts XXᵀ + l2·I."""
        factor, moments = self._factor, self._moments
        if l2:
            penalised = with_ridge(moments, l2 / moments.weight, intercept=False, targets=0)
            factor = Factorisation(penalised, intercept=False, targets=0)
        return factor.whitener[:, 1:] * factor.moments.scale[1:]


def in_row_space(problem: WideLeastSquares, block: Block) -> Block:
    """The block with as many columns as rows, and the same XXᵀ, which is all that ridge sees."""
    most = MOST_SPREAD_IN_FLOAT64 if block.sparse else MOST_SPREAD
    X = matrix_of(with_targets(block, 0), problem.origin)
    if turn := Turn.of(problem, most):
        X, problem = turn.matrix(X), turn.problem(problem)
    X = X * (caps := problem.caps(most))
    if block.weights is not None and not block.weights.all():
        _clear_wild_rows(X := X.tocsr() if block.sparse else X, block.weights > 0)
    if block.sparse:
        values, vectors = np.linalg.eigh((X @ X.T).toarray())
        # Under a weak penalty, what rounding leaves of a zero would pass for a real direction.
        rows = vectors * np.sqrt(np.where(values > 2.0**-50 * values[-1], values, 0.0))
    else:
        rows = np.transpose(np.linalg.qr(X.T, mode="r"))
    y = _less_held(problem, block, X, caps) if (caps < 1).any() else block.dense[-1]
    return block_of(rows, y, block.weights)


def _less_held(problem: WideLeastSquares, block: Block, capped: Matrix, caps: Floats) -> Floats:
    """The targets, less the part that `WideLeastSquares.caps` says to hold. No error changes."""
    counted, columns = block.counted(), large_columns(problem)
    first = counted.dense[-1][0].astype(float) * problem.intercept
    Y, sizes = target_less(counted, first).reshape(counted.rows, -1), np.sqrt(problem.spreads)
    Y = (Y - problem.intercept * problem.shares @ Y) * np.sqrt(problem.shares)[:, None]
    # A ridge fit on the large columns alone is near enough.
    damping = problem.ordinary_spread * np.eye(len(columns))
    system = np.vstack([centred_columns(problem, columns), damping]) / sizes[columns]
    slopes = np.linalg.lstsq(system, np.pad(Y, ((0, len(columns)), (0, 0))))[0]
    slopes *= ((1 / caps[columns] - caps[columns]) / sizes[columns])[:, None]
    y = target_less(block, first)
    return np.asarray(y - (capped[:, columns] @ slopes).reshape(y.shape))


def _clear_wild_rows(X: Matrix, counts: Flags) -> None:
    """A row of no weight may hold anything, and its size would drown the others in rounding."""
    sizes = abs(X) @ np.ones(X.shape[1])
    wild = ~(sizes <= _MOST_UNCOUNTED * sizes[counts].max())
    if isinstance(X, np.ndarray):
        X[wild] = 0.0
    else:
        X.data[wild.repeat(np.diff(X.indptr))] = 0.0


def row_space_error(block: Block, intercept: bool, alpha: float) -> float:
    """About how far the rounding of `in_row_space` moves a ridge fit, beside the target's size.

    It makes dependent rows slightly independent, which a weak penalty then takes seriously.
    """
    rows = block.counted()
    weights = rows.float_weights()
    X = rows.dense[0] - np.average(rows.dense[0], axis=0, weights=weights) * intercept
    values = np.linalg.svdvals(X * np.sqrt(weights)[:, None])[: max(rows.rows - intercept, 1)]
    typical = np.median(values[values >= 1e-12 * values[0]])
    return float(2.0**-52 * values[0] * typical / (values[-1] ** 2 + alpha))
