"""What cells show about their column. Evidence adds, so no sorting or splitting changes it."""

import re
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum, auto

import numpy as np
import polars as pl

from plumbfit.arrays import Flags, Integers
from plumbfit.sources.columns import dates, numbers, periods
from plumbfit.sources.columns.cells import Category, Cells, as_flags, missing_numbers, present
from plumbfit.sources.columns.conversion import missing_codes
from plumbfit.sources.columns.kinds import Kind, Origin

MOST_EXAMPLES = 50
"""Distinct cells of one look are counted up to here."""

_MANY_WORDS = 2000  # from which Polars judges them sooner than Python
_PLAIN_WHOLE = re.compile(r"0|-?[1-9][0-9]*")
_SERIAL = r"^[A-Za-z][A-Za-z0-9_]*[0-9]$"  # as id_17: neither padded, nor missing, nor a value
_MAY_BE_A_VALUE = re.compile(
    r"^[\W\d]|\b\d{4}\b|\d[-/. ]\w+\.?[-/. ]\d|^(?i:true|false|inf|infinity|nan)$"
)


class Look(IntEnum):
    """Something that may be true of a cell."""

    TEXT = auto()  # any text that is not missing
    WRITTEN = auto()  # in a file of cells
    CATEGORICAL = auto()
    MISSING = auto()  # text such as NA
    LABELLED = auto()  # a code, in a column that has value labels

    # What the text is. Each cell is one of these.
    NUMBER = auto()
    MEASUREMENT = auto()
    FLAG = auto()
    DATE = auto()
    DURATION = auto()
    PERIOD = auto()
    WORDS = auto()

    # Of numbers and measurements
    WHOLE = auto()  # with no mark
    POINT = auto()  # only a decimal point explains it
    COMMA = auto()
    EITHER_POINT = auto()  # as 1.500
    EITHER_COMMA = auto()  # as 1,500
    ROUND = auto()  # an EITHER_POINT that ends in zero, which decimals seldom need to
    PADDED = auto()  # as 007 or 12E3, which no program writes for a number

    # Of dates
    SLASHED = auto()  # the day and the month come first, in some order
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    EITHER_FIRST = auto()  # and the order matters
    DASHED = auto()  # as 1-2-10, which may as well be a code
    IMPOSSIBLE = auto()  # in either order
    ZONELESS = auto()


_WHAT_TEXT_IS = [look for look in Look if Look.NUMBER.value <= look.value <= Look.WORDS.value]


@dataclass(frozen=True)
class Evidence:
    counts: Counter[Look] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)  # as `numbers.units` gives them
    types: frozenset[tuple[Kind, pl.DataType | None]] = frozenset()  # of cells that are not text
    examples: frozenset[tuple[Look, str]] = frozenset()
    currencies: frozenset[str] = frozenset()
    zones: frozenset[str] = frozenset()
    frequencies: frozenset[str] = frozenset()  # of periods
    orders: frozenset[tuple[object, ...] | None] = frozenset()  # None: cells with no order
    fractions: frozenset[str] = frozenset()  # each spelling of a label that is not whole
    is_shared: bool = False  # one of a few constants, of which a second copy shows nothing new

    def __add__(self, other: "Evidence") -> "Evidence":
        if self is other and self.is_shared:
            return self
        sets = {f.name: getattr(self, f.name) | getattr(other, f.name) for f in fields(self)[2:-1]}
        if len(sets["examples"]) > MOST_EXAMPLES:
            by_look = ([e for e in sets["examples"] if e[0] is look] for look in _WHAT_TEXT_IS)
            sets["examples"] = frozenset(e for found in by_look for e in found[:MOST_EXAMPLES])
        return Evidence(self.counts + other.counts, self.units + other.units, **sets)

    def distinct(self, look: Look) -> int:
        return sum(found is look for found, _ in self.examples)

    @property
    def is_written(self) -> bool:
        return bool(self.counts[Look.WRITTEN])

    @property
    def is_labelled(self) -> bool:
        """Where some files have the bare codes, only the codes mean the same in all."""
        return bool(self.counts[Look.LABELLED]) and not NUMBERS.types <= self.types

    def only(self, look: Look) -> bool:
        return 0 < self.counts[look] == self.counts[Look.TEXT]

    def mostly(self, look: Look) -> bool:
        """By rows or by distinct cells, as one stray cell may be in most of the rows."""
        distinct = self.distinct(look)
        by_rows = 2 * self.counts[look] > self.counts[Look.TEXT] and distinct > 1
        others = len(self.examples) - distinct
        return self.only(look) or by_rows or distinct > others


