"""The arithmetic inside a formula's factors. It is checked against a list, and never executed."""

import ast
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, TypeAlias

import numpy as np

from plumbfit.errors import InputError
from plumbfit.tables.names import suggestion

MOST_NESTING = 50
MOST_DEGREE = 30

FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
}
COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
LEARNED = ("center", "scale", "poly")
_LISTED = ["I", "C", *FUNCTIONS, *LEARNED, "contr.treatment"]
_SYMBOLS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip


@dataclass(frozen=True)
class Name:
    column: str


@dataclass(frozen=True)
class Apply:
    """An operator or a function of FUNCTIONS. "is" and "is not" compare a text column."""

    symbol: str
    arguments: tuple["Node", ...]


@dataclass(frozen=True)
class Learned:
    """center, scale or poly: a polynomial that is orthogonal on the rows that were fitted."""

    function: str
    argument: "Node"
    degree: int
    key: str  # the call as written, which names its state


Node: TypeAlias = float | str | Name | Apply | Learned


@dataclass(frozen=True)
class Factor:
    """One operand of a term."""

    name: str
    node: Node
    categorical: bool = False  # by C(); a text column is one too
    baseline: Any = None
    raw_degree: int = 0  # for poly(x, degree, raw=True)

    @property
    def suffixes(self) -> list[str]:
        """Of the names of a number factor's columns."""
        if isinstance(self.node, Learned) and self.node.function == "poly":
            return [f"[{k + 1}]" for k in range(self.node.degree)]
        return [f"[{k}]" for k in range(self.raw_degree)] or [""]


def walk(node: Node) -> list[Node]:
    """A node's descendants, then itself."""
    children = node.arguments if isinstance(node, Apply) else ()
    children = (node.argument,) if isinstance(node, Learned) else children
    return [*(below for child in children for below in walk(child)), node]


