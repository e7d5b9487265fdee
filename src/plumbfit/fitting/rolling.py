"""A model for the window of rows that ends at each row."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from plumbfit.arrays import Array, Flags, Floats, Integers
from plumbfit.checks import check_count
from plumbfit.core.labels import Labels, inverse
from plumbfit.core.many import solve_windows
from plumbfit.core.rows import Block, placed
from plumbfit.design.formula_inputs import dropped_note
from plumbfit.errors import InputError, warn
from plumbfit.fitting.groups import Many, Plan
from plumbfit.tables.batch import Batch
from plumbfit.tables.design import Design, RoleColumns, sortable
from plumbfit.tables.tally import Census


def fit_rolling(
    formula: str,
    data: Any,
    window: int | str | None,
    *,
    by: str | list[str] | None = None,
    order: str | None = None,
    min_rows: int | None = None,
    weights: Any = None,
    se: bool = False,
    r2: bool = False,
    na: Any = None,
) -> pl.DataFrame:
    """One row for each input row, in input order, with the columns of `fit_groups`.

    Each is the fit of that row and the `window` − 1 before it, within its group and by `order`.
    A `window` of "expanding" or None reaches back to the first row. Incomplete rows keep their
    place in a window but are not fitted. A window gets no fit until it is full or, if `min_rows`
    is given, until it has that many complete rows.
    """
    length = None if window in (None, "expanding") else window
    if length is not None:
        check_count('window, unless it is "expanding",', length)
    if min_rows is not None:
        check_count("min_rows", min_rows)
        if length is not None and min_rows > int(length):
            raise InputError(
                f"min_rows is {min_rows}, which a window of {length} rows never reaches."
            )
    if hasattr(data, "dask"):
        raise InputError(
            "A rolling fit needs its rows in one process. Compute the Dask DataFrame first."
        )
    many = Many.open(formula, data, by, na, None, weights=weights, order=order)
    design, parts = many.table.scan(partial(_Part.of, many.plan), list.__iadd__)
    if (census := reduce(Census.__add__, (part.census for part in parts))).dropped:
        warn(dropped_note(census))
    whole = _Part.joined(parts)
    sequence, starts = whole.sequence()
    complete = whole.complete[sequence]
    positions = np.arange(len(complete))
    firsts = starts if length is None else np.maximum(starts, positions - int(length) + 1)
    before = np.append(0, np.cumsum(complete))
    ranges = np.column_stack([before[firsts], before[1:]])
    counts = ranges[:, 1] - ranges[:, 0]
    short = counts < min_rows if min_rows else positions - starts + 1 < int(length or 0)
    fitted = whole.take_complete(sequence)
    float32 = frozenset[int]().union(*(part.float32 for part in parts))
    results = solve_windows(*fitted, ranges, design.formula.intercept, se, float32)
    frame = many.frame(design, [], counts, results, r2, short)
    keys = whole.key_columns(many)
    many.require_distinct([*(key.name for key in keys), *frame.columns])
    return pl.DataFrame(
        [*keys, *(frame if isinstance(sequence, slice) else frame[inverse(sequence)])]
    )


@dataclass
class _Part:
    """Input rows: the numbers of the complete ones, and the keys of all."""

    rows: Floats
    weights: Floats | None
    complete: Flags
    groups: Labels | None
    order: Array | None
    census: Census
    float32: frozenset[int] = frozenset()

    @classmethod
    def of(cls, plan: Plan, design: Design, roles: RoleColumns, batch: Batch) -> "list[_Part]":
        encoded = plan.encode(design, roles, batch, checked=True)
        for name in (*plan.by, roles.order):
            if name in encoded.missing:
                raise InputError(
                    f"{name} is missing in {encoded.missing[name]:,} rows, so they have no place "
                    "in any window. Remove them."
                )
        block, complete = encoded.block, np.zeros(batch.rows, bool)
        complete[slice(None) if encoded.batch.positions is None else encoded.batch.positions] = True
        weights = None if block.weights is None else block.weights.astype(float)
        order = sortable(batch.columns[roles.order]) if roles.order else None
        return [
            cls(
                _matrix(block),
                weights,
                complete,
                plan.groups_of(batch) if plan.by else None,
                order,
                Census.of_missing(encoded),
                placed(block.float32_columns(), block.stored_places()),
            )
        ]

    @staticmethod
    def joined(parts: "list[_Part]") -> "_Part":
        def end_to_end(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            return None if arrays[0] is None else np.concatenate(arrays)

        depth, size = max(len(part.rows) for part in parts), parts[0].rows.shape[-1]
        rows, start = np.zeros((depth, sum(part.rows.shape[1] for part in parts), size)), 0
        for part in parts:
            rows[: len(part.rows), start : (start := start + part.rows.shape[1])] = part.rows
        groups = (
            Labels.joined([part.groups for part in parts if part.groups is not None])
            if parts[0].groups is not None
            else None
        )
        return _Part(
            rows,
            end_to_end("weights"),
            end_to_end("complete"),
            groups,
            end_to_end("order"),
            parts[0].census,
        )

    def sequence(self) -> tuple[Integers | slice, Integers]:
        """The rows by group and then by order, and where each one's group starts."""
        sequence: Any = slice(None) if self.order is None else np.argsort(self.order, kind="stable")
        if self.groups is None:
            return sequence, np.zeros(len(self.complete), np.int64)
        destinations, runs = self.groups[sequence].runs()
        if destinations is not None:
            regrouped = inverse(destinations)
            sequence = regrouped if self.order is None else sequence[regrouped]
        return sequence, np.repeat(runs[:, 0], runs[:, 1] - runs[:, 0])

    def take_complete(self, sequence: Integers | slice) -> tuple[Floats, Floats | None]:
        if isinstance(sequence, slice):
            return self.rows, self.weights
        picks = (np.cumsum(self.complete) - 1)[sequence[self.complete[sequence]]]
        return self.rows.take(picks, axis=1), None if self.weights is None else self.weights[picks]

    def key_columns(self, many: Many) -> list[pl.Series]:
        groups = self.groups
        return (
            []
            if groups is None
            else [key.gather(groups.codes) for key in many.key_columns(groups.levels)]
        )


def _matrix(block: Block) -> Floats:
    """Parts × rows × columns: the values and, if any column has them, their low parts."""
    blocks = [block]
    if block.places is not None:
        later = np.ones(len(block.places), bool)
        later[np.unique(block.places, return_index=True)[1]] = False
        if (later & (block.places >= 0)).any():
            blocks = [
                replace(block, places=np.where(side, block.places, -1)) for side in (~later, later)
            ]
    matrix = np.empty((len(blocks), block.rows, block.size))
    for part, values in zip(blocks, matrix, strict=True):
        part.combine(np.eye(block.size), np.zeros(block.size), np.ones(block.size), values.T)
    return matrix
