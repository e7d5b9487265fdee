"""What a solver minimises: the protocol, and least squares on moments."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Flags, Floats, PerPoint
from plumbfit.checks import check_count, check_number
from plumbfit.core.data.doubles import two_sum
from plumbfit.core.data.rows import InMemory, RowSource
from plumbfit.core.factor import Factorisation, Line
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.capabilities import Capability
from plumbfit.core.objectives.example import ExampleLoss, row_at
from plumbfit.core.objectives.quadratic import Minimisers, Quadratic
from plumbfit.core.objectives.spreads import Spreads, target_deviation
from plumbfit.core.objectives.standardizing import deviations, in_units
from plumbfit.core.shortest import shortest
from plumbfit.core.weights import require_sound_weights
from plumbfit.errors import InputError, UnavailableError
from plumbfit.kernels.factor import PERFECT_BELOW
from plumbfit.kernels.frames import SCALE


@cache  # combining flags takes microseconds, which a small fit would notice
def _capabilities(smooth: bool, has_rows: bool, in_memory: bool) -> Capability:
    own = Capability.LEAST_SQUARES | Capability.MOMENTS
    if smooth:
        own |= Capability.SMOOTH | Capability.OPTIMUM
    if has_rows:
        own |= Capability.ROWS
    return own | Capability.ARRAYS if in_memory else own


class Objective(Protocol):
    """A function of `size` coefficients. Values and losses take one point or many.

    It may also have `capabilities`, a `Capability`.
    """

    @property
    def size(self) -> int: ...

    def value(self, at: ArrayLike) -> PerPoint:
        """What is minimised."""

    def mse(self, at: ArrayLike) -> PerPoint:
        """What a history records: the value less any penalty."""

    def gradient(self, at: ArrayLike) -> Floats: ...


@dataclass(frozen=True)
class Penalty:
    """l2·‖w‖² + l1·‖w‖₁, and w ≥ 0 if `positive`, for the coefficients w beside the intercept."""

    l2: float = 0.0
    l1: float = 0.0
    positive: bool = False
    standardize: bool = False  # whether each w is first multiplied by its column's deviation

    def __post_init__(self) -> None:
        for name in ("l2", "l1"):
            if type(value := getattr(self, name)) is not float or not 0 <= value < math.inf:
                check_number(name, value)
                object.__setattr__(self, name, float(value))
        if self.positive not in (True, False):
            raise InputError(f"positive must be True or False, not {self.positive!r}.")

    def __bool__(self) -> bool:
        return bool(self.l2 or self.l1 or self.positive)

    @property
    def smooth(self) -> bool:
        return not (self.l1 or self.positive)

    def value(self, slopes: Floats) -> PerPoint:
        if not self:
            return 0.0
        return (slopes * self.l2 * slopes).sum(axis=-1) + self.l1 * np.abs(slopes).sum(axis=-1)

    def gradient(self, slopes: Floats) -> Floats:
        return 2 * self.l2 * slopes + self.l1 * np.sign(slopes)


class LeastSquares(Quadratic):
    """J(θ) = (yᵀy − 2θᵀXᵀy + θᵀXᵀXθ)/N, plus a penalty. Its cost is free of N.

    With weights, J is the weighted mean. `rows` is there for solvers that go back to the data.
    """

    variable, function = "θ", "J"
    _fixed = (-1, -1.0)

    def __init__(
        self, moments: Moments, intercept: bool, penalty: Penalty, rows: RowSource | None = None
    ) -> None:
        self.moments, self.intercept, self.penalty, self.rows = moments, intercept, penalty, rows
        self.size = moments.size - 2 + intercept
        self._variables = slice(0 if intercept else 1, -1)
        self._frame, self._divisor = moments.frame, moments.weight
        self._unit = moments.frame.item(SCALE, -2)

    def __repr__(self) -> str:
        corners = f"\nThe penalty {self.penalty.l1:g}·‖w‖₁ is added to these."
        return super().__repr__() + (corners if self.penalty.l1 else "")

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"rows": None}  # a copy holds no data

    def example(self, row: int) -> ExampleLoss:
        """Jᵢ, the loss of one row, with any ridge penalty. J is the mean of them all.

        Args:
            row: From 0 among the rows that are fitted, as in SGD's `history.row`.
        """
        check_count("row", row, 0)
        self.require_smooth("The gradient of one example")
        if self.rows is None:
            raise UnavailableError("This objective holds no rows. Use plumbfit.objective(...).")
        columns, weight = row_at(self.rows, row)
        share = weight * self.moments.n / self.moments.total_weight
        ridge = np.zeros(self.size)
        ridge[self.intercept :] = self.penalty.l2 * self.penalty_units**2
        return ExampleLoss(self.terms_of(columns[:-1]), float(columns[-1]), share, ridge)

    @property
    def capabilities(self) -> Capability:
        rows = self.rows
        return _capabilities(self.penalty.smooth, rows is not None, isinstance(rows, InMemory))

    @cached_property
    def _matrix(self) -> Floats:  # type: ignore[override]
        return self.moments.symmetric()

    @cached_property
    def factor(self) -> Factorisation:
        return Factorisation(self.moments, self.intercept)

    @property
    def penalised_factor(self) -> Factorisation:
        """The factor of the moments with the l2 penalty on their diagonal."""
        return self._ridge_factor if self.penalty.l2 else self.factor

    @cached_property
    def _ridge_factor(self) -> Factorisation:
        moments = with_ridge(self.moments, self.penalty.l2 * self.penalty_units**2, self.intercept)
        return Factorisation(moments, self.intercept)

    @cached_property
    def penalty_units(self) -> Floats | float:
        """What the penalty multiplies each slope by."""
        return deviations(self.factor) if self.penalty.standardize else 1.0

    def standardized(self) -> tuple[Self, Floats]:
        """The problem in features of deviation one, and what it multiplies each term's coef by."""
        units, plain = deviations(self.factor), replace(self.penalty, standardize=False)
        scaled = type(self)(in_units(self.moments, units), self.intercept, plain)
        return scaled, self.terms_of(np.append(1.0, units))

    def with_penalty(self, penalty: Penalty) -> Self:
        return type(self)(self.moments, self.intercept, penalty, self.rows)

    def restricted(self, kept: Flags) -> Self:
        """The problem on some of the features, with a flag for each beside the ones."""
        columns = np.flatnonzero(np.concatenate([[True], kept, [True]]))
        return type(self)(self.moments.selected(columns), self.intercept, self.penalty)

    def require_sound_weights(self) -> None:
        """Refuse weights so uneven that the moments do not hold the fit."""
        # An l1 penalty settles whatever the light rows leave open.
        require_sound_weights(
            self.moments, None if self.penalty.l1 else lambda: self.penalised_factor
        )

    @property
    def loss_underflows(self) -> bool:
        return self._unit > 2.0**400

    @property
    def target_spread(self) -> float:
        """The target's root mean square, about its mean if there is an intercept."""
        return target_deviation(self.factor)

    @property
    def origin(self) -> Floats:
        """A value of each feature that lies far from zero, and zero for the others."""
        return self.moments.shift[1:-1]

    @property
    def column_spreads(self) -> Spreads:
        """Of the independent columns, with the l2 penalty counted as spread."""
        factor = self.penalised_factor
        return Spreads.of(factor, factor.pivots[1:] > 0)

    def exact_line(self, minimum_norm: bool = False) -> Line:
        """The minimiser of a smooth objective: the shortest, or with no dependent column."""
        factor = self.penalised_factor
        # An l2 that is lost in rounding has the shortest solution as its limit.
        return shortest(factor) if minimum_norm or self.penalty.l2 else factor.line()

    def terms_of(self, features: Floats) -> Floats:
        """From one entry a feature, the ones always first, to one a term."""
        return features if self.intercept else features[1:]

    def line(self, coef: Floats) -> Line:
        """Coefficients, one a term, with their level at the shift summed without cancellation."""
        full = coef if self.intercept else np.append(0.0, coef)
        shift = self.moments.shift[:-1] * self.intercept
        parts = (Fraction(full[j]) * Fraction(shift[j]) for j in np.flatnonzero(shift))
        return Line(full, shift, float(sum(parts, Fraction(full[0]))))

    def _evaluate(self, points: Floats, homogeneous: bool = False) -> tuple[Floats, Floats]:
        values, gradients = super()._evaluate(points, homogeneous)
        if self.penalty:
            penalty = Penalty(self.penalty.l2) if homogeneous else self.penalty
            slopes = points[:, self.intercept :] * self.penalty_units
            values += penalty.value(slopes)
            gradients[:, self.intercept :] += penalty.gradient(slopes) * self.penalty_units
        return np.maximum(values, 0.0), gradients

    def mse(self, at: ArrayLike) -> PerPoint:
        """J alone, without the penalty.

        Args:
            at: Coefficients, or many sets with each along the last axis.
        """
        points, shape = self._points(at)
        sums = self._form(points)[0]
        sums[sums <= PERFECT_BELOW * self.moments.sums[0, -1, -1]] = 0.0
        with np.errstate(over="ignore"):
            values = sums / self._divisor / self._unit / self._unit
        return values.reshape(shape) if shape else float(values[0])

    def scaled_residual_sum(self, coef: Floats) -> float:
        """Σ w·e² in the frame's units, where it cannot overflow."""
        total = float(self._form(coef[None])[0][0])
        return total if total > PERFECT_BELOW * self.moments.sums[0, -1, -1] else 0.0

    def mean_square(self, scaled_sum: float) -> float:
        """A sum of squares of the target in the frame's units, as a mean in the user's."""
        return scaled_sum / self._divisor / self._unit / self._unit

    def root_mean_square(self, scaled_sum: float) -> float:
        return math.sqrt(scaled_sum / self._divisor) / self._unit

    @cached_property
    def optimum(self) -> Floats:
        """An exact minimiser, with zero for dependent columns."""
        self.require_smooth("The exact optimum")
        return self.terms_of(self.penalised_factor.line().coef)

    @cached_property
    def minimum(self) -> float:
        self.require_smooth("The exact minimum")
        return self.mean_square(self.penalised_factor.residual_sum())

    def excess(self, at: ArrayLike) -> PerPoint:
        """value − minimum, computed without subtracting the two.

        Args:
            at: Coefficients, or many sets with each along the last axis.
        """
        points, shape = self._points(at)
        values = self._evaluate(points - self.optimum, homogeneous=True)[0]
        return values.reshape(shape) if shape else float(values[0])

    @cached_property
    def resolution(self) -> float:
        """An excess too small for a solver in float64 to remove."""
        factor = self.factor
        scale = self.moments.scale
        parts = np.abs(self.optimum) * self.terms_of(factor.lengths[:-1] / scale[:-1]) * scale[-1]
        rounding = 2.0**-50 * (parts.sum() + factor.lengths[-1])
        return self.mean_square(float(rounding**2 + 1e-24 * factor.spreads[-1]))

    def require_smooth(self, what: str) -> None:
        if not self.penalty.smooth:
            raise UnavailableError(f"{what} has no closed form with l1 or positive.")

    @property
    def is_convex(self) -> bool:
        return True

    def minimisers(self) -> Minimisers:
        """One, or infinitely many when columns depend on each other; then `point` is shortest."""
        factor = self.penalised_factor
        directions = np.linalg.qr(self.terms_of(factor.null_space))[0]
        point = self.optimum - directions @ (self.optimum @ directions)
        return Minimisers(
            "one" if factor.full_rank else "infinitely many", point, directions, self.minimum
        )

    @property
    def is_strictly_convex(self) -> bool:
        return self.penalised_factor.full_rank

    @cached_property
    def curvatures(self) -> tuple[float, float]:
        """The smallest comes from the inverse, as beside the largest it may be below rounding."""
        factor, hessian = self.penalised_factor, self.hessian()
        if not np.isfinite(hessian).all():
            raise InputError("The squares of a column overflow float64. Change its units.")
        if not factor.rank:
            return 0.0, 0.0
        root = self.terms_of((factor.inverse_root * factor.moments.scale[:-1]).T)
        flat = np.linalg.qr(self.terms_of(factor.null_space))[0]
        inverse_norm = float(np.linalg.norm(root - flat @ (flat.T @ root), 2))
        smallest = 2 / self._divisor / inverse_norm / inverse_norm
        return smallest, float(np.linalg.eigvalsh(hessian)[-1])


def ridge_factor(moments: Moments, intercept: bool, targets: int, l2: float = 0.0) -> Factorisation:
    """One factor for ridge, or least squares, on each of the last `targets` columns."""
    penalised = with_ridge(moments, l2, intercept, targets) if l2 else moments
    factor = Factorisation(penalised, intercept, targets)
    require_sound_weights(moments, lambda: factor)
    return factor


def with_ridge(moments: Moments, l2: Floats | float, intercept: bool, targets: int = 1) -> Moments:
    """The moments with l2·Σw added for each feature: those of a row √(l2·Σw)·eⱼ for each j."""
    slopes = np.arange(1, moments.size - targets)
    scale = moments.scale.copy()
    scale[slopes] = np.minimum(scale[slopes], 2.0 ** np.minimum(64 - np.frexp(l2)[1] // 2, 1000))
    moved = moments.reframed(moments.shift if intercept else 0.0, scale)
    sums = moved.sums.copy()
    extra = l2 * scale[slopes] * scale[slopes] * moments.weight
    sums[0, slopes, slopes], lost = two_sum(sums[0, slopes, slopes], extra)
    sums[1, slopes, slopes] += lost
    return replace(moved, sums=sums, float32=frozenset(), penalised=True)
