"""Whether the noise is even and, if not, how it varies: learned from a sample when first needed."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.rows import Block, InMemory, RowSource
from plumbfit.core.data.sampling import SAMPLE_ROWS, WHOLE_UP_TO, Sample, sample_size, spread_over
from plumbfit.core.factor import Factorisation, Line
from plumbfit.core.moments import Moments
from plumbfit.core.parallel.threads import fold
from plumbfit.core.projection import Projection
from plumbfit.inference.distributions import chi_square_tail
from plumbfit.inference.predicting.spread import FEWEST_ROWS, Spread

UNEVEN_FROM_ROWS, _UNEVEN_BELOW = 500, 0.001
_CURVED_BELOW = 1e-6  # stricter, so that the test which users can run nearly always decides
_MOST_BLURRED = 0.95  # the share of the rows beyond which a saved spread is kept as it is
_MOST_POOLED = 32
MOST_KEPT_COLUMNS = 100  # of the rows that an update sets aside

# A condensed row has its fitted value as the one feature, and its residual as the target.
_CONDENSED = Line(np.zeros(2), np.zeros(2), 0.0)


@dataclass(frozen=True)
class VarianceTest:
    """Koenker's form of the Breusch-Pagan test: n·R² from regressing squared residuals on X."""

    statistic: float
    df: int
    p: float
    n: int


def variance_test(rows: RowSource, line: Line, sigma: float) -> VarianceTest:
    """`sigma` keeps the squares in range. If it is zero or NaN, there is nothing to test."""
    task = partial(_squared_residuals, line, sigma if sigma > 0 else math.inf)
    factorisation = Factorisation(rows.fold(task, Moments.__add__), intercept=True)
    n, df, total = factorisation.moments.n, factorisation.rank - 1, factorisation.spreads[-1]
    statistic = n * (1 - factorisation.residual_sum() / float(total)) if total > 0 else math.nan
    return VarianceTest(statistic, df, chi_square_tail(statistic, df), n)


def _squared_residuals(line: Line, sigma: float, block: Block) -> Moments:
    block = block.counted()
    scaled = line.residuals(block) * np.sqrt(block.float_weights()) / sigma
    return Moments.of(block.with_target(scaled * scaled))


def _is_uneven(fitted: Floats, scaled: Floats, test: VarianceTest | None) -> bool:
    """For residuals of unit variance. The usual test is blind to a spread that falls and rises."""
    if len(fitted) < UNEVEN_FROM_ROWS:
        return False
    place = (fitted - fitted.min()) / (np.ptp(fitted) or 1.0)
    rows = InMemory(Block(len(fitted), 4, (place, place * place, scaled)))
    curved = variance_test(rows, Line(np.zeros(3), np.zeros(3), 0.0), 1.0)
    return curved.p < _CURVED_BELOW or (test or curved).p < _UNEVEN_BELOW


class NoiseSource(Protocol):
    @property
    def test(self) -> VarianceTest | None: ...

    @property
    def noise(self) -> "Noise": ...

    def about(self, line: Line | None) -> "NoiseSource":
        """With residuals from a refit's line, where that can be done. None: its terms differ."""


@dataclass(frozen=True)
class Noise:
    """It holds no row, so it may be saved."""

    test: VarianceTest | None = None  # on a sample of the rows of this very fit
    uneven: bool = False
    spread: Spread | None = None

    @property
    def noise(self) -> "Noise":
        return self

    def about(self, line: Line | None) -> "Noise":
        return self


UNKNOWN = Noise()


def condensed(line: Line, block: Block) -> Sample[Block]:
    """A sample of a block's fitted values and residuals, with nothing else of its rows."""
    block, seen = replace(block, clusters=(), panel=None, times=None, groups=None), block.rows
    step = (1 << 17) // block.lines + 1  # so that wide rows are never copied all at once
    positions = spread_over(seen, sample_size(seen, block.lines))

    def of_run(chosen: Integers) -> list[Floats]:
        part = (block if len(chosen) == seen else block.take(chosen)).counted()
        return [np.array([*line.predictions_and_residuals(part), part.float_weights()])]

    runs = np.split(positions, range(step, len(positions), step))
    fitted, residuals, weights = np.hstack(fold(of_run, runs, operator.add, len(runs)))
    return Sample(((Block(len(fitted), 3, (fitted, residuals), weights), seen),))


@dataclass(frozen=True)
class NoiseSample:
    """Some of the rows of a fit."""

    rows: RowSource
    projection: Projection
    line: Line = field(default_factory=lambda: _CONDENSED)  # what their residuals are taken from

    @property
    def _sigma(self) -> float:
        df = self.projection.n - self.projection.rank
        return self.projection.sigma(df) if df else 0.0

    def about(self, line: Line | None) -> NoiseSource:
        if self.line is _CONDENSED:
            return self
        return self.noise if line is None else replace(self, line=line)

    @cached_property
    def test(self) -> VarianceTest | None:
        return variance_test(self.rows, self.line, self._sigma) if self._sigma else None

    @cached_property
    def noise(self) -> Noise:
        if not (test := self.test):
            return UNKNOWN
        n, df = self.projection.n, self.projection.n - self.projection.rank
        if df < FEWEST_ROWS:
            return Noise(test)
        # The residuals of a fit are smaller than the noise by what the fit took up.
        return _learned(self.rows, self.line, self._sigma, test, math.sqrt(n / df))


