"""A model as a SQL expression. SQLGlot writes each dialect, and quotes names and levels."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from sqlglot import Dialect, ErrorLevel, exp
from sqlglot.errors import SqlglotError

from plumbfit.core.data.doubles import EXACT_INTEGERS
from plumbfit.errors import InputError
from plumbfit.export.expression import ModelWriter, Table
from plumbfit.formula.transform import Expr
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.predicting.prediction import Scale
from plumbfit.sources.columns.kinds import Kind, Level

_OPERATORS: Mapping[str, Any] = {
    "+": exp.Add, "-": exp.Sub, "*": exp.Mul, "/": exp.Div, "**": exp.Pow,
    "<": exp.LT, "<=": exp.LTE, ">": exp.GT, ">=": exp.GTE, "==": exp.EQ, "!=": exp.NEQ,
    "and": exp.And, "or": exp.Or,
}  # fmt: skip
_FUNCTIONS: Mapping[str, Any] = {
    "ln": exp.Ln, "exp": exp.Exp, "sqrt": exp.Sqrt, "abs": exp.Abs, "sin": exp.Sin, "cos": exp.Cos,
    "floor": exp.Floor, "lower": exp.Lower,
}  # fmt: skip
_MOST_ABSORBED = 100_000  # levels, each of which is a branch
_DIALECTS = "Dialects include duckdb, sqlite, postgres, mysql, bigquery and snowflake."
_ALSO_KNOWN_AS = {"mariadb": "mysql", "postgresql": "postgres"}
_NOT_SQL = "dax", "prql", "solr", "tableau"  # SQLGlot would write them a CASE that they do not have
_WITH_THE_FUNCTIONS_OF = {
    "athena": "trino", "dune": "trino", "presto": "trino", "databricks": "spark",
    "materialize": "redshift", "risingwave": "redshift",
}  # fmt: skip

# Where SQLGlot has no translation, or one that depends on the session. {0} is the cell.
_EXACT_TEXT = {
    "mysql": "CAST(CONVERT({0} USING utf8mb4) AS BINARY)",
    "sqlite": "CAST({0} AS TEXT) COLLATE BINARY",
    "tsql": "CAST({0} AS NVARCHAR(MAX)) COLLATE Latin1_General_BIN2",
    "oracle": "TO_CHAR({0})",
    "druid": "CAST({0} AS VARCHAR)",
    "teradata": "(CAST({0} AS VARCHAR(4000)) (CASESPECIFIC))",
}
_IS_FLOAT32 = {"duckdb": "(TYPEOF({0}) = 'FLOAT')", "postgres": "(PG_TYPEOF({0})::TEXT = 'real')"}
# A long number less its float. That goes by halves, as it may be too large for an integer.
_ROUNDED_AWAY = {
    "duckdb": "CAST({0} AS HUGEINT) - CAST(CAST({0} AS DOUBLE) AS HUGEINT)",
    "mysql": "{0} - CAST(CAST(CAST({0} AS DOUBLE) / 2 AS SIGNED) AS DECIMAL(20)) * 2",
    "postgres": (
        "CASE WHEN {0}::TEXT ~ '^-?[0-9]{{1,19}}$' "
        "THEN {0}::TEXT::NUMERIC - ({0}::FLOAT8 / 2)::BIGINT::NUMERIC * 2 ELSE 0 END"
    ),
    "sqlite": "CAST({0} AS NUMERIC)" + 2 * " - CAST(CAST({0} AS REAL) / 2 AS INTEGER)",
}
# A column that was fitted as true/false may now hold shares, which a cast to INT would round.
_FLAG_AS_NUMBER = {
    **dict.fromkeys(("duckdb", "mysql", "sqlite"), "{0}"),
    "postgres": "CASE {0}::TEXT WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {0}::TEXT END",
}
_SQLITE_FRACTION = "(SUBSTR({0}, 20, 1) = '.') * CAST(SUBSTR({0}, 20) AS REAL)"
_MICROSECONDS = {
    ("duckdb", Kind.DATE): "EPOCH_US({0})",
    ("duckdb", Kind.DURATION): "ROUND(EPOCH({0}) * 1e6)",
    ("postgres", Kind.DATE): "ROUND(EXTRACT(EPOCH FROM {0}) * 1000000)",
    ("postgres", Kind.DURATION): "ROUND(EXTRACT(EPOCH FROM {0}) * 1000000)",
    ("mysql", Kind.DATE): "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0})",
    ("mysql", Kind.DURATION): (
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', TIMESTAMP('1970-01-01', {0}))"
    ),
    # Its functions keep only milliseconds, so the fraction of a second comes from the text.
    ("sqlite", Kind.DATE): (
        f"ROUND((JULIANDAY({{0}}) - 2440587.5) * 86400 - {_SQLITE_FRACTION}) * 1e6"
        f" + ROUND({_SQLITE_FRACTION} * 1e6)"
    ),
    ("snowflake", Kind.DATE): "DATE_PART(EPOCH_MICROSECOND, {0})",
    ("bigquery", Kind.DATE): "UNIX_MICROS(CAST({0} AS TIMESTAMP))",
    ("redshift", Kind.DATE): "ROUND(DATE_PART('epoch', {0}) * 1000000)",
    ("spark", Kind.DATE): "UNIX_MICROS(CAST({0} AS TIMESTAMP))",
    ("trino", Kind.DATE): "ROUND(TO_UNIXTIME({0}) * 1e6)",
}
# Spark and Trino read a date in the session's zone, so any other than UTC gives null.
_IN_UTC = "({0} IS NOT NULL AND CURRENT_TIMEZONE() IN ('UTC', 'Etc/UTC', 'GMT', 'Z', '+00:00'))"
# MySQL and SQLite read any text as some number or date, so its form is checked first.
_MYSQL_NUMBER = "{0} REGEXP '^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$'"
_HOLDS = {
    ("mysql", Kind.NUMBER): _MYSQL_NUMBER,
    ("mysql", Kind.FLAG): _MYSQL_NUMBER,
    ("mysql", Kind.DATE): "{0} REGEXP '^[0-9]{{4}}-[0-9]+-[0-9]+([ T][0-9:.]+)?$'",
    ("mysql", Kind.DURATION): "{0} REGEXP '^-?[0-9]+:[0-9:.]+$'",
    ("sqlite", Kind.NUMBER): "CAST({0} AS NUMERIC) = {0}",
    ("sqlite", Kind.FLAG): "CAST({0} AS NUMERIC) = {0}",
    ("sqlite", Kind.DATE): "{0} GLOB '????-??-??*'",
    ("spark", Kind.DATE): _IN_UTC,
    ("trino", Kind.DATE): _IN_UTC,
}
_WITH_NAN = "duckdb", "postgres", "redshift", "snowflake", "spark"  # equal to itself


def to_sql(estimate: Estimate, dialect: str, scale: Scale) -> str:
    if estimate.effects and (levels := len(estimate.effects.counts)) > _MOST_ABSORBED:
        raise InputError(
            f"The model has {levels:,} absorbed levels, and the limit for SQL is "
            f"{_MOST_ABSORBED:,}. Store fixed_effects() as a table, and join it."
        )
    name, comma, settings = str(dialect).partition(",")
    name = _ALSO_KNOWN_AS.get(name := name.strip().lower(), name)
    if name in _NOT_SQL:
        raise InputError(f"{name} cannot express a model, as it is not general SQL. {_DIALECTS}")
    try:
        writer = _SqlWriter(estimate, name, Dialect.get_or_raise(name + comma + settings))
    except (ValueError, SqlglotError) as error:
        raise InputError(f"{error} {_DIALECTS}") from None
    score = writer.prediction(scale).unnest()
    # PostgreSQL reads every constant as a decimal, and so a sum of levels' effects too.
    return writer.written(exp.cast(score, "DOUBLE") if name == "postgres" else score)


class _SqlWriter(ModelWriter):
    """Expressions share their parts, which are never changed."""

    def __init__(self, estimate: Estimate, name: str, dialect: Dialect) -> None:
        super().__init__(estimate)
        self._engine, self._dialect = _WITH_THE_FUNCTIONS_OF.get(name, name), dialect
        self._asked_for = name

    def written(self, expression: Expr) -> str:
        try:
            return str(expression.sql(self._dialect, unsupported_level=ErrorLevel.RAISE))
        except SqlglotError as error:
            raise InputError(
                f"This model cannot be written for {self._asked_for}: {error}"
            ) from None

    def _filled(self, template: str, cell: Expr) -> Expr:
        return exp.Var(this=template.format(self.written(cell)))

    def _operand(self, value: Expr | float) -> Expr:
        return self.constant(value) if isinstance(value, int | float) else value

    def constant(self, value: Level) -> Expr:
        if isinstance(value, str):
            return exp.Literal.string(value)
        # With an exponent, so that databases read a float rather than a decimal.
        size = abs(value)
        digits = np.format_float_scientific(size, trim="0") if isinstance(size, float) else size
        literal = exp.Literal(this=str(digits), is_string=False)
        return exp.Paren(this=exp.Neg(this=literal)) if value < 0 else literal

    def operator(self, symbol: str, left: Expr | float, right: Expr | float) -> Expr:
        node = _OPERATORS[symbol](this=self._operand(left), expression=self._operand(right))
        if symbol == "/":
            node.set("typed", True)  # both sides are floats already
        return node if symbol == "**" else exp.Paren(this=node)

    def chain(self, symbol: str, parts: Sequence[Expr]) -> Expr:
        joined = reduce(lambda a, b: _OPERATORS[symbol](this=a, expression=b), parts)
        return exp.Paren(this=joined) if parts[1:] else joined

    def function(self, name: str, argument: Expr) -> Expr:
        if name == "not":
            return exp.Paren(this=exp.Not(this=argument))
        call = _FUNCTIONS[name](this=argument.unnest())
        if name == "exp" and self._engine == "postgres":  # where underflow is an error
            return self.choice([(self.operator("<", argument, -650.0), 0.0)], call)
        return call

    def choice(
        self, cases: Sequence[tuple[Expr, Expr | float]], default: Expr | float | None
    ) -> Expr:
        ifs = [exp.If(this=test.unnest(), true=self._operand(v).unnest()) for test, v in cases]
        return exp.Case(ifs=ifs, default=None if default is None else self._operand(default))

    def is_in(self, label: Expr, levels: Sequence[Level]) -> Expr:
        return exp.Paren(this=exp.In(this=label, expressions=list(map(self.constant, levels))))

    def lookup(self, labels: Sequence[Expr], table: Table, default: float | None) -> Expr:
        """A CASE on the first label, with one on the others inside each of its branches."""
        branches: dict[Level, dict[tuple[Level, ...], float]] = {}
        for levels, value in table.items():
            branches.setdefault(levels[0], {})[levels[1:]] = value
        ifs = [
            exp.If(
                this=self.constant(level),
                true=self.lookup(labels[1:], rest, default)
                if labels[1:]
                else self.constant(rest[()]),
            )
            for level, rest in branches.items()
        ]
        otherwise = None if default is None else self.constant(default)
        return exp.Case(this=labels[0], ifs=ifs, default=otherwise)

    def column(self, name: str) -> Expr:
        if self._engine == "sqlite":  # which takes "name" for text if no column has that name
            return exp.Var(this="`{}`".format(name.replace("`", "``")))
        return exp.column(name, quoted=True)

    def as_text(self, cell: Expr) -> Expr:
        template = _EXACT_TEXT.get(self._engine)
        return self._filled(template, cell) if template else _cast(cell, "TEXT")

    def as_float(self, cell: Expr, is_flag: bool = False) -> Expr:
        if is_flag:
            template = _FLAG_AS_NUMBER.get(self._engine)
            cell = self._filled(template, cell) if template else _cast(cell, "INT")
        return _cast(cell, "DOUBLE")

    def as_number(self, cell: Expr) -> Expr:
        if self._engine == "sqlite":  # which would compare text with each level's spelling
            return self._filled("CAST({0} AS NUMERIC)", cell)
        return cell

    def is_float32(self, name: str) -> Expr | None:
        template = _IS_FLOAT32.get(self._engine)
        return self._filled(template, self.column(name)) if template else None

    def rounded_away(self, cell: Expr) -> Expr:
        value = self.as_float(cell)
        size = self.function("abs", value)
        if template := _ROUNDED_AWAY.get(self._engine):
            low, fits = self._filled(template, cell), self.operator("<=", size, 2.0**64)
        else:
            low = self.operator("-", _cast(cell, "BIGINT"), _cast(value, "BIGINT"))
            fits = self.operator("<", size, 2.0**63)
        is_long = self.operator("and", self.operator(">=", size, float(EXACT_INTEGERS)), fits)
        return self.choice([(is_long, self.as_float(low))], 0.0)

    def as_microseconds(self, name: str, kind: Kind) -> Expr:
        if kind is Kind.PERIOD:
            raise InputError(
                f"{name!r} holds periods as text, which SQL cannot turn into numbers. Fit a column "
                f"of dates, or use C({name}), == or in."
            )
        if not (template := _MICROSECONDS.get((self._engine, kind))):
            able = ", ".join(engine for engine, its in _MICROSECONDS if its is kind)
            raise InputError(
                f"The {kind} {name!r} cannot be written for {self._asked_for}, only for {able}. "
                "Fit it as a number of days."
            )
        return _cast(self._filled(template, self.column(name)), "DOUBLE")

    def without(self, cell: Expr, text: str) -> Expr:
        old, new = self.constant(text), self.constant("")
        return exp.Trim(this=exp.Replace(this=_cast(cell, "TEXT"), expression=old, replacement=new))

    def followed_by(self, text: Expr, suffix: str) -> Expr:
        return exp.DPipe(this=text, expression=self.constant(suffix))

    def holds(self, cell: Expr, kind: Kind) -> Expr:
        if template := _HOLDS.get((self._engine, kind)):
            return self._filled(template, cell)
        if kind is Kind.PERIOD:  # not a timestamp, whose text would equal no period
            is_time = exp.Like(this=self.as_text(cell), expression=self.constant("%-%-___%"))
            return self.function("not", is_time)
        if kind is Kind.NUMBER and self._engine in _WITH_NAN:
            return self.operator("!=", self.as_float(cell), self.as_float(self.constant("NaN")))
        return exp.Paren(this=exp.Not(this=exp.Is(this=cell, expression=exp.Null())))


def _cast(value: Expr, to: str) -> Expr:
    return exp.Cast(this=value, to=exp.DataType.build(to))