NO_EVIDENCE = Evidence(is_shared=True)
NUMBERS = Evidence(types=frozenset([(Kind.NUMBER, None)]), orders=frozenset([None]), is_shared=True)
WRITTEN = Evidence(Counter([Look.WRITTEN]), is_shared=True)
_CODES = frozenset([(Kind.NUMBER, pl.Float64())])  # told from NUMBERS, as only some files may label


@dataclass
class Survey:
    """The evidence on each column, and on how each origin writes it."""

    columns: dict[str, Evidence] = field(default_factory=dict)
    origins: dict[Origin, dict[str, Counter[Look]]] = field(default_factory=dict)

    def add(self, origin: Origin, column: str, evidence: Evidence) -> None:
        self.columns[column] = evidence
        if evidence.counts[Look.TEXT]:
            self.origins.setdefault(origin, {})[column] = evidence.counts

    def absorb(self, other: "Survey") -> "Survey":
        """The two together, in the memory of this one."""
        for column, evidence in other.columns.items():
            known = self.columns.get(column)
            self.columns[column] = evidence if known is None else known + evidence
        for origin, columns in other.origins.items():
            mine = self.origins.setdefault(origin, {})
            mine |= {
                name: mine[name] + counts if mine.get(name, counts) is not counts else counts
                for name, counts in columns.items()
            }
        return self


def observe(cells: Cells, na: tuple[str, ...] | None, as_labels: bool) -> Evidence:
    """`as_labels` adds what only a category needs to know."""
    as_labels |= cells.category is not None
    if cells.parsed:
        return _PARSED[cells.parsed] if cells.has_values else NO_EVIDENCE
    if cells.value_labels is not None:
        return _of_codes(cells, cells.value_labels, na)
    if cells.kind is Kind.NUMBER and not cells.category:
        return NUMBERS
    if cells.kind is None or (cells.kind is Kind.TEXT and not len(cells)):
        evidence = NO_EVIDENCE
    else:
        evidence = _of_text(cells, na, as_labels) if cells.kind is Kind.TEXT else _of_typed(cells)
    if not (cells.category or evidence.types or evidence.counts[Look.TEXT]):
        return evidence
    order = tuple(cells.values) if cells.category is Category.ORDERED else None
    counts = evidence.counts + Counter([Look.CATEGORICAL]) if cells.category else evidence.counts
    return replace(evidence, counts=counts, orders=frozenset([order]), is_shared=False)


def _of_codes(cells: Cells, labels: pl.Series, na: tuple[str, ...] | None) -> Evidence:
    """Its cells have an order only if every one has a label."""
    unlabelled = np.asarray(cells.values)[(cells.counts > 0) & as_flags(labels.is_null())]
    is_whole = np.isin(unlabelled, missing_codes(na or ())).all()
    orders = frozenset([() if is_whole else None])
    return Evidence(Counter([Look.LABELLED]), types=_CODES, orders=orders)


def _of_typed(cells: Cells) -> Evidence:
    assert cells.kind is not None
    dtype = cells.values.dtype if isinstance(cells.values, pl.Series) else None
    if cells.kind is not Kind.DATE:
        return Evidence(types=frozenset([(cells.kind, dtype)]))
    zone = dtype.time_zone if isinstance(dtype, pl.Datetime) else None
    return Evidence(
        Counter() if zone else Counter([Look.ZONELESS]),
        types=frozenset([(Kind.PERIOD if cells.periods else Kind.DATE, dtype)]),
        zones=frozenset([zone] if zone else []),
        frequencies=frozenset([cells.periods.frequency] if cells.periods else []),
    )


def _parsed(*looks: Look) -> Evidence:
    counts = Counter([Look.TEXT, Look.WRITTEN, Look.NUMBER, *looks])
    return Evidence(counts, orders=NUMBERS.orders, is_shared=True)


# The spelling is gone, so any doubt that it might have raised is recorded. The rows are not
# counted: that can only make a plan seem wrong, and the survey that follows sees all as text.
_PARSED = {
    "whole": _parsed(Look.WHOLE),
    ".": _parsed(Look.POINT),
    ",": _parsed(Look.COMMA),
    "three places": _parsed(Look.EITHER_POINT, Look.ROUND),
}


