"""The model file's fields and types. docs/model-format.md says what each means.

Shapes, and whatever else ties one field to another, are checked by `loading`.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from plumbfit.core.moments import Grade
from plumbfit.export.fields import Count, Fields, Figure, Matrix, Positive, Vector
from plumbfit.export.formula_schema import SavedFormula
from plumbfit.export.structure_schema import SavedStructure
from plumbfit.solvers.solution import Status

FORMAT, VERSION = "plumbfit-model", 2


class SavedArrays(Fields, tag="arrays", tag_field="kind"):
    intercept: bool
    weighted: bool
    names: tuple[str, ...] | None
    ranges: Matrix | None
    ones: int | None = None


class SavedLine(Fields):
    coef: Vector
    shift: Vector
    level: float
    level_low: float = 0.0


class SavedScores(Fields):
    n: Positive
    mse: Figure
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
    sigma: float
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
    variance: Annotated[float, Meta(ge=0)]
    doubt: Annotated[float, Meta(ge=0)]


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
