"""The fields of a model file that describe a formula's inputs. `formula_fields` fills them."""

from typing import TypeAlias

from plumbfit.export.fields import Count, Fields, Vector

Level: TypeAlias = str | bool | int | float
SavedKey: TypeAlias = tuple[tuple[tuple[str, Count], ...], tuple[tuple[str, Level], ...]]


class SavedState(Fields):
    centres: Vector
    norms: Vector


class SavedFormula(Fields, tag="formula", tag_field="kind"):
    formula: str
    dot: tuple[str, ...]
    kinds: dict[str, str]
    states: dict[str, SavedState]
    levels: dict[str, list[Level]]
    ordered: tuple[str, ...]
    ranges: list[tuple[SavedKey, tuple[float, float]]]
    aliases: dict[str, str]
    weights: str | None
    na: tuple[str, ...] | None
    dropped: Count
    missing: dict[str, Count]
    keys: list[SavedKey] | None
    counts: list[Count] | None
