"""Absorbed effects and instruments, to and from their fields. Only such models import this."""

import math
from collections.abc import Sequence, Sized
from dataclasses import replace
from itertools import chain, combinations
from typing import cast

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.core.absorbing.absorption import Links
from plumbfit.core.data.labels import objects
from plumbfit.core.projection import Totals
from plumbfit.core.reduced import Reduced, TargetSums
from plumbfit.design.effects import Effects
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.export.fields import array, figures, number, require
from plumbfit.export.privacy import Disclosure
from plumbfit.export.schema import (
    Level,
    SavedEffect,
    SavedInstruments,
    SavedStructure,
    SavedTest,
)
from plumbfit.formula.terms import Formula
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.structure import Instruments, Structure, Test


def saved_structure(
    estimate: Estimate, structure: Structure, allowed: Disclosure
) -> SavedStructure:
    effects, found, instruments = structure.effects, structure.instruments, None
    if found:
        robust = estimate.covariance.first_stage if allowed.moments else ()
        instruments = SavedInstruments(
            found.names,
            tuple(map(_saved_test, found.first_stage)),
            tuple(map(_saved_test, robust)),
            None if math.isinf(found.weakest) else found.weakest,
            _saved_test(found.sargan),
            _saved_test(found.wu_hausman),
        )
    sums = estimate.sums if allowed.moments and isinstance(estimate.sums, Reduced) else None
    gross = sums.objective.moments.gross if sums else None
    return SavedStructure(
        _saved_effects(effects, allowed.gaps) if effects else (),
        tuple(effects.links.parts.values()) if effects else (),
        effects.singletons if effects else 0,
        figures(structure.r2_within),
        instruments,
        (sums.target.whole, sums.target.within) if sums else None,
        None if gross is None else gross.tolist(),
    )


def _saved_test(test: Test) -> SavedTest:
    return SavedTest(figures(test.statistic), test.df, figures(test.p), test.df_resid)


def _saved_effects(effects: Effects, gaps: Floats | None) -> tuple[SavedEffect, ...]:
    values = effects.normalised() * (effects.counts > 0)
    return tuple(
        SavedEffect(
            name,
            effects.crossed(name),
            effects.counts[at].tolist(),
            values[at].tolist(),
            None if effects.marks is None else effects.marks[at].tolist(),
            None if gaps is None else figures(gaps[at]),
        )
        for name, at in effects.places.items()
    )


def with_structure(estimate: Estimate, saved: SavedStructure) -> Estimate:
    """From the estimate of the reduced problem, with the model's own line."""
    inputs, sums = cast(FormulaInputs, estimate.inputs), estimate.sums
    formula, found = inputs.design.formula, saved.instruments
    if not isinstance(sums, Totals):
        require(saved.target, "its structure lacks the sums of its target")
        if formula.effects:  # the reduced columns have no shift
            sums.line = replace(sums.line, shift=0 * sums.line.shift, level=0.0, level_low=0.0)
        sums = Reduced(sums, TargetSums(*saved.target or ()))
    constraints = len(sums.constraints.columns) if sums.constraints else 0
    effects = _effects(saved, formula, constraints, sums.n) if formula.effects else None
    require(bool(found) == bool(formula.endogenous), "its instruments are missing")
    instruments = _instruments(found, inputs) if found else None
    robust = _tests(found.robust_first_stage) if found else ()
    return replace(
        estimate,
        inputs=replace(inputs, effects=effects),
        sums=sums,
        covariance=replace(estimate.covariance, first_stage=robust),
        absorbed=effects.links.rank() if effects else 0,
        structure=Structure(effects, instruments, number(saved.r2_within)),
    )


def _instruments(saved: SavedInstruments, inputs: FormulaInputs) -> Instruments:
    endogenous = inputs.design.formula.endogenous_names
    terms = tuple(column.name for column in inputs.columns if column.term in endogenous)
    counts = {len(saved.first_stage), len(saved.robust_first_stage) or len(terms)}
    require(counts == {len(terms)}, "its first stages are not those of its terms")
    weakest = math.inf if saved.weakest is None else saved.weakest
    others = _tests([saved.sargan, saved.wu_hausman])
    return Instruments(terms, saved.names, _tests(saved.first_stage), weakest, *others)


def _tests(saved: Sequence[SavedTest]) -> tuple[Test, ...]:
    """An infinite statistic has a p of zero."""
    return tuple(
        Test(
            number(t.statistic) if t.p != 0 else t.statistic or math.inf,
            t.df,
            number(t.p),
            t.df_resid,
        )
        for t in saved
    )


def _effects(saved: SavedStructure, formula: Formula, constraints: int, rows: int) -> Effects:
    found, names = saved.effects, [effect.name for effect in saved.effects]
    require(sorted(names) == sorted(formula.effects), "its effects are not those of its formula")
    for effect in found:
        is_whole = _is_whole(effect, len(formula.effects[effect.name]), rows)
        require(is_whole, f"the levels of {effect.name} are impossible")
    sizes = {effect.name: int(np.count_nonzero(effect.counts)) for effect in found}
    links = Links(sizes, dict(zip(combinations(names, 2), saved.parts, strict=True)))
    fewer = all(parts <= min(sizes[a], sizes[b]) for (a, b), parts in links.parts.items())
    require(fewer, "its effects have more parts than levels")
    counts = np.concatenate([effect.counts for effect in found])
    marks, gaps = None, None
    if found[0].marks is not None:
        marks = array("the marks", [v for e in found for v in e.marks or ()], len(counts))
    if constraints:
        gaps = array("the gaps", [v for e in found for v in e.gaps or ()], len(counts), constraints)
    levels = {effect.name: _levels(effect.levels) for effect in found}
    values = np.concatenate([effect.values for effect in found])
    return Effects(
        formula.effect_columns, levels, counts, links, saved.singletons, values, marks, gaps
    )


def _is_whole(effect: SavedEffect, columns: int, rows: int) -> bool:
    """Whether its levels are distinct and can be sorted, and each has one entry in every list."""
    lists: list[Sized | None] = [*effect.levels, effect.values, effect.marks, effect.gaps]
    types = [set(map(type, column)) for column in effect.levels]
    levels = zip(*effect.levels, strict=True) if columns > 1 else chain(*effect.levels)
    return (
        len(effect.levels) == columns
        and sum(effect.counts) == rows
        and all(each is None or len(each) == len(effect.counts) for each in lists)
        and all(kinds == {str} or str not in kinds for kinds in types)
        and len(set(levels)) == len(effect.counts)
    )


def _levels(columns: list[list[Level]]) -> Array:
    if columns[1:]:
        return objects(list(zip(*columns, strict=True)))
    is_short = all(type(level) is int and abs(level) < 2**63 for level in columns[0])
    return np.array(columns[0], np.int64) if is_short else objects(columns[0])
