"""Absorbed effects and instruments, to and from their fields. Only such models import this."""

import math
from collections.abc import Sequence, Sized
from dataclasses import replace
from itertools import combinations
from typing import cast

import numpy as np

from plumbfit.arrays import Array
from plumbfit.core.absorbing.absorption import Links
from plumbfit.core.data.labels import objects
from plumbfit.core.disclosure.exposure import FEW
from plumbfit.core.projection import Totals
from plumbfit.core.reduced import Reduced, TargetSums
from plumbfit.design.effects import Effects
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.export.fields import array, figures, number, require
from plumbfit.export.formula_schema import Level
from plumbfit.export.privacy import Disclosure
from plumbfit.export.structure_schema import (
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
        tuple(_saved_effects(effects, allowed.consent)) if effects else (),
        tuple(effects.links.parts.values()) if effects else (),
        effects.singletons if effects else 0,
        figures(structure.r2_within),
        instruments,
        (sums.target.whole, sums.target.within) if sums else None,
        None if gross is None else gross.tolist(),
    )


def _saved_test(test: Test) -> SavedTest:
    return SavedTest(figures(test.statistic), test.df, figures(test.p), test.df_resid)


def _saved_effects(effects: Effects, consent: bool) -> list[SavedEffect]:
    values, gaps, saved = effects.normalised() * (effects.counts > 0), effects.gaps, []
    if gaps is not None:  # they are a level's own values of the columns that it determines
        gaps = np.where(effects.counts[:, None] > (0 if consent else FEW), gaps, np.nan)
    for name, at in effects.places.items():
        saved.append(
            SavedEffect(
                name,
                effects.crossed(name),
                effects.counts[at].tolist(),
                values[at].tolist(),
                None if effects.marks is None else effects.marks[at].tolist(),
                None if gaps is None else figures(gaps[at]),
            )
        )
    return saved


def with_structure(estimate: Estimate, saved: SavedStructure) -> Estimate:
    """From the estimate of the reduced problem, with the model's own line."""
    inputs, sums = cast(FormulaInputs, estimate.inputs), estimate.sums
    formula, instruments, robust = inputs.design.formula, None, _tests(())
    if not isinstance(sums, Totals):
        require(saved.target, "its structure lacks the sums of its target")
        if formula.effects:  # the reduced columns have no shift
            sums.line = replace(sums.line, shift=0 * sums.line.shift, level=0.0, level_low=0.0)
        sums = Reduced(sums, TargetSums(*saved.target or ()))
    constraints = len(sums.constraints.columns) if sums.constraints else 0
    effects = _effects(saved, formula, constraints, sums.n) if formula.effects else None
    require(bool(saved.instruments) == bool(formula.endogenous), "its instruments are missing")
    if found := saved.instruments:
        terms = tuple(c.name for c in inputs.columns if c.term in formula.endogenous_names)
        counts = {len(found.first_stage), len(found.robust_first_stage) or len(terms)}
        require(counts == {len(terms)}, "its first stages are not those of its terms")
        weakest = math.inf if found.weakest is None else found.weakest
        first, robust = _tests(found.first_stage), _tests(found.robust_first_stage)
        others = _tests([found.sargan, found.wu_hausman])
        instruments = Instruments(terms, found.names, first, weakest, *others)
    return replace(
        estimate,
        inputs=replace(inputs, effects=effects),
        sums=sums,
        covariance=replace(estimate.covariance, first_stage=robust),
        absorbed=effects.links.rank() if effects else 0,
        structure=Structure(effects, instruments, number(saved.r2_within)),
    )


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
        lists: list[Sized] = [*effect.levels, effect.values, effect.marks or effect.values]
        whole = {*map(len, lists), len(effect.gaps or effect.values)} == {len(effect.counts)}
        whole &= len(effect.levels) == len(formula.effects[effect.name])
        require(whole and sum(effect.counts) == rows, f"the levels of {effect.name} are impossible")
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


def _levels(columns: list[list[Level]]) -> Array:
    if columns[1:]:
        return objects(list(zip(*columns, strict=True)))
    is_short = all(type(level) is int and abs(level) < 2**63 for level in columns[0])
    return np.array(columns[0], np.int64) if is_short else objects(columns[0])
