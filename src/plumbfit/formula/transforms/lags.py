"""lag, lead and diff.

The lag of an expression is that expression on the lags of its columns. A reader adds those to each
batch, so from then on they are cells of the row like any other.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

from plumbfit.arrays import Array, Flags
from plumbfit.core.data.labels import Labels
from plumbfit.errors import InputError
from plumbfit.formula.syntax import Call
from plumbfit.formula.transform import ExprWriter, Reach, Scope, Transform, Unary
from plumbfit.formula.transforms.arithmetic import Operation, Variable
from plumbfit.formula.transforms.categories import Category, SumCoded
from plumbfit.sources.columns.kinds import Need, Reading, Use

MOST_STEPS = 10**15


@dataclass(frozen=True)
class Lag(Unary):
    argument: Transform
    back: int  # steps of time; negative for a lead

    @classmethod
    def of(cls, call: Call) -> Transform:
        call.expect("x", "k")
        if call.function == "diff":
            steps, x = call.whole_number("k", 1, MOST_STEPS), call.transform("x")
            return Operation("-", x, cls(x, steps))
        steps, x = call.whole_number("k", 0, MOST_STEPS), call.transform("x", call.is_whole)
        back = steps if call.function == "lag" else -steps
        if isinstance(x, SumCoded):
            return SumCoded(cls(x.argument, back), key=call.text)
        if isinstance(x, Category):
            return replace(x, argument=cls(x.argument, back))
        if call.is_whole and isinstance(x, Variable):  # so that text is a category
            x = Variable(Use(x.use.column, Need.TERM))
        return cls(x, back)

    def __post_init__(self) -> None:
        for trait in ("is_test", "stands_alone", "knows_range"):
            object.__setattr__(self, trait, getattr(self.argument, trait))

    @property
    def suffixes(self) -> list[str]:
        return list(self.argument.suffixes)

    def reaches(self) -> list[Reach]:
        return [Reach(use, back + self.back) for use, back in self.argument.reaches()]

    def is_time(self, reading: Callable[[Use], Reading]) -> bool:
        return self.argument.is_time(reading)

    def as_labels(self) -> Transform:
        return Lag(self.argument.as_labels(), self.back)

    def then(self, scope: Scope) -> Scope:
        """The rows as its argument sees them."""
        pairs = zip(self.argument.reaches(), self.reaches(), strict=True)
        columns = {seen.key: scope.batch.columns[held.key] for seen, held in pairs}
        return replace(scope, batch=replace(scope.batch, columns=columns))

    def evaluate(self, scope: Scope) -> Array:
        return self.argument.evaluate(self.then(scope))

    def columns(self, scope: Scope) -> list[Array]:
        for use in self.uses():
            if use.need is Need.TERM and scope.batch.readings[use].category:
                raise InputError(f"The target must be numbers, but {use.column} is a category.")
        return self.argument.columns(self.then(scope))

    def labels(self, scope: Scope) -> Labels:
        return self.argument.labels(self.then(scope))

    def undefined(self, scope: Scope) -> Flags | None:
        return self.argument.undefined(self.then(scope))

    def beyond(self, scope: Scope) -> Flags | None:
        return self.argument.beyond(self.then(scope))

    def write(self, writer: ExprWriter) -> NoReturn:
        raise InputError(
            "lag, lead and diff read other rows, which an expression on one row cannot. Use "
            "predict, or make them columns first and fit on those."
        )


FUNCTIONS = dict.fromkeys(("lag", "lead", "diff"), Lag.of)
