"""How well a model fits, and how sure its coefficients are. Each figure is computed on demand."""

import math
from functools import cached_property

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.factor import rescaled
from plumbfit.errors import UnavailableError
from plumbfit.inference.fitted import WITHOUT_MOMENTS, Fit

_FAR = 0.1  # standard errors from the optimum


class Statistics:
    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    @cached_property
    def refusal(self) -> str | None:
        """Why least-squares inference does not apply, if it does not."""
        fit = self._fit
        if fit.penalty:
            return (
                "the fit is penalised or constrained, which biases it. Fit without l2, l1 and "
                "positive"
            )
        if fit.objective is None:
            return WITHOUT_MOMENTS
        if fit.exact:
            return None
        objective = fit.objective
        excess = max(objective.excess(fit.terms_of(fit.line.coef)) - objective.resolution, 0.0)
        if excess * max(self.df_resid, 1) <= _FAR**2 * objective.minimum:
            return None
        return (
            f"{fit.solver} stopped more than a tenth of a standard error from the optimum. "
            "Use the closed form, or a smaller tol"
        )

    def require(self, what: str, errors: bool = False) -> None:
        """Raise unless inference applies and, with `errors`, there is a covariance."""
        if reason := self.refusal or (errors and self._fit.errors.withheld):
            raise UnavailableError(f"{what} is withheld, as {reason}.")

    @property
    def rank(self) -> int:
        scores = self._fit.scores
        return (
            scores.rank
            if scores and scores.rank is not None
            else self._fit.need_objective("rank").factor.rank
        )

    @property
    def df_resid(self) -> int:
        return self._fit.n - self.rank

    @property
    def df_model(self) -> int:
        return self.rank - self._fit.inputs.intercept

    @property
    def df_errors(self) -> float:
        """The degrees of freedom of t and F."""
        return self._fit.errors.df or self.df_resid or math.nan

    @cached_property
    def residual_sum(self) -> float:
        return self._fit.residual_sum()

    @property
    def variance(self) -> float:
        """σ², in the frame's units."""
        return self.residual_sum / self.df_resid if self.df_resid else math.nan

    @property
    def mse(self) -> float:
        fit = self._fit
        return (
            fit.scores.mse
            if fit.scores
            else fit.need_objective("mse").mean_square(self.residual_sum)
        )

    @property
    def _explained(self) -> float:
        if (
            self._fit.exact and not self._fit.penalty
        ):  # a sum of squares, where a difference would cancel
            return float(np.square(self._fit.factor.projections[1:]).sum())
        return float(self._fit.factor.spreads[-1]) - self.residual_sum

    @property
    def r2(self) -> float:
        if self._fit.scores:
            return self._fit.scores.r2
        total = self._explained + self.residual_sum
        return (
            self._explained / total if self._fit.factor.spreads[-1] > 0 and total > 0 else math.nan
        )

    @property
    def sigma(self) -> float:
        self.require("sigma")
        moments = self._fit.factor.moments
        return math.sqrt(self.variance) / math.sqrt(moments.weight_scale) / float(moments.scale[-1])

    @property
    def adj_r2(self) -> float:
        self.require("adj_r2")
        rows = self._fit.n - self._fit.inputs.intercept
        return 1 - (1 - self.r2) * rows / self.df_resid if self.df_resid else math.nan

    @property
    def f(self) -> float:
        self.require("f")
        return (
            float(ratio(self._explained / self.df_model, self.variance))
            if self.df_model
            else math.nan
        )

    @property
    def f_p(self) -> float:
        return float(f_tail(self.f, self.df_model, self.df_resid))

    @property
    def loglik(self) -> float:
        self.require("loglik")
        moments = self._fit.factor.moments
        if not self.residual_sum:
            return math.inf
        units = math.log(moments.weight_scale) + 2 * math.log(moments.scale[-1])
        log_mean = math.log(self.residual_sum / moments.n) - units
        return (moments.log_weights - moments.n * (math.log(2 * math.pi) + 1 + log_mean)) / 2

    def criterion(self, cost: float) -> float:
        """AIC or BIC, for this cost a parameter. σ counts as one."""
        return -2 * self.loglik + cost * (self.rank + 1)

    def mixed(self, whitened: Floats) -> Floats:
        """B·whitened, where BᵀB is the covariance of the whitened coefficients."""
        self.require("The covariance", errors=True)
        return (
            whitened * math.sqrt(self.variance)
            if self._fit.errors.meat is None
            else self._meat_root @ whitened
        )

    @cached_property
    def _meat_root(self) -> Floats:
        assert self._fit.errors.meat is not None
        values, vectors = np.linalg.eigh(self._fit.errors.meat)
        root: Floats = (vectors * np.sqrt(np.maximum(values, 0))).T
        return root

    @cached_property
    def root(self) -> Floats:
        """R with RᵀR the covariance of the features' coefficients, in the user's units."""
        self.require("The standard error", errors=True)
        factor = self._fit.factor
        scale = factor.moments.scale
        return rescaled(self.mixed(factor.inverse_root), scale[:-1], scale[-1])

    @cached_property
    def identified(self) -> Floats:
        """One for each feature that has an error, and NaN for the others."""
        factor = self._fit.factor
        unknown = factor.null_space.any(axis=1) if self._fit.minimum_norm else factor.pivots == 0
        return np.where(unknown, np.nan, 1.0)

    @property
    def se(self) -> Floats:
        unit = np.ldexp(1.0, np.frexp(np.abs(self.root).max(axis=0, initial=0.0))[1])
        return self._fit.terms_of(np.linalg.norm(self.root / unit, axis=0) * unit * self.identified)

    @property
    def digits(self) -> float:
        fit = self._fit
        objective = fit.need_objective("digits")
        objective.require_smooth("digits needs the exact optimum, which")
        factor = objective.penalised_factor
        digits = factor.digits()
        if not factor.full_rank and not fit.drops_dependent:
            lost = np.linalg.cond(factor.null_space[1:]) * np.abs(factor.null_space[1:]).max()
            spread = factor.lengths[1:-1][factor.lengths[1:-1] > 0]
            return max(
                min(digits, 14 - math.log10(lost * spread.max(initial=1) / spread.min(initial=1))),
                0.0,
            )
        if fit.exact:
            return digits
        lengths = objective.terms_of(factor.lengths[:-1] / factor.moments.scale[:-1])
        error = np.abs((fit.terms_of(fit.line.coef) - objective.optimum) * lengths).max()
        size = np.abs(objective.optimum * lengths).max()
        return max(-math.log10(error / size + 10**-digits), 0.0) if size else 15.0 * (not error)


def ratio(top: Floats | float, bottom: Floats | float) -> Floats:
    """top/bottom, with infinity or NaN rather than a warning for a perfect fit."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.divide(top, bottom))


def f_tail(f: Floats | float, df: Floats | float, df_errors: float) -> Floats:
    from scipy import special

    return np.asarray(special.fdtrc(df, df_errors, f))


def t_quantile(level: float, df: float) -> float:
    """How many standard errors an interval reaches on each side."""
    from scipy import special

    return float(-special.stdtrit(df, (1 - level) / 2))
