"""What a model says of each row."""

from operator import methodcaller
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.design.roles import NO_ROLES, Purpose, Role, Roles, Unseen
from plumbfit.inference.predicting import prediction
from plumbfit.inference.predicting.prediction import IntervalKind, NoiseChoice, Scale
from plumbfit.model.holder import Holder
from plumbfit.text import figures

if TYPE_CHECKING:
    import polars as pl


class Predictions(Holder):
    def predict(self, data: object, *, scale: Scale = "target", unseen: Unseen = "error") -> Floats:
        """One value for each row of `data`; NaN for a missing cell.

        Args:
            data: The rows.
            scale: That of `target`, such as log(price), or the "original", which gives the mean
                of price.
            unseen: A level that the model has not seen is an "error", or gives "nan", with a
                warning that counts such rows.
        """
        roles = NO_ROLES if unseen == "error" else Roles(unseen=unseen)
        rows = self._estimate.inputs.rows(data, None, Purpose.PREDICTIONS, roles)
        return prediction.predict(self._estimate, rows, scale=scale)

    def residuals(self, data: object, y: ArrayLike | None = None) -> Floats:
        """The target, or `y`, less the prediction, for each row of `data`."""
        rows = self._estimate.inputs.rows(data, y, Purpose.RESIDUALS)
        return prediction.predict(self._estimate, rows, residuals=True)

    def score(self, data: object, y: ArrayLike | None = None, weights: Role | None = None) -> float:
        """R² on `data` and `y`, centred as `r2` is, and weighted if there are `weights`."""
        rows = self._estimate.inputs.rows(data, y, Purpose.SCORE, Roles(weights))
        return prediction.score(self._estimate, rows)

    def interval(
        self,
        data: object,
        kind: IntervalKind = "prediction",
        level: float = 0.95,
        weights: Role | None = None,
        *,
        noise: NoiseChoice = "auto",
        scale: Scale = "target",
        unseen: Unseen = "error",
    ) -> "pl.DataFrame":
        """fit, lower, upper, extrapolated and, for a prediction interval, the kind of noise.

        Args:
            data: The rows.
            kind: "prediction" for a new value, or "confidence" for the mean.
            level: The share of such values that the interval should hold.
            weights: The rows' weights, for a prediction interval of a weighted model.
            noise: "even" is normal noise of one size, as in R. "auto" follows the residuals along
                the fitted value instead, if the errors are robust or the noise is clearly uneven.
            scale: As in `predict`.
            unseen: As in `predict`.
        """
        import polars as pl

        interval = prediction.Interval.of(self._estimate, kind, level, noise, scale)
        purpose = Purpose.NOISE if kind == "prediction" else Purpose.PREDICTIONS
        rows = self._estimate.inputs.rows(data, None, purpose, Roles(weights, unseen=unseen))
        results = np.asarray(rows.map(interval, outside=True))
        fit, lower, upper = interval.predictor.finish(results, 3)
        columns = {"fit": fit, "lower": lower, "upper": upper, "extrapolated": results[-1] == 1}
        table = pl.DataFrame(columns)
        return table.with_columns(noise=pl.lit(interval.noise)) if kind == "prediction" else table

    def diagnostics(
        self, data: object, y: ArrayLike | None = None, weights: Role | None = None
    ) -> "pl.DataFrame":
        """residual, studentized, leverage and cooks_distance, for each row.

        Args:
            data: The rows that were fitted, or some of them.
            y: Their target, for a model fitted on arrays.
            weights: Their weights, unless the model knows the column.
        """
        task = prediction.diagnostics_task(self._estimate)
        rows = self._estimate.inputs.rows(data, y, Purpose.FITTED, Roles(weights))
        results = prediction.Predictor.of(self._estimate).finish(np.asarray(rows.map(task)), 4)
        names = "residual", "studentized", "leverage", "cooks_distance"
        return figures.frame(dict(zip(names, results, strict=True)))

    def design(self, data: object) -> "pl.DataFrame":
        """The design matrix of `data`: a column for each term, and NaN in an incomplete row."""
        inputs = self._estimate.inputs
        features = np.arange(len(inputs.terms)) + (not inputs.intercept)
        rows = inputs.rows(data, None, Purpose.PREDICTIONS)
        matrix = np.asarray(rows.map(methodcaller("matrix", features.tolist())))
        return figures.frame(dict(zip(inputs.terms, matrix, strict=True)))

    def to_sql(self, dialect: str = "duckdb", *, scale: Scale = "target") -> str:
        """An expression that scores a table's rows, in any `dialect` that SQLGlot writes.

        `scale` is as in `predict`.
        """
        from plumbfit.export.sql import to_sql

        return to_sql(self._estimate, dialect, scale)

    def to_polars(self, *, scale: Scale = "target") -> "pl.Expr":
        """An expression that scores a Polars table's rows, lazy or not, as `to_sql` does.

        `scale` is as in `predict`.
        """
        from plumbfit.export.polars_expression import to_polars

        return to_polars(self._estimate, scale)
