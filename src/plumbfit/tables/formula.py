"""A formula's text as a target and terms. formulaic parses it; nothing in it is executed."""

import functools
import keyword
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, OrderedSet, Term, Token

from plumbfit.core.moments import TERM_LIMIT
from plumbfit.errors import InputError
from plumbfit.tables.batch import Need
from plumbfit.tables.expressions import MOST_NESTING, Apply, Checker, Factor, Learned, Name, walk

MOST_CHARACTERS = 200_000
MOST_FACTORS_A_TERM = 8

_MOST_PRODUCTS = 40 * TERM_LIMIT  # formed while expanding, before repeats are removed
_QUOTED = re.compile(r"""`([^`]*)`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\^""")


@dataclass(frozen=True)
class Formula:
    text: str
    target: Factor
    terms: tuple[tuple[Factor, ...], ...]  # without the intercept
    intercept: bool
    dot: tuple[str, ...] | None  # the columns that `.` stands for; None without one
    mentioned: tuple[str, ...]  # every column named, even to be taken out
    absent: tuple[str, ...]  # terms that - takes out although they are not there

    @functools.cached_property
    def factors(self) -> dict[str, Factor]:
        return {factor.name: factor for term in self.terms for factor in term}

    @functools.cached_property
    def learned(self) -> list[Learned]:
        """Each center, scale and poly, inner ones first."""
        nodes = (node for f in (self.target, *self.factors.values()) for node in walk(f.node))
        return list({node.key: node for node in nodes if isinstance(node, Learned)}.values())

    @functools.cached_property
    def computed_columns(self) -> int:
        """About how many columns must be worked out, rather than used as they are."""
        plain = (len(term) == 1 and term[0].node == Name(term[0].name) for term in self.terms)
        return sum(
            _width(term) for term, as_it_is in zip(self.terms, plain, strict=True) if not as_it_is
        )

    def needs(self, with_target: bool = True) -> dict[str, Need]:
        found = [(name, Need.NUMBER) for name in columns_in(self.target)] if with_target else []
        for factor in self.factors.values():
            if isinstance(factor.node, Name) and not factor.raw_degree:
                found.append((factor.node.column, Need.LABEL if factor.categorical else Need.ANY))
                continue
            nodes = walk(factor.node)
            texts = [n.arguments[0] for n in nodes if isinstance(n, Apply) and n.symbol[:2] == "is"]
            found += [
                (n.column, Need.LABEL if n in texts else Need.NUMBER)
                for n in nodes
                if isinstance(n, Name)
            ]
        return strongest(found)


def strongest(uses: Iterable[tuple[str, Need]]) -> dict[str, Need]:
    needs: dict[str, Need] = {}
    for name, need in uses:
        needs[name] = max(need, needs.get(name, need), key=list(Need).index)
    return needs


def columns_in(factor: Factor) -> list[str]:
    return [node.column for node in walk(factor.node) if isinstance(node, Name)]


def parse(text: str, dot: Sequence[str] = ()) -> Formula:
    """`dot` lists the columns that `.` stands for."""
    if not isinstance(text, str):
        raise InputError(
            f'The formula must be text such as "y ~ x", not a {type(text).__name__}. '
            "For arrays, use fit_arrays."
        )
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"The formula has {len(text):,} characters; the limit on its length is "
            f"{MOST_CHARACTERS:,}. Write . for all the other columns."
        )
    return _parse(text, tuple(dot))


@functools.lru_cache(64)
def _parse(text: str, dot: tuple[str, ...]) -> Formula:
    expander = _Expander(text, dot)
    try:
        return expander.formula()
    except (
        FormulaicError,
        SyntaxError,
        RecursionError,
        MemoryError,
        IndexError,
        ValueError,
    ) as error:
        if isinstance(error, InputError):
            raise
        cause = expander.checker.shown(str(error).partition("\n")[0])
        raise InputError(
            f"Cannot parse the formula {text[:200]!r}: {cause.rstrip('.')}. Write it like "
            '"y ~ x + log(z)", with back quotes around a name that has spaces or symbols.'
        ) from None


