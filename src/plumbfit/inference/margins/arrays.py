"""A model that was fitted on arrays, seen as the formula that adds up its columns."""

import numpy as np

from plumbfit.design.array_inputs import ArrayInputs
from plumbfit.design.design import Design
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.inputs import Inputs
from plumbfit.design.opening import Settings
from plumbfit.design.roles import Purpose
from plumbfit.design.tally import Census
from plumbfit.formula.terms import Factor, Formula
from plumbfit.sources.columns.kinds import Kind, Reading


def as_formula(inputs: Inputs, data: object) -> tuple[FormulaInputs, object]:
    """With the data as tables. Those of arrays are made a slice at a time."""
    if isinstance(inputs, FormulaInputs):
        return inputs, data
    assert isinstance(inputs, ArrayInputs)
    names = inputs.terms[inputs.intercept :]
    terms = tuple((Factor.of_column(name),) for name in names)
    formula = Formula(inputs.title, Factor.of_column("~"), terms, inputs.intercept, None, (), ())
    readings = dict.fromkeys(formula.uses(), Reading(Kind.NUMBER))
    plain = FormulaInputs(Design.of(formula, readings, {}), {}, {}, Census(), Settings())
    features = np.arange(1, len(names) + 1)
    blocks = inputs.rows(data, None, Purpose.PREDICTIONS).blocks()
    parts = (part for block in blocks for part in block.slices(1 + (1 << 22) // block.size))
    return plain, (dict(zip(names, part.matrix(features), strict=True)) for part in parts)
