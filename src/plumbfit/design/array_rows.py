"""X, y and the roles as arrays in memory: checked, and never copied whole."""

import sys
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeGuard, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Array, Floats
from plumbfit.checks import is_pandas, require_same_index
from plumbfit.core.data.doubles import may_hold_rounded_integers
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.matrices import Features, beyond, block_of, first_bad_cell, shape_of
from plumbfit.core.data.ones import values_in, without_column
from plumbfit.core.data.rows import Block, InMemory, RowSource
from plumbfit.core.data.sampling import Sample, sample_of
from plumbfit.core.data.times import Times
from plumbfit.core.moments import BadValueError, Moments
from plumbfit.design.inputs import widened
from plumbfit.design.named_columns import Foreign, as_table, columns_of, labels_of, whole_matrix
from plumbfit.design.roles import NO_ROLES, Role, Roles
from plumbfit.errors import InputError, warn
from plumbfit.kernels.packing import readable

Result = TypeVar("Result")


class Sparse(Protocol):
    def tocsr(self) -> object: ...


MatrixLike: TypeAlias = ArrayLike | Sparse | Mapping[str, ArrayLike] | Sequence[Mapping[str, float]]
"""What X may be: a dense, sparse or Dask array, or a table of numbers."""


@dataclass(slots=True)
class ArrayRows(InMemory):
    width: int = 0
    ranges: Floats | None = None  # those that were fitted
    ones: tuple[Block, int] | None = None  # X as it was given, and the column that is left out

    def without_ones(self, column: int) -> "ArrayRows":
        block = without_column(self.block, column)
        return ArrayRows(block, self.width - 1, self.ranges, (self.block, column))

    def require_good_cells(self, allow_missing: bool = False) -> None:
        given = (self.ones[0], self.width + 1) if self.ones else (self.block, self.width)
        _require_good_cells(*given, allow_missing)

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return task(self.determined())

    def determined(self) -> Block:
        """Without the rows in which the column of ones is something else."""
        if self.ones and not (kept := values_in(*self.ones) == 1).all():
            return self.block.take(kept)
        return self.block

    def map(self, task: Callable[[Block], Floats], outside: bool = False) -> Floats:
        block = self.block
        _require_good_weights(block.weights)
        results = task(block)
        if self.ones and ((values := values_in(*self.ones)) != 1).any():
            results = np.where(values == 1, results, np.nan)
            if np.isfinite(values[values != 1]).any():
                warn(
                    f"Column {self.ones[1]} of X was 1 in every fitted row, so the fit cannot "
                    "determine rows where it is not, and they get NaN. Fit on rows that vary it."
                )
        if not np.isfinite(results[0]).all():
            self.require_good_cells(allow_missing=True)
        if not outside:
            return results
        flags = (
            beyond(block, *widened(self.ranges))
            if self.ranges is not None
            else np.zeros(block.rows)
        )
        return np.vstack([results, flags])


def local_rows(X: Foreign, y: Foreign, roles: Roles) -> ArrayRows:
    if roles is not NO_ROLES or type(y) is not np.ndarray or isinstance(X, dict):
        _require_one_index(X, y, roles)
    features = features_of(X)
    rows, width = shape_of(features)
    block = block_of(features, _column("y", y, rows), _column("weights", roles.weights, rows))
    if roles.clusters:
        block.clusters = tuple(labels_from(ids, rows) for ids in roles.clusters)
    if roles.groups:
        block.groups = labels_from(roles.groups[0], rows)
    if roles.panel is not None:
        block.panel = labels_from(roles.panel, rows)
    if roles.order is not None:
        block.times = times_from(roles.order, rows)
    return ArrayRows(block, width)


def named_roles(roles: Roles) -> dict[str, Role]:
    """Those that are given, each under the name that a message calls it by."""
    named = {"weights": roles.weights, "order": roles.order, "panel": roles.panel}
    for way, ids in enumerate(roles.clusters):
        named[f"Cluster {way + 1}"] = ids
    for key, ids in enumerate(roles.groups):
        named[f"Group {key + 1}"] = ids
    return {name: values for name, values in named.items() if values is not None}


def roles_named(named: Mapping[str, Role]) -> Roles:
    """The inverse of `named_roles`."""
    clusters, groups = (
        tuple(values for name, values in named.items() if name.startswith(kind))
        for kind in ("Cluster", "Group")
    )
    return Roles(named.get("weights"), clusters, groups, named.get("order"), named.get("panel"))


def _require_one_index(X: Foreign, y: Foreign, roles: Roles) -> None:
    others = y, roles.weights, roles.order, roles.panel, *roles.clusters, *roles.groups
    if not isinstance(X, dict) and not any(map(_has_index, others)):
        return
    given = {"X": X, "y": y, **named_roles(roles)}
    if isinstance(X, dict):
        given |= {f"The column {name!r}": values for name, values in X.items()}
    if indexes := [v.index for v in given.values() if _has_index(v)]:
        for name, values in given.items():
            require_same_index(name, values, indexes[0])


def _has_index(value: object) -> bool:
    plain = value is None or type(value) is np.ndarray
    return not plain and (is_pandas(value, "Series") or is_pandas(value, "DataFrame"))


def features_of(X: Foreign) -> Features:
    """X with two dimensions, in types that the kernels read."""
    if type(X) is np.ndarray and X.dtype.kind in "fiu":
        return _matrix(readable(X))
    if _is_sparse(X):
        return _matrix(X)
    X = as_table(X)
    if (whole := whole_matrix(X)) is not None:
        return _numbers("X", whole)
    if labels_of(X):
        columns = columns_of(X)
    else:
        whole = _matrix(_numbers("X", X))
        listed = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype == object)
        if not (listed and may_hold_rounded_integers(whole)):
            return whole
        columns = np.array(X, object).reshape(whole.shape).T.tolist()
    parts = tuple(_matrix(np.atleast_1d(_numbers("X", column))) for column in columns)
    if len({len(part) for part in parts}) > 1:
        raise InputError("The columns of X must all have the same length.")
    return parts


