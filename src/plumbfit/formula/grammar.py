"""From a formula's text to its terms, by the algebra of Wilkinson and Rogers."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from plumbfit.core.moments import TERM_LIMIT
from plumbfit.errors import InputError
from plumbfit.formula.expressions import MOST_NESTING, parse_expression
from plumbfit.formula.syntax import QUOTED
from plumbfit.formula.terms import Factor, Formula, Term, name_of, width_of, without_offsets
from plumbfit.formula.transforms.offsets import Offset
from plumbfit.sources.columns.kinds import Need

MOST_CHARACTERS = 200_000
MOST_FACTORS_A_TERM = 8
MOST_EFFECTS = 64

_MOST_PRODUCTS = 40 * TERM_LIMIT  # formed while expanding, before repeats are removed
_TOKEN = re.compile(r"\s*(?:(?P<word>[\w.]+)|(?P<quoted>`[^`]*`)|(?P<symbol>%in%|\*\*|\S))")
_BRACKET = re.compile(rf"{QUOTED}|[][(){{}}]")
_NUMBER = re.compile(r"\d+\.?\d*|\.\d+", re.ASCII)
_BINDING = {"*": 1, "/": 1, "%in%": 1, ":": 2, "**": 3}  # + and - bind least

_Terms: TypeAlias = dict[frozenset[str], Term]
"""In order, by the set of their factors' names. The empty set is the intercept."""


class _Token(NamedTuple):
    kind: str  # "name", "code", "number", "." or a symbol
    text: str


def parse(text: str, dot: Sequence[str] | None = None) -> Formula:
    """`dot` lists the columns that `.` stands for; None until the data is open."""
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
    return _parse(text, None if dot is None else tuple(dot))


@functools.lru_cache(64)
def _parse(text: str, columns: tuple[str, ...] | None) -> Formula:
    main, *others = _split(list(_tokens(text)), "|")
    effects, endogenous, instruments = _after_bars(text, others)
    beyond = [factor for term in (*effects.values(), *endogenous, *instruments) for factor in term]
    taken = dict.fromkeys(column for factor in beyond for column in factor.columns)
    dot = tuple(column for column in columns or () if column not in taken)
    sides = _split(main, "~")
    if len(sides) != 2 or not sides[0]:
        raise InputError(f'The formula {text[:200]!r} needs a target and a ~, as in "y ~ x".')
    target = _target(sides[0])
    expansion = _Expansion(text, sides[1], None if columns is None else dot)
    found = expansion.whole()
    terms, offset = without_offsets(tuple(sorted(filter(None, found.values()), key=len)))
    _require_apart(target, terms, endogenous, instruments)
    terms += endogenous + instruments
    if not (found or others or expansion.has_dot):
        raise InputError("The formula has no terms. For the mean alone, write y ~ 1.")
    if frozenset([target.name]) in found:
        raise InputError(f"{target.name} is on both sides of ~. Take it out of the right.")
    if max(map(len, terms), default=0) > MOST_FACTORS_A_TERM:
        raise InputError(
            f"A term joins more than {MOST_FACTORS_A_TERM} factors, which is the limit."
        )
    _require_few(sum(map(width_of, terms)), TERM_LIMIT)
    named = (
        column for factor in (target, *expansion.factors.values()) for column in factor.columns
    )
    formula = Formula(
        text,
        target,
        terms,
        intercept=frozenset() in found or bool(effects),  # which span it
        dot=dot if expansion.has_dot else None,
        mentioned=tuple(dict.fromkeys([*named, *taken])),
        absent=() if expansion.has_dot else tuple(expansion.absent),
        effects=effects,
        endogenous=endogenous,
        instruments=instruments,
        offset=offset,
        has_idle_zero=expansion.has_idle_zero and frozenset() in found and not effects,
    )
    if any(isinstance(transform, Offset) for transform in formula.transforms):
        raise InputError(
            "offset() must be a term of its own, before any |. For a product, write offset(a * b)."
        )
    return formula


def _after_bars(
    text: str, parts: list[list[_Token]]
) -> tuple[dict[str, Term], tuple[Term, ...], tuple[Term, ...]]:
    """The absorbed effects, the endogenous terms and the instruments."""
    sides = [_split(part, "~") for part in parts]
    if [len(part) for part in sides] not in ([], [1], [2], [1, 2]) or [] in chain(*sides):
        raise InputError(
            f'Cannot parse what follows | in {text[:200]!r}. Write "y ~ x | worker + year" for '
            'absorbed effects, "y ~ x | d ~ z" for instruments, or "y ~ x | worker | d ~ z".'
        )
    found: list[tuple[Term, ...]] = []
    for tokens in sides.pop() if sides and len(sides[-1]) == 2 else ():
        expansion = _Expansion(text, tokens, ())
        found.append(tuple(sorted(filter(None, expansion.whole().values()), key=len)))
        if expansion.has_dot or not found[-1]:
            raise InputError("Name the endogenous terms and the instruments, as in | d ~ z1 + z2.")
    endogenous, instruments = found or ((), ())
    return _effects(sides[0][0]) if sides else {}, endogenous, instruments


