"""Read a saved model. Nothing in the file runs, and every shape is checked before it is used."""

import codecs
import os
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from plumbfit.core.constraints import Constraints
from plumbfit.core.factor import Line
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.projection import Projection, Totals
from plumbfit.design.array_inputs import ArrayInputs
from plumbfit.design.inputs import Inputs
from plumbfit.design.roles import Timing
from plumbfit.errors import InputError
from plumbfit.export import schema
from plumbfit.export.fields import array, number, require, scales
from plumbfit.export.migration import Json, migrated
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.estimate import Estimate, Run
from plumbfit.inference.predicting.noise import Noise, VarianceTest
from plumbfit.inference.predicting.smearing import Smearing
from plumbfit.inference.predicting.spread import NORMAL_SCORES, Spread
from plumbfit.inference.provenance import Provenance, Saves
from plumbfit.output import path_of
from plumbfit.solvers.solution import History

_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def read(path: str | os.PathLike[str]) -> Estimate:
    content = _json(path_of(path))
    version, claimed = content.pop("version", None), content.pop("checksum", None)
    if isinstance(version, int) and version > schema.VERSION:
        raise InputError(
            f"{path} has format version {version}, which is newer than the {schema.VERSION} that "
            "this plumbfit reads. Upgrade plumbfit."
        )
    try:
        require(type(version) is int and version >= 1, "its version is not one that exists")
        require(claimed == schema.checksum(content), "its contents do not match their checksum")
        return _estimate(msgspec.convert(migrated(content, version), schema.SavedModel))
    except (InputError, msgspec.ValidationError) as error:
        cause = str(error).rstrip(".")
    except _MALFORMED as error:
        cause = f"a field is malformed ({error!r:.100})"
    raise InputError(f"{path} is damaged: {cause}. Restore it from a copy, or fit the model again.")


def _json(path: Path) -> Json:
    try:
        with path.open("rb") as file:
            start = file.read(64).removeprefix(codecs.BOM_UTF8)
            # A large data file is refused unread.
            content = msgspec.json.decode(start + file.read()) if b"{" in start else None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (msgspec.DecodeError, *_MALFORMED) as error:
        raise InputError(
            f"{path} is damaged, or is not a saved model: it is not valid JSON ({error})."
        ) from None
    if not isinstance(content, dict) or content.pop("format", None) != schema.FORMAT:
        raise InputError(
            f"{path} is not a plumbfit model. Write one with Model.save, or plumbfit fit --save."
        )
    return content


def _estimate(saved: schema.SavedModel) -> Estimate:
    inputs, moments = _inputs(saved)
    is_reduced = getattr(inputs, "whole", None) is not None
    require(inputs.terms == saved.terms, "its terms are not those of its inputs")
    require(is_reduced == bool(saved.structure), "its structure is not that of its formula")
    require(saved.terms or is_reduced, "it has no terms")
    features, solver = len(saved.terms) + (not inputs.intercept), saved.solver
    coef = array("line.coef", saved.line.coef, features)
    shift = array("line.shift", saved.line.shift, features)
    history = _history(saved.history, len(saved.terms)) if saved.history else None
    estimate = Estimate(
        inputs,
        Line(coef, shift, saved.line.level, saved.line.level_low),
        Penalty(**msgspec.structs.asdict(saved.penalty)),
        Run(solver.name, solver.exact, solver.minimum_norm, solver.status, history),
        _totals(saved, features),
        Covariance(saved.covariance.label),
        _noise(saved.noise),
        timing=Timing(saved.order, saved.panel),
        selected=saved.selected,
        passed_over=saved.passed_over,
        smearing=Smearing(*msgspec.structs.astuple(saved.smearing)) if saved.smearing else None,
        serial_correlation=saved.serial_correlation,
    )
    if moments:
        estimate = _with_moments(estimate, moments, saved)
    if saved.structure:
        from plumbfit.export.structure_fields import with_structure

        estimate = with_structure(estimate, saved.structure)
    return estimate


def _with_moments(estimate: Estimate, moments: Moments, saved: schema.SavedModel) -> Estimate:
    assert saved.moments is not None
    inputs, run, features = estimate.inputs, estimate.run, len(estimate.line.coef)
    require(moments.size == features + 1, "its moments are not those of its terms")
    order = None if saved.moments.order is None else np.array(saved.moments.order, int)
    if order is not None:
        require(sorted(order) == list(range(features)) and not order[0], "its order is impossible")
    if saved.structure:
        moments.gross = array("structure.gross", saved.structure.gross or (), 2, moments.size)
    objective = LeastSquares(moments, inputs.intercept, estimate.penalty)
    projection = Projection(objective, estimate.line, run.exact, run.minimum_norm, order)
    require(projection.rank <= moments.n, "its rank is above its number of rows")
    covariance = _covariance(saved.covariance, projection.rank, features)
    provenance = Provenance(
        cleared=saved.moments.privacy == "checked",
        consent=saved.moments.privacy == "waived",
        loaded=True,
        fingerprints=dict(saved.moments.fingerprints),
        saves=Saves(own=(inputs, moments)),
    )
    return replace(estimate, sums=projection, covariance=covariance, provenance=provenance)


