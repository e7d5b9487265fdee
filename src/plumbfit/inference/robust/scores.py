"""Each row's score, a slice at a time, and what is noticed of the rows on the way."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.cluster_sums import Storage, StoredRows
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.core.parallel.threads import fold
from plumbfit.core.whitening import Whitening, slice_length
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.estimate import Estimate

Result = TypeVar("Result")

NO_ROOM = 1e-10
"""A leverage this near to 1 is taken as 1."""

FAINT = 1e-6
"""A variance this small beside the meat's greatest keeps only ten digits in it."""

_LEAST_ROOM = 0.2  # that several effects leave a row; two periods of two units leave a quarter


def room_in(block: Block) -> Floats | float:
    """The leverage that absorbed effects leave to each row's terms. For several, a low guess."""
    if block.effects is None:
        return 1.0
    leverages = block.effects.leverages(block.weights)
    return _LEAST_ROOM if leverages is None else 1 - leverages


class Scores(NamedTuple):
    """A row's score is its factor times its whitened columns."""

    span: slice  # of the swept block
    block: Block
    whitening: Whitening
    residuals: Floats
    weights: Floats

    def columns(self) -> Floats:
        """Whitened; rank × rows."""
        return self.whitening.columns(self.block)

    def rows(self) -> Floats:
        """Whitened; rows × rank."""
        return self.whitening.columns(self.block, by_row=True).T

    @property
    def factors(self) -> Floats:
        return self.weights * self.residuals


_Slices: TypeAlias = list[tuple[Scores, StoredRows]]


class Meat(Protocol):
    """A covariance under way. A `Sweep` of one block starts it, and those of adjacent rows add."""

    def __add__(self, other: Self) -> Self: ...

    def finish(self, estimate: Estimate, rows: RowSource) -> Covariance: ...


@dataclass(frozen=True)
class Audit:
    rows: int
    residual_sum: float
    lone_shares: Floats  # of each partialled-out column's sum of squares, in rows of leverage 1

    def __add__(self, other: Self) -> "Audit":
        sums = self.residual_sum + other.residual_sum, self.lone_shares + other.lone_shares
        return Audit(self.rows + other.rows, *sums)


@dataclass(frozen=True)
class Scorer:
    """What turns rows into scores. It travels to a cluster's workers."""

    whitening: Whitening
    partialled: Floats  # see `Projection.partialled`
    typical: float  # residual, times the root of its weight
    tiny: float  # the same, at most, for a row of leverage 1

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        projection = estimate.projection
        typical = (projection.residual_sum / estimate.n) ** 0.5
        tiny = 10 * NO_ROOM**0.5 * typical + projection.residual_rounding
        return cls(projection.whitening, projection.partialled, typical or 1.0, tiny)

    @cached_property
    def partialling(self) -> Whitening:
        """It gives the partialled-out columns in place of the whitened ones."""
        return self.whitening.mixed(self.partialled)

    def lone_shares(self, block: Block, suspects: Integers) -> Floats:
        """See `Audit`."""
        shares, step = np.zeros(len(self.partialled)), slice_length(self.whitening.rank)
        for start in range(0, len(suspects), step):
            part = block.take(suspects[start : start + step])
            whitened = self.whitening.columns(part) * np.sqrt(self.whitening.weights(part))
            lone = whitened[:, np.square(whitened).sum(axis=0) >= room_in(part) - NO_ROOM]
            shares += np.square(self.partialled @ lone).sum(axis=1)
        return shares


class Sweep:
    """One block's scores, on several threads. After a `fold`, `audit` covers the block."""

    audit: Audit

    def __init__(self, scorer: Scorer, block: Block) -> None:
        self.scorer, self.block = scorer, block.counted()

    def fold(
        self,
        task: Callable[[Scores], Result],
        merge: Callable[[Result, Result], Result],
        width: int | None = None,
    ) -> Result:
        """`width` is how many numbers the task makes of a row, if not one a whitened column."""
        block, whitening, tiny = self.block, self.scorer.whitening, self.scorer.tiny
        # A row of leverage 1 has no residual, so few rows need their leverage worked out.
        suspects, step = np.empty(block.rows, bool), slice_length(width or whitening.rank)

        def of_slice(start: int) -> tuple[Result, float]:
            rows = slice(start, start + step)
            part = block if block.rows <= step else block.take(rows)
            residuals, weights = whitening.residuals(part), whitening.weights(part)
            scores = Scores(rows, part, whitening, residuals, weights)
            squares = scores.factors * scores.residuals
            suspects[rows] = squares <= tiny * tiny
            return task(scores), float(squares.sum())

        starts = range(0, block.rows or 1, step)
        result, total = fold(
            of_slice, starts, lambda a, b: (merge(a[0], b[0]), a[1] + b[1]), len(starts)
        )
        self.take_note(total, suspects)
        return result

    def take_note(self, residual_sum: float, suspects: Flags) -> None:
        """Make the `audit`, given which rows have next to no residual."""
        shares = self.scorer.lone_shares(self.block, np.flatnonzero(suspects))
        self.audit = Audit(self.block.rows, residual_sum, shares)

    def in_turn(self, storage: Storage, use: Callable[[Scores, StoredRows], None]) -> None:
        """Hand each slice to `use` as it is stored, one at a time and in order."""

        def merge(earlier: _Slices, later: _Slices) -> _Slices:
            for scores, rows in earlier + later:
                use(scores, rows)
            return []

        merge(self.fold(lambda s: [(s, storage.rows(s.block))], merge, storage.lines), [])
