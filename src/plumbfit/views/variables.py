"""The shown rows in the user's own columns, and the design's averages as some of those vary."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.core.data.labels import Labels, objects
from plumbfit.core.data.rows import Block
from plumbfit.design.encoder import FormulaRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.inference.margins.averages import COUNT, MeanRows, Plain, Totals, cases_of, gathered
from plumbfit.inference.margins.cases import Cases, families_of
from plumbfit.inference.margins.settings import Settable
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import Column, high_part
from plumbfit.sources.columns.kinds import Kind, Use
from plumbfit.views.codes import Ends
from plumbfit.views.sample import Sample

MOST_DESCRIBED = 40
"""Columns whose averages and extremes share the pass that finds the shown rows."""


class Variables(ABC):
    """`terms` lists, for each column of the user's, the features that are made from it."""

    terms: dict[str, list[int]]
    ends: dict[str, Ends]  # of the target's columns and the first others that are numbers

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    @staticmethod
    def of(sample: Sample) -> "Variables":
        return _Table(sample) if isinstance(sample.rows, FormulaRows) else _Matrix(sample)

    @abstractmethod
    def values(self, name: str) -> Floats:
        """One for each shown row: a number, or a position in `levels`."""

    def levels(self, name: str) -> list[Any] | None:
        return None

    def baseline(self, name: str) -> int:
        """The position in `levels` of the one that the others are compared with."""
        return 0

    def is_date(self, name: str) -> bool:
        return False

    def on_axis(self, name: str, values: Floats) -> Array:
        is_date = self.is_date(name)
        return np.round(values * 86_400_000).astype("datetime64[ms]") if is_date else values

    @abstractmethod
    def averages(self, settings: dict[str, Floats]) -> Floats:
        """The design's weighted mean row at each setting, about the line's shift, as in `means`."""


def _picked(runs: Iterable[Block], positions: Integers) -> Iterator[Block]:
    start = 0
    for run in runs:
        first, last = np.searchsorted(positions, [start, start + run.rows])
        if last - first == run.rows:
            yield run
        elif first < last:
            yield run.take(positions[first:last] - start)
        start += run.rows


