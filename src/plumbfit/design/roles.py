"""What serves a fit without being a term, and why rows are read."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal, NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from plumbfit.checks import check_choice
from plumbfit.errors import InputError

Role: TypeAlias = str | ArrayLike
"""A column's name, or one value a row."""

Unseen: TypeAlias = Literal["error", "nan"]
"""What comes of a row with a level that the model has not seen."""


@dataclass(frozen=True, eq=False)
class Roles:
    """Each becomes the field of `Block` with its name; `order` becomes `times`."""

    weights: Role | None = None  # text may also be an expression
    clusters: tuple[Role, ...] = ()
    groups: tuple[Role, ...] = ()  # together they give each row's group or fold
    order: Role | None = None
    panel: Role | None = None
    where: str | None = None
    unseen: Unseen = "error"

    def __post_init__(self) -> None:
        check_choice("unseen", self.unseen, ("error", "nan"))


NO_ROLES = Roles()


class Timing(NamedTuple):
    """The `order` and `panel` that a model was given: a column's name, or "" for other values."""

    order: str | None = None
    panel: str | None = None

    @classmethod
    def of(cls, order: Role | None, panel: Role | None) -> "Timing":
        return cls(text_of(order), text_of(panel))

    def merged(self, other: "Timing") -> "Timing":
        return Timing(*(a if a == b else "" for a, b in zip(self, other, strict=True)))

    def recalled(self, roles: Roles, with_panel: bool) -> Roles:
        """The roles, with these columns wherever they give none."""
        order = _recalled("order", roles.order, self.order)
        panel = _recalled("panel", roles.panel, self.panel) if with_panel else roles.panel
        return replace(roles, order=order, panel=panel)


def text_of(role: Role | None) -> str | None:
    """What a model can keep of a role: "" if it was given as values."""
    return role if role is None or isinstance(role, str) else ""


def _recalled(role: str, given: Role | None, column: str | None) -> Role | None:
    if given is None and column == "":
        raise InputError(
            f"This model was fitted with {role}=, but knows no one column for it. Pass {role}= "
            "again."
        )
    return column if given is None else given


class Purpose(Enum):
    """Why a fitted model reads rows, which decides what it needs of them."""

    PREDICTIONS = "the features"
    NOISE = "the features and the weights"
    RESIDUALS = "the features and the target"
    SCORE = "the features, the target, and the weights if they are there"
    AVERAGES = "the features, and `where` if its columns are there"
    FITTED = "the rows as the fit took them, `where` included"

    @property
    def has_target(self) -> bool:
        return self not in (Purpose.PREDICTIONS, Purpose.NOISE, Purpose.AVERAGES)

    @property
    def is_pooled(self) -> bool:
        """Whether the rows are summed, so that a total among them does harm."""
        return self in (Purpose.FITTED, Purpose.SCORE, Purpose.AVERAGES)

    @property
    def needs_weights(self) -> bool:
        return self in (Purpose.NOISE, Purpose.FITTED)
