"""Cyclic coordinate descent on uᵀCu − 2bᵀu + Σ l2[j]·u[j]² + Σ l1[j]·|u[j]|."""

from plumbfit.arrays import Floats
from plumbfit.kernels.compiler import kernel
from plumbfit.kernels.simd import larger


@kernel
def sweep(
    matrix: Floats,
    slack: Floats,
    u: Floats,
    l1: Floats,
    l2: Floats,
    positive: bool,
    sweeps: int,
    tol: float,
) -> int:
    """Update u and slack = b − Cu, for a C with ones on its diagonal.

    Returns the sweeps made until no variable moved by more than `tol`, or zero if they ran out.
    """
    for count in range(1, sweeps + 1):
        largest = 0.0
        for j in range(len(u)):
            free = slack[j] + u[j]
            size = larger((free if positive else abs(free)) - l1[j] / 2.0, 0.0) / (1.0 + l2[j])
            new = size if free > 0.0 or size == 0.0 else -size
            move = new - u[j]
            if move != 0.0:
                u[j], row = new, matrix[j]
                for k in range(len(u)):
                    slack[k] -= move * row[k]
                largest = larger(largest, abs(move))
        if largest <= tol:
            return count
    return 0
