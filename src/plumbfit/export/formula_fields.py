"""A formula's inputs, to and from their fields. Only models with a formula import this."""

from collections import Counter
from dataclasses import replace
from typing import cast

from plumbfit.core.moments import Moments
from plumbfit.design.design import Design
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.history import Timeline
from plumbfit.design.inputs import Inputs
from plumbfit.design.opening import Settings
from plumbfit.design.references import references_of
from plumbfit.design.tally import Census, Tally
from plumbfit.errors import InputError
from plumbfit.export.fields import array, require
from plumbfit.export.schema import SavedFormula, SavedReading
from plumbfit.formula.coding import ONES, TARGET, Key
from plumbfit.formula.expressions import pi_as_column
from plumbfit.formula.grammar import parse
from plumbfit.formula.transforms.bins import Cut
from plumbfit.sources.columns.kinds import Kind, Reading


def saved_formula(given: Inputs, with_moments: bool) -> SavedFormula:
    own = cast(FormulaInputs, given)
    inputs, with_moments = own.whole or own, with_moments and not own.whole
    design, census, settings = inputs.design, inputs.census, inputs.settings
    readings: dict[str, dict[str, SavedReading]] = {}
    for (column, need), reading in design.readings.items():
        saved = SavedReading(
            reading.kind.value, reading.category, reading.unit, reading.zoned, reading.currency
        )
        readings.setdefault(column, {})[need.value] = saved
    keys = inputs.tally.keys if with_moments and inputs.tally else None
    return SavedFormula(
        formula=design.formula.text,
        dot=tuple(design.formula.dot or ()),
        readings=readings,
        flags=tuple(sorted(design.flags)),
        states={
            key: {name: list(map(float, values)) for name, values in state.items()}
            for key, state in design.states.items()
        },
        levels=dict(inputs.levels),
        ordered=tuple(census.orders),
        ranges=list(inputs.ranges.items()),
        aliases=dict(settings.aliases),
        weights=settings.weights,
        where=settings.where,
        na=settings.na,
        dropped=int(census.dropped),
        missing={name: int(count) for name, count in census.missing.items()},
        keys=list(keys) if keys else None,
        counts=[census.counts[key] for key in keys] if keys else None,
        references=tuple(sorted(design.references)),
        timeline=settings.timeline,
    )


def formula_inputs(saved: SavedFormula, moments: Moments | None) -> tuple[Inputs, Moments | None]:
    """The inputs, and the moments of their terms alone."""
    design = _design(saved)
    levels = {name: saved.levels[name] for name in design.categories}
    require(all(levels.values()), "a category has no levels")
    design.require_within_limit({name: len(found) for name, found in levels.items()})
    ranges = {Key(*key): ends for key, ends in saved.ranges}
    numbers = set(design.coding.products)
    require(set(ranges) == numbers, "its ranges are not those of its formula")
    orders = {name: tuple(levels[name]) for name in saved.ordered}
    for name, factor in design.categories.items():  # an update may fill a bin that was empty
        if factor.is_marked and isinstance(cut := factor.transform.arguments[0], Cut):
            orders[name] = tuple(cut.names(design.states))
    census = Census(Counter(), orders, Counter(saved.missing), saved.dropped)
    require(bool(saved.timeline) == bool(design.formula.lags), "its timeline is not its formula's")
    timeline = Timeline(*saved.timeline) if saved.timeline else None
    settings = Settings(saved.weights, saved.where, saved.na, saved.aliases, timeline)
    inputs = FormulaInputs(design, levels, ranges, census, settings)
    if design.formula.is_reduced:
        return inputs.structural(), moments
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
    text = pi_as_column(saved.formula) if "pi" in saved.readings else saved.formula
    formula, states, readings = parse(text, saved.dot), {}, {}
    for learner in formula.learners:
        lists = saved.states[learner.key].items()
        states[learner.key] = {name: tuple(array(name, v, len(v)).tolist()) for name, v in lists}
        require(learner.accepts(states[learner.key]), f"the state of {learner.key} is impossible")
    for use in formula.uses():
        found = saved.readings.get(use.column, {}).get(use.need)
        if found is None:
            raise InputError("its readings are not those of its formula")
        readings[use] = Reading(
            Kind(found.kind), found.category, found.unit, found.zoned, found.currency
        )
        require(readings[use].suits(use.need), f"{use.column} has an impossible reading")
    design = Design(formula, readings, states, frozenset(saved.flags), frozenset(saved.references))
    possible = references_of(formula, readings)
    require(design.references <= possible, "its references are not its formula's")
    require(design.flags <= formula.flags(readings), "its flags are not its formula's")
    return design
