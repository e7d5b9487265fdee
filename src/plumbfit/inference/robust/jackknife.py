"""The cluster jackknife (CR3): how far the coefficients move when each cluster is left out.

With Z a cluster's whitened rows and e its residuals, they move by Zᵀ(I − ZZᵀ)⁺e. That depends only
on the products of [Z e]'s columns, so a tall cluster is replaced by a square root of those.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.data.labels import Labels
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.robust.cluster_tables import ByCluster, Cells, Tables
from plumbfit.inference.robust.scores import NO_ROOM, Scorer, Scores

_VALUES_AT_ONCE = 1 << 20


def rows_of(scores: Scores, typical: float) -> Floats:
    """[Z e] times the roots of the weights, with e in units of a typical residual."""
    rows = np.column_stack([scores.rows(), scores.residuals / typical])
    rows *= np.sqrt(scores.weights)[:, None]
    return rows


def roots(ways: Sequence[Labels], rows: Floats) -> ByCluster:
    used = [way.used() for way in ways]
    return ByCluster((_shortened(Cells.of(used), [rows]),), _shortened)


def _shortened(cells: Cells, arrays: list[Floats]) -> Tables:
    (rows,), sizes = arrays, np.bincount(cells.codes)
    width = rows.shape[1]
    tall = sizes > 2 * width
    short = ~tall[cells.codes]
    codes, kept = [cells.codes[short]], [rows[short]]
    for chosen, stack in _stacks(cells.codes, rows, tall):
        products = stack.mT @ stack
        lengths = np.sqrt(np.einsum("ijj->ij", products))[:, None, :] + np.finfo(float).tiny
        values, vectors = np.linalg.eigh(products / lengths / lengths.mT)
        root = vectors.mT * np.sqrt(np.maximum(values, 0))[:, :, None] * lengths
        codes.append(chosen.repeat(width))
        kept.append(root.reshape(-1, width))
    owners = np.concatenate(codes)
    return Tables(tuple(way[owners] for way in cells.keys), [np.concatenate(kept)])


def _stacks(codes: Integers, rows: Floats, wanted: Flags) -> Iterator[tuple[Integers, Floats]]:
    """Clusters of like size, with their rows as clusters × height × width, padded with zeros."""
    sizes, order = np.bincount(codes), np.argsort(codes, kind="stable")
    starts, classes = np.cumsum(sizes) - sizes, np.frexp(sizes - 1)[1]
    for size_class in np.unique(classes[wanted]):
        members = np.flatnonzero(wanted & (classes == size_class))
        within = np.arange(sizes[members].max())
        step = _VALUES_AT_ONCE // (len(within) * rows.shape[1]) + 1
        for chosen in np.split(members, range(step, len(members), step)):
            stack = rows[order.take(starts[chosen, None] + within, mode="clip")]
            stack[within >= sizes[chosen, None]] = 0.0
            yield chosen, stack


def meat(tables: Tables, estimate: Estimate) -> Floats:
    """(G − 1)/G·Σ δδᵀ over the moves δ."""
    cells, total = Cells.of(tables.keys), np.zeros((estimate.rank, estimate.rank))
    for _, stack in _stacks(cells.codes, tables.arrays[0], np.ones(cells.size, bool)):
        whitened, residuals = stack[..., :-1], stack[..., -1:]
        leverages, vectors = np.linalg.eigh(whitened @ whitened.mT)
        directions, whole = vectors.mT @ whitened, leverages >= 1 - NO_ROOM
        pulls = (vectors.mT @ residuals)[..., 0] / np.where(whole, np.inf, 1 - leverages)
        moves = np.einsum("ij,ijk->ik", pulls, directions)
        total += moves.T @ moves
    return total * Scorer.of(estimate).typical ** 2 * (cells.size - 1) / cells.size
