"""A table's rows in folds, from one pass: a fold is a set of moments."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import TypeAlias, cast

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.checks import check_count
from plumbfit.core.data.labels import Labels
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.objectives.wide import moments_in
from plumbfit.core.parallel.pile import Pile
from plumbfit.design.design import Design
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.formula_table import FormulaTable
from plumbfit.design.role_columns import RoleColumns
from plumbfit.design.roles import Role, Roles
from plumbfit.design.tally import Tally, piled_tally
from plumbfit.errors import InputError
from plumbfit.solvers.paths import Fold, folds_of
from plumbfit.sources.batch import Batch

Folds: TypeAlias = int | Role

MOST_FOLDS = 1000

_Tallies: TypeAlias = dict[object, Pile[Tally]]


@dataclass(frozen=True)
class Folding:
    """The rule that gives each row its fold."""

    count: int | None = None  # of folds that are dealt out, or that follow each other in time
    ids: Role | None = None  # with neither, each file is a fold
    in_time: bool = False

    @classmethod
    def of(cls, folds: Folds, order: Role | None) -> "Folding":
        if isinstance(folds, str):
            return cls(ids=None if folds == "file" else folds)
        if np.ndim(folds) or hasattr(folds, "dask"):
            return cls(ids=folds)
        check_count("folds", folds, 2)
        require_few((count := int(np.asarray(folds))) + (order is not None))
        return cls(count, in_time=order is not None)

    def roles(self, others: Roles) -> Roles:
        return others if self.ids is None else replace(others, groups=(self.ids,))

    def cuts(self, times: Array) -> Array:
        """The last time in each run of rows but the last. The first run is only ever fitted."""
        assert self.count
        if not (size := len(times) // (self.count + 1)):
            raise InputError(f"{self.count} folds in time need more than {self.count} rows.")
        return np.unique(np.sort(times)[len(times) - 1 - size * np.arange(1, self.count + 1)])

    def folds(
        self, parts: Sequence[Moments], intercept: bool, gaps: Collection[int] = ()
    ) -> list[Fold]:
        """In time, the parts that are `gaps` are never predicted, nor fitted for the next part."""
        if not self.in_time:
            if len(parts) < 2:
                raise InputError("Cross-validation needs rows in at least two folds.")
            return folds_of(parts, intercept)
        kept = [k for k in range(len(parts)) if k not in gaps]
        totals = list(accumulate(parts[:-1]))
        tested = [(totals[last], parts[k]) for last, k in pairwise(kept)]
        if len(tested) < 2:
            raise InputError(
                "Each fold in time must be longer than the target's lead. Pass fewer folds."
                if gaps
                else "Folds in time need rows at three times or more, in fair numbers. Pass more "
                "folds."
            )
        return [Fold(*(LeastSquares(side, intercept, Penalty()) for side in p)) for p in tested]

    def read(self, table: FormulaTable) -> tuple[FormulaInputs, Tally, list[Fold]]:
        """The inputs and the tally of all the rows, and the folds."""
        label: Callable[[RoleColumns, Batch], Labels] | None = None
        gap = max(table.formula.horizon - 1, 0) if self.in_time else 0
        if self.in_time:
            table.reader.require_rereadable("Cutting time into folds")
            cuts = self.cuts(times := np.concatenate(table.scan(_times, list.__add__)[1]))
            label = partial(_by_time, _with_gaps(cuts, times, gap) if gap else cuts)
        elif self.count:
            table.reader.require_fixed_order("Dealing the rows into folds")
            label = partial(_in_turn, self.count)
        elif self.ids is not None:
            label = _by_id
        design, piles = table.scan(partial(_fold_tallies, label), _add_tallies)
        names = [None, *range(2 * MOST_FOLDS + 1)] if self.in_time else piles
        tallies = {name: piles[name].total() for name in names if name in piles}
        inputs = table.inputs(design, whole := reduce(Tally.__add__, tallies.values()))
        parts = {name: t.arranged(inputs.keys) for name, t in tallies.items() if t.moments.n}
        gaps = [k for k, name in enumerate(parts) if gap and cast(int, name) % 2]
        return inputs, whole, self.folds(list(parts.values()), inputs.intercept, gaps)


def require_few(count: int) -> None:
    if count > MOST_FOLDS:
        raise InputError(
            f"There are more than {MOST_FOLDS:,} folds, which is the limit. Use 5 or 10."
        )


def pooled(fold_mse: Floats, folds: Sequence[Fold]) -> Floats:
    """From each fold's mean squared errors, those of all the held-out rows together."""
    sizes = [moments_in(fold.test).total_weight for fold in folds]
    return np.asarray(np.average(fold_mse, axis=0, weights=sizes))


def by_time(cuts: Array, times: Array) -> Labels:
    """Both are as `Times.sortable` gives them."""
    codes = np.where(np.isnan(times), -1, np.searchsorted(cuts, times))
    return Labels(codes, np.arange(len(cuts) + 1))


def _with_gaps(cuts: Array, times: Array, gap: int) -> Array:
    """After each cut, another for the times at which some earlier target is still to come."""
    distinct = np.unique(times)
    ends = distinct.take(np.searchsorted(distinct, cuts) + gap, mode="clip")
    return np.column_stack([cuts, np.minimum(ends, np.append(cuts[1:], np.inf))]).ravel()


def _times(design: Design, roles: RoleColumns, batch: Batch) -> list[Array]:
    """Of the rows that are fitted."""
    times = design.encode(batch, roles).block.times
    assert times is not None
    return [times.sortable()]


def _by_time(cuts: Array, roles: RoleColumns, batch: Batch) -> Labels:
    assert roles.order
    return by_time(cuts, batch.times(roles.order).sortable())


def _in_turn(count: int, roles: RoleColumns, batch: Batch) -> Labels:
    return Labels((batch.rows_before + batch.input_rows()) % count, np.arange(count))


def _by_id(roles: RoleColumns, batch: Batch) -> Labels:
    return batch.labels(roles.groups[0])


def _fold_tallies(
    label: Callable[[RoleColumns, Batch], Labels] | None,
    design: Design,
    roles: RoleColumns,
    batch: Batch,
) -> _Tallies:
    if label is None:
        return {batch.file: piled_tally(design, roles, batch)}
    labels = label(roles, batch)
    present = np.flatnonzero(labels.counts()).tolist()
    require_few(len(present))
    folds = zip(labels.levels[present].tolist(), present, strict=True)
    # Rows with no fold are dropped. Their tally also takes the batch's count of what it left out.
    tallies: _Tallies = {
        None: piled_tally(design, roles, batch.take(np.flatnonzero(labels.codes < 0)))
    }
    rest = replace(batch, undecided={})
    for name, code in folds:
        tallies[name] = piled_tally(design, roles, rest.take(np.flatnonzero(labels.codes == code)))
    return tallies


def _add_tallies(first: _Tallies, second: _Tallies) -> _Tallies:
    for name, pile in second.items():
        first[name] = first[name].absorb(pile) if name in first else pile
    require_few(len(first) - (None in first))
    return first