class _Expander:
    """Applies formulaic's operators one at a time, so that size is checked before each."""

    def __init__(self, text: str, dot: tuple[str, ...]) -> None:
        self._text, self._dot, self._has_dot = text, dot, False
        self._stand_ins: dict[str, str] = {}
        self._quoted: dict[str, str] = {}
        self._prefix = "_q" + "q" * max(
            map(len, re.findall("(?<=_)q+", text + " ".join(dot))), default=0
        )
        self.checker = Checker(self._quoted)
        self._factors: dict[str, Factor] = {}
        self._products = 0
        self._absent: list[str] = []

    def _stand_in(self, name: str) -> str:
        """A plain name for any column, so that none is taken for syntax."""
        if re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)*", name, re.ASCII) and not keyword.iskeyword(
            name
        ):
            return name
        if name not in self._stand_ins:
            self._stand_ins[name] = f"{self._prefix}{len(self._stand_ins)}"
            self._quoted[self._stand_ins[name]] = name
        return self._stand_ins[name]

    def _tree(self) -> Any:
        # Python binds ^ more loosely than +, so it becomes ** before anything parses it.
        code = _QUOTED.sub(
            lambda m: "**" if m[0] == "^" else m[0] if m[1] is None else self._stand_in(m[1]),
            self._text,
        )
        bare, depth = _QUOTED.sub("", code), 0
        for bracket in re.findall(r"[][(){}]", bare):
            depth += 1 if bracket in "([{" else -1
            if depth > MOST_NESTING:
                raise InputError(
                    f"The formula is nested more than {MOST_NESTING} deep, which is the limit."
                )
        if "|" in bare:
            raise InputError(
                "A formula cannot use |. For a category's fixed effects, write + C(column)."
            )
        tree = DefaultFormulaParser().get_ast(code)
        if not (isinstance(tree, ASTNode) and tree.operator.symbol == "~" and len(tree.args) == 2):
            raise InputError(
                f'The formula {self._text[:200]!r} needs a target and a ~, as in "y ~ x".'
            )
        return tree

    def formula(self) -> Formula:
        left, right = self._tree().args
        if not isinstance(left, Token) or left.kind is Token.Kind.VALUE:
            raise InputError(
                "The left of ~ must be one column or one function. For arithmetic write I(y / "
                "1000), and put back quotes around a name that has spaces or symbols."
            )
        ((target,),) = (self._factors_of(term) for term in self._terms(left))
        terms = sorted(map(self._factors_of, self._terms(right)), key=len)
        if not terms and not self._has_dot:
            raise InputError("The formula has no terms. For the mean alone, write y ~ 1.")
        if target.categorical or target.suffixes != [""]:
            raise InputError(
                f"The target must be one column of numbers, which {target.name} is not."
            )
        if (target,) in terms:
            raise InputError(f"{target.name} is on both sides of ~. Take it out of the right.")
        _check_terms(sum(map(_width, filter(None, terms))), TERM_LIMIT)
        named = [name for factor in self._factors.values() for name in columns_in(factor)]
        dot = self._dot if self._has_dot else None
        return Formula(
            self._text,
            target,
            tuple(filter(None, terms)),
            () in terms,
            dot,
            tuple(dict.fromkeys(named)),
            () if self._has_dot else tuple(self._absent),
        )

    def _factors_of(self, term: Term) -> tuple[Factor, ...]:
        if str(term) == "1":
            return ()
        if any(factor.expr not in self._factors for factor in term.factors):
            raise InputError(
                f"The term {self.checker.shown(str(term))} has a constant in it. Outside a "
                "function, operators join terms: write arithmetic inside I(), as in I(x / 100)."
            )
        if len(term.factors) > MOST_FACTORS_A_TERM:
            raise InputError(
                f"A term joins more than {MOST_FACTORS_A_TERM} factors, which is the limit."
            )
        return tuple(self._factors.get(f.expr) or self.checker.column(f.expr) for f in term.factors)

    def _terms(self, root: Any) -> list[Term]:
        """Post-order, without recursion: a sum of thousands of terms is that deep."""
        pending: list[tuple[Any, bool]] = [(root, False)]
        results: list[dict[Term, None]] = []
        while pending:
            node, ready = pending.pop()
            if isinstance(node, Token):
                results.append(self._leaf(node))
            elif not ready:
                pending += [(node, True), *((arg, False) for arg in reversed(node.args))]
            else:
                arguments = [results.pop() for _ in node.args][::-1]
                results.append(self._apply(node.operator, arguments))
                _check_terms(len(results[-1]) - 1, TERM_LIMIT)
        return list(results[0])

    def _leaf(self, token: Token) -> dict[Term, None]:
        if token.kind is Token.Kind.PYTHON:
            self._factors[token.token] = self.checker.factor(token.token)
        elif token.kind is Token.Kind.NAME:
            self._factors[token.token] = self.checker.column(token.token)
        return dict.fromkeys(token.to_terms())

    def _apply(self, operator: Any, arguments: list[dict[Term, None]]) -> dict[Term, None]:
        if operator.symbol == ".":
            self._has_dot = True
            tokens = (Token(self._stand_in(name), kind=Token.Kind.NAME) for name in self._dot)
            return {term: None for token in tokens for term in self._leaf(token)}
        if len(arguments) == 1:
            return arguments[0] if operator.symbol == "+" else {}
        left, right = arguments
        if operator.symbol == "+":
            left.update(right)
            return left
        if operator.symbol == "-":
            absent = [str(term) for term in right if left.pop(term, True)]
            self._absent += [self.checker.shown(term) for term in absent if term != "1"]
            return left
        if len(left) == 1 and (operator.symbol == "**" or left == right):
            name, power = (self.checker.shown(str(next(iter(side), ""))) for side in arguments)
            raise InputError(
                f"Outside a function, {name} times itself is just {name}. For a power, write "
                f"I({name}**{power if operator.symbol == '**' else 2})."
            )
        if operator.symbol == "**":
            return self._power(left, right)
        self._spend(len(left) * len(right))
        if not (left and right):  # as while `.` is not yet known
            return {} if operator.symbol == ":" else left | right
        return dict.fromkeys(operator.to_terms(OrderedSet(left), OrderedSet(right)))

    def _power(self, base: dict[Term, None], exponent: dict[Term, None]) -> dict[Term, None]:
        text = " ".join(map(str, exponent))
        if not text.isdecimal() or int(text) < 1:
            raise InputError(
                "In (a + b)**n, n must be a whole number. For arithmetic, write I((a + b)**n)."
            )
        result = base
        for _ in range(min(int(text), len(base)) - 1):
            self._spend(len(result) * len(base))
            result = dict.fromkeys(a * b for a in result for b in base)
            _check_terms(len(result), TERM_LIMIT)
        return result

    def _spend(self, products: int) -> None:
        self._products += products
        _check_terms(self._products, _MOST_PRODUCTS)


def _width(term: tuple[Factor, ...]) -> int:
    """Its columns, counting each category as one."""
    return math.prod(len(factor.suffixes) for factor in term)


def _check_terms(count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"The formula expands past the limit of {TERM_LIMIT:,} terms. Use fewer columns or "
            "interactions, or give fit_arrays a dense or sparse matrix."
        )
