"""What every solver returns."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.factor import Line
from plumbfit.errors import ConvergenceWarning, InputError, warn

Status: TypeAlias = Literal[
    "converged",
    "completed",
    "max_epochs",
    "stopped",
    "boundary",
    "saddle",
    "unstable",
    "hovered",
    "diverged",
]
"""A run is "completed" when it had no stopping rule, and ran the epochs that were asked for.
SGD "hovered" when it stayed bounded, but ended above its start. It is "unstable" when it ran its
epochs and ended below its start, but more of them would diverge."""


class DivergenceError(InputError):
    """The learning rate was too high. The message names one that is safe."""

    history: "History | None" = None  # the steps that it took
    status: Status = "diverged"


class Step(NamedTuple):
    """A point on a solver's way, as a callback sees it."""

    epoch: float
    updates: int
    coef: Floats
    mse: float
    row: int = -1  # see `History`


@dataclass(frozen=True)
class History:
    """Recorded steps, from the start to the end. For a search, `epoch` counts points tried.

    `row` is the one that SGD drew for each step's last update, from 0 among the rows that were
    fitted, and −1 at the start. Other solvers and loaded models have None.
    """

    epoch: Floats
    updates: Floats
    seconds: Floats
    mse: Floats
    coef: Floats  # steps × terms
    row: Integers | None = None

    def __post_init__(self) -> None:
        for array in vars(self).values():
            if array is not None:
                array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.epoch)

    @classmethod
    def of(cls, steps: list[Step], seconds: list[float]) -> "History":
        epoch, updates, coef, mse, row = (np.array(p, float) for p in zip(*steps, strict=True))
        drawn = row.astype(int) if row[-1] >= 0 else None
        return cls(epoch, updates, np.array(seconds), mse, coef, drawn)


@dataclass(slots=True)
class Solution:
    """Where a solver ended, and why.

    Args:
        coef: One value a term, the intercept first if there is one.
        status: Why it ended. Any but "converged" and "completed" gives a warning or an error.
        message: What that says: why it stopped short, and the fix.
        history: The steps, if any were recorded.
        line: `coef` from a factorisation, with a level that does not cancel.
        tried: A sample of a search's points.
        exact: Claims that `coef` is the minimiser to rounding, so that the fit's statistics may
            be read from the factorisation.
        minimum_norm: Claims that it is the shortest of equally good fits.
    """

    coef: Floats
    status: Status = "converged"
    message: str = ""
    history: History | None = field(default=None, repr=False)
    line: Line | None = field(default=None, repr=False)
    tried: Floats | None = field(default=None, repr=False)
    exact: bool = field(default=False, repr=False)
    minimum_norm: bool = field(default=False, repr=False)

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def failed(self) -> bool:
        """Whether the rate was too high to give a fit."""
        return self.status in ("hovered", "diverged")

    @property
    def value(self) -> float:
        """The last recorded loss."""
        return float(self.history.mse[-1]) if self.history else np.nan

    def report(self) -> None:
        """Raise if the run failed, and warn if it stopped short."""
        if self.failed:
            error = DivergenceError(self.message)
            error.history, error.status = self.history, self.status
            raise error
        if self.status not in ("converged", "completed"):
            warn(self.message, ConvergenceWarning)
