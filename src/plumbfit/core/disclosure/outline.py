"""A few figures from the moments that tell one set of rows from another."""

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.moments import Moments

_EMPTY_BELOW = 1e-24  # what a subtraction may leave of a sum of squares


def outline(moments: Moments, target: int, whole: Moments) -> Floats:
    """For each column that is not all zero: log₂ of its length, and its cosine with the target.

    They are the same in any frame. `whole` is what the moments were subtracted from, or themselves.
    """
    sums, shift = moments.sums[0], moments.shift * moments.scale
    totals = sums[:, 0] + shift * moments.weight
    squares = sums.diagonal() + shift * (sums[:, 0] + totals)
    products = np.concatenate([sums[target, :target], sums[target:, target]])
    products += shift * sums[target, 0] + shift[target] * totals
    filled = squares > _EMPTY_BELOW * whole.sums[0].diagonal()
    lengths = np.sqrt(squares[filled])
    sizes = np.log2(lengths) - np.log2(moments.scale[filled]) - np.log2(moments.weight_scale) / 2
    reach = np.sqrt(squares[target]) if filled[target] else np.inf
    return np.array([sizes, products[filled] / lengths / reach])