def _matrix(X: Array) -> Array:
    if X.ndim == 1:
        return X.reshape(-1, 1)
    if X.ndim != 2:
        raise InputError(
            f"X must have two dimensions, rows and columns, but its shape is {X.shape}."
        )
    return X


def _is_sparse(X: Foreign) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    if not (sparse and sparse.issparse(X)):
        return False
    if X.dtype.kind == "c":
        raise InputError("X must hold real numbers, not complex ones.")
    return True


def _numbers(name: str, values: Foreign) -> Array:
    try:
        if np.ma.isMaskedArray(values):
            values = (
                np.ma.filled(values.astype(float), np.nan)
                if np.ma.is_masked(values)
                else values.data
            )
        array = np.asarray(values)
        if array.dtype == object and all(type(value) is int for value in array.flat):
            array = np.array(array.tolist())
        if array.dtype.kind in "fiubO":
            return readable(array)
        kinds = {"c": "complex numbers", "M": "dates", "m": "durations"}
        found = kinds.get(array.dtype.kind, "text")
    except (TypeError, ValueError, OverflowError) as error:
        found = f"something else ({error})"
    raise InputError(
        f"{name} must hold real numbers in rows of equal length, but it holds {found}. For text, "
        "dates or missing cells, use plumbfit.fit with a formula."
    )


def _column(name: str, values: Foreign, rows: int) -> Array | None:
    if values is None:
        return None
    plain = type(values) is np.ndarray and values.dtype.kind in "fiu"
    array = readable(values) if plain else _numbers(name, values)
    if array.ndim == 0 and name == "weights":
        array = np.broadcast_to(array, rows)
    if array.ndim != 1 and array.shape[1:] != (1,):
        several = " For several targets, use plumbfit.sklearn." if name == "y" else ""
        raise InputError(
            f"{name} must have one value a row, but its shape is {array.shape}.{several}"
        )
    if len(array) != rows:
        raise InputError(
            f"X has {rows:,} rows but {name} has {len(array):,}. They must be the same length."
        )
    return array if array.ndim == 1 else array[:, 0]


def labels_from(ids: Role, rows: int) -> Labels:
    """One cluster, fold or unit a row."""
    if not _has_length(ids, rows):
        raise InputError(
            f"With arrays, clusters, folds and panel need one id for each of the {rows:,} rows."
        )
    labels: Labels = Labels.of(ids) if _is_numbers(ids) else _as_in_a_table("ids", ids, "label")
    if rows and labels.codes.min() < 0:
        raise InputError(
            f"The id at row {labels.codes.argmin()} is missing. Remove the row, or give it one."
        )
    return labels


def times_from(order: Role, rows: int) -> Times:
    """One time a row."""
    if not _has_length(order, rows):
        raise InputError(
            f"With arrays, order needs one number or date for each of the {rows:,} rows."
        )
    times: Times = Times.of(order) if _is_numbers(order) else _as_in_a_table("order", order, "time")
    if not (known := np.isfinite(times.high)).all():
        raise InputError(
            f"order is missing or infinite at row {known.argmin()}. Remove the row, or give it a "
            "time."
        )
    return times


def _has_length(values: object, rows: int) -> bool:
    is_flat = getattr(values, "ndim", 1) == 1 and not isinstance(values, str)
    return is_flat and isinstance(values, Sized) and len(values) == rows


def _is_numbers(values: object) -> TypeGuard[Array]:
    return type(values) is np.ndarray and values.dtype.kind in "fiub"


def _as_in_a_table(name: str, values: Any, need: str) -> Any:
    """It loads Polars, which plain numbers do without."""
    from plumbfit.sources.columns.kinds import Need
    from plumbfit.sources.reader import column_of

    return column_of(name, values, Need(need))


def moments_of(block: Block) -> Moments:
    """For a block (X, y)."""
    return naming_bad_values(Moments.of, block)


def moments_and_sample(rows: RowSource) -> tuple[Moments, Sample[Block]]:
    """From one pass."""
    return rows.fold(
        lambda block: (moments_of(block), sample_of(block)), lambda a, b: (a[0] + b[0], a[1] + b[1])
    )


def naming_bad_values(read: Callable[[Block], Result], block: Block) -> Result:
    """read(block), for a block (X, y). If it meets a bad value, the error says which."""
    try:
        return read(block)
    except BadValueError:
        y = block.dense[-1]
        _require_good_weights(block.weights)
        _require_good_cells(block, block.size - 1 - y[:1].size)
        raise


def _require_good_weights(weights: Array | None) -> None:
    if weights is not None and (bad := ~(weights >= 0) | np.isinf(weights)).any():
        row = bad.argmax()
        raise BadValueError(
            f"weights[{row}] is {weights[row]}. Weights must be finite, and zero or more."
        )


def _require_good_cells(block: Block, width: int, allow_missing: bool = False) -> None:
    if (cell := first_bad_cell(block, allow_missing)) is None:
        return
    row, column, value = cell
    place, term = (f"X[{row}, {column}]", f"x{column}") if column < width else (f"y[{row}]", "y")
    what, hint = "infinite", ""
    if np.isnan(value):
        what, hint = "missing (NaN)", "; plumbfit.fit drops rows with missing cells"
    raise BadValueError(f"{place} is {what}: {term}, row {row}. Correct or remove that row{hint}.")
