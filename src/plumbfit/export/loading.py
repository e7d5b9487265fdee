"""Read a saved model. Nothing in the file runs, and every shape is checked before it is used."""

import json
import math
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.constraints import Constraints
from plumbfit.core.factor import Line
from plumbfit.core.moments import Grade, Moments
from plumbfit.core.objective import LeastSquares, Penalty
from plumbfit.core.projection import Projection, Totals
from plumbfit.design.array_inputs import ArrayInputs
from plumbfit.errors import InputError
from plumbfit.export.saving import FORMAT, VERSION, checksum
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.estimate import Estimate, Run
from plumbfit.inference.noise import Noise, VarianceTest
from plumbfit.inference.spread import NORMAL_SCORES, Spread
from plumbfit.solvers.solution import History, Status

_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def read(path: str | os.PathLike[str]) -> Estimate:
    """Open a model that `Model.save` wrote."""
    try:
        with Path(path).expanduser().open("rb") as file:
            start = file.read(64)  # so that a large data file is refused unread
            document = json.loads(start + file.read()) if b"{" in start else None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except _MALFORMED as error:
        raise InputError(
            f"{path} is damaged, or is not a saved model: it is not valid JSON ({error})."
        ) from None
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise InputError(
            f"{path} is not a plumbfit model. Write one with Model.save, or plumbfit fit --save."
        )
    version, claimed = document.pop("version", None), document.pop("checksum", None)
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, which is newer than the {VERSION} that this "
            "plumbfit reads. Upgrade plumbfit."
        )
    try:
        _require(version == VERSION, "its version is not one that exists")
        _require(claimed == checksum(document), "its contents do not match their checksum")
        return _estimate(document)
    except _MALFORMED as error:
        cause = (
            str(error).rstrip(".")
            if isinstance(error, InputError)
            else f"a field is malformed ({error!r:.100})"
        )
        raise InputError(
            f"{path} is damaged: {cause}. Restore it from a copy, or fit the model again."
        ) from None


def _require(condition: Any, problem: str = "its fields disagree") -> None:
    if not condition:
        raise InputError(problem)


def _typed(value: Any, *kinds: type | None) -> Any:
    _require(
        any(value is None if kind is None else type(value) is kind for kind in kinds),
        "a field has the wrong type",
    )
    return value


def _count(value: Any, low: int = 0) -> int:
    _require(low <= _typed(value, int) < 2**63, "a count is out of range")
    return int(value)


def _float(value: Any) -> float:
    return math.nan if value is None else float(_typed(value, float, int))


def _array(values: Any, *shape: int, finite: bool = True) -> Floats:
    array = np.array(values, dtype=float)
    _require(
        array.shape == shape or array.size == math.prod(shape) == 0, "an array has the wrong shape"
    )
    _require(not finite or np.isfinite(array).all(), "a number is missing")
    return array.reshape(shape)


def _scales(values: Any, size: int) -> Floats:
    scales = _array(values, size)
    _require(
        (np.frexp(scales)[0] == 0.5).all() and (np.abs(np.log2(scales)) <= 1000).all(),
        "a scale is not a power of two",
    )
    return scales


def _estimate(document: dict[str, Any]) -> Estimate:
    saved, scores, solver = document["inputs"], document["scores"], document["solver"]
    n = _count(scores["n"], 1)
    moments = document["moments"] and _moments(document["moments"], n)
    inputs, moments = (
        _formula_inputs(saved, moments)
        if "formula" in saved
        else (_array_inputs(saved, document["terms"]), moments)
    )
    _require(
        inputs.terms == document["terms"] and inputs.terms, "its terms are not those of its formula"
    )
    features = len(inputs.terms) + 1 - inputs.intercept
    coef, shift = (_array(document["line"][name], features) for name in ("coef", "shift"))
    line = Line(coef, shift, float(_array(document["line"]["level"])))
    penalty = Penalty(**document["penalty"])
    run = Run(
        _typed(solver["name"], str),
        _typed(solver["exact"], bool),
        _typed(solver["minimum_norm"], bool),
        solver["status"],
    )
    _require(run.status in get_args(Status))
    if history := document["history"]:
        steps = _count(len(history["epoch"]), 1)
        series = [
            _array(history[name], steps, finite=False)
            for name in ("epoch", "updates", "seconds", "mse")
        ]
        series.append(_array(history["coef"], steps, len(inputs.terms), finite=False))
        run = run._replace(history=History(*series))
    if test := document["variance_test"]:
        test = VarianceTest(
            _float(test["statistic"]), _count(test["df"]), _float(test["p"]), _count(test["n"])
        )
    spread = document.get("spread")
    noise = Noise(
        test or None,
        _typed(document.get("uneven", False), bool),
        _spread(spread) if spread else None,
    )
    errors = document["errors"]
    covariance = Covariance(_typed(errors["label"], str))
    if not moments:
        rank = None if scores["rank"] is None else _count(scores["rank"])
        constraints = document["constraints"] and _constraints(document["constraints"], features)
        totals = Totals(n, _float(scores["mse"]), _float(scores["r2"]), rank, constraints or None)
        return Estimate(inputs, line, penalty, run, totals, covariance, noise)
    _require(moments.size == features + 1)
    if (order := document.get("order")) is not None:
        order = np.array([_count(feature) for feature in order], int)
        _require(sorted(order) == list(range(features)) and order[0] == 0)
    objective = LeastSquares(moments, inputs.intercept, penalty)
    projection = Projection(objective, line, run.exact, run.minimum_norm, order)
    rank = projection.rank
    _require(rank <= n)
    unsupported = {_count(j): _typed(why, str) for j, why in errors.get("unsupported", ())}
    _require(max(unsupported, default=0) < features)
    covariance = replace(
        covariance,
        meat=None if errors["meat"] is None else _array(errors["meat"], rank, rank),
        df=None if errors["df"] is None else _count(errors["df"], 1),
        withheld=_typed(errors["withheld"], str, None),
        unsupported=unsupported,
        notes=tuple(_typed(note, str) for note in errors.get("notes", ())),
    )
    return Estimate(inputs, line, penalty, run, projection, covariance, noise, keep_moments=True)