def _effects(tokens: list[_Token]) -> dict[str, Term]:
    terms = []
    for part in [] if tokens == [_Token("number", "0")] else _split(tokens, "+"):
        names, joints = part[::2], part[1::2]
        is_crossing = len(part) % 2 and all(token.text in (":", "^") for token in joints)
        are_columns = all(t.kind in ("name", "code") and not t.text.endswith("]") for t in names)
        if not (is_crossing and are_columns):
            raise InputError(
                "An absorbed effect is a column, or columns crossed as in region:year, and effects "
                "are joined by +. For a slope in each level, write C(column):x before the |."
            )
        terms.append(tuple(dict.fromkeys(_factor(token, Need.LABEL) for token in names)))
    for factor in (factor for term in terms for factor in term):
        if factor.transform.suffixes[1:] or any(reach.back for reach in factor.transform.reaches()):
            raise InputError(f"{factor.name} cannot be an absorbed effect. Make it a column first.")
    if len(terms) > MOST_EFFECTS:
        raise InputError(
            f"The formula absorbs more than {MOST_EFFECTS} effects, which is the limit."
        )
    return {name_of(term): term for term in _distinct(terms).values()}


def _require_apart(
    target: Factor,
    exogenous: Sequence[Term],
    endogenous: Sequence[Term],
    instruments: Sequence[Term],
) -> None:
    if not endogenous:
        return
    kinds = {"the target": [(target,)], "an endogenous term": endogenous}
    kinds |= {"an instrument": instruments, "an exogenous term": exogenous}
    seen: dict[frozenset[str], str] = {}
    for kind, terms in kinds.items():
        for key, term in _distinct(terms).items():
            if seen.setdefault(key, kind) != kind:
                raise InputError(
                    f"{name_of(term)} is both {seen[key]} and {kind}. Write it once: the terms "
                    "before the | are their own instruments."
                )


def _tokens(text: str) -> Iterator[_Token]:
    position = depth = 0
    while match := _TOKEN.match(text, position):
        word, quoted, symbol = match.groups()
        position = match.end()
        if symbol == "{" or (not symbol and text[position : position + 1] in ("(", "[")):
            start = match.start(match.lastindex or 0)
            position = _end_of_code(text, start)
            yield _Token("code", text[start + 1 : position - 1] if symbol else text[start:position])
        elif symbol:
            depth += (symbol == "(") - (symbol == ")")
            _require_shallow(depth)
            yield _Token("**" if symbol == "^" else symbol, symbol)
        elif quoted or not (word == "." or _NUMBER.fullmatch(word)):
            yield _Token("name", word or quoted[1:-1])
        else:
            yield _Token("." if word == "." else "number", word)


def _end_of_code(text: str, start: int) -> int:
    depth = 0
    for match in _BRACKET.finditer(text, start):
        if len(match[0]) == 1:
            depth += 1 if match[0] in "([{" else -1
            _require_shallow(depth)
            if not depth:
                return match.end()
    raise _unreadable(text, "a bracket never closes")


def _require_shallow(depth: int) -> None:
    if depth > MOST_NESTING:
        raise InputError(
            f"The formula is nested more than {MOST_NESTING} deep, which is the limit."
        )


def _unreadable(text: str, cause: str) -> InputError:
    return InputError(
        f'Cannot parse the formula {text[:200]!r}: {cause}. Write it like "y ~ x + log(z)", with '
        "back quotes around a name that has spaces or symbols."
    )


def _split(tokens: list[_Token], symbol: str) -> list[list[_Token]]:
    """At each such symbol outside brackets."""
    parts, depth = [list[_Token]()], 0
    for token in tokens:
        depth += (token.kind == "(") - (token.kind == ")")
        if token.kind == symbol and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _factor(token: _Token, need: Need) -> Factor:
    if token.kind == "name":
        return Factor.of_column(token.text, need)
    return Factor(*parse_expression(token.text))


def _target(tokens: list[_Token]) -> Factor:
    while len(tokens) > 2 and (tokens[0].kind, tokens[-1].kind) == ("(", ")"):
        tokens = tokens[1:-1]
    if len(tokens) > 1 or tokens[0].kind not in ("name", "code"):
        raise InputError(
            "The left of ~ must be one column or one function. For arithmetic write I(y / 1000), "
            "and put back quotes around a name that has spaces or symbols."
        )
    target = _factor(tokens[0], Need.NUMBER)
    if target.transform.stands_alone:
        raise InputError(f"The target must be one column of numbers, which {target.name} is not.")
    return target


