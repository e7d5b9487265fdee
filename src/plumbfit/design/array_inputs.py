"""X, y and weights as arrays: checked, named x0, x1…, and never copied whole."""

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.checks import is_pandas, require_same_index
from plumbfit.core.labels import Labels
from plumbfit.core.matrices import block_of
from plumbfit.core.moments import BadValueError, Moments
from plumbfit.core.rows import Block, InMemory
from plumbfit.core.times import Times
from plumbfit.design.inputs import Cell, Rows, widened
from plumbfit.design.roles import NO_ROLES, Purpose, Roles
from plumbfit.errors import InputError
from plumbfit.kernels.packing import readable


@dataclass(frozen=True)
class ArrayInputs:
    width: int
    intercept: bool
    weighted: bool
    names: tuple[str, ...] | None = None  # where X was a data frame
    ranges: Floats | None = None  # 2 × width

    target = "y"
    n_dropped = 0

    @cached_property
    def terms(self) -> list[str]:
        return ["Intercept"] * self.intercept + list(
            self.names or (f"x{j}" for j in range(self.width))
        )

    @property
    def owners(self) -> list[str]:
        return self.terms

    @property
    def baselines(self) -> list[int]:
        return [0] * len(self.terms)

    @cached_property
    def factors(self) -> dict[str, frozenset[str]]:
        return {name: frozenset([name]) for name in self.terms[self.intercept :]}

    @property
    def categories(self) -> frozenset[str]:
        return frozenset()

    @property
    def title(self) -> str:
        return f"y on {self.width:,} column{'s' * (self.width != 1)}"

    def notes(self) -> list[str]:
        return []

    def rows(self, data: Any, y: Any, purpose: Purpose, roles: Roles = NO_ROLES) -> Rows:
        target, weigh, weights = purpose.has_target, purpose.needs_weights, roles.weights
        if target and y is None:
            raise InputError("This model was fitted on arrays, so pass y as well as X.")
        if weigh and self.weighted and weights is None:
            raise InputError("This model is weighted, so pass weights= for these rows as well.")
        if self.names and (given := column_names(data)):
            if absent := [name for name in self.names if name not in given]:
                raise InputError(f"X has no column {absent[0]!r}, which the model needs.")
            data = data[list(self.names)]
        rows: ArrayRows = array_rows(data, y if target else None, roles)
        if (width := rows.width) != self.width:
            raise InputError(
                f"X has {width} column{'s' * (width != 1)}, but the model was fitted on "
                f"{self.width}." + " For one row, pass [row]." * (width == 1)
            )
        return replace(rows, ranges=self.ranges)

    def all_columns(self, moments: Moments) -> tuple[Sequence[Hashable], Moments]:
        return [*range(self.width + 1), None], moments

    def cells(self) -> list[Cell]:
        return []

    def updated(
        self, moments: Moments, data: Any, y: Any, weights: Any, na: Any
    ) -> tuple[Self, Moments]:
        rows = self.rows(data, y, Purpose.FITTED, Roles(weights))
        both = replace(self, weighted=self.weighted or weights is not None)
        return both.merged(moments, both, rows.fold(moments_of, Moments.__add__))

    def merged(self, moments: Moments, other: Any, others: Moments) -> tuple[Self, Moments]:
        if not isinstance(other, ArrayInputs) or other.terms != self.terms:
            raise InputError(
                f"Only models with the same terms merge, not {self.title} and {other.title}."
            )
        total = moments + others
        return replace(
            self, ranges=total.ranges[:, 1:-1], weighted=self.weighted or other.weighted
        ), total


@dataclass(slots=True)
class ArrayRows(InMemory):
    width: int = 0
    ranges: Floats | None = None

    def map(self, task: Callable[[Block], Floats], outside: bool = False) -> Floats:
        block = self.block
        if block.weights is not None:
            require_good_values(replace(block, dense=(), sparse=None))
        results = task(block)
        if not np.isfinite(results[0]).all():
            require_good_values(block, allow_missing=True)
        return np.vstack([results, self._outside()]) if outside else results

    def _outside(self) -> Array:
        block, flags = self.block, np.zeros(self.block.rows, bool)
        if self.ranges is None:
            return flags
        low, high = widened(self.ranges)
        if block.sparse:
            entries = block.sparse.to_csr(block.rows).tocoo()
            flags[
                entries.row[(entries.data < low[entries.col]) | (entries.data > high[entries.col])]
            ] = True
            if not block.dense:
                return flags
            far = block.places[1 : block.lines] - 1 if block.places is not None else slice(None)
            low, high = low[far], high[far]
        flags |= ((block.dense[0] < low) | (block.dense[0] > high)).any(axis=1)
        return flags


def column_names(X: Any) -> tuple[str, ...] | None:
    names = getattr(X, "columns", ())
    return tuple(names) if len(names) and all(isinstance(name, str) for name in names) else None


def array_rows(X: Any, y: Any, roles: Roles) -> Any:
    """The rows of arrays in memory, or of Dask arrays."""
    if type(X) is not np.ndarray and hasattr(X, "dask"):
        from plumbfit.design.dask_arrays import DaskArrayRows

        return DaskArrayRows.of(X, y, roles.weights, next(iter(roles.clusters), None))
    return local_rows(X, y, roles)


