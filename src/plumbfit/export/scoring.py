"""Add predictions to files, a batch at a time, keeping their own columns as they were."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, cast

import numpy as np
import polars as pl

from plumbfit.arrays import Floats
from plumbfit.core.rows import Block
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.roles import Purpose
from plumbfit.errors import InputError
from plumbfit.inference import prediction
from plumbfit.inference.estimate import Estimate
from plumbfit.tables.batch import Batch, Kind, Need
from plumbfit.tables.options import Files
from plumbfit.tables.parts import Part
from plumbfit.tables.reader import Reader
from plumbfit.tables.source import Source
from plumbfit.tables.writing import write_frames


def write_predictions(
    estimate: Estimate,
    files: Files,
    na: list[str] | None,
    interval: str | None,
    level: float,
    noise_choice: str,
    output: IO[bytes],
    name: Path | None,
) -> None:
    """`output` must be seekable. The suffix of its `name` chooses the format."""
    predictor = prediction.Predictor.of(estimate)
    # Interval checks both.
    kind, choice = (
        cast(prediction.IntervalKind, interval),
        cast(prediction.NoiseChoice, noise_choice),
    )
    task = prediction.Interval.of(estimate, kind, level, choice) if interval else predictor.fitted
    reader, per_row = _reader(estimate, files, na, interval)
    first, count = reader.source.first, 3 if interval else 1
    added = [f"predicted_{estimate.inputs.target}", "lower", "upper", "extrapolated"][
        : 4 if interval else 1
    ]
    noise = [task.noise] if isinstance(task, prediction.Interval) and kind == "prediction" else []
    added += ["noise"] if noise else []
    while set(added) & set(first.columns):
        added = [f"{column}_" for column in added]

    def frames() -> Iterator[pl.DataFrame]:
        undetermined = 0.0
        for part in reader.source.parts():
            for frame, batch in _batches(reader, part, first):
                results = per_row(task, bool(interval), batch)
                undetermined += np.nansum(results[count]) if predictor.constraints else 0
                columns = [pl.Series(values, nan_to_null=True) for values in results[:count]]
                columns += [pl.Series(results[-1], nan_to_null=True).cast(pl.Boolean)] * bool(
                    interval
                )
                columns += [pl.repeat(text, len(frame), eager=True) for text in noise]
                yield frame.with_columns(column.alias(f"+{k}") for k, column in enumerate(columns))
        prediction.warn_undetermined(int(undetermined))

    def attempt() -> None:
        if output.tell():
            output.seek(0)
            output.truncate()
        write_frames(frames(), [*first.header, *added], first, output, name)

    reader.retrying(attempt)


def _reader(
    estimate: Estimate, files: Files, na: list[str] | None, interval: str | None
) -> tuple[Reader, Callable[[Callable[[Block], Floats], bool, Batch], Floats]]:
    inputs = estimate.inputs
    if isinstance(inputs, FormulaInputs):
        batches, roles = inputs.read(files, None, None, False, interval == "prediction", na=na)
        return batches, inputs.encoder(roles, target=False).per_row
    names = inputs.terms[inputs.intercept :]
    reader = Reader(
        Source(files, na, names),
        dict.fromkeys(names, Need.NUMBER),
        dict.fromkeys(names, Kind.NUMBER),
    )
    reader.source.every_row = True
    return reader, partial(_on_arrays, estimate, interval == "prediction")


def _on_arrays(
    estimate: Estimate, weigh: bool, task: Callable[[Block], Floats], outside: bool, batch: Batch
) -> Floats:
    X = np.array(list(batch.columns.values()), float).reshape(len(batch.columns), batch.rows).T
    results: Floats = estimate.inputs.rows(
        X, None, Purpose.NOISE if weigh else Purpose.PREDICTIONS
    ).map(task, outside)
    return results


def _batches(reader: Reader, part: Part, first: Part) -> Iterator[tuple[pl.DataFrame, Batch]]:
    """Each frame in the first file's column order, with the model's view of its rows."""
    if sorted(part.columns) != sorted(first.columns):
        raise InputError(
            f"{part.name} has other columns than {first.name}. Predict for each file on its own."
        )
    columns = list(part.columns)
    used = {name: columns.index(column) for name, column in reader.columns_of(part).items()}
    order = (
        range(len(columns)) if columns == list(first.columns) else map(columns.index, first.columns)
    )
    aligned, row = [pl.nth(position).alias(str(k)) for k, position in enumerate(order)], 0
    for frame in part.frames():
        chunk = {name: frame.to_series(position) for name, position in used.items()}
        yield frame.select(aligned), reader.interpret(chunk or {"": frame.to_series()}, part, row)
        row += len(frame)
