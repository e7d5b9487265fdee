"""The states of a formula's transforms, from all the rows."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Protocol, TypeVar

import numpy as np

from plumbfit.formula.terms import Formula
from plumbfit.formula.transform import Learner, Scope, State, States, Transform
from plumbfit.sources.batch import Batch, missing_cells
from plumbfit.sources.columns.conversion import high_part
from plumbfit.sources.columns.kinds import Use

Result = TypeVar("Result")


class Batches(Protocol):
    """Rows that can be read again and again."""

    def fold(
        self, task: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]
    ) -> Result: ...


def learn_states(
    formula: Formula, reader: Batches, weights: Transform | None, known: States | None = None
) -> States:
    """Each pass serves every learner whose own arguments are ready. `known` ones are kept."""
    states: dict[str, State] = dict(known or {})
    needed = [*formula.row_uses, *(weights.uses() if weights else ())]

    def is_waiting(part: Transform) -> bool:
        return isinstance(part, Learner) and not part.is_learned(states.get(part.key))

    while ready := [
        t for t in formula.learners if sum(map(is_waiting, t.walk())) == 1 and is_waiting(t)
    ]:
        summaries = reader.fold(partial(_summaries, ready, needed, dict(states), weights), _added)
        for learner, summary in zip(ready, summaries, strict=True):
            states[learner.key] = learner.advanced(states.get(learner.key), summary)
    return states


def _summaries(
    learners: list[Learner[Any]],
    needed: list[Use],
    states: States,
    weights: Transform | None,
    batch: Batch,
) -> list[Any]:
    """As in R, every row counts on which the argument is known, unless its weight is zero."""
    weightless = [high_part(weights.column(Scope(batch, states))) == 0] if weights else []
    summaries = []
    for learner in learners:
        uses = needed if learner.learns_from_complete_rows else learner.row_uses()
        missing = (missing_cells(batch.columns[use]) for use in uses)
        masks = [*weightless, *(mask for mask in missing if mask is not None)]
        known = batch.take(np.flatnonzero(~reduce(np.logical_or, masks))) if masks else batch
        summaries.append(learner.summarise(Scope(known, states), states.get(learner.key)))
    return summaries


def _added(first: list[Any], second: list[Any]) -> list[Any]:
    return list(map(operator.add, first, second))
