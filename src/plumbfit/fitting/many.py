"""What groups and windows share: one set of columns for all their fits, and the results."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Self, TypeVar

import numpy as np
import polars as pl

from plumbfit.arrays import Array, Flags, Integers
from plumbfit.core.data.labels import objects
from plumbfit.core.many import DROWNED, OUT_OF_RANGE, Fits
from plumbfit.core.parallel.pile import Pile
from plumbfit.design.design import Design, Encoded, Levels
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.formula_table import FormulaTable
from plumbfit.design.level_checks import refuse_twins
from plumbfit.design.role_columns import RoleColumns
from plumbfit.design.roles import Roles
from plumbfit.design.tally import piled_tally, placed
from plumbfit.errors import InputError
from plumbfit.formula.coding import ONES, TARGET, Coding, Key, TermColumn
from plumbfit.formula.terms import Formula
from plumbfit.formula.transform import Learner
from plumbfit.formula.transforms.categories import SumCoded
from plumbfit.inference.dependencies import claim_order
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns import dates
from plumbfit.sources.columns.kinds import TIMES, Kind, Use
from plumbfit.sources.forks import require_working_polars
from plumbfit.sources.options import Data, Missing

Result = TypeVar("Result")

MOST_TERMS = 200

_LONG_RUN = 1 << 14  # fits with one status, whose text is then shared rather than written out
_STATUSES = ["ok", "too_few_rows", "rank_deficient", "uneven_weights", "out_of_range"]
_OK, _TOO_FEW_ROWS, _RANK_DEFICIENT, _UNEVEN_WEIGHTS, _OUT_OF_RANGE = range(len(_STATUSES))


@dataclass(frozen=True)
class Columns:
    """Those of every fit. It travels to Dask's workers."""

    coding: Coding
    written: list[TermColumn]
    turns: Integers  # the ones and those columns, in the order in which they claim their place
    levels: Levels

    @property
    def keys(self) -> list[Key]:
        """In the order of `turns`, so that the kernels leave out the columns that `fit` would."""
        features = [ONES, *(column.key for column in self.written)]
        return [*(features[k] for k in self.turns), TARGET]

    def encode(self, design: Design, roles: RoleColumns, batch: Batch, checked: bool) -> Encoded:
        encoded = design.encode(batch, roles, checked=checked)
        encoded.block = placed(encoded, self.keys)
        return encoded


