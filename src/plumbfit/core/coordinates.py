"""Changes of variable that make least squares easy for a first-order method."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.factor import Factorisation
from plumbfit.core.objective import LeastSquares
from plumbfit.core.wide import WideLeastSquares


@dataclass(frozen=True)
class Coordinates:
    """Variables u in which the fit is  offset + u[0] + Σ u[k]·zₖ,  for centred columns z.

    z = rotation·(x − means)·scales, for the features x beside the ones. Without an intercept
    nothing is centred, and u[0] stays zero.
    """

    intercept: bool
    offset: float
    means: Floats
    scales: Floats  # zero for a feature that takes no part
    rotation: Floats | None = None
    turn: Floats | None = None  # the part of the rotation that keeps the penalty diagonal

    @classmethod
    def raw(cls, size: int, intercept: bool) -> Self:
        return cls(intercept, 0.0, np.zeros(size - intercept), np.ones(size - intercept))

    @classmethod
    def standardised(cls, objective: LeastSquares, centred: Flags | bool = True) -> Self:
        """Each independent column with unit curvature, the l2 penalty included.

        `centred` may flag only some columns, as sparse rows must stay sparse.
        """
        factor = objective.penalised_factor
        moments = factor.moments
        means = factor.means / moments.scale + moments.shift
        spreads = np.append(0.0, np.where(centred, factor.spreads[1:-1], factor.lengths[1:-1] ** 2))
        scales = np.zeros(factor.features)
        used = factor.independent[objective.intercept :]
        scales[used] = np.sqrt(moments.weight / spreads[used]) * moments.scale[used]
        return cls(objective.intercept, float(means[-1]), means[1:-1] * centred, scales[1:])

    @classmethod
    def from_spreads(cls, objective: WideLeastSquares, centred: Flags | bool = True) -> Self:
        """The same without moments."""
        varies = objective.spreads > 0
        squares = (
            objective.spreads + np.where(centred, 0.0, objective.means) ** 2 + objective.penalty.l2
        )
        scales = varies / np.sqrt(np.where(varies, squares, 1.0))
        return cls(objective.intercept, objective.offset, objective.means * centred, scales)

    @classmethod
    def whitened(cls, objective: LeastSquares) -> Self:
        """Uncorrelated columns with unit curvature, turned so that the penalty stays diagonal."""
        factor, plain = objective.penalised_factor, cls.standardised(objective)
        spreads = np.sqrt(np.maximum(factor.spreads[1:-1], 0))
        rotation = factor.whitener[objective.intercept :, 1:] * spreads
        if not objective.penalty.l2:
            return replace(plain, rotation=rotation)
        slopes = rotation * plain.scales
        turn = np.linalg.eigh(slopes * objective.penalty.l2 @ slopes.T)[1].T
        return replace(plain, rotation=turn @ rotation, turn=turn)

    @property
    def size(self) -> int:
        return 1 + len(self.scales if self.rotation is None else self.rotation)

    def to_coef(self, u: Floats) -> Floats:
        """Coefficients, one a term, from one point or from rows of points."""
        slopes = (u[..., 1:] if self.rotation is None else u[..., 1:] @ self.rotation) * self.scales
        if not self.intercept:
            return slopes
        constant = u[..., 0] + self.offset - slopes @ self.means
        return np.concatenate([constant[..., None], slopes], axis=-1)

    def from_coef(self, coef: Floats) -> Floats:
        """The inverse of `to_coef`, for the features that take part."""
        slopes = np.where(self.scales > 0, coef[self.intercept :], 0.0)
        u: Any = slopes / np.where(self.scales > 0, self.scales, 1.0)
        if self.rotation is not None:
            u = np.linalg.lstsq(self.rotation.T, u)[0]
        return np.append(coef[0] + slopes @ self.means - self.offset if self.intercept else 0.0, u)

    def on_rows(self) -> tuple[Floats, Floats, Floats]:
        """The arguments of `Block.combine` that give z. The target's shift is the offset."""
        rotation = np.eye(self.size - 1) if self.rotation is None else self.rotation
        shift = np.concatenate([[0.0], self.means, [self.offset]])
        return np.pad(rotation, ((0, 0), (1, 1))), shift, np.pad(self.scales, 1, constant_values=1)

    def penalty_curvatures(self, l2: float) -> Floats:
        """d such that the l2 penalty is Σ d[k]·u[k]², for k from 1."""
        squares: Floats = (self.scales * np.sqrt(l2)) ** 2
        return squares if self.rotation is None else self.rotation**2 @ squares


def correlations(objective: LeastSquares, coordinates: Coordinates) -> tuple[Floats, Floats]:
    """(C, b) such that the objective is uᵀCu − 2bᵀu plus a constant."""
    factor = objective.penalised_factor
    moments, root_weight = factor.moments, np.sqrt(factor.moments.weight)
    if coordinates.rotation is not None:
        along = factor.projections[factor.independent[objective.intercept :]]
        along = along if coordinates.turn is None else coordinates.turn @ along
        return np.eye(coordinates.size), np.append(0.0, along / root_weight / moments.scale[-1])
    scatter = Factorisation(moments, objective.intercept, targets=moments.size - 1).scatter()
    scales = np.append(0.0, coordinates.scales / moments.scale[1:-1]) / root_weight
    means = (factor.means / moments.scale + moments.shift)[1:-1]
    left = np.append(1.0, (means - coordinates.means) * coordinates.scales) * objective.intercept
    padded = np.pad(scatter, (1, 0))
    matrix = padded[:-1, :-1] * scales * scales[:, None] + np.outer(left, left)
    np.fill_diagonal(matrix, 1.0)  # also for variables that take no part, which then stay zero
    return matrix, padded[:-1, -1] * scales / root_weight / moments.scale[-1]
