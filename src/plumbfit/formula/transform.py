"""What every part of a factor can do. A new kind of transform is one class, in one file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from plumbfit.arrays import Array, Flags, Integers
from plumbfit.core.data.labels import Labels
from plumbfit.errors import InputError
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import high_part
from plumbfit.sources.columns.kinds import Level, Reading, Use

State: TypeAlias = Mapping[str, tuple[float, ...]]
"""What a transform has learned, as a model's file holds it."""

States: TypeAlias = Mapping[str, State]
Expr: TypeAlias = Any
"""An expression of SQLGlot's or of Polars', which only its writer looks inside."""

Summary = TypeVar("Summary")


@dataclass(frozen=True)
class Scope:
    """What transforms are evaluated on."""

    batch: Batch
    states: States

    def reading(self, use: Use) -> Reading:
        return self.batch.readings[use]


class UnseenLevelError(InputError):
    rows: Integers  # all the batch's rows that have such a level, as `input_rows` numbers them

    @classmethod
    def at(cls, batch: Batch, rows: Integers, name: str, level: object, advice: str) -> Self:
        """`level` is that of the first of these rows."""
        error = cls(
            f"{name} has the level {level!r} at {batch.place(rows[0])}, which the model has not "
            f'seen.{advice} predict gives such rows NaN if you pass unseen="nan" (--unseen nan).'
        )
        error.rows = batch.input_rows()[rows]
        return error


class Reach(NamedTuple):
    """A column, some steps of time before the row."""

    use: Use
    back: int = 0

    @property
    def key(self) -> Use:
        """Under which a batch holds it."""
        if not self.back:
            return self.use
        steps = f", {abs(self.back)}" if abs(self.back) > 1 else ""
        name = f"{'lag' if self.back > 0 else 'lead'}({self.use.column}{steps})"
        return Use(name, self.use.need)


class ExprWriter(Protocol):
    """Builds expressions, so that transforms need not know the dialect, or if it is Polars.

    Rows with a missing cell are seen to elsewhere.
    """

    @property
    def states(self) -> States: ...

    def reading(self, use: Use) -> Reading: ...

    def number(self, use: Use) -> Expr:
        """A column as a float."""

    def microseconds(self, use: Use) -> Expr:
        """A column of dates or durations, as whole numbers."""

    def low_part(self, use: Use) -> Expr | None:
        """What `number` rounds away from a long integer. None if it never does."""

    def holds_as_float32(self, use: Use, values: Sequence[float]) -> list[Expr]:
        """Tests, any of which shows that a column holds one of these as float32 would round it."""

    def label(self, use: Use) -> Expr:
        """A column as a category."""

    def has_level(self, use: Use, levels: Sequence[Level]) -> Expr:
        """Whether a column's level is one of these."""

    def is_in(self, label: Expr, levels: Sequence[Level]) -> Expr: ...

    def constant(self, value: Level) -> Expr: ...

    def operator(self, symbol: str, left: Expr | float, right: Expr | float) -> Expr:
        """One of + - * / **, a comparison, "and" or "or"."""

    def joined(self, symbol: Literal["+", "*", "and", "or"], parts: Sequence[Expr]) -> Expr:
        """Any number of parts."""

    def function(self, name: str, argument: Expr) -> Expr:
        """ln, exp, sqrt, abs, sin, cos, floor or not."""

    def choice(
        self, cases: Sequence[tuple[Expr, Expr | float]], default: Expr | float | None
    ) -> Expr:
        """The value of the first case whose test holds."""


