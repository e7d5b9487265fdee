"""The shown rows in the user's own columns, and the design's averages as some of those vary."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.core.data.labels import Labels, objects
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.design.encoder import FormulaRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.formula.transform import Transform
from plumbfit.formula.transforms.arithmetic import Function
from plumbfit.formula.transforms.seasons import DatePart, Fourier
from plumbfit.inference.margins.averages import (
    COUNT,
    GroupSums,
    MeanRows,
    Plain,
    cases_of,
    gathered,
)
from plumbfit.inference.margins.cases import Cases, families_of
from plumbfit.inference.margins.settings import Settable
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import Column, high_part
from plumbfit.sources.columns.kinds import Kind, Use
from plumbfit.views.codes import Ends
from plumbfit.views.sample import Sample

MOST_DESCRIBED = 40
"""Columns whose averages and extremes share the pass that finds the shown rows."""

_CELLS = 1 << 22
_MOST_UNLISTED = 1000


class Season(NamedTuple):
    """Features that repeat as their column grows, as those of month(date) do."""

    factors: list[str]
    features: list[int]


class Variables(ABC):
    """`terms` lists, for each column of the user's, the features that are made from it."""

    terms: dict[str, list[int]]

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    @staticmethod
    def of(sample: Sample) -> "Variables":
        return _Table(sample) if isinstance(sample.rows, FormulaRows) else _Matrix(sample)

    @abstractmethod
    def values(self, name: str) -> Floats:
        """One for each shown row: a number, or a position in `levels`."""

    @property
    @abstractmethod
    def ends(self) -> dict[str, Ends]:
        """Of the target's columns, and the first others that are numbers."""

    def seen(self, name: str) -> Floats:
        """A number's distinct values in the shown rows. If they have one, with its extremes."""
        seen = np.unique(self.values(name))
        if len(seen) > 1 or self.has_gaps(name) or name not in self.ends:
            return seen
        return np.union1d(seen, [-self.ends[name].low.value, self.ends[name].high.value])

    def partners(self, name: str) -> list[str]:
        """The other columns that share a term with it."""
        features = set(self.terms[name])
        return [n for n, own in self.terms.items() if n != name and not features.isdisjoint(own)]

    def levels(self, name: str) -> list[object] | None:
        return None

    def baseline(self, name: str) -> int:
        """The position in `levels` of the one that the others are compared with."""
        return 0

    def is_date(self, name: str) -> bool:
        return False

    def is_duration(self, name: str) -> bool:
        return False

    def has_gaps(self, name: str) -> bool:
        """Whether a number is a category too, and so means nothing between its values."""
        return False

    def seasons(self, name: str) -> list[Season]:
        return []

    def phases(self, season: Season, name: str, values: Floats) -> list[object] | None:
        """The level at each of a column's values, if the season is one category."""
        return None

    def on_axis(self, name: str, values: Floats) -> Array:
        is_date = self.is_date(name)
        return np.round(values * 86_400_000).astype("datetime64[ms]") if is_date else values

    @abstractmethod
    def averages(self, settings: dict[str, Floats]) -> Floats:
        """The design's weighted mean row at each setting, about the line's shift, as in `means`."""


def _widened(ends: dict[str, Ends], columns: dict[str, Floats], rows: Integers) -> dict[str, Ends]:
    return ends | {name: ends.get(name, Ends()).with_rows(v, rows) for name, v in columns.items()}


