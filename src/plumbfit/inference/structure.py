"""What an estimate with absorbed effects or instruments has beyond a plain one."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from plumbfit.errors import UnavailableError

if TYPE_CHECKING:
    from plumbfit.design.effects import Effects
    from plumbfit.inference.reduction import Reduction

_WEAK_BELOW = 10  # Staiger and Stock's rule


class Test(NamedTuple):
    """A χ² statistic or, with `df_resid`, an F statistic."""

    statistic: float
    df: int
    p: float
    df_resid: float | None = None


@dataclass(frozen=True)
class Instruments:
    """The tests assume classical errors. A robust `Covariance` has its own `first_stage`."""

    endogenous: tuple[str, ...]  # the terms, which come first among the slopes
    names: tuple[str, ...]
    first_stage: tuple[Test, ...]  # one for each endogenous term
    weakest: float  # Cragg and Donald's F: that of the combination which is least well predicted
    sargan: Test
    wu_hausman: Test

    def weakness(self, first_stage: tuple[Test, ...]) -> list[str]:
        pairs = zip(self.endogenous, first_stage, strict=True)
        weak = [f"{t.statistic:.3g} for {name}" for name, t in pairs if t.statistic < _WEAK_BELOW]
        if not weak and self.endogenous[1:] and self.weakest < _WEAK_BELOW:
            weak = [f"{self.weakest:.3g} for a combination of the endogenous terms"]
        note = (
            f"The instruments are weak: the first-stage F is {', '.join(weak[:8])}, below "
            f"{_WEAK_BELOW}. The estimates lean toward least squares, and their errors and tests "
            "may mislead."
        )
        return [note] if weak else []


@dataclass(frozen=True)
class Structure:
    effects: "Effects | None"
    instruments: Instruments | None
    r2_within: float = math.nan
    reduction: "Reduction | None" = None  # a file does not hold it

    @property
    def kind(self) -> str:
        return "instruments" if self.instruments else "absorbed effects"

    def need_reduction(self, what: str) -> "Reduction":
        if self.reduction is None:
            raise UnavailableError(
                f"{what} is not available, as the file of a model with {self.kind} holds only the "
                "sums that its errors need. Fit it again on all the rows."
            )
        return self.reduction
