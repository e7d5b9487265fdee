"""The factorisation of the moments: solution, rank, dependencies and accuracy."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.data.doubles import two_sum
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import MOMENT_ERROR, Grade, Moments
from plumbfit.core.parallel.threads import for_each
from plumbfit.errors import InputError
from plumbfit.kernels.factor import (
    DEPENDENT_BELOW,
    PERFECT_BELOW,
    PIVOT,
    SPREAD,
    factorise,
    regress,
)
from plumbfit.kernels.frames import SCALE, SHIFT
from plumbfit.kernels.shortcuts import BAND, shortcuts_for

NEARLY_DEPENDENT_BELOW = 2.0**-18
"""A remainder this small beside the column's own spread earns a warning."""

_ROUGH_DIGITS = 10
_COLUMNS_A_TASK = 8 * BAND


@dataclass(slots=True)
class Line:
    """The function level + Σ coef[j]·(x[j] − shift[j]), for j from 1. coef[0] is its value at 0.

    Far from the origin, coef[0] cancels against the slopes; `level` does not.
    """

    coef: Floats
    shift: Floats
    level: float
    level_low: float = 0.0  # what rounding took off `level`; residuals of a far target need it

    def predictions(self, block: Block) -> Floats:
        """For a block with or without its target."""
        extra = np.zeros(block.size - len(self.coef))
        matrix = np.concatenate([[self.level], self.coef[1:], extra])
        values: Floats = block.combine(
            matrix[None], np.append(self.shift, extra), np.ones(block.size)
        )[0]
        return _with_effects(values, block, 1.0)

    def residuals(self, block: Block) -> Floats:
        return _with_effects(self._combined(block)[0], block, -1.0)

    def predictions_and_residuals(self, block: Block) -> tuple[Floats, Floats]:
        """From one reading. The target less the residual would part rows that must tie."""
        matrix = np.concatenate([[self.level], self.coef[1:], [0.0]])
        residuals, fitted = self._combined(block, matrix)
        return _with_effects(fitted, block, 1.0), _with_effects(residuals, block, -1.0)

    def _combined(self, block: Block, *others: Floats) -> Floats:
        """The residuals, and then other combinations of the same shifted columns."""
        # Taking the level from the target first keeps the digits of one that is far from zero.
        matrix = np.array([np.concatenate([[-self.level_low], -self.coef[1:], [1.0]]), *others])
        return block.combine(matrix, np.append(self.shift, self.level), np.ones(block.size))


def _with_effects(values: Floats, block: Block, sign: float) -> Floats:
    if (effects := block.effects) and effects.values is not None:
        values += sign * effects.total(effects.values)
    return values


