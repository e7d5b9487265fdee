"""The inside of a factor, or a filter. Python's parser reads it, and nothing is executed."""

import ast
import keyword
import math
import re
import warnings
from functools import lru_cache
from itertools import pairwise

import numpy as np

from plumbfit.core.data.doubles import EXACT_INTEGERS
from plumbfit.errors import InputError
from plumbfit.formula.transform import Transform
from plumbfit.formula.transforms import FUNCTIONS, function_meant
from plumbfit.formula.transforms.arithmetic import NUMPY_FUNCTIONS, Constant, Operation, Variable
from plumbfit.formula.transforms.logic import Comparison, Connective, Date, Known, Membership
from plumbfit.sources.columns.kinds import Level, Need, Use

MOST_NESTING = 50
QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""

_TOKEN = re.compile(
    rf"{QUOTED}|\d[\w.]*|[^\W\d]\w*(?:\.\w+)*|%in%|&&?|\|\|?|[!=]=?|\s+|.", re.DOTALL
)
_PLAIN_NAME = re.compile(r"[A-Za-z]\w*(\.[A-Za-z]\w*)*", re.ASCII)
# Python's words for these bind as loosely as R's symbols do.
_IN_PYTHON = {
    "^": "**",
    "&": " and ",
    "&&": " and ",
    "|": " or ",
    "||": " or ",
    "!": " not ",
    "%in%": " in ",
}
_IN_FORMULAS = {" and ": " & ", " or ": " | "}
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_QUOTED_WORDS = ("`TRUE`", "`FALSE`", "`pi`")
_INFINITIES = ("Inf", "inf", "np.inf")
_MOST_OPERANDS = 10
_LISTED = ", ".join(FUNCTIONS)


@lru_cache(256)
def parse_expression(text: str) -> tuple[str, Transform]:
    """Its name, which is the text in one standard spelling, and its transform."""
    reader = _Reader(text)
    try:
        with warnings.catch_warnings(action="ignore"):  # Python's, about code that never runs
            tree = ast.parse(reader.code, mode="eval").body
        transform = reader.transform(tree, 0, whole=True)
        return reader.shown(tree), transform
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        bare = re.sub(QUOTED, "", text)
        hint = (
            "Compare with ==, not =."
            if re.search(r"^[^(]*[^<>=!]=[^=]", bare)
            else (
                "Put back quotes around a name that has spaces or symbols, and quotes around text."
            )
        )
        raise InputError(f"Cannot parse {text[:200]!r}. {hint}") from None


def pi_as_column(text: str) -> str:
    """For data that has a column named pi, which hides the number as it does in R."""
    return re.sub(rf"{QUOTED}|[\w.]+", lambda m: "`pi`" if m[0] == "pi" else m[0], text)


