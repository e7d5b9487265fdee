"""Add predictions to files, a batch at a time, keeping their own columns as they were."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from plumbfit.arrays import Floats
from plumbfit.core.rows import Block
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.inputs import Inputs
from plumbfit.design.roles import NO_ROLES, Purpose
from plumbfit.errors import InputError
from plumbfit.export.writing import Layout, Writer
from plumbfit.inference import prediction
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.prediction import Interval, IntervalKind, NoiseChoice, Predictor
from plumbfit.sources.batch import Batch
from plumbfit.sources.columns.conversion import high_part
from plumbfit.sources.columns.kinds import Kind, Need, Reading, Use
from plumbfit.sources.interpreter import Wanted
from plumbfit.sources.options import Files, Missing, missing_texts
from plumbfit.sources.parts import Header
from plumbfit.sources.reader import Reader
from plumbfit.sources.source import local_source

_PerRow: TypeAlias = Callable[[Callable[[Block], Floats], bool, Batch], Floats]


class _Scored(NamedTuple):
    unwritten: bytes
    undetermined: int


def write_predictions(
    estimate: Estimate,
    files: Files,
    na: Missing | None,
    kind: IntervalKind | None,
    level: float,
    noise: NoiseChoice,
    output: IO[bytes],
    name: Path | None,
) -> None:
    """`output` must be seekable. The suffix of its `name` chooses the format."""
    interval = Interval.of(estimate, kind, level, noise) if kind else None
    purpose = Purpose.NOISE if kind == "prediction" else Purpose.PREDICTIONS
    reader, per_row = _reader(estimate.inputs, files, na, purpose)
    first, added = reader.source.first.header, [f"predicted_{estimate.inputs.target}"]
    added += ["lower", "upper", "extrapolated"] if interval else []
    added += ["noise"] if kind == "prediction" else []
    while set(added) & set(first.columns):
        added = [f"{column}_" for column in added]
    layout = Layout([*(first.as_written or first.columns), *added], name, first.separator)
    scorer = _Scorer(Predictor.of(estimate), interval, per_row, first, layout)
    with layout.writing(output) as writer:

        def prepare(_readings: object) -> Callable[[Batch], _Scored]:
            writer.start()
            return scorer.scored

        last = reader.scan(prepare, partial(_written, writer))
        writer.write(last.unwritten)
    prediction.warn_undetermined(last.undetermined)


def _written(writer: Writer, first: _Scored, second: _Scored) -> _Scored:
    writer.write(first.unwritten)
    return _Scored(second.unwritten, first.undetermined + second.undetermined)


@dataclass(frozen=True)
class _Scorer:
    predictor: Predictor
    interval: Interval | None
    per_row: _PerRow
    first: Header
    layout: Layout

    def scored(self, batch: Batch) -> _Scored:
        interval, count = self.interval, 3 if self.interval else 1
        results = self.per_row(interval or self.predictor.fitted, bool(interval), batch)
        added = [pl.Series(values, nan_to_null=True) for values in results[:count]]
        if interval:
            added.append(pl.Series(results[-1], nan_to_null=True).cast(pl.Boolean))
            added.append(pl.repeat(interval.noise, batch.span, eager=True))
        columns = [*self._own_columns(batch), *added][: len(self.layout.header)]
        # Columns of unequal length are an error, so each row that was read is written once.
        frame = pl.DataFrame({str(k): column for k, column in enumerate(columns)})
        piece = self.layout.piece(frame, bool(batch.header.separator), batch.decimal_comma)
        undetermined = np.nansum(results[count]) if self.predictor.constraints else 0
        return _Scored(piece, int(undetermined))

    def _own_columns(self, batch: Batch) -> list[pl.Series]:
        """In the first file's order."""
        assert batch.stored is not None
        names, wanted, columns = (
            list(batch.header.columns),
            list(self.first.columns),
            batch.stored.get_columns(),
        )
        if sorted(names) != sorted(wanted):
            raise InputError(
                f"{batch.file} has other columns than {self.first.origin.name}. Predict for each "
                "file on its own."
            )
        return columns if names == wanted else [columns[names.index(name)] for name in wanted]


def _reader(
    inputs: Inputs, files: Files, na: Missing | None, purpose: Purpose
) -> tuple[Reader, _PerRow]:
    if isinstance(inputs, FormulaInputs):
        reader, roles = inputs.read(files, purpose, NO_ROLES, na, stored=True)
        return reader, inputs.encoder(roles, target=False).per_row
    names = inputs.terms[inputs.intercept :]
    known = {Use(name, Need.NUMBER): Reading(Kind.NUMBER) for name in names}
    wanted = Wanted(list(known), missing_texts(na), known, stored=True)
    return Reader(local_source(files, names), wanted), partial(_on_arrays, inputs, purpose)


def _on_arrays(
    inputs: Inputs, purpose: Purpose, task: Callable[[Block], Floats], outside: bool, batch: Batch
) -> Floats:
    columns = [high_part(batch.numbers(use)) for use in batch.columns]
    X = np.array(columns, float).reshape(len(columns), batch.rows).T
    return batch.spread(inputs.rows(X, None, purpose).map(task, outside))