def _spread(saved: dict[str, Any]) -> Spread:
    count, shapes = _count(len(saved["knots"]), 1), _count(len(saved["shape_knots"]), 1)
    knots, centres, scales = (_array(saved[name], count) for name in ("knots", "centres", "scales"))
    _require((np.diff(knots) > 0).all())
    return Spread(
        float(_array(saved["sigma"])),
        knots,
        centres,
        scales,
        _array(saved["shape_knots"], shapes),
        _array(saved["shapes"], shapes, len(NORMAL_SCORES)),
    )


def _moments(saved: dict[str, Any], n: int) -> Moments:
    size = len(saved["frame"][0]) - 1
    lower = _array([saved["high"], saved["low"]], 2, size * (size + 1) // 2)
    moments = replace(Moments.empty(size), n=n, log_weights=float(_array(saved["log_weights"])))
    moments.grade = Grade(saved["grade"])
    moments.float32 = frozenset(map(_count, saved.get("float32", ())))
    _require(all(column < size for column in moments.float32))
    moments.sums[:, *np.tril_indices(size)] = lower
    shift, scale, *ranges = saved["frame"]
    bounds = _array(ranges, 2, size + 1, finite=False)
    moments.frame[:] = np.vstack(
        [
            _array(shift, size + 1),
            _scales(scale, size + 1),
            np.where(np.isnan(bounds), moments.frame[2:], bounds),
        ]
    )
    _require(
        size >= 2 and moments.weight > 0 and (moments.sums[0].diagonal() >= 0).all(),
        "its moments are impossible",
    )
    return moments


def _constraints(saved: dict[str, Any], features: int) -> Constraints:
    columns = np.array([_count(column, 1) for column in saved["columns"]], int)
    _require(columns.size and columns.max() < features)
    relations, tolerances = (
        _array(saved["relations"], len(columns), features),
        _array(saved["tolerances"], len(columns)),
    )
    return Constraints(
        columns,
        relations,
        tolerances,
        _array(saved["shift"], features),
        _scales(saved["scale"], features),
    )


def _array_inputs(saved: dict[str, Any], terms: list[str]) -> ArrayInputs:
    width, intercept = _count(saved["width"]), _typed(saved["intercept"], bool)
    names = saved["names"] and tuple(_typed(name, str) for name in saved["names"])
    _require(width + intercept == len(terms))
    ranges = None if saved["ranges"] is None else _array(saved["ranges"], 2, width)
    return ArrayInputs(width, intercept, _typed(saved["weighted"], bool), names or None, ranges)


def _formula_inputs(saved: dict[str, Any], moments: Moments | None) -> tuple[Any, Moments | None]:
    from plumbfit.design.formula_inputs import FormulaInputs
    from plumbfit.tables.batch import Kind
    from plumbfit.tables.design import Design
    from plumbfit.tables.evaluation import Recurrence
    from plumbfit.tables.formula import parse
    from plumbfit.tables.structure import Key
    from plumbfit.tables.tally import Census, Tally

    def key_of(pair: Any) -> Key:
        numbers, levels = pair
        return Key(
            tuple((name, k) for name, k in numbers),
            tuple((name, _typed(v, str, int, float, bool)) for name, v in levels),
        )

    formula = parse(saved["formula"], [_typed(name, str) for name in saved["dot"]])
    states = {}
    for node in formula.learned:
        state = saved["states"][node.key]
        norms = _array(state["norms"], 1 if node.function == "center" else node.degree + 1)
        _require(norms.min() > 0 and (node.function == "center" or norms[0] > 1))
        states[node.key] = Recurrence(
            tuple(_array(state["centres"], node.degree).tolist()), tuple(norms.tolist())
        )
    design = Design(formula, {name: Kind(saved["kinds"][name]) for name in formula.needs()}, states)
    levels = {
        name: [_typed(v, str, int, float, bool) for v in saved["levels"][name]]
        for name in design.categories
    }
    _require(all(levels.values()))
    design.require_within_limit({name: len(found) for name, found in levels.items()})
    ranges = {key_of(key): (*_array(bounds, 2).tolist(),) for key, bounds in saved["ranges"]}
    _require(set(ranges) == {Key(numbers) for numbers in design.dense_numbers})
    missing = Counter({name: _count(count) for name, count in saved["missing"].items()})
    census = Census(
        Counter(),
        {name: tuple(levels[name]) for name in saved["ordered"]},
        missing,
        _count(saved["dropped"]),
    )
    na = None if saved["na"] is None else tuple(_typed(text, str) for text in saved["na"])
    inputs = FormulaInputs(design, levels, ranges, census, _typed(saved["weights"], str, None), na)
    inputs = replace(inputs, aliases={name: _typed(v, str) for name, v in saved["aliases"].items()})
    if not moments:
        return inputs, None
    keys = list(map(key_of, saved["keys"]))
    census.counts = +Counter(dict(zip(keys, map(_count, saved["counts"]), strict=True)))
    _require(
        len(set(keys)) == len(keys) == moments.size
        and keys[0] == Key()
        and census.levels() == levels
    )
    _require({inputs.keys[-1], *ranges} <= set(keys))
    tally = Tally(keys, moments, census)
    return replace(inputs, tally=tally), tally.arranged(inputs.keys)
