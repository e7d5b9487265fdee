"""A formula's inputs, to and from their fields. Only models with a formula import this."""

from collections import Counter
from dataclasses import replace
from typing import cast

from plumbfit.core.moments import Moments
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.inputs import Inputs
from plumbfit.export.fields import array, require
from plumbfit.export.formula_schema import SavedFormula, SavedState
from plumbfit.tables.batch import Kind
from plumbfit.tables.design import Design
from plumbfit.tables.evaluation import Recurrence
from plumbfit.tables.formula import parse
from plumbfit.tables.structure import ONES, TARGET, Key
from plumbfit.tables.tally import Census, Tally


def saved_formula(given: Inputs, with_moments: bool) -> SavedFormula:
    inputs = cast(FormulaInputs, given)
    design, census = inputs.design, inputs.census
    keys = inputs.tally.keys if with_moments and inputs.tally else None
    return SavedFormula(
        formula=design.formula.text,
        dot=tuple(design.formula.dot or ()),
        kinds={name: kind.value for name, kind in design.kinds.items()},
        states={
            key: SavedState(list(map(float, state.centres)), list(map(float, state.norms)))
            for key, state in design.states.items()
        },
        levels=dict(inputs.levels),
        ordered=tuple(census.orders),
        ranges=list(inputs.ranges.items()),
        aliases=dict(inputs.aliases),
        weights=inputs.weights,
        na=inputs.na,
        dropped=int(census.dropped),
        missing={name: int(count) for name, count in census.missing.items()},
        keys=list(keys) if keys else None,
        counts=[census.counts[key] for key in keys] if keys else None,
    )


def formula_inputs(saved: SavedFormula, moments: Moments | None) -> tuple[Inputs, Moments | None]:
    """The inputs, and the moments of their terms alone."""
    design = _design(saved)
    levels = {name: saved.levels[name] for name in design.categories}
    require(all(levels.values()), "a category has no levels")
    design.require_within_limit({name: len(found) for name, found in levels.items()})
    ranges = {Key(*key): ends for key, ends in saved.ranges}
    numbers = set(map(Key, design.dense_numbers))
    require(set(ranges) == numbers, "its ranges are not those of its formula")
    orders = {name: tuple(levels[name]) for name in saved.ordered}
    census = Census(Counter(), orders, Counter(saved.missing), saved.dropped)
    inputs = FormulaInputs(
        design, levels, ranges, census, saved.weights, saved.na, aliases=saved.aliases
    )
    if not moments:
        return inputs, None
    keys = [Key(*key) for key in saved.keys or ()]
    whole = len(set(keys)) == len(keys) == moments.size and {TARGET, *ranges} <= set(keys)
    require(whole and keys[0] == ONES, "its keys are not those of its moments")
    census.counts = +Counter(dict(zip(keys, saved.counts or (), strict=True)))
    require(census.levels() == levels, "its keys are not those of its levels")
    tally = Tally(keys, moments, census)
    inputs = replace(inputs, tally=tally)
    return inputs, tally.arranged(inputs.keys)


def _design(saved: SavedFormula) -> Design:
    formula, states = parse(saved.formula, list(saved.dot)), {}
    for node in formula.learned:
        state, centres_only = saved.states[node.key], node.function == "center"
        centres = array("centres", state.centres, node.degree)
        norms = array("norms", state.norms, 1 if centres_only else node.degree + 1)
        require(norms.min() > 0 and (centres_only or norms[0] > 1), "a norm is impossible")
        states[node.key] = Recurrence(tuple(centres.tolist()), tuple(norms.tolist()))
    return Design(formula, {name: Kind(saved.kinds[name]) for name in formula.needs()}, states)
