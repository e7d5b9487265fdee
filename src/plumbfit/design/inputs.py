"""What a model knows about its inputs, whether they are arrays or a formula's columns."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.core.moments import Moments
from plumbfit.design.roles import NO_ROLES, Purpose, Role, Roles

if TYPE_CHECKING:
    from plumbfit.sources.options import Missing


class Rows(RowSource, Protocol):
    def map(self, task: Callable[[Block], Floats], outside: bool = False) -> Any:
        """The task's results (k × rows) for every input row, with NaN where a cell is missing.

        With `outside`, one more result flags the rows beyond the ranges that were fitted.
        On Dask they are a lazy array.
        """


class Cell(NamedTuple):
    """A level, or a combination of levels, that has columns of its own."""

    name: str
    rows: int
    columns: int
    weight: float  # in the moments' units; 0 where it has no indicator


class Inputs(Protocol):
    @property
    def terms(self) -> list[str]: ...

    @property
    def owners(self) -> list[str]:
        """For each of `terms`, the formula's term that it belongs to."""

    @property
    def baselines(self) -> list[int]:
        """For each of `terms`, how many of its levels are their category's baseline."""

    @property
    def factors(self) -> Mapping[str, frozenset[str]]:
        """For each of `owners` but the intercept, the names of the factors that it multiplies."""

    @property
    def categories(self) -> frozenset[str]:
        """The factors that are categories."""

    @property
    def intercept(self) -> bool: ...

    @property
    def target(self) -> str: ...

    @property
    def transforms_target(self) -> bool: ...

    @property
    def offset(self) -> str | None:
        """The name of what is taken off the target before it is fitted."""

    @property
    def weighted(self) -> bool: ...

    @property
    def n_dropped(self) -> int: ...

    @property
    def title(self) -> str: ...

    def notes(self) -> list[str]:
        """What a reader of the summary should know about the data."""

    def rows(self, data: object, y: object, purpose: Purpose, roles: Roles = NO_ROLES) -> Rows:
        """New rows, or the fitted ones again. The model's own weights need not be named."""

    def all_columns(self, moments: Moments) -> tuple[Sequence[Hashable], Moments]:
        """From the terms' moments to those that are kept, which have each baseline's column too.

        Each column has a label that an update leaves as it is. The target's is None.
        """

    def cells(self) -> list[Cell]: ...

    def rare_bounds(self) -> list[str]:
        """The factors that hold a column's exact extreme, which only one or two rows have."""

    def updated(
        self, moments: Moments, data: object, y: object, weights: Role | None, na: "Missing | None"
    ) -> tuple[Self, Moments, RowSource]:
        """With a sample of the new rows."""

    def merged(
        self, moments: Moments, other: "Inputs", others: Moments
    ) -> tuple[Self, Moments]: ...


def widened(ranges: Floats, bits: int = 10) -> Floats:
    """Ranges rounded outward by up to 2^-bits of their span, so they are no row's values."""
    with np.errstate(all="ignore"):
        unit = np.ldexp(1.0, np.frexp(ranges[1] / 2 - ranges[0] / 2)[1] - bits)
        rounded = np.array([np.floor(ranges[0] / unit), np.ceil(ranges[1] / unit)]) * unit
    return np.where(np.isfinite(rounded) & (ranges[0] < ranges[1]), rounded, ranges)
