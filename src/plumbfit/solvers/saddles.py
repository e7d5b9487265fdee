"""Tell a minimum of a user's function from another point where the gradient vanishes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.objectives.functions import UserFunction
from plumbfit.core.objectives.objective import Objective
from plumbfit.solvers import needs
from plumbfit.solvers.solution import Solution

# Lengths are in units of the variables' sizes.
_DIFFERENCE = 1e-4
_NEARBY = 2e-3  # a rise within it may come from a slightly wrong direction, so it is no hill
_STEPS = 4.0 ** np.arange(-24, 25)
_BEND_AT = 0.03

_MOST_CURVATURES = 60
_FLAT = 1e-4  # a curvature, beside the largest, whose sign cannot be trusted
_FLAT_DRAWS, _FREE_DRAWS = 12, 3
_HILL = 1e-6  # a rise, beside the value


def unless_saddle(
    name: str, objective: Objective, solution: Solution, tol: float | None
) -> Solution:
    """For a solver that only follows the gradient, and stopped within the fraction `tol`."""
    function = needs.FUNCTION.of(objective)
    if not (function and solution.converged and solution.history):
        return solution
    first, last = solution.history.mse[[0, -1]]
    lower = way_down(function, solution.coef, 10 * (tol or 0.0) * (abs(last) + abs(first - last)))
    if lower is None:
        return solution
    message = (
        f"{name} stopped at a saddle or a maximum: the gradient vanishes there, but the function "
        f"falls to {function.value(lower):.6g} nearby. Start elsewhere, or use the default solver."
    )
    return replace(solution, status="saddle", message=message)


def way_down(function: UserFunction, point: Floats, least_fall: float = 0.0) -> Floats | None:
    """A point that is lower by more than the gradient explains, with no hill between; or None."""
    rng, sizes = np.random.default_rng(0), function.sizes(point)
    value, gradient = function.value(point), np.nan_to_num(function.gradient(point))
    jitters = function.value(point * (1 + 2.0**-49 * rng.normal(size=(3, len(point)))))
    rounding = 2.0**-46 * abs(value) + 16 * np.abs(np.nan_to_num(jitters - value)).max()

    def is_lower(trial: Floats, lower: float, best: float) -> bool:
        explained = min(2 * gradient @ (trial - point), 0.0)
        return bool(lower < min(value + explained - least_fall, best) - rounding)

    def along(direction: Floats) -> Floats | None:
        found, best = None, value
        for step in _STEPS:
            trial = point + step * sizes * direction
            lower = function.value(trial)
            if is_lower(trial, lower, best):
                found, best = trial, lower
                continue
            limit = value + _HILL * abs(value) if found is None else best + rounding
            if (found is not None or step > _NEARBY) and not lower <= limit:
                break
        return found

    with np.errstate(all="ignore"):
        curvatures, axes = _curvatures(function, point, sizes, rng)
        flat = curvatures <= _FLAT * np.abs(curvatures).max()
        for direction in _directions(axes, flat, rng):
            for side in (direction, -direction):
                if (found := along(side)) is not None:
                    return found
        if flat.any() and not flat.all():
            # The way down may bend, as for (y − x²)(y − 2x²): step aside, then settle across.
            steep = axes[~flat] * sizes
            for step in (_BEND_AT, -_BEND_AT):
                trial: Floats = point + step * sizes * axes[0]
                trial -= steep @ function.gradient(trial) / curvatures[~flat] @ steep
                if is_lower(trial, function.value(trial), value):
                    return trial
    return None


def _curvatures(
    function: UserFunction, point: Floats, sizes: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The Hessian's eigenvalues, ascending, and its eigenvectors as rows, by Lanczos's method.

    With many variables it gives the extreme ones, for a few dozen gradients.
    """
    basis, images = np.empty((2, min(len(point), _MOST_CURVATURES), len(point)))
    vector = np.zeros(len(point))
    for k in range(len(basis)):
        # The noise opens a new direction once the Hessian maps the basis into itself.
        vector = _unit(vector) + 1e-9 * rng.normal(size=len(point))
        for _twice in range(2):
            vector = _unit(vector - basis[:k] @ vector @ basis[:k])
        move = _DIFFERENCE * sizes * vector
        change = function.gradient(point + move) - function.gradient(point - move)
        image = change * sizes / (2 * _DIFFERENCE)
        basis[k], images[k] = vector, np.where(np.isfinite(image), image, 0.0)
        vector = images[k]
    projected = basis @ images.T
    curvatures, turns = np.linalg.eigh(projected / 2 + projected.T / 2)
    return curvatures, turns.T @ basis


def _directions(axes: Floats, flat: Flags, rng: np.random.Generator) -> Iterator[Floats]:
    """The least curved one; mixtures of flat ones, where higher terms decide; and any at all."""
    yield axes[0]
    if flat.sum() > 1:
        yield from map(_unit, rng.normal(size=(_FLAT_DRAWS, flat.sum())) @ axes[flat])
    if len(axes) > 1:  # in case the function's features are far finer than the differences
        yield from map(_unit, rng.normal(size=(_FREE_DRAWS, axes.shape[1])))


def _unit(vector: Floats) -> Floats:
    scaled = vector / (np.abs(vector).max() or 1.0)
    return scaled / (np.linalg.norm(scaled) or 1.0)
