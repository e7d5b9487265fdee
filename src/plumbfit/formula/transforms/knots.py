"""Where a spline's pieces or a cut's bins meet: as written, or at R's quantiles of all the rows."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.ranks import Histogram, within
from plumbfit.core.disclosure.exposure import FEW
from plumbfit.errors import InputError
from plumbfit.formula.syntax import Call
from plumbfit.formula.transform import Learner, Scope, State, States, Transform, Unary
from plumbfit.formula.transforms.logic import day_of
from plumbfit.sources.columns.conversion import high_part

MOST_KNOTS = 500


@dataclass(frozen=True)
class GivenKnots(Unary):
    argument: Transform
    knots: tuple[float, ...]

    def knots_in(self, states: States) -> tuple[float, ...]:
        return self.knots


@dataclass(frozen=True)
class LearnedKnots(Learner[Histogram]):
    """Its state is the `knots`, ends included; until then, the ranges left to search.

    It also has `rare` if one of the ends is the value of only one or two rows.
    """

    argument: Transform
    key: str
    inner: tuple[float, ...] | int  # as written, or how many quantiles to take
    ends: tuple[float, ...] | None = None  # None: the lowest and the highest value

    def knots_in(self, states: States) -> tuple[float, ...]:
        return states[self.key]["knots"]

    def is_learned(self, state: State | None) -> bool:
        return "knots" in (state or {})

    def summarise(self, scope: Scope, state: State | None) -> Histogram:
        x = high_part(self.finite_argument(scope))
        if state:
            x = within(x, np.array(state["lows"]), np.array(state["highs"]))
        return Histogram.of(x[(x >= self.ends[0]) & (x <= self.ends[1])] if self.ends else x)

    def advanced(self, state: State | None, summary: Histogram) -> State:
        if not len(summary):
            where = " between its Boundary.knots" if self.ends else ""
            raise InputError(f"{self.key} has no rows{where} to learn from.")
        rows = int(state["rows"][0]) if state else len(summary)
        count = self.inner if isinstance(self.inner, int) else 0
        below, past = np.divmod(np.arange(count + 2) * (rows - 1), count + 1)
        thirds = np.clip([FEW, rows - 1 - FEW], 0, rows - 1)  # the third row from each end
        ranks, which = np.unique([*thirds, *below, *(below + (past > 0))], return_inverse=True)
        lows, highs, ranks = summary.around(np.array(state["ranks"], int) if state else ranks)
        if (lows < highs).any():
            return {"rows": (rows,), "lows": (*lows,), "highs": (*highs,), "ranks": (*ranks,)}
        lower, upper = lows[which[2:]].reshape(2, -1)
        learned = {"knots": self._knots(lower + past / (count + 1) * (upper - lower))}
        is_rare = not self.ends and (lows[which[:2]] != lower[[0, -1]]).any()
        return learned | {"rare": (1.0,)} if is_rare else learned

    def _knots(self, quantiles: Floats) -> tuple[float, ...]:
        low, high = self.ends or quantiles[[0, -1]].tolist()
        inner = quantiles[1:-1]
        if low == high or (inner.size and (inner[-1] == low or inner[0] == high)):
            raise InputError(
                f"{self.key} has too few distinct values to place its knots, as most rows have "
                "the same one. Give them yourself, or take the term out."
            )
        # As in R, a quantile on a boundary moves an eighth of the way to the next.
        inner[inner == low] += (inner.min(where=inner > low, initial=high) - low) / 8
        inner[inner == high] -= (high - inner.max(where=inner < high, initial=low)) / 8
        given = inner.tolist() if isinstance(self.inner, int) else self.inner
        return in_order(self.key, (low, *given, high))

    def accepts(self, state: State) -> bool:
        knots = state.get("knots", ())
        count = self.inner if isinstance(self.inner, int) else len(self.inner)
        return len(knots) == count + 2 and _are_in_order(knots)


def _are_in_order(knots: tuple[float, ...]) -> bool:
    inside = knots[0] < knots[1] and knots[-2] < knots[-1]
    return inside and all(a <= b for a, b in pairwise(knots)) and knots[-1] - knots[0] < math.inf


def in_order(term: str, knots: tuple[float, ...]) -> tuple[float, ...]:
    if not _are_in_order(knots):
        raise InputError(
            f"In {term}, the knots must be finite, and lie strictly between the boundaries, "
            f"{knots[0]:.15g} and {knots[-1]:.15g}."
        )
    return knots


def points_of(call: Call, parameter: str, dates: bool = False) -> tuple[float, ...] | None:
    """A list of numbers, sorted; None if it is not given."""
    if (values := call.literals(parameter)) is None:
        return None
    points = [_point(value, dates) for value in values]
    if len(points) > MOST_KNOTS or any(map(math.isnan, points)):
        kinds = "numbers or dates" if dates else "numbers"
        raise call.error(f"{parameter} must list {kinds}, {MOST_KNOTS} at most")
    return tuple(sorted(points))


def _point(value: str | float, dates: bool) -> float:
    if isinstance(value, str):
        return day_of(value) if dates else math.nan
    return float(value) if isinstance(value, float) or abs(value) < 1e308 else math.nan
