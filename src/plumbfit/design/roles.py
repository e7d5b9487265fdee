"""What serves a fit without being a term, and why rows are read."""

from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from numpy.typing import ArrayLike

Role: TypeAlias = str | ArrayLike
"""A column's name, or one value a row."""


@dataclass(frozen=True, eq=False)
class Roles:
    """Each becomes the field of `Block` with its name; `order` becomes `times`."""

    weights: Role | None = None  # text may also be an expression
    clusters: tuple[Role, ...] = ()
    groups: tuple[Role, ...] = ()  # together they give each row's group or fold
    order: Role | None = None
    panel: Role | None = None
    where: str | None = None


NO_ROLES = Roles()


class Purpose(Enum):
    """Why a fitted model reads rows, which decides what it needs of them."""

    PREDICTIONS = "the features"
    NOISE = "the features and the weights"
    RESIDUALS = "the features and the target"
    SCORE = "the features, the target, and the weights if they are there"
    FITTED = "the rows as the fit took them, `where` included"

    @property
    def has_target(self) -> bool:
        return self not in (Purpose.PREDICTIONS, Purpose.NOISE)

    @property
    def needs_weights(self) -> bool:
        return self in (Purpose.NOISE, Purpose.FITTED)