def _slices(blocks: Iterable[Block]) -> Iterator[Block]:
    return (part for block in blocks for part in block.slices(1 + (1 << 22) // block.size))


def _matrix_of(block: Block) -> Any:
    parts = [sparse.csr_array(np.column_stack([np.ones(block.rows), *block.dense]).astype(float))]
    stored = sparse.hstack(parts + ([block.sparse.to_csr(block.rows)] if block.sparse else []))
    places = np.arange(block.size) if block.places is None else block.places
    used = np.flatnonzero(places >= 0)
    shape = len(places), block.size
    return sparse.csr_array(
        stored @ sparse.csr_array((np.ones(len(used)), (used, places[used])), shape)
    )


class _Matrix(Variables):
    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        inputs = sample.estimate.inputs
        self.terms = {name: [j] for j, name in enumerate(inputs.terms[inputs.intercept :], 1)}
        blocks = _picked(sample.rows.blocks(), sample.positions[sample.shown])
        self._matrix = sparse.vstack(list(map(_matrix_of, blocks)), format="csr")[:, :-1]

    @cached_property
    def ends(self) -> dict[str, Ends]:  # type: ignore[override]
        names, sample = list(self.terms)[:MOST_DESCRIBED], self.sample
        ends, done = dict.fromkeys(names, Ends()), 0
        for block in _picked(_slices(sample.rows.blocks()), sample.positions):
            rows, done = sample.positions[done : done + block.rows], done + block.rows
            for name, values in zip(
                names, block.matrix([self.terms[n][0] for n in names]), strict=True
            ):
                ends[name] = ends[name].with_rows(values, rows)
        return {sample.target_name: Ends().with_rows(sample.target, sample.positions), **ends}

    def values(self, name: str) -> Floats:
        return np.asarray(self._matrix[:, self.terms[name]].toarray()[:, 0])

    @cached_property
    def _means(self) -> Floats:
        shift = self.sample.estimate.line.shift
        if objective := self.sample.estimate.objective:
            moments = objective.moments
            about = moments.sums[0, :-1, 0] / moments.weight / moments.scale[:-1]
            return np.asarray(about + (moments.shift[:-1] - shift))
        weights = self.sample.weights[self.sample.shown]
        return np.asarray(weights @ self._matrix / weights.sum() - shift)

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
        self.terms, formula, self._settable = {}, inputs.design.formula, Settable(inputs)
        for feature, column in enumerate(inputs.columns, 1):
            for factor, _ in (*column.key.numbers, *column.key.levels):
                for name in dict(formula.factors[factor].transform.row_uses()):
                    self.terms.setdefault(name, []).append(feature)
        batches, shown = list[Batch](), sample.positions[sample.shown]
        uses, sums, totals = inputs.design.formula.feature_row_uses, [COUNT], Totals([], [])
        for name in list(self.terms)[:MOST_DESCRIBED]:
            asked = self._asked({use: np.empty(0) for use in uses if use.column == name}, 0)
            sums += [each for each in asked.sums if isinstance(each, Plain)]
        sums = list(dict.fromkeys(sums))
        watched = [*formula.target.transform.row_uses(), *uses][: MOST_DESCRIBED + 1]
        self.ends = {}
        for batch in rows.batches:
            cases = cases_of(rows.encoder, batch)
            totals += Totals.of(sums, cases)
            self._watch(cases.batch, watched)
            places = batch.rows_before + batch.input_rows()
            batches.append(batch.take(np.flatnonzero(np.isin(places, shown, kind="table"))))
        self._sums = totals.means(sums)
        columns = {use: _joined([b.columns[use] for b in batches]) for use in uses}
        self._batch = Batch(columns, batches[0].readings, len(shown), header=batches[0].header)

    def _watch(self, batch: Batch, uses: list[Use]) -> None:
        positions = batch.rows_before + batch.input_rows()
        numbers = {
            use.column: high_part(batch.numbers(use)).astype(float, copy=False)
            for use in uses
            if batch.readings[use].kind is Kind.NUMBER and not batch.readings[use].category
        }
        for name, values in numbers.items():
            self.ends[name] = self.ends.get(name, Ends()).with_rows(values, positions)

    def _uses(self, name: str) -> list[Use]:
        """A column's, with any as a number first."""
        uses = [use for use in self._batch.columns if use.column == name]
        return sorted(uses, key=lambda use: self._batch.readings[use].category)

    def _labels(self, name: str) -> Labels | None:
        """The column as a category, with its levels in the model's order."""
        use, design = self._uses(name)[0], self._inputs.design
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
        known = [
            str(level)
            for factor, levels in self._inputs.levels.items()
            if name in design.categories[factor].columns
            for level in levels
        ]
        ranks = {level: rank for rank, level in enumerate(known)}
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

    def levels(self, name: str) -> list[Any] | None:
        if (labels := self._labels(name)) is None:
            return None
        if self._kind(name) is Kind.FLAG:
            return list(map(bool, labels.levels))
        return [f"{v:.15g}" if isinstance(v, float) else v for v in labels.levels.tolist()]

    def baseline(self, name: str) -> int:
        baselines = self._inputs.design.baselines(self._inputs.levels)
        own, labels = baselines.get(self._settable.factor_of.get(name, "")), self._labels(name)
        levels = [] if labels is None else labels.levels.tolist()
        return levels.index(own) if own in levels else 0

    def is_date(self, name: str) -> bool:
        return self._kind(name) in (Kind.DATE, Kind.PERIOD) and self._labels(name) is None

    def _asked(self, columns: dict[Use, Column], count: int) -> MeanRows:
        design, levels = self._inputs.design, self._inputs.levels
        settings = Cases(design, levels, Batch(columns, design.readings, count))
        return MeanRows(self._families, settings, self.sample.estimate.line)

    def averages(self, settings: dict[str, Floats]) -> Floats:
        columns = {
            use: self._column(use, values)
            for name, values in settings.items()
            for use in self._uses(name)
        }
        asked = self._asked(columns, max(map(len, settings.values()), default=1))
        if lacking := [each for each in asked.sums if each not in self._sums]:
            self._sums |= gathered(self._rows, lacking)[1]
        return np.asarray(asked.finish(self._sums, asked.line).rows[0])

    def _column(self, use: Use, values: Floats) -> Column:
        shown = self._batch.columns[use]
        if (labels := self._labels(use.column)) is None:
            if not isinstance(shown, Labels):
                return values
            # It is a number too, so each value takes the level of the nearest row.
            distinct, places = np.unique(values, return_inverse=True)
            return shown[np.abs(self.values(use.column)[:, None] - distinct).argmin(axis=0)[places]]
        codes = values.astype(np.int64)
        return Labels(codes, labels.levels) if isinstance(shown, Labels) else labels.levels[codes]


def _joined(parts: list[Any]) -> Column:
    if isinstance(parts[0], Labels):
        return Labels.joined(parts)
    return np.concatenate([high_part(part) for part in parts])
