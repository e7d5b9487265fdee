"""Σ w·z zᵀ for z = (1, features, targets): all that least squares needs to know of the rows."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from typing import Self

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.rows import Block, placed
from plumbfit.core.parallel.threads import fold
from plumbfit.errors import InputError
from plumbfit.kernels import frames
from plumbfit.kernels.factor import DEPENDENT_BELOW, FLOAT32_DEPENDENT_BELOW
from plumbfit.kernels.frames import HIGH, LOW, SCALE, SHIFT
from plumbfit.kernels.moments import accumulate
from plumbfit.kernels.packing import describe, new_panel
from plumbfit.kernels.tiles import new_tiles, padded

TERM_LIMIT = 5_000
"""The most features, beside the intercept, whose moments are kept."""

MOMENT_ERROR = 6e-29
"""Of one entry, beside its two columns' `norms`. See docs/accuracy.md."""

_EMPTY_FRAME = np.array([[0.0], [1.0], [np.inf], [-np.inf]])


class BadValueError(InputError):
    """A value was not finite, or a weight negative. The caller knows the names and can say more."""

    def __init__(self, message: str = "The data has a missing or infinite value.") -> None:
        super().__init__(message)


class Grade(StrEnum):
    """How exact the sums are. See `core.rounded.refinement`."""

    EXACT = "exact"
    REFINED = "refined"  # float64 products, corrected at one solution
    ROUGH = "rough"  # float64 products


@dataclass(slots=True)
class Moments:
    """The moments of some rows. Those of two sets of rows add. See `kernels.frames` for layout."""

    sums: Floats
    frame: Floats
    n: int = 0  # rows with a positive weight
    log_weights: float = 0.0  # Σ log w over them
    grade: Grade = Grade.EXACT
    float32: frozenset[int] = frozenset()  # the columns of which any rows came as float32
    penalised: bool = False  # whether a ridge is added, which settles what rounding leaves open
    gross: Floats | None = None  # `norms` and `lengths`, if the columns are remainders of others

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(np.zeros((2, size, size)), _EMPTY_FRAME.repeat(size + 1, axis=1))

    @classmethod
    def of(cls, block: Block, rough: bool = False) -> "Moments":
        """One threaded pass over a block; two if it turns out to hold integers past 2⁵³."""
        total = _stored_moments(block, rough)
        if block.has_wide_type:
            whole = block.with_low_parts(np.abs(total.ranges).max(axis=0))
            if whole is not block:
                block, total = whole, _stored_moments(whole, rough)
        total.float32 = block.float32_columns()
        return total if block.places is None else total.arranged(block.places, block.size)

    @property
    def size(self) -> int:
        return int(self.sums.shape[1])

    @property
    def shift(self) -> Floats:
        return self.frame[SHIFT, :-1]

    @property
    def scale(self) -> Floats:
        return self.frame[SCALE, :-1]

    @property
    def weight_scale(self) -> float:
        return float(self.frame[SCALE, -1])

    @property
    def weight(self) -> float:
        """Σ w, times `weight_scale`."""
        return self.sums.item(0)

    @property
    def total_weight(self) -> float:
        return self.weight / self.weight_scale

    @property
    def largest_weight(self) -> float:
        """−∞ if no rows came with weights."""
        return float(self.frame[HIGH, -1])

    @property
    def ranges(self) -> Floats:
        """Each column's lowest and highest value. A sparse column's range includes zero."""
        return self.frame[LOW : HIGH + 1, :-1]

    @property
    def feature_ranges(self) -> Floats:
        """The same for the features alone, where there is one target."""
        return self.frame[LOW : HIGH + 1, 1:-2]

    @property
    def norms(self) -> Floats:
        """Of the shifted columns, as they were when their sums were rounded."""
        return np.asarray(np.sqrt(self.sums[0].diagonal()) if self.gross is None else self.gross[0])

    @property
    def lengths(self) -> Floats:
        """The same for the unshifted columns."""
        return self.own_lengths if self.gross is None else self.gross[1]

    @property
    def own_lengths(self) -> Floats:
        shift = self.shift * self.scale
        cross = shift * (2 * self.sums[0, :, 0] + shift * self.weight)
        return np.asarray(np.sqrt(np.maximum(self.sums[0].diagonal() + cross, 0.0)))

    @property
    def own_tolerances(self) -> Floats:
        return tolerances_of(self.size, self.float32)

    @property
    def tolerances(self) -> Floats:
        """For each column, the fraction of its length that the rank rule puts down to rounding."""
        if self.penalised:  # only the sums' own rounding counts, which is of the shifted columns
            shifted = np.sqrt(self.sums[0].diagonal())
            return DEPENDENT_BELOW * np.minimum(self._beside_own_lengths(shifted), 1.0)
        if self.gross is None:
            return self.own_tolerances
        return self.own_tolerances * self._beside_own_lengths(self.gross[1])

    def _beside_own_lengths(self, lengths: Floats) -> Floats:
        own = self.own_lengths
        return np.asarray(np.divide(lengths, own, out=np.ones(self.size), where=own > 0))

    def copy(self) -> Self:
        return replace(self, sums=self.sums.copy(), frame=self.frame.copy())

    def __add__(self, other: Self) -> "Moments":
        return _absorb(self.copy(), other.copy())

    def __sub__(self, part: Self) -> "Moments":
        """Without some of their rows. The ranges stay those of all."""
        negated = replace(part.copy(), n=-part.n, log_weights=-part.log_weights)
        negated.sums *= -1
        return _absorb(self.copy(), negated)

    def symmetric(self) -> Floats:
        """The sums with both triangles."""
        both = self.sums.copy()
        frames.mirror(both)
        return both

    def reframed(self, shift: Floats | float, scale: Floats) -> Self:
        """The same moments about other shifts, each zero or as it was, and other powers of two."""
        wanted = self.frame.copy()
        wanted[SHIFT, :-1], wanted[SCALE, :-1] = shift, scale
        if np.array_equal(wanted, self.frame):
            return self
        moved = self.copy()
        frames.reframe(moved.sums, moved.frame, wanted)
        return moved

    def arranged(self, places: Integers, size: int) -> "Moments":
        """Move column j to places[j], or drop it for −1. See `Block` for repeated places."""
        if size == self.size and np.array_equal(places, np.arange(size)):
            return self
        filled, firsts = np.unique(places, return_index=True)
        filled, firsts = filled[filled >= 0], firsts[filled >= 0]
        result = replace(
            Moments.empty(size), n=self.n, log_weights=self.log_weights, grade=self.grade
        )
        result.float32 = placed(self.float32, places)
        if self.gross is not None:
            result.gross = np.zeros((2, size))
            result.gross[:, filled] = self.gross[:, firsts]
        if self.n:
            result.frame[LOW:] = 0.0
        result.frame[:, filled], result.frame[:, -1] = self.frame[:, firsts], self.frame[:, -1]
        later_part = places >= 0
        later_part[firsts] = False
        shift = np.where(later_part, 0.0, self.shift)
        source = self.reframed(shift, np.where(later_part, result.scale[places], self.scale))
        frames.arrange(result.sums, source.sums, places.astype(np.int64))
        return result

    def selected(self, columns: Integers | list[int]) -> "Moments":
        places = np.full(self.size, -1)
        places[columns] = np.arange(len(columns))
        return self.arranged(places, len(columns))

    def with_one_target(self, target: int, targets: int) -> "Moments":
        """Without the others of the last `targets` columns."""
        if targets == 1:
            return self
        features = self.size - targets
        return self.selected([*range(features), features + target])


