"""Between a user's matrix, dense or SciPy sparse, and a block."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.core.rows import Block, SparseColumns

_FIRST_ROWS = 16  # which rule out nearly every column cheaply


def block_of(X: Any, y: Array | None, weights: Array | None = None) -> Block:
    """The block for X and one target, several or none.

    A sparse matrix's far columns are stored as dense ones, which can be shifted.
    """
    rows, width = X.shape
    targets: tuple[Array, ...] = () if y is None else (y,)
    size = 1 + width + (0 if y is None else 1 if y.ndim == 1 else y.shape[1])
    if isinstance(X, np.ndarray):
        return Block(rows, size, (X, *targets), weights)
    X = X.tocsr()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    far, sparse_places = far_columns(X), np.arange(1, 1 + width)
    sparse, dense = _as_columns(X), targets
    if far.size:
        kept = ~np.isin(X.indices, far)
        starts = X.indptr - np.arange(rows + 1) * len(far)
        sparse = SparseColumns(width, X.indices[kept], np.asarray(X.data[kept], float), starts)
        dense, sparse_places[far] = (
            (np.asarray(X.data[~kept], float).reshape(rows, -1), *targets),
            -1,
        )
    places = np.concatenate([[0], far + 1, np.arange(1 + width, size), sparse_places])
    return Block(rows, size, dense, weights, sparse, places)


def far_columns(X: Any) -> Integers:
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


def shiftable(block: Block) -> Integers:
    """The far columns of a sparse block, counting from the first feature."""
    assert block.places is not None
    return block.places[1 : block.lines - 1] - 1


def matrix_of(block: Block, origin: Floats) -> Any:
    """X − origin in float64, for a block (X, y). If it is sparse, only far columns may move."""
    if not block.sparse:
        X = np.asarray(block.dense[0], float)
        return X - origin if origin.any() else X
    X, far = block.sparse.to_csr(block.rows), shiftable(block)
    if not far.size:
        return X
    moved = SparseColumns(
        X.shape[1], np.tile(far, block.rows), (block.dense[0] - origin[far]).ravel(), None, len(far)
    )
    return X + moved.to_csr(block.rows)


def sparse_columns(block: Block, origin: Floats) -> SparseColumns:
    return _as_columns(matrix_of(block, origin))


def _as_columns(X: Any) -> SparseColumns:
    return SparseColumns(X.shape[1], X.indices, np.asarray(X.data, float), X.indptr)


class Band(NamedTuple):
    """A run of a matrix's rows, in that matrix's own memory."""

    rows: slice
    X: Any
    transposed: Any


def bands_of(X: Any) -> list[Band]:
    """A large CSR matrix in runs, for threads. Dense products have threads of their own."""
    if getattr(X, "nnz", 0) <= 500_000:
        return [Band(slice(None), X, X.T)]
    bands = []
    for start, stop in pairwise(np.linspace(0, X.shape[0], 5, dtype=int)):
        empty, entries = type(X)((stop - start, X.shape[1])), slice(*X.indptr[[start, stop]])
        bands.append(Band(slice(start, stop), empty, empty.T))
        # Set directly, since SciPy's constructors, and so `.T`, copy a view of a larger array.
        for matrix in bands[-1][1:]:
            matrix.data, matrix.indices = X.data[entries], X.indices[entries]
            matrix.indptr = X.indptr[start : stop + 1] - X.indptr[start]
    return bands
