"""The inside of a factor, or a filter, as a transform."""

import ast
import math
import re
from dataclasses import dataclass
from functools import lru_cache

from plumbfit.core.data.doubles import EXACT_INTEGERS
from plumbfit.errors import InputError
from plumbfit.formula.syntax import QUOTED, Call, Syntax, literal_of
from plumbfit.formula.transform import Transform
from plumbfit.formula.transforms import FUNCTIONS, function_meant
from plumbfit.formula.transforms.arithmetic import Constant, Operation, Variable
from plumbfit.formula.transforms.logic import Among, Comparison, Connective, Date, Membership
from plumbfit.sources.columns.kinds import Level, Need, Use

MOST_NESTING = 50

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_LISTED = ", ".join(FUNCTIONS)


@lru_cache(256)
def parse_expression(text: str) -> tuple[str, Transform]:
    """Its name, which is the text in one standard spelling, and its transform."""
    try:
        syntax = Syntax(text)
        transform = _Reader(syntax, 0).transform(syntax.tree, whole=True)
        return syntax.shown(syntax.tree), transform
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"Cannot parse {text[:200]!r}. {_likely_fix(text)}") from None


def _likely_fix(text: str) -> str:
    bare = re.sub(QUOTED, "", text)
    if re.search(r"^[^(]*[^<>=!]=[^=]", bare):
        return "Compare with ==, not =."
    if re.search(r"<>|\b(AND|OR|NOT|IN)\b", bare):
        return "Write & for AND, | for OR, ! for NOT, in for IN, and != for <>."
    return "Put back quotes around a name that has spaces or symbols, and quotes around text."


def pi_as_column(text: str) -> str:
    """For data that has a column named pi, which hides the number as it does in R."""
    return re.sub(rf"{QUOTED}|[\w.]+", lambda m: "`pi`" if m[0] == "pi" else m[0], text)


@dataclass(frozen=True)
class _Reader:
    """Of the parts of a tree that lie at one depth."""

    syntax: Syntax
    depth: int

    def transform(self, tree: ast.expr, whole: bool = False) -> Transform:
        if self.depth > MOST_NESTING:
            raise InputError(
                f"An expression is nested more than {MOST_NESTING} deep, which is the limit."
            )
        if isinstance(value := literal_of(tree), int | float):
            return Constant.of(value)
        if isinstance(tree, ast.Name) and tree.id == "pi":
            return Constant(math.pi)
        name = self.syntax.name(tree)
        if name is not None and not (isinstance(tree, ast.Attribute) and name.startswith("np.")):
            return Variable(Use(name, Need.NUMBER))
        inner = _Reader(self.syntax, self.depth + 1)
        match tree:
            case ast.UnaryOp(ast.USub(), operand):
                return Operation("*", Constant(-1.0), inner.transform(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                return inner.transform(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return _negated(inner.transform(operand))
            case ast.BoolOp(word, operands):
                parts = tuple(map(inner.transform, operands))
                return Connective("and" if isinstance(word, ast.And) else "or", parts)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return Operation(_ARITHMETIC[type(op)], *map(inner.transform, (left, right)))
            case ast.Compare(left, [ast.In()], [right]):
                return inner._membership(left, right)
            case ast.Compare(left, [ast.NotIn()], [right]):
                return _negated(inner._membership(left, right))
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                return inner._comparison(_COMPARISONS[type(op)], left, right)
            case ast.Call():
                return _called(Call(self.syntax, tree, inner.transform, whole))
        raise InputError(
            f"{self.syntax.shown(tree)[:80]} is not allowed in a formula. Use numbers, columns, "
            f"+ - * / **, one comparison at a time, & | ! and in, and {_LISTED}."
        )

    def _comparison(self, symbol: str, left: ast.expr, right: ast.expr) -> Transform:
        for side, value in ((left, literal_of(right)), (right, literal_of(left))):
            column = self._column(side) if symbol in ("==", "!=") else None
            if column and value is not None and _is_label(value):
                test = Membership(column, (value,), missing_is_unknown=True)
                return test if symbol == "==" else _negated(test)
        return Comparison(symbol, self._compared(left), self._compared(right))

    def _membership(self, left: ast.expr, right: ast.expr) -> Transform:
        items = self.syntax.items(right)
        values = tuple(value for item in items if (value := literal_of(item)) is not None)
        column = self._column(left)
        if len(values) < len(items) or not (values or column):
            raise InputError(
                f"{self.syntax.shown(right)[:80]} is not allowed after in. List numbers or text, "
                "as in ['a', 'b'] or c(1, 2)."
            )
        if column and (not values or any(map(_is_label, values))):
            return Membership(column, values, missing_is_unknown=False)
        return Among(self._compared(left), tuple(map(_constant, values)))

    def _column(self, tree: ast.expr) -> Use | None:
        name = self.syntax.name(tree)
        return None if name is None or literal_of(tree) is not None else Use(name, Need.LABEL)

    def _compared(self, tree: ast.expr) -> Transform:
        return self.transform(tree) if (value := literal_of(tree)) is None else _constant(value)


def _called(call: Call) -> Transform:
    if call.function not in FUNCTIONS:
        raise InputError(
            f"The function {call.function} is not allowed in a formula."
            f"{function_meant(call.function)} The functions are {_LISTED}; "
            "compute anything else as a column first."
        )
    transform = FUNCTIONS[call.function](call)
    if transform.stands_alone and not call.is_whole:
        raise InputError(
            f"{call.function}() must stand on its own in a term, not inside arithmetic."
        )
    return transform


def _constant(value: Level) -> Constant:
    """A number or a date, to compare with."""
    if not isinstance(value, str):
        return Constant.of(value)
    if not (date := Date.of_text(value)):
        raise InputError(
            f"{value[:80]!r} is not allowed here. Text is compared with a column by ==, != or "
            "in, and only a date like '2024-12-31' by order."
        )
    return date


def _is_label(value: Level) -> bool:
    """Text, or an id too long for arithmetic."""
    return isinstance(value, str) or (isinstance(value, int) and abs(value) > EXACT_INTEGERS)


def _negated(test: Transform) -> Transform:
    return Connective("not", (test,))
