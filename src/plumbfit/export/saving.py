"""Write an estimate as JSON."""

import json
import os

import msgspec
import numpy as np

from plumbfit.core.constraints import Constraints
from plumbfit.core.disclosure.exposure import FEW
from plumbfit.design.array_inputs import ArrayInputs
from plumbfit.design.inputs import Inputs, widened
from plumbfit.export import schema
from plumbfit.export.fields import figures
from plumbfit.export.privacy import Disclosure, disclosure
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.solving import held_by, settled
from plumbfit.output import replacing
from plumbfit.solvers.solution import History

_TARGET_BITS = 2  # the target's range serves only to choose its units, so it can be coarse


def save(estimate: Estimate, path: str | os.PathLike[str], moments: bool | None) -> None:
    allowed = disclosure(estimate, moments)
    content = msgspec.to_builtins(_saved_model(estimate, allowed))
    heading = {"format": schema.FORMAT, "version": schema.VERSION}
    document = heading | content | {"checksum": schema.checksum(content)}
    lines = (f' "{name}": {json.dumps(value, allow_nan=False)}' for name, value in document.items())
    with replacing(path) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())
    if allowed.moments and (not estimate.structure or estimate.structure.reduction):
        estimate.provenance.saves.own = held_by(estimate, "Saving")
    allowed.report(estimate)


def _saved_model(estimate: Estimate, allowed: Disclosure) -> schema.SavedModel:
    line, sums, run, penalty = estimate.line, estimate.sums, estimate.run, estimate.penalty
    covariance = estimate.covariance if allowed.moments else Covariance(estimate.covariance.label)
    structure = None
    if estimate.structure:
        from plumbfit.export.structure_fields import saved_structure

        structure = saved_structure(estimate, estimate.structure, allowed)
    return schema.SavedModel(
        inputs=_inputs(estimate.inputs, allowed.moments),
        terms=estimate.inputs.terms,
        line=schema.SavedLine(
            line.coef.tolist(), line.shift.tolist(), float(line.level), line.level_low
        ),
        scores=schema.SavedScores(sums.n, figures(sums.mse), figures(sums.r2), sums.rank),
        aliased=sums.aliased.tolist(),
        constraints=_constraints(allowed.constraints) if allowed.constraints else None,
        penalty=schema.SavedPenalty(
            penalty.l2, penalty.l1, bool(penalty.positive), penalty.standardize
        ),
        solver=schema.SavedSolver(run.solver, bool(run.exact), bool(run.minimum_norm), run.status),
        history=_history(run.history) if run.history and allowed.history else None,
        covariance=_covariance(covariance),
        noise=_noise(estimate, allowed.moments),
        moments=_moments(estimate, allowed.consent) if allowed.moments else None,
        order=estimate.timing.order,
        panel=estimate.timing.panel,
        smearing=_smearing(estimate),
        serial_correlation=estimate.serial_correlation,
        structure=structure,
        selected=estimate.selected,
        passed_over=estimate.passed_over,
    )


def _inputs(inputs: Inputs, with_moments: bool) -> schema.SavedArrays | schema.SavedFormula:
    if isinstance(inputs, ArrayInputs):
        ranges = None if inputs.ranges is None else widened(inputs.ranges).tolist()
        intercept = bool(inputs.intercept)
        return schema.SavedArrays(intercept, inputs.weighted, inputs.names, ranges, inputs.ones)
    from plumbfit.export.formula_fields import saved_formula

    return saved_formula(inputs, with_moments)


def _constraints(kept: Constraints) -> schema.SavedConstraints:
    arrays = kept.columns, kept.relations, kept.tolerances, kept.shift, kept.scale
    return schema.SavedConstraints(*(array.tolist() for array in arrays))


def _history(history: History) -> schema.SavedHistory:
    whole = history.epoch % 1 == 0  # within an epoch, one step of SGD is one row
    names = schema.SavedHistory.__struct_fields__
    series = {name: figures(getattr(history, name)[whole]) for name in names}
    return schema.SavedHistory(**series)


def _covariance(covariance: Covariance) -> schema.SavedCovariance:
    return schema.SavedCovariance(
        covariance.label,
        None if covariance.meat is None else covariance.meat.tolist(),
        None if covariance.df is None else int(covariance.df),
        covariance.withheld,
        tuple((int(feature), reason) for feature, reason in covariance.unsupported.items()),
        covariance.notes,
        None if covariance.known_root is None else covariance.known_root.tolist(),
    )


def _noise(estimate: Estimate, with_spread: bool) -> schema.SavedNoise:
    noise, test, spread = estimate.noise, None, None
    if found := noise.test:
        test = schema.SavedVarianceTest(
            figures(found.statistic), found.df, figures(found.p), found.n
        )
    if with_spread and noise.spread:
        spread = schema.SavedSpread(**{k: figures(v) for k, v in vars(noise.spread).items()})
    return schema.SavedNoise(test, bool(noise.uneven), spread)


def _smearing(estimate: Estimate) -> schema.SavedSmearing | None:
    smearing = settled(estimate).smearing
    is_known = smearing is not None and np.isfinite(smearing).all() and smearing.factor > 0
    return schema.SavedSmearing(*smearing) if smearing and is_known else None


def _moments(estimate: Estimate, consent: bool) -> schema.SavedMoments:
    projection, inputs = estimate.projection, estimate.inputs
    moments, target, known = projection.objective.moments, -2, dict[str, int]()
    if not estimate.structure:  # whose sums are those of its reduced problem, and cannot grow
        known = dict(estimate.provenance.completed(inputs, moments).fingerprints)
        labels, moments = inputs.all_columns(moments)
        target = labels.index(None)
    high, low = moments.sums[:, *np.tril_indices(moments.size)]
    shift, scale, *ends = moments.frame
    ranges = widened(np.array(ends))
    ranges[:, target] = widened(np.array(ends)[:, target], _TARGET_BITS)
    return schema.SavedMoments(
        shift=shift.tolist(),
        scale=scale.tolist(),
        lowest=figures(ranges[0]),
        highest=figures(ranges[1]),
        high=high.tolist(),
        low=low.tolist(),
        log_weights=float(moments.log_weights),
        grade=moments.grade,
        float32=tuple(sorted(map(int, moments.float32))),
        order=None if projection.order is None else tuple(projection.order.tolist()),
        privacy="waived" if consent else "checked",
        # Guesses at a row or two could be tried against their fingerprint.
        fingerprints=[(key, rows) for key, rows in known.items() if consent or rows > FEW],
    )
