"""Comparisons, `in`, and `&`, `|` and `!`. As in R, the answer on a missing cell may be unknown."""

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np
import polars as pl

from plumbfit.arrays import Array
from plumbfit.errors import InputError
from plumbfit.formula.transform import Binary, Expr, ExprWriter, Scope, Transform, Unary
from plumbfit.formula.transforms.arithmetic import Constant, Operation, Variable, add
from plumbfit.sources.columns import dates, periods
from plumbfit.sources.columns.conversion import high_part, level_for
from plumbfit.sources.columns.kinds import Kind, Level, Reading, Use
from plumbfit.sources.options import option_hint

DATED = (Kind.DATE, Kind.PERIOD)

_ISO_DATE, _SLASHED_DATE = re.compile(r"\d{4}-\d\d-\d\d.*"), re.compile(r"\d\d?[-/]\d\d?[-/]\d")
_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


class Test(Transform):
    is_test = True

    @abstractmethod
    def write_test(self, writer: ExprWriter) -> Expr: ...

    def write(self, writer: ExprWriter) -> Expr:
        test = self.write_test(writer)
        return writer.choice([(test, 1.0), (writer.function("not", test), 0.0)], None)


@dataclass(frozen=True)
class Date(Constant):
    """A date or the start of a period, written like '2024-12-31' or '2024-Q4', as days."""

    text: str = ""

    @classmethod
    def of_text(cls, text: str) -> "Date | None":
        value, *low = _days_of([text]).ravel().tolist()
        return None if math.isnan(value) else cls(value, sum(low), text)

    def is_time(self, reading: Callable[[Use], Reading]) -> bool:
        return True

    def write_low(self, writer: ExprWriter) -> None:
        """The times that it is compared with are written without theirs."""

    @property
    def is_period(self) -> bool:
        return bool(periods.looks_like_period(pl.Series([self.text]))[0])

    @property
    def has_zone(self) -> bool:
        return dates.zones(pl.Series([self.text]))[0] is not None


def day_of(text: str) -> float:
    """Since 1970; NaN if it is no date."""
    return float(_days_of([text]).item(0))


def _days_of(texts: list[str]) -> Array:
    """Of dates whose order of day and month is plain, and of the starts of periods."""
    cells = pl.Series(texts, dtype=pl.String)
    plain = cells.set(dates.leading_pairs(cells)[0].is_not_null(), None)
    days, starts = dates.parse_dates(plain, False).in_days(), periods.parse_periods(cells).starts
    return np.where(np.isnan(starts), days, starts if days.ndim == 1 else [starts, 0 * starts])


class Comparison(Binary, Test):
    @property
    def sides(self) -> list[tuple[Transform, Transform]]:
        """Each side, with the other."""
        return [(self.left, self.right), (self.right, self.left)]

    @property
    def _is_equality(self) -> bool:
        return self.symbol in ("==", "!=")

    def require_fitting(self, readings: Mapping[Use, Reading]) -> None:
        for side, date in self.sides:
            if not (isinstance(date, Date) and (uses := side.uses())):
                continue
            use = next((use for use in uses if readings[use].kind in DATED), uses[0])
            _require_dates(use.column, readings[use], date)
            from_start = self.symbol in (("<", ">=") if side is self.left else (">", "<="))
            if date.is_period and readings[use].kind is Kind.DATE and not from_start:
                raise InputError(
                    f"{use.column} holds dates, and {date.text!r} spans many. Compare "
                    "with a date, or by < or >=, which mean its start."
                )

    def evaluate(self, scope: Scope) -> Array:
        left, right = (self._value(side, other, scope) for side, other in self.sides)
        if left.ndim == 2 or right.ndim == 2:
            left, right = add(left, right, np.subtract), np.array(0.0)
        unknown = np.isnan(left) | np.isnan(right)
        return np.where(unknown, np.nan, _COMPARISONS[self.symbol](left, right))

    def _value(self, side: Transform, other: Transform, scope: Scope) -> Array:
        if self._is_equality and isinstance(side, Constant) and _is_float32(other, scope):
            return np.array(side.value, np.float32)
        value = side.evaluate(scope)
        return high_part(value) if _is_time_beside_number(side, other, scope) else value

    def write_test(self, writer: ExprWriter) -> Expr:
        left, right = self.left.write(writer), self.right.write(writer)
        if (low := Operation("-", self.left, self.right).write_lows(writer)) is not None:
            # Low parts only break a tie. Equal infinities tie too, and have no difference.
            tie, gap = (writer.operator(symbol, left, right) for symbol in ("==", "-"))
            left, right = writer.choice([(tie, low)], gap), 0.0
        test = writer.operator(self.symbol, left, right)
        for side, other in self.sides if self._is_equality else ():
            if isinstance(side, Constant) and isinstance(other, Variable):
                for twin in writer.holds_as_float32(other.use, [side.value]):
                    if self.symbol == "==":
                        test = writer.operator("or", test, twin)
                    else:
                        test = writer.operator("and", test, writer.function("not", twin))
        return test


def _is_time_beside_number(side: Transform, other: Transform, scope: Scope) -> bool:
    """It is then compared as the nearest float, since the number was rounded too."""
    return side.is_time(scope.reading) and not other.is_time(scope.reading)


def _is_float32(side: Transform, scope: Scope) -> bool:
    """Such a column equals 0.1 where it holds its own nearest value."""
    return isinstance(side, Variable) and scope.batch.numbers(side.use).dtype == np.float32


