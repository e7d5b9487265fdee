"""Check a gradient against finite differences that know their own error."""

import math
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats, Function
from plumbfit.checks import check_choice, finite_array
from plumbfit.core.objectives.functions import number_from, number_or_nan
from plumbfit.core.objectives.quadratic import Layout
from plumbfit.errors import InputError

_RELATIVE_TOLERANCE = 1e-6
_STEP_RATIO = 3.7  # not a round number, so that rounding errors do not repeat
_MOST_STEPS = 60


@dataclass(frozen=True, repr=False)
class GradientCheck:
    """`wrong` lists the components that disagree, as positions in the flattened gradient.

    `given` and `numerical` are at the point itself; NaN marks a slope too small to measure.
    """

    ok: bool
    wrong: list[int]
    message: str
    given: Floats
    numerical: Floats
    factor: float | None = None  # given ÷ true, where that is one constant
    transposed: bool = False

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.message


def check_gradient(
    f: Function, gradient: Function, at: ArrayLike, *, layout: Layout | None = None
) -> GradientCheck:
    """Compare `gradient` with f's slopes at a point, and at some near it.

    The neighbours matter at an optimum, where right and wrong gradients may both be zero.

    Args:
        f: Takes an array shaped like `at`, and returns one number or a vector.
        gradient: Takes the same, and returns the slopes in that shape. For a vector, it returns
            the Jacobian.
        at: The point, where f must be finite.
        layout: Of a Jacobian: "numerator", the default, has a row for each of f's values, and
            "denominator" a column.
    """
    outputs = _outputs(f, centre := finite_array("at", at))
    if layout is not None:
        check_choice("layout", layout, get_args(Layout))
    if not all(math.isfinite(number_from(part, centre)) for part in outputs):
        raise InputError("f is not finite at the point. Check it inside its domain.")
    points = [
        point
        for point in _with_neighbours(centre)
        if all(math.isfinite(number_or_nan(part, point)) for part in outputs)
    ]
    with np.errstate(all="ignore"):
        given = np.array([gradient(point.copy()) for point in points], float)
    pairs = [(part, k) for part in outputs for k in range(centre.size)]
    name, right, other = "gradient", "denominator", "numerator"
    wanted = centre.shape if centre.ndim == 2 else (centre.size, 1)
    expected = f"the point has {centre.shape}"
    if layout or len(outputs) > 1:
        name, wanted = "Jacobian", (len(outputs), centre.size)
        if layout == "denominator":
            pairs, wanted = sorted(pairs, key=itemgetter(1)), wanted[::-1]
        else:
            right, other = other, right
        expected = f"in {right} layout it must have {wanted}"
    slopes, errors = np.array(
        [[_slope(part, point, k) for part, k in pairs] for point in points]
    ).transpose(2, 0, 1)
    shape, flat = given.shape[1:], given.reshape(len(points), -1)
    failed = partial(GradientCheck, False, given=flat[0], numerical=slopes[0])
    if flat.shape != slopes.shape:
        return failed(list(range(len(pairs))), f"The {name} has the shape {shape}, but {expected}.")

    def disagreeing(values: Floats) -> list[int]:
        agrees = np.abs(values - slopes) <= _RELATIVE_TOLERANCE * np.abs(slopes) + errors
        return np.flatnonzero(~(agrees | np.isnan(slopes)).all(axis=0)).tolist()

    wrong, factor = disagreeing(flat), _common_factor(flat, slopes, errors)
    turned = len(shape) == 2 and shape == wanted[::-1] and (wrong or shape != wanted)
    if turned and not disagreeing(given.transpose(0, 2, 1).reshape(flat.shape)):
        message = (
            f"The {name} is transposed: its values are right, but in {other} layout. Return its "
            f"transpose, in {right} layout, which has the shape {wanted}."
        )
        return failed(wrong, message, transposed=True)
    if wrong and factor and not disagreeing(flat / factor):
        message = (
            f"The {name} is {factor:.6g} times the true one: it is missing a constant factor of "
            f"{1 / factor:.6g}."
        )
        return failed(wrong, message, factor=factor)
    if wrong:
        places = [divmod(k, wanted[1]) for k in wrong] if name == "Jacobian" else wrong
        return failed(wrong, f"The {name} is wrong in components {places}, counting from 0.")
    if unknown := np.flatnonzero(np.isnan(slopes).all(axis=0)).tolist():
        message = f"f is too noisy or too flat to check components {unknown}. Try another point."
        return failed([], message)
    message = f"The {name} agrees with f, at the point and near it."
    return GradientCheck(True, [], message, flat[0], slopes[0])


