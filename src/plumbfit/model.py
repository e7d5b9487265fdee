"""The fitted model that users hold: a front on an `Estimate`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats
from plumbfit.core.objective import LeastSquares
from plumbfit.design.roles import Purpose, Role, Roles
from plumbfit.inference import hypotheses, noise, prediction, solving
from plumbfit.inference import restrictions as restriction_reader
from plumbfit.inference.covariance import Cov
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.prediction import IntervalKind, NoiseChoice
from plumbfit.solvers.solution import History
from plumbfit.text import figures, summary
from plumbfit.text.display import Text

if TYPE_CHECKING:
    import polars as pl


class Model:
    """A fit. It is immutable, and computes each statistic when it is asked for.

    Arrays follow the order of `terms`, with NaN for a dependent column, and for an error that the
    data cannot support. A statistic that does not apply at all raises `UnavailableError` with the
    reason. Several methods take rows:

    - `data` is any table that `fit` takes or, for a model fitted on arrays, X.
    - `y` is the target, for a model fitted on arrays.
    - `weights` is a column's name or one value a row; by default, the model's own column.
    """

    _estimate: Estimate

    def __init__(self, estimate: Estimate) -> None:
        self.__dict__["_estimate"] = estimate

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("A Model is immutable. update() and + give a new one.")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[type["Model"], tuple[Estimate]]:
        return Model, (self._estimate.without_rows(),)

    @property
    def terms(self) -> list[str]:
        return list(self._estimate.inputs.terms)

    @property
    def target(self) -> str:
        """What is predicted, with any transformation: the scale of predictions and residuals."""
        return self._estimate.inputs.target

    @property
    def coef(self) -> Floats:
        return self._estimate.coef

    @property
    def params(self) -> dict[str, float]:
        return dict(zip(self.terms, self.coef.tolist(), strict=True))

    @property
    def se(self) -> Floats:
        return self._estimate.se

    @property
    def t(self) -> Floats:
        return self._estimate.t

    @property
    def p(self) -> Floats:
        """Two-sided."""
        return self._estimate.p

    @property
    def covariance(self) -> Floats:
        return self._estimate.vcov

    def conf_int(self, level: float = 0.95) -> Floats:
        """terms × 2: the lower and the upper end of each coefficient's interval at this `level`."""
        return self._estimate.conf_int(level)

    @property
    def n(self) -> int:
        return self._estimate.n

    @property
    def n_dropped(self) -> int:
        """Rows left out for a missing cell."""
        return self._estimate.inputs.n_dropped

    @property
    def rank(self) -> int:
        return self._estimate.rank

    @property
    def df_resid(self) -> int:
        return self._estimate.df_resid

    @property
    def mse(self) -> float:
        """The weighted mean squared error at `coef`, without any penalty."""
        return self._estimate.sums.mse

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        return self._estimate.sigma

    @property
    def r2(self) -> float:
        """R²; uncentred without an intercept."""
        return self._estimate.sums.r2

    @property
    def adj_r2(self) -> float:
        return self._estimate.adj_r2

    @property
    def f(self) -> float:
        """The Wald test, with the model's covariance, that all but the intercept are zero."""
        return hypotheses.overall_f(self._estimate)

    @property
    def f_p(self) -> float:
        return hypotheses.overall(self._estimate).p

    @property
    def loglik(self) -> float:
        """The Gaussian log-likelihood."""
        return self._estimate.loglik

    @property
    def aic(self) -> float:
        return self._estimate.aic

    @property
    def bic(self) -> float:
        return self._estimate.bic

    @property
    def digits(self) -> float:
        """A cautious estimate of the correct digits in `coef`."""
        return self._estimate.need_projection("digits").digits

    @property
    def null_space(self) -> Floats:
        """terms × k: the directions that leave the fit unchanged. k = 0 means one solution."""
        return self._estimate.null_space

    @property
    def objective(self) -> LeastSquares:
        return self._estimate.need_projection("The objective").objective

    @property
    def converged(self) -> bool:
        return self._estimate.run.status == "converged"

    @property
    def history(self) -> History:
        """The solver's steps. The closed form takes one, from zero."""
        return self._estimate.history

    def table(self, level: float = 0.95) -> "pl.DataFrame":
        """term, coef and, where there is inference, se, t, p, and lower and upper at `level`."""
        return figures.frame(figures.coefficients(self._estimate, level))

    def to_dict(self) -> dict[str, Any]:
        """The attributes as JSON holds them, with None for what is withheld or not finite."""
        return figures.reported(self._estimate)

    def summary(self) -> Text:
        return summary.summarise(self._estimate)

    def explain(self) -> Text:
        """The derivation of the fit, on its own numbers."""
        from plumbfit.text.explanation import explain

        return explain(self._estimate)

    def __str__(self) -> str:
        return str(self.summary())

    def __repr__(self) -> str:
        title = self._estimate.inputs.title[:80]
        return f"<plumbfit.Model {title!r}: {len(self.coef):,} terms, {self.n:,} rows>"

    def _repr_html_(self) -> str | None:
        return self.summary()._repr_html_()

    def test(
        self, restrictions: str | Sequence[str] | ArrayLike, values: ArrayLike | None = None
    ) -> hypotheses.FTest:
        """A joint Wald test, with the model's covariance.

        Args:
            restrictions: Equations such as "x1 = 0, x2 = x3"; a whole term such as "make", which
                gets the type II test; a list of those; or a matrix R, for R·coef = values.
            values: For a matrix, one a row. Zeros by default.
        """
        stated = restriction_reader.read(self._estimate.inputs, restrictions, values)
        return hypotheses.wald(self._estimate, stated)

    def anova(self) -> "pl.DataFrame":
        """Sequential sums of squares by term, with classical F tests, as R's anova."""
        return figures.frame(hypotheses.anova(self._estimate))

    def vif(self) -> "pl.DataFrame":
        """The variance inflation factor of each term but the intercept."""
        return figures.frame(hypotheses.variance_inflation(self._estimate))

    def variance_test(
        self, data: object, y: ArrayLike | None = None, weights: Role | None = None
    ) -> noise.VarianceTest:
        """The Breusch-Pagan test for uneven variance, on `data`, `y` and `weights`."""
        self._estimate.require("The variance test")
        rows = self._estimate.inputs.rows(data, y, Purpose.FITTED, Roles(weights))
        return noise.variance_test(rows, self._estimate.line, self.sigma)

    def predict(self, data: object) -> Floats:
        """One value for each row of `data`, on the scale of `target`; NaN for a missing cell."""
        rows = self._estimate.inputs.rows(data, None, Purpose.PREDICTIONS)
        return prediction.predict(self._estimate, rows)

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
    ) -> "pl.DataFrame":
        """fit, lower, upper, extrapolated and, for a prediction interval, the kind of noise.

        Args:
            data: The rows.
            kind: "prediction" for a new value, or "confidence" for the mean.
            level: The share of such values that the interval should hold.
            weights: The rows' weights, for a prediction interval of a weighted model.
            noise: "even" is normal noise of one size, as in R. "auto" follows the residuals along
                the fitted value instead, if the errors are robust or the noise is clearly uneven.
        """
        interval = prediction.Interval.of(self._estimate, kind, level, noise)
        purpose = Purpose.NOISE if kind == "prediction" else Purpose.PREDICTIONS
        rows = self._estimate.inputs.rows(data, None, purpose, Roles(weights))
        results = np.asarray(rows.map(interval, outside=True))
        fit, lower, upper = interval.predictor.finish(results, 3)
        columns = {"fit": fit, "lower": lower, "upper": upper, "extrapolated": results[-1] == 1}
        return figures.frame(columns, {"noise": interval.noise} if kind == "prediction" else {})

    def diagnostics(
        self, data: object, y: ArrayLike | None = None, weights: Role | None = None
    ) -> "pl.DataFrame":
        """residual, studentized, leverage and cooks_distance, for the rows that were fitted."""
        task = prediction.diagnostics_task(self._estimate)
        rows = self._estimate.inputs.rows(data, y, Purpose.FITTED, Roles(weights))
        results = prediction.Predictor.of(self._estimate).finish(np.asarray(rows.map(task)), 4)
        names = "residual", "studentized", "leverage", "cooks_distance"
        return figures.frame(dict(zip(names, results, strict=True)))

    def update(
        self,
        data: object,
        y: ArrayLike | None = None,
        weights: Role | None = None,
        *,
        na: str | Sequence[str] | None = None,
    ) -> "Model":
        """The exact fit of the model's rows with `data`, `y` and `weights`. `na` is as in `fit`."""
        return Model(solving.update(self._estimate, data, y, weights, na))

    def __add__(self, other: "Model") -> "Model":
        if not isinstance(other, Model):
            return NotImplemented
        return Model(solving.merge(self._estimate, other._estimate))

    def __radd__(self, other: Literal[0]) -> "Model":
        return self if other == 0 else NotImplemented  # so that sum() works

    def with_cov(
        self,
        cov: Cov,
        data: object = None,
        y: ArrayLike | None = None,
        weights: Role | None = None,
        order: Role | None = None,
        panel: Role | None = None,
    ) -> "Model":
        """The same fit with other standard errors.

        Args:
            cov: As in `fit`.
            data: All the rows that were fitted, for any but "classical".
            y: Their target, for a model fitted on arrays.
            weights: Their weights, unless the model knows the column.
            order: Each row's time, for `NeweyWest` and `DriscollKraay`; by default, the model's.
            panel: Each row's unit, for `NeweyWest`; by default, the model's.
        """
        roles = Roles(weights, order=order, panel=panel)
        return Model(solving.with_cov(self._estimate, cov, data, y, roles))

    def save(self, path: str | os.PathLike[str], moments: bool | None = None) -> None:
        """Write the model as JSON, for `load`.

        Args:
            path: The file, which is replaced only once the new one is complete.
            moments: Whether to keep the sums that updates and standard errors need. By default
                they are kept unless they would reveal a row; then a fresh fit warns, and a model
                that was loaded, updated or merged raises `InputError`. The file remembers True.
        """
        from plumbfit.export.saving import save

        save(self._estimate, path, moments)

    def to_sql(self, dialect: str = "duckdb") -> str:
        """An expression that scores a table's rows, in any `dialect` that SQLGlot writes."""
        from plumbfit.export.sql import to_sql

        return to_sql(self._estimate, dialect)


def estimate_of(model: Model) -> Estimate:
    """What lies behind a model, for the parts of plumbfit that are handed one."""
    return model._estimate


def load(path: str | os.PathLike[str]) -> Model:
    """Open the model that `Model.save` wrote to `path`."""
    from plumbfit.export.loading import read

    return Model(read(path))
