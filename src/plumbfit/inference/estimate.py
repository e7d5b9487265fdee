"""The record of one fit, which all inference reads. `solving` makes it."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.core.factor import Line, column_lengths
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.projection import Projection, Totals
from plumbfit.design.effects import Effects
from plumbfit.design.inputs import Inputs
from plumbfit.design.roles import Timing
from plumbfit.errors import UnavailableError
from plumbfit.inference.covariance import CLASSICAL, Covariance
from plumbfit.inference.dependencies import dependence_notes
from plumbfit.inference.distributions import ratio, t_quantile, t_tail
from plumbfit.inference.predicting.noise import UNKNOWN, Noise, NoiseSource, VarianceTest
from plumbfit.inference.predicting.smearing import Smearing
from plumbfit.inference.provenance import Provenance
from plumbfit.inference.structure import Instruments, Structure, Test
from plumbfit.phrases import some_of
from plumbfit.solvers.solution import History, Status, Step

_WITHOUT_MOMENTS = (
    "the model has no moments: it has too many terms, or was saved without them. To keep them in "
    "a file, save with moments=True (--moments)"
)
_SELECTED = (
    "the terms were selected on these same rows, which makes errors and p-values too small. Fit "
    "the chosen formula to other rows"
)
_FAR = 0.1  # standard errors from the optimum
NO_TIMING = Timing()


class Run(NamedTuple):
    """How the solver reached the coefficients. See `Solution`."""

    solver: str
    exact: bool
    minimum_norm: bool = False
    status: Status = "converged"
    history: History | None = None
    tried: Floats | None = None


@dataclass(frozen=True, eq=False)
class Estimate:
    """Coefficients, with what is known of their errors. Each figure is computed when first read.

    Features are the terms with the ones always first, even where there is no intercept.
    """

    inputs: Inputs
    line: Line
    penalty: Penalty
    run: Run
    sums: Projection | Totals
    covariance: Covariance = CLASSICAL
    noise_source: NoiseSource = UNKNOWN
    absorbed: int = 0  # degrees of freedom spent on effects that are not among the terms
    provenance: Provenance = field(default_factory=Provenance)
    timing: Timing = NO_TIMING
    structure: Structure | None = None  # with one, `sums` are those of a reduced problem
    selected: bool = False  # whether its terms were chosen by how well they fit its rows
    passed_over: int = 0  # then, how many independent columns were not chosen
    smearing: Smearing | None = None  # read it with `original_scale.smearing_of`
    serial_correlation: float | None = None  # of neighbouring residuals, where it is clear

    def without_rows(self) -> "Estimate":
        """With what its sample of rows shows in place of the sample."""
        return replace(self, noise_source=self.noise, provenance=self.provenance.without_rows())

    # What is there, and what applies

    def need_projection(self, what: str) -> Projection:
        if isinstance(self.sums, Totals):
            raise UnavailableError(f"{what} is not available, as {_WITHOUT_MOMENTS}.")
        return self.sums

    @property
    def projection(self) -> Projection:
        return self.need_projection("This")

    @property
    def objective(self) -> LeastSquares | None:
        """None without the moments."""
        return None if isinstance(self.sums, Totals) else self.sums.objective

    @property
    def moments_as_read(self) -> Moments:
        """Before effects or instruments changed the columns, unless a file lost those."""
        reduction = self.structure and self.structure.reduction
        return reduction.held[1] if reduction else self.projection.objective.moments

    @cached_property
    def refusal(self) -> str | None:
        """Why least-squares inference does not apply, if it does not."""
        if self.penalty:
            return (
                "the fit is penalised or constrained, which biases it. Fit without l2, l1 and "
                "positive"
            )
        if isinstance(self.sums, Totals):
            return _WITHOUT_MOMENTS
        if self.run.exact or self.sums.is_within(_FAR**2 / max(self.df_resid, 1)):
            return None
        return (
            f"{self.run.solver} stopped more than a tenth of a standard error from the optimum. "
            "Use the closed form, or a smaller tol"
        )

    @property
    def errors_withheld(self) -> str | None:
        """Why no term has a standard error, if none has."""
        return self.refusal or (_SELECTED if self.selected else self.covariance.withheld)

    def require(self, what: str, errors: bool = False) -> Projection:
        """Raise unless inference applies and, with `errors`, there is a covariance."""
        if reason := self.errors_withheld if errors else self.refusal:
            raise UnavailableError(f"{what} is withheld, as {reason}.")
        return self.projection

    @property
    def effects(self) -> Effects | None:
        """Any that are absorbed."""
        return self.structure.effects if self.structure else None

    @property
    def instruments(self) -> Instruments | None:
        return self.structure.instruments if self.structure else None

    @property
    def first_stage(self) -> tuple[Test, ...]:
        """For each endogenous term, the test of its instruments under the model's covariance."""
        if self.errors_withheld or not self.instruments:
            return ()
        return self.covariance.first_stage or self.instruments.first_stage

    def refuse_effects(self, what: str, reason: str = "the errors of their values") -> None:
        if self.effects:
            raise UnavailableError(
                f"{what} is not available with absorbed effects, as it needs {reason}. Write the "
                "effects as terms, with C()."
            )

    def refuse_instruments(self, what: str, fix: str) -> None:
        if self.instruments:
            raise UnavailableError(
                f"{what} is not available with instruments, as it holds only for least squares. "
                f"{fix}."
            )

    def instrument_notes(self) -> list[str]:
        tests = self.first_stage
        return self.instruments.weakness(tests) if self.instruments and tests else []

    def dependence_notes(self) -> list[str]:
        if isinstance(self.sums, Totals) or self.penalty:
            return []
        return dependence_notes(self.sums, self.inputs, absorbed=bool(self.effects))

    def covariance_notes(self) -> list[str]:
        """Which terms have no error and why, and anything else that befell the covariance."""
        by_reason: dict[str, list[str]] = {}
        for feature, reason in sorted(self.covariance.unsupported.items()):
            by_reason.setdefault(reason, []).append(self.name_of(feature))
        notes = []
        for reason, names in by_reason.items():
            notes.append(f"No standard error is given for {some_of(names)}, as it would {reason}.")
        return [*notes, *self.covariance.notes]

    # Terms and features

    def terms_of(self, features: Floats) -> Floats:
        return features if self.inputs.intercept else features[..., 1:]

    def features_of(self, terms: Floats) -> Floats:
        return terms if self.inputs.intercept else np.insert(terms, 0, 0.0, axis=-1)

    def name_of(self, feature: int) -> str:
        return self.inputs.terms[feature - (not self.inputs.intercept)]

    # The fit

    @property
    def n(self) -> int:
        return self.sums.n

    @property
    def rank(self) -> int:
        return self.need_projection("rank").rank if self.sums.rank is None else self.sums.rank

    @property
    def df_resid(self) -> int:
        return self.n - self.rank - self.absorbed

    @property
    def df_model(self) -> int:
        return self.rank - self.inputs.intercept

    @property
    def df_errors(self) -> float:
        """The degrees of freedom of t and F."""
        return self.covariance.df or self.df_resid or math.nan

    @property
    def mean_square(self) -> float:
        """σ², in the units of the projection's sums of squares."""
        return self.projection.residual_sum / (self.df_resid or math.nan)

    @property
    def sigma(self) -> float:
        return self.require("sigma").sigma(self.df_resid or math.nan)

    @property
    def adj_r2(self) -> float:
        unexplained = 1 - self.require("adj_r2").r2
        return 1 - unexplained * (self.n - self.is_centred) / (self.df_resid or math.nan)

    @property
    def is_centred(self) -> bool:
        """Whether R² is about the mean."""
        return self.inputs.intercept or bool(self.effects)

    @property
    def loglik(self) -> float:
        self.refuse_instruments("The likelihood", "To compare terms, use test")
        return self.require("loglik").log_likelihood

    @property
    def aic(self) -> float:
        return -2 * self.loglik + 2 * self._parameters

    @property
    def bic(self) -> float:
        return -2 * self.loglik + math.log(self.n) * self._parameters

    @property
    def _parameters(self) -> int:
        return self.n - self.df_resid + 1  # σ is one

    @property
    def noise(self) -> Noise:
        """What is known of the residuals beyond their mean square."""
        return UNKNOWN if self.refusal else self.noise_source.noise

    @property
    def variance_test(self) -> VarianceTest | None:
        """The same as `noise.test`, for less work."""
        return None if self.refusal else self.noise_source.test

    @property
    def null_space(self) -> Floats:
        return self.terms_of(self.need_projection("null_space").factorisation.null_space.T).T.copy()

    @cached_property
    def history(self) -> History:
        """The solver's steps; without any, one step from zero."""
        if self.run.history is not None:
            return self.run.history
        end = self.terms_of(self.line.coef)
        start = self.objective.mse(0 * end) if self.objective and len(end) else math.nan
        steps = [Step(0, 0, 0 * end, start), Step(1, 1, end, self.sums.mse)]
        return History.of(steps, [0.0, math.nan])

    # The coefficients, one entry a term

    @cached_property
    def coef(self) -> Floats:
        coef = self.line.coef.copy()
        if len(aliased := self.sums.aliased):
            coef[aliased] = np.nan
        return _frozen(self.terms_of(coef))

    @property
    def whitened_root(self) -> Floats | float:
        """B with BᵀB the covariance of the whitened coefficients; a number, if they are alike."""
        root = self.covariance.root
        return math.sqrt(self.mean_square) if root is None else root

    @cached_property
    def root(self) -> Floats:
        """R with RᵀR the covariance of the features' coefficients. Read it with `has_error`."""
        return self.require("The standard error", errors=True).root(self.whitened_root)

    @cached_property
    def has_error(self) -> Flags:
        """For each feature, whether it is estimable and the data can support its error."""
        return self.covariance.supported_among(self.projection.estimable)

    @property
    def vcov(self) -> Floats:
        root = self.terms_of(self.root * np.where(self.has_error, 1.0, np.nan))
        return root.T @ root

    @cached_property
    def se(self) -> Floats:
        errors = column_lengths(self.root)
        return _frozen(self.terms_of(np.where(self.has_error, errors, np.nan)))

    @property
    def t(self) -> Floats:
        return ratio(self.coef, self.se)

    @property
    def p(self) -> Floats:
        return t_tail(self.t, self.df_errors)

    def conf_int(self, level: float) -> Floats:
        half = self.se * t_quantile(level, self.df_errors)
        return np.column_stack([self.coef - half, self.coef + half])


def _frozen(array: Floats) -> Floats:
    array.flags.writeable = False
    return array
