"""Polynomials that change at knots."""

from plumbfit.arrays import Floats
from plumbfit.kernels.compiler import kernel


@kernel
def evaluate_pieces(x: Floats, knots: Floats, unit: float, coef: Floats, out: Floats) -> None:
    """out[j, i] = Σ coef[p, j, k]·uᵏ, where p knots are at or below x[i].

    u is the distance in units from the last of those, or else from the first knot.
    """
    top = coef.shape[2] - 1
    for i in range(len(x)):
        p = 0
        for k in range(len(knots)):  # counting has no branch to mispredict
            p += x[i] >= knots[k]
        u, piece = (x[i] - knots[max(p - 1, 0)]) / unit, coef[p]
        if top == 3:  # unrolled, as nearly all splines are cubic
            for j in range(len(out)):
                out[j, i] = ((piece[j, 3] * u + piece[j, 2]) * u + piece[j, 1]) * u + piece[j, 0]
            continue
        for j in range(len(out)):
            value = 0.0
            for k in range(top + 1):
                value = value * u + piece[j, top - k]
            out[j, i] = value
