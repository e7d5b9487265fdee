"""The rows that a picture shows: all of them, or a sample that keeps the most influential."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.data.rows import Block
from plumbfit.design.encoder import FormulaRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.inputs import Rows
from plumbfit.design.roles import Purpose, Role, Roles
from plumbfit.errors import InputError
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.predicting import prediction
from plumbfit.model import Model, estimate_of

MOST_POINTS = 3000
_KEPT_SHARE = 30  # each measure of influence claims one point in this many


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(
            f"This needs a fitted model, not a {type(model).__name__}. Call plumbfit.fit first."
        )


def _measure(task: Callable[[Block], Floats], block: Block) -> Floats:
    weights = block.float_weights()
    return np.vstack([block.matrix([-1]), weights, task(block)])


def root_mean_square(values: Floats, weights: Floats | None = None) -> float:
    largest = np.abs(values).max() or 1.0  # as the squares may overflow
    return float(largest * np.sqrt(np.average((values / largest) ** 2, weights=weights)))


def _are_fitted(estimate: Estimate, target: Floats, weights: Floats, residuals: Floats) -> bool:
    miss, own = root_mean_square(residuals, weights), estimate.sums.rmse
    differ = abs(miss - own) > 1e-3 * own + 1e-7 * np.abs(target).max()
    return len(target) == estimate.n and not differ


@dataclass(frozen=True)
class Sample:
    """Arrays have an entry for each usable row, and `shown` picks those to draw."""

    model: Model
    rows: Rows
    positions: Integers  # among the input's rows
    target: Floats
    weights: Floats
    residuals: Floats
    influence: Floats | None  # studentized residuals, leverage and Cook's distance
    most: int
    is_fitted: bool  # whether these seem to be the rows that the model was fitted on

    @classmethod
    def of(
        cls,
        model: Model,
        data: object,
        y: object = None,
        weights: Role | None = None,
        most: int = MOST_POINTS,
    ) -> Self:
        require_model(model)
        estimate = estimate_of(model)
        if weights is not None and not estimate.inputs.weighted:
            raise InputError("The model is not weighted, so leave out weights, or fit with them.")
        rows = estimate.inputs.rows(data, y, Purpose.FITTED, Roles(weights))
        if isinstance(rows, FormulaRows):
            rows.batches.require_rereadable("A picture")
            rows.batches.accept_any_order()
        inference = not estimate.refusal and estimate.df_resid > 1 and estimate.mean_square > 0
        inference = inference and not estimate.structure
        task = (
            prediction.diagnostics_task(estimate)
            if inference
            else prediction.Predictor.of(estimate).residuals
        )
        results = np.asarray(rows.map(partial(_measure, task)))
        positions = np.flatnonzero(np.isfinite(results[2]) & (results[1] > 0))
        if not positions.size:
            raise InputError("There are no complete rows to draw. Pass the rows that were fitted.")
        if len(positions) < results.shape[1]:
            results = results.take(positions, axis=1)
        # Leverage and its kin have a meaning only for the rows that were fitted.
        is_fitted = _are_fitted(estimate, *results[:3])
        influence = results[3:6] if inference and is_fitted else None
        target, weights, residuals = results[:3]
        return cls(model, rows, positions, target, weights, residuals, influence, most, is_fitted)

    @property
    def estimate(self) -> Estimate:
        return estimate_of(self.model)

    @property
    def target_name(self) -> str:
        """Of what is drawn, from which any offset has been taken."""
        offset = self.estimate.inputs.offset
        return f"{self.model.target} less {offset}" if offset else self.model.target

    @property
    def weighting(self) -> str:
        """Such as "weighted by sales". Empty without weights."""
        inputs = self.estimate.inputs
        if isinstance(inputs, FormulaInputs) and inputs.settings.weights:
            return f"weighted by {inputs.settings.weights}"
        return "weighted" if inputs.weighted else ""

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def scaled_residuals(self) -> Floats:
        """Studentized or, failing that, over their root mean square.

        NaN at a leverage of one, and infinite where all the other rows fit exactly.
        """
        if self.influence is not None:
            return np.asarray(self.influence[0])
        weighted: Floats = self.residuals * np.sqrt(self.weights)
        return weighted / (root_mean_square(weighted) or 1.0)

    @cached_property
    def typical(self) -> Integers:
        """Rows in a random order, the same each time."""
        return np.random.default_rng(0).choice(len(self), min(self.most, len(self)), replace=False)

    @cached_property
    def shown(self) -> Integers:
        if len(self) <= self.most:
            return np.arange(len(self))
        count = self.most // _KEPT_SHARE
        measures = [np.abs(self.scaled_residuals)]
        measures += [] if self.influence is None else list(self.influence[1:])
        kept = [np.argpartition(np.nan_to_num(m, nan=np.inf), -count)[-count:] for m in measures]
        ranked = dict.fromkeys(np.concatenate([*kept, self.typical]).tolist())
        return np.sort(list(ranked)[: self.most])

    @cached_property
    def kept(self) -> Flags:
        """Which of the shown rows are there for being extreme, and not by chance."""
        return ~np.isin(self.shown, self.typical)

    @property
    def row_numbers(self) -> Integers:
        """Of the shown rows, counting from 1."""
        return self.positions[self.shown] + 1

    def notes(self) -> list[str]:
        if len(self) <= self.most:
            return []
        kept = "largest residuals" if self.influence is None else "most influential rows"
        count = f"{self.most:,} of {len(self):,} rows"
        return [f"Showing {count}: the {kept} (crosses), and a random sample."]
