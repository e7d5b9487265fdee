"""The one place where solvers ask an objective what it can do."""

from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from plumbfit.core.objectives.capabilities import Capability
from plumbfit.core.objectives.functions import UserFunction
from plumbfit.core.objectives.objective import LeastSquares, Objective
from plumbfit.core.objectives.wide import AnyLeastSquares, WideLeastSquares
from plumbfit.errors import InputError

Interface = TypeVar("Interface")


@dataclass(frozen=True)
class Need(Generic[Interface]):
    """A capability, with the type whose methods an objective that claims it must have."""

    capability: Capability

    def of(self, objective: Objective) -> Interface | None:
        """The objective, if it is capable. One that claims nothing is taken as merely smooth."""
        claimed = getattr(objective, "capabilities", Capability.SMOOTH)
        return cast(Interface, objective) if self.capability in claimed else None

    def require(self, objective: Objective, refusal: str) -> Interface:
        if (capable := self.of(objective)) is None:
            raise InputError(refusal)
        return capable


SMOOTH = Need[Objective](Capability.SMOOTH)
LEAST_SQUARES = Need[AnyLeastSquares](Capability.LEAST_SQUARES)
MOMENTS = Need[LeastSquares](Capability.MOMENTS)
OPTIMUM = Need[LeastSquares](Capability.OPTIMUM)
ROWS = Need[AnyLeastSquares](Capability.ROWS)
ARRAYS = Need[AnyLeastSquares](Capability.ARRAYS)
PRODUCTS = Need[WideLeastSquares](Capability.PRODUCTS)
FUNCTION = Need[UserFunction](Capability.FUNCTION)
EXAMPLES = Need[UserFunction](Capability.EXAMPLES)


def require_smooth(method: str, objective: Objective) -> None:
    if SMOOTH.of(objective) is None:
        raise InputError(
            f"{method} cannot minimise an objective with l1 or positive, which has corners. "
            'Use solver="auto", which picks coordinate descent.'
        )
