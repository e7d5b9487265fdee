"""Whether two models share their rows, and whether one lies within the other."""

from dataclasses import replace

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.rows import Block
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.design.encoder import SampledRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.inputs import Inputs
from plumbfit.design.role_columns import RoleColumns
from plumbfit.errors import InputError, warn
from plumbfit.inference.estimate import Estimate
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import Column, high_part
from plumbfit.sources.columns.kinds import Kind, Use

_ALIKE = 1e-9


def require_nested(small: Estimate, large: Estimate) -> None:
    pair = f"{small.inputs.title!r} and {large.inputs.title!r}"
    absorbed = _absorbed_by(small), _absorbed_by(large)
    as_read = all(e.structure is None or e.structure.reduction for e in (small, large))
    if not (absorbed[0] <= absorbed[1] if as_read else absorbed[0] == absorbed[1]):
        raise InputError(
            f"{pair} absorb different effects, so it cannot be checked that they are nested. The "
            "larger must absorb all that the smaller does, and no more if either was loaded."
        )
    if small.inputs.offset != large.inputs.offset:
        raise InputError(
            f"{pair} differ in their offset. To test one, fit it as a term and use test('x = 1')."
        )
    if small.n != large.n:
        raise InputError(
            f"Nested models must share their rows, but {pair} have {small.n:,} and {large.n:,}. "
            "Drop the rows that either leaves out, as for a missing cell, and fit both on the rest."
        )
    mine, theirs = (
        _outline(e.moments_as_read if as_read else e.projection.objective.moments)
        for e in (small, large)
    )
    if small.inputs.target != large.inputs.target or not _are_alike(mine[-1], theirs[-1]):
        raise InputError(
            f"Nested models must share their rows, but {pair} differ in their target or their "
            "weights. Fit both on the same."
        )
    within = theirs[int(not large.is_centred) : -1]
    features = range(int(not small.inputs.intercept), len(mine) - 1)
    unmatched = [j for j in features if not _are_alike(mine[j], within).any()]
    spanned = large.projection.rss <= small.projection.rss + _ALIKE * mine[-1, 1] ** 2 * mine[-1, 3]
    if spanned and unmatched and (spanned := _spans(large, small)) is None:
        warn(
            f"Cannot check that {pair} are nested, as their columns differ. The "
            "test holds only if the larger can give every fit of the smaller."
        )
    elif not spanned:
        raise InputError(
            f"{pair} are not nested: on these rows, the larger cannot give every fit of the "
            "smaller. Compare their aic or bic instead."
        )


def _absorbed_by(estimate: Estimate) -> set[str]:
    return set(estimate.effects.names if estimate.effects else ())


def _outline(moments: Moments) -> Floats:
    """For each column: its mean, its spread, its covariance with the target, and the weight."""
    sums = moments.sums[0] / moments.weight
    means = sums[:, 0]
    spreads = np.sqrt(np.maximum(sums.diagonal() - means**2, 0))
    along = (sums[-1] - means * means[-1]) / (spreads[-1] or 1.0)
    figures = np.array([means, spreads, along]) / moments.scale
    figures[0] += moments.shift
    return np.column_stack([*figures, np.full(moments.size, moments.total_weight)])


def _are_alike(column: Floats, others: Floats) -> Floats:
    mean, spread, _, weight = np.abs(column)
    limits = _ALIKE * np.array([spread + 1e-4 * mean, spread, spread, weight])
    return np.asarray((np.abs(others - column) <= limits).all(axis=-1))


def _spans(large: Estimate, small: Estimate) -> bool | None:
    """Whether the small model's fitted values are a fit of the large, on that one's sample."""
    sample, inputs = large.provenance.sample, small.inputs
    if _absorbed_by(small) == _absorbed_by(large) and _reads_more(small.inputs, large.inputs):
        return False
    if sample is None or large.provenance.origin or large.effects:
        return None
    if not (isinstance(sample, SampledRows) and isinstance(inputs, FormulaInputs)):
        return None
    encoder, total = inputs.encoder(RoleColumns(), target=False), None
    for batch in sample.sample.blocks():
        columns = {
            use: _column_for(use, inputs, batch) for use in inputs.design.formula.feature_row_uses
        }
        found = {use: column for use, column in columns.items() if column is not None}
        if len(found) < len(columns):
            return None
        own = encoder.encode(replace(batch, columns=found, readings=inputs.design.readings)).block
        block: Block = sample.encoder.encode(batch).block
        moments = Moments.of(block.with_target(small.line.predictions(own)))
        total = moments if total is None else total + moments
    assert total is not None
    solved = Factorisation(total, large.inputs.intercept)
    return bool(
        solved.residual_sum() <= 1e-14 * solved.spreads[-1] + 1e-26 * solved.lengths[-1] ** 2
    )


def _reads_more(small: Inputs, large: Inputs) -> bool:
    """Whether the small model's terms use a column that the large one never saw."""
    if not (isinstance(small, FormulaInputs) and isinstance(large, FormulaInputs)):
        return False
    seen = {use.column for use in large.design.formula.uses()}
    return any(use.column not in seen for use in small.design.formula.feature_uses)


def _column_for(use: Use, inputs: FormulaInputs, batch: Batch) -> Column | None:
    """From a batch that was read for another formula, which may take numbers as levels."""
    lagged = {reach.key: reach.use for reach in inputs.design.formula.lags}
    wants_levels = inputs.design.readings[lagged.get(use, use)].category
    held = {batch.readings[u].category: u for u in batch.columns if u.column == use.column}
    if wants_levels in held:
        return batch.columns[held[wants_levels]]
    if True in held and (labels := batch.labels(held[True])).levels.dtype.kind in "iuf":
        return np.asarray(labels.levels[labels.codes])
    if False in held and inputs.design.readings[use].kind is Kind.NUMBER:
        return Labels.of(high_part(batch.numbers(held[False])))
    return None
