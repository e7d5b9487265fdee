"""Combinations of the columns that are zero outside one cluster.

The fit leaves that cluster's residuals no part along such a combination, so they show nothing of
its noise. The terms that it involves are those that lose their estimate without that cluster.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.core.whitening import Whitening
from plumbfit.inference.covariance import exceeds
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.robust.cluster_tables import Tables
from plumbfit.inference.robust.scores import NO_ROOM

_SILENT_BELOW = 1e-7  # of the scores' total variance; too large only costs a pass

Way: TypeAlias = Callable[[Block], Labels | None]
"""Gives each row's cluster."""


def confined(
    sums: Tables,
    way: Way,
    estimate: Estimate,
    rows: RowSource,
    known: Floats | None = None,
    among: Flags | None = None,
) -> Floats:
    """The share of each feature's variance that is confined to one cluster, or one `among` some.

    `sums` begins with each cluster's score. `known` has orthonormal rows: whitened combinations
    that are already known to be confined.
    """
    (keys,), scores = sums.keys, sums.arrays[0]
    found = np.empty((0, estimate.rank)) if known is None else known
    # No cluster has a score along such a combination, so most fits have none to look for.
    meat = scores.T @ scores
    size = max(meat.trace(), estimate.mean_square)
    if len(suspects := _silent(meat / (size or 1.0) + found.T @ found)):
        # Give each cluster its own mark. Those of a confined combination's rows do not vary.
        marks = np.random.default_rng(0).uniform(1, 2, len(keys))
        marks = marks if among is None else np.where(among, marks, 0.0)
        whitening = estimate.projection.whitening.mixed(suspects)
        task = partial(_marked_products, whitening, way, keys, marks)
        powers = rows.fold(task, operator.add)
        vectors = np.linalg.eigh(powers[1])[1]
        totals, firsts, seconds = ((powers @ vectors) * vectors).sum(axis=1)
        means = firsts / totals
        variances = seconds / totals - means**2
        found = np.vstack([found, vectors.T[(variances < NO_ROOM) & (means > 0.5)] @ suspects])
    return np.asarray(np.square(found @ estimate.projection.partialled.T).sum(axis=0))


def _silent(meat: Floats) -> Floats:
    """Rows that span the directions with no variance."""
    if exceeds(meat, _SILENT_BELOW):
        return meat[:0]
    values, vectors = np.linalg.eigh(meat)
    return np.asarray(vectors.T[values < _SILENT_BELOW])


def _marked_products(
    whitening: Whitening, way: Way, keys: Labels, marks: Floats, block: Block
) -> Floats:
    """Σ w·mᵏ·z zᵀ over rows z whose cluster has the mark m, for k = 0, 1 and 2."""
    block, total = block.counted(), np.zeros((3, whitening.rank, whitening.rank))
    ids = way(block)
    assert ids is not None
    joined = Labels.joined([keys, ids])
    by_level = np.zeros(len(joined.levels))
    by_level[joined.codes[: len(keys)]] = marks
    roots, done = np.sqrt(by_level)[joined.codes[len(keys) :]], 0
    for part in whitening.slices(block):
        columns = whitening.columns(part) * np.sqrt(whitening.weights(part))
        for products in total:
            products += columns @ columns.T
            columns *= roots[done : done + part.rows]
        done += part.rows
    return total
