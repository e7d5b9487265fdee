"""The shortest of equally good fits."""

from dataclasses import replace

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.blas import serial_blas_for
from plumbfit.core.doubles import two_sum
from plumbfit.core.factor import Factorisation, Line


def shortest_coefs(coefs: Floats, factor: Factorisation) -> Floats:
    """From one solution, or a column for each of several, with an entry a feature."""
    basis = factor.free_directions
    with serial_blas_for(len(basis)):
        for _refinement in range(2):
            coefs = coefs - basis @ np.linalg.lstsq(basis[1:], coefs[1:], rcond=1e-300)[0]
    return coefs


def shortest(line: Line, factor: Factorisation) -> Line:
    """The same fit with the shortest slopes."""
    if factor.full_rank:
        return line
    coef = shortest_coefs(line.coef, factor)
    if not factor.intercept:
        return replace(line, coef=coef)
    # The fit at the means is the same for every solution.
    offsets = (factor.means / factor.moments.scale)[1 : factor.features]
    move = line.level_low + float((line.coef - coef)[1:] @ offsets)
    return Line(coef, line.shift, *two_sum(line.level, move))