def _require_dates(column: str, reading: Reading, date: Date) -> None:
    if reading.kind not in DATED:
        raise InputError(
            f"{column} is compared with the date {date.text!r}, but it holds {reading.kind} "
            "values. Compare it with a number, or convert it to dates."
        )
    if reading.zoned and not date.has_zone:
        raise InputError(
            f"{column} has a time zone, but {date.text!r}, which it is compared with, has none. "
            "Write a time and its zone, as in '2024-06-01 00:00+09:00'."
        )


@dataclass(frozen=True)
class Membership(Test):
    """Whether a column's level is one of these."""

    use: Use
    levels: tuple[Level, ...]
    missing_is_unknown: bool  # as for ==; for `in`, a missing cell is not among them

    def own_uses(self) -> list[Use]:
        return [self.use]

    def require_fitting(self, readings: Mapping[Use, Reading]) -> None:
        reading = readings[self.use]
        for level in self.levels if reading.kind is Kind.DATE else ():
            if not (date := Date.of_text(str(level))) or date.is_period:
                raise InputError(
                    f"{self.use.column} holds dates, so compare it with one like '2024-12-31', "
                    f"not with {level!r}."
                )
            _require_dates(self.use.column, reading, date)

    def _meant(self, reading: Reading) -> list[Level]:
        return [level_for(str(level), reading) for level in self.levels]

    def evaluate(self, scope: Scope) -> Array:
        labels, reading = scope.batch.labels(self.use), scope.batch.readings[self.use]
        levels, meant = labels.levels.tolist(), self._meant(reading)
        if reading.kind is Kind.PERIOD:  # which has many spellings
            days, wanted = (high_part(_days_of(list(map(str, v)))) for v in (levels, meant))
            found = np.isin(days, wanted).tolist()
        else:
            self._refuse_other_spelling(levels, meant)
            found = list(map(set(meant).__contains__, levels))
        return np.array([*found, np.nan if self.missing_is_unknown else 0.0])[labels.codes]

    def _refuse_other_spelling(self, levels: list[Level], meant: list[Level]) -> None:
        """Dates stay text when nothing shows whether the day or the month comes first."""
        if any(_ISO_DATE.fullmatch(str(level)) for level in meant) and (
            slashed := next(filter(_SLASHED_DATE.match, map(str, levels)), None)
        ):
            hint = option_hint("day_first", "True", "--day-first")
            raise InputError(
                f"{self.use.column} has {slashed!r}, which may be day first or month first. Say "
                f"which: {hint} (or False, --month-first)."
            )

    def write_test(self, writer: ExprWriter) -> Expr:
        return writer.has_level(self.use, self._meant(writer.reading(self.use)))


@dataclass(frozen=True)
class Among(Test, Unary):
    """Whether a number is one of these. A missing one is not."""

    argument: Transform
    values: tuple[Constant, ...]

    @cached_property
    def _pairs(self) -> Array:
        """Each with its low part, as the imaginary one."""
        return np.array([complex(constant.value, constant.low) for constant in self.values])

    def evaluate(self, scope: Scope) -> Array:
        x, pairs = self.argument.column(scope), self._pairs
        if all(_is_time_beside_number(self.argument, value, scope) for value in self.values):
            x = high_part(x)
        if x.ndim == 2:
            return np.isin(x[0] + 1j * x[1], pairs).astype(float)
        dtype = np.float32 if _is_float32(self.argument, scope) else float
        return np.isin(x, pairs.real[pairs.imag == 0].astype(dtype)).astype(float)

    def require_fitting(self, readings: Mapping[Use, Reading]) -> None:
        for value in self.values:
            Comparison("==", self.argument, value).require_fitting(readings)

    def write_test(self, writer: ExprWriter) -> Expr:
        long = (Comparison("==", self.argument, c) for c in self.values if not c.is_short)
        tests = [comparison.write_test(writer) for comparison in long]
        if short := [constant.value for constant in self.values if constant.is_short]:
            tests.append(writer.is_in(self.argument.write(writer), short))
        if isinstance(self.argument, Variable):
            tests += writer.holds_as_float32(self.argument.use, short)
        return writer.joined("or", tests)


@dataclass(frozen=True)
class Connective(Test):
    word: str  # "and", "or" or "not"
    operands: tuple[Transform, ...]

    @property
    def arguments(self) -> tuple[Transform, ...]:
        return self.operands

    def evaluate(self, scope: Scope) -> Array:
        truths = [np.abs(np.sign(high_part(operand.evaluate(scope)))) for operand in self.operands]
        if self.word == "not":
            return np.asarray(1 - truths[0])
        # One false operand settles "and", and one true one "or", whatever the unknown ones are.
        settling = float(self.word == "or")
        settled = reduce(np.logical_or, (truth == settling for truth in truths))
        return np.where(settled, settling, reduce(np.minimum, truths))

    def write_test(self, writer: ExprWriter) -> Expr:
        tests = [_holds(operand, writer) for operand in self.operands]
        if self.word == "not":
            return writer.function("not", tests[0])
        return reduce(partial(writer.operator, self.word), tests)


def _holds(operand: Transform, writer: ExprWriter) -> Expr:
    if isinstance(operand, Test):
        return operand.write_test(writer)
    return writer.operator("!=", operand.write(writer), 0.0)
