"""How residuals spread, and what shape they have, along the fitted value.

A residual is taken to be centre + scale·shape/√weight. The centre and the scale come from narrow
bins of fitted values, and the shape's quantiles, which need more rows, from wide ones. Every figure
kept is an average over many rows, or a rounded quantile that is none of the extremes.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np

from plumbfit.arrays import Floats, Integers

FEWEST_ROWS = 30
"""In a bin."""

NORMAL_SCORES = np.linspace(-3.5, 3.5, 29)
"""A shape's quantiles are kept at the probabilities that a normal has below these."""

_ROWS_A_SHAPE, _MOST_SHAPES = 1000, 5
_NORMAL_RATIO = (np.pi / 2) ** 0.5  # of a normal's standard deviation to its mean size
_GAP = 0.1  # of the range of the fitted values
_CHANCE_DRIFT = 1.05
_EXTREMES = 2  # on each side, whose values are never kept


@dataclass(frozen=True)
class Spread:
    sigma: float  # of the fit that it was learned from
    knots: Floats  # fitted values, ascending
    centres: Floats  # at each knot
    scales: Floats  # at each knot, in units of sigma
    shape_knots: Floats
    shapes: Floats  # shape knots × NORMAL_SCORES

    @classmethod
    def of(cls, fitted: Floats, residuals: Floats, weights: Floats, sigma: float) -> Self:
        order, rows = np.argsort(fitted), len(fitted)
        fitted, residuals, weights = fitted[order], residuals[order], weights[order]
        size, groups = max(round(rows ** (2 / 3)), FEWEST_ROWS), _groups(fitted)
        parts = zip(groups, np.split(fitted, groups[1:]), strict=True)
        starts = np.concatenate([start + _bins(part, size) for start, part in parts])
        knots, shares = _knots(fitted, starts), weights / weights.max()
        centres = _means(shares * residuals, starts) / _means(shares, starts)
        gaps = (residuals - np.interp(fitted, knots, centres)) * np.sqrt(weights) / sigma
        scales = np.maximum(_means(np.abs(gaps), starts) * _NORMAL_RATIO, 1e-9)
        spread = cls(sigma, knots, centres, scales, knots, np.empty(0))
        # Rows lie closer to curves that were drawn through them than new rows will.
        standard = gaps / spread.scale_at(fitted) * (1 + 1.5 * (len(knots) - 1) / rows)
        starts = _bins(fitted, max(rows // _MOST_SHAPES, _ROWS_A_SHAPE))
        shapes = np.array([_quantiles(part) for part in np.split(standard, starts[1:])])
        return replace(spread, shape_knots=_knots(fitted, starts), shapes=shapes)

    def sigma_given(self, sigma: float) -> float:
        """For a model whose σ has since moved. Heavy tails alone can move it a little."""
        ratio = sigma / self.sigma
        return sigma / min(max(ratio, 1 / _CHANCE_DRIFT), _CHANCE_DRIFT)

    def centre_at(self, fitted: Floats) -> Floats:
        return np.asarray(np.interp(fitted, self.knots, self.centres))

    def scale_at(self, fitted: Floats) -> Floats:
        """Beyond the knots, a spread that was growing goes on growing, and none shrinks."""
        knots, scales = self.knots, self.scales
        result: Floats = np.interp(fitted, knots, scales)
        if reach := len(knots) // 3:
            for end, inner in (0, reach), (-1, -1 - reach):
                beyond = np.maximum((fitted - knots[end]) / (knots[end] - knots[inner]), 0)
                result += beyond * max(scales[end] - scales[inner], 0)
        return result

    def shape_at(self, fitted: Floats, probability: float) -> Floats:
        score = np.array([NormalDist().inv_cdf(probability)])
        at_knots = [_extended(score, NORMAL_SCORES, shape)[0] for shape in self.shapes]
        return np.asarray(np.interp(fitted, self.shape_knots, at_knots))

    def imitation(self, count: int) -> tuple[Floats, Floats]:
        """About this many fitted values and residuals that have this spread, at a weight of 1."""
        from scipy import special

        each = max(count // len(self.knots), 1)
        scores = special.ndtri((np.arange(each) + 0.5) / each)
        table = np.array([np.interp(self.knots, self.shape_knots, at) for at in self.shapes.T]).T
        shapes = np.array([np.interp(scores, NORMAL_SCORES, shape) for shape in table])
        # As centres and scales were measured, so that learning from these gives them back.
        shapes -= shapes.mean(axis=1, keepdims=True)
        shapes /= np.maximum(np.abs(shapes).mean(axis=1, keepdims=True) * _NORMAL_RATIO, 1e-9)
        residuals = self.centres[:, None] + self.sigma * self.scales[:, None] * shapes
        return self.knots.repeat(each), residuals.ravel()


def _groups(ascending: Floats) -> Integers:
    """Where runs start that lie well apart, so that a small group gets a bin of its own."""
    gaps = np.flatnonzero(np.diff(ascending) > _GAP * (ascending[-1] - ascending[0])) + 1
    return _spaced(gaps, len(ascending), FEWEST_ROWS)


def _bins(ascending: Floats, size: int) -> Integers:
    """Where bins of about this size start. Equal values stay together."""
    rows = len(ascending)
    count, least = max(rows // size, 1), max(size // 2, FEWEST_ROWS)
    at_edges = ascending[np.arange(1, count) * rows // count]
    edges = [np.searchsorted(ascending, at_edges, side) for side in ("left", "right")]
    return _spaced(np.union1d(*edges), rows, least)


def _spaced(edges: Integers, rows: int, least: int) -> Integers:
    starts = [0]
    for edge in edges.tolist():
        if min(edge - starts[-1], rows - edge) >= least:
            starts.append(edge)
    return np.array(starts)


def _means(values: Floats, starts: Integers) -> Floats:
    sizes = np.diff(starts, append=len(values))
    return np.asarray(np.add.reduceat(values / sizes.repeat(sizes), starts))


def _knots(ascending: Floats, starts: Integers) -> Floats:
    """Each bin's mean, which rounding may not carry into its neighbour."""
    ends = np.append(starts[1:], len(ascending)) - 1
    return np.clip(_means(ascending, starts), ascending[starts], ascending[ends])


def _quantiles(values: Floats) -> Floats:
    from scipy import special

    # A new value falls below the r-th of m with probability r/(m + 1).
    inner = slice(_EXTREMES, -_EXTREMES)
    scores = special.ndtri(np.arange(1, len(values) + 1) / (len(values) + 1))
    return np.round(_extended(NORMAL_SCORES, scores[inner], np.sort(values)[inner]), 3)


def _extended(wanted: Floats, scores: Floats, quantiles: Floats) -> Floats:
    """Interpolated, with each tail going on as it was, and at least as a normal's would."""
    inside = np.interp([scores[0] + 1, scores[-1] - 1], scores, quantiles)
    below, above = max(inside[0] - quantiles[0], 1), max(quantiles[-1] - inside[1], 1)
    tails = below * np.minimum(wanted - scores[0], 0) + above * np.maximum(wanted - scores[-1], 0)
    return np.asarray(np.interp(wanted, scores, quantiles) + tails)
