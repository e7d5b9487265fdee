"""Clustered errors in one way or several, and which terms the clusters can support."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Self

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.cluster_sums import Storage, StoredRows, padded, whitened_sums
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.errors import InputError
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.robust import jackknife
from plumbfit.inference.robust.cluster_tables import ByCluster, Cells, Tables
from plumbfit.inference.robust.confinement import Clusters, Way, confined
from plumbfit.inference.robust.scores import NO_ROOM, Scores, Sweep
from plumbfit.kernels.cluster_sums import add_squares
from plumbfit.kernels.simd import LANES

_FEWEST_EFFECTIVE = 2.5  # below 3, so that three clusters of nearly one size are enough
_MOST_UNSEEN = 0.25  # of a variance; beyond it, a 5% test would reject near 10% of the time

_REPAIRED = (
    "The covariance from several ways of clustering was not positive. In each direction where it "
    "was not, the largest variance from any one way is used."
)


def cluster_sums(sweep: Sweep, ways: Sequence[Labels]) -> list[ByCluster]:
    """For each way and then each crossing of ways, tables with a row a cluster.

    The first is the sum of its scores. A single way also has each partialled-out column's sum of
    squares and then, if the model could hold an indicator for every cluster, the sums of the
    whitened columns and of the weights.
    """
    whitening, partialled = sweep.scorer.whitening, sweep.scorer.partialled
    cells = [Cells.of(chosen) for chosen in _subsets(ways)]
    is_narrow = len(partialled) <= LANES and not sweep.block.sparse
    if is_narrow and len(cells) == 1 and cells[0].size > whitening.rank:
        return [ByCluster((_narrow_sums(sweep, cells[0]),))]
    storage = Storage(sweep.block, whitening)
    whiten = storage.matrix(whitening)
    partial_out = padded(whiten @ partialled.T)
    sums = [_Sums(each, len(whiten), len(partialled), whitening.rank) for each in cells]
    done = 0

    def prepare(scores: Scores) -> tuple[Scores, StoredRows, Floats]:
        rows = storage.rows(scores.block)
        return scores, rows, rows.times(partial_out)

    def add(prepared: tuple[Scores, StoredRows, Floats]) -> None:
        nonlocal done
        start, done = done, done + prepared[0].block.rows
        for each in sums:
            each.add(each.cells.codes[start:done], *prepared)

    sweep.in_turn(prepare, add)
    return [ByCluster((each.tables(whiten),)) for each in sums]


def _narrow_sums(sweep: Sweep, cells: Cells) -> Tables:
    """The same, where a row fits in a register, so that it is cheapest whitened as it comes."""
    block, whitening, rank = sweep.block, sweep.scorer.whitening, sweep.scorer.whitening.rank
    matrix = np.vstack([whitening.matrix, sweep.scorer.partialled @ whitening.matrix])
    table, squares = whitened_sums(block, whitening, matrix, cells.codes, cells.size)
    sweep.take_note(float(squares.sum()), squares <= sweep.scorer.tiny**2)
    return Tables(cells.keys, [table[:, :rank], table[:, rank : len(matrix)]])


class _Sums:
    def __init__(self, cells: Cells, stored: int, features: int, rank: int) -> None:
        self.cells, one_way = cells, len(cells.keys) == 1
        self._scores = np.zeros((cells.size, stored))
        self._squares = np.zeros((cells.size, features)) if one_way else None
        self._totals = np.zeros((cells.size, stored)) if one_way and cells.size <= rank else None

    def add(self, codes: Integers, scores: Scores, rows: StoredRows, partialled: Floats) -> None:
        rows.add_to(self._scores, codes, scores.factors)
        if self._squares is not None:
            add_squares(self._squares, codes, partialled, scores.weights)
        if self._totals is not None:
            rows.add_to(self._totals, codes, scores.weights)

    def tables(self, whiten: Floats) -> Tables:
        arrays = [self._scores @ whiten]
        if self._squares is not None:
            arrays.append(self._squares)
        if self._totals is not None:
            arrays += [self._totals @ whiten, self._totals[:, :1].copy()]
        return Tables(self.cells.keys, arrays)


def _subsets(ways: Sequence[Labels]) -> list[tuple[Labels, ...]]:
    return [chosen for size in range(len(ways)) for chosen in combinations(ways, size + 1)]


def unsupported_by(
    tables: Tables, way: Way, name: str, estimate: Estimate, rows: RowSource, left_out: bool = False
) -> dict[int, str]:
    """The features whose error these clusters cannot give, each with the reason."""
    scores, shares, *totals = tables.arrays
    indicators = None
    if totals:  # those that the model holds, which spares fixed effects a further pass
        means = totals[0] / np.sqrt(totals[1])
        indicators = means[np.square(means).sum(axis=1) > 1 - NO_ROOM]
    clusters = Clusters(way, tables.keys[0], scores)
    lost = are_lost(confined(clusters, estimate, rows, indicators), left_out)
    few = np.einsum("ij,ij->j", shares, shares) * _FEWEST_EFFECTIVE > 1
    reasons = for_each(few, f"rest on fewer than about three effective {name}")
    return reasons | for_each(lost, f"rest on one of the {name}, without which it has no estimate")


def are_lost(shares: Floats, left_out: bool = False) -> Flags:
    """From the shares that are `confined`. The jackknife (`left_out`) allows none.

    Far from the rows, an intercept's error is mostly that of the slopes, which is known.
    """
    lost = shares > NO_ROOM
    lost[0] &= left_out or shares[0] > _MOST_UNSEEN
    return lost


def for_each(features: Flags, reason: str) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(features).tolist(), reason)


def _clusters_in(way: int, block: Block) -> Labels:
    return block.clusters[way]


@dataclass(frozen=True)
class ClusterMeat:
    """By inclusion and exclusion: each way, less each pair crossed, plus all three crossed."""

    label: str
    ways: int
    sums: list[ByCluster]
    roots: list[ByCluster]  # for the jackknife; otherwise empty

    @classmethod
    def of(cls, label: str, leave_out: bool, sweep: Sweep) -> Self:
        ways = len(sweep.block.clusters)
        sums = cluster_sums(sweep, sweep.block.clusters)

        def roots_of(scores: Scores) -> list[ByCluster]:
            rows = jackknife.rows_of(scores, sweep.scorer.typical)
            return [jackknife.roots(chosen, rows) for chosen in _subsets(scores.block.clusters)]

        return cls(label, ways, sums, sweep.fold(roots_of, _add_each) if leave_out else [])

    def __add__(self, other: Self) -> Self:
        sums, roots = _add_each(self.sums, other.sums), _add_each(self.roots, other.roots)
        return replace(self, sums=sums, roots=roots)

    def finish(self, estimate: Estimate, rows: RowSource) -> Covariance:
        tables = [sums.merged() for sums in self.sums]
        counts = [len(way.arrays[0]) for way in tables[: self.ways]]
        if (fewest := min(counts)) < 2:
            raise InputError(
                "Clustered errors need at least two clusters, but all rows are in one."
            )
        meats = [jackknife.meat(roots.merged(), estimate) for roots in self.roots]
        if not self.roots:
            factor = fewest / (fewest - 1) * (estimate.n - 1) / estimate.df_resid
            meats = [factor * (table.arrays[0].T @ table.arrays[0]) for table in tables]
        unsupported: dict[int, str] = {}
        for k, way in enumerate(tables[: self.ways]):
            ids, left_out = partial(_clusters_in, k), bool(self.roots)
            unsupported |= unsupported_by(way, ids, "clusters", estimate, rows, left_out)
        signs = [1 if len(table.keys) % 2 else -1 for table in tables]
        meat = np.tensordot(signs, meats, axes=1)
        label = f"{self.label}, {' and '.join(f'{count:,}' for count in counts)} clusters"
        covariance = Covariance(label, meat, fewest - 1, unsupported=unsupported)
        return _repaired(covariance, meats[: self.ways], estimate) if self.ways > 1 else covariance


def _add_each(first: list[ByCluster], second: list[ByCluster]) -> list[ByCluster]:
    return list(map(operator.add, first, second))


def _repaired(covariance: Covariance, one_way: list[Floats], estimate: Estimate) -> Covariance:
    """Positive, among the terms that have an error, so that the others cannot disturb them.

    The usual repair, a variance of zero, would claim certainty just where the estimate failed.
    """
    kept = estimate.projection.factorisation.pivots != 0
    kept[list(covariance.unsupported)] = False
    basis = np.linalg.qr(estimate.projection.partialled[kept].T)[0]
    values, vectors = np.linalg.eigh(basis.T @ covariance.meat @ basis)
    directions, rounding = basis @ vectors, 1e-12 * np.abs(values).max(initial=0.0)
    largest = np.max([((meat @ directions) * directions).sum(axis=0) for meat in one_way], axis=0)
    failed = values < -rounding
    meat = (directions * np.where(failed, largest, values)) @ directions.T
    return replace(covariance, meat=meat, notes=(_REPAIRED,) if failed.any() else ())
