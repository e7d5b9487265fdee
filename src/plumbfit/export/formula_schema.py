"""The fields of a model file that describe a formula's inputs. `formula_fields` fills them."""

from typing import Literal, TypeAlias

from plumbfit.export.fields import Count, Fields, Vector

Level: TypeAlias = str | bool | int | float
SavedKey: TypeAlias = tuple[tuple[tuple[str, Count], ...], tuple[tuple[str, Level], ...]]


class SavedReading(Fields, omit_defaults=True):
    kind: Literal["number", "true/false", "date", "duration", "period", "text"]
    category: bool
    unit: str | None
    zoned: bool
    currency: str | None = None


class SavedFormula(Fields, tag="formula", tag_field="kind"):
    formula: str
    dot: tuple[str, ...]
    readings: dict[str, dict[str, SavedReading]]  # by column, then by its use
    flags: tuple[str, ...]
    states: dict[str, dict[str, Vector]]
    levels: dict[str, list[Level]]
    ordered: tuple[str, ...]
    ranges: list[tuple[SavedKey, tuple[float, float]]]
    aliases: dict[str, str]
    weights: str | None
    where: str | None
    na: tuple[str, ...] | None
    dropped: Count
    missing: dict[str, Count]
    keys: list[SavedKey] | None
    counts: list[Count] | None
    references: tuple[str, ...] = ()
    timeline: tuple[str, tuple[str, ...]] | None = None
