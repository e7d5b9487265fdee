"""A least-squares problem, read from the user's data and ready for any solver."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from plumbfit.core.data.rows import InMemory, RowSource
from plumbfit.core.data.sampling import SAMPLE_ROWS
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.objectives.wide import WideLeastSquares
from plumbfit.design.inputs import Inputs
from plumbfit.design.roles import Timing
from plumbfit.errors import InputError, warn
from plumbfit.inference import solving
from plumbfit.inference.covariance import Cov, checked
from plumbfit.inference.estimate import NO_TIMING
from plumbfit.inference.predicting.noise import UNEVEN_FROM_ROWS
from plumbfit.model import Model
from plumbfit.solvers.driver import Solver

if TYPE_CHECKING:
    from plumbfit.inference.reduction import Reduction


@dataclass(slots=True)
class Problem:
    """`sample` is a copy of some of the rows, spread evenly over all, from `core.data.sampling`.

    The model keeps it, and learns from it whether and how the noise is uneven only when asked.
    """

    inputs: Inputs
    objective: LeastSquares | WideLeastSquares
    rows: RowSource
    sample: RowSource | None = None
    reduction: "Reduction | None" = None  # whose problem the objective is

    def fit(
        self, solver: Solver | None, cov: Cov = "classical", timing: Timing = NO_TIMING
    ) -> Model:
        estimate = solving.solve(
            self.inputs, self.objective, solver, self.sample, timing, self.reduction
        )
        if self.sample is None and not (estimate.refusal or self.reduction):
            at_hand = isinstance(self.rows, InMemory) and estimate.n >= UNEVEN_FROM_ROWS
            if at_hand or cov != "classical":
                estimate = solving.with_noise_from(estimate, self.rows)
        if cov != "classical":
            estimate = solving.with_robust(estimate, cov, self.rows)
        for note in estimate.instrument_notes():
            warn(note)
        if self.inputs.transforms_target and estimate.n > SAMPLE_ROWS:
            from plumbfit.inference.predicting.original_scale import with_smearing_at_hand

            estimate = with_smearing_at_hand(estimate, self.rows)
        if timing.order is not None and isinstance(cov, str):
            from plumbfit.inference.conclusions.autocorrelation import with_serial_correlation

            estimate = with_serial_correlation(estimate, self.rows)
        return Model(estimate)


def checked_cov(cov: Cov, penalty: Penalty) -> Cov:
    cov = checked(cov)
    if penalty and cov != "classical":
        raise InputError("A penalised or constrained fit has no standard errors, so leave out cov.")
    return cov