def _learned(
    rows: RowSource, line: Line, sigma: float, test: VarianceTest, growth: float = 1.0
) -> Noise:
    blocks = list(rows.blocks())
    if line is not _CONDENSED:
        blocks = [part for block in blocks for part in condensed(line, block).blocks()]
    fitted, residuals, weights = np.hstack([[*b.dense, b.float_weights()] for b in blocks])
    if len(fitted) < FEWEST_ROWS:
        return Noise(test)
    spread = Spread.of(fitted, residuals * growth, weights, sigma)
    return Noise(test, _is_uneven(fitted, residuals * np.sqrt(weights) / sigma, test), spread)


@dataclass(frozen=True)
class AddedRows:
    """Some of the rows of an update, or those of several small ones."""

    samples: tuple[RowSource, ...]
    line: Line
    n: int
    length: float  # the root of what they added to the residual sum of squares
    test = None  # theirs is not a test of the whole

    @classmethod
    def of(cls, sample: RowSource, before: Projection, after: Projection) -> "AddedRows":
        line, old, new = after.line, before.sigma(1), after.sigma(1)
        if len(line.coef) > MOST_KEPT_COLUMNS:
            sample, line = sample.fold(partial(condensed, line), operator.add), _CONDENSED
        length = new * math.sqrt(1 - (old / new) ** 2) if new > old else 0.0
        return cls((sample,), line, after.n - before.n, length)

    def joined(self, later: NoiseSource) -> "AddedRows | None":
        """Both as one, if they are few enough for their samples to be whole."""
        if not isinstance(later, AddedRows) or self.n + later.n > WHOLE_UP_TO:
            return None
        length = math.hypot(self.length, later.length)
        return AddedRows(self.samples + later.samples, later.line, self.n + later.n, length)

    def about(self, line: Line | None) -> NoiseSource:
        if line is None:
            return self.noise
        return self if self.line is _CONDENSED else replace(self, line=line)

    @cached_property
    def noise(self) -> Noise:
        if self.n < FEWEST_ROWS or not self.length:
            return UNKNOWN
        rows = Sample(tuple((b, b.rows) for sample in self.samples for b in sample.blocks()))
        sigma = self.length / math.sqrt(self.n)
        return _learned(rows, self.line, sigma, variance_test(rows, self.line, sigma))


@dataclass(frozen=True)
class NoisePool:
    """The noise of a model that was updated or merged: that of its parts, by their rows."""

    parts: tuple[tuple[NoiseSource, int], ...]
    test = None  # a part's test is not a test of the whole

    @classmethod
    def of(cls, sides: Sequence[tuple[NoiseSource, int]]) -> "NoisePool":
        parts = []
        for source, rows in sides:
            inner = source.parts if isinstance(source, NoisePool) else ((source, rows),)
            total = sum(count for _, count in inner)
            parts += [(part, count * rows // total) for part, count in inner]
        if parts[1:] and isinstance(last := parts[-2][0], AddedRows):
            joined = last.joined(parts[-1][0])
            parts[-2:] = [(joined, joined.n)] if joined else parts[-2:]
        while len(parts) > _MOST_POOLED:  # the larger of the smallest neighbours stands for both
            k = min(range(len(parts) - 1), key=lambda k: parts[k][1] + parts[k + 1][1])
            pair = parts[k : k + 2]
            parts[k : k + 2] = [(max(pair, key=lambda part: part[1])[0], pair[0][1] + pair[1][1])]
        return cls(tuple(parts))

    def about(self, line: Line | None) -> "NoisePool":
        return NoisePool(tuple((part.about(line), rows) for part, rows in self.parts))

    @cached_property
    def noise(self) -> Noise:
        known = [(spread, rows) for part, rows in self.parts if (spread := part.noise.spread)]
        uneven = any(part.noise.uneven for part, _ in self.parts)
        if len(known) < 2:
            return Noise(None, uneven, known[0][0] if known else None)
        total = sum(rows for _, rows in known)
        # Each pooling blurs a saved spread a little, which many small updates would add up.
        largest, most = max(self.parts, key=lambda part: part[1])
        if isinstance(largest, Noise) and largest.spread and most > _MOST_BLURRED * total:
            return Noise(None, uneven, largest.spread)
        count = min(total, SAMPLE_ROWS)
        fitted, residuals = np.hstack([s.imitation(rows * count // total) for s, rows in known])
        sigma = math.hypot(*(spread.sigma * math.sqrt(rows / total) for spread, rows in known))
        uneven = uneven or _is_uneven(fitted, residuals / sigma, None)
        return Noise(None, uneven, Spread.of(fitted, residuals, np.ones(len(fitted)), sigma))
