"""The fitted model that users hold."""

import math
import os
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.checks import check_number
from plumbfit.core.objective import LeastSquares
from plumbfit.design.roles import Purpose, Roles
from plumbfit.errors import InputError, UnavailableError
from plumbfit.inference import covariance, hypotheses, merging, prediction
from plumbfit.inference.fitted import Errors, Fit
from plumbfit.inference.hypotheses import FTest, VarianceTest
from plumbfit.inference.statistics import Statistics, f_tail, ratio, t_quantile
from plumbfit.solvers.solution import History, Step
from plumbfit.text.display import Text

if TYPE_CHECKING:
    import polars as pl

_REPORTED = (
    "terms", "coef", "se", "t", "p", "params", "n", "n_dropped", "rank", "df_resid", "mse", "sigma",
    "r2", "adj_r2", "f", "f_p", "loglik", "aic", "bic", "null_space", "digits", "converged",
)  # fmt: skip


def _statistic(name: str, doc: str) -> Any:
    return property(lambda model: getattr(model._statistics, name), doc=doc)


class Model:
    """A fit. It is immutable, and computes each statistic when it is asked for.

    Arrays follow the order of `terms`, with NaN for a dependent column. A statistic that does not
    apply raises `UnavailableError` with the reason. Methods that take `data` take X, and where
    needed y and weights, on a model that was fitted on arrays.
    """

    _fit: Fit

    def __init__(self, fit: Fit) -> None:
        self.__dict__["_fit"] = fit

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise AttributeError("A Model is immutable. update() and + give a new one.")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (replace(self._fit, variance=self._uneven_variance),)

    @cached_property
    def _statistics(self) -> Statistics:
        return Statistics(self._fit)

    # The coefficients

    @property
    def terms(self) -> list[str]:
        return list(self._fit.inputs.terms)

    @property
    def target(self) -> str:
        """What is predicted, with any transformation: the scale of predictions and residuals."""
        return self._fit.inputs.target

    @cached_property
    def coef(self) -> Floats:
        fit = self._fit
        coef = fit.line.coef.copy()
        if fit.scores or not (fit.penalty or fit.factor.full_rank):
            coef[fit.aliased] = np.nan
        return _frozen(fit.terms_of(coef))

    @property
    def params(self) -> dict[str, float]:
        return dict(zip(self.terms, self.coef.tolist(), strict=True))

    @cached_property
    def se(self) -> Floats:
        return _frozen(self._statistics.se)

    @property
    def t(self) -> Floats:
        return ratio(self.coef, self.se)

    @property
    def p(self) -> Floats:
        """Two-sided."""
        with np.errstate(over="ignore"):
            return f_tail(self.t**2, 1, self._statistics.df_errors)

    @property
    def covariance(self) -> Floats:
        root = self._fit.terms_of(self._statistics.root * self._statistics.identified)
        return root.T @ root

    def conf_int(self, level: float = 0.95) -> Floats:
        """terms × 2: the lower and the upper end of each coefficient's interval."""
        check_number("level", level, high=1, above=True)
        half = self.se * t_quantile(level, self._statistics.df_errors)
        return np.column_stack([self.coef - half, self.coef + half])

    # The fit

    @property
    def n(self) -> int:
        return self._fit.n

    @property
    def n_dropped(self) -> int:
        """Rows left out for a missing cell."""
        return self._fit.inputs.n_dropped

    rank = _statistic("rank", "The rank of X.")
    df_resid = _statistic("df_resid", "n − rank.")
    mse = _statistic("mse", "The weighted mean squared error at `coef`, without any penalty.")
    sigma = _statistic("sigma", "The residual standard error.")
    r2 = _statistic("r2", "R²; uncentred without an intercept.")
    adj_r2 = _statistic("adj_r2", "R² adjusted for the number of terms.")
    f = _statistic("f", "The classical F statistic against the intercept alone.")
    f_p = _statistic("f_p", "The p-value of `f`.")
    loglik = _statistic("loglik", "The Gaussian log-likelihood.")
    digits = _statistic("digits", "A cautious estimate of the correct digits in `coef`.")

    @property
    def aic(self) -> float:
        return self._statistics.criterion(2)

    @property
    def bic(self) -> float:
        return self._statistics.criterion(math.log(self.n))

    @property
    def null_space(self) -> Floats:
        """terms × k: the directions that leave the fit unchanged. k = 0 means one solution."""
        objective = self._fit.need_objective("null_space")
        return objective.terms_of(objective.factor.null_space).copy()

    @property
    def objective(self) -> LeastSquares:
        return self._fit.need_objective("The objective")

    @property
    def converged(self) -> bool:
        return self._fit.status == "converged"

    @cached_property
    def history(self) -> History:
        """The solver's steps. The closed form takes one, from zero."""
        fit = self._fit
        if fit.history is not None:
            return fit.history
        end = fit.terms_of(fit.line.coef)
        start = fit.objective.mse(0 * end) if fit.objective else math.nan
        return History.of([Step(0, 0, 0 * end, start), Step(1, 1, end, self.mse)], [0.0, math.nan])

    # Tables and text

    def table(self, level: float = 0.95) -> "pl.DataFrame":
        """term, coef, se, t, p, lower and upper; only the first two where there is no inference."""
        columns = {"term": self.terms, "coef": self.coef}
        if not (self._statistics.refusal or self._fit.errors.withheld):
            lower, upper = self.conf_int(level).T
            columns |= {"se": self.se, "t": self.t, "p": self.p, "lower": lower, "upper": upper}
        return _frame(columns)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as JSON holds them, with None for what is withheld or not finite."""
        from plumbfit.text.summary import plain

        def reported(name: str) -> Any:
            try:
                return plain(getattr(self, name))
            except UnavailableError:
                return None

        fit = self._fit
        history = {name: plain(getattr(self.history, name)) for name in ("epoch", "mse", "coef")}
        details = {
            "target": self.target,
            "solver": fit.solver,
            "cov": fit.errors.label,
            "history": history,
        }
        return {name: reported(name) for name in _REPORTED} | details

    def summary(self) -> Text:
        from plumbfit.text.summary import summarise

        return summarise(self)

    def explain(self) -> Text:
        """The derivation of the fit, on its own numbers."""
        from plumbfit.text.explanation import explain

        return explain(self._fit)

    def __str__(self) -> str:
        return str(self.summary())

    def __repr__(self) -> str:
        return (
            f"<plumbfit.Model {self._fit.inputs.title[:80]!r}: {len(self.coef):,} terms, "
            f"{self.n:,} rows>"
        )

    def _repr_html_(self) -> str | None:
        return self.summary()._repr_html_()

    # Tests

    def test(self, restrictions: Any, values: Any = None) -> FTest:
        """A joint test: "x1 = 0, x2 = x3", a category, a list of those, or R·coef = values."""
        return hypotheses.wald(self._fit, self._statistics, restrictions, values)

    def anova(self) -> "pl.DataFrame":
        """Sequential sums of squares by term, with classical F tests, as R's anova."""
        return _frame(hypotheses.anova(self._fit, self._statistics))

    def vif(self) -> "pl.DataFrame":
        """The variance inflation factor of each term but the intercept."""
        inputs = self._fit.inputs
        return _frame(
            {
                "term": inputs.terms[inputs.intercept :],
                "vif": hypotheses.variance_inflation(self._fit),
            }
        )

    def variance_test(self, data: Any, y: Any = None, weights: Any = None) -> VarianceTest:
        """The Breusch-Pagan test for uneven variance, on these rows."""
        self._statistics.require("The variance test")
        return hypotheses.variance_test(
            self._fit, self._fit.inputs.rows(data, y, Purpose.FITTED, Roles(weights))
        )

    @cached_property
    def _uneven_variance(self) -> VarianceTest | None:
        """The same test on the sample of rows that the fit set aside."""
        sample = self._fit.variance
        if sample is None or isinstance(sample, VarianceTest):
            return sample
        return None if self._statistics.refusal else hypotheses.variance_test(self._fit, sample)

    # Rows

    def predict(self, data: Any) -> Floats:
        """One value a row, on the scale of `target`; NaN for a row with a missing cell."""
        result: Floats = prediction.predict(
            self._fit, self._fit.inputs.rows(data, None, Purpose.PREDICTIONS)
        )
        return result

    def residuals(self, data: Any, y: Any = None) -> Floats:
        rows = self._fit.inputs.rows(data, y, Purpose.RESIDUALS)
        result: Floats = prediction.predict(self._fit, rows, residuals=True)
        return result

    def score(self, data: Any, y: Any = None, weights: Any = None) -> float:
        """R² on these rows: weighted if they have the model's weights, and centred as `r2` is."""
        return prediction.score(
            self._fit, self._fit.inputs.rows(data, y, Purpose.SCORE, Roles(weights))
        )

    def interval(
        self, data: Any, kind: str = "prediction", level: float = 0.95, weights: Any = None
    ) -> "pl.DataFrame":
        """fit, lower, upper, and whether a number lies outside the range that was fitted."""
        task = prediction.interval_task(self._fit, self._statistics, kind, level)
        rows = self._fit.inputs.rows(
            data,
            None,
            Purpose.NOISE if kind == "prediction" else Purpose.PREDICTIONS,
            Roles(weights),
        )
        results = np.asarray(rows.map(task, outside=True))
        fit, lower, upper = prediction.Predictor.of(self._fit).finish(results, 3)
        return _frame(
            {"fit": fit, "lower": lower, "upper": upper, "extrapolated": results[-1] == 1}
        )

    def diagnostics(self, data: Any, y: Any = None, weights: Any = None) -> "pl.DataFrame":
        """For the fitted rows: residual, studentized (R's rstudent), leverage, cooks_distance."""
        task = prediction.diagnostics_task(self._fit, self._statistics)
        results = np.asarray(
            self._fit.inputs.rows(data, y, Purpose.FITTED, Roles(weights)).map(task)
        )
        names = "residual", "studentized", "leverage", "cooks_distance"
        return _frame(
            dict(zip(names, prediction.Predictor.of(self._fit).finish(results, 4), strict=True))
        )

    # New models

    def update(self, data: Any, y: Any = None, weights: Any = None, *, na: Any = None) -> "Model":
        """The exact fit of this model's rows and these together."""
        return Model(merging.update(self._fit, data, y, weights, na))

    def __add__(self, other: "Model") -> "Model":
        return (
            Model(merging.merge(self._fit, other._fit))
            if isinstance(other, Model)
            else NotImplemented
        )

    def __radd__(self, other: int) -> "Model":
        return self if other == 0 else NotImplemented  # so that sum() works

    def with_cov(
        self, cov: Any, data: Any = None, y: Any = None, weights: Any = None, order: Any = None
    ) -> "Model":
        """The same fit with other standard errors. Robust ones need all the fitted rows."""
        cov, fit = covariance.checked(cov), self._fit
        if cov == "classical":
            return Model(replace(fit, errors=Errors()))
        self._statistics.require("A covariance")
        if data is None:
            raise InputError("Robust errors are computed from the rows, so pass the data as well.")
        rows = fit.inputs.rows(
            data, y, Purpose.FITTED, Roles(weights, covariance.cluster_ids(cov), order=order)
        )
        errors = covariance.estimate(fit, cov, rows)
        if abs(prediction.score(fit, rows) - self.r2) > 1e-6:
            raise InputError(
                "These are not the rows that were fitted: their R² differs. Pass those."
            )
        return Model(replace(fit, errors=errors))

    # Handing it on

    def save(self, path: str | os.PathLike[str], moments: bool | None = None) -> None:
        """Write versioned JSON. By default the moments go in unless they would reveal a row."""
        from plumbfit.export.saving import save

        save(self, path, moments)

    def to_sql(self, dialect: str = "duckdb") -> str:
        """An expression that scores a table's rows, in any dialect that SQLGlot writes."""
        from plumbfit.export.sql import to_sql

        return to_sql(self._fit, dialect)


def _frozen(array: Floats) -> Floats:
    array.flags.writeable = False
    return array


def _frame(columns: dict[str, Any]) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(
        columns, schema_overrides={"term": pl.String} if "term" in columns else None
    )
