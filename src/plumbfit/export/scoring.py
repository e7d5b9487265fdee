"""Add predictions to files, a batch at a time, keeping their own columns as they were."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from plumbfit.design.encoder import warn_unseen
from plumbfit.design.roles import Purpose, Roles, Unseen
from plumbfit.errors import InputError
from plumbfit.export.new_files import PerRow, open_files
from plumbfit.export.writing import TableFormat, Writer
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.predicting import prediction
from plumbfit.inference.predicting.prediction import (
    Interval,
    IntervalKind,
    NoiseChoice,
    Predictor,
    Scale,
)
from plumbfit.sources.batch import Batch
from plumbfit.sources.options import Files, Missing, Query
from plumbfit.sources.parts import Header


class _Scored(NamedTuple):
    unwritten: bytes
    undetermined: int
    unseen: int


def write_predictions(
    estimate: Estimate,
    files: Files | Query,
    na: Missing | None,
    kind: IntervalKind | None,
    level: float,
    noise: NoiseChoice,
    output: IO[bytes],
    name: Path | None,
    unseen: Unseen,
    scale: Scale,
) -> None:
    """`output` must be seekable. The suffix of its `name` chooses the format."""
    interval = Interval.of(estimate, kind, level, noise, scale) if kind else None
    predictor = Predictor.of(estimate, scale)
    purpose = Purpose.NOISE if kind == "prediction" else Purpose.PREDICTIONS
    reader, per_row = open_files(estimate.inputs, files, na, purpose, Roles(unseen=unseen))
    first = reader.source.first.header
    added = [prediction.predicted_name(estimate, predictor.original)]
    added += ["lower", "upper", "extrapolated"] if interval else []
    added += ["noise"] if kind == "prediction" else []
    while set(added) & set(first.columns):
        added = [f"{column}_" for column in added]
    form = TableFormat([*(first.as_written or first.columns), *added], name, first.separator)
    scorer = _Scorer(predictor, interval, per_row, first, form)
    with form.writing(output) as writer:

        def prepare(_readings: object) -> Callable[[Batch], _Scored]:
            writer.start()
            return scorer.scored

        last = reader.scan(prepare, partial(_written, writer))
        writer.write(last.unwritten)
    prediction.warn_undetermined(last.undetermined)
    warn_unseen(last.unseen)


def _written(writer: Writer, first: _Scored, second: _Scored) -> _Scored:
    writer.write(first.unwritten)
    counts = first.undetermined + second.undetermined, first.unseen + second.unseen
    return _Scored(second.unwritten, *counts)


@dataclass(frozen=True)
class _Scorer:
    predictor: Predictor
    interval: Interval | None
    per_row: PerRow
    first: Header
    form: TableFormat

    def scored(self, batch: Batch) -> _Scored:
        interval, count = self.interval, 3 if self.interval else 1
        results, unseen = self.per_row(interval or self.predictor.predicted, bool(interval), batch)
        added = [pl.Series(values, nan_to_null=True) for values in results[:count]]
        if interval:
            added.append(pl.Series(results[-1], nan_to_null=True).cast(pl.Boolean))
            added.append(pl.repeat(interval.noise, batch.span, eager=True))
        columns = [*self._own_columns(batch), *added][: len(self.form.header)]
        # Columns of unequal length are an error, so each row that was read is written once.
        frame = pl.DataFrame({str(k): column for k, column in enumerate(columns)})
        piece = self.form.piece(frame, bool(batch.header.separator), batch.decimal_comma)
        undetermined = np.nansum(results[count]) if self.predictor.constraints else 0
        return _Scored(piece, int(undetermined), unseen)

    def _own_columns(self, batch: Batch) -> list[pl.Series]:
        """In the first file's order."""
        assert batch.stored is not None
        names, wanted = list(batch.header.columns), list(self.first.columns)
        columns = batch.stored.get_columns()
        if sorted(names) != sorted(wanted):
            raise InputError(
                f"{batch.file} has other columns than {self.first.origin.name}. Predict for each "
                "file on its own."
            )
        return columns if names == wanted else [columns[names.index(name)] for name in wanted]
