"""Dask arrays and frames as rows that stay on the workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NoReturn, Self, TypeVar

import dask.array
import numpy as np
from dask.base import compute
from dask.delayed import delayed

from plumbfit.arrays import Floats
from plumbfit.core.data.rows import Block
from plumbfit.core.parallel import cluster
from plumbfit.design.array_rows import ArrayRows, local_rows, named_roles, roles_named
from plumbfit.design.named_columns import Foreign
from plumbfit.design.roles import Roles
from plumbfit.errors import InputError

Result = TypeVar("Result")
Part = dict[str, Foreign]
"""X, y and the roles, by name, for one run of rows."""


@dataclass(frozen=True)
class DaskArrayRows:
    parts: list[Part]  # of delayed values
    lengths: tuple[float, ...] | None  # NaN where unknown; None: not yet counted
    width: int
    ranges: Floats | None = None
    ones: int | None = None  # a column that is left out, but counts in `width`

    @classmethod
    def of(cls, X: Foreign, y: Foreign, roles: Roles) -> Self:
        others = named_roles(roles) | ({} if y is None else {"y": y})
        if named := [name for name, values in others.items() if isinstance(values, str)]:
            raise InputError(f"With arrays, {named[0]} needs one value a row, not a column's name.")
        lengths = None
        if _is_frame(X):
            X = X.to_frame() if X.ndim == 1 else X
            siblings = {name: v for name, v in others.items() if _are_siblings(X, v)}
            others = {name: v for name, v in others.items() if name not in siblings}
            parts, width = _frame_parts(X, siblings), len(X.columns)
            if others:
                lengths = _lengths(parts)
            runs = [part["X"] for part in parts]
        else:
            X = _as_matrix(X)
            parts = [{"X": run} for run in X.to_delayed().ravel()]
            lengths, width, runs = X.chunks[0], X.shape[1], None
        _require_same_index(runs, others)
        for name, values in others.items():
            assert lengths is not None
            for part, run in zip(parts, _aligned(name, values, lengths), strict=True):
                part[name] = run
        return cls(parts, lengths, width)

    def without_ones(self, column: int) -> Self:
        return replace(self, ones=column)

    def blocks(self) -> Iterator[Block]:
        raise cluster.not_on_a_cluster("SGD")

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return cluster.fold(partial(_apply, task, self.ones), self.parts, merge, None)

    def map(self, task: Callable[[Block], Floats], outside: bool = False) -> Foreign:
        """A lazy array."""
        work = partial(_per_row, task, outside, self.ranges, self.ones)
        nothing = {name: np.empty(0) for name in self.parts[0]} | {"X": np.empty((0, self.width))}
        results, lengths = cluster.on_each(work, self.parts), self.lengths or _lengths(self.parts)
        return cluster.end_to_end(results, len(work(0, nothing)), lengths)


def _is_frame(values: Foreign) -> bool:
    """Whether it is a Dask DataFrame or Series."""
    return hasattr(values, "to_dask_array")


def _are_siblings(X: Foreign, values: Foreign) -> bool:
    """Whether both come from one frame, partition by partition."""
    from dask.dataframe.dask_expr._expr import are_co_aligned

    alike = _is_frame(values) and values.ndim == 1 and values.npartitions == X.npartitions
    return bool(alike and are_co_aligned(X.expr, values.expr))


def _frame_parts(X: Foreign, siblings: Part) -> list[Part]:
    """They are read as one, since Dask would choose each one's partitions by its size."""
    if not siblings:
        return [{"X": run} for run in X.to_delayed()]
    width, series = len(X.columns), list(siblings.values())
    meta = _side_by_side(*(values._meta for values in (X, *series)))
    runs = X.map_partitions(_side_by_side, *series, meta=meta, enforce_metadata=False).to_delayed()
    places = {"X": slice(width)} | {name: width + k for k, name in enumerate(siblings)}
    return [{name: delayed(_columns_at)(run, at) for name, at in places.items()} for run in runs]


def _side_by_side(X: Foreign, *series: Foreign) -> Foreign:
    from pandas import concat

    if not all(values.index.equals(X.index) for values in series):
        _refuse_indexes()
    return concat([X, *series], axis=1, ignore_index=True)


def _columns_at(frame: Foreign, at: int | slice) -> Foreign:
    return frame.iloc[:, at]


def _lengths(parts: list[Part]) -> tuple[float, ...]:
    return tuple(compute(*(delayed(len)(part["X"]) for part in parts)))


def _require_same_index(X_runs: list[Foreign] | None, others: Part) -> None:
    """Rows are matched by position, so frames and series must agree on what the positions are."""
    indexed = [] if X_runs is None else [X_runs]
    for values in others.values():
        if hasattr(getattr(values, "index", None), "dtype"):
            indexed.append(values.to_delayed() if _is_frame(values) else [values])
    if len(indexed) > 1 and len(set(map(_index_digest, indexed))) > 1:
        _refuse_indexes()


def _refuse_indexes() -> NoReturn:
    raise InputError(
        "X, y and the weights have different indexes, so their rows may not line up. Make them "
        "columns of one frame, or pass arrays to match rows by position."
    )


def _index_digest(runs: list[Foreign]) -> int:
    """A sum that depends on each label and its position, but not on the partitions."""
    total = start = 0
    for rows, plain, weighted in compute(*map(delayed(_index_sums), runs)):
        total, start = (total + weighted + start * plain) % 2**64, start + rows
    return total


def _index_sums(part: Foreign) -> tuple[int, int, int]:
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(part.index).to_numpy()
    return (
        len(hashes),
        int(hashes.sum()),
        int(hashes @ np.arange(1, len(hashes) + 1, dtype=np.uint64)),
    )


def _as_matrix(X: Foreign) -> Foreign:
    X = dask.array.asarray(X)
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2:
        raise InputError(
            f"X must have two dimensions, rows and columns, but its shape is {X.shape}."
        )
    return X.rechunk({1: -1})


def _aligned(name: str, values: Foreign, lengths: tuple[float, ...]) -> list[Foreign]:
    """One value a row, cut into runs of X's lengths."""
    if _is_frame(values):
        values = values.to_dask_array(lengths=True)
    lazy = isinstance(values, dask.array.Array)
    array = values if lazy else np.asanyarray(values)
    if array.ndim == 0:
        return [array] * len(lengths)
    if np.isnan(rows := sum(lengths)) or np.isnan(array.shape[0]):
        if not lazy or array.numblocks != (len(lengths),):
            raise InputError(
                f"The chunks of X and {name} cannot be lined up. Call compute_chunk_sizes() on "
                "each."
            )
        return list(array.to_delayed())
    if len(array) != rows:
        raise InputError(
            f"X has {rows:,} rows but {name} has {len(array):,}. They must be the same length."
        )
    if lazy:
        return list(array.rechunk((lengths, *array.shape[1:])).to_delayed().ravel())
    return [array[start:stop] for start, stop in pairwise(np.cumsum([0, *lengths]))]


def _local(part: Part, ones: int | None) -> ArrayRows:
    rows = local_rows(part["X"], part.get("y"), roles_named(part))
    return rows if ones is None else rows.without_ones(ones)


def _apply(task: Callable[[Block], Result], ones: int | None, _position: int, part: Part) -> Result:
    return task(_local(part, ones).determined())


def _per_row(
    task: Callable[[Block], Floats],
    outside: bool,
    ranges: Floats | None,
    ones: int | None,
    _position: int,
    part: Part,
) -> Floats:
    return replace(_local(part, ones), ranges=ranges).map(task, outside)