class _Texts:
    """Distinct cells, and counts of the rows whose cells have each look."""

    def __init__(self, texts: pl.Series, rows: Integers) -> None:
        self.texts, self._rows = texts, rows
        self.counts, self.examples = Counter[Look](), set[tuple[Look, str]]()
        self._left = np.ones(len(texts), bool)

    def count(self, look: Look, found: pl.Series | Flags, among: Flags) -> None:
        self.counts[look] += int(self._rows[among][as_flags(found)].sum())

    def claim(self, look: Look, found: pl.Series | Flags) -> Flags:
        """Those of the cells that are not yet anything else are this."""
        claimed = as_flags(found) & self._left
        if claimed.any():
            self._left &= ~claimed
            self.counts[look] += int(self._rows[claimed].sum())
            first = self.texts.gather(np.flatnonzero(claimed)[:MOST_EXAMPLES]).unique()
            self.examples |= {(look, text) for text in first}
        return claimed

    @property
    def unclaimed(self) -> bool:
        return bool(self._left.any())

    def tally(self, values: pl.Series, among: Flags) -> Counter[str]:
        frame = pl.DataFrame({"value": values.filter(among), "rows": self._rows[among]})
        return Counter(dict(frame.group_by("value").sum().iter_rows()))


def _of_words(cells: Cells, na: tuple[str, ...] | None) -> Evidence | None:
    """The same as `_of_text` for most categories, much sooner. None if any cell needs that."""
    if len(cells.values) > _MANY_WORDS:
        return _of_many_words(cells, na)
    missing, rows = set(missing_numbers(na)), cells.counts.tolist()
    counted = [
        (word.strip(), n)
        for word, n in zip(cells.words, rows, strict=True)
        if n and word is not None
    ]
    words = [word for word, _ in counted if word not in missing]
    total = sum(n for word, n in counted if word not in missing)
    absent = sum(n for _, n in counted) - total
    if all(map(_PLAIN_WHOLE.fullmatch, words)):
        return _all_alike(cells, Look.NUMBER, words, total, absent)
    if any(map(_MAY_BE_A_VALUE.search, words)):
        return None
    return _all_alike(cells, Look.WORDS, words, total, absent)


def _of_many_words(cells: Cells, na: tuple[str, ...] | None) -> Evidence | None:
    """For ids, with no step in Python for each."""
    texts = pl.Series(cells.values)
    are_serial = not na and texts.str.contains(_SERIAL).all()
    texts = texts if are_serial else present(cells, na)
    if texts.has_nulls() or not cells.counts.all():
        return None
    total, first = int(cells.counts.sum()), texts[:MOST_EXAMPLES].to_list()
    if _PLAIN_WHOLE.fullmatch(first[0]) and texts.str.contains(f"^({_PLAIN_WHOLE.pattern})$").all():
        return _all_alike(cells, Look.NUMBER, first, total)
    if not are_serial and texts.str.contains(_MAY_BE_A_VALUE.pattern).any():
        return None
    return _all_alike(cells, Look.WORDS, first, total)


def _all_alike(cells: Cells, look: Look, words: list[str], rows: int, missing: int = 0) -> Evidence:
    """Of rows that are all words, or all plain whole numbers."""
    counts = Counter({Look.TEXT: rows, look: rows, Look.MISSING: missing})
    counts[Look.WHOLE] = rows if look is Look.NUMBER else 0
    counts[Look.WRITTEN] = rows if cells.written else 0
    return Evidence(counts, examples=frozenset((look, word) for word in words[:MOST_EXAMPLES]))


def _of_text(cells: Cells, na: tuple[str, ...] | None, as_labels: bool) -> Evidence:
    if cells.codes is not None and (quick := _of_words(cells, na)):
        return quick
    texts, rows = present(cells, na), cells.counts
    kept = as_flags(texts.is_not_null()) & (rows > 0)
    seen = _Texts(texts, rows) if kept.all() else _Texts(texts.filter(kept), rows[kept])
    total = int(rows[kept].sum())
    seen.counts[Look.TEXT], seen.counts[Look.WRITTEN] = total, total if cells.written else 0
    seen.counts[Look.MISSING] = int(rows.sum()) - total - cells.texts.null_count()
    evidence = _of_numbers(seen, as_labels) if total else NO_EVIDENCE
    evidence += _of_others(seen, as_labels) if seen.unclaimed else NO_EVIDENCE
    seen.claim(Look.WORDS, np.ones(len(seen.texts), bool))
    return evidence + Evidence(seen.counts, examples=frozenset(seen.examples))