def _outputs(f: Function, at: Floats) -> list[Function]:
    """A function for each of the numbers that f returns."""
    try:
        with np.errstate(all="ignore"):
            count = np.size(f(at.copy()))
    except OverflowError:
        count = 1
    return [f] if count < 2 else [partial(_output, f, i) for i in range(count)]


def _output(f: Function, position: int, point: Floats) -> ArrayLike:
    return np.ravel(f(point))[position : position + 1]


def _with_neighbours(centre: Floats) -> list[Floats]:
    rng, sizes = np.random.default_rng(0), np.abs(centre)
    reaches = sizes, np.maximum(sizes, sizes.max() / 10), np.maximum(sizes, 1.0)
    moves = (
        reach * rng.uniform(0.05, 0.15, centre.shape) * rng.choice([-1, 1], centre.shape)
        for reach in reaches
    )
    return [centre, *(np.asarray(centre + move) for move in moves)]


def _slope(f: Function, point: Floats, k: int) -> tuple[float, float]:
    """A derivative and a bound on its error; NaN if it cannot be told from zero.

    Central differences are taken at growing steps. Rounding spoils the short ones and curvature
    the long ones, so the answer is the flattest part of the first plateau between.
    """
    x, step = float(point.flat[k]), 1e-13 * abs(float(point.flat[k])) or 1e-20
    estimates: list[float] = []
    doubts: list[tuple[float, float]] = []
    best, best_error, rising = math.nan, math.inf, 0
    for _ in range(_MOST_STEPS):
        step *= _STEP_RATIO
        ahead, behind = point.copy(), point.copy()
        ahead.flat[k], behind.flat[k] = x + step, x - step
        high, low = number_or_nan(f, ahead), number_or_nan(f, behind)
        width = (x + step) - (x - step)  # as it was rounded
        if not math.isfinite(high - low):
            break
        estimates.append((high - low) / width)
        if len(estimates) < 4:
            continue
        middle, recent = estimates[-3], estimates[-4:]
        error = max(recent) - min(recent) + 2.0**-51 * max(abs(high), abs(low)) / width
        if error < min(best_error, 1e-3 * abs(middle)) and all(
            abs(middle - old) <= 100 * doubt for old, doubt in doubts
        ):
            best, best_error, rising = middle, error, 0
        elif not math.isnan(best) and (rising := rising + 1) > 2:
            break
        if middle:
            doubts.append((middle, error + 1e-3 * abs(middle)))
        if best_error < 1e-10 * abs(best):
            break
    if len(estimates) > 4 and not any(estimates) and _is_flat(f, point, k):
        return 0.0, 0.0
    return best, 10 * best_error


def _is_flat(f: Function, point: Floats, k: int) -> bool:
    """Whether f ignores this component, rather than being symmetric about it."""
    moved = point.copy()
    moved.flat[k] += 1 + abs(point.flat[k])
    return number_or_nan(f, moved) == number_or_nan(f, point)


def _common_factor(given: Floats, slopes: Floats, errors: Floats) -> float | None:
    with np.errstate(divide="ignore", invalid="ignore"):
        clearest = np.nan_to_num(np.abs(slopes) / errors).argmax()
        factor = float(given.flat[clearest] / slopes.flat[clearest])
    return factor if math.isfinite(factor) else None
