"""Rows laid out for SGD, which reads them whole and in random order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.data.matrices import centrable, matrix_of, target_less
from plumbfit.core.data.rows import Block, InMemory, RowSource, SparseColumns
from plumbfit.core.objectives.coordinates import Coordinates


@dataclass(frozen=True)
class Buffer:
    """Rows that (x − means)·scales brings into the solver's coordinates."""

    rows: Floats | SparseColumns
    targets: Floats  # rows of (y less the offset, weight over the mean weight)
    means: Floats | float = 0.0
    scales: Floats | float = 1.0

    def longest(self, intercept: float) -> float:
        """The largest weighted squared length of a raw row."""
        if isinstance(self.rows, SparseColumns):
            squares = self.rows.to_csr(len(self.targets)).power(2).sum(axis=1)
        else:
            squares = np.einsum("ij,ij->i", self.rows, self.rows)
        return float(((squares + intercept) * self.targets[:, 1]).max())


class Buffers:
    """Reads a source in buffers of at most `limit` bytes. Arrays in memory are one buffer."""

    def __init__(self, source: RowSource, limit: int) -> None:
        self._source, self._limit = source, limit
        self._whole = source.block if isinstance(source, InMemory) else None
        self.sparse = bool(self._whole and self._whole.sparse)

    @property
    def centred(self) -> Flags | bool:
        """Which columns can be centred."""
        if not (self.sparse and self._whole):
            return True
        return centrable(self._whole)

    def _capacity(self, terms: int) -> int:
        return max(self._limit // (8 * (terms + 3)), 1)

    def holds(self, rows: int, terms: int) -> bool:
        return self._whole is not None or rows <= self._capacity(terms + 1)

    def read(self, coordinates: Coordinates, mean_weight: float) -> Iterator[Buffer]:
        if self._whole and coordinates.rotation is None:
            yield _in_place(self._whole.counted(), coordinates, mean_weight)
            return
        capacity = self._whole.rows if self._whole else self._capacity(len(coordinates.means) + 1)
        rows, targets = np.empty((capacity, coordinates.size - 1)), np.empty((capacity, 2))
        filled = 0
        for block in map(Block.counted, self._source.blocks()):
            start = 0
            while start < block.rows:
                part = block.take(slice(start, start + capacity - filled))
                span = slice(filled, filled + part.rows)
                coordinates.write_rows(part, rows[span], targets[span, 0])
                targets[span, 1] = 1.0 if part.weights is None else part.weights / mean_weight
                start, filled = start + part.rows, filled + part.rows
                if filled == capacity:
                    yield Buffer(rows, targets)
                    filled = 0
        if filled:
            yield Buffer(rows[:filled], targets[:filled])


def _in_place(block: Block, coordinates: Coordinates, mean_weight: float) -> Buffer:
    """For a block (X, y). Float64 rows in C order are not copied."""
    targets = np.empty((block.rows, 2))
    targets[:, 0] = target_less(block, coordinates.offset)
    targets[:, 1] = 1.0 if block.weights is None else block.weights.astype(float) / mean_weight
    if block.sparse:
        rows = SparseColumns.of(matrix_of(block, coordinates.means))
        return Buffer(rows, targets, 0.0, coordinates.scales)
    # The kernel subtracts the means, unless reading as float64 must not come first.
    early = coordinates.means * block.has_wide_type
    dense = np.ascontiguousarray(matrix_of(block, early))
    return Buffer(dense, targets, coordinates.means - early, coordinates.scales)
