"""R's cut: a number as the category of the interval that holds it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.data.labels import Labels, objects
from plumbfit.formula.symbolic import Symbolic
from plumbfit.formula.syntax import Call
from plumbfit.formula.transform import Expr, ExprWriter, Scope, States, Transform, Unary
from plumbfit.formula.transforms.categories import Category
from plumbfit.formula.transforms.knots import MOST_KNOTS, GivenKnots, LearnedKnots, points_of
from plumbfit.sources.columns.conversion import high_part


@dataclass(frozen=True)
class Cut(Unary):
    argument: GivenKnots | LearnedKnots
    count: int  # of bins
    given_names: tuple[str, ...]
    include_lowest: bool  # whether the outermost open end is closed
    right: bool  # whether each bin holds its right end, rather than its left

    @classmethod
    def of(cls, call: Call) -> Transform:
        call.expect("x", "breaks", "labels", "include.lowest", "right", required=2)
        x, breaks = call.transform("x"), points_of(call, "breaks") or ()
        knots: GivenKnots | LearnedKnots = GivenKnots(x, breaks)
        if (count := len(breaks) - 1) < 1:
            knots, count = LearnedKnots(x, call.text, 0), call.whole_number("breaks", 2, MOST_KNOTS)
        if len(set(breaks)) < len(breaks):
            raise call.error("the breaks must all be different")
        names = tuple(map(str, call.literals("labels") or ()))
        if call.has("labels") and not len(names) == len(set(names)) == count:
            raise call.error(f"labels must list {count} names, one for each bin")
        ends = call.flag("include.lowest"), call.flag("right", True)
        return Category(cls(knots, count, names, *ends))

    def _breaks(self, states: States) -> Floats:
        knots = self.argument.knots_in(states)
        if isinstance(self.argument, GivenKnots):
            return np.array(knots)
        breaks = np.linspace(knots[0], knots[1], self.count + 1)
        breaks[[0, -1]] += np.array([-1, 1]) * (knots[1] - knots[0]) / 1000
        return breaks

    def _tests(self) -> list[tuple[str, str]]:
        """How each bin's values compare with its left end, and with its right."""
        tests = [(">", "<=") if self.right else (">=", "<")] * self.count
        if self.include_lowest:
            tests[0 if self.right else -1] = ">=", "<="
        return tests

    def names(self, states: States) -> list[str]:
        """Such as (17,30]. As in R, with three digits, or enough to tell the breaks apart."""
        breaks = (self._breaks(states) + 0.0).tolist()
        digits = next(
            (d for d in range(3, 17) if len({f"{v:.{d}g}" for v in breaks}) > self.count), 17
        )
        ends = pairwise(f"{value:.{digits}g}".replace("inf", "Inf") for value in breaks)
        return list(self.given_names) or [
            f"{'(' if above == '>' else '['}{low},{high}{')' if below == '<' else ']'}"
            for (low, high), (above, below) in zip(ends, self._tests(), strict=True)
        ]

    def labels(self, scope: Scope) -> Labels:
        x, breaks = high_part(self.column(scope)), self._breaks(scope.states)
        codes = np.searchsorted(breaks, x, side="left" if self.right else "right") - 1
        if self.include_lowest:
            codes[x == breaks[0 if self.right else -1]] = 0 if self.right else self.count - 1
        codes[codes == self.count] = -1
        return Labels(codes, objects(self.names(scope.states)), ordered=True)

    def undefined(self, scope: Scope) -> Flags:
        return (self.labels(scope).codes < 0) & ~np.isnan(high_part(self.column(scope)))

    def write_label(self, writer: ExprWriter) -> Expr:
        x, cases = Symbolic(writer, self.write(writer)), []
        most = np.finfo(float).max  # SQL has no infinity
        bins = pairwise(np.clip(self._breaks(writer.states), -most, most))
        for name, ends, symbols in zip(self.names(writer.states), bins, self._tests(), strict=True):
            test = writer.operator("and", *map(x.compared, symbols, ends))
            cases.append((test, writer.constant(name)))
        return writer.choice(cases, None)


FUNCTIONS = {"cut": Cut.of}
