"""The text of an expression as a tree, and the arguments of its calls. Nothing is executed."""

import ast
import keyword
import math
import re
import warnings
from collections.abc import Callable
from itertools import pairwise

from plumbfit.errors import InputError
from plumbfit.formula.transform import Transform
from plumbfit.sources.columns.kinds import Level

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
NUMPY_FUNCTIONS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")

_TOKEN = re.compile(
    rf"((?:\s|\\\r?\n)*)({QUOTED}|\d[\w.]*|[^\W\d]\w*(?:\.\w+)*|%in%|&&?|\|\|?|[!=]=?|.)",
    re.DOTALL,
)
_QUOTE_OR_COMMENT = re.compile(rf"({QUOTED})|(#).*")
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
_IN_FORMULAS = {" and ": " & ", " or ": " | ", "not ": "!"}
_QUOTED_WORDS = ("`TRUE`", "`FALSE`", "`pi`")
_INFINITIES = ("Inf", "inf", "np.inf")
_MOST_OPERANDS = 10


class Syntax:
    """Python's parser reads the text, once R's symbols and any odd names are respelt for it."""

    def __init__(self, text: str) -> None:
        self._stand_ins: dict[str, str] = {}  # for each name that Python would misread
        self._written: dict[str, str] = {}  # for each stand-in
        tokens = _TOKEN.findall(without_comments(text))
        code, follows_operand = [], False
        for (gap, token), (_, following) in pairwise([*tokens, ("", "")]):
            is_word = _is_operator_word(token, follows_operand, following)
            code.append(" " if gap else "")
            code.append(f" {token} " if is_word else self._in_python(token, following))
            follows_operand = not is_word and bool(re.match(r"""[\w`'")\]]""", token[-1]))
        with warnings.catch_warnings(action="ignore"):  # Python's, about code that never runs
            self.tree = ast.parse("".join(code).strip(), mode="eval").body

    def _in_python(self, token: str, following: str) -> str:
        """Any column or parameter gets a name that Python takes for one, and keeps as it is."""
        is_quoted = len(token) > 1 and token[0] == token[-1] == "`"
        if not (is_quoted or token[0].isalpha() or token[0] == "_") or token in ("True", "False"):
            return _IN_PYTHON.get(token, token)
        name = token.strip("`")
        is_taken = any(map(keyword.iskeyword, name.split("."))) or token in _QUOTED_WORDS
        if _PLAIN_NAME.fullmatch(name) and not (is_taken or ("." in name and following == "=")):
            return name
        if not is_quoted and ("._" in name or name.startswith("__")):
            raise InputError(
                f"{name[:80]} is not allowed in a formula. A column needs back quotes."
            )
        stand_in = self._stand_ins.setdefault(token, f"_{len(self._stand_ins)}_")
        # `pi_as_column` adds these quotes, which must not rename a term.
        self._written[stand_in] = "pi" if token == "`pi`" else token
        return stand_in

    def shown(self, tree: ast.expr) -> str:
        """In one standard spelling."""
        spellings = self._written | _IN_FORMULAS
        pattern = rf"{QUOTED}| and | or |\bnot (?!in\b)|\w+"
        return re.sub(pattern, lambda match: spellings.get(match[0], match[0]), ast.unparse(tree))

    def name(self, tree: ast.expr) -> str | None:
        """A column's or a function's. R's may hold dots."""
        parts = []
        while isinstance(tree, ast.Attribute):
            parts.append(tree.attr)
            tree = tree.value
        if not isinstance(tree, ast.Name):
            return None
        return ".".join([self._written.get(tree.id, tree.id).strip("`"), *reversed(parts)])

    def items(self, tree: ast.expr) -> list[ast.expr]:
        """Of a list in [], () or c(); anything else is its own only item."""
        is_r_list = isinstance(tree, ast.Call) and self.name(tree.func) == "c" and not tree.keywords
        return getattr(tree, "args" if is_r_list else "elts", [tree])


def without_comments(text: str) -> str:
    return _QUOTE_OR_COMMENT.sub(r"\1", text).strip()


def refuse_slips(what: str, text: str) -> None:
    """Those that Python's parser would read as something else. A saved model may have them."""
    outline = _QUOTE_OR_COMMENT.sub(lambda match: match[2] or "''", text)
    if re.search(r"\w#", outline):
        raise InputError(
            f"{what} has a # straight after a name or a number. Put back quotes around a name "
            "that holds one, or a space before a comment."
        )
    if re.search(r"''[\s#]*''", outline):
        raise InputError(
            f"{what} has two texts side by side. Put a comma between those of a list, and "
            'write one that holds a quote as "O\'Brien".'
        )


