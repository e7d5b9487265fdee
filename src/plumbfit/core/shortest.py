"""The shortest of equally good fits."""

from dataclasses import replace

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.doubles import two_sum
from plumbfit.core.factor import Factorisation, Line
from plumbfit.core.parallel.blas import serial_blas_for

_MOST_GROWTH = 300  # of a dependent column's coefficients on the others, all of unit spread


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
    if not (parts.max(axis=0) > _MOST_GROWTH * own).any():
        return factor
    from scipy.linalg import lapack

    means, scales = factor.means[1:features], 1 / np.where(spreads > 0, spreads, np.inf)
    lower = moments.sums[0, 1:features, 1:features] - moments.weight * np.outer(means, means)
    with serial_blas_for(features):
        pivots = lapack.dpstrf(lower * scales * scales[:, None], lower=True)[1]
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
