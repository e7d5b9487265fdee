"""How fast a factor changes with a variable, row by row. Jumps, as of a comparison, count as 0."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from plumbfit.arrays import Array, Flags, Floats
from plumbfit.formula.transform import Scope, Transform
from plumbfit.formula.transforms.arithmetic import Extreme, Function, Operation, Variable, add
from plumbfit.formula.transforms.categories import Category
from plumbfit.formula.transforms.knots import GivenKnots, LearnedKnots
from plumbfit.formula.transforms.lags import Lag
from plumbfit.formula.transforms.offsets import Offset
from plumbfit.formula.transforms.polynomials import Orthogonal, Powers
from plumbfit.formula.transforms.seasons import DatePart, Fourier
from plumbfit.formula.transforms.splines import Spline
from plumbfit.inference.derivatives import DERIVATIVES
from plumbfit.kernels.packing import uniform
from plumbfit.kernels.piecewise import evaluate_pieces
from plumbfit.sources.columns.conversion import high_part

_ONE = np.array(1.0)


def variables_in(transform: Transform) -> list[str]:
    """Those that it follows smoothly: columns, and parts of dates that serve as numbers."""
    if transform.is_test or isinstance(transform, Category):
        return []
    if isinstance(transform, Variable):
        return [transform.use.column]
    if isinstance(transform, DatePart):
        return [f"{transform.part}({', '.join(use.column for use in transform.uses())})"]
    return [name for argument in transform.arguments for name in variables_in(argument)]


def slopes_of(transform: Transform, variable: str, scope: Scope) -> list[Array]:
    """One for each of its columns. It must have the variable among its `variables_in`."""
    with np.errstate(all="ignore"):
        if isinstance(transform, Variable | DatePart):
            return [_ONE]
        if isinstance(transform, Lag):
            return slopes_of(transform.argument, variable, transform.then(scope))
        inner = {
            k: slopes_of(argument, variable, scope)[0]
            for k, argument in enumerate(transform.arguments)
            if variable in variables_in(argument)
        }
        if (partials := _partials(transform, scope)) is None:
            return [np.asarray(slope * inner[0]) for slope in _of_basis(transform, scope)]
        slope = np.asarray(sum(partials[k]() * slope for k, slope in inner.items()))
        if not np.isfinite(slope).all():  # the chain rule gives 0·∞ for sqrt(pmax(x, 0)) below 0
            slope = np.where(_is_flat(transform, variable, scope), 0.0, slope)
        return [slope]


def _partials(transform: Transform, scope: Scope) -> list[Callable[[], Array]] | None:
    """Its derivative in each argument; None for a basis."""

    def value(part: Transform) -> Array:
        return high_part(part.evaluate(scope))

    match transform:
        case Function(name, argument) if name in DERIVATIVES:
            return [lambda: DERIVATIVES[name](value(argument))]
        case Operation("+" | "-" as symbol):
            return [lambda: _ONE, lambda: _ONE if symbol == "+" else -_ONE]
        case Operation("*", left, right):
            return [lambda: value(right), lambda: value(left)]
        case Operation("/", _, right):
            return [lambda: 1 / value(right), lambda: -value(transform) / value(right)]
        case Operation("**", left, right):
            return [
                lambda: value(right) * value(left) ** (value(right) - 1),
                lambda: value(transform) * np.log(value(left)),
            ]
        case Extreme(_, operands):  # at a tie, the mean of the slopes on each side
            chosen = [value(operand) == value(transform) for operand in operands]
            return [(flags / sum(chosen)).copy for flags in chosen]
    return None


def _is_flat(transform: Transform, variable: str, scope: Scope) -> Flags:
    """On which rows it stays as it is while the variable moves a little."""
    if variable not in variables_in(transform):
        return np.array(True)
    if isinstance(transform, Variable | DatePart):
        return np.array(False)
    if isinstance(transform, Lag):
        return _is_flat(transform.argument, variable, transform.then(scope))
    flat = [_is_flat(argument, variable, scope) for argument in transform.arguments]
    values = (high_part(argument.evaluate(scope)) for argument in transform.arguments)
    match transform:
        case Extreme():
            own = high_part(transform.evaluate(scope))
            flat = [is_flat | (value != own) for is_flat, value in zip(flat, values, strict=True)]
        case Operation("*"):
            left, right = values
            return np.asarray((flat[0] & (flat[1] | (left == 0))) | (flat[1] & (right == 0)))
        case Operation("**"):
            base, exponent = values
            return np.asarray(flat[0] & (flat[1] | ((base == 0) & (exponent > 0))))
    return np.asarray(reduce(np.logical_and, flat))


def _of_basis(transform: Transform, scope: Scope) -> list[Array]:
    """Each column's derivative in its one argument."""
    match transform:
        case Spline():
            return _of_spline(transform, scope)
        case Orthogonal():
            return _of_orthogonal(transform, scope)
        case Powers(argument, degree):
            x = high_part(argument.column(scope))
            return [(k + 1) * x**k for k in range(degree)]
        case Fourier(_, period, waves):
            columns, slopes = transform.columns(scope), []
            for k in range(waves):
                speed = math.tau * (k + 1) / period
                slopes += [speed * columns[2 * k + 1], -speed * columns[2 * k]]
            return slopes
    assert isinstance(transform, GivenKnots | LearnedKnots | Offset), transform
    return [_ONE]


def _of_spline(spline: Spline, scope: Scope) -> list[Array]:
    knots, unit, coef = spline.pieces(scope.states)
    coef = np.ascontiguousarray(coef[..., 1:] * np.arange(1, coef.shape[2]) / unit)

    def at(x: Array) -> Floats:
        slopes = np.empty((spline.width, len(x)))
        evaluate_pieces(uniform(x, np.float64), knots, unit, coef, slopes)
        return slopes

    slopes = at(x := high_part(spline.column(scope)))
    corners = np.isin(x, knots)  # where it is the mean of the slopes on each side
    slopes[:, corners] = (slopes[:, corners] + at(np.nextafter(x[corners], -np.inf))) / 2
    return list(slopes)


def _of_orthogonal(basis: Orthogonal, scope: Scope) -> list[Array]:
    """By the product rule, on its recurrence."""
    state, x = scope.states[basis.key], basis.argument.column(scope)
    norms, values, slopes = state["norms"], [0 * _ONE, _ONE], [0 * _ONE, 0 * _ONE]
    for k, centre in enumerate(state["centres"]):
        step = high_part(add(x, np.array(centre), np.subtract))
        ratio = norms[k] / norms[k - 1] if k else 0.0
        slopes.append(values[-1] + step * slopes[-1] - ratio * slopes[-2])
        values.append(step * values[-1] - ratio * values[-2])
    return [slope / basis.divisor(state, k) for k, slope in enumerate(slopes[2:], 1)]