class Transform(ABC):
    """A frozen dataclass. Numbers are float64, or 2 × n where their low parts matter."""

    is_test = False  # whether it is one or zero, for true or false
    stands_alone = False  # whether it must be a whole factor, and not inside arithmetic
    knows_range = False  # whether `beyond` knows the fitted range of its argument

    @property
    def arguments(self) -> tuple["Transform", ...]:
        return ()

    @property
    def suffixes(self) -> Sequence[str]:
        """Of its columns' names."""
        return ("",)

    def own_uses(self) -> Sequence[Use]:
        """The columns that it reads itself."""
        return ()

    def require_fitting(self, readings: Mapping[Use, Reading]) -> None:
        """Raise if it makes no sense on columns of these kinds."""
        return

    def is_time(self, reading: Callable[[Use], Reading]) -> bool:
        """Whether it is a date or a duration. Those add and compare exactly, unlike their days."""
        return False

    def undefined(self, scope: Scope) -> Flags | None:
        """The rows to which it gives no value, and which count as missing."""
        return None

    def beyond(self, scope: Scope) -> Flags | None:
        """The rows on which it extrapolates, if it can tell."""
        return None

    @abstractmethod
    def evaluate(self, scope: Scope) -> Array:
        """Its only column, or one value for all the rows."""

    @abstractmethod
    def write(self, writer: ExprWriter) -> Expr: ...

    def write_low(self, writer: ExprWriter) -> Expr | None:
        """What `write` rounds away, if that can be known."""
        return None

    def columns(self, scope: Scope) -> list[Array]:
        """One for each suffix."""
        return [self.column(scope)]

    def write_columns(self, writer: ExprWriter) -> list[Expr]:
        return [self.write(writer)]

    def labels(self, scope: Scope) -> Labels:
        """Its values as a category."""
        labels = Labels.of(high_part(self.column(scope)))
        return Labels(labels.codes, labels.levels != 0) if self.is_test else labels

    def write_label(self, writer: ExprWriter) -> Expr:
        return self.write(writer)

    def as_labels(self) -> "Transform":
        """Itself inside C(), where a column need not hold numbers."""
        return self

    def column(self, scope: Scope) -> Array:
        with np.errstate(all="ignore"):
            value = self.evaluate(scope)
        return np.broadcast_to(value, scope.batch.rows) if value.ndim == 0 else value

    def walk(self) -> Iterator["Transform"]:
        """Its descendants, then itself."""
        for argument in self.arguments:
            yield from argument.walk()
        yield self

    def uses(self) -> list[Use]:
        return list(dict.fromkeys(use for part in self.walk() for use in part.own_uses()))

    def reaches(self) -> list[Reach]:
        inner = (reach for argument in self.arguments for reach in argument.reaches())
        return list(dict.fromkeys([*inner, *map(Reach, self.own_uses())]))

    def row_uses(self) -> list[Use]:
        """The cells that a row needs. Of a column that it only lags, that is not the row's own."""
        return [reach.key for reach in self.reaches()]


class Unary(Transform):
    """A transform of one argument. Unless it says otherwise, its value is the argument's."""

    argument: Transform

    @property
    def arguments(self) -> tuple[Transform, ...]:
        return (self.argument,)

    def evaluate(self, scope: Scope) -> Array:
        return self.argument.evaluate(scope)

    def write(self, writer: ExprWriter) -> Expr:
        return self.argument.write(writer)


@dataclass(frozen=True)
class Binary(Transform):
    symbol: str
    left: Transform
    right: Transform

    @property
    def arguments(self) -> tuple[Transform, ...]:
        return self.left, self.right


class Learner(Unary, Generic[Summary]):
    """A transform with a state, which it learns from all the rows in one pass or more."""

    key: str  # the call as written, which names its state
    learns_from_complete_rows = False  # rather than from all on which its argument is known

    @abstractmethod
    def is_learned(self, state: State | None) -> bool: ...

    @abstractmethod
    def summarise(self, scope: Scope, state: State | None) -> Summary:
        """What the next pass needs of some rows. Summaries add."""

    @abstractmethod
    def advanced(self, state: State | None, summary: Summary) -> State: ...

    @abstractmethod
    def accepts(self, state: State) -> bool:
        """Whether a state that was read from a file is one that it could have learned."""

    def finite_argument(self, scope: Scope) -> Array:
        x = self.argument.column(scope)
        if not (finite := np.isfinite(high_part(x))).all():
            place = scope.batch.place(finite.argmin())
            raise InputError(f"The argument of {self.key} is not finite at {place}.")
        return x
