"""What groups can have only one at a time: a penalty, robust errors, and terms that learn."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Generic, TypeVar

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.labels import inverse
from plumbfit.core.data.rows import Block
from plumbfit.core.many import Fits, Stack, Wanted
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.projection import Projection
from plumbfit.design.array_inputs import ArrayInputs
from plumbfit.design.design import Design, groups_of
from plumbfit.design.learning import learn_states
from plumbfit.design.role_columns import RoleColumns
from plumbfit.errors import InputError, warn
from plumbfit.fitting.many import Columns, own_learners
from plumbfit.inference.covariance import Robust
from plumbfit.inference.estimate import Estimate, Run
from plumbfit.inference.robust.sandwich import sandwich
from plumbfit.sources.batch import Batch, missing_cells

Part = TypeVar("Part")
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Held(Generic[Part]):
    parts: list[Part]

    def fold(
        self, task: Callable[[Part], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return reduce(merge, map(task, self.parts))


@dataclass(frozen=True)
class Group(_Held[Block]):
    """Its rows, in memory."""

    is_learned: bool  # whether every term that learns could do so from these rows

    def blocks(self) -> Iterator[Block]:
        return iter(self.parts)


def split(
    columns: Columns, design: Design, roles: RoleColumns, batches: list[Batch]
) -> dict[Hashable, Group]:
    """`design` has learned from all the rows, and each group learns afresh."""
    by_key: dict[Hashable, list[Batch]] = {}
    for batch in batches:
        for use in roles.groups:
            if (missing := missing_cells(batch.columns[use])) is not None:
                batch = batch.take(np.flatnonzero(~missing))
        groups = groups_of(batch, roles)
        assert groups is not None
        destinations, ranges = groups.runs()
        rows = np.arange(batch.rows) if destinations is None else inverse(destinations)
        for key, (start, stop) in zip(groups.levels.tolist(), ranges.tolist(), strict=True):
            by_key.setdefault(key, []).append(batch.take(rows[start:stop]))

    def group_of(own: list[Batch]) -> Group:
        try:
            states = learn_states(design.formula, _Held(own), roles.weights, shared)
        except InputError:  # too few distinct values, as any other fault showed in all the rows
            states = None
        learned = replace(design, states=states) if states else design
        blocks = [columns.encode(learned, ungrouped, batch, True).block for batch in own]
        return Group([block for block in blocks if block.rows] or blocks[:1], states is not None)

    ungrouped, afresh = replace(roles, groups=()), own_learners(design.formula)
    shared = {key: state for key, state in design.states.items() if key not in afresh}
    return {key: group_of(own) for key, own in by_key.items()}


def ridge_fits(stack: Stack, wanted: Wanted, penalty: Penalty) -> Fits:
    fits = stack.solve(wanted)
    for k in np.flatnonzero((fits.counts > 0) & (fits.ranks >= 0)).tolist():
        objective = LeastSquares(stack.moments(k), wanted.intercept, penalty)
        line = objective.exact_line()
        fits.coef[:, k], fits.ranks[k] = line.coef, stack.size - 1
        if wanted.r2:
            fits.r2[0, k] = Projection(objective, line, True).r2
    return fits


def robust_errors(
    stack: Stack, groups: list[Group], intercept: bool, cov: Robust, fits: Fits
) -> None:
    """Put them in place of the classical errors, wherever there are any."""
    inputs = ArrayInputs(len(fits.coef) - 1, intercept, weighted=False)
    errors: Floats = fits.errors[int(not intercept) :]
    fitted = (fits.ranks >= 0) & (fits.counts >= len(errors)) & ~np.isnan(errors).all(axis=0)
    reasons, refusals = [], []
    for k in np.flatnonzero(fitted).tolist():
        objective = LeastSquares(stack.moments(k), intercept, Penalty())
        line = objective.exact_line()
        projection = Projection(objective, line, True)
        estimate = Estimate(inputs, line, objective.penalty, Run("closed-form", True), projection)
        try:
            covariance = sandwich(estimate, cov, groups[k], verify=False)
        except InputError as error:  # such as a single cluster, which must spoil no other group
            errors[:, k] = np.nan
            refusals.append(str(error))
            continue
        if covariance.withheld:
            errors[:, k] = np.nan
            reasons.append(f"They are withheld, as {covariance.withheld}.")
            continue
        errors[:, k] = replace(estimate, covariance=covariance).se
        if covariance.unsupported:
            reasons.append(f"They {next(iter(covariance.unsupported.values()))}.")
    if refusals and len(refusals) == fitted.sum():
        raise InputError(f"In every group: {refusals[0]}")
    if reasons := refusals + reasons:
        warn(f"Some robust errors are NaN in {len(reasons):,} of the groups. In one: {reasons[0]}")
