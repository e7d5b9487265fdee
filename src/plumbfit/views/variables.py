"""The shown rows in the user's own columns, and the design's averages as some of those vary."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from plumbfit.arrays import Floats, Integers
from plumbfit.core.labels import Labels
from plumbfit.core.rows import Block
from plumbfit.design.encoder import FormulaRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.inference.margins.averages import COUNT, MeanRows, Plain, Totals, gathered
from plumbfit.inference.margins.cases import Cases, families_of
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import Column, high_part
from plumbfit.sources.columns.kinds import Kind, Use
from plumbfit.views.sample import Sample

_FIRST_DRAWN = 8  # columns whose averages share the pass that finds the shown rows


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

    def levels(self, name: str) -> list[Any] | None:
        return None

    def is_date(self, name: str) -> bool:
        return False

    @abstractmethod
    def averages(self, settings: dict[str, Floats]) -> Floats:
        """The design's weighted mean row at each setting, about the line's shift, as in `means`."""


def _picked(runs: Iterable[Block], positions: Integers) -> Iterator[Block]:
    start = 0
    for run in runs:
        first, last = np.searchsorted(positions, [start, start + run.rows])
        if first < last:
            yield run.take(positions[first:last] - start)
        start += run.rows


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
        self.terms, formula = {}, inputs.design.formula
        for feature, column in enumerate(inputs.columns, 1):
            for factor, _ in (*column.key.numbers, *column.key.levels):
                for name in dict(formula.factors[factor].transform.row_uses()):
                    self.terms.setdefault(name, []).append(feature)
        batches, shown = list[Batch](), sample.positions[sample.shown]
        uses, sums, totals = inputs.design.feature_row_uses, [COUNT], Totals([], [])
        for name in list(self.terms)[:_FIRST_DRAWN]:
            asked = self._asked({use: np.empty(0) for use in uses if use.column == name}, 0)
            sums += [each for each in asked.sums if isinstance(each, Plain)]
        sums = list(dict.fromkeys(sums))
        for batch in rows.batches:
            totals += Totals.of_batch(sums, rows.encoder, batch)
            batches.append(
                batch.take(np.flatnonzero(np.isin(batch.rows_before + batch.input_rows(), shown)))
            )
        self._sums = totals.means(sums)
        columns = {use: _joined([b.columns[use] for b in batches]) for use in uses}
        self._batch = Batch(columns, batches[0].readings, len(shown), header=batches[0].header)

    def _uses(self, name: str) -> list[Use]:
        """A column's, with any as a number first."""
        uses = [use for use in self._batch.columns if use.column == name]
        return sorted(uses, key=lambda use: self._batch.readings[use].category)

    def _labels(self, name: str) -> Labels | None:
        """The column as a category, with the levels that are shown in the model's order."""
        use, design = self._uses(name)[0], self._inputs.design
        column, reading = self._batch.columns[use], self._batch.readings[use]
        if not (reading.category or reading.kind is Kind.FLAG):
            return None
        labels = (
            column.used() if isinstance(column, Labels) else Labels.of(self._batch.numbers(use))
        )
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