class _Expansion:
    """Applies the operators as it reads them, so that size is checked before each."""

    def __init__(self, text: str, tokens: list[_Token], dot: tuple[str, ...] | None) -> None:
        self._text, self._unread, self._dot = text, [_Token("end", "the end"), *tokens[::-1]], dot
        self._products = 0
        self.has_dot = self.has_idle_zero = False
        self.absent: list[str] = []
        self.factors: dict[str, Factor] = {}

    @property
    def _next(self) -> str:
        return self._unread[-1].kind

    def whole(self) -> _Terms:
        intercept: _Terms = {frozenset(): ()}
        return intercept if self._next == "end" else self._sum(intercept, "end")

    def _sum(self, terms: _Terms, closing: str) -> _Terms:
        while True:
            adds = True
            while self._next in ("+", "-"):
                adds ^= self._unread.pop().kind == "-"
            if self._unread[-1] == ("number", "0") and self._unread[-2].kind not in _BINDING:
                self._unread[-1], adds = _Token("number", "1"), not adds
            more = self._product(1)
            if adds:
                terms |= {key: term for key, term in more.items() if key not in terms}
            else:
                self.has_idle_zero |= closing == ")" and frozenset() in more
                self.absent += [
                    name_of(t) for key, t in more.items() if terms.pop(key, None) is None and t
                ]
            _require_few(len(terms) - 1, TERM_LIMIT)
            if self._next == closing:
                self._unread.pop()
                return terms
            if self._next not in ("+", "-"):
                raise _unreadable(
                    self._text, f"{self._unread[-1].text} comes where an operator should"
                )

    def _product(self, least_binding: int) -> _Terms:
        terms = self._operand()
        while _BINDING.get(symbol := self._next, 0) >= least_binding:
            self._unread.pop()
            if symbol == "**":
                terms = self._power(terms, self._unread[-1])
                self._unread.pop()
            else:
                terms = self._joined(symbol, terms, self._product(_BINDING[symbol] + 1))
            _require_few(len(terms) - 1, TERM_LIMIT)
        return terms

    def _operand(self) -> _Terms:
        if self._next not in ("name", "code", "number", ".", "("):
            raise _unreadable(self._text, f"{self._unread[-1].text} comes where a term should")
        token = self._unread.pop()
        if token.kind == "(":
            return self._sum({}, ")")
        if token.kind == "number":
            if token.text != "1" or self._next in _BINDING:
                raise _constant(token.text)
            return {frozenset(): ()}
        self.has_dot |= token.kind == "."
        tokens = [_Token("name", n) for n in self._dot or ()] if token.kind == "." else [token]
        factors = [self._known(_factor(token, Need.TERM)) for token in tokens]
        return _distinct((factor,) for factor in factors)

    def _known(self, factor: Factor) -> Factor:
        known = self.factors.setdefault(factor.name, factor)
        if known.columns != factor.columns:
            raise InputError(f"{factor.name} is both a column's name and an expression. Rename it.")
        return known

    def _joined(self, symbol: str, left: _Terms, right: _Terms) -> _Terms:
        if frozenset() in left or frozenset() in right:
            raise _constant("1")
        if left == right:
            self._refuse_power_of_one(left, "2")
        if symbol == "%in%":
            symbol, left, right = "/", right, left
        if symbol == "/":
            parents = tuple(dict.fromkeys(factor for term in left.values() for factor in term))
            return _distinct([*left.values(), *self._pairs([parents], right.values())])
        pairs = self._pairs(left.values(), right.values())
        return _distinct(pairs if symbol == ":" else [*left.values(), *right.values(), *pairs])

    def _power(self, base: _Terms, exponent: _Token) -> _Terms:
        self._refuse_power_of_one(base, exponent.text)
        digits = exponent.text.lstrip("0")
        if exponent.kind != "number" or not digits.isdecimal():
            raise InputError(
                "In (a + b)**n, n must be a whole number. For arithmetic, write I((a + b)**n)."
            )
        if frozenset() in base:
            raise _constant("1")
        result = base
        for _ in range(min(int(digits[:9]), len(base)) - 1):
            result = _distinct(self._pairs(result.values(), base.values()))
            _require_few(len(result), TERM_LIMIT)
        return result

    def _refuse_power_of_one(self, base: _Terms, exponent: str) -> None:
        may_grow = self.has_dot and self._dot is None
        if len(base) == 1 and not may_grow:
            name = name_of(next(iter(base.values())))
            raise InputError(
                f"Outside a function, {name} times itself is just {name}. For a power, write "
                f"I({name}**{exponent})."
            )

    def _pairs(self, left: Iterable[Term], right: Iterable[Term]) -> list[Term]:
        left, right = list(left), list(right)
        self._products += len(left) * len(right)
        _require_few(self._products, _MOST_PRODUCTS)
        return [tuple(dict.fromkeys(a + b)) for a in left for b in right]


def _distinct(terms: Iterable[Term]) -> _Terms:
    distinct: _Terms = {}
    for term in terms:
        distinct.setdefault(frozenset(factor.name for factor in term), term)
    return distinct


def _constant(number: str) -> InputError:
    return InputError(
        f"A term has the constant {number[:20]} in it. Outside a function, operators join terms: "
        "write arithmetic inside I(), as in I(x / 100)."
    )


def _require_few(count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"The formula expands past the limit of {TERM_LIMIT:,} terms. Use fewer columns or "
            "interactions, or give fit_arrays a dense or sparse matrix."
        )
