"""A least-squares problem, read from the user's data and ready for any solver."""

from dataclasses import dataclass
from typing import Any

from plumbfit.core.objective import LeastSquares, Penalty
from plumbfit.core.rows import RowSource
from plumbfit.core.wide import WideLeastSquares
from plumbfit.design.inputs import Inputs
from plumbfit.errors import InputError
from plumbfit.inference import covariance
from plumbfit.inference.fitted import Errors, solve
from plumbfit.model import Model
from plumbfit.solvers.driver import Solver


@dataclass(slots=True)
class Problem:
    inputs: Inputs
    objective: LeastSquares | WideLeastSquares
    rows: RowSource
    sample: RowSource | None = None  # a few rows, for the summary's test of uneven variance

    def fit(self, solver: Solver | None, cov: covariance.Cov = "classical") -> Model:
        fit = solve(self.inputs, self.objective, solver)
        fit.variance = self.sample
        model = Model(fit)
        if cov != "classical":
            refusal = model._statistics.refusal
            fit.errors = (
                Errors(str(cov) if isinstance(cov, str) else "robust", withheld=refusal)
                if refusal
                else covariance.estimate(fit, cov, self.rows)
            )
        return model


def checked_cov(cov: Any, penalty: Penalty) -> covariance.Cov:
    checked = covariance.checked(cov)
    if penalty and checked != "classical":
        raise InputError("A penalised or constrained fit has no standard errors, so leave out cov.")
    return checked
