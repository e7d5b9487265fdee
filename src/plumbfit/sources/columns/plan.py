"""From the evidence to the plan: one reading for each use, and each origin's styles."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from plumbfit.errors import InputError
from plumbfit.sources.columns import dates, numbers
from plumbfit.sources.columns.evidence import NO_EVIDENCE, NUMBERS, Evidence, Look, Survey
from plumbfit.sources.columns.kinds import TIMES, Kind, Need, Origin, Reading, Style, Use
from plumbfit.sources.names import in_formula, listing
from plumbfit.sources.options import Mark

_MANY = 10  # distinct values with one ending: measurements, whatever the ending
_NUMBER = Reading(Kind.NUMBER)
_LOOKS = {
    Kind.DATE: Look.DATE,
    Kind.DURATION: Look.DURATION,
    Kind.NUMBER: Look.NUMBER,
    Kind.FLAG: Look.FLAG,
}


@dataclass(frozen=True)
class Plan:
    readings: Mapping[Use, Reading]
    styles: Mapping[Origin, Mapping[str, Style]]
    settled: bool  # whether all the rows were seen; if not, it is a guess

    @classmethod
    def of(
        cls, survey: Survey, uses: Collection[Use], known: Mapping[Use, Reading], settled: bool
    ) -> "Plan":
        """`known` has the readings that a model has fixed."""
        readings = {use: _reading(use, survey, uses, known.get(use), settled) for use in uses}
        numeric = {use.column for use in uses if readings[use].kind is Kind.NUMBER}
        styles = {
            origin: _styles(origin, columns, numeric) for origin, columns in survey.origins.items()
        }
        return cls(readings, styles, settled)

    def style(self, origin: Origin, column: str) -> Style:
        """An origin that has not been seen is guessed to be like the first."""
        styles = self.styles.get(origin) or next(iter(self.styles.values()), {})
        style = styles.get(column, Style())
        day_first = style.day_first if origin.day_first is None else origin.day_first
        return Style(origin.decimal or style.decimal, day_first)

    def plain_mark(self, origin: Origin, column: str) -> Mark | None:
        """The decimal mark of a column that is plain numbers for every use; None for others."""
        return None if column in self._spelt else self.style(origin, column).decimal

    @cached_property
    def _spelt(self) -> set[str]:
        return {use.column for use, reading in self.readings.items() if reading != _NUMBER}

    @cached_property
    def decimal_comma(self) -> bool:
        """Whether the first origin with text has numbers with that mark."""
        if not self.styles:
            return False
        numeric = (use.column for use, r in self.readings.items() if r.kind is Kind.NUMBER)
        first = next(iter(self.styles))
        return any(self.style(first, column).decimal == "," for column in numeric)

    def agrees(self, final: "Plan", survey: Survey) -> bool:
        """Whether this plan read each of the surveyed cells as the final one would."""
        for origin, columns in survey.origins.items():
            for column, counts in columns.items():
                used, right = self.style(origin, column), final.style(origin, column)
                marked = counts[Look.NUMBER] + counts[Look.MEASUREMENT] > counts[Look.WHOLE]
                if marked and used.decimal != right.decimal:
                    return False
                if counts[Look.EITHER_FIRST] and used.day_first != right.day_first:
                    return False
        return self.readings == final.readings


def _styles(
    origin: Origin, columns: Mapping[str, Counter[Look]], numeric: Collection[str]
) -> dict[str, Style]:
    """The columns in use may show the decimal mark for each other. The rest have no say."""
    shown = {_shown_mark(counts) for column, counts in columns.items() if column in numeric}
    usual = next(iter(marks)) if len(marks := shown - {None}) == 1 else None
    return {
        column: Style(_mark(origin, counts, usual), _day_first(origin, counts))
        for column, counts in columns.items()
    }


def _shown_mark(counts: Counter[Look]) -> Mark | None:
    if not (counts[Look.POINT] or counts[Look.COMMA]):
        return None
    return "." if counts[Look.POINT] >= counts[Look.COMMA] else ","


def _mark(origin: Origin, counts: Counter[Look], usual: Mark | None) -> Mark | None:
    if mark := origin.decimal or _shown_mark(counts):
        return mark
    if counts[Look.ROUND] and counts[Look.WHOLE] and usual != ",":  # as 12.500 beside 950
        return None
    doubtful = counts[Look.EITHER_COMMA] or (origin.semicolons and counts[Look.EITHER_POINT])
    return usual or (None if doubtful else ".")


def _day_first(origin: Origin, counts: Counter[Look]) -> bool | None:
    if origin.day_first is not None or not (counts[Look.DAY_FIRST] or counts[Look.MONTH_FIRST]):
        return origin.day_first
    return counts[Look.DAY_FIRST] > counts[Look.MONTH_FIRST]


def _reading(
    use: Use, survey: Survey, uses: Collection[Use], known: Reading | None, settled: bool
) -> Reading:
    evidence = survey.columns.get(use.column, NO_EVIDENCE)
    if evidence is NUMBERS and use.need is not Need.LABEL:
        return known or _NUMBER
    reading = known or _decided(use, evidence, survey, Use(use.column, Need.NUMBER) in uses)
    if reading.unit not in (None, "%") and not evidence.counts[Look.MEASUREMENT]:
        reading = replace(reading, unit=None)  # 50 can only be 50 kW, but 12 may be 12% or 1200%
    if settled:
        _require_one_measure(use, reading, evidence)
    return reading


def _decided(use: Use, evidence: Evidence, survey: Survey, computed_on: bool) -> Reading:
    need, typed = use.need, _typed_kind(use, evidence)
    if evidence.is_labelled:
        named = need is Need.LABEL or (need is Need.TERM and None not in evidence.orders)
        return Reading(Kind.TEXT, category=True) if named else _NUMBER
    if need is Need.TIME and evidence.orders and None not in evidence.orders:
        return Reading(typed or Kind.TEXT, category=True)
    if need is Need.LABEL or (need is Need.TERM and evidence.counts[Look.CATEGORICAL]):
        kind, category = _label_kind(use.column, evidence, survey, typed), True
    else:
        kind = typed or _value_kind(Need.NUMBER if computed_on else need, evidence)
        category = kind is Kind.TEXT or (kind is Kind.PERIOD and need is Need.TERM)
    if kind is Kind.TEXT and need is Need.TIME:
        raise InputError(
            f"{use.column!r} cannot put the rows in order, as it holds text such as "
            f"{min(text for _, text in evidence.examples)!r}. Time must be a number, a date, a "
            "period such as 2021-Q1, or an ordered categorical."
        )
    return Reading(
        kind,
        category,
        _unit(evidence) if kind is Kind.NUMBER and not category else None,
        kind is Kind.DATE and not all(map(dates.is_utc, evidence.zones)),
        min(evidence.currencies, default=None) if kind is Kind.NUMBER else None,
    )


def _typed_kind(use: Use, evidence: Evidence) -> Kind | None:
    kinds = {kind for kind, _ in evidence.types}
    if Kind.PERIOD in kinds and (use.need not in (Need.TIME, Need.LABEL) or Kind.DATE in kinds):
        kinds = kinds - {Kind.PERIOD} | {Kind.DATE}
    if kinds == {Kind.NUMBER, Kind.FLAG}:
        return Kind.NUMBER
    if len(kinds) > 1:
        raise InputError(
            f"Column {use.column!r} holds {' values in some rows and '.join(sorted(kinds))} "
            "values in others. Give it one type throughout."
        )
    return next(iter(kinds), None)


def _label_kind(column: str, evidence: Evidence, survey: Survey, typed: Kind | None) -> Kind:
    """Cells stay text unless reading them as values loses nothing, and cannot go wrong."""
    counts = evidence.counts
    if typed and not counts[Look.TEXT]:
        return typed
    if evidence.only(Look.PERIOD) and typed in (None, Kind.PERIOD):
        return Kind.PERIOD
    kind = next((kind for kind, look in _LOOKS.items() if evidence.only(look)), Kind.TEXT)
    if kind is Kind.TEXT or typed not in (None, kind):
        return Kind.TEXT
    origins = [
        (origin, found[column]) for origin, found in survey.origins.items() if column in found
    ]
    if kind is Kind.DATE:
        mixed = any(c[Look.DAY_FIRST] and c[Look.MONTH_FIRST] for _, c in origins)
        unclear = any(c[Look.EITHER_FIRST] and _day_first(o, c) is None for o, c in origins)
        alike = evidence.only(Look.SLASHED) and not typed
        return (
            Kind.TEXT
            if mixed or counts[Look.IMPOSSIBLE] or ((unclear or counts[Look.DASHED]) and alike)
            else kind
        )
    if kind is Kind.NUMBER:
        unclear = any(
            (c[Look.POINT] and c[Look.COMMA]) or not _mark(o, c, None) for o, c in origins
        )
        spellings = {text.replace(",", ".") for text in evidence.fractions}
        merged = len({text.rstrip("0") for text in spellings}) < len(spellings)  # 3.1 and 3.10
        if merged or counts[Look.PADDED] or len(evidence.currencies) > 1 or (unclear and not typed):
            return Kind.TEXT
    return kind if typed or counts[Look.WRITTEN] else Kind.TEXT


def _value_kind(need: Need, evidence: Evidence) -> Kind:
    """Most cells decide, so that a stray one is an error rather than a level."""
    counts, is_term = evidence.counts, need is Need.TERM
    if not counts[Look.TEXT]:
        return Kind.NUMBER
    if 10 * counts[Look.FLAG] > 9 * counts[Look.TEXT] and (counts[Look.WRITTEN] or not is_term):
        return Kind.FLAG
    for kind in TIMES:
        if evidence.mostly(_LOOKS[kind]):
            return kind
    if evidence.only(Look.PERIOD) or (evidence.mostly(Look.PERIOD) and not is_term):
        return Kind.PERIOD
    # In a typed table, whole numbers that were kept as text are codes.
    codes = evidence.only(Look.WHOLE) and evidence.only(Look.NUMBER) and not evidence.currencies
    if is_term and codes and not (counts[Look.WRITTEN] or counts[Look.MISSING]):
        return Kind.TEXT
    is_number = need is Need.NUMBER or evidence.mostly(Look.NUMBER) or _unit(evidence)
    return Kind.NUMBER if is_number else Kind.TEXT


def _unit(evidence: Evidence) -> str | None:
    """The one that makes measurements of the column's cells, if any does."""
    if not evidence.mostly(Look.MEASUREMENT):
        return None
    rows = Counter[str]()
    for ending, count in sorted(evidence.units.items()):
        rows[ending.strip()] += count
    ((unit, count),) = rows.most_common(1)
    is_measure = any(numbers.is_measure(e) for e in evidence.units if e.strip() == unit)
    in_all, in_most = count == evidence.counts[Look.TEXT], 2 * count > evidence.counts[Look.TEXT]
    many = evidence.distinct(Look.MEASUREMENT) >= _MANY
    return unit if (in_all and is_measure) or (in_most and (many or unit == "%")) else None


