"""R's bs and ns. Each column is held as one polynomial for each piece, for arrays and for SQL."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Array, Flags, Floats
from plumbfit.formula.symbolic import Symbolic
from plumbfit.formula.syntax import Call
from plumbfit.formula.transform import Expr, ExprWriter, Scope, States, Transform, Unary
from plumbfit.formula.transforms.knots import (
    MOST_KNOTS,
    GivenKnots,
    LearnedKnots,
    in_order,
    points_of,
)
from plumbfit.kernels.packing import uniform
from plumbfit.kernels.piecewise import evaluate_pieces
from plumbfit.sources.columns.conversion import high_part

MOST_DEGREE = 7


class _Pieces(NamedTuple):
    """The first piece lies below the first knot, and each other starts at a knot."""

    knots: Floats  # distinct
    unit: float  # of distance: a power of two, near their span
    coef: Floats  # pieces × columns × powers of the distance from the piece's knot


@dataclass(frozen=True)
class Spline(Unary):
    argument: GivenKnots | LearnedKnots
    width: int
    degree: int
    natural: bool
    intercept: bool

    stands_alone = True

    @classmethod
    def of(cls, call: Call) -> Transform:
        natural = call.function == "ns"
        own = () if natural else ("degree",)
        call.expect("x", "df", "knots", *own, "intercept", "Boundary.knots")
        degree, intercept = call.whole_number("degree", 1, MOST_DEGREE, 3), call.flag("intercept")
        least = (1 if natural else degree) + intercept  # columns, with no inner knot
        inner, ends = (points_of(call, name, dates=True) for name in ("knots", "Boundary.knots"))
        width = least + len(inner or ())
        df = call.whole_number("df", least, least + MOST_KNOTS, width)
        if inner is not None and df != width:
            raise call.error(f"these knots give {width} columns. Leave out df")
        if ends is not None and len(ends) != 2:
            raise call.error("Boundary.knots must be a low and a high value")
        x, inner = call.transform("x"), inner or ()
        knots: GivenKnots | LearnedKnots = LearnedKnots(x, call.text, inner or df - least, ends)
        if ends and df == width:
            knots = GivenKnots(x, in_order(call.text, (ends[0], *inner, ends[1])))
        return cls(knots, df, degree, natural, intercept)

    @property
    def suffixes(self) -> list[str]:
        return [f"[{k + 1}]" for k in range(self.width)]

    @property
    def knows_range(self) -> bool:  # type: ignore[override]
        return isinstance(self.argument, LearnedKnots) and not self.argument.ends

    def beyond(self, scope: Scope) -> Flags:
        x, knots = high_part(self.column(scope)), self.argument.knots_in(scope.states)
        return (x < knots[0]) | (x > knots[-1])

    def pieces(self, states: States) -> _Pieces:
        return _basis(self.argument.knots_in(states), self.degree, self.natural, self.intercept)

    def columns(self, scope: Scope) -> list[Array]:
        x = uniform(high_part(self.column(scope)), np.float64)
        evaluate_pieces(x, *self.pieces(scope.states), out := np.empty((self.width, len(x))))
        return list(out)

    def write_columns(self, writer: ExprWriter) -> list[Expr]:
        knots, unit, coef = self.pieces(writer.states)
        x, columns = Symbolic(writer, self.write(writer)), []
        tests = [*(x.compared("<", knot) for knot in knots), x.compared(">=", knots[-1])]
        steps = [(x - knot) / unit for knot in (knots[0], *knots)]
        for column in coef.swapaxes(0, 1):
            # A run of pieces that are zero needs only its last test for an upper end.
            needed = np.append(column[:-2].any(axis=1) | column[1:-1].any(axis=1), [True, True])
            cases = [(tests[p], _horner(column[p], steps[p])) for p in np.flatnonzero(needed)]
            columns.append(writer.choice(cases, None))
        return columns


def _horner(coef: Floats, u: Symbolic) -> Expr | float:
    *lower, top = np.trim_zeros(coef, "b").tolist() or [0.0]
    value = top
    for term in reversed(lower):
        value = u * value + term if term else u * value
    return value.expr if lower else value


@lru_cache(32)
def _basis(knots: tuple[float, ...], degree: int, natural: bool, intercept: bool) -> _Pieces:
    distinct, unit = np.unique(knots), math.ldexp(0.5, math.frexp(knots[-1] - knots[0])[1])
    padded = np.pad(knots, degree, mode="edge")
    # Beyond a boundary the nearest piece goes on, but is expanded about that boundary.
    origins, starts = np.append(distinct[0], distinct), np.pad(distinct[:-1], 1, mode="edge")
    spans = np.searchsorted(padded, starts, side="right") - 1
    coef = _b_splines(padded, origins, spans, unit, degree)[:, int(not intercept) :]
    if natural:
        # R's choice among the bases whose second derivatives are zero at both ends.
        free = np.linalg.qr(coef[[0, -1], :, 2].T + 0.0, mode="complete").Q[:, 2:]
        coef = np.einsum("pjk,jc->pck", coef, free)
        coef[[0, -1], :, 2:] = 0.0
    return _Pieces(distinct, unit, np.ascontiguousarray(coef))


def _b_splines(knots: Floats, origins: Floats, spans: Array, unit: float, degree: int) -> Floats:
    """The recurrence of Cox and de Boor, on the coefficients of each piece's polynomials."""
    coef = np.zeros((len(origins), len(knots) - 1, degree + 1))
    coef[np.arange(len(origins)), spans, 0] = 1.0
    past = ((origins[:, None] - knots) / unit)[..., None]
    for order in range(1, degree + 1):
        widths = ((knots[order:] - knots[:-order]) / unit)[:, None]
        shares = np.divide(coef, widths, out=np.zeros_like(coef), where=widths > 0)
        rising, falling = shares[:, :-1], shares[:, 1:]
        coef = past[:, : -order - 1] * rising - past[:, order + 1 :] * falling
        coef[..., 1:] += (rising - falling)[..., :-1]
    return coef


FUNCTIONS = dict.fromkeys(("bs", "ns"), Spline.of)
