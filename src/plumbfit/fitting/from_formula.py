"""Fitting a formula on a table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeVar

from plumbfit.core.objective import LeastSquares, Penalty
from plumbfit.core.rows import Block
from plumbfit.design.formula_inputs import (
    Encoder,
    FormulaInputs,
    FormulaRows,
    by_name,
    dropped_note,
)
from plumbfit.design.level_checks import check_levels, refuse_twins
from plumbfit.design.roles import Roles
from plumbfit.errors import InputError, warn
from plumbfit.fitting.problem import Problem, checked_cov
from plumbfit.inference.covariance import Cov, cluster_ids
from plumbfit.model import Model
from plumbfit.solvers.choice import named
from plumbfit.solvers.sgd import SGD
from plumbfit.tables.batch import Batch
from plumbfit.tables.design import Design, RoleColumns
from plumbfit.tables.formula import Formula
from plumbfit.tables.learning import learn_states
from plumbfit.tables.names import find_columns
from plumbfit.tables.opening import open_formula, read_for
from plumbfit.tables.reader import Reader
from plumbfit.tables.source import Source
from plumbfit.tables.tally import Tally

Result = TypeVar("Result")


def fit(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    cov: Cov = "classical",
    solver: Any = "auto",
    l2: float = 0.0,
    l1: float = 0.0,
    positive: bool = False,
    na: Any = None,
    order: str | None = None,
    panel: str | None = None,
    client: Any = None,
) -> Model:
    """Fit a formula such as "log(price) ~ mileage + make".

    `data` is a pandas, Polars, Arrow or Dask table, a dict of columns, a path, a glob, a folder,
    `Files`, or a list or iterator of those. `weights` is a column's name, or one value a row. `na`
    lists the cell texts that mean missing, in place of the defaults. `order` names the column that
    orders the rows for Newey-West errors. With a Dask `client`, its workers read the paths. The
    other options are those of `fit_arrays`.
    """
    penalty = Penalty(l2, l1, positive)
    chosen, cov = named(solver), checked_cov(cov, penalty)
    table = Table.open(
        formula,
        data,
        na,
        client,
        weights=weights,
        **by_name(Roles(clusters=cluster_ids(cov), order=order, panel=panel)),
    )
    if cov != "classical" or isinstance(chosen, SGD):
        table.batches.require_rereadable("SGD" if cov == "classical" else "A robust covariance")
    return table.problem(penalty).fit(chosen, cov)


def objective(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    l2: float = 0.0,
    l1: float = 0.0,
    na: Any = None,
) -> LeastSquares:
    """The function that `fit` would minimise, without minimising it."""
    inputs, tally = Table.open(formula, data, na, weights=weights).tallied()
    return LeastSquares(tally.arranged(inputs.keys), inputs.intercept, Penalty(l2, l1))


@dataclass(frozen=True)
class Table:
    """The user's data, opened for a formula."""

    source: Source
    batches: Reader
    roles: RoleColumns
    formula: Formula
    weights: str | None

    @classmethod
    def open(
        cls,
        text: str,
        data: Any,
        na: Any,
        client: Any = None,
        by: tuple[str, ...] = (),
        **roles: Any,
    ) -> "Table":
        formula, source = open_formula(text, data, na, [*roles.values(), *by], client)
        batches, found = read_for(source, formula, {}, by=by, **roles)
        weights = roles.get("weights")
        return cls(
            source,
            batches,
            found,
            formula,
            weights if weights is None or isinstance(weights, str) else "",
        )

    def scan(
        self,
        task: Callable[[Design, RoleColumns, Batch], Result],
        merge: Callable[[Result, Result], Result],
    ) -> tuple[Design, Result]:
        """One pass with the design, which is made again if late rows change a column's kind."""
        states = learn_states(self.formula, self.batches, self.roles.weights)
        names = list(self.formula.needs())

        def attempt() -> tuple[Design, Result]:
            design = Design(
                self.formula, {name: self.batches.kinds[name] for name in names}, states
            )
            return design, self.batches.fold_once(partial(task, design, self.roles), merge)

        return self.batches.retrying(attempt)

    def inputs(self, design: Design, tally: Tally) -> FormulaInputs:
        part = self.source.first
        found = find_columns(design.kinds, part.columns, part.name)
        aliases = {name: column for name, column in found.items() if name != column}
        inputs = replace(
            FormulaInputs.of(design, tally, self.weights, self.source.na), aliases=aliases
        )
        if part.spelling.untyped:
            refuse_twins(design, inputs.levels)
        check_levels(design, inputs.levels, tally.moments.n)
        if not inputs.terms:
            raise InputError("The formula gives no columns, so there is nothing to fit.")
        if inputs.n_dropped:
            warn(dropped_note(inputs.census))
        return inputs

    def tallied(self) -> tuple[FormulaInputs, Tally]:
        design, tally = self.scan(Tally.of_batch, Tally.__add__)
        return self.inputs(design, tally), tally

    def problem(
        self, penalty: Penalty, tallied: tuple[FormulaInputs, Tally] | None = None
    ) -> Problem:
        inputs, tally = tallied or self.tallied()
        encoder = inputs.encoder(self.roles)
        rows = FormulaRows(encoder, self.batches)
        objective = LeastSquares(tally.arranged(inputs.keys), inputs.intercept, penalty, rows)
        enough = sum(batch.rows for batch in tally.samples) >= 3 * len(inputs.terms)
        return Problem(inputs, objective, rows, _Sample(encoder, tally.samples) if enough else None)


@dataclass(frozen=True)
class _Sample:
    encoder: Encoder
    batches: list[Batch]

    def blocks(self) -> Iterator[Block]:
        return (self.encoder.encode(batch).block for batch in self.batches)

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return reduce(merge, map(task, self.blocks()))
