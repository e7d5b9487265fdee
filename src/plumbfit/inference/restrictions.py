"""Hypotheses as people write them: equations in the coefficients, and whole terms."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.checks import finite_array, finite_vector
from plumbfit.design.inputs import Inputs
from plumbfit.errors import InputError

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?![\w.])")
_NAME_START = re.compile(r"[^\W\d]|[`{]")
_CONTINUES = re.compile(r"[\w.]|\[|\s*[(:]")  # what follows makes a longer name
_TOKEN = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\s*:\s*|\s*\(|.""", re.S)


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
    count = len(matrix)
    return Restrictions(
        matrix, np.zeros(count) if values is None else finite_vector("values", values, count)
    )


class _Reader:
    def __init__(self, inputs: Inputs) -> None:
        self._columns, self._owners = inputs.terms, set(inputs.owners)
        self._names = list(dict.fromkeys([*inputs.terms, *inputs.owners]))
        self._positions = {name: position for position, name in enumerate(self._names)}
        self._longest_first = sorted(self._names, key=len, reverse=True)
        self.equations: list[Floats] = []
        self.whole_terms: list[str] = []

    def read(self, text: str) -> None:
        try:
            for clause in "".join(self._with_stand_ins(text)).split(","):
                self._read_clause(clause)
        except (SyntaxError, ValueError, LookupError, RecursionError, MemoryError, OverflowError):
            raise InputError(
                f"Cannot read the restriction {text!r}. Write a term, or linear equations such as "
                f"'a = 0, b = 2 * c' in the model's terms: {', '.join(self._columns[:20])}."
            ) from None

    def _read_clause(self, clause: str) -> None:
        if alone := re.fullmatch(r"\s*_(\d+)\s*(==?\s*0\s*)?", clause):
            position, is_equation = int(alone[1]), bool(alone[2])
            is_column = position < len(self._columns)
            if self._names[position] in self._owners and not (is_equation and is_column):
                self.whole_terms.append(self._names[position])
                return
        sides = [ast.parse(side.strip(), mode="eval").body for side in re.split("==?", clause)]
        forms = [_linear(side, len(self._columns)) for side in sides]
        if not np.isfinite(forms).all():
            raise OverflowError
        self.equations += [left - right for left, right in pairwise(forms)] or forms

    def _with_stand_ins(self, text: str) -> Iterator[str]:
        """The text in pieces, with _0, _1… for the names."""
        at = 0
        while at < len(text):
            if found := self._exact_name(text, at):
                name, at = found
            elif _NAME_START.match(text, at):
                parts, at = _parts(text, at)
                name = self._by_parts[frozenset((_spelt(f), suffix) for f, suffix in parts)]
            else:
                piece = number[0] if (number := _NUMBER.match(text, at)) else text[at]
                at += len(piece)
                yield piece
                continue
            yield f" _{self._positions[name]} "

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


def _linear(tree: ast.expr, size: int) -> Floats:
    """The coefficient of each term in an expression, and then its constant."""
    match tree:
        case ast.Constant(int() | float() as number):
            return np.append(np.zeros(size), float(number))
        case ast.Name(name) if int(name[1:]) < size:
            return np.eye(1, size + 1, int(name[1:])).ravel()
        case ast.UnaryOp(ast.UAdd(), operand):
            return _linear(operand, size)
        case ast.UnaryOp(ast.USub(), operand):
            return -_linear(operand, size)
        case ast.BinOp(left, op, right):
            a, b = _linear(left, size), _linear(right, size)
            if isinstance(op, ast.Add | ast.Sub):
                return a + b if isinstance(op, ast.Add) else a - b
            if isinstance(op, ast.Mult) and not (a[:-1].any() and b[:-1].any()):
                return a * float(b[-1]) if a[:-1].any() else b * float(a[-1])
            if isinstance(op, ast.Div) and b[-1] and not b[:-1].any():
                return a / float(b[-1])
    raise ValueError("not linear")
