"""Quadratic forms vᵀGv and their gradients, in double-double so that nothing cancels."""

from plumbfit.arrays import Floats
from plumbfit.kernels.compiler import kernel
from plumbfit.kernels.double_double import add, add_multiple, get, multiply, put
from plumbfit.kernels.frames import SCALE, SHIFT


@kernel
def evaluate(
    matrix: Floats, frame: Floats, unit: float, points: Floats, values: Floats, work: Floats
) -> None:
    """For each point v, put unit²·vᵀGv in `values`, and replace the point by unit·Gv.

    `matrix` is G in the frame, with both triangles; the points are in the user's units.
    """
    size = matrix.shape[1]
    for point in range(len(points)):
        constant = (0.0, 0.0)
        for j in range(size):
            scaled = points[point, j] * unit
            put(work, 0, j, (scaled / frame[SCALE, j], 0.0))
            put(work, 1, j, (0.0, 0.0))
            constant = add(constant, multiply((scaled, 0.0), (frame[SHIFT, j] if j else 1.0, 0.0)))
        put(work, 0, 0, constant)
        for j in range(size):
            add_multiple(work, 1, get(work, 0, j), matrix, j, 0, size)
        total = (0.0, 0.0)
        for j in range(size):
            total = add(total, multiply(get(work, 0, j), get(work, 1, j)))
            shift = frame[SHIFT, j] * frame[SCALE, j]
            unshifted = add(get(work, 1, j), multiply(get(work, 1, 0), (shift, 0.0)))
            points[point, j] = unshifted[0] / frame[SCALE, j]
        values[point] = total[0]
