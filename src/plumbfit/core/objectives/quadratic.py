"""Quadratic functions. The least-squares objective is one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats, PerPoint
from plumbfit.checks import check_choice, finite_array, finite_vector
from plumbfit.core.data.doubles import two_sum
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.expressions import MOST_VARIABLES, quadratic_text, sum_text, symbols
from plumbfit.errors import InputError, UnavailableError
from plumbfit.kernels import forms

Layout: TypeAlias = Literal["denominator", "numerator"]

_ROUNDING = 2.0**-52


@dataclass(frozen=True)
class Minimisers:
    """Where a function is lowest: `point`, plus any combination of the columns of `directions`."""

    count: Literal["none", "one", "infinitely many"]
    point: Floats | None = None
    directions: Floats | None = None
    value: float = -np.inf


class Quadratic:
    """f(z) = zᵀAz + uᵀz + c, for any square A. Its gradient is (A + Aᵀ)z + u.

    Args:
        A: A square matrix, which need not be symmetric.
        u: The linear terms; zeros by default.
        c: The constant.
    """

    variable, function = "z", "f"  # as they are printed

    def __init__(self, A: ArrayLike, u: ArrayLike | None = None, c: float = 0.0) -> None:
        square = np.atleast_2d(finite_array("A", A))
        self.size = len(square)
        if square.shape != (self.size, self.size) or not square.size:
            raise InputError(f"A must be a square matrix, but its shape is {square.shape}.")
        # f(z) = vᵀGv for v = (1, z). A + Aᵀ is kept with its rounding error.
        half = np.zeros((self.size + 1, self.size + 1))
        half[0, 0], half[1:, 1:] = finite_vector("c", c, 1)[0] / 2, square / 2
        half[0, 1:] = 0.0 if u is None else finite_vector("u", u, self.size) / 2
        self._matrix = np.array(two_sum(half, half.T))
        self._frame = Moments.empty(self.size + 1).frame

    # How the variables sit in v, and the factors by which the stored form differs from f.
    _variables = slice(1, None)
    _fixed = (0, 1.0)
    _unit = _divisor = 1.0

    def _form(self, points: Floats, homogeneous: bool = False) -> tuple[Floats, Floats]:
        """vᵀGv and Gv at rows of points; with `homogeneous`, of the square terms alone."""
        width = self._matrix.shape[1]
        vectors, values = np.zeros((len(points), width)), np.empty(len(points))
        vectors[:, self._variables] = points
        if not homogeneous:
            vectors[:, self._fixed[0]] = self._fixed[1]
        work = np.empty((2, 2, width))
        forms.evaluate(self._matrix, self._frame, self._unit, vectors, values, work)
        return values, vectors[:, self._variables]

    def _evaluate(self, points: Floats, homogeneous: bool = False) -> tuple[Floats, Floats]:
        """Values and gradients."""
        values, halves = self._form(points, homogeneous)
        divisor = self._divisor * self._unit
        with np.errstate(over="ignore"):
            return values / divisor / self._unit, halves / (divisor / 2)

    def _points(self, at: ArrayLike) -> tuple[Floats, tuple[int, ...]]:
        """Points as rows, and the shape in which they came, less the last axis."""
        points = np.atleast_1d(np.asarray(at, dtype=np.float64))
        if self.size == 1 and points.shape[-1] != 1:
            points = points[..., None]
        if points.shape[-1] != self.size:
            raise InputError(
                f"A point needs {self.size} values along the last axis, but the shape given is "
                f"{points.shape}."
            )
        return points.reshape(-1, self.size), points.shape[:-1]

    def value(self, at: ArrayLike) -> PerPoint:
        """A float for one point, and an array for many.

        Args:
            at: A point, or many with each along the last axis.
        """
        points, shape = self._points(at)
        values = self._evaluate(points)[0]
        return values.reshape(shape) if shape else float(values[0])

    __call__ = value

    def gradient(self, at: ArrayLike, layout: Layout | None = None) -> Floats:
        """The slope along each variable.

        Args:
            at: A point, or many with each along the last axis.
            layout: "denominator" for a column, or "numerator" for a row. By default it is flat.
        """
        points, shape = self._points(at)
        gradients = self._evaluate(points)[1].reshape(*shape, self.size)
        if layout is None:
            return gradients
        check_choice("layout", layout, get_args(Layout))
        return np.expand_dims(gradients, -1 if layout == "denominator" else -2)

    def hessian(self, among: list[int] | None = None) -> Floats:
        """The second derivatives.

        Args:
            among: The positions of some variables; all of them by default.
        """
        if among is None:
            return self._evaluate(np.eye(self.size), homogeneous=True)[1]
        steps = np.zeros((len(among), self.size))
        steps[np.arange(len(among)), among] = 1.0
        return self._evaluate(steps, homogeneous=True)[1][:, among]

    def __repr__(self) -> str:
        """The formula, and that of each slope."""
        count, zero = min(self.size, MOST_VARIABLES), np.zeros(self.size)
        names, cut = symbols(self.variable, count), count < self.size
        hessian, slopes = self.hessian(list(range(count))), self.gradient(zero)[:count]
        formula = quadratic_text(hessian / 2, slopes, self.value(zero), names, cut)
        lines = [f"{self.function}({self.variable}) = {formula}"]
        for name, slope, row in zip(names, slopes, hessian, strict=True):
            parts = [(slope, ""), *zip(row, names, strict=True)]
            lines.append(f"∂{self.function}/∂{name} = {sum_text(parts, cut)}")
        return "\n".join(lines)

    @cached_property
    def _balanced(self) -> tuple[Floats, Floats, Floats]:
        """The Hessian's eigenvalues and vectors, on scales that make its diagonal about one.

        Scaling keeps the signs of the eigenvalues, and lets rounding be told from curvature in
        any units.
        """
        hessian = self.hessian()
        diagonal = np.abs(hessian.diagonal())
        sizes = np.where(diagonal > 0, diagonal, np.abs(hessian).max(axis=1))
        scales = np.ldexp(1.0, -np.frexp(sizes)[1] // 2)
        values, vectors = np.linalg.eigh(hessian * scales * scales[:, None])
        values[np.abs(values) <= self.size * _ROUNDING * np.abs(values).max()] = 0.0
        return values, vectors, scales

    @property
    def is_convex(self) -> bool:
        """Whether the Hessian has no negative eigenvalue."""
        hessian = self.hessian()
        flat_but_coupled = hessian[hessian.diagonal() == 0].any()
        return bool(self._balanced[0][0] >= 0 and not flat_but_coupled)

    @property
    def is_strictly_convex(self) -> bool:
        return self.minimisers().count == "one"

    def minimisers(self) -> Minimisers:
        """None, one, or infinitely many; then `point` is the shortest."""
        if not self.is_convex:
            return Minimisers("none")
        values, vectors, scales = self._balanced
        curved, flat = vectors[:, values > 0], vectors[:, values == 0]
        point = np.zeros(self.size)
        slope = self.gradient(point) * scales
        if (np.abs(slope @ flat) > 16 * self.size * _ROUNDING * np.abs(slope) @ np.abs(flat)).any():
            return Minimisers("none")
        for _refinement in range(3):
            point -= scales * (
                curved @ (self.gradient(point) * scales @ curved / values[values > 0])
            )
        directions = np.linalg.qr(flat * scales[:, None])[0]
        point -= directions @ (point @ directions)
        return Minimisers(
            "infinitely many" if flat.size else "one", point, directions, self.value(point)
        )

    @cached_property
    def curvatures(self) -> tuple[float, float]:
        """The Hessian's smallest eigenvalue above zero, and its largest."""
        if not self.is_convex:
            raise UnavailableError("The function is not convex, so no learning rate is stable.")
        values, vectors, scales = self._balanced
        if not values.any():
            return 0.0, 0.0
        root = (vectors * np.sqrt(values) / scales[:, None])[:, values > 0]
        singular = np.linalg.svd(root, compute_uv=False)
        return float(singular[-1] ** 2), float(singular[0] ** 2)

    @property
    def max_learning_rate(self) -> float:
        """Gradient descent is stable for rates below 2/λmax, and diverges above it."""
        return 2 / self.curvatures[1] if self.curvatures[1] else np.inf

    @property
    def best_learning_rate(self) -> float:
        """The constant rate that converges fastest, 2/(λmin + λmax)."""
        return 2 / sum(self.curvatures) if self.curvatures[1] else np.inf

    @property
    def condition_number(self) -> float:
        """λmax/λmin of the Hessian, which is the square of X's. Infinite if it is singular."""
        smallest, largest = self.curvatures
        return largest / smallest if self.is_strictly_convex and smallest else np.inf
