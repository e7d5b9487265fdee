"""Columns, constants, operators and the functions of one number."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from plumbfit.arrays import Array
from plumbfit.core.data.doubles import EXACT_INTEGERS, split_integers
from plumbfit.core.data.labels import Labels
from plumbfit.errors import InputError
from plumbfit.formula.symbolic import Symbolic
from plumbfit.formula.syntax import NUMPY_FUNCTIONS, Call
from plumbfit.formula.transform import Binary, Expr, ExprWriter, Scope, Transform, Unary
from plumbfit.kernels.double_double import raise_to
from plumbfit.sources.columns.conversion import high_part
from plumbfit.sources.columns.instants import MICROSECONDS_A_DAY, Instants
from plumbfit.sources.columns.kinds import TIMES, Need, Reading, Use

_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}
_EXACT_POWERS = frozenset(map(float, range(1, 65)))


@dataclass(frozen=True)
class Constant(Transform):
    value: float
    low: float = 0.0  # what rounding took from a long integer

    @classmethod
    def of(cls, number: float) -> "Constant":
        if abs(number) > 1e308:
            raise InputError("A number in the formula is too large for float64.")
        low = number - int(float(number)) if isinstance(number, int) else 0
        return cls(float(number), float(low))

    def evaluate(self, scope: Scope) -> Array:
        if self.low:
            return np.broadcast_to([[self.value], [self.low]], (2, scope.batch.rows))
        return np.array(self.value)

    def write(self, writer: ExprWriter) -> Expr:
        return writer.constant(self.value)

    def write_low(self, writer: ExprWriter) -> Expr | None:
        return writer.constant(self.low) if self.low else None

    @property
    def is_short(self) -> bool:
        """Whether it has no low part, and is too small to cancel a long integer."""
        return not self.low and abs(self.value) < EXACT_INTEGERS / 2


@dataclass(frozen=True)
class Variable(Transform):
    """A column of the data."""

    use: Use

    def own_uses(self) -> list[Use]:
        return [self.use]

    def is_time(self, reading: Callable[[Use], Reading]) -> bool:
        return reading(self.use).kind in TIMES

    def as_labels(self) -> Transform:
        return Variable(Use(self.use.column, Need.LABEL))

    def evaluate(self, scope: Scope) -> Array:
        return split_integers(scope.batch.numbers(self.use)).astype(np.float64, copy=False)

    def columns(self, scope: Scope) -> list[Array]:
        """On its own it keeps its type, and is not copied."""
        return [scope.batch.numbers(self.use)]

    def labels(self, scope: Scope) -> Labels:
        if scope.batch.readings[self.use].category:
            return scope.batch.labels(self.use)
        flags = scope.batch.numbers(self.use)  # a true/false column that is coded as a category
        return Labels(np.select([flags == 0, flags == 1], [0, 1], -1), np.array([False, True]))

    def write(self, writer: ExprWriter) -> Expr:
        return writer.number(self.use)

    def write_low(self, writer: ExprWriter) -> Expr | None:
        return writer.low_part(self.use)

    def write_label(self, writer: ExprWriter) -> Expr:
        return writer.label(self.use)


class Operation(Binary):
    def is_time(self, reading: Callable[[Use], Reading]) -> bool:
        return self.symbol in ("+", "-") and all(side.is_time(reading) for side in self.arguments)

    def evaluate(self, scope: Scope) -> Array:
        exponent = self.right.value if isinstance(self.right, Constant) else None
        if self.symbol == "**" and exponent in _EXACT_POWERS:
            return power(self.left.column(scope), int(exponent))
        left, right = self.left.evaluate(scope), self.right.evaluate(scope)
        if 2 in (left.ndim, right.ndim) and self.is_time(scope.reading):
            parts = map(_OPERATORS[self.symbol], Instants.of_days(left), Instants.of_days(right))
            return Instants.of(*parts).in_days()
        if self.symbol in ("+", "-"):
            return add(left, right, _OPERATORS[self.symbol])
        return np.asarray(_OPERATORS[self.symbol](high_part(left), high_part(right)))

    def write(self, writer: ExprWriter) -> Expr:
        if self.is_time(writer.reading):
            return writer.operator("/", _microseconds(self, writer), MICROSECONDS_A_DAY)
        result = writer.operator(self.symbol, self.left.write(writer), self.right.write(writer))
        low = self.write_lows(writer) if self.symbol in ("+", "-") else None
        return result if low is None else writer.operator("+", result, low)

    def write_lows(self, writer: ExprWriter) -> Expr | None:
        """What the low parts add to a sum or difference, as in `add`. None if they cannot count."""
        if any(isinstance(side, Constant) and side.is_short for side in self.arguments):
            return None
        left, right = (side.write_low(writer) for side in self.arguments)
        if right is None:
            return left
        return writer.operator(self.symbol, 0.0 if left is None else left, right)


@dataclass(frozen=True)
class Function(Unary):
    name: str
    argument: Transform

    @classmethod
    def of(cls, call: Call) -> Transform:
        call.expect("x")
        return cls(call.function, call.transform("x"))

    def evaluate(self, scope: Scope) -> Array:
        function = np.arcsinh if self.name == "asinh" else getattr(np, self.name)
        return np.asarray(function(high_part(self.argument.evaluate(scope))))

    def write(self, writer: ExprWriter) -> Expr:
        x = Symbolic(writer, self.argument.write(writer))
        if self.name in ("log2", "log10"):
            base = float(self.name[3:])
            value = x.apply("ln") / math.log(base)
            # The quotient falls just short of 3 for 1000, which would change its bin or level.
            whole = (value + 0.5).apply("floor").expr
            is_power = writer.operator("==", writer.operator("**", base, whole), x.expr)
            return writer.choice([(is_power, whole)], value.expr)
        if self.name == "log1p":
            series, value = x * (1 - x * (0.5 - x / 3)), (1 + x).apply("ln")
        elif self.name == "asinh":
            series = x * (1 - x * x / 6)
            value = x / abs(x) * (abs(x) + (x * x + 1).apply("sqrt")).apply("ln")
        else:
            return x.apply("ln" if self.name == "log" else self.name).expr
        # Near zero, adding 1 would round x away.
        return writer.choice([(abs(x).compared("<", 1e-4), series.expr)], value.expr)


@dataclass(frozen=True)
class Extreme(Transform):
    """pmin or pmax: each row's least or greatest."""

    is_least: bool
    operands: tuple[Transform, ...]

    @classmethod
    def of(cls, call: Call) -> Transform:
        return cls(call.function == "pmin", call.transforms())

    @property
    def arguments(self) -> tuple[Transform, ...]:
        return self.operands

    def is_time(self, reading: Callable[[Use], Reading]) -> bool:
        return all(operand.is_time(reading) for operand in self.operands)

    def evaluate(self, scope: Scope) -> Array:
        values = [operand.evaluate(scope) for operand in self.operands]
        extreme = np.minimum if self.is_least else np.maximum
        if not (any(v.ndim == 2 for v in values) and self.is_time(scope.reading)):
            return np.asarray(reduce(extreme, map(high_part, values)))
        # Complex numbers are ordered as pairs are.
        pairs = reduce(extreme, (v[0] + 1j * v[1] if v.ndim == 2 else v + 0j for v in values))
        return np.array([pairs.real, pairs.imag])

    def write(self, writer: ExprWriter) -> Expr:
        return self.write_among([operand.write(writer) for operand in self.operands], writer)

    def write_among(self, values: list[Expr], writer: ExprWriter) -> Expr:
        """LEAST and GREATEST would skip a NULL in some dialects."""
        cases = []
        for k, value in enumerate(values):
            others = values[:k] + values[k + 1 :]
            tests = (writer.operator("<=" if self.is_least else ">=", value, v) for v in others)
            cases.append((reduce(partial(writer.operator, "and"), tests), value))
        return writer.choice(cases, None)


