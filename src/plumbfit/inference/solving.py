"""How an estimate is made: from an objective, from others, or with another covariance."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from numpy.typing import ArrayLike

from plumbfit.core.data.rows import RowSource
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.objectives.wide import WideLeastSquares
from plumbfit.core.projection import Projection, Totals
from plumbfit.design.inputs import Inputs
from plumbfit.design.roles import Purpose, Role, Roles, Timing
from plumbfit.errors import InputError, warn
from plumbfit.inference.covariance import (
    CLASSICAL,
    Cov,
    Covariance,
    DriscollKraay,
    NeweyWest,
    Robust,
    checked,
    cluster_ids,
)
from plumbfit.inference.dependencies import claim_order
from plumbfit.inference.estimate import NO_TIMING, Estimate, Run
from plumbfit.inference.predicting.noise import (
    MOST_KEPT_COLUMNS,
    UNKNOWN,
    AddedRows,
    NoisePool,
    NoiseSample,
    NoiseSource,
    condensed,
)
from plumbfit.inference.provenance import Held, Provenance, fingerprint
from plumbfit.inference.robust.sandwich import require_possible, sandwich
from plumbfit.phrases import count_of
from plumbfit.solvers.choice import best_for, solution_of
from plumbfit.solvers.closed_form import ClosedForm
from plumbfit.solvers.driver import Solver

if TYPE_CHECKING:
    from plumbfit.design.formula_inputs import FormulaInputs
    from plumbfit.inference.reduction import Reduction


def solve(
    inputs: Inputs,
    objective: LeastSquares | WideLeastSquares,
    solver: Solver | None,
    sample: RowSource | None = None,
    timing: Timing = NO_TIMING,
    reduction: "Reduction | None" = None,
) -> Estimate:
    """Minimise, and give the warnings that are due. The noise is learned from `sample`."""
    solver = solver or best_for(objective)
    solution = solution_of(solver, objective)
    solution.report()
    exact, minimum_norm = solution.exact, solution.minimum_norm
    run = Run(solver.name, exact, minimum_norm, solution.status, solution.history, solution.tried)
    line = solution.line or objective.line(solution.coef)
    if isinstance(objective, WideLeastSquares):
        mse, spread = objective.mse(solution.coef), objective.target_spread
        r2 = 1 - mse / spread / spread if spread else math.nan
        return Estimate(inputs, line, objective.penalty, run, Totals(objective.block.rows, mse, r2))
    objective.rows = None  # a model holds no data
    projection = Projection(objective, line, exact, minimum_norm)
    in_doubt = not (objective.penalty or objective.factor.well_determined)
    if in_doubt and projection.drops_dependent and not objective.factor.full_rank:
        order = reduction.claim_order() if reduction else claim_order(inputs)
        projection = projection.without_dependent(order)
    line = projection.line
    source = UNKNOWN if sample is None else NoiseSample(sample, projection, line)
    estimate = Estimate(
        inputs,
        line,
        objective.penalty,
        run,
        projection,
        CLASSICAL,
        source,
        provenance=Provenance(sample),
        timing=timing,
    )
    if reduction:
        estimate = reduction.completed(estimate)
    if in_doubt and not minimum_norm:
        for note in estimate.dependence_notes():
            warn(note)
    return estimate


def with_cov(
    estimate: Estimate, cov: Cov, data: object, y: ArrayLike | None, roles: Roles
) -> Estimate:
    """The same fit with another covariance, from rows that should be those that were fitted."""
    if (cov := checked(cov)) == "classical":
        return replace(estimate, covariance=CLASSICAL)
    estimate.require("A covariance", errors=estimate.selected)
    if estimate.structure:
        estimate.structure.need_reduction("Another robust covariance")
        effects = len(estimate.effects.names) if estimate.effects else 0
        require_possible(cov, effects, bool(estimate.instruments))
    if data is None:
        raise InputError("Robust errors are computed from the rows, so pass the data as well.")
    if isinstance(cov, NeweyWest | DriscollKraay):
        roles = estimate.timing.recalled(roles, with_panel=isinstance(cov, NeweyWest))
        panel = estimate.timing.panel if roles.panel is None else roles.panel
        estimate = replace(estimate, timing=Timing.of(roles.order, panel))
    rows = estimate.inputs.rows(data, y, Purpose.FITTED, replace(roles, clusters=cluster_ids(cov)))
    estimate = with_robust(estimate, cov, rows, verify=True)
    for note in estimate.instrument_notes():
        warn(note)
    has_own_sample = isinstance(estimate.noise_source, NoiseSample)
    return estimate if has_own_sample or estimate.structure else with_noise_from(estimate, rows)


def with_robust(estimate: Estimate, cov: Robust, rows: RowSource, verify: bool = False) -> Estimate:
    """With `verify`, refuse rows whose residuals are not those of the fit."""
    if reason := estimate.refusal:
        return replace(estimate, covariance=Covariance(str(cov), withheld=reason))
    reduction = estimate.structure and estimate.structure.reduction
    find = reduction.covariance if reduction else sandwich
    estimate = replace(estimate, covariance=find(estimate, cov, rows, verify))
    for note in estimate.covariance_notes():
        warn(note)
    return estimate


def with_noise_from(estimate: Estimate, rows: RowSource) -> Estimate:
    """Learn the noise from a pass over the rows, which keeps only fitted values and residuals."""
    sample = rows.fold(partial(condensed, estimate.line), operator.add)
    return replace(estimate, noise_source=NoiseSample(sample, estimate.projection))


def settled(estimate: Estimate) -> Estimate:
    """With its smearing, for which it would otherwise need its sample."""
    if not estimate.inputs.transforms_target:
        return estimate
    from plumbfit.inference.predicting.original_scale import smearing_of

    return replace(estimate, smearing=smearing_of(estimate))


def update(
    estimate: Estimate,
    data: object,
    y: ArrayLike | None,
    weights: Role | None,
    na: str | Sequence[str] | None,
) -> Estimate:
    earlier = held_by(estimate, "update")
    inputs, moments, sample = earlier[0].updated(earlier[1], data, y, weights, na)
    if dropped := inputs.n_dropped - estimate.inputs.n_dropped:
        rows = count_of(dropped, "incomplete row")
        warn(f"The new data has {rows}. In all: {inputs.notes()[0]}")
    if moments.n == earlier[1].n and not dropped:
        warn(
            "The update added no rows: the new data is empty, has no weight, or has none that meet "
            "the model's where, which every update applies."
        )
    added = fingerprint(inputs, moments, earlier)
    provenance = estimate.provenance.completed(*earlier).updated(added)
    if moments.n > earlier[1].n and len(inputs.terms) < MOST_KEPT_COLUMNS:
        provenance = replace(provenance, sample=sample)
    refit = _refit(inputs, moments, provenance, estimate, added=sample)
    if refit.penalty or refit.structure or refit.n == estimate.n:
        return refit
    new = AddedRows.of(sample, estimate.projection, refit.projection)
    pool = NoisePool.of([(refit.noise_source, estimate.n), (new, new.n)])
    return replace(refit, noise_source=pool)


def held_by(estimate: Estimate, what: str) -> Held:
    """The inputs and the moments of the columns as they were read, to which other rows can add."""
    moments = estimate.need_projection(what).objective.moments
    if estimate.structure:
        return estimate.structure.need_reduction(what).held
    return estimate.inputs, moments


def forecast_scores(earlier: Estimate, updated: Estimate) -> tuple[float, float] | None:
    """The MSE and R² of a model on the rows of an update; None unless it determines them all."""
    if earlier.structure or earlier.inputs.terms != updated.inputs.terms or updated.n == earlier.n:
        return None
    if earlier.sums.constraints and earlier.rank != updated.rank:
        return None
    added = updated.projection.objective.moments - earlier.projection.objective.moments
    intercept = earlier.inputs.intercept
    errors = LeastSquares(added, intercept, Penalty())
    mse = errors.mse(earlier.terms_of(earlier.line.coef))
    total = Factorisation(added.selected([0, -1]), intercept).spreads[-1]
    varies = total > 1e-20 * updated.projection.total_sum
    return mse, 1 - mse / errors.mean_square(float(total)) if varies else math.nan


def merge(first: Estimate, second: Estimate) -> Estimate:
    mine, theirs = (held_by(side, "Merging") for side in (first, second))
    if first.penalty != second.penalty:
        raise InputError(
            f"These models cannot merge: their penalties differ, {first.penalty} and "
            f"{second.penalty}."
        )
    inputs, moments = mine[0].merged(mine[1], *theirs)
    provenance = first.provenance.completed(*mine)
    provenance = provenance.merged(second.provenance.completed(*theirs))
    return _refit(inputs, moments, provenance, first, second)


def _refit(
    inputs: Inputs,
    moments: Moments,
    provenance: Provenance,
    *sides: Estimate,
    added: RowSource | None = None,
) -> Estimate:
    """Always exact: the rows that an iterative solver might want are gone."""
    reduction = None
    if structure := sides[0].structure:
        reduction = structure.need_reduction("update").of(cast("FormulaInputs", inputs))
        inputs, moments = reduction.inputs, reduction.moments
    objective = LeastSquares(moments, inputs.intercept, sides[0].penalty)
    solver = ClosedForm(minimum_norm=True) if sides[0].run.minimum_norm else None
    estimate, covariance = solve(inputs, objective, solver, reduction=reduction), CLASSICAL
    for side in sides:
        if side.covariance.is_robust:
            reason = (
                "robust errors need every row, and this model was updated or merged. Call "
                'with_cov(cov, all_the_data), or with_cov("classical")'
            )
            covariance = Covariance(side.covariance.label, withheld=reason)
    if inputs.transforms_target:
        from plumbfit.inference.predicting.original_scale import pooled_smearing

        estimate = replace(estimate, smearing=pooled_smearing(estimate, sides, added))
    for note in replace(estimate, covariance=covariance).instrument_notes():
        warn(note)
    return replace(
        estimate,
        covariance=covariance,
        noise_source=NoisePool.of([(_noise_about(side, estimate), side.n) for side in sides]),
        provenance=provenance,
        timing=sides[0].timing.merged(sides[-1].timing),
        selected=any(side.selected for side in sides),
        passed_over=max(side.passed_over for side in sides),
    )


def _noise_about(side: Estimate, refit: Estimate) -> NoiseSource:
    if side.penalty:
        return UNKNOWN
    return side.noise_source.about(refit.line if side.inputs.terms == refit.inputs.terms else None)
