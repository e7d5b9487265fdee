"""What a model can say without rows."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from plumbfit.arrays import Floats
from plumbfit.core.objectives.objective import LeastSquares
from plumbfit.errors import UnavailableError
from plumbfit.inference.conclusions import hypotheses
from plumbfit.model.by_term import ByTerm
from plumbfit.model.holder import Holder
from plumbfit.solvers.solution import History
from plumbfit.text import figures, summary
from plumbfit.text.display import Text

if TYPE_CHECKING:
    import polars as pl

_REPORTED = (
    "terms", "coef", "se", "t", "p", "params", "n", "n_dropped", "rank", "df_resid", "mse",
    "sigma", "r2", "adj_r2", "f", "f_p", "loglik", "aic", "bic", "null_space", "digits",
    "converged", "target",
)  # fmt: skip


class Figures(Holder):
    def _by_term(self, values: Floats, axes: int = 1) -> ByTerm:
        named = values.view(ByTerm)
        named.inputs, named.axes = self._estimate.inputs, axes
        return named

    @property
    def terms(self) -> list[str]:
        """The coefficients' names, in order."""
        return list(self._estimate.inputs.terms)

    @property
    def target(self) -> str:
        """What is predicted, with any transformation: the scale of predictions and residuals."""
        return self._estimate.inputs.target

    @property
    def coef(self) -> ByTerm:
        """The coefficients. Like `se`, `t` and `p`, it takes a term's name too: `coef["age"]`."""
        return self._by_term(self._estimate.coef)

    @property
    def params(self) -> dict[str, float]:
        """Each term's coefficient, by name."""
        return dict(zip(self.terms, self.coef.tolist(), strict=True))

    @property
    def se(self) -> ByTerm:
        """The standard errors."""
        return self._by_term(self._estimate.se)

    @property
    def t(self) -> ByTerm:
        """Each coefficient over its standard error."""
        return self._by_term(self._estimate.t)

    @property
    def p(self) -> ByTerm:
        """The two-sided p-value of each `t`."""
        return self._by_term(self._estimate.p)

    @property
    def covariance(self) -> ByTerm:
        """terms × terms: the covariance of the coefficients."""
        return self._by_term(self._estimate.vcov, 2)

    def conf_int(self, level: float = 0.95) -> ByTerm:
        """terms × 2: the lower and the upper end of each coefficient's interval at this `level`."""
        return self._by_term(self._estimate.conf_int(level))

    @property
    def n(self) -> int:
        """The rows that were fitted."""
        return self._estimate.n

    @property
    def n_dropped(self) -> int:
        """Rows left out for a missing cell."""
        return self._estimate.inputs.n_dropped

    @property
    def rank(self) -> int:
        """The number of independent terms."""
        return self._estimate.rank

    @property
    def df_resid(self) -> int:
        """The rows, less the rank and the degrees of freedom of any absorbed effects."""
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
        """R², adjusted for the degrees of freedom."""
        return self._estimate.adj_r2

    @property
    def f(self) -> float:
        """The Wald test, with the model's covariance, that all but the intercept are zero."""
        return hypotheses.overall_f(self._estimate)

    @property
    def f_p(self) -> float:
        """The p-value of `f`."""
        return hypotheses.overall(self._estimate).p

    @property
    def loglik(self) -> float:
        """The Gaussian log-likelihood."""
        return self._estimate.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in R, `sigma` counts as a parameter."""
        return self._estimate.aic

    @property
    def bic(self) -> float:
        """The Bayesian criterion, with the parameters of `aic`."""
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
        """What was minimised, with its gradient and Hessian."""
        return self._estimate.need_projection("The objective").objective

    @property
    def converged(self) -> bool:
        """Whether the solver met its stopping rule."""
        return self._estimate.run.status == "converged"

    @property
    def history(self) -> History:
        """The solver's steps. The closed form takes one, from zero."""
        return self._estimate.history

    def table(self, level: float = 0.95) -> "pl.DataFrame":
        """term, coef and, where there is inference, se, t, p, and lower and upper at `level`."""
        return figures.whole_table(figures.coefficients(self._estimate, level))

    def to_dict(self) -> dict[str, Any]:
        """The attributes as JSON holds them, with None for what is withheld or not finite."""
        estimate, found = self._estimate, dict.fromkeys(_REPORTED)
        for name in _REPORTED:
            with suppress(UnavailableError):
                found[name] = getattr(self, name)
        found |= {"solver": estimate.run.solver, "cov": estimate.covariance.label}
        found["history"] = {name: getattr(self.history, name) for name in ("epoch", "mse", "coef")}
        return dict(figures.plain(found | figures.of_structure(estimate)))

    def summary(self) -> Text:
        """The coefficient table, the fit's scores, and what a reader should know."""
        return summary.summarise(self._estimate)

    def explain(self, learning_rate: float | None = None) -> Text:
        """The derivation of the fit on its own numbers, and the first steps of gradient descent.

        Args:
            learning_rate: For those steps. By default, a round one at which they are stable.
        """
        from plumbfit.text.explanation import explain

        return explain(self._estimate, learning_rate)

    def __str__(self) -> str:
        return str(self.summary())

    def __repr__(self) -> str:
        title = self._estimate.inputs.title[:80]
        return f"<plumbfit.Model {title!r}: {len(self.coef):,} terms, {self.n:,} rows>"

    def _repr_html_(self) -> str | None:
        return self.summary()._repr_html_()
