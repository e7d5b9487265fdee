"""X as a table: pandas, Polars, Arrow, Dask, a dict or a structured array."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from plumbfit.checks import is_pandas
from plumbfit.errors import InputError

Foreign: TypeAlias = Any
"""An array, a table or a column from any library, which is known only by what it can do."""


def as_table(X: Foreign) -> Foreign:
    """Rows that name their own values, as a dict of columns; anything else as it is."""
    if not (isinstance(X, list | tuple) and X):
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


def labels_of(X: Foreign) -> tuple[Hashable, ...]:
    """The columns' labels, of any type; none if X is no table."""
    if isinstance(X, np.ndarray | np.void):
        return X.dtype.names or ()
    if isinstance(X, Mapping) and not hasattr(X, "tocsr"):  # SciPy's DOK format is a dict
        return tuple(X)
    return tuple(X.column_names if hasattr(X, "column_names") else getattr(X, "columns", ()))


def column_names(X: Foreign) -> tuple[str, ...] | None:
    """The labels, if all are text."""
    labels = labels_of(as_table(X))
    names = tuple(label for label in labels if isinstance(label, str))
    return names if names and len(names) == len(labels) else None


def by_name(X: Foreign, names: Sequence[str]) -> Foreign:
    """These columns, in this order. Without any names of its own, X is taken as it stands."""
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


def parts_by_type(X: Foreign) -> list[Foreign] | None:
    """A table's columns, alone or in runs of one type; None if X converts as a whole.

    One matrix for them all would round long integers, and forget which columns were float32.
    """
    if not (labels := labels_of(X)):
        return None
    if hasattr(X, "column_names"):
        return list(X.columns)
    if is_pandas(X, "DataFrame"):
        parts, start = [], 0
        for dtype, run in groupby(X.dtypes.tolist()):
            stop = start + len(list(run))
            if not isinstance(dtype, np.dtype):  # nullable columns convert only one at a time
                parts += [X.iloc[:, column] for column in range(start, stop)]
            elif stop - start == len(labels):
                return None
            else:
                parts.append(X.iloc[:, start:stop])
            start = stop
        return parts
    if hasattr(X, "dtypes") and len(set(X.dtypes)) == 1:
        return None
    return [X[label] for label in labels]
