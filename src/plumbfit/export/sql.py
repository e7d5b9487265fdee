"""A model as a SQL expression. SQLGlot writes each dialect, and quotes names and levels."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from sqlglot import Dialect, ErrorLevel, exp
from sqlglot.errors import SqlglotError

from plumbfit.arrays import Floats
from plumbfit.design.array_inputs import ArrayInputs
from plumbfit.errors import InputError
from plumbfit.inference.estimate import Estimate
from plumbfit.tables.batch import Kind
from plumbfit.tables.columns import missing_codes
from plumbfit.tables.expressions import Apply, Factor, Learned, Name, Node
from plumbfit.tables.structure import Key, Numbers

_BINARY: Mapping[str, Any] = {"+": exp.Add, "-": exp.Sub, "*": exp.Mul, "/": exp.Div}
_COMPARISONS: Mapping[str, Any] = {
    "<": exp.LT, "<=": exp.LTE, ">": exp.GT, ">=": exp.GTE, "==": exp.EQ, "!=": exp.NEQ,
    "is": exp.EQ, "is not": exp.NEQ,
}  # fmt: skip
_FUNCTIONS: Mapping[str, Any] = {
    "log": exp.Ln,
    "exp": exp.Exp,
    "sqrt": exp.Sqrt,
    "abs": exp.Abs,
    "sin": exp.Sin,
    "cos": exp.Cos,
}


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


def _number(value: float) -> Any:
    """With an exponent, so that databases read a float rather than a decimal."""
    literal = exp.Literal(this=np.format_float_scientific(abs(value), trim="0"), is_string=False)
    return exp.Paren(this=exp.Neg(this=literal)) if value < 0 else literal


def _apply(symbol: str, left: Any, right: Any) -> Any:
    left, right = (
        _number(side) if isinstance(side, float) else side.copy() for side in (left, right)
    )
    node = _BINARY[symbol](this=left, expression=right)
    if symbol == "/":
        node.set("typed", True)  # both sides are floats already
    return exp.Paren(this=node)


def _balanced(kind: Any, parts: list[Any]) -> Any:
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


def _level(value: Any) -> Any:
    if isinstance(value, bool):
        return exp.Boolean(this=value)
    if isinstance(value, str):
        return exp.Literal.string(value)
    return _number(value) if isinstance(value, float) else exp.Literal.number(value)


class _Writer:
    def __init__(self, inputs: Any, dialect: str) -> None:
        self._dialect = dialect.split(",")[0].lower()
        if isinstance(inputs, ArrayInputs):
            names = inputs.terms[inputs.intercept :]
            self._factors = {name: Factor(name, Name(name)) for name in names}
            self._keys, self._kinds = (
                [Key(((name, 0),)) for name in names],
                dict.fromkeys(names, Kind.NUMBER),
            )
            self._levels, self._states, self._aliases, self._codes = {}, {}, {}, []
        else:
            design = inputs.design
            self._factors, self._keys, self._kinds = (
                design.formula.factors,
                inputs.keys[1:-1],
                design.kinds,
            )
            self._levels, self._states = inputs.levels, design.states
            self._aliases, self._codes = inputs.aliases, missing_codes(inputs.na or ()).tolist()

    def guards(self) -> list[Any]:
        return [
            exp.In(this=self._category(name), expressions=list(map(_level, levels)))
            for name, levels in self._levels.items()
        ]

    def linear(self, coef: Floats, shift: Floats, all_columns: bool = True) -> Any:
        """coef[0] + Σ coef[j]·(column j − shift[j]), with one CASE for each family of levels."""
        parts = [_number(coef[0])]
        families: dict[tuple[Numbers, tuple[str, ...]], list[Any]] = {}
        for key, value, origin in zip(
            self._keys, coef[1:].tolist(), shift[1:].tolist(), strict=True
        ):
            if key.levels and value:
                tests = [
                    exp.EQ(this=self._category(name), expression=_level(level))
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

    def _product(self, numbers: Numbers) -> Any:
        columns = [self._component(self._factors[name], k) for name, k in numbers]
        return columns[0] if len(columns) == 1 else exp.Paren(this=_balanced(exp.Mul, columns))

    def _component(self, factor: Factor, k: int) -> Any:
        if isinstance(factor.node, Learned):
            return self._learned(factor.node, k + 1)
        return self._node(Apply("**", (factor.node, k + 1.0)) if factor.raw_degree else factor.node)

    def _category(self, name: str) -> Any:
        node = self._factors[name].node
        if isinstance(node, Name):
            return self._named(node.column)
        is_flag = isinstance(node, Apply) and node.symbol in _COMPARISONS
        return (
            exp.Paren(this=exp.EQ(this=self._node(node), expression=_number(1.0)))
            if is_flag
            else self._node(node)
        )

    def _learned(self, node: Learned, degree: int) -> Any:
        """By Horner's rule about the centre: the recurrence itself would double at each degree."""
        state = self._states[node.key]
        centre, x = state.centres[0], np.polynomial.Polynomial([0.0, 1.0])
        polynomial = state.polynomials(x, lambda x, c: x - (c - centre))[degree]
        centred, result = _apply("-", self._node(node.argument), centre), None
        for value in polynomial.coef[-2::-1].tolist():  # the leading coefficient is one
            result = centred if result is None else _apply("*", result, centred)
            result = _apply("+", result, value) if value else result
        return _apply("/", result, state.divisor(node.function, degree))

    def _node(self, node: Node) -> Any:
        match node:
            case Name(column):
                return self._column(column)
            case Learned():
                return self._learned(node, 1)
            case Apply("is" | "is not" as symbol, (Name(column), level)):
                return _indicator(
                    _COMPARISONS[symbol](this=self._named(column), expression=_level(level))
                )
            case Apply(symbol, arguments):
                return _operation(symbol, *map(self._node, arguments))
        return _number(float(node))

    def _named(self, name: str) -> Any:
        return exp.column(self._aliases.get(name, name), quoted=True)

    def _column(self, name: str) -> Any:
        column = self._named(name)
        if self._kinds[name] is Kind.FLAG:
            return exp.cast(exp.cast(column, "INT"), "DOUBLE")
        if self._kinds[name] not in (Kind.DATE, Kind.DURATION):
            number: Any = exp.cast(column, "DOUBLE")
            for code in self._codes:
                number = exp.Nullif(this=number, expression=_number(code))
            return number
        if self._dialect != "sqlite":
            return _apply("/", exp.cast(exp.TimeToUnix(this=column), "DOUBLE"), 86_400.0)
        if self._kinds[name] is Kind.DURATION:
            raise InputError(f"SQLite has no type for the duration {name!r}. Fit it as a number.")
        # SQLGlot has no epoch function for SQLite. Whole seconds, plus the fraction from %f.
        whole, seconds, rounded = (
            exp.cast(
                exp.Anonymous(this="STRFTIME", expressions=[_level(code), column.copy()]), "DOUBLE"
            )
            for code in ("%s", "%f", "%S")
        )
        return _apply("/", _apply("+", whole, _apply("-", seconds, rounded)), 86_400.0)


def _indicator(test: Any) -> Any:
    cases = [
        exp.If(this=test, true=_number(1.0)),
        exp.If(this=exp.Not(this=exp.Paren(this=test.copy())), true=_number(0.0)),
    ]
    return exp.Case(ifs=cases)


def _operation(symbol: str, first: Any, second: Any = None) -> Any:
    if symbol in _BINARY:
        return _apply(symbol, first, second)
    if symbol in _COMPARISONS:
        return _indicator(_COMPARISONS[symbol](this=first, expression=second))
    if symbol == "**":
        return exp.Pow(this=first, expression=second)
    if symbol in ("log2", "log10"):
        return _apply("/", exp.Ln(this=first), math.log(int(symbol[3:])))
    if symbol == "log1p":
        # Near zero, 1 + x would round x away.
        small = exp.LT(this=exp.Abs(this=first.copy()), expression=_number(1e-4))
        series = _apply(
            "*",
            first,
            _apply("-", 1.0, _apply("*", first, _apply("-", 0.5, _apply("/", first, 3.0)))),
        )
        return exp.Case(
            ifs=[exp.If(this=small, true=series)], default=exp.Ln(this=_apply("+", 1.0, first))
        )
    return _FUNCTIONS[symbol](this=first)
