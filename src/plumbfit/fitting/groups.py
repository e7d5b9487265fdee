"""A model for each group of rows, in one pass."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from plumbfit.arrays import Array, Floats
from plumbfit.core.labels import Labels
from plumbfit.core.many import FIRST_COEF, R2, RANK, Stack
from plumbfit.core.moments import BadValueError
from plumbfit.design.formula_inputs import dropped_note
from plumbfit.errors import InputError, warn
from plumbfit.fitting.from_formula import Table
from plumbfit.tables.batch import Batch, high_part
from plumbfit.tables.design import Design, Encoded, RoleColumns
from plumbfit.tables.structure import ONES, TARGET, Key
from plumbfit.tables.tally import Census, Tally, placed

MOST_TERMS = 200
STATUSES = pl.Series(["ok", "too_few_rows", "rank_deficient"])

_GROUP = "(group)"
_LONG_BATCH = 1 << 21  # rows, as each batch costs a merge for every group


def fit_groups(
    formula: str,
    data: Any,
    by: str | list[str],
    *,
    weights: Any = None,
    se: bool = False,
    r2: bool = False,
    na: Any = None,
    client: Any = None,
) -> pl.DataFrame:
    """One row for each group, sorted: the keys, fit_status, fit_n, and a coefficient for each term.

    `se` adds a column se_<term> for each term, and `r2` adds fit_r2. A group with fewer rows than
    terms has NaN throughout; a rank-deficient one has NaN for its dependent columns.
    """
    many = Many.open(formula, data, by, na, client, weights=weights)
    if not many.by:
        raise InputError("by must name at least one column.")
    many.table.source.first.most_rows = _LONG_BATCH
    design, (stack, census) = many.table.scan(many.plan.stack_of, _add)
    if census.dropped:
        warn(dropped_note(census))
    results = stack.solve(design.formula.intercept, se)
    counts = stack.tallies[: len(results), 0].astype(np.int64)
    return many.frame(design, many.key_columns(stack.ids), counts, results, r2).sort(many.by)


@dataclass(frozen=True)
class Plan:
    """What is the same for every group or window. It travels to a cluster's workers."""

    by: list[str]
    levels: dict[str, list[Any]]

    def keys(self, design: Design) -> list[Key]:
        return [ONES, *(column.key for column in design.structure.columns(self.levels)), TARGET]

    def groups_of(self, batch: Batch) -> Labels:
        """With several keys, a level is a tuple. Only levels that some row has are listed."""
        columns = [batch.columns[name] for name in self.by]
        labels = [c if isinstance(c, Labels) else Labels.of(high_part(c)) for c in columns]
        return labels[0].used() if len(labels) == 1 else Labels.crossed(labels)

    def encode(self, design: Design, roles: RoleColumns, batch: Batch, checked: bool) -> Encoded:
        encoded = design.encode(batch, roles, checked=checked)
        encoded.block = placed(encoded, self.keys(design))
        return encoded

    def stack_of(self, design: Design, roles: RoleColumns, batch: Batch) -> tuple[Stack, Census]:
        batch = replace(batch, columns=batch.columns | {_GROUP: self.groups_of(batch)})

        def attempt(checked: bool) -> tuple[Stack, Census]:
            encoded = self.encode(design, replace(roles, groups=_GROUP), batch, checked)
            encoded.missing.pop(_GROUP, None)
            return Stack.of_groups(encoded.block), Census.of_missing(encoded)

        try:
            return attempt(checked=False)
        except BadValueError:
            return attempt(checked=True)


@dataclass(frozen=True)
class Many:
    """A table opened for many fits of one formula."""

    table: Table
    plan: Plan

    @classmethod
    def open(cls, formula: str, data: Any, by: Any, na: Any, client: Any, **roles: Any) -> "Many":
        names = [by] if isinstance(by, str) else by or []
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise InputError("by must be a column's name, or a list of names.")
        table = Table.open(formula, data, na, client, tuple(names), **roles)
        table.source.every_row = "order" in roles  # rolling gives a result for each input row
        if learned := table.formula.learned:
            raise InputError(
                f"{learned[0].key} is learned from all the rows, so each fit would depend on rows "
                "outside it. Use a fixed transformation, such as I(x - 10) or poly(x, 2, "
                "raw=True)."
            )
        levels = {}
        if Design(table.formula, table.batches.kinds, {}).categories:
            table.batches.require_rereadable("Finding the levels of a category")
            design, tally = table.scan(Tally.of_batch, Tally.__add__)
            levels = tally.census.levels()
            levels = {name: levels.get(name, [None]) for name in design.categories}
        width = Design(table.formula, table.batches.kinds, {}).structure.width(
            {n: len(v) for n, v in levels.items()}
        )
        if width > MOST_TERMS:
            raise InputError(
                f"Groups and windows take at most {MOST_TERMS} terms, but this formula has "
                f"{width:,}."
            )
        return cls(table, Plan(list(names), levels))

    @property
    def by(self) -> list[str]:
        return self.plan.by

    def key_columns(self, ids: Array) -> list[pl.Series]:
        columns = (
            [ids] if len(self.by) == 1 else [[key[k] for key in ids] for k in range(len(self.by))]
        )
        return list(map(_key_column, self.by, columns))

    def frame(
        self,
        design: Design,
        keys: list[pl.Series],
        counts: Array,
        results: Floats,
        r2: bool,
        short: Array | bool = False,
    ) -> pl.DataFrame:
        """`short` flags fits that lack rows for a reason of their own."""
        intercept = design.formula.intercept
        terms = [
            "Intercept",
            *(column.name for column in design.structure.columns(self.plan.levels)),
        ]
        size = len(terms) - (not intercept)
        too_few = (counts < size) | short
        results[too_few] = np.nan
        status = STATUSES.gather((too_few + 2 * (results[:, RANK] < size)).astype(np.uint32))
        names = [*terms, *(f"se_{term}" for term in terms)]
        positions = [k for k in range(results.shape[1] - FIRST_COEF) if intercept or k % len(terms)]
        columns = [*keys, status.alias("fit_status"), pl.Series("fit_n", counts)]
        columns += [pl.Series(names[k], results[:, FIRST_COEF + k]) for k in positions]
        columns += [pl.Series("fit_r2", results[:, R2])] if r2 else []
        self.require_distinct([column.name for column in columns])
        return pl.DataFrame(columns)

    @staticmethod
    def require_distinct(names: list[str]) -> None:
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"The result would have two columns named {name!r}. Rename or copy that column."
            )


def _key_column(name: str, values: Any) -> pl.Series:
    listed = values if isinstance(values, np.ndarray) and values.dtype != object else list(values)
    column = pl.Series(name, listed, strict=False)
    return pl.Series(name, list(map(str, values))) if column.dtype == pl.Object else column


def _add(a: tuple[Stack, Census], b: tuple[Stack, Census]) -> tuple[Stack, Census]:
    return a[0].absorb(b[0]), a[1] + b[1]