class Checker:
    """Turns Python syntax into factors. `quoted` maps stand-in names to back-quoted ones."""

    def __init__(self, quoted: Mapping[str, str]) -> None:
        self._quoted = quoted

    def shown(self, code: str) -> str:
        return re.sub(
            r"\w+", lambda m: f"`{self._quoted[m[0]]}`" if m[0] in self._quoted else m[0], code
        )

    def column(self, name: str) -> Factor:
        column = self._quoted.get(name, name)
        return Factor(column, Name(column))

    def factor(self, code: str) -> Factor:
        name, tree = self.shown(code), ast.parse(code, mode="eval").body
        function = _dotted(tree.func) if isinstance(tree, ast.Call) else None
        if isinstance(tree, ast.Call) and function == "C":
            values, contrast = self._arguments(tree, "data", "contrasts", required=1)
            return Factor(name, self._node(values, 1), True, contrast and self._baseline(contrast))
        if isinstance(tree, ast.Call) and function == "poly":
            values, degree, raw = self._arguments(tree, "x", "degree", "raw", required=1)
            count = _literal(degree) if degree else 1
            if type(count) is not int or not 1 <= count <= MOST_DEGREE:
                raise InputError(
                    f"In {name}, the degree must be a whole number from 1 to {MOST_DEGREE}."
                )
            if raw and not isinstance(_literal(raw), bool):
                raise InputError(f"In {name}, raw must be True or False.")
            if raw and _literal(raw):
                return Factor(name, self._node(values, 1), raw_degree=count)
            return Factor(name, Learned("poly", self._node(values, 1), count, name))
        return Factor(name, self._node(tree, 0))

    def _arguments(self, call: ast.Call, *names: str, required: int) -> list[Any]:
        given = dict(zip(names, call.args, strict=False)) | {
            str(k.arg): k.value for k in call.keywords
        }
        too_many = len(given) < len(call.args) + len(call.keywords) or set(given) - set(names)
        if too_many or any(name not in given for name in names[:required]):
            takes = "one argument" if len(names) == 1 else f"the arguments {', '.join(names)}"
            raise InputError(
                f"In {self.shown(ast.unparse(call))}, {_dotted(call.func)} takes {takes}."
            )
        return [given.get(name) for name in names]

    def _baseline(self, contrast: ast.expr) -> Any:
        if _dotted(contrast) == "contr.treatment":
            return None
        if isinstance(contrast, ast.Call) and _dotted(contrast.func) == "contr.treatment":
            (base,) = self._arguments(contrast, "base", required=0)
            if base is None or _literal(base) is not None:
                return base and _literal(base)
        raise InputError(
            f"{self.shown(ast.unparse(contrast))} is not allowed in C(). To choose a baseline, "
            "write C(column, contr.treatment('level'))."
        )

    def _node(self, tree: ast.expr, depth: int) -> Node:
        if depth > MOST_NESTING:
            raise InputError(
                f"An expression is nested more than {MOST_NESTING} deep, which is the limit."
            )
        value, dotted = _literal(tree), _dotted(tree)
        if isinstance(value, int | float):
            if not abs(value) < math.inf or abs(value) > 1e308:
                raise InputError("A number in the formula is too large for float64.")
            return float(value)
        if dotted and not (
            isinstance(tree, ast.Attribute) and ("._" in dotted or dotted[:3] == "np.")
        ):
            return self.column(dotted).node  # R's names may hold dots
        match tree:
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                inner = self._node(operand, depth + 1)
                return Apply("*", (-1.0, inner)) if isinstance(sign, ast.USub) else inner
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _SYMBOLS
            ):
                return self._binary(_SYMBOLS[type(op)], left, right, depth + 1)
            case ast.Call():
                return self._call(tree, depth + 1)
        raise InputError(
            f"{self.shown(ast.unparse(tree))[:80]} is not allowed in a formula. Use numbers, "
            f"columns, + - * / **, one comparison at a time, and {', '.join(_LISTED)}."
        )

    def _binary(self, symbol: str, left: ast.expr, right: ast.expr, depth: int) -> Node:
        for name, text in ((left, _literal(right)), (right, _literal(left))):
            if isinstance(text, str) and symbol in ("==", "!=") and _dotted(name):
                return Apply("is" if symbol == "==" else "is not", (self._node(name, depth), text))
        sides = (_days(side) if symbol in COMPARISONS else None for side in (left, right))
        pairs = zip(sides, (left, right), strict=True)
        return Apply(
            symbol, tuple(self._node(side, depth) if day is None else day for day, side in pairs)
        )

    def _call(self, call: ast.Call, depth: int) -> Node:
        name = _dotted(call.func) or self.shown(ast.unparse(call.func))[:80]
        function = name.removeprefix("np.") if name.removeprefix("np.") in FUNCTIONS else name
        if function in ("C", "poly", "contr.treatment"):
            raise InputError(
                f"{function}() must stand on its own in a term, not inside arithmetic."
            )
        if function not in _LISTED:
            raise InputError(
                f"The function {name} is not allowed in a formula.{suggestion(name, _LISTED)} The "
                f"functions are {', '.join(_LISTED)}; compute anything else as a column first."
            )
        argument = self._node(self._arguments(call, "x", required=1)[0], depth)
        if function in LEARNED:
            return Learned(function, argument, 1, self.shown(ast.unparse(call)))
        return argument if function == "I" else Apply(function, (argument,))


def _dotted(tree: ast.expr) -> str | None:
    parts = []
    while isinstance(tree, ast.Attribute):
        parts.append(tree.attr)
        tree = tree.value
    return ".".join([tree.id, *reversed(parts)]) if isinstance(tree, ast.Name) else None


def _days(tree: ast.expr) -> float | None:
    """A date written like '2024-12-31', as days since 1970."""
    try:
        return float((date.fromisoformat(_literal(tree)) - date(1970, 1, 1)).days)
    except (TypeError, ValueError):
        return None


def _literal(tree: ast.expr) -> Any:
    """A number, text or truth value as written; otherwise None."""
    match tree:
        case ast.Constant(int() | float() | str() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.Name("TRUE" | "FALSE" as word):
            return word == "TRUE"
    return None