class _Reader:
    def __init__(self, text: str) -> None:
        self._columns: dict[str, str] = {}  # for each stand-in
        self._written: dict[str, str] = {}
        self._stand_ins: dict[str, str] = {}
        tokens = [token for token in _TOKEN.findall(text) if not token.isspace()]
        code, follows_operand = [], False
        for token, following in pairwise([*tokens, ""]):
            is_word = _is_operator_word(token, follows_operand, following)
            code.append(f" {token} " if is_word else self._python(token, following))
            follows_operand = not is_word and bool(re.match(r"""[\w`'")\]]""", token[-1]))
        self.code = _joined(text, code)

    def _python(self, token: str, following: str) -> str:
        """Any column or parameter gets a name that Python takes for one, and keeps as it is."""
        is_quoted = len(token) > 1 and token[0] == token[-1] == "`"
        if not (is_quoted or token[0].isalpha() or token[0] == "_") or token in ("True", "False"):
            return _IN_PYTHON.get(token, token)
        name = token[1:-1] if is_quoted else token
        is_taken = any(map(keyword.iskeyword, name.split("."))) or token in _QUOTED_WORDS
        if _PLAIN_NAME.fullmatch(name) and not (is_taken or ("." in name and following == "=")):
            return name
        if not is_quoted and ("._" in name or name.startswith("__")):
            raise InputError(
                f"{name[:80]} is not allowed in a formula. A column needs back quotes."
            )
        stand_in = self._stand_ins.setdefault(token, f"_{len(self._stand_ins)}_")
        self._columns[stand_in], self._written[stand_in] = name, token
        if token == "`pi`":  # `pi_as_column` quotes it, which must not rename its term
            self._written[stand_in] = name
        return stand_in

    def shown(self, tree: ast.expr) -> str:
        def respelt(match: re.Match[str]) -> str:
            return self._written.get(match[0]) or _IN_FORMULAS.get(match[0]) or match[0]

        text = re.sub(
            rf"{QUOTED}|\bnot (?!in\b)",
            lambda m: "!" if m[0] == "not " else m[0],
            ast.unparse(tree),
        )
        return re.sub(rf"{QUOTED}| and | or |\w+", respelt, text)

    def name(self, tree: ast.expr) -> str | None:
        """A column's or a function's. R's may hold dots."""
        parts = []
        while isinstance(tree, ast.Attribute):
            parts.append(tree.attr)
            tree = tree.value
        if not isinstance(tree, ast.Name):
            return None
        return ".".join([self._columns.get(tree.id, tree.id), *reversed(parts)])

    def items(self, tree: ast.expr) -> list[ast.expr]:
        """Of a list in [], () or c(); anything else is its own only item."""
        is_r_list = isinstance(tree, ast.Call) and self.name(tree.func) == "c" and not tree.keywords
        return getattr(tree, "args" if is_r_list else "elts", [tree])

    def transform(self, tree: ast.expr, depth: int, whole: bool = False) -> Transform:
        if depth > MOST_NESTING:
            raise InputError(
                f"An expression is nested more than {MOST_NESTING} deep, which is the limit."
            )
        if isinstance(value := _literal(tree), int | float):
            if not abs(value) < math.inf or abs(value) > 1e308:
                raise InputError("A number in the formula is too large for float64.")
            return Constant(
                float(value), float(value - int(float(value))) if isinstance(value, int) else 0.0
            )
        if isinstance(tree, ast.Name) and tree.id == "pi":
            return Constant(math.pi)
        if (name := self.name(tree)) is not None and not (
            isinstance(tree, ast.Attribute) and name[:3] == "np."
        ):
            return Variable.number(name)
        depth += 1
        match tree:
            case ast.UnaryOp(ast.USub(), operand):
                return Operation("*", Constant(-1.0), self.transform(operand, depth))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.transform(operand, depth)
            case ast.UnaryOp(ast.Not(), operand):
                return Connective("not", (self.transform(operand, depth),))
            case ast.BoolOp(word, operands):
                parts = tuple(self.transform(operand, depth) for operand in operands)
                return Connective("and" if isinstance(word, ast.And) else "or", parts)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                sides = self.transform(left, depth), self.transform(right, depth)
                return Operation(_ARITHMETIC[type(op)], *sides)
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
                return _negated(self._membership(left, right, depth), isinstance(op, ast.NotIn))
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                return self._comparison(_COMPARISONS[type(op)], left, right, depth)
            case ast.Call():
                return self._call(_Call(self, tree, depth, whole))
        raise InputError(
            f"{self.shown(tree)[:80]} is not allowed in a formula. Use numbers, columns, + - * / "
            f"**, one comparison at a time, & | ! and in, and {_LISTED}."
        )

    def _call(self, call: "_Call") -> Transform:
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

    def _comparison(self, symbol: str, left: ast.expr, right: ast.expr, depth: int) -> Transform:
        for side, value in ((left, _literal(right)), (right, _literal(left))):
            if symbol in ("==", "!=") and _is_label(value) and (column := self._column(side)):
                assert value is not None
                return _negated(Membership(column, (value,), True), symbol == "!=")
        return Comparison(symbol, self._compared(left, depth), self._compared(right, depth))

    def _column(self, tree: ast.expr) -> Use | None:
        name = self.name(tree)
        return None if name is None or _literal(tree) is not None else Use(name, Need.LABEL)

    def _compared(self, tree: ast.expr, depth: int) -> Transform:
        if not isinstance(text := _literal(tree), str):
            return self.transform(tree, depth)
        if np.isnan((date := Date(text)).days).any():
            raise InputError(
                f"{text[:80]!r} is not allowed here. Text is compared with a column by ==, != or "
                "in, and only a date like '2024-12-31' by order."
            )
        return date

    def _membership(self, left: ast.expr, right: ast.expr, depth: int) -> Transform:
        items = self.items(right)
        values = tuple(value for item in items if (value := _literal(item)) is not None)
        if len(values) < len(items):
            raise InputError(
                f"{self.shown(right)[:80]} is not allowed after in. List numbers or text, as in "
                "['a', 'b'] or c(1, 2)."
            )
        if (not values or any(map(_is_label, values))) and (column := self._column(left)):
            return Membership(column, values, False)
        tests = tuple(self._comparison("==", left, item, depth) for item in items)
        return Known(Connective("or", tests or (Constant(0.0),)))


