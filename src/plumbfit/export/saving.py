"""Write a model as JSON. docs/model-format.md describes each field; `loading` reads them."""

import hashlib
import json
import os
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from plumbfit.core.moments import Moments
from plumbfit.design.array_inputs import ArrayInputs
from plumbfit.design.inputs import widened
from plumbfit.errors import warn
from plumbfit.export.privacy import exposure
from plumbfit.inference.estimate import Estimate
from plumbfit.output import replacing
from plumbfit.text.figures import plain

FORMAT, VERSION = "plumbfit-model", 1


def save(fit: Estimate, path: str | os.PathLike[str], moments: bool | None) -> None:
    if moments:
        fit.need_projection("Saving moments")
    exposed = (
        None if moments is not None or fit.keep_moments or not fit.objective else exposure(fit)
    )
    content = plain(_content(fit, bool(fit.objective) and moments is not False and not exposed))
    document = {"format": FORMAT, "version": VERSION, **content, "checksum": checksum(content)}
    lines = (
        f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}"
        for key, value in document.items()
    )
    with replacing(path) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())
    if exposed:
        warn(
            f"Saved without moments and covariance, as {exposed} has only one or two rows, which "
            "its sums would reveal; a coefficient may still show their target. The file "
            "predicts, but cannot update, merge or give standard errors. To keep them, save with "
            "moments=True (--moments)."
        )


def checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _content(fit: Estimate, with_moments: bool) -> dict[str, Any]:
    constraints, variance, history = fit.sums.constraints, fit.variance_test, fit.run.history
    errors = {field.name: getattr(fit.covariance, field.name) for field in fields(fit.covariance)}
    errors["unsupported"] = list(fit.covariance.unsupported.items())
    spread = fit.noise.spread if with_moments else None
    return {
        "inputs": _inputs(fit.inputs, with_moments),
        "terms": fit.inputs.terms,
        "line": {"coef": fit.line.coef, "shift": fit.line.shift, "level": fit.line.level},
        "scores": {"n": fit.n, "mse": fit.sums.mse, "r2": fit.sums.r2, "rank": fit.sums.rank},
        "constraints": constraints and asdict(constraints),
        "penalty": asdict(fit.penalty),
        "solver": {
            "name": fit.run.solver,
            "exact": fit.run.exact,
            "minimum_norm": fit.run.minimum_norm,
            "status": fit.run.status,
        },
        # Steps within an epoch are left out: one step of SGD is one row.
        "history": history
        and {name: values[history.epoch % 1 == 0] for name, values in vars(history).items()},
        "errors": errors if with_moments else {"label": errors["label"]},
        "order": fit.projection.order if with_moments else None,
        "uneven": fit.noise.uneven,
        "spread": spread and asdict(spread),
        "variance_test": variance and asdict(variance),
        "moments": _moments(fit) if with_moments else None,
    }


def _inputs(inputs: Any, with_moments: bool) -> dict[str, Any]:
    if isinstance(inputs, ArrayInputs):
        return asdict(inputs) | {
            "ranges": None if inputs.ranges is None else widened(inputs.ranges)
        }
    design, census = inputs.design, inputs.census
    return {
        "formula": design.formula.text,
        "dot": design.formula.dot or (),
        "kinds": {name: kind.value for name, kind in design.kinds.items()},
        "states": {key: asdict(state) for key, state in design.states.items()},
        "levels": dict(inputs.levels),
        "ordered": list(census.orders),
        "ranges": list(inputs.ranges.items()),
        "aliases": dict(inputs.aliases),
        "weights": inputs.weights,
        "na": inputs.na,
        "dropped": census.dropped,
        "missing": dict(census.missing),
        "keys": inputs.tally.keys if with_moments else None,
        "counts": [census.counts[key] for key in inputs.tally.keys] if with_moments else None,
    }


def _moments(fit: Estimate) -> dict[str, Any]:
    tally = getattr(fit.inputs, "tally", None)
    moments: Moments = tally.moments if tally else fit.projection.objective.moments
    high, low = moments.sums[:, *np.tril_indices(moments.size)]
    frame = np.vstack([moments.frame[:2], widened(moments.frame[2:])])
    return {
        "frame": frame,
        "high": high,
        "low": low,
        "log_weights": moments.log_weights,
        "grade": moments.grade.value,
        "float32": sorted(moments.float32),
    }
