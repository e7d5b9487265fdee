"""Ridge coefficients of a large dense X, for all its targets at once, from rounded products.

See `core.rounded.precision` for the rule. Each system gives None where it cannot promise 12 digits.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from plumbfit.arrays import Array, Flags, Floats
from plumbfit.core.data.matrices import block_of, with_targets
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import Moments, tolerances_of
from plumbfit.core.parallel.blas import serial_blas
from plumbfit.core.rounded.precision import Cholesky, centred_factor
from plumbfit.core.rounded.products import Sums, products_in, summed, tiled_products
from plumbfit.core.rounded.refinement import true_products
from plumbfit.kernels.sparse_normal import centre

TOLERANCE = 5e-13
ROUNDING = 2.0**-53
_MOST_STEPS = 8
_ORIGIN_ROWS = 64
_SUMMED_AT_ONCE = 4096  # rows or columns, which is enough for BLAS to reach its speed
_CACHED_VALUES = 1 << 18
_EXACTING_FROM, _MOST_AMPLIFICATION = 300, 1e10
_ALL = slice(None)


class RidgeSystem(ABC):
    """Linear equations in Z = (X − origin)·√w, where the origin lies near the columns' means."""

    def __init__(
        self,
        X: Array,
        Y: Array,
        weights: Array | None,
        intercept: bool,
        dtype: type[np.floating] = np.float64,
    ) -> None:
        self.X, self.intercept, self.dtype, self.weighted = X, intercept, dtype, weights is not None
        self._block = block_of(X, Y, weights)
        shares = np.ones(len(X)) if weights is None else weights.astype(float)
        with np.errstate(all="ignore"):
            self.roots, self.weight = np.sqrt(shares), float(shares.sum())
            self.origin, self.offsets = self._origins(Y, shares)
            self.Y: Floats = np.subtract(Y, self.offsets, dtype=float)
            if self.weighted:
                self.Y *= self.roots[:, None]

    def _origins(self, Y: Array, shares: Floats) -> tuple[Floats, Floats]:
        """Of the columns, and of the targets."""
        if not self.intercept:
            return np.zeros(self.X.shape[1]), np.zeros(Y.shape[1])
        marks = (np.arange(_ORIGIN_ROWS) + 0.5) / _ORIGIN_ROWS * self.weight
        picks = np.searchsorted(shares.cumsum()[:-1], marks)
        return _origin(self.X[picks]), _origin(Y[picks])

    def coefs(self, alphas: Floats) -> Floats | None:
        """targets × terms, each at its own alpha."""
        table = np.empty((len(alphas), 1 + len(self.origin)))
        with serial_blas(), np.errstate(all="ignore"):
            for alpha in np.unique(alphas).tolist():
                targets = alphas == alpha
                if (unknowns := self._refined(alpha, targets)) is None:
                    return None
                if (lines := self._lines(unknowns, targets)) is None:
                    return None
                levels, slopes = lines
                table[targets, 0] = self.offsets[targets] + (levels - self.origin @ slopes)
                table[targets, 1:] = slopes.T
        return table[:, 1 - self.intercept :] if np.isfinite(table).all() else None

    def _refined(self, alpha: float, targets: Flags) -> Floats | None:
        factor = self.factor(alpha)
        if factor is None or factor.error > 0.25:
            return None
        unknowns = step = self._step(factor, self._sides(targets))
        for _ in range(_MOST_STEPS):
            sizes = TOLERANCE * _sizes(unknowns, factor)
            if not (self._noise(factor, unknowns, targets) <= sizes).all():
                return None
            # Products in float32 may have underflowed to nothing, so they never stand unchecked.
            is_checked = step is not unknowns or self.dtype is np.float64
            if is_checked and (factor.error * _sizes(step, factor) <= sizes).all():
                return unknowns
            step = self._step(factor, self._residuals(factor, unknowns, alpha, targets))
            unknowns = unknowns + step
        return None

    def _part(self, rows: slice, columns: slice, dtype: type[np.floating] = np.float64) -> Array:
        """Of Z. It may be the user's own memory."""
        part, origin = self.X[rows, columns], self.origin[columns]
        if origin.any():
            part = np.subtract(part, origin, out=np.empty_like(part, dtype), dtype=float)
        if self.weighted:
            roots = self.roots[rows, None]
            part = np.multiply(part, roots, out=np.empty_like(part, dtype), dtype=float)
        suits_blas = part.itemsize in part.strides and min(part.strides) > 0 and part.flags.aligned
        return part.astype(dtype, copy=not suits_blas)

    @abstractmethod
    def factor(self, alpha: float) -> Cholesky | None: ...

    @abstractmethod
    def _sides(self, targets: Flags) -> Floats:
        """The residuals of the equations when every unknown is zero."""

    @abstractmethod
    def _residuals(
        self, factor: Cholesky, unknowns: Floats, alpha: float, targets: Flags
    ) -> Floats:
        """From the data itself."""

    @abstractmethod
    def _step(self, factor: Cholesky, residuals: Floats) -> Floats: ...

    @abstractmethod
    def _noise(self, factor: Cholesky, unknowns: Floats, targets: Flags) -> Floats:
        """The error that rounding in the residuals leaves, however many steps are taken."""

    @abstractmethod
    def _lines(self, unknowns: Floats, targets: Flags) -> tuple[Floats, Floats] | None:
        """The fits at the origin, and the slopes; None if these have too few digits."""


