"""The values of a formula's expressions on a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.core.labels import Labels
from plumbfit.errors import InputError
from plumbfit.kernels.double_double import raise_to
from plumbfit.tables.batch import Batch, high_part
from plumbfit.tables.expressions import COMPARISONS, FUNCTIONS, Apply, Factor, Learned, Name, Node

_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}
_MOST_EXACT_POWER = 64


@dataclass(frozen=True)
class Recurrence:
    """The state of center, scale or poly: P₀ = 1, Pₖ₊₁ = (x − centres[k])·Pₖ − (Nₖ/Nₖ₋₁)·Pₖ₋₁.

    Nₖ is norms[k], the sum of Pₖ² over the fitted rows, so norms[0] counts them.
    """

    centres: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()

    def polynomials(self, x: Any, subtract: Any) -> list[Any]:
        """P₀ and onward, for arrays or for anything else that has arithmetic."""
        values = [1.0]
        for k, centre in enumerate(self.centres):
            step = subtract(x, centre)
            values.append(
                step
                if k == 0
                else step * values[k] - values[k - 1] * (self.norms[k] / self.norms[k - 1])
            )
        return values

    def divisor(self, function: str, degree: int) -> float:
        if function == "center":
            return 1.0
        return float(
            np.sqrt(self.norms[degree] / (self.norms[0] - 1 if function == "scale" else 1))
        )


class Evaluator:
    """Numbers come out as float64, or as high and low parts where the low ones matter."""

    def __init__(self, batch: Batch, states: Mapping[str, Recurrence]) -> None:
        self._batch, self._states = batch, states

    def columns(self, factor: Factor) -> list[Array]:
        """A number factor's columns. A plain column keeps its own type, and is not copied."""
        node = factor.node
        with np.errstate(all="ignore"):
            if isinstance(node, Learned):
                return self._learned(node)
            if factor.raw_degree:
                return [_power(self.value(node), k + 1) for k in range(factor.raw_degree)]
            return [self._column(node.column) if isinstance(node, Name) else self.value(node)]

    def labels(self, factor: Factor) -> Labels:
        node = factor.node
        column = (
            self._batch.columns[node.column] if isinstance(node, Name) else self.columns(factor)[0]
        )
        if isinstance(column, Labels):
            return column
        is_flag = isinstance(node, Apply) and node.symbol in (*COMPARISONS, "is", "is not")
        return Labels.of(high_part(column) != 0 if is_flag else high_part(column))

    def _column(self, name: str) -> Array:
        column = self._batch.columns[name]
        if isinstance(column, Labels):
            raise InputError(
                f"Column {name!r} is a category, so it cannot be used as a number. Convert it."
            )
        return column

    def value(self, node: Node) -> Array:
        return (
            np.broadcast_to(value, self._batch.rows)
            if np.ndim(value := self._value(node)) == 0
            else value
        )

    def _value(self, node: Node) -> Any:
        match node:
            case Name(column):
                return self._column(column).astype(np.float64, copy=False)
            case Learned():
                return self._learned(node)[0]
            case Apply("is" | "is not" as symbol, (Name(column), level)):
                return self._matches(column, str(level), symbol == "is")
            case Apply("**", (base, float(power))) if (
                power.is_integer() and 1 <= power <= _MOST_EXACT_POWER
            ):
                return _power(self.value(base), int(power))
            case Apply("+" | "-" as symbol, (left, right)):
                return add(self._value(left), self._value(right), _OPERATORS[symbol])
            case Apply(symbol, arguments):
                values = [high_part(np.asarray(self._value(argument))) for argument in arguments]
                if symbol in COMPARISONS:
                    return np.where(
                        np.isnan(values[0]) | np.isnan(values[1]),
                        np.nan,
                        COMPARISONS[symbol](*values),
                    )
                return (_OPERATORS.get(symbol) or FUNCTIONS[symbol])(*values)
        return np.float64(node)

    def _matches(self, name: str, level: str, wanted: bool) -> Floats:
        column = self._batch.columns[name]
        labels = column if isinstance(column, Labels) else Labels.of(high_part(column))
        found = np.array(
            [(str(other) == level) == wanted for other in labels.levels.tolist()], float
        )
        matches: Floats = found[labels.codes]
        return matches

    def _learned(self, node: Learned) -> list[Array]:
        state = self._states[node.key]
        values = state.polynomials(self.value(node.argument), lambda x, c: add(x, c, np.subtract))
        return [values[k] / state.divisor(node.function, k) for k in range(1, node.degree + 1)]


def add(left: Any, right: Any, operation: Any) -> Any:
    """A sum or difference. Low parts join after the high ones have cancelled."""
    if np.ndim(left) < 2 and np.ndim(right) < 2:
        return operation(left, right)
    (left, left_low), (right, right_low) = (
        v if np.ndim(v) == 2 else (v, 0.0) for v in (left, right)
    )
    return operation(left, right) + operation(left_low, right_low)


def _power(base: Array, power: int) -> Array:
    pairs = np.zeros((2, base.shape[-1]))
    pairs[: base.ndim] = base
    raise_to(pairs, pairs, power)
    return pairs if pairs[1].any() else pairs[0]