def local_rows(X: Any, y: Any, roles: Roles) -> ArrayRows:
    weights = roles.weights
    given = {"X": X, "y": y, "weights": weights, "order": roles.order, "panel": roles.panel}
    given |= {f"Cluster {way + 1}": ids for way, ids in enumerate(roles.clusters)}
    if indexes := [v.index for v in given.values() if type(v) is not np.ndarray and _has_index(v)]:
        for name, values in given.items():
            require_same_index(name, values, indexes[0])
    X = X if _is_sparse(X) else _numbers("X", X)
    if X.ndim == 1:
        X = X.reshape(-1, 1)
    if X.ndim != 2:
        raise InputError(
            f"X must have two dimensions, rows and columns, but its shape is {X.shape}."
        )
    rows = X.shape[0]
    block = block_of(X, _column("y", y, rows), _column("weights", weights, rows))
    block.clusters = tuple(_groups(ids, rows) for ids in roles.clusters)
    if roles.groups:
        block.groups = _groups(roles.groups[0], rows)
    if roles.panel is not None:
        block.panel = _groups(roles.panel, rows)
    if roles.order is not None:
        block.times = Times(np.asarray(roles.order, float))
    return ArrayRows(block, X.shape[1])


def _has_index(value: Any) -> bool:
    return value is not None and (is_pandas(value, "Series") or is_pandas(value, "DataFrame"))


def _is_sparse(X: Any) -> bool:
    sparse = type(X) is not np.ndarray and sys.modules.get("scipy.sparse")
    if not (sparse and sparse.issparse(X)):
        return False
    if X.dtype.kind == "c":
        raise InputError("X must hold real numbers, not complex ones.")
    return True


def _numbers(name: str, values: Any) -> Array:
    try:
        if type(values) is not np.ndarray:
            masked = np.ma.isMaskedArray(values)
            values = np.asarray(values.astype(float).filled(np.nan) if masked else values)
        if values.dtype.kind in "fiubO":
            return readable(values)
        found = {"c": "complex numbers", "M": "dates", "m": "durations"}.get(
            values.dtype.kind, "text"
        )
    except (TypeError, ValueError, OverflowError) as error:
        found = f"something else ({error})"
    raise InputError(
        f"{name} must hold real numbers in rows of equal length, but it holds {found}. For text, "
        "dates or missing cells, use plumbfit.fit with a formula."
    )


def _column(name: str, values: Any, rows: int) -> Array | None:
    if values is None:
        return None
    array = _numbers(name, values)
    if array.ndim == 0 and name == "weights":
        array = np.broadcast_to(array, rows)
    if array.ndim != 1 and array.shape[1:] != (1,):
        several = " For several targets, use plumbfit.sklearn." * (name == "y")
        raise InputError(
            f"{name} must have one value a row, but its shape is {array.shape}.{several}"
        )
    if len(array) != rows:
        raise InputError(
            f"X has {rows:,} rows but {name} has {len(array):,}. They must be the same length."
        )
    return array if array.ndim == 1 else array[:, 0]


def _groups(ids: Any, rows: int) -> Labels:
    if isinstance(ids, str) or np.shape(ids) != (rows,):
        raise InputError(
            f"With arrays, clusters and folds need one id for each of the {rows:,} rows."
        )
    labels = Labels.of(np.asarray(ids))
    if rows and labels.codes.min() < 0:
        raise InputError(
            f"The id at row {labels.codes.argmin()} is missing. Remove the row, or give it one."
        )
    return labels


def moments_of(block: Block, of: Callable[[Block], Moments] = Moments.of) -> Moments:
    try:
        return of(block)
    except BadValueError:
        require_good_values(block)
        raise


def require_good_values(block: Block, allow_missing: bool = False) -> None:
    """Raise, naming the first value that is not finite or weight that is negative."""
    for start in range(0, block.rows, step := (1 << 20) // block.lines + 1):
        part = block.take(slice(start, start + step)) if block.dense or block.sparse else block
        if (
            part.weights is not None
            and (bad := ~(part.weights >= 0) | np.isinf(part.weights)).any()
        ):
            row = bad.argmax()
            raise InputError(
                f"weights[{start + row}] is {part.weights[row]}. Weights must be finite, and zero "
                "or more."
            )
        counted = np.ones(part.rows, bool) if part.weights is None else part.weights > 0
        named: list[tuple[str, Any]] = [("X" if a.ndim == 2 else "y", a) for a in part.dense]
        if part.sparse:
            named.insert(0, ("X", part.sparse.to_csr(part.rows).tocoo()))
        for name, array in named:
            values = array if isinstance(array, np.ndarray) else array.data
            bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
            places = (
                np.argwhere(bad)
                if isinstance(array, np.ndarray)
                else np.column_stack(array.coords)[bad]
            )
            if (rows := np.flatnonzero(counted[places[:, 0]])).size:
                row, *column = places[rows[0]].tolist()
                value = values[bad][rows[0]]
                what = "missing (NaN)" if np.isnan(value) else "infinite"
                term = f"x{column[0]}" if column else "y"
                raise InputError(
                    f"{name}{[start + row, *column]} is {what}: {term}, row {start + row}. "
                    "Correct or remove that row"
                    + "; plumbfit.fit drops rows with missing cells" * bool(np.isnan(value))
                    + "."
                )