def _is_operator_word(token: str, follows_operand: bool, following: str) -> bool:
    """Whether this is Python's in, and, or or not, rather than a column of that name."""
    if token != "not":
        return token in ("in", "and", "or") and (follows_operand or following in ("[", "(", "c"))
    if follows_operand:
        return following == "in"
    return bool(re.match(r"(?!(in|and|or)$)[\w`(!]", following))


def literal_of(tree: ast.expr) -> Level | None:
    """A number, text or truth value as written; None if it is anything else."""
    match tree:
        case ast.Constant(int() | float() | str() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.Name("TRUE" | "FALSE" as word):
            return word == "TRUE"
    return None


class Call:
    """A call in a formula, as the function that builds its transform sees it."""

    def __init__(
        self,
        syntax: Syntax,
        tree: ast.expr,
        read: Callable[[ast.expr, bool], Transform],
        is_whole: bool = False,
    ) -> None:
        """`read` gives an argument's transform. `is_whole`: a factor, not a part of arithmetic."""
        self._syntax, self._read, self._given = syntax, read, dict[str, ast.expr]()
        self._call = tree if isinstance(tree, ast.Call) else ast.Call(tree, [], [])
        self.text, self.is_whole = syntax.shown(tree), is_whole
        name = syntax.name(self._call.func) or syntax.shown(self._call.func)[:80]
        self.function = name[3:] if name[:3] == "np." and name[3:] in NUMPY_FUNCTIONS else name

    def error(self, problem: str) -> InputError:
        return InputError(f"In {self.text}, {problem}.")

    def expect(self, *parameters: str, required: int = 1) -> None:
        """Name the parameters, which the methods below then take."""
        call = self._call
        given = dict(zip(parameters, call.args, strict=False))
        spellings = {_parameter(name): name for name in parameters}
        for argument in call.keywords:
            name = str(self._syntax.name(ast.Name(str(argument.arg))))
            given[spellings.get(_parameter(name), name)] = argument.value
        too_many = len(given) < len(call.args) + len(call.keywords) or set(given) - set(parameters)
        if too_many or not given.keys() >= set(parameters[:required]):
            takes = f"the arguments {', '.join(parameters)}" if parameters[1:] else "one argument"
            raise self.error(f"{self.function} takes {takes if parameters else 'no arguments'}")
        self._given = given

    def has(self, parameter: str) -> bool:
        return parameter in self._given

    def transform(self, parameter: str, whole: bool = False) -> Transform:
        """With `whole`, the argument is read as if it were a factor."""
        return self._read(self._given[parameter], whole)

    def transforms(self) -> tuple[Transform, ...]:
        """Of a call that takes two arguments or more, with no names."""
        if self._call.keywords or not 2 <= len(self._call.args) <= _MOST_OPERANDS:
            raise self.error(f"{self.function} takes 2 to {_MOST_OPERANDS} arguments, unnamed")
        return tuple(self._read(tree, False) for tree in self._call.args)

    def literal(self, parameter: str, default: Level | None = None) -> Level | None:
        return literal_of(self._given[parameter]) if self.has(parameter) else default

    def literals(self, parameter: str) -> list[Level] | None:
        """A list in [] or c(), or one value; None if it is not given."""
        if not self.has(parameter):
            return None
        values: list[Level] = []
        for item in self._syntax.items(self._given[parameter]):
            if (text := ast.unparse(item)).removeprefix("-") in _INFINITIES:
                values.append(-math.inf if text[0] == "-" else math.inf)
            elif (value := literal_of(item)) is not None:
                values.append(value)
            else:
                raise self.error(f"{parameter} must be written out, as in [1, 2] or c(1, 2)")
        return values

    def whole_number(self, parameter: str, least: int, most: int, default: int = 1) -> int:
        value = self.literal(parameter, default)
        if type(value) is not int or not least <= value <= most:
            raise self.error(f"the {parameter} must be a whole number from {least} to {most}")
        return value

    def flag(self, parameter: str, default: bool = False) -> bool:
        if not isinstance(value := self.literal(parameter, default), bool):
            raise self.error(f"{parameter} must be True or False")
        return value

    def inner(self, parameter: str) -> "Call":
        """An argument that is itself a call, or a bare name, which is one with no arguments."""
        return Call(self._syntax, self._given[parameter], self._read)


def _parameter(name: str) -> str:
    """R's Boundary.knots may be written boundary_knots."""
    return name.replace(".", "_").lower() if "." in name else name
