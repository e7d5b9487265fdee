"""A model for each group of rows, in one pass."""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from plumbfit.core.many import UNLEARNED, Stack, Wanted
from plumbfit.core.moments import BadValueError, Moments
from plumbfit.core.objectives.objective import Penalty
from plumbfit.core.parallel.pile import Pile
from plumbfit.design.design import Design
from plumbfit.design.role_columns import RoleColumns
from plumbfit.design.roles import Role, Roles
from plumbfit.design.tally import Census
from plumbfit.errors import InputError
from plumbfit.fitting.each_group import Group, ridge_fits, robust_errors, split
from plumbfit.fitting.many import Columns, Many, key_names, own_learners
from plumbfit.fitting.problem import checked_cov
from plumbfit.inference.covariance import Cov, NeweyWest, cluster_ids
from plumbfit.sources.batch import Batch
from plumbfit.sources.options import Data, Missing

_LONG_BATCH = 1 << 21  # rows, as each batch costs a merge for every group

_Groups: TypeAlias = tuple[Pile[Stack], Census, list[tuple[Design, Batch]]]


def fit_groups(
    formula: str,
    data: Data,
    by: str | Sequence[str],
    *,
    weights: Role | None = None,
    where: str | None = None,
    order: Role | None = None,
    panel: Role | None = None,
    cov: Cov = "classical",
    l2: float = 0.0,
    se: bool = False,
    r2: bool = False,
    na: Missing | None = None,
    client: object = None,
) -> pl.DataFrame:
    """One row for each group, sorted: the keys, fit_status, fit_n, and a coefficient for each term.

    A group with fewer rows than terms has NaN throughout; a rank-deficient one has NaN for its
    dependent columns. Terms such as `scale(x)` learn from each group's own rows.

    Args:
        formula: Such as "log(price) ~ mileage".
        data: The table, in any form that `fit` takes.
        by: The column, or the columns, whose values make a group.
        weights: A column's name, an expression, or one value a row.
        where: The rows to fit.
        order: Each row's time, as in `fit`.
        panel: Each row's unit, as in `fit`.
        cov: The standard errors, as in `fit`, from each group's own rows. Any but "classical"
            implies `se`.
        l2: The ridge penalty, as in `fit`.
        se: Whether to add a column se_<term> for each term.
        r2: Whether to add the column fit_r2.
        na: The cells that mean missing, in place of the defaults.
        client: A Dask client, whose workers then read the paths.
    """
    if not (names := key_names("by", by)):
        raise InputError("by must name at least one column.")
    cov = checked_cov(cov, penalty := Penalty(l2))
    if penalty and se:
        raise InputError("A penalised fit has no standard errors, so leave out se.")
    roles = Roles(weights, cluster_ids(cov), order=order, panel=panel, where=where)
    many = Many.open(formula, data, names, roles, na, client, _LONG_BATCH, learns=True)
    wanted = Wanted(many.table.formula.intercept, se or cov != "classical", r2)
    learns = bool(own_learners(many.table.formula))
    holds_rows = cov != "classical" or learns
    if holds_rows and (client is not None or hasattr(type(data), "dask")):
        raise InputError(
            "With robust errors, or terms that learn, groups need their rows in one process. "
            "Compute the Dask DataFrame first, or leave out client."
        )
    if isinstance(cov, NeweyWest) and order is None:
        many.table.reader.require_fixed_order("Without order=, a Newey-West covariance")
    pile, census, held = many.scan(partial(_groups_of, holds_rows), _added)
    census.report()
    stack, groups = pile.total(), list[Group]()
    if held:
        by_key = split(many.columns, held[0][0], many.table.roles, [batch for _, batch in held])
        groups = [by_key[key] for key in stack.ids.tolist()]
    if learns:
        each = [group.fold(Moments.of, Moments.__add__) for group in groups]
        stack = Stack.of_each(stack.ids, each, stack.size)
    solved = ridge_fits(stack, wanted, penalty) if penalty else stack.solve(wanted)
    unlearned = [k for k, group in enumerate(groups) if not group.is_learned]
    solved.ranks[unlearned] = UNLEARNED
    if cov != "classical":
        robust_errors(stack, groups, wanted.intercept, cov, solved)
    fits = many.frame(solved, penalised=bool(penalty))
    keys = many.key_columns(stack.ids)
    return pl.DataFrame([*keys, *fits]).sort([key.name for key in keys])


def _groups_of(
    holds_rows: bool, columns: Columns, design: Design, roles: RoleColumns, batch: Batch
) -> _Groups:
    def attempt(checked: bool) -> _Groups:
        encoded = columns.encode(design, roles, batch, checked)
        pile = Pile([Stack.of_groups(encoded.block)], Stack.absorb, len)
        # A copy, as an iterator may fill the same arrays again.
        held = [(design, batch.take(np.arange(batch.rows)))] if holds_rows else []
        return pile, Census.of_left_out(encoded), held

    try:
        return attempt(checked=False)
    except BadValueError:
        return attempt(checked=True)


def _added(first: _Groups, second: _Groups) -> _Groups:
    return first[0].absorb(second[0]), first[1] + second[1], first[2] + second[2]