def _runs(rows: RowSource, positions: Integers) -> Iterator[tuple[Block, Integers]]:
    """An array's rows at these positions, in runs small enough to copy, each with its own."""
    start = 0
    for block in rows.blocks():
        for run in block.slices(1 + _CELLS // min(block.size, block.lines + MOST_DESCRIBED)):
            first, last = positions.searchsorted([start, start + run.rows])
            if len(own := positions[first:last]):
                yield run if len(own) == run.rows else run.take(own - start), own
            start += run.rows


def _column_sums(block: Block) -> Floats:
    weights = block.float_weights()
    parts = [*block.dense, block.sparse.to_csr(block.rows)] if block.sparse else block.dense
    stored = np.hstack([weights.sum(), *(weights @ part for part in parts)])
    return np.bincount(block.stored_places() + 1, stored, block.size + 1)[1:].astype(float)


class _Matrix(Variables):
    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        inputs = sample.estimate.inputs
        self.terms = {name: [j] for j, name in enumerate(inputs.terms[inputs.intercept :], 1)}
        self._shown = [block for block, _ in _runs(sample.rows, sample.positions[sample.shown])]

    @cached_property
    def _means(self) -> Floats:
        sample, shift = self.sample, self.sample.estimate.line.shift
        if objective := sample.estimate.objective:  # which spares a pass
            moments = objective.moments
            about = moments.sums[0, :-1, 0] / moments.weight / moments.scale[:-1]
            return np.asarray(about + (moments.shift[:-1] - shift))
        sums = np.sum([_column_sums(b) for b, _ in _runs(sample.rows, sample.positions)], axis=0)
        return np.asarray(sums[:-1] / sums[0] - shift)

    @cached_property
    def ends(self) -> dict[str, Ends]:
        names, sample = list(self.terms)[:MOST_DESCRIBED], self.sample
        ends = _widened({}, {sample.target_name: sample.target}, sample.positions)
        for block, positions in _runs(sample.rows, sample.positions):
            columns = block.matrix(np.arange(len(names)) + 1)
            ends = _widened(ends, dict(zip(names, columns, strict=True)), positions)
        return ends

    def values(self, name: str) -> Floats:
        return np.concatenate([block.matrix(self.terms[name])[0] for block in self._shown])

    def averages(self, settings: dict[str, Floats]) -> Floats:
        rows = np.tile(self._means, (max(map(len, settings.values()), default=1), 1))
        for name, values in settings.items():
            (feature,) = self.terms[name]
            rows[:, feature] = values - self.sample.estimate.line.shift[feature]
        return rows


class _Table(Variables):
    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        inputs, rows = sample.estimate.inputs, sample.rows
        assert isinstance(inputs, FormulaInputs)
        assert isinstance(rows, FormulaRows)
        self._inputs, self._rows, self._families = inputs, rows, families_of(inputs)
        formula, self._settable = inputs.design.formula, Settable(inputs)
        self._factors: dict[str, dict[int, list[str]]] = {}  # by column and by feature
        for feature, column in enumerate(inputs.columns, 1):
            for factor, _ in (*column.key.numbers, *column.key.levels):
                for name in dict(formula.factors[factor].transform.row_uses()):
                    self._factors.setdefault(name, {}).setdefault(feature, []).append(factor)
        self.terms = {name: list(features) for name, features in self._factors.items()}
        batches, shown = list[Batch](), sample.positions[sample.shown]
        uses, sums, totals = inputs.design.formula.feature_row_uses, [COUNT], GroupSums([], [])
        for name in list(self.terms)[:MOST_DESCRIBED]:
            settings = self._cases({use: np.empty(0) for use in uses if use.column == name}, 0)
            asked = MeanRows(self._families, settings, sample.estimate.line)
            sums += [each for each in asked.sums if isinstance(each, Plain)]
        sums = list(dict.fromkeys(sums))
        watched = [*formula.target.transform.row_uses(), *uses][: MOST_DESCRIBED + 1]
        self._ends: dict[str, Ends] = {}
        # The model lists no levels for flags or for text in a test, and a sample may lack some.
        self._unlisted: dict[Use, dict[object, None]] = {use: {} for use in uses}
        for batch in rows.batches:
            cases = cases_of(rows.encoder, batch)
            if len(shown) < len(sample):
                self._note_levels(cases.batch)
            totals += GroupSums.of(sums, cases)
            self._ends = _widened(
                self._ends, _numbers(cases.batch, watched), _positions(cases.batch)
            )
            is_shown = np.isin(_positions(batch), shown, kind="table")
            batches.append(batch.take(np.flatnonzero(is_shown)))
        self._sums = totals.means(sums)
        columns = {use: _joined([b.columns[use] for b in batches]) for use in uses}
        self._batch = Batch(columns, batches[0].readings, len(shown), header=batches[0].header)

    def _note_levels(self, batch: Batch) -> None:
        for use, found in self._unlisted.items():
            column, kind = batch.columns[use], batch.readings[use].kind
            if isinstance(column, Labels):
                if use.column not in self._settable.factor_of and len(found) < _MOST_UNLISTED:
                    found.update(dict.fromkeys(column.used().levels[:_MOST_UNLISTED].tolist()))
            elif kind is Kind.FLAG and len(found) < 2:
                found.update({v: None for v in (0, 1) if (batch.numbers(use) == v).any()})

    @property
    def ends(self) -> dict[str, Ends]:
        return self._ends

    def _uses(self, name: str) -> list[Use]:
        """A column's, with any as a number first."""
        uses = [use for use in self._batch.columns if use.column == name]
        return sorted(uses, key=lambda use: self._batch.readings[use].category)

    def _labels(self, name: str) -> Labels | None:
        """The column as a category, with its levels in the model's order."""
        use = self._uses(name)[0]
        column, reading = self._batch.columns[use], self._batch.readings[use]
        if not (reading.category or reading.kind is Kind.FLAG):
            return None
        labels = (
            column.used() if isinstance(column, Labels) else Labels.of(self._batch.numbers(use))
        )
        own, spelt = self._settable.levels.get(name, ()), set(map(str, labels.levels.tolist()))
        if isinstance(column, Labels) and spelt < set(map(str, own)):  # the sample lacks some
            absent = [level for level in own if str(level) not in spelt]
            labels = Labels(labels.codes, objects([*labels.levels.tolist(), *absent]))
        elif isinstance(column, Labels):
            more = [level for level in self._unlisted[use] if str(level) not in spelt]
            labels = Labels(labels.codes, objects([*labels.levels.tolist(), *more]))
        elif len(self._unlisted[use]) == 2:
            labels = Labels(self._batch.numbers(use).astype(np.int64), np.arange(2))
        ranks = {str(level): rank for rank, level in enumerate(own)}
        levels = labels.levels.tolist()
        by_rank = all(str(level) in ranks for level in levels) or str in map(type, levels)
        keys = [ranks.get(str(level), len(ranks)) for level in levels] if by_rank else levels
        order = np.argsort(keys, kind="stable")
        return Labels(np.argsort(order)[labels.codes], labels.levels[order])

    def _kind(self, name: str) -> Kind:
        return self._batch.readings[self._uses(name)[0]].kind

    def values(self, name: str) -> Floats:
        labels = self._labels(name)
        return np.asarray(
            self._batch.numbers(self._uses(name)[0]) if labels is None else labels.codes, float
        )

    def levels(self, name: str) -> list[object] | None:
        if (labels := self._labels(name)) is None:
            return None
        if self._kind(name) is Kind.FLAG:
            return list(map(bool, labels.levels))
        levels = (f"{v:.15g}" if isinstance(v, float) else v for v in labels.levels.tolist())
        return [level if str(level).strip() else repr(level) for level in levels]

    def baseline(self, name: str) -> int:
        baselines = self._inputs.design.baselines(self._inputs.levels)
        own, labels = baselines.get(self._settable.factor_of.get(name, "")), self._labels(name)
        levels = [] if labels is None else labels.levels.tolist()
        return levels.index(own) if own in levels else 0

    def is_date(self, name: str) -> bool:
        return self._kind(name) in (Kind.DATE, Kind.PERIOD) and self._labels(name) is None

    def is_duration(self, name: str) -> bool:
        return self._kind(name) is Kind.DURATION

    def has_gaps(self, name: str) -> bool:
        return any(self._batch.readings[use].category for use in self._uses(name))

    def seasons(self, name: str) -> list[Season]:
        """Each part of a date is one, and waves are one together.

        Where a term multiplies a season by more of its column, nothing can be told apart.
        """
        factors, own = self._inputs.design.formula.factors, self._factors[name]
        names = list(dict.fromkeys(factor for each in own.values() for factor in each))
        seasonal = [n for n in names if _is_seasonal(factors[n].transform)]
        groups = [[n] for n in seasonal if n in self._inputs.levels]
        groups.append([n for n in seasonal if n not in self._inputs.levels])
        if any(len(each) > 1 and set(each) & set(seasonal) for each in own.values()):
            groups = [names]
        return [Season(g, [j for j, each in own.items() if each[0] in g]) for g in groups if g]

    def phases(self, season: Season, name: str, values: Floats) -> list[object] | None:
        factor, *others = season.factors
        if others or factor not in self._inputs.levels:
            return None
        (codes,) = self._settings({name: values}).columns(factor)
        return [self._inputs.levels[factor][code] for code in codes]

    def _cases(self, columns: dict[Use, Column], count: int) -> Cases:
        design = self._inputs.design
        return Cases(design, self._inputs.levels, Batch(columns, design.readings, count))

    def _settings(self, settings: dict[str, Floats]) -> Cases:
        columns = {
            use: self._column(use, values)
            for name, values in settings.items()
            for use in self._uses(name)
        }
        return self._cases(columns, max(map(len, settings.values()), default=1))

    def averages(self, settings: dict[str, Floats]) -> Floats:
        asked = MeanRows(self._families, self._settings(settings), self.sample.estimate.line)
        if lacking := [each for each in asked.sums if each not in self._sums]:
            self._sums |= gathered(self._rows, lacking)[1]
        return np.asarray(asked.finish(self._sums, asked.line).rows[0])

    def _column(self, use: Use, values: Floats) -> Column:
        shown = self._batch.columns[use]
        if (labels := self._labels(use.column)) is None:
            if not isinstance(shown, Labels):
                return values
            # It is a number too, and each value has the level of the rows that hold it.
            distinct, firsts = np.unique(self.values(use.column), return_index=True)
            return shown[firsts[distinct.searchsorted(values)]]
        codes = values.astype(np.int64)
        return Labels(codes, labels.levels) if isinstance(shown, Labels) else labels.levels[codes]


def _positions(batch: Batch) -> Integers:
    return batch.rows_before + batch.input_rows()


def _numbers(batch: Batch, uses: list[Use]) -> dict[str, Floats]:
    return {
        use.column: high_part(batch.numbers(use)).astype(float, copy=False)
        for use in uses
        if batch.readings[use].kind is Kind.NUMBER and not batch.readings[use].category
    }


def _is_seasonal(transform: Transform) -> bool:
    """Whether it reads one column, and only through waves and the parts of a date that recur."""

    def recurs(part: Transform) -> bool:
        match part:
            case Fourier() | Function(name="sin" | "cos"):
                return True
            case DatePart():
                return part.part != "year"
        return not part.own_uses() and all(map(recurs, part.arguments))

    return len(transform.row_uses()) == 1 and recurs(transform)


def _joined(parts: list[Any]) -> Column:
    if isinstance(parts[0], Labels):
        return Labels.joined(parts)
    return np.concatenate([high_part(part) for part in parts])
