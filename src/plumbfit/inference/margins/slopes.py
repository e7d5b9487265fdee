"""How fast a factor changes with a variable, row by row. Jumps, as of a comparison, count as 0."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from plumbfit.arrays import Array
from plumbfit.formula.transform import Expr, ExprWriter, Scope, Transform, Unary
from plumbfit.formula.transforms.arithmetic import Extreme, Function, Operation, Variable, add
from plumbfit.formula.transforms.categories import Category
from plumbfit.formula.transforms.lags import Lag
from plumbfit.formula.transforms.seasons import DatePart
from plumbfit.inference.derivatives import DERIVATIVES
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
        if (partials := _partials(transform, scope)) is not None:
            return [np.asarray(sum(partials[k]() * slope for k, slope in inner.items()))]
        return _by_differences(transform, inner[0], scope)


def _partials(transform: Transform, scope: Scope) -> list[Callable[[], Array]] | None:
    """Its derivative in each argument, where there is a rule."""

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


def _by_differences(transform: Transform, inner: Array, scope: Scope) -> list[Array]:
    """For a basis, such as a spline's: its argument moves by a small part of its range."""
    (argument,) = transform.arguments
    u = high_part(argument.column(scope))
    size, span = np.abs(u).max(), np.ptp(u)
    reach = max(span * 2.0**-23, size * 2.0**-48) if span else (size or 1.0) * 2.0**-32
    ahead, behind = u + reach, u - reach
    pairs = zip(*(_on(transform, side).columns(scope) for side in (ahead, behind)), strict=True)
    return [add(a, b, np.subtract) * (inner / (ahead - behind)) for a, b in pairs]


def _on(transform: Transform, values: Array) -> Transform:
    """With these values as its argument. One that only hands its own on, as knots do, stays."""
    (argument,) = transform.arguments
    hands_on = type(argument).evaluate is Unary.evaluate
    changed = copy.copy(transform)
    vars(changed)["argument"] = _on(argument, values) if hands_on else _Given(values)
    return changed


@dataclass(frozen=True, eq=False)
class _Given(Transform):
    values: Array

    def evaluate(self, scope: Scope) -> Array:
        return self.values

    def write(self, writer: ExprWriter) -> Expr:
        raise TypeError("Values from some rows have no expression.")
