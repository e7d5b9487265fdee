"""A column of ones in the user's X, which the intercept stands in for. Columns count from 0."""

from dataclasses import replace

import numpy as np

from plumbfit.arrays import Array
from plumbfit.core.data.rows import Block
from plumbfit.core.moments import Moments
from plumbfit.kernels.frames import HIGH, LOW

_FIRST_ROWS = 64  # which rule out nearly every column cheaply


def column_of_ones(block: Block) -> int | None:
    """The first, in a dense block (X, y) of two rows or more."""
    if block.sparse or block.rows < 2:
        return None
    before = 0
    for part in block.dense[:-1]:
        if 1 in part[0].tolist():
            for j in np.flatnonzero((part[:_FIRST_ROWS] == 1).all(axis=0)).tolist():
                if (part[:, j] == 1).all():
                    return int(before + j)
        before += part.shape[1]
    return None


def values_in(block: Block, column: int) -> Array:
    for first, part in block.dense_parts() if block.places is None else ():
        if 0 <= (j := column + 1 - first) < part.shape[1]:
            return part[:, j]
    return np.asarray(block.matrix([column + 1])[0])


def without_column(block: Block, column: int) -> Block:
    """For a block of X, with or without y. Nothing is copied."""
    if (places := block.places) is not None:
        places = np.where(places == column + 1, -1, places - (places > column + 1))
        return replace(block, size=block.size - 1, places=places)
    dense = []
    for (first, part), array in zip(block.dense_parts(), block.dense, strict=True):
        if 0 <= (j := column + 1 - first) < part.shape[1]:
            left, right = part[:, :j], part[:, j + 1 :]
            dense += [side for side in (left, right) if side.shape[1]] or [left]
        else:
            dense.append(array)
    return replace(block, size=block.size - 1, dense=tuple(dense))


def with_ones(moments: Moments, column: int) -> Moments:
    """The moments as they would be with that column left in."""
    taken = np.insert(np.arange(moments.size), column + 1, 0)
    frame = np.ascontiguousarray(moments.frame[:, [*taken, -1]])
    frame[LOW : HIGH + 1, column + 1] = 1.0
    sums = np.ascontiguousarray(moments.symmetric()[:, taken][:, :, taken])
    float32 = frozenset(j + (j > column) for j in moments.float32)
    return replace(moments, sums=sums, frame=frame, float32=float32)
