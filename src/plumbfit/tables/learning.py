"""The state of center, scale and poly, from all the rows: a pass a degree, and one more."""

import operator
from collections.abc import Mapping
from functools import partial, reduce

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.errors import InputError
from plumbfit.tables.batch import Batch, high_part, missing_cells
from plumbfit.tables.evaluation import Evaluator, Recurrence, add
from plumbfit.tables.expressions import Learned, Name, walk
from plumbfit.tables.formula import Formula
from plumbfit.tables.reader import Reader


def learn_states(formula: Formula, batches: Reader, weights: str | None) -> dict[str, Recurrence]:
    """As in R, every row counts on which the argument is known, and all count alike."""
    states: dict[str, Recurrence] = {}
    if formula.learned:
        batches.require_rereadable(formula.learned[0].key)

    def unfinished(node: Learned) -> bool:
        passes = 1 if node.function == "center" else node.degree + 1
        return len(states.get(node.key, Recurrence()).norms) < passes

    while nodes := [
        node
        for node in formula.learned
        if unfinished(node)
        and not any(isinstance(n, Learned) and unfinished(n) for n in walk(node.argument))
    ]:
        totals: Floats = batches.fold(partial(_sums, nodes, states, weights), operator.add)
        for node, (norm, moment) in zip(nodes, totals.tolist(), strict=True):
            states[node.key] = _extended(node, states.get(node.key, Recurrence()), norm, moment)
    return states


def _sums(
    nodes: list[Learned], states: Mapping[str, Recurrence], weights: str | None, batch: Batch
) -> Floats:
    """Σ P² and Σ (x − the first centre)·P² for each node's latest polynomial."""
    sums = np.zeros((len(nodes), 2))
    for position, node in enumerate(nodes):
        names = {n.column for n in walk(node) if isinstance(n, Name)}
        masks = [mask for name in names if (mask := missing_cells(batch.columns[name])) is not None]
        if weights and isinstance(column := batch.columns[weights], np.ndarray):
            masks.append(high_part(column) == 0)
        known = batch.take(np.flatnonzero(~reduce(np.logical_or, masks))) if masks else batch
        state = states.get(node.key, Recurrence())
        with np.errstate(all="ignore"):
            x = Evaluator(known, states).value(node.argument)
            if not (finite := np.isfinite(high_part(x))).all():
                raise InputError(
                    f"The argument of {node.key} is not finite at {known.where(finite.argmin())}."
                )
            latest = state.polynomials(x, partial(add, operation=np.subtract))[-1]
            squares = np.broadcast_to(np.square(latest), known.rows)
            sums[position] = (
                squares.sum(),
                (add(x, sum(state.centres[:1]), np.subtract) * squares).sum(),
            )
    return sums


def _extended(node: Learned, state: Recurrence, norm: float, moment: float) -> Recurrence:
    if not (np.isfinite(norm) and np.isfinite(moment)):
        raise InputError(f"{node.key} overflows float64. Change the column's units.")
    norms = state.norms
    # What is left when the values run out is rounding, beside the last step or the centre.
    floor = 0.0 if not norms else norms[-1] * (4e-16 * state.centres[0]) ** 2
    floor += 1e-24 * norms[-1] * norms[1] / norms[0] if len(norms) > 1 else 0.0
    if norm <= floor:
        raise InputError(
            f"{node.key} needs at least {len(norms) + 1} distinct values in its column. Lower the "
            "degree, or take the term out."
        )
    centre = sum(state.centres[:1]) + moment / norm
    return Recurrence((*state.centres, centre)[: node.degree], (*norms, norm))