def _of_numbers(seen: _Texts, as_labels: bool) -> Evidence:
    texts, currencies, units = seen.texts, frozenset[str](), Counter[str]()
    numeric = as_flags(texts.cast(pl.Float64, strict=False).is_not_null())
    if numeric.all():
        seen.claim(Look.NUMBER, numeric)
        digits, point, comma = texts, numeric, as_flags(texts.str.contains(numbers.THREE_PLACES))
    else:
        endings = numbers.units(texts)
        digits = numbers.tidy(texts.str.strip_suffix(endings.fill_null("")))
        point, comma = as_flags(numbers.allows(digits, ".")), as_flags(numbers.allows(digits, ","))
        numeric = point | comma
        bare = as_flags(endings.is_null() | endings.str.contains(f"^.?{numbers.CURRENCY}$"))
        priced = texts.filter(seen.claim(Look.NUMBER, numeric & bare))
        currencies = frozenset(priced.str.extract(f"({numbers.CURRENCY})").drop_nulls().unique())
        if (measured := seen.claim(Look.MEASUREMENT, numeric)).any():
            units = seen.tally(endings, measured)
        if not numeric.any():
            return Evidence()
        digits, point, comma = digits.filter(numeric), point[numeric], comma[numeric]
    pointed, commas = (as_flags(digits.str.contains(mark, literal=True)) for mark in ".,")
    marked, doubtful = pointed | commas, point & comma & pointed
    seen.count(Look.WHOLE, ~marked, numeric)
    seen.count(Look.POINT, marked & ~comma, numeric)
    seen.count(Look.COMMA, marked & ~point, numeric)
    seen.count(Look.EITHER_POINT, doubtful, numeric)
    seen.count(Look.EITHER_COMMA, point & comma & commas, numeric)
    if doubtful.any():
        seen.count(Look.ROUND, doubtful & as_flags(digits.str.ends_with("0")), numeric)
    fractions = frozenset[str]()
    if as_labels:
        seen.count(Look.PADDED, digits.str.contains(r"^0\d|^\d+[eE]\d+$"), numeric)
        fractions = frozenset(digits.filter(digits.str.contains(r"[.,]\d*[1-9]\d*$")))
    return Evidence(units=units, currencies=currencies, fractions=fractions)


def _of_others(seen: _Texts, as_labels: bool) -> Evidence:
    texts, evidence = seen.texts, Evidence()
    if (dated := seen.claim(Look.DATE, dates.looks_like_date(texts))).any():
        evidence = _of_dates(seen, dated, as_labels)
    if not seen.unclaimed:
        return evidence
    seen.claim(Look.FLAG, texts.str.contains(r"^(?i:true|false)$"))
    seen.claim(Look.DURATION, dates.looks_like_duration(texts))
    if (found := seen.claim(Look.PERIOD, periods.looks_like_period(texts))).any():
        frequencies = periods.parse_periods(texts.filter(found)).frequencies
        evidence += Evidence(frequencies=frozenset(frequencies))
    return evidence


def _of_dates(seen: _Texts, dated: Flags, as_labels: bool) -> Evidence:
    texts = seen.texts.filter(dated)
    first, second = dates.leading_pairs(texts)
    if first.null_count() < len(first):
        seen.count(Look.SLASHED, first.is_not_null(), dated)
        seen.count(Look.DASHED, texts.str.contains(r"^\d+-\d+-\d\d$"), dated)
        seen.count(Look.DAY_FIRST, first > 12, dated)
        seen.count(Look.MONTH_FIRST, second > 12, dated)
        seen.count(Look.EITHER_FIRST, (first <= 12) & (second <= 12) & (first != second), dated)
    if as_labels and (failed := dates.parse_dates(texts, True).missing).any():
        seen.count(Look.IMPOSSIBLE, failed & dates.parse_dates(texts, False).missing, dated)
    zones = dates.zones(texts)
    seen.count(Look.ZONELESS, zones.is_null(), dated)
    return Evidence(zones=frozenset(zones.drop_nulls().unique()))
