"""Sums over clusters of whitened rows, and of their squares.

Sums are taken of the columns as a block stores them, and whitened afterwards, so that a row costs
only as much as its entries.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.rows import Block
from plumbfit.core.parallel.threads import for_each
from plumbfit.core.whitening import Whitening
from plumbfit.kernels import cluster_sums
from plumbfit.kernels.cluster_sums import SPARE_ROWS, STRIP
from plumbfit.kernels.packing import BLOCK, aligned_zeros, describe, new_panel
from plumbfit.kernels.simd import LANES
from plumbfit.kernels.sparse import Entries


class StoredRows(NamedTuple):
    dense: Floats  # columns × rows, shifted and scaled, the ones first
    entries: Entries | None

    def add_to(self, table: Floats, codes: Integers, factors: Floats) -> None:
        cluster_sums.add_rows(table, codes, self.dense, self.entries, factors)

    def add_products(self, table: Floats, factors: Floats) -> None:
        """Add Σ factor·row·rowᵀ, but for the block of dense lines by sparse columns."""
        lines = len(self.dense)
        table[:lines, :lines] += (self.dense * factors) @ self.dense.T
        if self.entries is not None:
            cluster_sums.add_sparse_products(table[lines:], self.dense, self.entries, factors)


class ClusterSquares:
    """Each cluster's weighted sums of squares of some combinations of the stored columns.

    They are kept in strips of a few combinations, which stay in the cache and share out among
    threads. BLAS would have to write every row's combinations out first.
    """

    def __init__(self, matrix: Floats, clusters: list[int]) -> None:
        """The matrix is stored columns × combinations. `clusters` counts those of each way."""
        self._width, self._starts = matrix.shape[1], np.cumsum([0, *clusters])
        self._strips: list[tuple[Floats, Floats]] = []
        for first in range(0, self._width, STRIP):
            width, strip = min(STRIP, self._width - first), aligned_zeros(len(matrix), STRIP)
            strip[:, :width] = matrix[:, first : first + width]
            table = aligned_zeros(sum(clusters) + SPARE_ROWS, width + -width % LANES)
            self._strips.append((strip, table))

    def add(self, codes: list[Integers], rows: StoredRows, weights: Floats) -> None:
        places = np.array(codes) + self._starts[:-1, None]

        def add_strip(strip: tuple[Floats, Floats]) -> None:
            matrix, table = strip
            cluster_sums.add_squares(table, places, *rows, matrix, weights)

        for_each(add_strip, self._strips)

    def by_way(self) -> list[Floats]:
        whole = np.hstack([table for _, table in self._strips])
        return [whole[start:stop, : self._width] for start, stop in pairwise(self._starts)]


def whitened_sums(
    block: Block, whitening: Whitening, matrix: Floats, codes: Integers, clusters: int
) -> tuple[Floats, Floats]:
    """Each cluster's sums, and each row's weighted squared residual, for a block that is dense.

    The matrix begins with the whitening's rows, whose scores are summed. Its other rows give
    combinations whose weighted squares are.
    """
    squares, weights, shift = whitening.residuals(block), whitening.weights(block), whitening.shift
    block = block.with_low_parts(shift[block.stored_places()])
    table = aligned_zeros(clusters, len(matrix) + -len(matrix) % LANES)
    work = new_panel(block.lines + 2), new_panel(LANES), aligned_zeros(BLOCK, LANES)
    rows = describe(block.dense), block.as_stored(matrix, shift, whitening.scale)
    cluster_sums.add_narrow(*rows, whitening.rank, squares, weights, codes, table, work)
    return table, squares


class Storage:
    """How one block, and so each slice of it, stores the columns."""

    def __init__(self, block: Block, whitening: Whitening) -> None:
        places, self._shift, self._scale = block.stored_places(), whitening.shift, whitening.scale
        self._sparse = places[block.lines :]
        self._dense_places = places[: block.lines] if block.sparse else block.places
        is_dense = np.zeros(block.size + 1, bool)
        is_dense[places[: block.lines]] = True
        self._dense = np.flatnonzero(is_dense[:-2])  # without the target, or place −1
        self._picks = (self._dense[:, None] == np.arange(block.size)).astype(float)
        self._sparse_shift = np.where(is_dense[:-1], 0.0, self._shift)
        self.lines = len(self._dense)  # how many of the stored columns are dense

    def rows(self, part: Block) -> StoredRows:
        dense = replace(part, sparse=None, places=self._dense_places)
        entries = part.sparse.entries(part.rows) if part.sparse else None
        return StoredRows(dense.combine(self._picks, self._shift, self._scale), entries)

    def matrix(self, whitening: Whitening) -> Floats:
        """What turns stored rows into whitened ones."""
        scaled = whitening.matrix * self._scale
        sparse = np.where(self._sparse >= 0, scaled[:, self._sparse], 0.0)
        matrix = np.ascontiguousarray(np.hstack([whitening.matrix[:, self._dense], sparse]).T)
        matrix[0] -= scaled @ self._sparse_shift  # a sparse column is shifted through the ones
        return matrix
