"""Between a user's matrix, dense or SciPy sparse, and a block."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from plumbfit.arrays import Array, Flags, Floats, Integers
from plumbfit.core.data.doubles import split_integers
from plumbfit.core.data.rows import Block
from plumbfit.core.data.sparse import SparseColumns, SparseMatrix, checked_csr
from plumbfit.core.parallel.blas import pieces
from plumbfit.kernels.packing import readable

Matrix: TypeAlias = SparseMatrix
"""A dense array, or a sparse matrix with the same operators."""

Features: TypeAlias = Array | SparseMatrix | tuple[Array, ...]
"""A matrix, or dense matrices of different types that stand side by side."""

_FIRST_ROWS = 16  # which rule out nearly every column cheaply


def shape_of(X: Features) -> tuple[int, int]:
    if isinstance(X, tuple):
        return len(X[0]), sum(part.shape[1] for part in X)
    rows, width = X.shape
    return rows, width


def block_of(X: Features, y: Array | None, weights: Array | None = None) -> Block:
    """The block for X and one target, several or none.

    A sparse matrix's far columns are stored as dense ones, which can be shifted.
    """
    rows, width = shape_of(X)
    targets: tuple[Array, ...] = () if y is None else (y,)
    size = 1 + width + (0 if y is None else 1 if y.ndim == 1 else y.shape[1])
    if isinstance(X, np.ndarray):
        return Block(rows, size, (X, *targets), weights)
    if isinstance(X, tuple):
        return Block(rows, size, (*X, *targets), weights)
    X, sparse = checked_csr(X)
    far, sparse_places, dense = far_columns(X), np.arange(1, 1 + width), targets
    if far.size:
        kept = ~np.isin(X.indices, far)
        starts = X.indptr - np.arange(rows + 1) * len(far)
        sparse = SparseColumns(width, X.indices[kept], X.data[kept], starts)
        dense = (readable(X.data[~kept]).reshape(rows, -1), *targets)
        sparse_places[far] = -1
    places = np.concatenate([[0], far + 1, np.arange(1 + width, size), sparse_places])
    return Block(rows, size, dense, weights, sparse, places)


def with_targets(block: Block, targets: int | slice) -> Block:
    """From a block (X, y), the one for a single column of y, or a run of them."""
    *features, y = block.dense
    if y.ndim == 1:
        return block
    chosen = y[:, targets]
    others, places = y.shape[1] - (chosen.shape[1] if chosen.ndim == 2 else 1), block.places
    if places is not None:
        places = np.delete(places, np.s_[block.lines - others : block.lines])
    return replace(block, size=block.size - others, dense=(*features, chosen), places=places)


def target_less(block: Block, value: float | Floats) -> Floats:
    """y − value, for a block (X, y)."""
    y = block.dense[-1]
    differences: Floats = np.subtract(y, value, dtype=float)
    if (halves := split_integers(y)) is not y:
        differences += halves[1]
    return differences


def origin_of(block: Block) -> Floats:
    """For a block (X, y), a value of each far column, and zero for the others."""
    origin, places = np.zeros(block.size - 2), block.stored_places()
    for first, part in _dense_features(block):
        if (far := far_columns(part)).size:
            origin[places[first + far] - 1] = part[0, far]
    return origin


def _dense_features(block: Block) -> list[tuple[int, Array]]:
    return list(block.dense_parts())[:-1]


def beyond(block: Block, low: Floats, high: Floats) -> Flags:
    """The rows with a feature outside its range, for a block (X) or (X, y)."""
    flags, features = np.zeros(block.rows, bool), block.stored_places() - 1
    if block.sparse:
        entries = block.sparse.to_csr(block.rows).tocoo()
        outside = (entries.data < low[entries.col]) | (entries.data > high[entries.col])
        flags[entries.row[outside]] = True
    for first, part in block.dense_parts():
        columns = features[first : first + part.shape[1]]
        if (columns < len(low)).all():
            flags |= ((part < low[columns]) | (part > high[columns])).any(axis=1)
    return flags


class BadCell(NamedTuple):
    """A value of [X y], whose columns count from zero."""

    row: int
    column: int
    value: float


def first_bad_cell(block: Block, allow_missing: bool) -> BadCell | None:
    """The first value that is not finite, in a row that counts."""
    columns, step = block.stored_places() - 1, (1 << 20) // block.lines + 1

    def are_bad(values: Array) -> Flags:
        return np.asarray(np.isinf(values) if allow_missing else ~np.isfinite(values))

    for number, run in enumerate(block.slices(step)):
        found = []
        for first, part in run.dense_parts():
            rows, stored = np.nonzero(bad := are_bad(part))
            found.append((rows, columns[first + stored], part[bad]))
        if run.sparse:
            entries = run.sparse.to_csr(run.rows).tocoo()
            bad = are_bad(entries.data)
            found.append((entries.row[bad], entries.col[bad], entries.data[bad]))
        rows, where, values = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((where, rows))
        for k in order if run.weights is None else order[run.weights[rows[order]] > 0]:
            return BadCell(number * step + int(rows[k]), int(where[k]), float(values[k]))
    return None


def far_columns(X: Matrix) -> Integers:
    """Columns far from zero, such as years: their values lie within a factor of two."""
    is_dense = isinstance(X, np.ndarray)
    if not X.shape[0]:
        return np.empty(0, int)
    if is_dense:
        candidates = np.flatnonzero(_are_far(X[:_FIRST_ROWS]))
    else:
        columns, counts = np.unique(
            X.indices[: X.indptr[min(_FIRST_ROWS, X.shape[0])]], return_counts=True
        )
        candidates = columns[counts == min(_FIRST_ROWS, X.shape[0])]
    if not candidates.size:
        return candidates
    if not is_dense:
        candidates = candidates[np.bincount(X.indices)[candidates] == X.shape[0]]
    return candidates[_are_far(X[:, candidates] if is_dense else X[:, candidates].toarray())]


def _are_far(columns: Array) -> Array:
    low, high = columns.min(axis=0).astype(float), columns.max(axis=0).astype(float)
    within_two = ((low > 0) & (high / 2 <= low)) | ((high < 0) & (low / 2 >= high))
    return np.asarray(within_two & np.isfinite(low))


def centrable(block: Block) -> Flags:
    """Which features of a sparse block (X, y) can be centred, and leave it sparse."""
    return np.isin(np.arange(block.size - 2), _far_features(block))


def _far_features(block: Block) -> Integers:
    """The far columns of a sparse block, counting from the first feature."""
    assert block.places is not None
    return block.places[1 : block.lines - 1] - 1


def matrix_of(block: Block, origin: Floats) -> Matrix:
    """X − origin in float64, for a block (X, y). If it is sparse, only far columns may move."""
    if not block.sparse:
        return _dense_less(block, origin)
    X, far = block.sparse.to_csr(block.rows), _far_features(block)
    if not far.size:
        return X
    values = _dense_less(block, origin[far]).ravel()
    moved = SparseColumns(X.shape[1], np.tile(far, block.rows), values, None, len(far))
    return X + moved.to_csr(block.rows)


def _dense_less(block: Block, origin: Floats) -> Floats:
    parts = block.dense[:-1]
    X: Floats = np.asarray(parts[0], float) if len(parts) == 1 else np.hstack(parts, dtype=float)
    if not origin.any():
        return X
    X = X - origin
    for column, low in block.low_parts(np.pad(origin, 1)).items():
        X[:, column - 1] += low
    return X


class Band(NamedTuple):
    """A run of a matrix's rows, in that matrix's own memory."""

    rows: slice
    X: Matrix
    transposed: Matrix


def bands_of(X: Matrix) -> list[Band]:
    """A large matrix, dense or CSR, in runs for threads."""
    if X.size <= (2_000_000 if isinstance(X, np.ndarray) else 500_000):
        return [Band(slice(None), X, X.T)]
    if isinstance(X, np.ndarray):
        return [Band(rows, X[rows], X[rows].T) for rows in pieces(len(X), len(X) // 4 + 1)]
    bands = []
    for start, stop in pairwise(np.linspace(0, X.shape[0], 5, dtype=int)):
        empty, entries = type(X)((stop - start, X.shape[1])), slice(*X.indptr[[start, stop]])
        bands.append(Band(slice(start, stop), empty, empty.T))
        # Set directly, since SciPy's constructors, and so `.T`, copy a view of a larger array.
        for matrix in bands[-1][1:]:
            matrix.data, matrix.indices = X.data[entries], X.indices[entries]
            matrix.indptr = X.indptr[start : stop + 1] - X.indptr[start]
    return bands