def _inputs(model: schema.SavedModel) -> tuple[Inputs, Moments | None]:
    saved, moments = model.inputs, None
    if model.moments:
        moments = _moments(model.moments, model.scores.n)
    if isinstance(saved, schema.SavedArrays):
        width = len(model.terms) - saved.intercept
        ranges = None if saved.ranges is None else array("inputs.ranges", saved.ranges, 2, width)
        if (ones := saved.ones) is not None:
            named = len(saved.names) if saved.names else width + 1
            require(saved.intercept and 0 <= ones < named == width + 1, "inputs.ones is no column")
            moments = moments and moments.selected(
                [j for j in range(moments.size) if j != ones + 1]
            )
        inputs = ArrayInputs(width, saved.intercept, saved.weighted, saved.names, ranges, ones)
        return inputs, moments
    from plumbfit.export.formula_fields import formula_inputs

    return formula_inputs(saved, moments)


def _moments(saved: schema.SavedMoments, n: int) -> Moments:
    size = len(saved.shift) - 1
    lower = array("moments", [saved.high, saved.low], 2, size * (size + 1) // 2)
    moments = replace(Moments.empty(size), n=n, log_weights=saved.log_weights, grade=saved.grade)
    moments.float32 = frozenset(saved.float32)
    moments.sums[:, np.tri(size, dtype=bool)] = lower
    ends = array("the moments' range", [saved.lowest, saved.highest], 2, size + 1)
    moments.frame[:2] = saved.shift, scales("moments.scale", saved.scale, size + 1)
    np.copyto(moments.frame[2:], ends, where=~np.isnan(ends))
    possible = size >= 2 and moments.weight > 0 and (moments.sums[0].diagonal() >= 0).all()
    require(possible and max(saved.float32, default=0) < size, "its moments are impossible")
    return moments


def _totals(saved: schema.SavedModel, features: int) -> Totals:
    scores, constraints = saved.scores, None
    if kept := saved.constraints:
        count = len(kept.columns)
        require(max(kept.columns) < features, "a constraint is on a term that is not there")
        constraints = Constraints(
            np.array(kept.columns),
            array("constraints.relations", kept.relations, count, features),
            array("constraints.tolerances", kept.tolerances, count),
            array("constraints.shift", kept.shift, features),
            scales("constraints.scale", kept.scale, features),
        )
    require(max(saved.aliased, default=0) < features, "an aliased term is not there")
    mse, r2, aliased = number(scores.mse), number(scores.r2), np.array(saved.aliased, int)
    return Totals(scores.n, mse, r2, scores.rank, constraints, aliased)


def _history(saved: schema.SavedHistory, terms: int) -> History:
    steps = len(saved.epoch)
    series = array("history", [saved.epoch, saved.updates, saved.seconds, saved.mse], 4, steps)
    epoch, updates, seconds, mse = series
    return History(epoch, updates, seconds, mse, array("history.coef", saved.coef, steps, terms))


def _covariance(saved: schema.SavedCovariance, rank: int, features: int) -> Covariance:
    meat = None if saved.meat is None else array("covariance.meat", saved.meat, rank, rank)
    unsupported = dict(saved.unsupported)
    require(max(unsupported, default=0) < features, "an unsupported term is not there")
    root = None if saved.root is None else array("covariance.root", saved.root, rank, rank)
    fields = saved.label, meat, saved.df, saved.withheld, unsupported, saved.notes
    return Covariance(*fields, known_root=root)


def _noise(saved: schema.SavedNoise) -> Noise:
    test = None
    if found := saved.test:
        test = VarianceTest(number(found.statistic), found.df, number(found.p), found.n)
    return Noise(test, saved.uneven, _spread(saved.spread) if saved.spread else None)


def _spread(saved: schema.SavedSpread) -> Spread:
    curves = array("noise.spread", [saved.knots, saved.centres, saved.scales], 3, len(saved.knots))
    knots, centres, sizes = curves
    require((knots[1:] > knots[:-1]).all(), "the noise's knots do not ascend")
    shapes = array("the noise's shapes", saved.shapes, len(saved.shape_knots), len(NORMAL_SCORES))
    return Spread(saved.sigma, knots, centres, sizes, np.array(saved.shape_knots), shapes)
