"""The mean of exp(residual), which takes a prediction in logs to a mean (Duan's smearing)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.core.factor import Line


class Residuals(NamedTuple):
    """What the moments know of some rows' residuals, in natural logarithms."""

    weight: float
    mean: float
    mean_square: float

    @property
    def variance(self) -> float:
        return max(self.mean_square - self.mean * self.mean, 0.0)

    def without(self, part: "Residuals") -> "Residuals":
        weight = self.weight - part.weight
        sums = self.weight * np.array(self[1:]) - part.weight * np.array(part[1:])
        return Residuals(weight, *(sums / weight).tolist())


class ResidualSums(NamedTuple):
    """Those of two sets of rows add, with `joined`."""

    n: int
    products: Floats  # of 1, the residual, its square and its exponential
    squared_weights: float
    highest_fit: float  # NaN for all the rows, which have no need of it

    @classmethod
    def of(cls, rows: RowSource, line: Line, unit: float, sampled: bool = False) -> "ResidualSums":
        """`unit` is the logarithm of the base."""
        return rows.fold(partial(cls._of_block, line, unit, sampled), cls.joined)

    @classmethod
    def _of_block(cls, line: Line, unit: float, sampled: bool, block: Block) -> "ResidualSums":
        products, block = np.zeros((4, 4)), block.counted()
        for part in block.slices(1 << 15):
            columns = np.ones((4, part.rows))
            with np.errstate(all="ignore"):
                np.multiply(line.residuals(part), unit, out=columns[1])
                np.square(columns[1], out=columns[2])
                np.exp(columns[1], out=columns[3])
                weighed = columns if part.weights is None else columns * part.float_weights()
                products += weighed @ columns.T
        squared = block.rows if block.weights is None else np.square(block.float_weights()).sum()
        highest = (line.predictions(block) * unit).max(initial=-math.inf) if sampled else math.nan
        return cls(block.rows, products, float(squared), float(highest))

    def joined(self, other: "ResidualSums") -> "ResidualSums":
        return ResidualSums(
            self.n + other.n,
            self.products + other.products,
            self.squared_weights + other.squared_weights,
            max(self.highest_fit, other.highest_fit),
        )


class Smearing(NamedTuple):
    factor: float  # NaN if it is not known
    variance: float  # of exp(residual)/factor
    doubt: float = 0.0  # about how far the factor may be from that of all the rows, as a fraction

    @classmethod
    def of(cls, seen: ResidualSums, n: int, known: Residuals, highest: float) -> "Smearing":
        """From all `n` rows, or a sample of them. `highest` is the largest target of all.

        A sample is corrected by how its residuals and their squares differ from what is `known`
        of all, which leaves it a small part of its error.
        """
        count, sums = seen.n, seen.products
        if not (count and np.isfinite(sums).all() and sums[0, 3] > 0):
            return UNKNOWN_SMEARING
        means = sums[0, 1:] / sums[0, 0]
        covariance = sums[1:, 1:] / sums[0, 0] - np.outer(means, means)
        factor, variance = float(means[2]), max(float(covariance[2, 2] / means[2] ** 2), 0.0)
        if count >= n:
            return cls(factor, variance)
        slopes = np.linalg.lstsq(covariance[:2, :2], covariance[:2, 2])[0]
        corrected = factor + float(slopes @ (np.array(known[1:]) - means[:2]))
        left = max(covariance[2, 2] - slopes @ covariance[:2, 2], 0.0)
        per_row = seen.squared_weights / sums[0, 0] ** 2  # 1/count, if the weights are even
        chance = 3 * math.sqrt(left * per_row * (1 - count / n)) / factor
        # Wild rows that the sample missed show as a correction that chance cannot explain, or as
        # a target far above every fitted value.
        unexplained = abs(corrected / factor - 1) - 4 * math.sqrt(variance * per_row)
        wildest = math.exp(min(highest - seen.highest_fit, 50)) / n / factor
        return cls(corrected, variance, max(chance, unexplained, wildest))

    def moved(self, before: Residuals, after: Residuals) -> "Smearing":
        """For the same rows about another line, as far as two moments can tell."""
        shift, growth = after.mean - before.mean, after.variance - before.variance
        size = math.sqrt(abs(growth))
        with np.errstate(over="ignore"):
            factor = self.factor * float(np.exp(shift + growth / 2))
            unseen = float(np.expm1(size)) - size - abs(growth) / 2
        return Smearing(factor, self.variance, self.doubt + unseen)

    @classmethod
    def pooled(cls, parts: Sequence["Smearing"], weights: Sequence[float]) -> "Smearing":
        shares, (factors, variances, doubts) = np.divide(weights, sum(weights)), np.transpose(parts)
        if not np.isfinite([factors, doubts]).all():
            return UNKNOWN_SMEARING
        ratios = factors / (factor := float(shares @ factors))
        variance = shares @ (ratios**2 * (1 + variances)) - 1
        return cls(factor, max(float(variance), 0.0), float(shares @ (ratios * doubts)))


UNKNOWN_SMEARING = Smearing(math.nan, math.nan, math.nan)
