"""A model for each group of rows, in one pass."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from plumbfit.core.many import Stack, Wanted
from plumbfit.core.moments import BadValueError
from plumbfit.core.pile import Pile
from plumbfit.design.design import Design
from plumbfit.design.role_columns import RoleColumns
from plumbfit.design.roles import Role, Roles
from plumbfit.design.tally import Census
from plumbfit.errors import InputError
from plumbfit.fitting.many import Columns, Many
from plumbfit.sources.batch import Batch
from plumbfit.sources.options import Data, Missing

_LONG_BATCH = 1 << 21  # rows, as each batch costs a merge for every group

_Groups: TypeAlias = tuple[Pile[Stack], Census]


def fit_groups(
    formula: str,
    data: Data,
    by: str | Sequence[str],
    *,
    weights: Role | None = None,
    where: str | None = None,
    order: Role | None = None,
    panel: Role | None = None,
    se: bool = False,
    r2: bool = False,
    na: Missing | None = None,
    client: object = None,
) -> pl.DataFrame:
    """One row for each group, sorted: the keys, fit_status, fit_n, and a coefficient for each term.

    A group with fewer rows than terms has NaN throughout; a rank-deficient one has NaN for its
    dependent columns.

    Args:
        formula: Such as "log(price) ~ mileage".
        data: The table, in any form that `fit` takes.
        by: The column, or the columns, whose values make a group.
        weights: A column's name, an expression, or one value a row.
        where: The rows to fit.
        order: Each row's time, as in `fit`.
        panel: Each row's unit, as in `fit`.
        se: Whether to add a column se_<term> for each term.
        r2: Whether to add the column fit_r2.
        na: The cells that mean missing, in place of the defaults.
        client: A Dask client, whose workers then read the paths.
    """
    if by is None or (isinstance(by, list | tuple) and not by):
        raise InputError("by must name at least one column.")
    roles = Roles(weights, order=order, panel=panel, where=where)
    many = Many.open(formula, data, by, roles, na, client, _LONG_BATCH)
    pile, census = many.scan(_groups_of, _added)
    census.report()
    stack = pile.total()
    wanted = Wanted(many.table.formula.intercept, se, r2)
    fits = many.frame(stack.tallies[: len(stack.ids), 0].astype(np.int64), stack.solve(wanted))
    keys = many.key_columns(stack.ids)
    return pl.DataFrame([*keys, *fits]).sort([key.name for key in keys])


def _groups_of(columns: Columns, design: Design, roles: RoleColumns, batch: Batch) -> _Groups:
    def attempt(checked: bool) -> _Groups:
        encoded = columns.encode(design, roles, batch, checked)
        return Pile([Stack.of_groups(encoded.block)], Stack.absorb, _size), Census.of_left_out(
            encoded
        )

    try:
        return attempt(checked=False)
    except BadValueError:
        return attempt(checked=True)


def _size(stack: Stack) -> int:
    return len(stack.ids)


def _added(first: _Groups, second: _Groups) -> _Groups:
    return first[0].absorb(second[0]), first[1] + second[1]
