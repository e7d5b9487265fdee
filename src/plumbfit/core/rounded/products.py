"""Sums of rounded products, a piece at a time and in a fixed order."""

import operator
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import Moments, Pass
from plumbfit.core.parallel.blas import pieces
from plumbfit.core.parallel.threads import fold
from plumbfit.kernels.frames import LOW, SHIFT

Sums: TypeAlias = tuple[Array, ...]

_TILED_AT_ONCE = 1 << 15  # rows


def summed(task: Callable[[slice], Sums], length: int, most: int) -> Sums:
    """Add up a task's results on pieces of at most `most`. The caller looks for overflow."""

    def quietly(piece: slice) -> Sums:
        with np.errstate(all="ignore"):  # each thread has its own state
            return task(piece)

    def add(total: Sums, more: Sums) -> Sums:
        with np.errstate(all="ignore"):
            return tuple(map(operator.iadd, total, more))

    runs = pieces(length, most)
    return fold(quietly, runs, add, len(runs))


def products_in(moments: Moments, width: int) -> Sums:
    """Of the shifted features: with each other, as a lower triangle; the ones; and the targets."""
    sums, end = moments.sums[0], 1 + width
    if moments.weight_scale != 1:
        sums = sums / moments.weight_scale
    return sums[1:end, 1:end], sums[1:end, 0], sums[end:, 1:end].T


def tiled_products(block: Block, origin: Floats, offsets: Floats) -> Sums:
    """The same for a dense block (X, y) less `origin` and `offsets`, in float64."""
    reader = _ShiftedPass(block, np.append(origin, offsets))

    def of_rows(rows: slice) -> Sums:
        return products_in(reader.of_span((rows.start, rows.stop)), len(origin))

    return summed(of_rows, block.rows, max(_TILED_AT_ONCE, block.rows // 64))


class _ShiftedPass(Pass):
    """Float64 products about a given shift, which need not subtract exactly."""

    def __init__(self, block: Block, shift: Floats) -> None:
        super().__init__(block, rough=True)
        self._shift = shift

    def empty(self) -> Moments:
        moments = super().empty()
        moments.frame[SHIFT, 1:-1] = self._shift
        moments.frame[LOW:, 1:-1] = [[-np.inf], [np.inf]]  # no value can widen it, so it stays
        return moments