@dataclass
class Many:
    """A table opened for many fits of one formula."""

    table: FormulaTable
    columns: Columns

    @classmethod
    def open(
        cls,
        formula: str,
        data: Data,
        keys: list[str],
        roles: Roles,
        na: Missing | None,
        client: object,
        most_rows: int,
        learns: bool = False,
    ) -> Self:
        """`learns` says whether each fit will learn the states of its own terms."""
        require_working_polars()
        roles = replace(roles, groups=tuple(keys))
        table = FormulaTable.open(formula, data, roles, na, client, most_rows, keys)
        _refuse_shared_learning(table.formula, learns)
        return cls(table, _columns(table))

    def scan(
        self,
        task: Callable[[Columns, Design, RoleColumns, Batch], Result],
        merge: Callable[[Result, Result], Result],
    ) -> Result:
        if len(self.columns.written) > MOST_TERMS:
            raise InputError(
                f"Groups and windows take at most {MOST_TERMS} terms, but this formula has "
                f"{len(self.columns.written):,}."
            )
        design, result = self.table.scan(partial(task, self.columns), merge)
        if design.coding == self.columns.coding:
            return result
        self.columns = _columns(self.table)  # late rows showed a category, whose levels are needed
        return self.scan(task, merge)

    def key_columns(self, ids: Array) -> list[pl.Series]:
        uses = self.table.roles.groups
        levels = [objects([key[k] for key in ids]) for k in range(len(uses))] if uses[1:] else [ids]
        pairs = zip(uses, levels, strict=True)
        return [self._key_column(use, own).alias(use.column) for use, own in pairs]

    def _key_column(self, use: Use, levels: Array) -> pl.Series:
        """In the type that it came in."""
        if levels.dtype != object:
            return pl.Series(levels)
        reader, values = self.table.reader, list(levels)
        kind, dtype = reader.readings[use].kind, reader.stored_type(use.column)
        dtype = pl.Duration("ns") if kind is Kind.DURATION and dtype is None else dtype
        if kind in TIMES and dtype is not None:
            texts = pl.Series(values, dtype=pl.String)
            if kind is Kind.DATE:
                return dates.parse_dates(texts, False).typed(dtype)
            return dates.parse_durations(texts).typed(dtype)
        column = pl.Series(values, strict=False)
        is_exact = column.dtype != pl.Object and column.to_list() == values
        return column if is_exact else pl.Series(list(map(str, values)))

    def frame(
        self, fits: Fits, short: Flags | bool = False, penalised: bool = False
    ) -> pl.DataFrame:
        """`short` flags fits that lack rows for a reason of their own."""
        names = ["Intercept", *(column.name for column in self.columns.written)]
        terms = list(zip(names, np.argsort(self.columns.turns), strict=True))
        terms = terms if self.table.formula.intercept else terms[1:]
        too_few = (fits.counts < (1 if penalised else len(terms))) | short
        odd = np.flatnonzero(too_few | (fits.ranks < len(terms)))
        status = np.full(len(too_few), _OK, np.uint8)
        status[odd] = np.select(
            [too_few[odd], fits.ranks[odd] == DROWNED, fits.ranks[odd] == OUT_OF_RANGE],
            [_TOO_FEW_ROWS, _UNEVEN_WEIGHTS, _OUT_OF_RANGE],
            _RANK_DEFICIENT,
        )
        figures = [(term, fits.coef[place]) for term, place in terms]
        if len(fits.errors):
            figures += [(f"se_{term}", fits.errors[place]) for term, place in terms]
        if len(fits.r2):
            figures.append(("fit_r2", fits.r2[0]))
        withheld = odd[too_few[odd] | (fits.ranks[odd] < 0)]
        for _, values in figures:
            values[withheld] = np.nan
        columns = [pl.Series(name, values) for name, values in figures]
        return self.table_of([_named(status), pl.Series("fit_n", fits.counts), *columns])

    def table_of(self, columns: list[pl.Series]) -> pl.DataFrame:
        """Which the keys will join."""
        keys = [use.column for use in self.table.roles.groups]
        ((name, count),) = Counter([*keys, *(column.name for column in columns)]).most_common(1)
        if count > 1:
            raise InputError(
                f"The result would have two columns named {name!r}. Rename or copy that column."
            )
        return pl.DataFrame(columns)


def key_names(option: str, given: str | Sequence[str] | None) -> list[str]:
    names = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{option} must be a column's name, or a list of names.")
    return list(names)


def _named(status: Array) -> pl.Series:
    names, changes = pl.Series("fit_status", _STATUSES), np.flatnonzero(status[1:] != status[:-1])
    if len(status) < _LONG_RUN * (len(changes) + 1):
        return names.gather(status)
    cuts = np.union1d(changes + 1, range(0, len(status), _LONG_RUN)).tolist()
    runs = [names.new_from_index(k, _LONG_RUN) for k in range(len(names))]
    parts = [runs[int(status[a])].head(b - a) for a, b in pairwise([*cuts, len(status)])]
    return pl.concat(parts)


def own_learners(formula: Formula) -> list[str]:
    """The keys of terms that each fit must learn for itself. A category's levels are shared."""
    return [learner.key for learner in formula.learners if not isinstance(learner, SumCoded)]


def _refuse_shared_learning(formula: Formula, each_learns: bool) -> None:
    # A category must have the same levels in every fit.
    shared = [f for f in formula.factors.values() if f.is_marked] if each_learns else []
    within = [t.key for f in shared for t in f.transform.walk() if isinstance(t, Learner)]
    for key in own_learners(formula):
        if not each_learns or key in within:
            raise InputError(
                f"{key} is learned from all the rows, so each fit would depend on rows "
                "outside it. Use a fixed transformation, such as I(x - 10), C(g) or "
                "poly(x, 2, raw=True)."
            )


def _columns(table: FormulaTable) -> Columns:
    """With a pass to find the levels of any category."""
    design = table.design()
    if design.categories or len(own_learners(table.formula)) < len(table.formula.learners):
        table.reader.require_rereadable("Finding the levels of a category")
        design, pile = table.scan(piled_tally, Pile.absorb)
        if (tally := pile.total()).moments.n:
            inputs = FormulaInputs.of(design, tally, table.settings)
            refuse_twins(design, inputs.levels, table.reader.is_written)
            return Columns(design.coding, inputs.columns, claim_order(inputs), inputs.levels)
    written = design.coding.columns(dict.fromkeys(design.categories, ()), {})
    return Columns(design.coding, written, np.arange(len(written) + 1), {})
