"""How columns were read: in words, and whether two models agree."""

from plumbfit.sources.columns.kinds import Kind, Reading, Use


def are_alike(first: Reading, second: Reading) -> bool:
    if first.category or second.category:
        return first.category == second.category
    kinds = {Kind.NUMBER if r.kind is Kind.FLAG else r.kind for r in (first, second)}
    measures = {r.unit or r.currency for r in (first, second)} - {None}
    return len(kinds) == 1 and len(measures) <= 1


def contents_of(reading: Reading) -> str:
    if reading.category:
        return "levels"
    measure = reading.unit or reading.currency
    return f"values in {measure}" if measure else f"{reading.kind} values"


def note_on(use: Use, reading: Reading) -> str | None:
    if reading.category:
        return None
    if reading.kind is Kind.DATE:
        return f"{use.column} is a date, counted in days since 1970-01-01 UTC."
    if reading.kind is Kind.PERIOD:
        return f"{use.column} is a period, whose first day is counted in days since 1970-01-01 UTC."
    if reading.kind is Kind.DURATION:
        return f"{use.column} is a duration, counted in days."
    if reading.unit == "%":
        return f"{use.column} is in percent, and is read as a fraction: 12% is 0.12."
    return f"{use.column} is read as a number of {reading.unit}." if reading.unit else None
