"""center, scale and poly: polynomials that are orthogonal on the fitted rows, or plain powers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.errors import InputError
from plumbfit.formula.syntax import Call
from plumbfit.formula.transform import (
    Expr,
    ExprWriter,
    Learner,
    Scope,
    State,
    Transform,
    Unary,
)
from plumbfit.formula.transforms.arithmetic import Constant, Operation, add, power

MOST_DEGREE = 30

_UNLEARNED: State = {"centres": (), "norms": ()}


@dataclass(frozen=True)
class Powers(Unary):
    argument: Transform
    degree: int

    stands_alone = True

    @property
    def suffixes(self) -> list[str]:
        return [f"[{k}]" for k in range(self.degree)]

    def columns(self, scope: Scope) -> list[Array]:
        x = self.column(scope)
        return [power(x, k + 1) for k in range(self.degree)]

    def write_columns(self, writer: ExprWriter) -> list[Expr]:
        return [writer.operator("**", self.write(writer), k + 1.0) for k in range(self.degree)]


@dataclass(frozen=True)
class Orthogonal(Learner[Floats]):
    """P₀ = 1 and Pₖ₊₁ = (x − centres[k])·Pₖ − (Nₖ/Nₖ₋₁)·Pₖ₋₁.

    Nₖ is norms[k], the sum of Pₖ² over the fitted rows, so norms[0] counts them. As in R, all
    rows count alike.
    """

    function: str
    argument: Transform
    degree: int
    key: str

    @classmethod
    def of(cls, call: Call) -> Transform:
        if call.function != "poly":
            call.expect("x")
            return cls(call.function, call.transform("x"), 1, call.text)
        call.expect("x", "degree", "raw")
        degree = call.whole_number("degree", 1, MOST_DEGREE)
        if call.flag("raw"):
            return Powers(call.transform("x"), degree)
        return cls("poly", call.transform("x"), degree, call.text)

    @property
    def stands_alone(self) -> bool:  # type: ignore[override]
        return self.function == "poly"

    @property
    def suffixes(self) -> list[str]:
        return [f"[{k + 1}]" for k in range(self.degree)] if self.function == "poly" else [""]

    @property
    def _passes(self) -> int:
        return 1 if self.function == "center" else self.degree + 1

    def evaluate(self, scope: Scope) -> Array:
        return self.columns(scope)[0]

    def columns(self, scope: Scope) -> list[Array]:
        state = scope.states[self.key]
        with np.errstate(all="ignore"):
            values = _polynomials(state, self.argument.column(scope), _less)
            return [values[k] / self.divisor(state, k) for k in range(1, self.degree + 1)]

    def divisor(self, state: State, degree: int) -> float:
        if self.function == "center":
            return 1.0
        rows = state["norms"][0] - 1 if self.function == "scale" else 1
        return math.sqrt(state["norms"][degree] / rows)

    def write(self, writer: ExprWriter) -> Expr:
        return self.write_columns(writer)[0]

    def write_columns(self, writer: ExprWriter) -> list[Expr]:
        """By Horner's rule about the centre: the recurrence itself would double at each degree."""
        state, columns = writer.states[self.key], []
        centre, x = state["centres"][0], np.polynomial.Polynomial([0.0, 1.0])
        centred = Operation("-", self.argument, Constant(centre)).write(writer)
        polynomials = _polynomials(state, x, lambda x, c: x - (c - centre))
        for degree, polynomial in enumerate(polynomials[1:], 1):
            result = None
            for value in polynomial.coef[-2::-1].tolist():  # the leading coefficient is one
                result = centred if result is None else writer.operator("*", result, centred)
                result = writer.operator("+", result, value) if value else result
            columns.append(writer.operator("/", result, self.divisor(state, degree)))
        return columns

    def is_learned(self, state: State | None) -> bool:
        return len((state or _UNLEARNED)["norms"]) == self._passes

    def summarise(self, scope: Scope, state: State | None) -> Floats:
        """Σ P² and Σ (x − the first centre)·P², for the latest polynomial."""
        state, x = state or _UNLEARNED, self.finite_argument(scope)
        with np.errstate(all="ignore"):
            squares = np.broadcast_to(np.square(_polynomials(state, x, _less)[-1]), x.shape[-1])
            return np.array([squares.sum(), (_less(x, sum(state["centres"][:1])) * squares).sum()])

    def advanced(self, state: State | None, summary: Floats) -> State:
        if not np.isfinite(summary).all():
            raise InputError(f"{self.key} overflows float64. Change the column's units.")
        state, (norm, moment) = state or _UNLEARNED, summary.tolist()
        centres, norms = state["centres"], state["norms"]
        # What is left when the values run out is rounding, beside the last step or the centre.
        floor = norms[-1] * (4e-16 * centres[0]) ** 2 if norms else 0.0
        floor += 1e-24 * norms[-1] * norms[1] / norms[0] if len(norms) > 1 else 0.0
        if norm <= floor:
            raise InputError(
                f"{self.key} needs at least {len(norms) + 1} distinct values in its column. Lower "
                "the degree, or take the term out."
            )
        centre = sum(centres[:1]) + moment / norm
        return {"centres": (*centres, centre)[: self.degree], "norms": (*norms, norm)}

    def accepts(self, state: State) -> bool:
        centres, norms = state.get("centres", ()), state.get("norms", ())
        if (len(centres), len(norms)) != (self.degree, self._passes):
            return False
        return min(norms) > 0 and (self.function == "center" or norms[0] > 1)


def _less(x: Array, centre: float) -> Array:
    return add(x, np.array(centre), np.subtract)


def _polynomials(state: State, x: Any, less: Callable[[Any, float], Any]) -> list[Any]:
    """P₀ and onward, for arrays or for NumPy's polynomials, which have no type in common."""
    values, norms = [1.0], state["norms"]
    for k, centre in enumerate(state["centres"]):
        step = less(x, centre)
        values.append(step * values[k] - values[k - 1] * (norms[k] / norms[k - 1]) if k else step)
    return values


FUNCTIONS = dict.fromkeys(("center", "scale", "poly"), Orthogonal.of)
