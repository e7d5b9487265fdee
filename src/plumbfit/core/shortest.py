"""The shortest of equally good fits."""

from dataclasses import replace

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.doubles import two_sum
from plumbfit.core.factor import Factorisation, Line
from plumbfit.core.parallel.blas import serial_blas_for

_MOST_GROWTH = 300  # of a dependent column's coefficients on the others, all of unit spread
_MOST_GROWTH_IN_UNITS = 1e6


def shortest_coefs(factor: Factorisation) -> Floats:
    """targets × features."""
    if factor.full_rank:
        return factor.target_coefs()
    factor = _well_based(factor)
    return _shortened(factor.target_coefs().T, factor).T


def _well_based(factor: Factorisation) -> Factorisation:
    """With other independent columns, if the first ones nearly depend on each other.

    The fit on those has vast coefficients, which would cancel to leave few digits.
    """
    features, moments = factor.features, factor.moments
    spreads = np.sqrt(np.maximum(factor.spreads[1:features], 0))
    parts = np.abs(factor.null_space[1:]) * (spreads / moments.scale[1:features])[:, None]
    own = parts[factor.dependent - 1, np.arange(len(factor.dependent))]
    if (parts.max(axis=0) > _MOST_GROWTH * own).any():
        factor = _pivoted(factor, 1 / np.where(spreads > 0, spreads, np.inf), tol=-1.0)
    # Length is in the user's units, where a large column must not be made of small ones either.
    growth = np.abs(factor.null_space[1:]).max()
    if growth > _MOST_GROWTH_IN_UNITS and len(factor.dependent) > 1:
        units = moments.scale[1:features]
        other = _pivoted(factor, (spreads > 0) * (units.min() / units), tol=0.0)
        return other if np.abs(other.null_space[1:]).max() < growth else factor
    return factor


def _pivoted(factor: Factorisation, scales: Floats, tol: float) -> Factorisation:
    """With the scaled columns in the order of a pivoted Cholesky factor; `tol` is LAPACK's."""
    from scipy.linalg import lapack

    features, moments = factor.features, factor.moments
    means = factor.means[1:features]
    lower = moments.sums[0, 1:features, 1:features] - moments.weight * np.outer(means, means)
    with serial_blas_for(features):
        pivots = lapack.dpstrf(lower * scales * scales[:, None], tol=tol, lower=True)[1]
    other = factor.reordered(np.append(0, pivots))
    return other if other.rank == factor.rank else factor


def _shortened(coefs: Floats, factor: Factorisation) -> Floats:
    """From one solution, or a column for each of several, with an entry a feature."""
    basis = factor.free_directions
    with serial_blas_for(len(basis)):
        for _refinement in range(2):
            coefs = coefs - basis @ np.linalg.lstsq(basis[1:], coefs[1:], rcond=1e-300)[0]
    return coefs


def shortest(factor: Factorisation) -> Line:
    """The fit with the shortest slopes."""
    if factor.full_rank:
        return factor.line()
    factor = _well_based(factor)
    line = factor.line()
    coef = _shortened(line.coef, factor)
    if not factor.intercept:
        return replace(line, coef=coef)
    # The fit at the means is the same for every solution.
    offsets = (factor.means / factor.moments.scale)[1 : factor.features]
    move = line.level_low + float((line.coef - coef)[1:] @ offsets)
    return Line(coef, line.shift, *two_sum(line.level, move))
