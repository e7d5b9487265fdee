"""A model file's fields for absorbed effects and instruments. `structure_fields` fills them."""

from plumbfit.export.fields import Count, Fields, Figure, Matrix, Positive, Vector
from plumbfit.export.formula_schema import Level


class SavedEffect(Fields):
    name: str
    levels: list[list[Level]]  # a list for each column that it crosses
    counts: list[Count]
    values: Vector
    marks: Vector | None
    gaps: list[list[Figure]] | None


class SavedTest(Fields):
    statistic: Figure
    df: Count
    p: Figure
    df_resid: float | None


class SavedInstruments(Fields):
    names: tuple[str, ...]
    first_stage: tuple[SavedTest, ...]
    robust_first_stage: tuple[SavedTest, ...]
    weakest: Figure
    sargan: SavedTest
    wu_hausman: SavedTest


class SavedStructure(Fields):
    effects: tuple[SavedEffect, ...]
    parts: tuple[Positive, ...]
    singletons: Count
    r2_within: Figure
    instruments: SavedInstruments | None
    target: tuple[float, float] | None
    gross: Matrix | None
