"""Changes of variable that make least squares easy for a first-order method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from plumbfit.arrays import Array, Flags, Floats
from plumbfit.core.data.rows import Block
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import LeastSquares
from plumbfit.core.objectives.spreads import Spreads, target_deviation
from plumbfit.kernels.factor import DEPENDENT_BELOW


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
    def standardised(cls, spreads: Spreads, centred: Flags | bool = True) -> Self:
        """Each column with unit curvature.

        `centred` may flag only some columns, as sparse rows must stay sparse.
        """
        means, used = spreads.means * centred, spreads.deviations > 0
        sizes = np.where(used, np.hypot(spreads.deviations, spreads.means - means), np.inf)
        return cls(spreads.intercept, spreads.offset, means, 1 / sizes)

    @classmethod
    def whitened(cls, objective: LeastSquares) -> Self:
        """Uncorrelated columns with unit curvature, turned so that the penalty stays diagonal."""
        factor, plain = objective.penalised_factor, cls.standardised(objective.column_spreads)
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
        u: Array = slopes / np.where(self.scales > 0, self.scales, 1.0)
        if self.rotation is not None:
            u = np.linalg.lstsq(self.rotation.T, u)[0]
        return np.append(coef[0] + slopes @ self.means - self.offset if self.intercept else 0.0, u)

    @cached_property
    def _of_rows(self) -> tuple[Floats, Floats, Floats]:
        """The arguments of `Block.combine` that give z, and then the target less the offset."""
        matrix = np.zeros((self.size, len(self.scales) + 2))
        matrix[:-1, 1:-1] = np.eye(self.size - 1) if self.rotation is None else self.rotation
        matrix[-1, -1] = 1.0
        shift = np.concatenate([[0.0], self.means, [self.offset]])
        return matrix, shift, np.pad(self.scales, 1, constant_values=1)

    def write_rows(self, block: Block, rows: Floats, targets: Floats) -> None:
        """Write z into `rows`, and the target less the offset into `targets`."""
        matrix, shift, scale = self._of_rows
        block.combine(matrix[:-1], shift, scale, rows.T)
        block.combine(matrix[-1:], shift, scale, targets[None])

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
    centred = _centred(moments, objective.intercept)
    inner, vector = _correlations(centred, coordinates)
    matrix = np.pad(inner, (1, 0))
    if objective.intercept:  # the means that were not taken out tie the columns to it
        left = (objective.column_spreads.means - coordinates.means) * coordinates.scales
        matrix += np.outer(np.append(1.0, left), np.append(1.0, left))
    np.fill_diagonal(matrix, 1.0)
    return matrix, np.append(0.0, vector)


@dataclass(frozen=True)
class StandardForm:
    """The mean squared error as uᵀ·matrix·u − 2·vectorᵀu + spread², for standardised slopes u.

    It costs no factorisation, and keeps dependent columns, among which a penalty can choose.
    """

    coordinates: Coordinates
    matrix: Floats
    vector: Floats
    spread: float

    @classmethod
    def of(cls, objective: LeastSquares) -> Self:
        centred = _centred(objective.moments, objective.intercept)
        varies = (centred.spreads > (DEPENDENT_BELOW * centred.lengths) ** 2)[1:-1]
        coordinates = Coordinates.standardised(Spreads.of(centred, varies))
        return cls(coordinates, *_correlations(centred, coordinates), target_deviation(centred))


def _centred(moments: Moments, intercept: bool) -> Factorisation:
    """Every column regressed on the ones alone."""
    return Factorisation(moments, intercept, targets=moments.size - 1)


def _correlations(centred: Factorisation, coordinates: Coordinates) -> tuple[Floats, Floats]:
    """Of the scaled features with each other, and with the target."""
    moments, scatter = centred.moments, centred.scatter()
    root_weight = np.sqrt(moments.weight)
    scales = coordinates.scales / moments.scale[1:-1] / root_weight
    matrix = scatter[:-1, :-1] * scales * scales[:, None]
    np.fill_diagonal(matrix, 1.0)  # also for variables that take no part, which then stay zero
    return matrix, scatter[:-1, -1] * scales / root_weight / moments.scale[-1]
