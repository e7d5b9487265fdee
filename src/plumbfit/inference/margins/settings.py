"""What can be set in a model's rows, the values that it takes by default, and grids of those."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from plumbfit.arrays import Array, Integers
from plumbfit.core.data.labels import Labels, objects
from plumbfit.design.encoder import Encoder, FormulaRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.readings import contents_of
from plumbfit.errors import InputError, UnavailableError
from plumbfit.formula.transforms.categories import SumCoded
from plumbfit.inference.margins.averages import NO_ROWS, cases_of
from plumbfit.inference.margins.cases import Cases
from plumbfit.sources.batch import Batch, missing_cells
from plumbfit.sources.columns.conversion import Column, high_part, level_for
from plumbfit.sources.columns.instants import MICROSECONDS_A_DAY
from plumbfit.sources.columns.kinds import Kind, Level, Use
from plumbfit.sources.interpreter import Wanted
from plumbfit.sources.memory import InMemoryPart
from plumbfit.sources.names import listing, suggestion
from plumbfit.sources.reader import Reader
from plumbfit.sources.source import LocalTable, Source

FEW_VALUES, SPACED_VALUES = 12, 5
MOST_GRID_ROWS = 2_000_000


class Axis(NamedTuple):
    """A column with the values that it is set to, or a factor that moves in steps, with its own."""

    name: str
    shown: Sequence[object] | Array
    columns: dict[Use, Column]
    given: Array | None = None  # for a factor: see `Cases`


@dataclass(frozen=True)
class Profile:
    """Of one column. Those of two sets of rows add."""

    distinct: frozenset[Level] | None  # None if it has many numbers
    low: float = math.inf
    high: float = -math.inf
    total: float = 0.0
    weight: float = 0.0
    float32: bool = False  # so that its values equal a formula's 0.1, as they do in the data

    @classmethod
    def of(cls, column: Column, cases: Cases) -> "Profile":
        if isinstance(column, Labels):
            return cls(frozenset(column.used().levels.tolist()))
        assert isinstance(column, np.ndarray)
        values = high_part(column).astype(float, copy=False)
        distinct = np.unique(values[:1000])
        distinct = np.unique(values) if len(distinct) <= FEW_VALUES else distinct
        few = frozenset(distinct.tolist()) if len(distinct) <= FEW_VALUES else None
        total, weight = (cases.sums(part).sum() for part in (column, np.array(1.0)))
        return cls(few, values.min(), values.max(), total, weight, column.dtype == np.float32)

    def __add__(self, other: "Profile") -> "Profile":
        both = self.distinct and other.distinct and self.distinct | other.distinct
        both = None if self.weight and both and len(both) > FEW_VALUES else both
        ends = min(self.low, other.low), max(self.high, other.high)
        sums = self.total + other.total, self.weight + other.weight
        return Profile(both, *ends, *sums, self.float32 and other.float32)

    def spaced(self) -> Array:
        """Its values, if they are few; otherwise some that span them evenly."""
        if self.distinct:
            return np.array(sorted(self.distinct), np.float32 if self.float32 else float)
        return np.linspace(self.low, self.high, SPACED_VALUES)


def _profiles(encoder: Encoder, uses: Mapping[str, Use], batch: Batch) -> dict[str, Profile]:
    if not len(cases := cases_of(encoder, batch)):
        return {}
    return {name: Profile.of(cases.batch.columns[use], cases) for name, use in uses.items()}


def _added(first: dict[str, Profile], second: dict[str, Profile]) -> dict[str, Profile]:
    return first | second | {name: first[name] + second[name] for name in first.keys() & second}


class Settable:
    """A model's columns, and those of its factors that move in steps: month(date), I(x > 5)."""

    def __init__(self, inputs: FormulaInputs) -> None:
        self.inputs, self.design = inputs, inputs.design
        self._factors = factors = self.design.formula.factors
        self.uses: dict[str, list[Use]] = {}
        for use in dict.fromkeys(use for f in factors.values() for use in f.transform.uses()):
            self.uses.setdefault(use.column, []).append(use)
        self.absorbed = {column for f in self.design.formula.effect_factors for column in f.columns}
        # To set a column is to set it at all times, so its lags take the value too.
        reaches = (reach for f in factors.values() for reach in f.transform.reaches())
        self._held = {reach.key: reach.use for reach in reaches}
        self.levels: dict[str, Sequence[Level]] = {
            name: (False, True)
            for name, uses in self.uses.items()
            if self.design.readings[uses[0]].kind is Kind.FLAG
        }
        summed = {n: f.transform for n, f in factors.items() if isinstance(f.transform, SumCoded)}
        self._categories = {n: t.levels_in(self.design.states) for n, t in summed.items()}
        self._categories |= inputs.levels
        self.factor_of = {own.column: n for n in self._categories if (own := factors[n].use)}
        self.levels |= {column: self._categories[n] for column, n in self.factor_of.items()}
        self.steps = {
            name: self._categories.get(name, (False, True))
            for name, f in factors.items()
            if (name in self._categories or f.transform.is_test)
            and not f.use
            and not all(map(self.is_discrete, f.columns))
        }

    def is_discrete(self, column: str) -> bool:
        readings = (self.design.readings[use] for use in self.uses[column])
        return column in self.levels or any(reading.category for reading in readings)

    def named(self, name: object, others: Collection[str] = ()) -> str:
        """C(x) stands for x."""
        known = [*self.uses, *self.steps, *others]
        if isinstance(name, str) and name in self._factors and (use := self._factors[name].use):
            name = use.column
        if isinstance(name, str) and name in self.absorbed:
            raise UnavailableError(
                f"{name} cannot be varied, as its effect is absorbed and has no error. Write that "
                "as a term, with C()."
            )
        if isinstance(name, str) and name in known:
            return name
        raise InputError(
            f"The model has no column {name!r} to vary.{suggestion(str(name), known)} Choose from "
            f"{listing(known, 20) or 'none'}."
        )

    def needs_profile(self, name: str) -> bool:
        return name not in self.levels and name not in self.steps

    def profiles(self, rows: FormulaRows, names: Collection[str]) -> dict[str, Profile]:
        """One pass, if there are any names."""
        if not names:
            return {}
        readings = self.design.readings
        held = sorted(self._held.items(), key=lambda pair: readings[pair[1]].category)
        uses = {use.column: key for key, use in held if use.column in names}
        if not (found := rows.batches.fold(partial(_profiles, rows.encoder, uses), _added)):
            raise InputError(NO_ROWS)
        return found

    def default_axis(self, name: str, profile: Profile | None) -> Axis:
        if profile is None:
            return self.axis(name, self.steps.get(name) or self.levels[name])
        if self.is_discrete(name):
            return self.axis(name, sorted(profile.distinct or (), key=str))
        return self.numbers_axis(name, profile.spaced())

    def numbers_axis(self, name: str, values: Array) -> Axis:
        """From numbers as the model reads them, in which a date is a count of days."""
        kind, shown = self.design.readings[self.uses[name][0]].kind, values.astype(float)
        if kind in (Kind.DATE, Kind.PERIOD, Kind.DURATION):
            unit = "timedelta64[us]" if kind is Kind.DURATION else "datetime64[us]"
            shown = np.round(values * MICROSECONDS_A_DAY).astype(unit)
        return Axis(name, shown, dict.fromkeys(self.uses[name], values))

    def axis(self, name: str, given: object) -> Axis:
        """From values as a table would hold them."""
        given = np.atleast_1d(given) if isinstance(given, np.ndarray) else given
        cells = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        cells = cells if isinstance(cells, Collection) else list(cells)
        if not len(cells):
            raise InputError(f"at has no values for {name}.")
        if name in self.steps:
            return self._step_axis(name, list(cells))
        uses, readings = self.uses[name], self.design.readings
        if name in self.levels and not isinstance(cells, np.ndarray | pl.Series):
            cells = [self._level(name, cell) for cell in cells]
            is_plain = all(isinstance(cell, Level) for cell in cells)
            if is_plain and all(readings[use].category for use in uses):
                labels = Labels.of(objects(cells))
                return Axis(name, cells, dict.fromkeys(uses, labels))
            if _are_float32(levels := self.levels[name]) and all(cell in levels for cell in cells):
                cells = np.array(cells, np.float32)
        part = InMemoryPart({name: cells if hasattr(cells, "dtype") else [*cells]})
        try:
            batches = list(Reader(Source(LocalTable([part], ())), Wanted(uses, known=readings)))
        except InputError as error:  # whose advice is for a table
            raise InputError(
                f"{name} holds {contents_of(readings[uses[0]])}, so at cannot set it to "
                f"{listing(list(cells))}."
            ) from error
        if batches[1:] or any(missing_cells(c) is not None for c in batches[0].columns.values()):
            raise InputError(f"at must give {name} a short list of values, with none missing.")
        columns = batches[0].columns
        if isinstance(first := columns[uses[0]], Labels):
            return Axis(name, first.levels[first.codes].tolist(), columns)
        assert isinstance(first, np.ndarray)
        if name in self.levels:
            return Axis(name, list(cells), columns)
        return self.numbers_axis(name, high_part(first))._replace(columns=columns)

    def _level(self, name: str, cell: object) -> object:
        """Text, as from a command, in the model's spelling."""
        if not isinstance(cell, str) or cell in self.levels[name]:
            return cell
        return level_for(cell, replace(self.design.readings[self.uses[name][0]], category=True))

    def _step_axis(self, name: str, cells: list[object]) -> Axis:
        levels, transform = self.steps[name], self._factors[name].transform
        inner = transform.arguments[0] if name in self._categories else transform
        for other, factor in self._factors.items():
            if other != name and inner in factor.transform.walk():
                raise InputError(
                    f"{name} cannot be set alone, as {other} is made from it too. Compute it as a "
                    "column, and fit on that."
                )
        codes = np.array([position_of(name, cell, levels) for cell in cells])
        return Axis(name, [levels[code] for code in codes], {}, codes)

    def grid(self, axes: Sequence[Axis]) -> tuple[Cases, list[Integers]]:
        """Every combination, with the last axis varying fastest; and each row's place on each."""
        sizes = [len(axis.shown) for axis in axes]
        if (rows := math.prod(sizes)) > MOST_GRID_ROWS:
            raise InputError(
                f"There are {rows:,} combinations of {listing(axis.name for axis in axes)}, past "
                f"the limit of {MOST_GRID_ROWS:,}. Fix some with at, or leave out balanced."
            )
        places = list[Integers](np.indices(sizes).reshape(len(axes), rows))
        columns, given = dict[Use, Column](), dict[str, Array]()
        for axis, picks in zip(axes, places, strict=True):
            own = Batch(axis.columns, self.design.readings, len(axis.shown))
            columns |= own.take(picks).columns
            given |= {} if axis.given is None else {axis.name: axis.given[picks]}
        held = {key: columns[use] for key, use in self._held.items() if use in columns}
        batch = Batch(held, self.design.readings, rows)
        return Cases(self.design, self.inputs.levels, batch, given), places

    def balanced(self, profiles: Mapping[str, Profile], axes: Sequence[Axis]) -> Cases:
        """The other columns: each level once, as for a number with two values, or else the mean."""
        taken, others = {axis.name for axis in axes}, []
        for name in (name for name in self.uses if name not in taken):
            profile = profiles.get(name)
            if profile and profile.weight and len(profile.distinct or range(3)) > 2:
                mean = float(profile.total / profile.weight)
                others.append(self.numbers_axis(name, np.array([mean])))
            else:
                others.append(self.default_axis(name, profile))
        for name in (self.steps.keys() & self._categories.keys()) - taken:
            if taken.isdisjoint(self._factors[name].columns):
                others.append(self.default_axis(name, None))
        return self.grid(sorted(others, key=lambda axis: axis.name))[0]


def _are_float32(levels: Sequence[Level]) -> bool:
    """Levels do not keep their type, but one such as 0.10000000149011612 shows it."""
    if not all(isinstance(level, float) and abs(level) < 1e38 for level in levels):
        return False
    narrow = np.array(levels, np.float32)
    return narrow.tolist() == list(levels) != [float(str(level)) for level in narrow]


def position_of(name: str, level: object, levels: Sequence[object] | Array) -> int:
    """A level may also be given as its text."""
    texts, folded = list(map(str, levels)), str(level).casefold()
    for place, known in enumerate(levels):
        if known == level or (folded in ("true", "false") and folded == texts[place].casefold()):
            return place
    # A whole number may be written without its point, and a date without its time.
    texts = [text.removesuffix(".0").removesuffix("T00:00:00.000000") for text in texts]
    if (level := str(level).removesuffix(".0")) not in texts:
        raise InputError(
            f"{name} has no level {level!r}.{suggestion(str(level), texts)} It has "
            f"{listing(texts)}."
        )
    return texts.index(str(level))
