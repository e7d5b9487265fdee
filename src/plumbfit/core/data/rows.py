"""Blocks of numeric rows, and the protocol for a source of them.

Everywhere in the core, column 0 is the ones, the features follow, and the targets come last.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, Self, TypeVar

import numpy as np

from plumbfit.arrays import Array, Floats, Integers, Picks
from plumbfit.core.absorbing.rows import RowEffects
from plumbfit.core.data.doubles import EXACT_INTEGERS, is_wide, split_integers
from plumbfit.core.data.labels import Labels, inverse
from plumbfit.core.data.sparse import SparseColumns as SparseColumns
from plumbfit.core.data.times import Times
from plumbfit.core.parallel.threads import for_each
from plumbfit.kernels import products
from plumbfit.kernels.ordering import move_rows
from plumbfit.kernels.packing import BLOCK, describe, new_panel
from plumbfit.kernels.simd import LANES

Result = TypeVar("Result")

_FLOAT32 = np.dtype(np.float32)
_MANY_LINES = 32  # with fewer, a panel stays in the level-one cache from one output to the next


@dataclass(slots=True)
class Block:
    """Rows held as the user's own arrays, never copied whole.

    The stored columns are the ones, the `dense` arrays (1-D or 2-D), then the `sparse` ones.
    `places` says which of the problem's `size` columns each stored one is, with −1 for none.
    Stored columns with the same place add up, which is how a column carries its low-order bits.
    A 64-bit integer array needs no such help: see `with_low_parts`.
    """

    rows: int
    size: int
    dense: tuple[Array, ...]
    weights: Array | None = None
    sparse: SparseColumns | None = None
    places: Integers | None = None  # None: as stored
    groups: Labels | None = None  # each row's group or fold
    clusters: tuple[Labels, ...] = ()  # one for each way
    panel: Labels | None = None  # each row's unit
    times: Times | None = None
    float32: frozenset[int] = frozenset()  # stored columns that came as float32, but no longer are
    effects: RowEffects | None = None  # each row's levels of any absorbed effects
    offset: Floats | None = None  # which the target is less, and predictions get back

    @property
    def lines(self) -> int:
        """The number of stored columns that are dense, the ones included."""
        count = 1
        for array in self.dense:
            count += array.shape[1] if array.ndim == 2 else 1
        return count

    def dense_parts(self) -> Iterator[tuple[int, Array]]:
        """Each dense array in two dimensions, after the stored position of its first column."""
        first = 1
        for array in self.dense:
            part = array if array.ndim == 2 else array[:, None]
            yield first, part
            first += part.shape[1]

    def target_parts(self) -> list[Array]:
        """The stored columns that add up to the last one, in their own types."""
        is_target = self.stored_places() == self.size - 1
        return [
            part[:, column]
            for first, part in self.dense_parts()
            for column in np.flatnonzero(is_target[first : first + part.shape[1]])
        ]

    def float32_columns(self) -> frozenset[int]:
        """The stored columns that came as float32."""
        columns = self.float32
        if _FLOAT32 in [array.dtype for array in self.dense]:
            parts = ((first, part) for first, part in self.dense_parts() if part.dtype == _FLOAT32)
            columns = columns.union(*(range(first, first + part.shape[1]) for first, part in parts))
        if self.sparse and self.sparse.values is not None and self.sparse.values.dtype == _FLOAT32:
            columns = columns.union(range(self.lines, self.lines + self.sparse.width))
        return columns

    @property
    def has_wide_type(self) -> bool:
        """Whether float64 might round any dense value."""
        return any(map(is_wide, self.dense))

    def low_parts(self, sizes: Floats | None = None) -> dict[int, Floats]:
        """What reading as float64 rounds off integers, for each stored column that loses any.

        Given `sizes`, one a stored column, only those as large as 2⁵² are looked at.
        """
        lows = {}
        for first, part in self.dense_parts():
            if not is_wide(part):
                continue
            columns = np.arange(part.shape[1])
            if sizes is not None:
                columns = columns[np.abs(sizes[first + columns]) >= EXACT_INTEGERS / 2]
            for column in columns.tolist():
                if (halves := split_integers(part[:, column])).ndim == 2:
                    lows[first + column] = halves[1]
        return lows

    def with_low_parts(self, sizes: Floats | None = None) -> Self:
        """With `low_parts` stored too. It is for a kernel: asked again, they would count twice."""
        lows = self.low_parts(sizes)
        places = self.stored_places()
        return self.extended(tuple(lows.values()), places, places[list(lows)]) if lows else self

    def extended(self, columns: tuple[Floats, ...], places: Integers, added: Integers) -> Self:
        """With more dense columns, at the places `added`, and `places` for those it had."""
        lines = self.lines
        return replace(
            self,
            dense=(*self.dense, *columns),
            places=np.insert(places, lines, added),
            float32=frozenset(j if j < lines else j + len(columns) for j in self.float32),
        )

    def take(self, rows: Picks) -> Self:
        """Some rows, by slice, mask or position."""
        dense = tuple(_take(array, rows) for array in self.dense)
        return replace(
            self,
            rows=len(dense[0] if dense else np.empty(self.rows, bool)[rows]),
            dense=dense,
            weights=None if self.weights is None else self.weights[rows],
            sparse=self.sparse and self.sparse.take(rows, self.rows),
            groups=None if self.groups is None else self.groups[rows],
            clusters=tuple(labels[rows] for labels in self.clusters),
            panel=None if self.panel is None else self.panel[rows],
            times=None if self.times is None else self.times[rows],
            offset=None if self.offset is None else self.offset[rows],
            effects=self.effects and self.effects[rows],
        )

    def by_group(self) -> tuple[Self, Integers]:
        """The rows sorted by their groups, and each group's (start, stop)."""
        assert self.groups is not None
        destinations, ranges = self.groups.runs()
        if destinations is None:
            return replace(self, groups=None), ranges
        whole = self.with_low_parts()
        width, weighted = whole.lines - 1, self.weights is not None
        sources = describe(whole.dense if self.weights is None else (*whole.dense, self.weights))
        matrix = np.empty((self.rows, width + weighted))
        for_each(
            lambda span: move_rows(sources, *span, destinations, matrix, new_panel(width + LANES)),
            self.spans(width),
        )
        sparse = self.sparse and self.sparse.take(inverse(destinations), self.rows)
        weights = matrix[:, width] if weighted else None
        ordered = type(self)(self.rows, self.size, (matrix[:, :width],), weights, sparse)
        ordered.places, ordered.float32 = whole.places, whole.float32_columns()
        return ordered, ranges

    def slices(self, rows: int) -> Iterator[Self]:
        """One run or more, each of at most this many rows."""
        if self.rows <= rows:
            return iter([self])
        return (self.take(slice(start, start + rows)) for start in range(0, self.rows, rows))

    def float_weights(self) -> Floats:
        """A copy of the weights in float64, or ones if there are none."""
        return np.ones(self.rows) if self.weights is None else self.weights.astype(float)

    def counted(self) -> Self:
        """Without the rows of weight zero."""
        return self if self.weights is None or self.weights.all() else self.take(self.weights != 0)

    def with_target(self, values: Floats) -> Self:
        """Unweighted, with other values as the last column."""
        target = self.size - 1
        places = np.where(self.stored_places() == target, -1, self.stored_places())
        return replace(self.extended((values,), places, np.array([target])), weights=None)

    def with_more_targets(self, values: Floats) -> Self:
        """With these rows × columns after the last column."""
        added = np.arange(self.size, self.size + values.shape[1])
        extended = self.extended((values,), self.stored_places(), added)
        return replace(extended, size=self.size + len(added))

    def stored_places(self) -> Integers:
        return np.arange(self.size) if self.places is None else self.places

    def spans(self, nanoseconds_a_row: float, overhead: float = 0.0) -> list[tuple[int, int]]:
        """Ranges of rows to share among threads. They do not depend on the number of threads."""
        total = self.rows * nanoseconds_a_row
        # A second thread halves the time, so the first split is worth more overhead than others.
        shortest = min(overhead, max(total / 2, overhead / 4))
        target = max(min(max(total / 8, 2e5), 2e6), shortest)
        count = int(total / target) // 2 * 2
        if count == 0:
            return [(0, self.rows)]
        edges = [self.rows * part // count // BLOCK * BLOCK for part in range(count)]
        return list(pairwise([*edges, self.rows]))

    def combine(
        self, matrix: Floats, shift: Floats, scale: Floats, out: Floats | None = None
    ) -> Floats:
        """matrix @ ((columns − shift)·scale): a row for each of the matrix's, one entry a row."""
        whole = self
        if self.has_wide_type:  # an integer's last digits count only once a shift cancels the rest
            whole = self.with_low_parts(shift[self.stored_places()])
        return whole._combine(matrix, shift, scale, out)

    def _combine(self, matrix: Floats, shift: Floats, scale: Floats, out: Floats | None) -> Floats:
        result = np.empty((len(matrix), self.rows)) if out is None else out
        lines, sources = self.lines, describe(self.dense)
        entries = self.sparse.entries(self.rows) if self.sparse else None
        matrix, shift, scale = self.as_stored(matrix, shift, scale)

        def fill(span: tuple[int, int]) -> None:
            output = result.ctypes.data, (result.strides[0], result.strides[1])
            work = new_panel(lines), np.empty(lines - 1, np.int64)
            products.combine(sources, entries, *span, shift, scale, matrix, *output, *work)

        def fill_many(span: tuple[int, int]) -> None:
            output = len(matrix), result.ctypes.data, result.strides[0]
            products.combine_many(sources, *span, shift, scale, groups, *output, new_panel(lines))

        large = len(matrix) > products.GROUP and lines > _MANY_LINES and result.strides[1] == 8
        if many := large and not self.sparse and np.count_nonzero(matrix) > 0.6 * matrix.size:
            padded = np.pad(matrix, ((0, -len(matrix) % products.GROUP), (0, 0)))
            groups = padded.reshape(-1, products.GROUP, lines).transpose(0, 2, 1).copy()
        for_each(fill_many if many else fill, self.spans((lines + 4) * (0.5 + 0.05 * len(matrix))))
        return result

    def matrix(
        self, columns: Integers | list[int] | None = None, out: Floats | None = None
    ) -> Floats:
        """These columns, or all, as columns × rows. 0 is the ones, and −1 the last."""
        chosen = np.arange(self.size) if columns is None else columns
        picks = np.zeros((len(chosen), self.size))
        picks[np.arange(len(chosen)), chosen] = 1.0
        return self.product(picks, out)

    def product(self, matrix: Floats, out: Floats | None = None) -> Floats:
        """matrix @ the columns as they are."""
        return self.combine(matrix, np.zeros(self.size), np.ones(self.size), out)

    def as_stored(
        self, matrix: Floats, shift: Floats, scale: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The arguments of `combine`, for the stored columns."""
        if self.places is None and not self.sparse:
            return np.array(matrix, order="C"), shift.copy(), scale.copy()
        places = self.stored_places()
        stored_matrix = matrix.take(places, axis=1)
        stored_matrix[:, places < 0] = 0.0
        stored_shift = np.zeros(len(places))
        if not np.count_nonzero(shift):
            return stored_matrix, stored_shift, scale[places]
        # A column's shift goes to its first dense part or, failing that, into the constant.
        shifted, firsts = np.unique(places[: self.lines], return_index=True)
        left_over = np.append(shift, 0.0)
        stored_shift[firsts], left_over[shifted] = left_over[shifted], 0.0
        stored_matrix[:, 0] -= matrix @ (left_over[:-1] * scale)
        return stored_matrix, stored_shift, scale[places]


def placed(columns: frozenset[int], places: Integers) -> frozenset[int]:
    """Where some stored columns go."""
    return frozenset(places[list(columns)].tolist()) - {-1} if columns else columns


def _take(array: Array, rows: Picks) -> Array:
    if isinstance(rows, np.ndarray) and rows.dtype != bool and array.flags.c_contiguous:
        return array.take(rows, axis=0)
    return array[rows]


class RowSource(Protocol):
    """Rows that can be read again and again."""

    def blocks(self) -> Iterator[Block]:
        """One block or more, in order."""

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Apply a task to each block, wherever it lives, and merge the results in order."""


@dataclass(slots=True)
class InMemory:
    """A source of one block."""

    block: Block

    def blocks(self) -> Iterator[Block]:
        yield self.block

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return task(self.block)
