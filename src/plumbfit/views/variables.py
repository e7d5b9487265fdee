"""The shown rows in the user's own columns, and the design's averages as some of those vary."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from plumbfit.arrays import Floats, Integers
from plumbfit.core.labels import Labels
from plumbfit.core.rows import Block
from plumbfit.design.encoder import FormulaRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.role_columns import RoleColumns
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import Column, high_part
from plumbfit.sources.columns.kinds import Kind, Use
from plumbfit.views.sample import Sample

_MOST_AVERAGED = 200_000  # rows, over all the settings of a curve
_MOST_AVERAGED_VALUES = 5_000_000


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
    def _features(self) -> Any:
        """The shown rows' features, the ones first, as a sparse matrix."""

    @abstractmethod
    def _varied(self, settings: dict[str, Floats], features: list[int]) -> Floats:
        """settings × features: their means when every row takes each setting."""

    @cached_property
    def _means(self) -> Floats:
        if objective := self.sample.estimate.objective:
            moments = objective.moments
            return np.asarray(
                moments.sums[0, :, 0] / moments.weight / moments.scale + moments.shift
            )[:-1]
        weights = self.sample.weights[self.sample.shown]
        return np.asarray(weights @ self._features() / weights.sum())

    def averages(self, settings: dict[str, Floats]) -> Floats:
        """The mean row of the design at each setting of these variables."""
        features = sorted({feature for name in settings for feature in self.terms[name]})
        varied = self._varied(settings, features)
        rows = np.tile(self._means, (len(varied), 1))
        rows[:, features] = varied
        return rows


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

    def _features(self) -> Any:
        return self._matrix

    def _varied(self, settings: dict[str, Floats], features: list[int]) -> Floats:
        return np.column_stack(
            [settings[name] for name in sorted(settings, key=self.terms.__getitem__)]
        )


class _Table(Variables):
    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        inputs, rows = sample.estimate.inputs, sample.rows
        assert isinstance(inputs, FormulaInputs)
        assert isinstance(rows, FormulaRows)
        self._inputs, self._encoder = inputs, inputs.encoder(RoleColumns(), target=False)
        self.terms, formula = {}, inputs.design.formula
        for feature, column in enumerate(inputs.columns, 1):
            for factor, _ in (*column.key.numbers, *column.key.levels):
                for name in dict(formula.factors[factor].transform.row_uses()):
                    self.terms.setdefault(name, []).append(feature)
        batches, shown = list[Batch](), sample.positions[sample.shown]
        for batch in rows.batches:
            batches.append(
                batch.take(np.flatnonzero(np.isin(batch.rows_before + batch.input_rows(), shown)))
            )
        uses = inputs.design.feature_row_uses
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

    def _features(self) -> Any:
        return _matrix_of(self._encoder.encode(self._batch).block)

    def _varied(self, settings: dict[str, Floats], features: list[int]) -> Floats:
        count, sample = len(next(iter(settings.values()))), self.sample
        # Only an interaction makes a feature depend on the rest of its row.
        others = (terms for name, terms in self.terms.items() if name not in settings)
        mixed = any(not set(features).isdisjoint(terms) for terms in others)
        room = min(_MOST_AVERAGED, _MOST_AVERAGED_VALUES // len(self._batch.columns)) // count
        typical = sample.typical[np.isin(sample.typical, sample.shown)][: room + 1 if mixed else 1]
        batch = self._batch.take(np.tile(np.searchsorted(sample.shown, typical), count))
        changed = {
            use: self._column(use, np.repeat(values, len(typical)))
            for name, values in settings.items()
            for use in self._uses(name)
        }
        block = self._encoder.encode(replace(batch, columns=batch.columns | changed)).block
        shares = sample.weights[typical] / sample.weights[typical].sum()
        averaging = sparse.kron(sparse.eye_array(count), shares[None], format="csr")
        return np.asarray((averaging @ _matrix_of(block)[:, features]).toarray())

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