def _require_one_measure(use: Use, reading: Reading, evidence: Evidence) -> None:
    """Each cell may be readable, and yet not comparable with the others."""
    name = f"Column {use.column!r}"
    currencies = sorted(evidence.currencies | set(reading.currency or ""))
    if reading.kind is Kind.NUMBER and len(currencies) > 1:
        fitted = "" if len(evidence.currencies) > 1 else ", counting the rows that were fitted"
        raise InputError(
            f"{name} has amounts in {listing(currencies)}{fitted}. Convert them to one currency "
            f"or, if they are names, write C({in_formula(use.column)})."
        )
    if reading.zoned and evidence.counts[Look.ZONELESS]:
        raise InputError(
            f"{name} has times with no time zone, where others, or those that were fitted, have "
            "one that is not UTC. Give each time its zone, as in 2024-06-01 09:00+09:00."
        )
    if use.need is Need.TIME and reading.kind is Kind.PERIOD and len(evidence.frequencies) > 1:
        raise InputError(
            f"{name} mixes periods of different lengths, {listing(sorted(evidence.frequencies))}. "
            "Use one length, or dates."
        )
    if use.need is Need.TIME and reading.category and len(evidence.orders) > 1:
        raise InputError(
            f"{name} has other categories in some parts of the data than in others, so they "
            "give no one order. Give every part the same list of categories."
        )
