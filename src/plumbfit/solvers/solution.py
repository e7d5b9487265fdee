"""What every solver returns."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.factor import Line
from plumbfit.errors import ConvergenceWarning, InputError, warn

Status: TypeAlias = Literal["converged", "max_epochs", "stopped", "boundary", "saddle", "diverged"]


class DivergenceError(InputError):
    """The learning rate was too high. The message names one that is safe."""


class Step(NamedTuple):
    """A point on a solver's way, as a callback sees it."""

    epoch: float
    updates: int
    coef: Floats
    mse: float


@dataclass(frozen=True)
class History:
    """Recorded steps, from the start to the end. For a search, `epoch` counts points tried."""

    epoch: Floats
    updates: Floats
    seconds: Floats
    mse: Floats
    coef: Floats  # steps × terms

    def __post_init__(self) -> None:
        for array in vars(self).values():
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.epoch)

    @classmethod
    def of(cls, steps: list[Step], seconds: list[float]) -> "History":
        epoch, updates, coef, mse = (np.array(part, float) for part in zip(*steps, strict=True))
        return cls(epoch, updates, np.array(seconds), mse, coef)


@dataclass(slots=True)
class Solution:
    """Where a solver ended, and why. `message` explains any status but "converged".

    `exact` claims that `coef` is the minimiser to rounding, so that the fit's statistics may be
    read from the factorisation. `minimum_norm` claims that it is the shortest of equally good fits.
    """

    coef: Floats
    status: Status = "converged"
    message: str = ""
    history: History | None = field(default=None, repr=False)  # None: no steps were recorded
    line: Line | None = field(default=None, repr=False)  # `coef`, with a level that does not cancel
    tried: Floats | None = field(default=None, repr=False)  # a sample of a search's points
    exact: bool = field(default=False, repr=False)
    minimum_norm: bool = field(default=False, repr=False)

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def value(self) -> float:
        """The last recorded loss."""
        return float(self.history.mse[-1]) if self.history else np.nan

    def report(self) -> None:
        """Raise if the run diverged, and warn if it stopped short."""
        if self.status == "diverged":
            raise DivergenceError(self.message)
        if not self.converged:
            warn(self.message, ConvergenceWarning)