class Factorisation:
    """G = L·D·Lᵀ for the moments G, whose last `targets` columns are targets.

    Arrays have one entry for each feature, with the ones first even without an intercept. All but
    `line` and `null_space` are in the frame's units, where nothing overflows.

    A feature is dependent when the earlier ones determine it. `order` says which come earlier: it
    lists all the features, the ones first. Results are in the moments' own order regardless.
    """

    def __init__(
        self, moments: Moments, intercept: bool, targets: int = 1, order: Integers | None = None
    ) -> None:
        self.moments = moments if intercept else moments.reframed(0.0, moments.scale)
        self.intercept = intercept
        size = moments.size
        self.features = size - targets
        self.order, self._taken = order, self.moments
        self._places: Integers | None = None  # of each column within `_taken` and `_factor`
        if order is not None:
            self._places = np.append(np.argsort(order), np.arange(self.features, size))
            self._taken = self.moments.arranged(self._places, size)
        self._factor, norms = np.empty((2, size, size)), np.zeros((4, size))
        self._shortcuts = shortcuts_for(self._taken.sums, self.features)
        self.rank, least, self._scaled = factorise(
            self._taken.sums,
            self._taken.frame,
            self._taken.tolerances,
            self.features,
            intercept,
            self._factor,
            norms,
            np.empty((2, 1, size)),
            self._shortcuts,
        )
        norms = self._in_place(norms)
        self.full_rank = self.rank == self.features - (not intercept)
        # No other coefficients fit as well, or nearly.
        self.well_determined = self.full_rank and least >= NEARLY_DEPENDENT_BELOW**2
        self.pivots: Floats = norms[PIVOT, : self.features]
        self.spreads: Floats = norms[SPREAD]  # sums of squares, about the mean with an intercept

    def _in_place(self, taken: Floats) -> Floats:
        """With the last axis back in the moments' order."""
        return taken if self._places is None else taken[..., self._places[: taken.shape[-1]]]

    def reordered(self, order: Integers) -> "Factorisation":
        """With the features taken in this order; itself, if the same ones would be dependent."""
        places = np.argsort(order)
        if not (self.null_space * (places[:, None] > places[self.dependent])).any():
            return self
        return Factorisation(self.moments, self.intercept, self.moments.size - self.features, order)

    @cached_property
    def independent(self) -> Integers:
        return np.flatnonzero(self.pivots)

    @cached_property
    def dependent(self) -> Integers:
        return np.flatnonzero(self.pivots[1:] == 0) + 1

    @property
    def nearly_dependent(self) -> Flags:
        limits = NEARLY_DEPENDENT_BELOW**2 * self.spreads[: self.features]
        return (self.pivots < limits) & (self.pivots > 0)

    @property
    def means(self) -> Floats:
        """Of the shifted columns; zeros without an intercept."""
        return self._in_place(np.append(0.0, self._factor[0, 1:, 0]))

    def scatter(self) -> Floats:
        """The targets' sums of squares and products, after regression on the features."""
        upper = self._factor[0, self.features :, self.features :]
        return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)

    def root(self) -> Floats:
        """R with RᵀR the moments of all but the ones, centred if there is an intercept."""
        lower = np.tril(self._factor[0, 1:, 1:], -1) + np.eye(self.features)
        pivots = np.append(self.pivots[1:], self.residual_sum())
        assert self.order is None
        return np.asarray((lower * np.sqrt(pivots)).T)

    def exact_scatter(self) -> Floats:
        """Its lower triangle, in double-double."""
        return np.tril(self._factor[:, self.features :, self.features :].mT)

    def singular_values(self) -> Floats:
        """Of the weighted features, centred if there is an intercept, in the user's units."""
        slopes, moments = slice(1, self.features), self._taken
        lower = np.tril(self._factor[0, slopes, slopes], -1) + np.eye(self.features - 1)
        pivots = self.pivots if self.order is None else self.pivots[self.order]
        root = lower * np.sqrt(pivots[1:] / moments.weight_scale) / moments.scale[slopes, None]
        return np.asarray(np.linalg.svdvals(root), float)

    def residual_sum(self, target: int = -1) -> float:
        """Σ w·e² at the solution."""
        remainder = float(self._factor[0, target, target])
        return (
            remainder if remainder > PERFECT_BELOW * self.moments.sums[0, target, target] else 0.0
        )

    @property
    def projections(self) -> Floats:
        """The last target along each orthonormal column. Squared: what each feature explains."""
        lengths: Floats = self._in_place(self._factor[0, -1, : self.features]) * np.sqrt(
            self.pivots
        )
        return lengths

    @property
    def target_projections(self) -> Floats:
        """targets × rank: each along the columns that `whitener` makes."""
        ratios = self._in_place(self._factor[0, self.features :, : self.features])
        return np.asarray((ratios * np.sqrt(self.pivots))[:, self.independent])

    def target_coefs(self) -> Floats:
        """targets × features: each one's `line().coef`."""
        targets = np.arange(self.features, self.moments.size)
        if self._scaled:
            return np.array([self.line(target).coef for target in targets.tolist()])
        fits = self._regress(targets)
        fits[:, 0] = fits[:, -1]
        return fits[:, :-1]

    def _regress(self, columns: Integers) -> Floats:
        fits = np.empty((len(columns), self.features + 1))
        columns = columns if self._places is None else self._places[columns]

        def fill(start: int) -> None:
            run, frame = slice(start, start + _COLUMNS_A_TASK), self._taken.frame
            work = np.empty((2, min(len(columns), BAND), self.features))
            regress(self._factor, self._shortcuts, frame, columns[run], fits[run], work)

        for_each(fill, list(range(0, len(columns), _COLUMNS_A_TASK)))
        return self._in_place(fits)

    def line(self, target: int = -1) -> Line:
        """The least-squares fit in the user's units, with zero for each dependent feature."""
        frame, features = self.moments.frame, self.features
        column = target % self.moments.size
        fit, scale = self._regress(np.array([column]))[0], frame[SCALE]
        level, low = two_sum(fit.item(0) / scale.item(column), frame.item(SHIFT, column))
        fit[0] = fit[-1]
        coef = fit[:-1]
        if self._scaled:
            matters = np.abs(coef) * self.lengths[:features] > 1e-12 * self.lengths[column]
            coef = rescaled(coef, scale[:features], scale[column])
            if np.isinf(coef).any() or (np.abs(coef[matters]) < 1e-312).any():
                raise InputError(
                    "A coefficient lies outside the range of float64, as the target and a column "
                    "differ in size by more than 1e308. Change the units of one of them."
                )
        return Line(coef, frame[SHIFT, :features], level, low)

    def remainders(self, columns: Integers) -> tuple[Floats, Floats]:
        """Rows of L⁻¹: each feature less its regression on the earlier ones.

        The first array applies to shifted columns, and the second to unshifted ones.
        """
        rows = self._remainders(columns)
        return rows[:, :-1], _unshifted(rows)

    def _remainders(self, columns: Integers) -> Floats:
        """Laid out as `regress` gives its fits."""
        rows = self._regress(columns)
        rows *= -1
        rows[np.arange(len(columns)), columns] = 1.0
        rows[columns == 0, -1] = 1.0
        return rows

    @cached_property
    def _roots(self) -> Floats:
        rows = self._remainders(self.independent)
        rows /= np.sqrt(self.pivots[self.independent])[:, None]
        return rows

    @property
    def whitener(self) -> Floats:
        """W (rank × features) such that the columns W·z are orthonormal, for shifted z."""
        return self._roots[:, :-1]

    @cached_property
    def inverse_root(self) -> Floats:
        """R (rank × features) with RᵀR = (XᵀX)⁻¹, for unshifted X."""
        return _unshifted(self._roots)

    @cached_property
    def lengths(self) -> Floats:
        """The norms of the unshifted columns."""
        return self.moments.own_lengths

    def relations(self, columns: Integers, tolerance: float = DEPENDENT_BELOW) -> Floats:
        """Unshifted `remainders`, less the parts too small to tell from rounding."""
        _, rows = self.remainders(columns)
        parts = np.abs(rows) * self.lengths[: self.features]
        tolerances = np.maximum(self.moments.tolerances[1 : self.features], tolerance)
        rounding = (parts[:, 1:] @ tolerances)[:, None]
        spread_parts = np.abs(rows) * np.sqrt(np.maximum(self.spreads[: self.features], 0))
        noise = parts <= rounding
        # Rounding in the data is amplified by how far the columns lie from zero.
        noise[:, 1:] |= (spread_parts <= rounding)[:, 1:]
        noise[np.arange(len(columns)), columns] = False
        return np.where(noise, 0.0, rows)

    @cached_property
    def null_space(self) -> Floats:
        """Features × dependent features, in the user's units, with a one at each dependent one."""
        scale = self.moments.scale
        basis: Floats = self.relations(self.dependent) * scale[: self.features]
        return (basis / scale[self.dependent, None]).T

    @cached_property
    def free_directions(self) -> Floats:
        """`null_space`, with the small parts that it leaves out wherever they would move the fit.

        Far from the origin, a part that the data's rounding could explain may yet be real.
        """
        moments, features, columns = self.moments, self.features, self.dependent
        rows = self.remainders(columns)[1]
        parts = np.abs(rows) * np.sqrt(np.maximum(self.spreads[:features], 0))
        parts[:, 0] = 0.0
        left = np.sqrt(np.maximum(self._in_place(self._factor[0].diagonal())[columns], 0))
        harmless = parts <= (10 * left + 2.0**-52 * parts.sum(axis=1))[:, None]
        noise = np.where(harmless & (self.null_space.T == 0), rows, 0.0)
        noise[:, 0] = -noise[:, 1:] @ (self.means + moments.shift * moments.scale)[1:features]
        basis: Floats = (rows - noise) * moments.scale[:features]
        return (basis / moments.scale[columns, None]).T

    def digits(self) -> float:
        """Correct digits of the solution, relative to its largest coefficient on unit columns."""
        (fit,) = self._regress(np.array([self.moments.size - 1]))
        norms = self.moments.norms
        lengths, features = self.lengths[: self.features], self.features
        largest = np.abs(np.append(fit[-1], fit[1:-1]) * lengths).max()
        if norms[-1] == 0 or not self.rank:
            return 15.0
        # An error δG moves the solution by G⁻¹·δG·v, where v = (fit, −1).
        pushed = MOMENT_ERROR * math.hypot(*(fit[:-1] * norms[:features]), norms[-1])
        amplified = float(np.linalg.norm(self.whitener * norms[:features]))
        error = pushed * amplified * (np.linalg.norm(self.inverse_root, axis=0) * lengths).max()
        most = _ROUGH_DIGITS if self.moments.grade is Grade.ROUGH else 15
        return float(np.clip(-math.log10(error / largest), 0, most)) if largest else 0.0


def _unshifted(fits: Floats) -> Floats:
    rows = fits[:, :-1].copy()
    rows[:, 0] = fits[:, -1]
    return rows


def rescaled(values: Floats, scales: Floats, target_scale: float) -> Floats:
    """Coefficients, or their errors, from the frame's units to the user's."""
    if target_scale == 1.0 and not np.count_nonzero(scales - 1.0):
        return values
    with np.errstate(over="ignore", under="ignore"):
        result: Floats = np.ldexp(values, np.frexp(scales)[1] - np.frexp(target_scale)[1])
    return result


def column_lengths(matrix: Floats) -> Floats:
    """Also where their squares are out of range. Only such columns are copied."""
    lengths: Floats = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    if (far := (lengths < 1e-140) | (lengths > 1e140)).any():
        lengths[far] = np.hypot.reduce(matrix[:, far], axis=0, initial=0.0)
    return lengths
