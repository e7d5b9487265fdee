"""Clustered errors in one way or several, and which terms the clusters can support."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Self

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.cluster_sums import ClusterSquares, Storage, StoredRows, whitened_sums
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.errors import InputError
from plumbfit.inference.covariance import MOST_UNSEEN, Covariance
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.robust import jackknife
from plumbfit.inference.robust.cluster_tables import ByCluster, Cells, Tables
from plumbfit.inference.robust.confinement import Way, confined
from plumbfit.inference.robust.scores import FAINT, NO_ROOM, Scores, Sweep
from plumbfit.kernels.simd import LANES

_FEWEST_EFFECTIVE = 2.5  # below 3, so that three clusters of nearly one size are enough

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
    whitening, partialling = sweep.scorer.whitening, sweep.scorer.partialling
    cells = [Cells.of(chosen) for chosen in _subsets(ways)]
    is_narrow = partialling.rank <= LANES and not sweep.block.sparse
    if is_narrow and len(cells) == 1 and cells[0].size > whitening.rank:
        return [ByCluster((_narrow_sums(sweep, cells[0]),))]
    storage, sizes = Storage(sweep.block, whitening), [way.size for way in cells[: len(ways)]]
    whiten, squares = storage.matrix(whitening), ClusterSquares(storage.matrix(partialling), sizes)
    sums = [np.zeros((each.size, len(whiten))) for each in cells]
    totals = {k: np.zeros_like(sums[k]) for k, size in enumerate(sizes) if size <= whitening.rank}

    def add(scores: Scores, rows: StoredRows) -> None:
        codes, factors = [each.codes[scores.span] for each in cells], scores.factors
        for table, own in zip(sums, codes, strict=True):
            rows.add_to(table, own, factors)
        for k, table in totals.items():
            rows.add_to(table, codes[k], scores.weights)
        squares.add(codes[: len(ways)], rows, scores.weights)

    sweep.in_turn(storage, add)
    tables = [Tables(each.keys, [table @ whiten]) for each, table in zip(cells, sums, strict=True)]
    for k, table in enumerate(squares.by_way()):
        tables[k].arrays.append(table)
    for k, table in totals.items():
        tables[k].arrays.extend([table @ whiten, table[:, :1].copy()])
    return [ByCluster((each,)) for each in tables]


def _narrow_sums(sweep: Sweep, cells: Cells) -> Tables:
    """The same, where a row fits in a register, so that it is cheapest whitened as it comes."""
    block, whitening, rank = sweep.block, sweep.scorer.whitening, sweep.scorer.whitening.rank
    matrix = np.vstack([whitening.matrix, sweep.scorer.partialling.matrix])
    table, squares = whitened_sums(block, whitening, matrix, cells.codes, cells.size)
    sweep.take_note(float(squares.sum()), squares <= sweep.scorer.tiny**2)
    return Tables(cells.keys, [table[:, :rank], table[:, rank : len(matrix)]])


def _subsets(ways: Sequence[Labels]) -> list[tuple[Labels, ...]]:
    return [chosen for size in range(len(ways)) for chosen in combinations(ways, size + 1)]


def unsupported_by(
    tables: Tables, way: Way, name: str, estimate: Estimate, rows: RowSource, left_out: bool = False
) -> dict[int, str]:
    """The features whose error these clusters cannot give, each with the reason."""
    _, shares, *totals = tables.arrays
    indicators = None
    if totals:  # those that the model holds, which spares fixed effects a further pass
        means = totals[0] / np.sqrt(totals[1])
        indicators = means[np.square(means).sum(axis=1) > 1 - NO_ROOM]
    lost = are_lost(confined(tables, way, estimate, rows, indicators), left_out)
    few = np.einsum("ij,ij->j", shares, shares) * _FEWEST_EFFECTIVE > 1
    reasons = with_reason(few, f"rest on fewer than about three effective {name}")
    return reasons | with_reason(
        lost, f"rest on one of the {name}, without which it has no estimate"
    )


def are_lost(shares: Floats, left_out: bool = False) -> Flags:
    """From the shares that are `confined`. The jackknife (`left_out`) allows none.

    Far from the rows, an intercept's error is mostly that of the slopes, which is known.
    """
    lost = shares > NO_ROOM
    lost[0] &= left_out or shares[0] > MOST_UNSEEN
    return lost


def with_reason(features: Flags, reason: str) -> dict[int, str]:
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
    projection, meat = estimate.projection, covariance.meat
    assert meat is not None
    directions = projection.span(covariance.supported_among(projection.factorisation.pivots > 0))
    values, vectors = np.linalg.eigh(directions.T @ meat @ directions)
    directions, greatest = directions @ vectors, np.abs(values).max(initial=0.0)
    # The least values were rounded beside the greatest, so they are found again on their own.
    faint = np.abs(values) < FAINT * greatest
    values[faint], vectors = np.linalg.eigh(directions[:, faint].T @ meat @ directions[:, faint])
    directions[:, faint] = directions[:, faint] @ vectors
    largest = np.max([((each @ directions) * directions).sum(axis=0) for each in one_way], axis=0)
    sizes = np.max([each.diagonal() for each in one_way], axis=0) @ np.square(directions)
    failed = values < -1e-12 * (sizes + 1e-12 * greatest)
    meat = (directions * np.where(failed, largest, np.maximum(values, 0))) @ directions.T
    return replace(covariance, meat=meat, notes=(_REPAIRED,) if failed.any() else ())
