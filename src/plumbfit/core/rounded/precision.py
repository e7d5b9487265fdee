"""Precision on demand: rounded products wherever the condition number shows them to be enough.

A large dense problem is first summed in float64, or float32, and factored by LAPACK. Solving with
that factor leaves a fraction `Cholesky.error` of whatever was still to be found. Steps on true
residuals then bring the solution to the digits that were promised. If that fraction is too large,
or anything else is in doubt, the caller starts again with exact sums.

`refinement` does this for a fit that keeps its moments, and `ridge_systems` for one that
wants only coefficients.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import Moments
from plumbfit.core.parallel.blas import serial_blas

FROM_COLUMNS = 160
"""With fewer, exact sums cost no more than rounded ones and an estimator's further passes."""

_ROUNDINGS = 32  # the error of a rounded sum, in roundings; this many if its terms repeat
_SAFE_SQUARES = {4: 1e15, 8: 1e100}  # by item size; nothing within these overflows or underflows
_POWER_STEPS = 4
_PILOT_ROWS, _PILOT_SHARE = 4, 25  # rows for each column; and at most one row in so many
_HOPELESS = 1e6  # a pilot's condition number


@dataclass(frozen=True)
class Cholesky:
    """The factor of a matrix of rounded products. Norms are on columns of unit length."""

    upper: Array
    lengths: Floats
    amplification: float  # ‖G⁻¹‖₂
    condition: float  # ‖G‖₂·‖G⁻¹‖₂

    @classmethod
    def of(cls, lower: Array, squares: Array) -> Self | None:
        """Overwrites a lower triangle. `squares` is its diagonal as summed, before any centring."""
        from scipy.linalg import get_blas_funcs, get_lapack_funcs

        limit = _SAFE_SQUARES[lower.itemsize]
        if not ((squares > 1 / limit) & (squares < limit)).all():
            return None
        # The transpose is in LAPACK's order, so our lower triangle is its upper one.
        upper, failed = get_lapack_funcs("potrf", [lower])(lower.T, overwrite_a=True, clean=False)
        if failed:
            return None
        lengths, (times, over) = np.sqrt(squares), get_blas_funcs(("trmv", "trsv"), [upper])
        start = np.random.default_rng(0).standard_normal(len(lower)).astype(lower.dtype)
        norm = _norm(lambda v: times(upper, times(upper, v / lengths), trans=1) / lengths, start)
        inverse = _norm(lambda v: over(upper, over(upper, v * lengths, trans=1)) * lengths, start)
        condition = max(norm, 1.0) * inverse
        return cls(upper, lengths.astype(float), inverse, condition) if condition < np.inf else None

    @property
    def error(self) -> float:
        """The most that a solution is out, as a fraction of its size."""
        return _ROUNDINGS * float(np.finfo(self.upper.dtype).epsneg) * self.condition

    def before_centring(self, means: Floats, weight: float) -> Self:
        """With ‖G‖₂ taken before these means came out, as rounding was beside those sums."""
        removed = weight * float(np.square(means / self.lengths).sum())
        return replace(self, condition=self.condition + removed * self.amplification)

    def solve(self, sides: Floats) -> Floats:
        """G⁻¹·sides, for a column of sides or several."""
        from scipy.linalg import get_lapack_funcs

        units = np.ldexp(1.0, np.frexp(np.abs(sides).max(axis=0))[1])  # float32 has a short range
        scaled = (sides / units).astype(self.upper.dtype, order="F")
        return np.asarray(get_lapack_funcs("potrs", [scaled])(self.upper, scaled)[0] * units)

    def inverse_root(self) -> Floats:
        """A lower triangle W with WᵀW = G⁻¹."""
        from scipy.linalg import lapack

        return np.asarray(np.tril(lapack.dtrtri(self.upper)[0].T))

    def clears_rank_rule(self, roundings: Floats) -> bool:
        """Whether no column could be dependent, given the length that each may have lost."""
        return bool(np.square(roundings / self.lengths).sum() * self.amplification < 0.01)


def _norm(times: Callable[[Array], Array], vector: Array) -> float:
    """A symmetric matrix's largest eigenvalue, to within a small factor."""
    for _ in range(_POWER_STEPS):
        vector = times(vector / np.linalg.norm(vector))
    return float(np.linalg.norm(vector))


def is_worth_rounding(
    block: Block, width: int, intercept: bool, l2: float = 0.0, hopeless: float = _HOPELESS
) -> bool:
    """Whether to try rounded products. Of many rows a few go first, so a failure costs little."""
    if block.sparse or block.places is not None:
        return False
    step = block.rows // (_PILOT_ROWS * width) | 1
    if step < _PILOT_SHARE:
        return True
    pilot = Moments.of(block.take(slice(None, None, step)), rough=True)
    with serial_blas():
        factor = factor_of(pilot, width, intercept, l2)
    return factor is not None and factor.condition < hopeless


def factor_of(moments: Moments, width: int, intercept: bool, l2: float = 0.0) -> Cholesky | None:
    """Of the features' products about their means or, without an intercept, about zero."""
    if not moments.n or (moments.scale != 1).any():
        return None
    sums = (moments if intercept else moments.reframed(0.0, moments.scale)).sums[0]
    features = slice(1, 1 + width)
    totals = sums[features, 0] * intercept
    return centred_factor(sums[features, features], totals, moments.weight, l2 * moments.weight)


def centred_factor(products: Array, totals: Array, weight: float, alpha: float) -> Cholesky | None:
    """Of products − totals·totalsᵀ/weight + alpha·I, from the lower triangle."""
    from scipy.linalg import get_blas_funcs

    lower = products.copy()
    with np.errstate(all="ignore"):
        np.fill_diagonal(lower, squares := lower.diagonal() + alpha)
        scaled = totals / np.sqrt(weight)
        lower = get_blas_funcs("syr", [lower])(-1.0, scaled, a=lower.T, overwrite_a=True).T
        return Cholesky.of(lower, squares)