class Pass:
    """A block as the moments kernel reads it. The columns are the stored ones."""

    def __init__(self, block: Block, rough: bool = False) -> None:
        self.rough = rough
        self.lines, self.weighted = block.lines, block.weights is not None
        self.sources = describe(
            block.dense if block.weights is None else (*block.dense, block.weights)
        )
        self.entries = block.sparse.entries(block.rows) if block.sparse else None
        self.size = self.lines + (block.sparse.width if block.sparse else 0)

    def empty(self) -> Moments:
        moments = Moments.empty(self.size)
        if self.entries:
            indicators = not len(self.entries[2]) and len(self.entries[1]) > 0
            moments.frame[LOW:, self.lines : -1] = [[0.0], [float(indicators)]]
        return moments

    def work(self, moments: Moments) -> tuple[Floats, Floats, Floats, Integers]:
        lines = self.lines
        panel = new_panel(3 * padded(lines + 1) if self.weighted else padded(lines))
        pieces = np.empty(lines - 1 + self.weighted, np.int64)
        return moments.frame.copy(), panel, new_tiles(lines), pieces

    def of_span(self, span: tuple[int, int]) -> Moments:
        moments, tally = self.empty(), np.zeros(2)
        rows = self.sources, self.entries, self.weighted, self.rough, *span
        if not accumulate(*rows, moments.sums, moments.frame, tally, *self.work(moments)):
            raise BadValueError
        moments.n, moments.log_weights = int(tally.item(0)), tally.item(1)
        return moments


@lru_cache(16)
def tolerances_of(size: int, float32: frozenset[int]) -> Floats:
    """`Moments.tolerances` of plain sums. The array is shared, so it must not be written to."""
    tolerances = np.full(size, DEPENDENT_BELOW)
    if float32:
        tolerances[list(float32)] = FLOAT32_DEPENDENT_BELOW
    return tolerances


def _stored_moments(block: Block, rough: bool) -> Moments:
    reader = Pass(block, rough)
    lines, size = reader.lines, reader.size
    per_row = len(block.sparse.columns) / max(block.rows, 1) if block.sparse else 0.0
    cost = lines * (0.4 + 0.02 * lines) + per_row * (4 + 0.3 * lines + per_row)
    spans = block.spans(cost, overhead=(200.0 if rough else 100.0) * size**2)
    if len(spans) == 1:
        return reader.of_span(spans[0])
    return fold(reader.of_span, spans, _absorb, len(spans))


def _absorb(total: Moments, other: Moments) -> Moments:
    """total + other, in the memory of both."""
    for side, weighted in ((total, other), (other, total)):
        if side.n and side.largest_weight < 0 < weighted.largest_weight:
            side.frame[LOW:, -1] = 1.0  # so that the weights' scale suits these rows too
    frames.merge(total.sums, total.frame, other.sums, other.frame, np.empty_like(total.frame))
    total.n, total.log_weights = total.n + other.n, total.log_weights + other.log_weights
    total.float32 |= other.float32
    if (total.grade, other.grade) != (Grade.EXACT, Grade.EXACT):
        total.grade = Grade.ROUGH
    return total
