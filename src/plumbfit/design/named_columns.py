"""X as a table: pandas, Polars, Arrow, Dask, a dict or a structured array."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias, cast

import numpy as np

from plumbfit.arrays import Array
from plumbfit.checks import is_pandas
from plumbfit.core.data.doubles import may_hold_rounded_integers
from plumbfit.errors import InputError

Foreign: TypeAlias = Any
"""An array, a table or a column from any library, which is known only by what it can do."""

_MOST_ROWS_TO_COPY = 10_000  # past it, fetching each column costs less than copying it


def as_table(X: Foreign) -> Foreign:
    """Rows that name their own values, as a dict of columns; anything else as it is."""
    if not (isinstance(X, list | tuple) and X):
        if type(X) is not np.ndarray and _is_streamed(cast(Hashable, type(X))):
            raise InputError(
                f"X must be in memory, not a {type(X).__name__}, whose rows may not line up with "
                "others. Read it into a table first, or use plumbfit.fit with a formula."
            )
        return X
    if not (isinstance(X[0], Mapping) or is_pandas(X[0], "Series")):
        return X
    names = list(X[0].keys())
    if not all(isinstance(name, str) for name in names):
        return X
    try:
        return {name: [row[name] for row in X] for name in names}
    except (LookupError, TypeError):
        raise InputError("The rows of X must all have the same names.") from None


@cache
def _is_streamed(kind: type) -> bool:
    is_stream = hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "__len__")
    is_query = hasattr(kind, "sql_query") or "sql" in getattr(kind, "__dataclass_fields__", ())
    return is_stream or is_query or hasattr(kind, "count_rows")


def labels_of(X: Foreign) -> tuple[Hashable, ...]:
    """The columns' labels, of any type; none if X is no table."""
    if isinstance(X, (np.ndarray, np.void)):
        return X.dtype.names or ()
    if isinstance(X, Mapping) and not hasattr(X, "tocsr"):  # SciPy's DOK format is a dict
        return tuple(X)
    if is_pandas(X, "DataFrame"):
        return tuple(X.columns.tolist())
    return tuple(X.column_names if hasattr(X, "column_names") else getattr(X, "columns", ()))


def column_names(X: Foreign) -> tuple[str, ...] | None:
    """The labels, if all are text."""
    if not (labels := labels_of(X if type(X) is np.ndarray else as_table(X))):
        return None
    names = tuple(label for label in labels if isinstance(label, str))
    return names if len(names) == len(labels) else None


def by_name(X: Foreign, names: Sequence[str]) -> Foreign:
    """These columns, in this order. Without any names of its own, X is taken as it stands."""
    if is_pandas(X, "Series") and X.name not in names and all(name in X.index for name in names):
        X = [X]  # one row
    labels = labels_of(X := as_table(X))
    if labels == tuple(names) or not any(isinstance(label, str) for label in labels):
        return X
    known = set(labels)
    if absent := [name for name in names if name not in known]:
        raise InputError(f"X has no column {absent[0]!r}, which the model needs.")
    if len(known) < len(labels) and (twice := [name for name in names if labels.count(name) > 1]):
        raise InputError(f"X has two columns named {twice[0]!r}. Remove or rename one.")
    if isinstance(X, Mapping):
        return {name: X[name] for name in names}
    return X.select(list(names)) if hasattr(X, "column_names") else X[list(names)]


def columns_of(X: Foreign) -> list[Foreign]:
    """A table's columns."""
    if is_pandas(X, "DataFrame"):
        return [column for _, column in X.items()]
    return list(X.columns) if hasattr(X, "column_names") else [X[label] for label in labels_of(X)]


def whole_matrix(X: Foreign) -> Array | None:
    """A frame as one matrix, which is quickest; None if that would lose anything.

    It would forget which columns were float32, and round long integers among floats.
    """
    if is_pandas(X, "DataFrame"):
        types = set(_pandas_types(X))
        if not all(isinstance(kind, np.dtype) for kind in types):  # nullable ones give objects
            return None
        plain = all(kind.kind in "iu" or kind == np.float64 for kind in types)
    elif hasattr(X, "get_columns"):  # Polars
        types = set(X.dtypes)
        plain = all(kind.is_integer() or str(kind) == "Float64" for kind in types)
    else:
        return None
    if len(types) < 2:
        return np.asarray(X.to_numpy())
    if not plain or len(X) > _MOST_ROWS_TO_COPY:
        return None
    matrix = np.asarray(X.to_numpy())
    return None if may_hold_rounded_integers(matrix) else matrix


def _pandas_types(X: Foreign) -> list[Foreign]:
    """`X.dtypes` builds a Series, which takes a fifth as long as a small fit."""
    quick = getattr(getattr(X, "_mgr", None), "get_dtypes", None)
    return list((X.dtypes if quick is None else quick()).tolist())
