"""A model as a SQL expression. SQLGlot writes each dialect, and quotes names and levels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sqlglot import Dialect, ErrorLevel, exp
from sqlglot.errors import SqlglotError

from plumbfit.arrays import Floats
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.inputs import Inputs
from plumbfit.errors import InputError
from plumbfit.formula.coding import Key, Numbers
from plumbfit.formula.terms import Factor
from plumbfit.formula.transform import Sql, States
from plumbfit.inference.estimate import Estimate
from plumbfit.sources.columns.conversion import missing_codes
from plumbfit.sources.columns.kinds import Kind, Level, Reading, Use

_OPERATORS: Mapping[str, Any] = {
    "+": exp.Add, "-": exp.Sub, "*": exp.Mul, "/": exp.Div, "**": exp.Pow,
    "<": exp.LT, "<=": exp.LTE, ">": exp.GT, ">=": exp.GTE, "==": exp.EQ, "!=": exp.NEQ,
    "and": exp.And, "or": exp.Or,
}  # fmt: skip
_FUNCTIONS: Mapping[str, Any] = {
    "ln": exp.Ln, "exp": exp.Exp, "sqrt": exp.Sqrt, "abs": exp.Abs, "sin": exp.Sin, "cos": exp.Cos,
    "not": exp.Not,
}  # fmt: skip


def to_sql(estimate: Estimate, dialect: str) -> str:
    """NULL for a row with a missing cell or an unseen level, or that the fit cannot determine."""
    try:
        Dialect.get_or_raise(dialect)
    except (ValueError, SqlglotError) as error:
        raise InputError(
            f"{error} Dialects include duckdb, sqlite, postgres, mysql, bigquery and snowflake."
        ) from None
    writer, line = _Writer(estimate.inputs, str(dialect)), estimate.line
    score = writer.linear(np.append(line.level, line.coef[1:]), line.shift)
    conditions = writer.guards()
    if constraints := estimate.sums.constraints:
        for column, relation, tolerance in zip(
            constraints.columns, constraints.relations, constraints.tolerances, strict=True
        ):
            gap, size = (
                exp.Abs(
                    this=writer.linear(
                        row * constraints.scale, constraints.shift, all_columns=False
                    )
                )
                for row in (relation, 1e-8 * np.eye(1, len(relation), column)[0])
            )
            conditions.append(exp.LTE(this=gap, expression=_apply("+", _number(tolerance), size)))
    if conditions:
        score = exp.Case(ifs=[exp.If(this=_balanced(exp.And, conditions), true=score)])
    try:
        return str(score.sql(dialect, unsupported_level=ErrorLevel.RAISE))
    except SqlglotError as error:
        raise InputError(f"This model cannot be written for {dialect}: {error}") from None


def _number(value: float) -> Sql:
    """With an exponent, so that databases read a float rather than a decimal."""
    literal = exp.Literal(this=np.format_float_scientific(abs(value), trim="0"), is_string=False)
    return exp.Paren(this=exp.Neg(this=literal)) if value < 0 else literal


def _operand(value: Sql | float) -> Sql:
    return _number(value) if isinstance(value, float) else value.copy()


def _apply(symbol: str, left: Sql | float, right: Sql | float) -> Sql:
    node = _OPERATORS[symbol](this=_operand(left), expression=_operand(right))
    if symbol == "/":
        node.set("typed", True)  # both sides are floats already
    return exp.Paren(this=node)


def _balanced(kind: Any, parts: list[Sql]) -> Sql:
    """A sum or conjunction, in groups, as databases limit how deep an expression may be."""
    if len(parts) > 20:
        return _balanced(
            kind,
            [exp.Paren(this=_balanced(kind, parts[i : i + 20])) for i in range(0, len(parts), 20)],
        )
    result = parts[0]
    for part in parts[1:]:
        result = kind(this=result, expression=part)
    return result


class _Writer:
    """The `SqlWriter` that transforms use, and the sums of their columns."""

    def __init__(self, inputs: Inputs, dialect: str) -> None:
        self._dialect = dialect.split(",")[0].lower()
        self._formula = inputs if isinstance(inputs, FormulaInputs) else None
        if isinstance(inputs, FormulaInputs):
            self._factors, self._keys = inputs.design.formula.factors, inputs.keys[1:-1]
        else:
            self._factors = {
                name: Factor.of_column(name) for name in inputs.terms[inputs.intercept :]
            }
            self._keys = [Key(((name, 0),)) for name in self._factors]

    @property
    def states(self) -> States:
        return self._formula.design.states if self._formula else {}

    def reading(self, use: Use) -> Reading:
        return self._formula.design.readings[use] if self._formula else Reading(Kind.NUMBER)

    def constant(self, value: Level) -> Sql:
        if isinstance(value, bool):
            return exp.Boolean(this=value)
        if isinstance(value, str):
            return exp.Literal.string(value)
        return _number(value) if isinstance(value, float) else exp.Literal.number(value)

    def operator(self, symbol: str, left: Sql | float, right: Sql | float) -> Sql:
        return _apply(symbol, left, right)

    def function(self, name: str, argument: Sql) -> Sql:
        call = _FUNCTIONS[name](this=argument.copy())
        return exp.Paren(this=call) if name == "not" else call

    def choice(self, cases: Sequence[tuple[Sql, Sql | float]], default: Sql | float | None) -> Sql:
        ifs = [exp.If(this=test.copy(), true=_operand(value)) for test, value in cases]
        return exp.Case(ifs=ifs, default=None if default is None else _operand(default))

    def guards(self) -> list[Sql]:
        """What holds for each row that has a prediction, where NULL would not see to it."""
        if not self._formula:
            return []
        known = [
            exp.In(this=self._category(name), expressions=list(map(self.constant, levels)))
            for name, levels in self._formula.levels.items()
        ]
        # NULL or TRUE is TRUE, but a row with a missing cell has no prediction.
        tests = (t for f in self._factors.values() for t in f.transform.walk() if t.is_test)
        tested = dict.fromkeys(use for test in tests for use in test.uses())
        cells = (
            self.label(use) if self.reading(use).category else self.number(use) for use in tested
        )
        return known + [exp.Not(this=exp.Is(this=cell, expression=exp.Null())) for cell in cells]

    def linear(self, coef: Floats, shift: Floats, all_columns: bool = True) -> Sql:
        """coef[0] + Σ coef[j]·(column j − shift[j]), with one CASE for each family of levels."""
        parts = [_number(coef[0])]
        families: dict[tuple[Numbers, tuple[str, ...]], list[Sql]] = {}
        for key, value, origin in zip(
            self._keys, coef[1:].tolist(), shift[1:].tolist(), strict=True
        ):
            if key.levels and value:
                tests = [
                    exp.EQ(this=self._category(name), expression=self.constant(level))
                    for name, level in key.levels
                ]
                family = key.numbers, tuple(name for name, _ in key.levels)
                families.setdefault(family, []).append(
                    exp.If(this=_balanced(exp.And, tests), true=_number(value))
                )
            elif not key.levels and (value or all_columns):  # even times zero, NULL must give NULL
                column = self._product(key.numbers)
                parts.append(
                    _apply("*", value, _apply("-", column, origin) if origin else column).this
                )
        for (numbers, _), cases in families.items():
            choice = exp.Case(ifs=cases, default=_number(0.0))
            parts.append(
                exp.Mul(this=choice, expression=self._product(numbers)) if numbers else choice
            )
        return _balanced(exp.Add, parts)

    def _product(self, numbers: Numbers) -> Sql:
        columns = [self._factors[name].transform.sql_columns(self)[k] for name, k in numbers]
        return columns[0] if len(columns) == 1 else exp.Paren(this=_balanced(exp.Mul, columns))

    def _category(self, name: str) -> Sql:
        return self._factors[name].transform.sql_label(self)

    def label(self, use: Use) -> Sql:
        aliases = self._formula.settings.aliases if self._formula else {}
        return exp.column(aliases.get(use.column, use.column), quoted=True)

    def number(self, use: Use) -> Sql:
        name, column, kind = use.column, self.label(use), self.reading(use).kind
        if kind is Kind.FLAG:
            return exp.cast(exp.cast(column, "INT"), "DOUBLE")
        if kind is Kind.NUMBER:
            number: Sql = exp.cast(column, "DOUBLE")
            for code in missing_codes(self._formula.settings.na or ()) if self._formula else ():
                number = exp.Nullif(this=number, expression=_number(code))
            return number
        if self._dialect != "sqlite":
            return _apply("/", exp.cast(exp.TimeToUnix(this=column), "DOUBLE"), 86_400.0)
        if kind is Kind.DURATION:
            raise InputError(f"SQLite has no type for the duration {name!r}. Fit it as a number.")
        # SQLGlot has no epoch function for SQLite. Whole seconds, plus the fraction from %f.
        whole, seconds, rounded = (
            exp.cast(
                exp.Anonymous(this="STRFTIME", expressions=[self.constant(code), column.copy()]),
                "DOUBLE",
            )
            for code in ("%s", "%f", "%S")
        )
        return _apply("/", _apply("+", whole, _apply("-", seconds, rounded)), 86_400.0)