def _microseconds(time: Transform, writer: ExprWriter) -> Expr:
    """A transform that `is_time`, in whole numbers."""
    parts = [_microseconds(argument, writer) for argument in time.arguments]
    match time:
        case Variable(use):
            return writer.microseconds(use)
        case Operation(symbol):
            return writer.operator(symbol, *parts)
        case Extreme():
            return time.write_among(parts, writer)
    return time.write(writer)  # a lag, which refuses


def _as_it_is(call: Call) -> Transform:
    call.expect("x")
    return call.transform("x")


FUNCTIONS = {
    "I": _as_it_is,
    **dict.fromkeys((*NUMPY_FUNCTIONS, "asinh"), Function.of),
    **dict.fromkeys(("pmin", "pmax"), Extreme.of),
}


def add(left: Array, right: Array, operation: np.ufunc = np.add) -> Array:
    """A sum or difference. Low parts join after the high ones have cancelled."""
    result = np.asarray(operation(high_part(left), high_part(right)))
    if left.ndim < 2 and right.ndim < 2:
        return result
    return np.asarray(result + operation(*(v[1] if v.ndim == 2 else 0.0 for v in (left, right))))


def power(base: Array, exponent: int) -> Array:
    """With its low parts."""
    pairs = np.zeros((2, base.shape[-1]))
    pairs[: base.ndim] = base
    raise_to(pairs, pairs, exponent)
    return pairs if pairs[1].any() else pairs[0]
