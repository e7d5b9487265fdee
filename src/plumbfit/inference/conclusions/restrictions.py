"""What people write of the coefficients: equations, whole terms, and arithmetic."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.checks import finite_array, finite_vector
from plumbfit.design.inputs import Inputs
from plumbfit.errors import InputError
from plumbfit.inference.derivatives import DERIVATIVES

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?![\w.])")
_NAME_START = re.compile(r"[^\W\d]|[`{]")
_CONTINUES = re.compile(r"[\w.]|\[|\s*[(:]")  # what follows makes a longer name
_TOKEN = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\s*:\s*|\s*\(|.""", re.S)
_CALL = re.compile(r"(?:np\.)?(\w+)\s*\(")
_UNREADABLE = (SyntaxError, ValueError, LookupError, RecursionError, MemoryError, OverflowError)

_FUNCTIONS = ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "abs")


@dataclass(frozen=True)
class Restrictions:
    """matrix·coef = values, and that each of `whole_terms` has no effect."""

    matrix: Floats  # a column for each coefficient
    values: Floats
    whole_terms: tuple[str, ...] = ()


def read(
    inputs: Inputs, given: str | Sequence[str] | ArrayLike, values: ArrayLike | None
) -> Restrictions:
    size, texts = len(inputs.terms), [given] if isinstance(given, str) else given
    if isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts):
        if values is not None:
            raise InputError('values goes with a matrix. In text, write the value in: "x = 2".')
        reader = _Reader(inputs)
        for text in texts:
            reader.read(str(text))
        rows = np.reshape(reader.equations, (-1, size + 1))
        return Restrictions(rows[:, :-1], -rows[:, -1], tuple(reader.whole_terms))
    matrix = np.atleast_2d(finite_array("restrictions", given))
    if matrix.ndim != 2 or matrix.shape[1] != size:
        raise InputError(f"A matrix of restrictions needs one column for each of the {size} terms.")
    if not (count := len(matrix)):
        raise InputError("The matrix of restrictions has no rows, so there is nothing to test.")
    values = np.zeros(count) if values is None else finite_vector("values", values, count)
    return Restrictions(matrix, values)


@dataclass(frozen=True)
class Quantity:
    """Arithmetic on the coefficients."""

    text: str
    tree: ast.expr

    def at(self, coef: Floats) -> "Tangent":
        with np.errstate(all="ignore"):
            return _tangent(self.tree, coef)


def read_quantities(inputs: Inputs, given: str | Sequence[str]) -> list[Quantity]:
    texts = [given] if isinstance(given, str) else given
    if not (isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts)):
        raise InputError(f'A quantity is text such as "a / b", or a list of those, not {given!r}.')
    reader = _Reader(inputs)
    return [quantity for text in texts for quantity in reader.quantities(text)]


class _Reader:
    def __init__(self, inputs: Inputs) -> None:
        self._columns, self._owners = inputs.terms, set(inputs.owners)
        self._names = list(dict.fromkeys([*inputs.terms, *inputs.owners]))
        self._positions = {name: position for position, name in enumerate(self._names)}
        self._longest_first = sorted(self._names, key=len, reverse=True)
        self._zero = np.zeros(len(self._columns))
        self.equations: list[Floats] = []
        self.whole_terms: list[str] = []

    def read(self, text: str) -> None:
        try:
            for _, clause in self._clauses(text):
                self._read_clause(clause)
        except _UNREADABLE:
            raise InputError(
                f"Cannot read the restriction {text!r}. Write a term, or linear equations such as "
                f"'a = 0, b = 2 * c' in the model's terms: {', '.join(self._columns[:20])}."
            ) from None

    def quantities(self, text: str) -> list[Quantity]:
        try:
            found = [Quantity(written, _tree(clause)) for written, clause in self._clauses(text)]
            for quantity in found:
                quantity.at(self._zero)
        except _UNREADABLE:
            raise InputError(
                f"Cannot read the quantity {text!r}. Write numbers, + - * / **, "
                f"{', '.join(_FUNCTIONS)} and the model's terms: {', '.join(self._columns[:20])}."
            ) from None
        return found

    def _read_clause(self, clause: str) -> None:
        if alone := re.fullmatch(r"\s*_(\d+)\s*(==?\s*0\s*)?", clause):
            position, is_equation = int(alone[1]), bool(alone[2])
            is_column = position < len(self._columns)
            if self._names[position] in self._owners and not (is_equation and is_column):
                self.whole_terms.append(self._names[position])
                return
        sides = [Quantity(side, _tree(side)).at(self._zero) for side in re.split("==?", clause)]
        forms = [np.append(side.gradient, side.value) for side in sides]
        if max(side.degree for side in sides) > 1 or not np.isfinite(forms).all():
            raise ValueError("not linear")
        self.equations += [left - right for left, right in pairwise(forms)] or forms

    def _clauses(self, text: str) -> Iterator[tuple[str, str]]:
        """What stands between commas: as written, and with _0, _1… for the names."""
        start, at, pieces = 0, 0, list[str]()
        while at < len(text):
            piece, at = self._piece(text, at)
            if piece == ",":
                yield text[start : at - 1].strip(), "".join(pieces)
                start, pieces = at, []
            else:
                pieces.append(piece)
        yield text[start:].strip(), "".join(pieces)

    def _piece(self, text: str, at: int) -> tuple[str, int]:
        """A term wins over a function, so log(x) is the coefficient of log(x) if there is one."""
        if found := self._exact_name(text, at):
            return f" _{self._positions[found[0]]} ", found[1]
        if not _NAME_START.match(text, at):
            piece = number[0] if (number := _NUMBER.match(text, at)) else text[at]
            return "**" if piece == "^" else piece, at + len(piece)
        parts, end = _parts(text, at)
        try:
            name = self._by_parts[frozenset((_spelt(f), suffix) for f, suffix in parts)]
        except _UNREADABLE:
            if not (call := _CALL.match(text, at)) or call[1] not in _FUNCTIONS:
                raise
            return f"{call[1]}(", call.end()
        return f" _{self._positions[name]} ", end

    def _exact_name(self, text: str, at: int) -> tuple[str, int] | None:
        for name in self._longest_first:
            for written in name, f"`{name}`":
                end = at + len(written)
                if written and text.startswith(written, at) and not _CONTINUES.match(text, end):
                    return name, end
        return None

    @cached_property
    def _by_parts(self) -> dict[frozenset[tuple[str, str]], str]:
        return {frozenset(_parts(name, 0, whole=True)[0]): name for name in self._names}


