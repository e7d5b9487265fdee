"""Dask arrays as rows that stay on the workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import dask.array
import numpy as np
from dask.base import compute
from dask.delayed import delayed

from plumbfit.arrays import Floats
from plumbfit.core import cluster
from plumbfit.core.rows import Block
from plumbfit.design.array_inputs import ArrayRows, local_rows
from plumbfit.design.roles import Roles
from plumbfit.errors import InputError

Result = TypeVar("Result")


@dataclass(frozen=True)
class DaskArrayRows:
    arrays: tuple[Any, ...]  # X, y, weights and ids, in the same runs of rows; None if not given
    width: int
    ranges: Floats | None = None

    @classmethod
    def of(cls, X: Any, *others: Any) -> Self:
        _require_same_index(X, others)
        X = _as_array(X)
        X = X[:, None] if X.ndim == 1 else X
        if X.ndim != 2:
            raise InputError(
                f"X must have two dimensions, rows and columns, but its shape is {X.shape}."
            )
        X = X.rechunk({1: -1})
        named = zip(("y", "weights", "ids"), others, strict=True)
        return cls(
            (X, *(None if values is None else _aligned(name, values, X) for name, values in named)),
            X.shape[1],
        )

    def _partitions(self) -> list[Any]:
        count = self.arrays[0].numblocks[0]
        columns = (
            [None] * count if array is None else array.to_delayed().ravel() for array in self.arrays
        )
        return [list(parts) for parts in zip(*columns, strict=True)]

    def blocks(self) -> Iterator[Block]:
        raise cluster.not_on_a_cluster("SGD")

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return cluster.fold(partial(_apply, task), self._partitions(), merge, None)

    def map(self, task: Callable[[Block], Floats], outside: bool = False) -> Any:
        work = partial(_per_row, task, outside, self.ranges)
        nothing = [
            None if array is None else np.empty((0, *array.shape[1:])) for array in self.arrays
        ]
        results = cluster.on_each(work, self._partitions())
        return cluster.end_to_end(results, len(work(0, nothing)), self.arrays[0].chunks[0])


def _require_same_index(X: Any, others: tuple[Any, ...]) -> None:
    """Rows are matched by position, so frames and series must agree on what the positions are."""
    indexed = [
        values for values in (X, *others) if hasattr(getattr(values, "index", None), "dtype")
    ]
    if len(indexed) > 1 and len(set(map(_index_digest, indexed))) > 1:
        raise InputError(
            "X, y and the weights have different indexes, so their rows may not line up. Make them "
            "columns of one frame, or pass arrays to match rows by position."
        )


def _index_digest(values: Any) -> int:
    """A sum that depends on each label and its position, but not on the partitions."""
    parts = values.to_delayed() if hasattr(values, "dask") else [values]
    total = start = 0
    for rows, plain, weighted in compute(*map(delayed(_index_sums), parts)):
        total, start = (total + weighted + start * plain) % 2**64, start + rows
    return total


def _index_sums(part: Any) -> tuple[int, int, int]:
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(part.index).to_numpy()
    return (
        len(hashes),
        int(hashes.sum()),
        int(hashes @ np.arange(1, len(hashes) + 1, dtype=np.uint64)),
    )


def _as_array(values: Any) -> Any:
    return (
        values.to_dask_array(lengths=True)
        if hasattr(values, "to_dask_array")
        else dask.array.asarray(values)
    )


def _aligned(name: str, values: Any, X: Any) -> Any:
    array = _as_array(values)
    if array.ndim == 0:
        return dask.array.ones_like(X[:, 0], dtype=float) * array
    if np.isnan([array.shape[0], X.shape[0]]).any():
        if array.numblocks != X.numblocks[:1]:
            raise InputError(
                f"The chunks of X and {name} cannot be lined up. Call compute_chunk_sizes() on "
                "each."
            )
        return array
    if len(array) != len(X):
        raise InputError(
            f"X has {len(X):,} rows but {name} has {len(array):,}. They must be the same length."
        )
    return array.rechunk((X.chunks[0], *array.shape[1:]))


def _local(X: Any, y: Any, weights: Any, ids: Any) -> ArrayRows:
    return local_rows(X, y, Roles(weights, () if ids is None else (ids,)))


def _apply(task: Callable[[Block], Result], _position: int, arrays: list[Any]) -> Result:
    return task(_local(*arrays).block)


def _per_row(
    task: Callable[[Block], Floats],
    outside: bool,
    ranges: Floats | None,
    _position: int,
    arrays: list[Any],
) -> Floats:
    return replace(_local(*arrays), ranges=ranges).map(task, outside)