class _Call:
    def __init__(self, reader: _Reader, tree: ast.expr, depth: int, whole: bool = False) -> None:
        self._reader, self._depth, self._given = reader, depth, dict[str, ast.expr]()
        self._call = tree if isinstance(tree, ast.Call) else ast.Call(tree, [], [])
        self.text, self.is_whole = reader.shown(tree), whole
        name = reader.name(self._call.func) or reader.shown(self._call.func)[:80]
        self.function = name[3:] if name[:3] == "np." and name[3:] in NUMPY_FUNCTIONS else name

    def expect(self, *parameters: str, required: int = 1) -> None:
        call = self._call
        given = dict(zip(parameters, call.args, strict=False))
        spellings = {_parameter(name): name for name in parameters}
        for argument in call.keywords:
            name = str(self._reader.name(ast.Name(str(argument.arg))))
            given[spellings.get(_parameter(name), name)] = argument.value
        too_many = len(given) < len(call.args) + len(call.keywords) or set(given) - set(parameters)
        if too_many or not given.keys() >= set(parameters[:required]):
            takes = f"the arguments {', '.join(parameters)}" if parameters[1:] else "one argument"
            takes = takes if parameters else "no arguments"
            raise InputError(f"In {self.text}, {self.function} takes {takes}.")
        self._given = given

    def has(self, parameter: str) -> bool:
        return parameter in self._given

    def transform(self, parameter: str, whole: bool = False) -> Transform:
        return self._reader.transform(self._given[parameter], self._depth, whole)

    def transforms(self) -> list[Transform]:
        if self._call.keywords or not 2 <= len(self._call.args) <= _MOST_OPERANDS:
            raise InputError(
                f"In {self.text}, {self.function} takes 2 to {_MOST_OPERANDS} arguments, unnamed."
            )
        return [self._reader.transform(tree, self._depth) for tree in self._call.args]

    def literals(self, parameter: str) -> list[Level] | None:
        if not self.has(parameter):
            return None
        values: list[Level] = []
        for item in self._reader.items(self._given[parameter]):
            if (text := ast.unparse(item)).removeprefix("-") in _INFINITIES:
                values.append(-math.inf if text[0] == "-" else math.inf)
            elif (value := _literal(item)) is not None:
                values.append(value)
            else:
                raise InputError(
                    f"In {self.text}, {parameter} must be written out, as in [1, 2] or c(1, 2)."
                )
        return values

    def whole_number(self, parameter: str, least: int, most: int, default: int = 1) -> int:
        value = self.literal(parameter) if self.has(parameter) else default
        if type(value) is not int or not least <= value <= most:
            raise InputError(
                f"In {self.text}, the {parameter} must be a whole number from {least} to {most}."
            )
        return value

    def flag(self, parameter: str, default: bool = False) -> bool:
        if not isinstance(
            value := self.literal(parameter) if self.has(parameter) else default, bool
        ):
            raise InputError(f"In {self.text}, {parameter} must be True or False.")
        return value

    def literal(self, parameter: str) -> Level | None:
        return _literal(self._given[parameter]) if self.has(parameter) else None

    def inner(self, parameter: str) -> "_Call":
        return _Call(self._reader, self._given[parameter], self._depth + 1)


def _parameter(name: str) -> str:
    """R's Boundary.knots may be written boundary_knots."""
    return name.replace(".", "_").lower() if "." in name else name


def _is_operator_word(token: str, follows_operand: bool, following: str) -> bool:
    """Whether this is Python's in, and, or or not, rather than a column of that name."""
    if token == "not":
        return (
            following == "in"
            if follows_operand
            else bool(re.match(r"(?!(in|and|or)$)[\w`(!]", following))
        )
    return token in ("in", "and", "or") and (follows_operand or following in ("[", "(", "c"))


def _joined(text: str, code: list[str]) -> str:
    """The tokens with spaces where the text has them, all on one line."""
    tokens = iter(code)
    return "".join(
        " " if token.isspace() else next(tokens) for token in _TOKEN.findall(text)
    ).strip()


def _is_label(value: Level | None) -> bool:
    """Text, or an id too long for arithmetic."""
    return isinstance(value, str) or (isinstance(value, int) and abs(value) > EXACT_INTEGERS)


def _negated(test: Transform, wanted: bool) -> Transform:
    return Connective("not", (test,)) if wanted else test


def _literal(tree: ast.expr) -> Level | None:
    match tree:
        case ast.Constant(int() | float() | str() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.Name("TRUE" | "FALSE" as word):
            return word == "TRUE"
    return None