def _parts(text: str, at: int, whole: bool = False) -> tuple[list[tuple[str, str]], int]:
    """A name such as x:g[T.b] as (factor, level) pairs, and where it ends."""
    parts, depth, in_level = [["", ""]], 0, False
    while match := _TOKEN.match(text, at):
        token = text[at] if in_level and depth else match[0]  # a level is any text, unquoted
        mark = token.strip()
        if not depth and mark == ":":
            parts.append(["", ""])
            in_level = False
        elif depth or whole or re.match(r"[\w.`(\[{]", mark):
            in_level = in_level or (not depth and mark == "[")
            opens, closes = ({"["}, {"]"}) if in_level else ({"(", "[", "{"}, {")", "]", "}"})
            depth += (mark in opens) - (mark in closes)
            parts[-1][in_level] += token
        else:
            break
        at += len(token)
    return [(factor, level) for factor, level in parts], at


def _spelt(factor: str) -> str:
    """As a formula would name it."""
    from plumbfit.formula.grammar import parse

    ((parsed,),) = parse(f"`the target` ~ {factor}").terms
    return parsed.name


def _tree(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body


class Tangent(NamedTuple):
    value: np.float64
    gradient: Floats
    degree: int  # 0 for a constant, 1 if it is linear, and more if it is not


def _tangent(tree: ast.expr, coef: Floats) -> Tangent:
    """The tree is only walked. Nothing in it runs."""
    match tree:
        case ast.Constant(int() | float() as number):
            return Tangent(np.float64(number), np.zeros(len(coef)), 0)
        case ast.Name(name) if int(name[1:]) < len(coef):
            return Tangent(coef[int(name[1:])], np.eye(1, len(coef), int(name[1:])).ravel(), 1)
        case ast.UnaryOp(ast.UAdd(), operand):
            return _tangent(operand, coef)
        case ast.UnaryOp(ast.USub(), operand):
            a = _tangent(operand, coef)
            return Tangent(-a.value, -a.gradient, a.degree)
        case ast.Call(ast.Name(name), [argument], []):
            a = _tangent(argument, coef)
            slope = float(DERIVATIVES[name](np.array(a.value)))
            return _chained(getattr(np, name)(a.value), 2 * a.degree, (a, slope))
        case ast.BinOp(left, operator, right):
            return _operated(operator, _tangent(left, coef), _tangent(right, coef))
    raise ValueError("not arithmetic")


def _operated(operator: ast.operator, a: Tangent, b: Tangent) -> Tangent:
    x, y, most = a.value, b.value, max(a.degree, b.degree)
    match operator:
        case ast.Add():
            return _chained(x + y, most, (a, 1.0), (b, 1.0))
        case ast.Sub():
            return _chained(x - y, most, (a, 1.0), (b, -1.0))
        case ast.Mult():
            return _chained(x * y, a.degree + b.degree, (a, y), (b, x))
        case ast.Div():
            return _chained(x / y, a.degree + 2 * b.degree, (a, 1 / y), (b, -x / y / y))
        case ast.Pow():
            return _chained(x**y, 2 * most, (a, y * x ** (y - 1)), (b, x**y * np.log(x)))
    raise ValueError("not arithmetic")


def _chained(value: np.float64, degree: int, *slopes: tuple[Tangent, float]) -> Tangent:
    parts = [part.gradient * (slope if part.degree else 0.0) for part, slope in slopes]
    return Tangent(value, np.sum(parts, axis=0), degree)