class ColumnSystem(RidgeSystem):
    """(ZᵀZ + alpha·I)·slopes = Zᵀy. The first unknown is the fit at the origin."""

    @cached_property
    def _lengths(self) -> Floats:
        """Of the targets."""
        return np.asarray(np.sqrt(np.einsum("ij,ij->j", self.Y, self.Y)))

    @cached_property
    def _products(self) -> Sums:
        """ZᵀZ, in its lower triangle at least, Zᵀ√w and ZᵀY."""
        # Our kernel is the quicker on many rows, but also multiplies the targets by each other.
        rows, width = self.X.shape
        if self.dtype is np.float32 or rows < 4 * width or 5 * self.Y.shape[1] > width:
            return self._blas_products()
        return tiled_products(self._block, self.origin, self.offsets)

    def _blas_products(self) -> Sums:
        units = np.ones(1 + self.Y.shape[1])
        if self.dtype is np.float32:  # whose range is short
            units = np.ldexp(1.0, np.frexp(np.append(self.roots.max(), self._lengths))[1])

        def of_rows(rows: slice) -> Sums:
            part = self._part(rows, _ALL, self.dtype)
            others = np.column_stack([self.roots[rows], self.Y[rows]])
            others /= units
            return part.T @ part, others.astype(self.dtype, copy=False).T @ part

        # Past a few dozen pieces, the rounding of their sum would begin to count.
        squares, cross = summed(of_rows, len(self.X), max(_SUMMED_AT_ONCE, len(self.X) // 64))
        cross = cross.T * units
        return squares, cross[:, 0], cross[:, 1:]

    @property
    def _totals(self) -> Array:
        return self._products[1] if self.intercept else np.zeros(len(self.origin))

    @property
    def means(self) -> Floats:
        """Of the columns, less the origin; zeros without an intercept."""
        return np.asarray(self._totals / self.weight)

    def covariances(self) -> tuple[Floats, Floats]:
        """Mean products about the means: of the columns with each other, and with the targets."""
        squares, _, cross = self._products
        means, levels = self.means, self.roots @ self.Y
        centre(matrix := squares.copy(), means, 1 / self.weight)
        return matrix, (cross - np.outer(means, levels)) / self.weight

    def factor(self, alpha: float) -> Cholesky | None:
        factor = centred_factor(self._products[0], self._totals, self.weight, alpha)
        if factor is None:
            return None
        narrow = self.X.dtype == np.float32 and not alpha
        (tolerance,) = tolerances_of(1, frozenset([0] if narrow else []))
        lengths = factor.lengths + np.abs(self.origin) * np.sqrt(self.weight)
        return factor if factor.clears_rank_rule(tolerance * lengths) else None

    @cached_property
    def sides(self) -> Floats:
        """Each target's products with √w, and then with Z."""
        return np.vstack([self.roots @ self.Y, self._products[2]])

    def _sides(self, targets: Flags) -> Floats:
        return self.sides[:, targets]

    def _residuals(
        self, factor: Cholesky, unknowns: Floats, alpha: float, targets: Flags
    ) -> Floats:
        rest = self.Y[:, targets] - np.outer(self.roots, unknowns[0])

        def of_rows(rows: slice) -> Sums:
            part = self._part(rows, _ALL)
            errors = rest[rows] - part @ unknowns[1:]
            return self.roots[rows] @ errors, errors.T @ part

        by_rows = self.X.strides[0] >= self.X.strides[1]
        step = max(_CACHED_VALUES // len(self.origin), 64 if by_rows else 512)
        totals, pulls = summed(of_rows, len(self.X), step)
        return np.vstack([totals, pulls.T - alpha * unknowns[1:]])

    def _step(self, factor: Cholesky, residuals: Floats) -> Floats:
        slopes = factor.solve(residuals[1:] - np.outer(self.means, residuals[0]))
        levels = residuals[0] / self.weight - self.means @ slopes
        return np.vstack([levels * self.intercept, slopes])

    def _noise(self, factor: Cholesky, unknowns: Floats, targets: Flags) -> Floats:
        unpenalised = (np.sqrt(self._products[0].diagonal()) / factor.lengths).max()
        return np.asarray(ROUNDING * factor.amplification * unpenalised * self._lengths[targets])

    def _lines(self, unknowns: Floats, targets: Flags) -> tuple[Floats, Floats]:
        return unknowns[0], unknowns[1:]


class ExactingSystem(ColumnSystem):
    """With residuals in double-double where columns are correlated, at a pass for each target."""

    def _refined(self, alpha: float, targets: Flags) -> Floats | None:
        unknowns = super()._refined(alpha, targets)
        if unknowns is not None or self.dtype is np.float64:
            return unknowns
        if not self._products[0].diagonal().max() < alpha * _MOST_AMPLIFICATION:
            return None  # a second attempt could fail too
        self.dtype = np.float64
        for name in "_products", "sides":
            vars(self).pop(name, None)
        return super()._refined(alpha, targets)

    def _is_exacting(self, factor: Cholesky) -> bool:
        return _EXACTING_FROM < factor.amplification < _MOST_AMPLIFICATION

    def _residuals(
        self, factor: Cholesky, unknowns: Floats, alpha: float, targets: Flags
    ) -> Floats:
        if not self._is_exacting(factor):
            return super()._residuals(factor, unknowns, alpha, targets)
        residuals = np.empty_like(unknowns)
        for k, target in enumerate(np.flatnonzero(targets).tolist()):
            block, slopes = with_targets(self._block, target).counted(), unknowns[1:, k]
            constant = self.offsets[target] + (unknowns[0, k] - self.origin @ slopes)
            combination = np.concatenate([[-constant], -slopes, [1.0]])
            pulls = true_products(block, Moments.empty(block.size).frame, combination)[:-2]
            residuals[:, k] = pulls - np.append(0.0, self.origin * pulls[0] + alpha * slopes)
        return residuals

    def _noise(self, factor: Cholesky, unknowns: Floats, targets: Flags) -> Floats:
        if not self._is_exacting(factor):
            return super()._noise(factor, unknowns, targets)
        # The columns are read unshifted, so what is left is of second order in their distance.
        reach = 1 + np.abs(self.origin / factor.lengths).sum() * np.sqrt(self.weight)
        sizes = self._lengths[targets] + np.abs(self.offsets[targets]) * np.sqrt(self.weight)
        sizes += reach * _sizes(unknowns, factor)
        # The constant is rounded too, and each step passes a part of that on to the slopes.
        share = 16 * ROUNDING * factor.amplification * reach + factor.error
        return np.asarray(ROUNDING * share * sizes)


class MomentSystem(ColumnSystem):
    """With its products read from moments."""

    def __init__(self, block: Block, intercept: bool, moments: Moments) -> None:
        self.moments = moments
        self._framed = moments if intercept else moments.reframed(0.0, moments.scale)
        X, y = block.dense
        super().__init__(X, y.reshape(block.rows, -1), block.weights, intercept)

    def _origins(self, Y: Array, shares: Floats) -> tuple[Floats, Floats]:
        origin, offsets = np.split(self._framed.shift[1:], [self.X.shape[1]])
        return origin, offsets

    @cached_property
    def _products(self) -> Sums:
        return products_in(self._framed, len(self.origin))

    def factor(self, alpha: float) -> Cholesky | None:
        factor = super().factor(alpha)
        return factor and factor.before_centring(self.means, self.weight)


class RowSystem(RidgeSystem):
    """slopes = Zᵀa, where (ZZᵀ + alpha·I)·a = y. An intercept takes √w out of both sides."""

    @cached_property
    def constant(self) -> Floats:
        """The unit vector along which the intercept fits; zeros without one."""
        return np.asarray(self.roots / np.sqrt(self.weight) * self.intercept)

    def centred(self, values: Floats) -> Floats:
        return values - np.outer(self.constant, self.constant @ values)

    @cached_property
    def _products(self) -> Floats:
        def of_columns(columns: slice) -> Sums:
            part = self._part(_ALL, columns)
            return (part @ part.T,)

        width = len(self.origin)
        return summed(of_columns, width, max(_SUMMED_AT_ONCE, width // 64))[0]

    def factor(self, alpha: float) -> Cholesky | None:
        products, constant = self._products, self.constant
        squares = products.diagonal() + alpha
        # Centring leaves nothing along `constant`. Any curvature will do there, as no side has any.
        along = products @ constant
        along -= constant * (along @ constant + squares.mean()) / 2
        matrix = products - np.column_stack([constant, along]) @ np.array([along, constant])
        np.fill_diagonal(matrix, matrix.diagonal() + alpha)
        return Cholesky.of(matrix, squares)

    def _sides(self, targets: Flags) -> Floats:
        return self.centred(self.Y[:, targets])

    def _residuals(
        self, factor: Cholesky, unknowns: Floats, alpha: float, targets: Flags
    ) -> Floats:
        def of_columns(columns: slice) -> Sums:
            part = self._part(_ALL, columns)
            return (part @ (part.T @ unknowns),)

        (fitted,) = summed(of_columns, len(self.origin), _SUMMED_AT_ONCE)
        return self.centred(self.Y[:, targets] - fitted - alpha * unknowns)

    def _step(self, factor: Cholesky, residuals: Floats) -> Floats:
        return self.centred(factor.solve(residuals))

    def _noise(self, factor: Cholesky, unknowns: Floats, targets: Flags) -> Floats:
        # With a margin, as the intercept gathers the errors of all the slopes.
        return 4 * ROUNDING * factor.condition * _sizes(unknowns, factor)

    def _lines(self, unknowns: Floats, targets: Flags) -> tuple[Floats, Floats] | None:
        slopes = np.empty((len(self.origin), unknowns.shape[1]))

        def of_columns(columns: slice) -> Sums:
            part = self._part(_ALL, columns)
            return (self.roots @ part @ np.matmul(part.T, unknowns, out=slopes[columns]),)

        (fitted,) = summed(of_columns, len(slopes), _SUMMED_AT_ONCE)
        # Rows that repeat, with targets far apart, have vast unknowns that cancel.
        parts = self._products.diagonal() @ unknowns**2
        if not ((4 * ROUNDING / TOLERANCE) ** 2 * parts <= np.vecdot(slopes.T, slopes.T)).all():
            return None
        return (self.roots @ self.Y[:, targets] - fitted) / self.weight, slopes


def are_ordinary(Y: Array, weights: Array | None) -> bool:
    """Whether their sizes are far from the ends of float64, and no weight is negligible."""
    sizes = np.maximum(Y.max(axis=0), -Y.min(axis=0).astype(float))
    if weights is not None:
        if weights.min(where=weights > 0, initial=weights.max()) < 1e-12 * weights.max():
            return False
        sizes = np.append(sizes, weights.max() or np.inf)
    return bool(((sizes == 0) | ((sizes > 1e-50) & (sizes < 1e50))).all())


def _origin(sample: Array) -> Floats:
    """Near the means. Zeros, which save a copy, if every column's spread is larger."""
    rest = np.subtract(sample, sample[0], dtype=float)
    middle = rest.mean(axis=0)
    means: Floats = sample[0] + middle
    spreads = np.einsum("ij,ij->j", rest, rest) / len(rest) - middle**2
    return means if (means**2 > spreads / 2).any() else np.zeros_like(means)


def _sizes(unknowns: Floats, factor: Cholesky) -> Floats:
    """Each target's largest unknown on unit columns, leaving out any level."""
    return np.asarray(np.abs(unknowns[-len(factor.lengths) :].T * factor.lengths).max(axis=1))
