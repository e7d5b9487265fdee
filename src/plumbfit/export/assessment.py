"""How well a model predicts new files, beside how well it fitted its own rows."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import Moments
from plumbfit.core.projection import r2_of, score_moments
from plumbfit.design.roles import Purpose, Roles
from plumbfit.errors import InputError, UnavailableError
from plumbfit.export.new_files import PerRow, Task, open_files
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.predicting.prediction import (
    Interval,
    NoiseChoice,
    Predictor,
    warn_undetermined,
)
from plumbfit.sources.batch import Batch
from plumbfit.sources.options import Files, Missing, Query
from plumbfit.text.display import aligned


class Assessment(NamedTuple):
    """The errors are weighted if the rows are. Coverage counts rows alike."""

    n: int
    n_dropped: int  # for a missing cell, or as the fit cannot determine them
    n_unseen: int
    r2: float
    rmse: float
    mae: float
    bias: float  # the mean of the target less the prediction
    coverage: float  # of the prediction interval; NaN if there is none
    level: float
    training: dict[str, float]

    def __str__(self) -> str:
        own, covered = self.training, f"Within the {100 * self.level:g}% interval"
        rows = [
            ("", "New", "Training"),
            ("Rows", f"{self.n:,}", f"{own['n']:,}"),
            ("R²", f"{self.r2:.4f}", f"{own['r2']:.4f}"),
            ("RMSE", f"{self.rmse:.6g}", f"{own['rmse']:.6g}"),
            ("Mean absolute error", f"{self.mae:.6g}", ""),
            ("Mean error", f"{self.bias:.6g}", ""),
            *([] if math.isnan(self.coverage) else [(covered, f"{self.coverage:.1%}", "")]),
            *([("Rows left out", f"{self.n_dropped:,}", "")] if self.n_dropped else []),
            *([("Rows with an unseen level", f"{self.n_unseen:,}", "")] if self.n_unseen else []),
        ]
        return "\n".join(aligned(rows))


def assess(
    estimate: Estimate,
    files: Files | Query,
    na: Missing | None,
    roles: Roles,
    level: float,
    noise: NoiseChoice,
    needs_coverage: bool,
) -> Assessment:
    """In one pass."""
    reader, per_row = open_files(estimate.inputs, files, na, Purpose.SCORE, roles)
    try:
        interval = Interval.of(estimate, "prediction", level, noise)
    except UnavailableError as error:  # a penalised model, say, has errors but no interval
        if needs_coverage:
            raise UnavailableError(f"--min-coverage cannot be checked. {error}") from None
        interval = None
    task = partial(_by_row, Predictor.of(estimate), interval, estimate.inputs.weighted)
    moments, sums = reader.fold(partial(_totals, per_row, task), _added)
    rows, weightless, unseen, undetermined, covered, *weighted = sums.tolist()
    weight, signed, absolute, square = weighted
    if not moments.n:
        raise InputError("There are no complete rows with known levels to score.")
    if needs_coverage and math.isnan(covered):
        raise InputError("This model is weighted, so --min-coverage needs --weights.")
    warn_undetermined(int(undetermined))
    return Assessment(
        moments.n,
        int(rows - weightless - unseen) - moments.n,
        int(unseen),
        r2_of(moments, estimate.is_centred),
        math.sqrt(square / weight),
        absolute / weight,
        signed / weight,
        covered / moments.n,
        level,
        {"n": estimate.n, "r2": estimate.sums.r2, "rmse": estimate.sums.rmse},
    )


def _by_row(
    predictor: Predictor, interval: Interval | None, weighted: bool, block: Block
) -> Floats:
    residuals, *flags = predictor.residuals(block)
    target, covered = np.sum(block.target_parts(), 0, float), np.full(block.rows, np.nan)
    if interval and (block.weights is not None or not weighted):
        # Weights that the model never had say what matters, and nothing of the noise.
        block = replace(block, offset=None)  # as the target is less it
        _, lower, upper, *_ = interval(block if weighted else replace(block, weights=None))
        covered = np.where(np.isnan(lower), np.nan, (lower <= target) & (target <= upper))
    weights = block.float_weights()
    return np.array([residuals, target, weights, covered, *flags], float)


def _totals(per_row: PerRow, task: Task, batch: Batch) -> tuple[Moments, Floats]:
    results, unseen = per_row(task, False, batch)
    scored = results[:, ~np.isnan(results[0]) & (results[2] > 0)]
    errors, target, weights, covered = np.ascontiguousarray(scored[:4])
    counts = batch.rows, (results[2] == 0).sum(), unseen, np.nansum(results[4:]), covered.sum()
    sums = [(weights * values).sum() for values in (1.0, errors, np.abs(errors), errors**2)]
    moments = score_moments(Block(len(target), 2, (target,), weights), errors)
    return moments, np.array([*counts, *sums])


def _added(first: tuple[Moments, Floats], second: tuple[Moments, Floats]) -> tuple[Moments, Floats]:
    return first[0] + second[0], first[1] + second[1]
