"""The model file's fields and types. docs/model-format.md says what each means.

Shapes, and whatever else ties one field to another, are checked by `loading`.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from plumbfit.core.moments import Grade
from plumbfit.solvers.solution import Status

FORMAT, VERSION = "plumbfit-model", 2

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive: TypeAlias = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Size: TypeAlias = Annotated[float, Meta(ge=0)]
Vector: TypeAlias = list[float]
Matrix: TypeAlias = list[list[float]]
Level: TypeAlias = str | bool | int | float
SavedKey: TypeAlias = tuple[tuple[tuple[str, Count], ...], tuple[tuple[str, Level], ...]]
Figure: TypeAlias = float | None
"""None stands for a number that is not finite, which JSON cannot hold."""


class Fields(Struct, forbid_unknown_fields=True):
    """A JSON object."""


class SavedArrays(Fields, tag="arrays", tag_field="kind"):
    intercept: bool
    weighted: bool
    names: tuple[str, ...] | None
    ranges: Matrix | None
    ones: int | None = None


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


class SavedLine(Fields):
    coef: Vector
    shift: Vector
    level: float
    level_low: float = 0.0


class SavedScores(Fields):
    n: Positive
    mse: Size | None
    r2: Figure
    rank: Count | None


class SavedConstraints(Fields):
    columns: Annotated[list[Positive], Meta(min_length=1)]
    relations: Matrix
    tolerances: Vector
    shift: Vector
    scale: Vector


class SavedPenalty(Fields):
    l2: float
    l1: float
    positive: bool
    standardize: bool = False


class SavedSolver(Fields):
    name: str
    exact: bool
    minimum_norm: bool
    status: Status


class SavedHistory(Fields):
    epoch: Annotated[list[Figure], Meta(min_length=1)]
    updates: list[Figure]
    seconds: list[Figure]
    mse: list[Figure]
    coef: list[list[Figure]]


class SavedCovariance(Fields):
    label: str
    meat: Matrix | None = None
    df: Positive | None = None
    withheld: str | None = None
    unsupported: tuple[tuple[Count, str], ...] = ()
    notes: tuple[str, ...] = ()
    root: Matrix | None = None


class SavedVarianceTest(Fields):
    statistic: Figure
    df: Count
    p: Figure
    n: Count


class SavedSpread(Fields):
    sigma: Annotated[float, Meta(gt=0)]
    knots: Annotated[Vector, Meta(min_length=1)]
    centres: Vector
    scales: Vector
    shape_knots: Annotated[Vector, Meta(min_length=1)]
    shapes: Matrix


class SavedNoise(Fields):
    test: SavedVarianceTest | None
    uneven: bool
    spread: SavedSpread | None


class SavedSmearing(Fields):
    factor: Annotated[float, Meta(gt=0)]
    variance: Size
    doubt: Size


class SavedMoments(Fields):
    shift: Vector
    scale: Vector
    lowest: list[Figure]
    highest: list[Figure]
    high: Vector
    low: Vector
    log_weights: float
    grade: Grade
    float32: tuple[Count, ...]
    order: tuple[Count, ...] | None
    privacy: Literal["checked", "waived", "unchecked"]
    fingerprints: list[tuple[str, Positive]]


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


class SavedModel(Fields):
    inputs: SavedArrays | SavedFormula
    terms: list[str]
    line: SavedLine
    scores: SavedScores
    aliased: list[Positive]
    constraints: SavedConstraints | None
    penalty: SavedPenalty
    solver: SavedSolver
    history: SavedHistory | None
    covariance: SavedCovariance
    noise: SavedNoise
    moments: SavedMoments | None
    order: str | None = None
    panel: str | None = None
    smearing: SavedSmearing | None = None
    serial_correlation: float | None = None
    structure: SavedStructure | None = None
    selected: bool = False
    passed_over: int = 0


def checksum(content: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
