"""A model as a Polars expression, with no Python in it."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence

import polars as pl
import polars.selectors as cs

from plumbfit.core.data.doubles import EXACT_INTEGERS
from plumbfit.export.expression import ModelWriter, Table
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.predicting.prediction import Scale, original_of, predicted_name
from plumbfit.sources.columns import periods
from plumbfit.sources.columns.cells import LONG_INTEGER
from plumbfit.sources.columns.instants import MICROSECONDS_A_DAY
from plumbfit.sources.columns.kinds import TIMES, Kind, Level

_OPERATORS: Mapping[str, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "**": operator.pow, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne, "and": operator.and_, "or": operator.or_,
}  # fmt: skip
_METHODS = {"ln": "log", "not": "not_"}
_ISO_FORMATS = [
    "%F",
    *(f"%F{gap}%T%.f{zone}" for gap in " T" for zone in ("", "%#z")),
    *(f"%F{gap}%R" for gap in " T"),
]


def to_polars(estimate: Estimate, scale: Scale) -> pl.Expr:
    writer = _PolarsWriter(estimate)
    score: pl.Expr = writer.prediction(scale)
    score = pl.repeat(score, pl.len()) if writer.zeros is None else score
    finite = score.replace([math.inf, -math.inf, math.nan], None)
    return finite.alias(predicted_name(estimate, original_of(estimate, scale)))


def _defined(values: pl.Expr) -> pl.Expr:
    """Polars would put NaN above every number, where null compares as unknown."""
    return values.replace(math.nan, None)


def _operand(value: pl.Expr | Level | None) -> pl.Expr:
    if isinstance(value, pl.Expr):
        return value
    return pl.lit(value, pl.Float64 if isinstance(value, float | None) else None)


def _positions(label: pl.Expr, levels: Sequence[Level]) -> pl.Expr:
    """Each label's place among the levels, or null."""
    text = label.cast(pl.String)
    by_text = _found(text, {str(level): k for k, level in enumerate(levels)})
    numbers = {
        float(v): k for k, v in enumerate(levels) if not isinstance(v, str) and float(v) == v
    }
    if not numbers:
        return by_text
    by_value = _found(label.cast(pl.Float64, strict=False), numbers)
    is_long = (isinstance(v, int) and abs(v) >= EXACT_INTEGERS for v in levels)
    if len(numbers) == len(levels) and not any(is_long):
        return by_value
    # Only its digits tell a long integer from its neighbours.
    return pl.coalesce(by_text, pl.when(~text.str.contains(LONG_INTEGER)).then(by_value))


def _found(label: pl.Expr, places: Mapping[str, int] | Mapping[float, int]) -> pl.Expr:
    old, new = pl.Series(list(places)), list(places.values())
    return label.replace_strict(old, new, default=None, return_dtype=pl.Int64)


class _PolarsWriter(ModelWriter):
    zeros: pl.Expr | None = None  # one a row, once any column has been asked for

    def constant(self, value: Level) -> pl.Expr:
        return _operand(value)

    def operator(self, symbol: str, left: pl.Expr | float, right: pl.Expr | float) -> pl.Expr:
        first, second = _operand(left), _operand(right)
        if symbol == "/" and self.zeros is not None:
            second += self.zeros  # by a constant, Polars multiplies by the rounded reciprocal
        result = _OPERATORS[symbol](first, second)
        return _defined(result) if symbol in ("/", "**") else result

    def function(self, name: str, argument: pl.Expr) -> pl.Expr:
        if name == "lower":
            return argument.str.to_lowercase()
        result: pl.Expr = getattr(argument, _METHODS.get(name, name))()
        return result if name in ("not", "abs", "floor") else _defined(result)

    def choice(
        self, cases: Sequence[tuple[pl.Expr, pl.Expr | float]], default: pl.Expr | float | None
    ) -> pl.Expr:
        result = pl.lit(None) if default is None else _operand(default)
        for test, value in reversed(cases):
            result = pl.when(test).then(_operand(value)).otherwise(result)
        return result

    def is_in(self, label: pl.Expr, levels: Sequence[Level]) -> pl.Expr:
        return _positions(label, list(dict.fromkeys(levels))).is_not_null()

    def lookup(self, labels: Sequence[pl.Expr], table: Table, default: float | None) -> pl.Expr:
        code, codes = pl.lit(0, pl.Int64), [0] * len(table)
        for label, column in zip(labels, zip(*table, strict=True), strict=True):
            places = {level: k for k, level in enumerate(dict.fromkeys(column))}
            code = code * len(places) + _positions(label, list(places))
            codes = [k * len(places) + places[v] for k, v in zip(codes, column, strict=True)]
        values = list(table.values())
        return code.replace_strict(codes, values, default=default, return_dtype=pl.Float64)

    def column(self, name: str) -> pl.Expr:
        is_pattern = name == "*" or name.startswith("^")
        cell = cs.by_name(name).as_expr() if is_pattern else pl.col(name)
        if self.zeros is None:
            self.zeros = cell.is_null().cast(pl.Float64) * 0.0
        return cell

    def as_text(self, cell: pl.Expr) -> pl.Expr:
        return cell.cast(pl.String)

    def as_float(self, cell: pl.Expr, is_flag: bool = False) -> pl.Expr:
        return cell.cast(pl.Float64, strict=False)

    def is_float32(self, name: str) -> pl.Expr:
        return pl.coalesce((cs.by_name(name) & cs.by_dtype(pl.Float32)).is_not_null(), False)

    def rounded_away(self, cell: pl.Expr) -> pl.Expr:
        value = self.as_float(cell)
        low = cell.cast(pl.Int128, strict=False) - value.cast(pl.Int128, strict=False)
        return pl.when(value.abs() >= EXACT_INTEGERS).then(low.cast(pl.Float64)).fill_null(0.0)

    def as_microseconds(self, name: str, kind: Kind) -> pl.Expr:
        """Each selector finds the column only if it has that type."""
        cell, named = self.column(name), cs.by_name(name)  # the first sets `zeros`
        if kind is Kind.PERIOD:
            return periods.start_of(self.as_text(cell)) * MICROSECONDS_A_DAY
        if kind is Kind.DURATION:
            spans = (named - cs.time()).as_expr().dt.total_microseconds()
            return pl.coalesce(spans, (named & cs.time()).as_expr().to_physical() // 1000) * 1.0
        textual = cs.string(include_categorical=True) | cs.enum()
        texts = (named & textual).as_expr().cast(pl.String).str
        parsed = (
            texts.to_datetime(form, time_unit="us", time_zone="UTC", strict=False)
            for form in _ISO_FORMATS
        )
        times = (named - textual).as_expr(), *parsed
        return pl.coalesce(time.dt.epoch("us") for time in times).cast(pl.Float64)

    def without(self, cell: pl.Expr, text: str) -> pl.Expr:
        return self.as_text(cell).str.replace_all(text, "", literal=True).str.strip_chars()

    def followed_by(self, text: pl.Expr, suffix: str) -> pl.Expr:
        return text + suffix

    def holds(self, cell: pl.Expr, kind: Kind) -> pl.Expr:
        if kind is Kind.PERIOD:
            return self.as_text(cell).str.contains(rf"{periods.ANY_PERIOD}|^\d+-\d+-\d+$")
        is_number = kind not in (*TIMES, Kind.TEXT)
        return self.as_float(cell).is_not_nan() if is_number else cell.is_not_null()
