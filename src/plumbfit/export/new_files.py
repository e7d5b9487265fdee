"""Files as rows for a saved model, whether it was fitted with a formula or on arrays."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.rows import Block
from plumbfit.design.array_inputs import ArrayInputs
from plumbfit.design.encoder import Encoder
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.inputs import Inputs
from plumbfit.design.roles import Purpose, Roles
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import high_part
from plumbfit.sources.columns.kinds import Kind, Need, Reading, Use
from plumbfit.sources.interpreter import Wanted
from plumbfit.sources.options import Files, Missing, Query, missing_texts
from plumbfit.sources.reader import Reader
from plumbfit.sources.source import local_source

Task: TypeAlias = Callable[[Block], Floats]
PerRow: TypeAlias = Callable[[Task, bool, Batch], tuple[Floats, int]]
"""As `Rows.map` on one batch, with the number of rows that have an unseen level."""


def open_files(
    inputs: Inputs, files: Files | Query, na: Missing | None, purpose: Purpose, roles: Roles
) -> tuple[Reader, PerRow]:
    """Batches keep all their columns, unless the target is read."""
    stored = not purpose.has_target
    if isinstance(inputs, FormulaInputs):
        reader, columns = inputs.read(files, purpose, roles, na, stored=stored)
        return reader, partial(_on_table, inputs.encoder(columns, purpose.has_target, roles.unseen))
    assert isinstance(inputs, ArrayInputs)
    names = inputs.given_names + ([] if stored else [inputs.target])
    names += [roles.weights] if isinstance(roles.weights, str) else []
    uses = [Use(name, Need.NUMBER) for name in names]
    known = dict.fromkeys(uses, Reading(Kind.NUMBER))
    reader = Reader(
        local_source(files, names), Wanted(known, missing_texts(na), known, stored=stored)
    )
    return reader, partial(_on_arrays, inputs, purpose, uses)


def _on_table(encoder: Encoder, task: Task, outside: bool, batch: Batch) -> tuple[Floats, int]:
    results = encoder.per_row(task, outside, batch)
    return (results, 0) if encoder.unseen == "error" else (results[:-1], int(results[-1].sum()))


def _on_arrays(
    inputs: ArrayInputs, purpose: Purpose, uses: list[Use], task: Task, outside: bool, batch: Batch
) -> tuple[Floats, int]:
    """`uses` are the features, and then any target and any weights."""
    columns = [high_part(batch.numbers(use)) for use in uses]
    width = len(inputs.given_names)
    X = np.array(columns[:width], float).reshape(width, batch.rows).T
    y, weights = [*columns[width:], None, None][:2]
    rows = inputs.rows(X, y, purpose, Roles(weights))
    return batch.spread(rows.map(task, outside)), 0
