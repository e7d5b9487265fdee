"""Sparse columns. Kernels index by what these hold, so it is checked as they are made."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from plumbfit.arrays import Array, Integers, Picks
from plumbfit.errors import InputError
from plumbfit.kernels.packing import uniform
from plumbfit.kernels.sparse import Entries

SparseMatrix: TypeAlias = Any
"""One of SciPy's, which are untyped."""


@dataclass(frozen=True, slots=True)
class SparseColumns:
    """Columns in CSR form. Within a row the columns ascend, with no repeats."""

    width: int
    columns: Integers
    values: Array | None = None  # None: all ones
    starts: Integers | None = None  # None: `per_row` entries in every row
    per_row: int = 0

    def __post_init__(self) -> None:
        count, starts = len(self.columns), self.starts
        require_below(self.columns, self.width)
        if self.values is not None and len(self.values) != count:
            raise _malformed(f"it has {len(self.values):,} values for {count:,} indices")
        if starts is not None and (
            not len(starts) or starts[0] or starts[-1] > count or (starts[1:] < starts[:-1]).any()
        ):
            raise _malformed(f"its indptr does not rise from 0 to at most {count:,}")

    @classmethod
    def of(cls, X: SparseMatrix) -> "SparseColumns":
        """A CSR matrix's own arrays."""
        columns = cls(X.shape[1], X.indices, X.data, X.indptr)
        columns._require_rows(X.shape[0])
        return columns

    def _require_rows(self, rows: int) -> None:
        if self.starts is None:
            fits = len(self.columns) == rows * self.per_row
        else:
            fits = len(self.starts) == rows + 1
        if not fits:
            raise _malformed(f"its entries are not those of {rows:,} rows")

    def entries(self, rows: int) -> Entries:
        """The arrays as kernels take them: always the same types, so one compilation serves."""
        self._require_rows(rows)
        starts = uniform(self.starts, np.int64)
        return starts, uniform(self.columns, np.int32), uniform(self.values, float), self.per_row

    def to_csr(self, rows: int) -> SparseMatrix:
        """In float64."""
        return self._csr(rows).astype(float, copy=False)

    def _csr(self, rows: int) -> SparseMatrix:
        from scipy import sparse

        starts = np.arange(rows + 1) * self.per_row if self.starts is None else self.starts
        values = np.ones(len(self.columns)) if self.values is None else self.values
        return sparse.csr_array((values, self.columns, starts), shape=(rows, self.width))

    def take(self, rows: Picks, count: int) -> "SparseColumns":
        """Some of the `count` rows."""
        if self.starts is not None:
            return SparseColumns.of(self._csr(count)[rows])

        def taken(entries: Array) -> Array:
            return entries.reshape(count, self.per_row)[rows].ravel()

        values = None if self.values is None else taken(self.values)
        return SparseColumns(self.width, taken(self.columns), values, None, self.per_row)


def checked_csr(X: SparseMatrix) -> tuple[SparseMatrix, SparseColumns]:
    """X in canonical CSR form, and its columns.

    SciPy's conversions also trust a matrix's indices, and its constructors check few of them.
    """
    if X.format == "coo":
        for positions, length in zip(X.coords, X.shape, strict=True):
            require_below(positions, length)
    elif X.format == "csc":
        SparseColumns(X.shape[0], X.indices, X.data, X.indptr)._require_rows(X.shape[1])
    elif X.format == "bsr":
        rows, width = np.floor_divide(X.shape, X.blocksize)
        SparseColumns(width, X.indices, X.data, X.indptr)._require_rows(rows)
    X = X.tocsr()
    columns = SparseColumns.of(X)
    if X.has_canonical_format and X.nnz == len(X.indices):
        return X, columns
    X = X.copy()
    X.sum_duplicates()
    return X, SparseColumns.of(X)


def require_below(indices: Integers, limit: int) -> None:
    """Require 0 ≤ index < limit."""
    if indices.dtype.kind not in "iu":
        raise _malformed(f"its indices are {indices.dtype}")
    # As unsigned, a negative index is past every positive one, so one pass finds both faults.
    reach = min(limit, np.iinfo(indices.dtype).max + 1)
    if indices.size and int(indices.view(indices.dtype.str.replace("i", "u")).max()) >= reach:
        raise _malformed(f"an index lies outside 0 to {limit - 1:,}")


def _malformed(fault: str) -> InputError:
    return InputError(
        f"The sparse matrix is malformed: {fault}. Build it again from its rows, columns and "
        "values, with scipy.sparse.coo_array."
    )
