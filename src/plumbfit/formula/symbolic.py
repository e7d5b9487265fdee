"""Python's operators on a writer's expressions, so that one formula serves arrays and SQL."""

from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from plumbfit.arrays import Array
from plumbfit.formula.transform import Expr, ExprWriter


@dataclass(frozen=True)
class Symbolic:
    writer: ExprWriter
    expr: Expr

    def _joined(self, symbol: str, left: Self | float, right: Self | float) -> Self:
        sides = (v.expr if isinstance(v, Symbolic) else float(v) for v in (left, right))
        return type(self)(self.writer, self.writer.operator(symbol, *sides))

    def __add__(self, other: Self | float) -> Self:
        return self._joined("+", self, other)

    def __radd__(self, other: float) -> Self:
        return self._joined("+", other, self)

    def __sub__(self, other: Self | float) -> Self:
        return self._joined("-", self, other)

    def __rsub__(self, other: float) -> Self:
        return self._joined("-", other, self)

    def __mul__(self, other: Self | float) -> Self:
        return self._joined("*", self, other)

    def __truediv__(self, other: Self | float) -> Self:
        return self._joined("/", self, other)

    def __abs__(self) -> Self:
        return self.apply("abs")

    def apply(self, function: str) -> Self:
        return type(self)(self.writer, self.writer.function(function, self.expr))

    def compared(self, symbol: str, other: float) -> Expr:
        return self._joined(symbol, self, other).expr


Values = TypeVar("Values", Array, Symbolic)


def floor(x: Values) -> Values:
    return x.apply("floor") if isinstance(x, Symbolic) else np.floor(x)


def remainder(x: Values, divisor: float) -> Values:
    """From 0 up to the divisor. Databases differ on the sign of theirs, and some refuse floats."""
    return x - floor(x / divisor) * divisor
